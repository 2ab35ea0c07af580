"""The positive class, the probability from which it is predicted, and advice on both."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np

from nnframe import metrics
from nnframe.component import Range
from nnframe.datasets.data import Data
from nnframe.datasets.splits import SplitPlan
from nnframe.datasets.table.cells.words import to_text
from nnframe.datasets.table.target import LabelMatcher
from nnframe.datasets.targets import Classes, Rows, Weights, with_parts, with_positive, y_of
from nnframe.errors import SettingError, brief, suggest
from nnframe.experiments.training.scoring import Outputs

Threshold = Literal["f1", "balanced_accuracy"] | Annotated[float, Range(0, 1, "()")]

RARE = 0.25  # A class with less than this share of the rows is rare.
FEW_FOUND = 0.25  # A lower recall of a rare class gets advice.
MIN_ROWS = 5  # With fewer rows of a class, its recall says nothing.
MAX_ADVICE = 3


def set_positive(data: Data, positive: Any) -> None:
    """A label holds for every target that has it. A mapping gives one for each target."""
    if positive is None:
        return
    parts = {n: part for n, part in data.target.named_parts().items() if isinstance(part, Classes)}
    if not parts:
        raise SettingError("is for a target that holds classes. Remove it.", ("positive",))
    groups = [(positive, list(parts))]
    if isinstance(positive, dict):
        for name in positive.keys() - parts.keys():
            hint = "Give the label alone." if "" in parts else suggest(name, parts)
            raise SettingError(f"no target of classes is named {name!r}. {hint}", ("positive",))
        groups = [(label, [name]) for name, label in positive.items()]
    for label, names in groups:
        indices = {name: _index(parts[name], label) for name in names}
        found = {name: replace(parts[name], positive=i) for name, i in indices.items() if i >= 0}
        if not found:
            hint = suggest(label, [each for name in names for each in parts[name].labels])
            raise SettingError(f"there is no class {brief(label)}. {hint}", ("positive",))
        data.target = with_parts(data.target, found)


def _index(target: Classes, label: Any) -> int:
    """That of the label, or else of another spelling of it, or else -1."""
    if label in target.labels:
        return target.labels.index(label)
    return int(LabelMatcher(target, set()).read([to_text(label)])[0])


def check_threshold(threshold: Threshold | None, data: Data, plan: SplitPlan) -> None:
    """Refuses, before any training, a threshold that could not be honoured after it."""
    if threshold is None:
        return
    if not (targets := with_positive(data.target)):
        problem = "is for a target that holds classes. Remove it."
        if any(isinstance(part, Classes) for part in data.target.named_parts().values()):
            problem = "needs dataset.positive, since there are more than two classes. Set that."
        raise SettingError(problem, ("threshold",))
    rows = np.concatenate([fold.held_out for fold in plan.members])
    if (weights := data.weights_of(rows)) is not None:
        rows = rows[weights > 0]
    for name, target in targets.items():
        y = y_of(data.y, name)[rows]
        if isinstance(threshold, str) and len(np.unique(y[y >= 0] == target.positive)) < 2:
            raise SettingError(
                f"needs validation rows with and without the class {brief(_label(target))}. Raise "
                "dataset.validation_pct, or give the threshold as a number.",
                ("threshold",),
            )


def set_threshold(data: Data, threshold: Threshold | None, validation: Outputs | None) -> None:
    if threshold is None:
        return
    targets = with_positive(data.target)
    values: dict[str, Any] = dict.fromkeys(targets, threshold)
    if isinstance(threshold, str):
        assert validation
        for name, target, rows in _held_out(data, validation, targets):
            values[name] = best_threshold(threshold, target, *rows)
    targets = {name: replace(target, threshold=values[name]) for name, target in targets.items()}
    data.target = with_parts(data.target, targets)


def best_threshold(
    metric: str, target: Classes, y: np.ndarray, outputs: np.ndarray, weights: Weights
) -> float:
    """Tries every cut between two rows, and gives the middle of the best."""
    cuts, rank = np.unique(target.chances(outputs), return_inverse=True)
    weights, hit = np.ones(len(y)) if weights is None else weights, y == target.positive

    def from_cut_up(values: np.ndarray) -> np.ndarray:
        return np.bincount(rank, values)[::-1].cumsum()[::-1]

    if metric == "f1":
        scores = from_cut_up(weights * hit) / (from_cut_up(weights) + weights[hit].sum())
    else:  # A row that is taken for positive is lost to the class that it would otherwise get.
        shares = weights / np.maximum(np.bincount(y, weights), 1e-300)[y]
        scores = from_cut_up(shares * hit - shares * (y == target.likeliest_other(outputs)))
    best = scores.argmax()
    return min(float(cuts[best] + (cuts[best - 1] if best else 0)) / 2, 1 - 2**-53)


def advice_on_classes(data: Data, held_out: Outputs, calibrated: bool) -> list[str]:
    """Says where labels or probabilities are not what their user would take them for."""
    advice = []
    for name, target, rows in _held_out(data, held_out, with_positive(data.target)):
        if note := _on_rare_class(name, target, *rows):
            advice.append(f"{name}: {note}" if name else note)
    if len(advice) > MAX_ADVICE:
        advice[MAX_ADVICE:] = [f"The same holds for {len(advice) - MAX_ADVICE} more targets."]
    if calibrated and data.class_weights is not None and isinstance(data.target, Classes):
        for _, target, rows in _held_out(data, held_out, {"": data.target}):
            advice.append(_on_class_weights(target, *rows))
    return advice


def _on_rare_class(
    name: str, target: Classes, y: np.ndarray, outputs: np.ndarray, weights: Weights
) -> str:
    if target.positive is None:
        return ""
    shares = _shares(target, y, weights)
    rare = int(shares.argmin()) if target.width() == 2 else target.positive
    if target.threshold is not None and rare == target.positive:
        return ""
    if not 0 < shares[rare] < RARE or np.sum(y == rare) < MIN_ROWS:
        return ""
    if (recall := metrics.recall(y == rare, target.indices(outputs) == rare, weights)) >= FEW_FOUND:
        return ""
    tuned = replace(target, positive=rare)
    tuned.threshold = best_threshold("f1", tuned, y, outputs, weights)
    then = y == rare, tuned.indices(outputs) == rare, weights
    setting = shlex.quote(f"dataset.positive{name and '.'}{name}={_label(tuned)}")
    also = "" if rare == target.positive else f" and {setting}"
    cut = "default cut-off" if target.threshold is None else f"threshold of {brief(_label(target))}"
    return (
        f"The class {brief(_label(tuned))} is rare ({shares[rare]:.1%} of the held-out rows), and "
        f"the {cut} finds {recall:.0%} of it. Set threshold=f1{also}: that would find "
        f"{metrics.recall(*then):.0%}, with a precision of {metrics.precision(*then):.0%}."
    )


def _on_class_weights(target: Classes, y: np.ndarray, outputs: np.ndarray, weights: Weights) -> str:
    shares = _shares(target, y, weights)
    rare = replace(target, positive=int(np.where(shares > 0, shares, 1).argmin()))
    return (
        "With class_weights, the probabilities are calibrated to the weighted classes, and not to "
        f"their true rates: that of {brief(_label(rare))} averages "
        f"{np.average(rare.chances(outputs), weights=weights):.3f}, for a rate of "
        f"{shares[rare.positive]:.3f}. For true rates, set threshold=balanced_accuracy instead."
    )


def _held_out(
    data: Data, held_out: Outputs, targets: dict[str, Classes]
) -> Iterator[tuple[str, Classes, Rows]]:
    """Each of the targets, with its held-out rows as a metric takes them."""
    y, weights = data.y[held_out.rows], data.weights_of(held_out.rows)
    outputs = data.target.split(held_out.values)
    for name, target in targets.items():
        yield name, target, target.metric_inputs(y_of(y, name), outputs[name], weights)


def _shares(target: Classes, y: np.ndarray, weights: Weights) -> np.ndarray:
    totals = np.bincount(y, weights, target.width())
    return totals / (totals.sum() or 1)


def _label(target: Classes) -> Any:
    return target.labels[target.positive or 0]
