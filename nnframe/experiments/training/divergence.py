"""Finding where a run's numbers stopped being finite."""

import numpy as np

from nnframe.errors import ExperimentFailed
from nnframe.experiments.training.member import NotFinite
from nnframe.experiments.training.run import Run
from nnframe.layers import Layer
from nnframe.model.state import rules


class Diverged(ExperimentFailed):
    pass


def diagnose(run: Run, failure: NotFinite) -> Diverged:
    member = failure.member
    model = member.model
    x = member.x.take(failure.rows).copy()
    overflow = f"the cost ({type(model.cost).__name__}) overflowed"
    culprit = _first_bad_layer(model._root, x) or overflow
    rates = [rule._last_rate for rule in rules(model) if rule.global_step]
    remedy = (
        f"Lower learning_rate (now {max(rates):g}), or set clip_norm."
        if rates
        else "No step was taken yet, so check that layer's range, and the scale of its inputs."
    )
    step = min(member.steps_taken + 1, member.epoch_steps)
    return Diverged(f"Training diverged at epoch {run.epoch + 1}, step {step}: {culprit}. {remedy}")


def _first_bad_layer(root: Layer, x: np.ndarray) -> str | None:
    """Runs the batch again with every layer watched. The first to finish badly is the innermost."""
    found: list[str] = []
    layers = list(root._walk())
    originals = [vars(layer).get("fprop") for layer in layers]

    def watch(layer: Layer) -> None:
        fprop = layer.fprop

        def watched(x: np.ndarray, train: bool) -> np.ndarray:
            y = fprop(x, train)
            bad = y[~np.isfinite(y)]
            found.extend(f"{layer._label} gave {value}" for value in bad[:1])
            return y

        vars(layer)["fprop"] = watched

    try:
        for layer in layers:
            watch(layer)
        root.fprop(x, True)
        root.fprop(x, False)
    finally:
        for layer, original in zip(layers, originals, strict=True):
            del vars(layer)["fprop"]
            if original:
                vars(layer)["fprop"] = original
    return found[0] if found else None
