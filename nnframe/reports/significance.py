"""Tests whether the difference between a group's scores and the best group's could be chance."""

import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np

from nnframe.metrics import higher_is_better
from nnframe.reports.groups import Group

# One row moves these by a whole step.
COUNTED = ("accuracy", "balanced_accuracy", "f1", "precision", "recall")
LARGE = 0.1  # A gap matters if it is this share of the best group's error.
UNKNOWN = "noise unknown"
TOO_FEW = "too few trials to tell"
LEVEL = 0.05

WELCH = (
    "Welch's t-test over the runs. Runs that share a split show the noise of training, "
    "but not that of the choice of rows"
)
PAIRED = "a t-test paired by split, with Nadeau and Bengio's correction for training rows in common"


class Verdict(NamedTuple):
    text: str
    p: float | None = None
    method: str = ""


def compare_with_best(group: Group, best: Group, split: str, metric: str) -> Verdict:
    """Both groups must have been scored on the same rows."""
    if not (test := _test(group, best, split, metric)):
        return Verdict(UNKNOWN)
    p, method = test
    ours, theirs = group.mean(split, metric), best.mean(split, metric)
    ends_at_one = higher_is_better(metric) and metric not in best.runs[0].own_metrics
    error = 1 - theirs if ends_at_one else abs(theirs)
    if p < LEVEL:
        word = "worse"
    elif abs(ours - theirs) > LARGE * error:
        word = TOO_FEW
    else:
        word = "within noise"
    chance = "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"
    return Verdict(f"{word} ({chance})", p, method)


def _test(group: Group, best: Group, split: str, metric: str) -> tuple[float, str] | None:
    """The p-value and its method, if the runs can show the noise."""
    ours, theirs = group.scores(split, metric), best.scores(split, metric)
    if min(len(ours), len(theirs)) < 2:
        return None
    rows = [run.result["rows"] for run in group.runs]
    scored = fmean(max(each[split], 1) for each in rows)
    step = 1 / scored if metric.rpartition(".")[2] in COUNTED else 0
    a, b = group.by_rows(split, metric), best.by_rows(split, metric)
    if len(a) == 1:
        return welch(ours, theirs, step), WELCH

    sides = [g.scores_by(lambda run: run.result["seed"], split, metric) for g in (group, best)]
    reused = [side for side in sides if all(len(scores) > 1 for scores in side.values())]
    if any(len(side) == 1 for side in reused) and sides[0].keys() != sides[1].keys():
        return None  # The whole difference could be one seed's luck.
    seeds = [list(map(fmean, side.values())) for side in reused if len(side) > 1]
    test_train_ratio = scored / fmean(each["train"] for each in rows)
    p = paired([a[key] - b[key] for key in a], test_train_ratio, step, seeds)
    if len(seeds) < len(reused):
        return p, f"{PAIRED}. One seed for all splits does not show the noise of the seed"
    return p, PAIRED


def welch(a: Sequence[float], b: Sequence[float], step: float = 0) -> float:
    """The two-sided p-value for two independent samples.

    Scores that move by a `step` often tie by chance. Their noise is then taken as half a step.
    """
    parts = [((variance(each) or step**2 / 4) / len(each), len(each) - 1) for each in (a, b)]
    return _p_value(float(np.mean(a) - np.mean(b)), parts)


def paired(
    differences: Sequence[float],
    test_train_ratio: float,
    step: float = 0,
    seeds: Sequence[Sequence[float]] = (),
) -> float:
    """The p-value for one difference per split.

    A seed that serves every split moves all the differences alike, so they cannot show its noise.
    For each side that has such seeds, `seeds` holds their mean scores.
    """
    splits = len(differences)
    spread = max(variance(differences), step**2 / 4)
    parts = [(spread * (1 / splits + test_train_ratio), splits - 1)]
    parts += [(variance(each) / len(each), len(each) - 1) for each in seeds]
    return _p_value(float(np.mean(differences)), parts)


def _p_value(difference: float, parts: list[tuple[float, int]]) -> float:
    """`parts` are the variances that add up to the difference's, with their degrees of freedom."""
    squared_error = sum(part for part, _ in parts)
    if abs(difference) < 1e-12 or not squared_error:
        return float(abs(difference) < 1e-12)
    freedom = squared_error**2 / sum(part**2 / own for part, own in parts)  # Satterthwaite (1946).

    # With t = sqrt(freedom) * tan(angle), Student's density is cos(angle) ** (freedom - 1).
    def beyond(angle: float) -> float:
        angles = np.linspace(angle, math.pi / 2, 2001)
        return float(np.trapezoid(np.cos(angles) ** (freedom - 1), angles))

    return beyond(math.atan(abs(difference) / math.sqrt(squared_error * freedom))) / beyond(0)
