"""Solves a model's `Ridge` layers before it is trained."""

from typing import Any

import numpy as np

from nnframe.datasets.data import Batches, spread
from nnframe.datasets.targets import Values
from nnframe.experiments.training.step import Member
from nnframe.layers.built import BuiltLayer
from nnframe.layers.ridge import Ridge, most_rows
from nnframe.model.passes import Pass


def solve_ridges(member: Member) -> None:
    """Each sees the member's training rows alone, so the held-out ones still score it fairly.

    One that is solved already stays as it is.
    """
    data = member.data
    for built in member.model.root.walk():
        if not isinstance(layer := built.layer, Ridge) or any(s.value.any() for s in layer.states):
            continue
        if not (isinstance(data.target, Values) and data.y.shape[1:] == built.output_shape):
            raise built.problem("needs targets that are values, and an output for each. Use Dense.")
        if not len(rows := data.informative(member.train_rows)):
            raise built.problem("needs training rows that have every target. Use Dense.")
        rows = spread(rows, most_rows(built.input_shape[0]))
        with member.model.root.context.device.running():
            layer.solve(_inputs_of(built, member, rows), data.y[rows], data.weights_of(rows))


def _inputs_of(wanted: BuiltLayer, member: Member, rows: np.ndarray) -> np.ndarray:
    seen = []

    def watch(built: BuiltLayer, x: np.ndarray, call: Any) -> Any:
        if built is wanted:
            seen.append(x.copy())
        return call()

    passes = Pass(member.model.root, watch)
    for x in Batches(member.data.inputs, rows, member.model.predict_rows):
        passes.forward(x, False)
    return np.concatenate(seen)
