"""Predictions as the columns of a CSV file: those of `nnframe predict`, and held_out.csv."""

import csv
import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.splits import SplitPlan
from nnframe.datasets.targets import (
    Classes,
    Flags,
    NamedTargets,
    RawOutputs,
    Target,
    Tokens,
    Values,
    as_given,
)
from nnframe.storage import atomic
from nnframe.text import escape_formula

MAX_CELLS = 5_000_000  # Past this, held_out.csv has every n-th row.
BLOCK_CELLS = 100_000

Columns = list[tuple[str, list[Any]]]


def prediction_columns(target: Target, outputs: np.ndarray, suffix: str = "") -> Columns:
    """The columns that follow the ids. A sequence gets a set of them for each step."""
    prediction, probability = f"prediction{suffix}", f"probability{suffix}"
    if isinstance(target, NamedTargets):
        pieces = target.split(outputs).items()
        return [c for n, own in pieces for c in prediction_columns(target.parts[n], own, f"_{n}")]
    if isinstance(target, Classes):
        columns = _columns(prediction, _labels(target)[target.indices(outputs)])
        return columns + _columns(probability, target.probabilities(outputs), target.labels)
    if isinstance(target, Flags):
        columns = _columns(prediction, target.decode(outputs))
        return columns + _columns(probability, target.probabilities(outputs))
    if isinstance(target, Tokens):
        return _columns(prediction, target.decode(outputs))
    if isinstance(target, Values):
        return _value_columns(prediction, target, target.decode(outputs))
    return _columns(prediction, outputs[:, 0] if outputs.shape[1:] == (1,) else outputs)


def interval_columns(target: Target, bounds: dict[str, np.ndarray]) -> Columns:
    """`bounds` has an array for each output of values, whose last axis is lower and upper."""
    return [
        column
        for name, own in bounds.items()
        for i, stem in enumerate(["lower", "upper"])
        for column in _of_output(stem, target, name, own[..., i])
    ]


def effect_columns(target: Target, columns: Iterable[str], terms: dict[str, np.ndarray]) -> Columns:
    """`terms` has for each output the baseline, and then the effect of each of the `columns`."""
    stems = ["baseline", *(f"effect_{column}" for column in columns)]
    return [
        column
        for name, own in terms.items()
        for stem, cells in zip(stems, own, strict=True)
        for column in _of_output(stem, target, name, cells)
    ]


def _of_output(stem: str, target: Target, name: str, cells: np.ndarray) -> Columns:
    stem, part = f"{stem}_{name}" if name else stem, target.named_parts()[name]
    return _value_columns(stem, part, cells) if isinstance(part, Values) else _columns(stem, cells)


class HeldOutFile:
    """Has a line for each scored row. It is made before training, while the ids can be read."""

    def __init__(self, data: Data, plan: SplitPlan, outputs: int) -> None:
        """`outputs` is the number that the model gives for a row."""
        numbers = data.row_numbers
        if numbers is None:
            counts = data.splitter.count, len(data.y) - data.splitter.count
            numbers = np.concatenate([np.arange(count) for count in counts])
        self.data, self.numbers = data, numbers
        parts = [fold.held_out for split in ("validation", "test") for fold in plan.scored(split)]
        rows = np.sort(np.concatenate([np.arange(0), *parts]))
        self.width = 3
        for part in data.parts().values():
            each = part.target.width() + 2 if isinstance(part.target, Classes) else 3
            self.width += outputs if isinstance(part.target, RawOutputs) else part.y[0].size * each
        # Runs that thin out their rows by the file's own numbers still have rows in common.
        self.step = math.ceil(len(rows) * self.width / MAX_CELLS) or 1
        self.rows = rows[self.numbers[rows] % self.step == 0]
        ids = data.read_ids(self.rows) if data.read_ids else {}
        self.ids = {name: np.array(list(map(escape_formula, ids[name])), object) for name in ids}

    def write(
        self, path: Path, target: Target, scored: dict[str, tuple[np.ndarray, np.ndarray]]
    ) -> None:
        """`scored` holds each split's outputs, and the rows that they belong to."""
        with atomic.writing(path, text=True) as file:
            writer, header = csv.writer(file, lineterminator="\n"), None
            for split, (outputs, rows) in scored.items():
                weights = self.data.weights_of(rows)
                weights = np.ones(len(rows)) if weights is None else weights
                positions = np.flatnonzero(np.isin(rows, self.rows))
                positions = positions[np.argsort(rows[positions])]
                pieces = len(positions) * self.width // BLOCK_CELLS + 1
                for part in np.array_split(positions, pieces):
                    columns = self._columns(split, rows[part], weights[part], target, outputs[part])
                    if header is None:
                        writer.writerow(header := [escape_formula(name) for name, _ in columns])
                    writer.writerows(zip(*(cells for _, cells in columns), strict=True))
            if header is None:
                writer.writerow(["row", "split", "target", "weight", "prediction"])

    def _columns(
        self, split: str, rows: np.ndarray, weights: np.ndarray, target: Target, outputs: np.ndarray
    ) -> Columns:
        before = [("row", self.numbers[rows].tolist()), ("split", [split] * len(rows))]
        for name, part in self.data.parts().items():
            before += _truth(f"target_{name}" if name else "target", part, rows)
        before += [("weight", weights.tolist())]
        if isinstance(target, Tokens):
            return before + list(zip(target.scores, outputs.T.tolist(), strict=True))
        after = prediction_columns(target, outputs)
        taken, positions = {name for name, _ in before + after}, np.searchsorted(self.rows, rows)
        ids = [(f"id_{n}" if n in taken else n, c[positions].tolist()) for n, c in self.ids.items()]
        return before + ids + after


def _truth(stem: str, data: Data, rows: np.ndarray) -> Columns:
    target, y = as_given(data.target), data.y[rows]
    if isinstance(target, Classes):
        return _columns(stem, np.append(_labels(target), "")[y])  # Padding is -1.
    if isinstance(target, Tokens):  # As JSON, each text keeps to one line.
        texts = map(target.tokenizer.decode, y.tolist())
        return [(stem, [json.dumps(text, ensure_ascii=False) for text in texts])]
    if isinstance(target, Values):
        values = y if data.values is None else data.values[rows]
        if np.isnan(values).any():
            values = np.where(np.isnan(values), "", values.astype(object))
        return _value_columns(stem, target, values[..., 0] if y.shape[-1] == 1 else values)
    return _columns(stem, (y > 0.5).astype(int))


def _labels(target: Classes) -> np.ndarray:
    return np.array([escape_formula(str(label)) for label in target.labels], object)


def _value_columns(stem: str, target: Values, values: np.ndarray) -> Columns:
    return _columns(stem, values, target.names if len(target.names) > 1 else ())


def _columns(stem: str, cells: np.ndarray, last_axis: Sequence[object] = ()) -> Columns:
    """The csv module writes a float with the fewest digits that read back as the same number."""
    columns = []
    for index in np.ndindex(cells.shape[1:]):
        parts = [*index[:-1], last_axis[index[-1]]] if last_axis else index
        columns.append(("_".join(map(str, [stem, *parts])), cells[:, *index].tolist()))
    return columns
