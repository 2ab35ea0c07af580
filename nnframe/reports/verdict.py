"""What the difference between a group's scores and the best group's amounts to."""

import statistics
from typing import NamedTuple

from nnframe.metrics import HIGHER_IS_BETTER
from nnframe.reports import noise
from nnframe.reports.groups import Group

COUNTED = ("accuracy", "balanced_accuracy", "f1")  # One row moves these by a whole step.
LARGE = 0.1  # A gap matters if it is this share of the best group's error.
UNKNOWN = "noise unknown"
TOO_FEW = "too few trials to tell"


class Verdict(NamedTuple):
    text: str
    p: float | None = None
    method: str = ""


def judge(group: Group, best: Group, split: str, metric: str) -> Verdict:
    """Both groups must have been scored on the same rows."""
    if not (test := _test(group, best, split, metric)):
        return Verdict(UNKNOWN)
    p, method = test
    ours, theirs = group.mean(split, metric), best.mean(split, metric)
    error = 1 - theirs if metric in HIGHER_IS_BETTER else abs(theirs)
    if p < noise.LEVEL:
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
    scored = statistics.fmean(max(each[split], 1) for each in rows)
    step = 1 / scored if metric in COUNTED else 0
    a, b = group.by_rows(split, metric), best.by_rows(split, metric)
    if len(a) == 1:
        return noise.welch(ours, theirs, step), noise.WELCH

    sides = [group.by_seed(split, metric), best.by_seed(split, metric)]
    reused = [side for side in sides if all(len(scores) > 1 for scores in side.values())]
    if any(len(side) == 1 for side in reused) and sides[0].keys() != sides[1].keys():
        return None  # The whole difference could be one seed's luck.
    seeds = [list(map(statistics.fmean, side.values())) for side in reused if len(side) > 1]
    held_out = scored / statistics.fmean(each["train"] for each in rows)
    p = noise.paired([a[key] - b[key] for key in a], held_out, step, seeds)
    if len(seeds) < len(reused):
        return p, f"{noise.PAIRED}. One seed for all splits does not show the noise of the seed"
    return p, noise.PAIRED
