"""Warnings of scores that will be too good: leaks of the target, and repeated rows."""

import warnings

import numpy as np

from nnframe.datasets.data import Data, blocks

MIN_ROWS, MAX_ROWS = 30, 5000
MAX_TERMS = 200


def some_of(train: np.ndarray) -> np.ndarray:
    """The rows in which to look for leaks. Shuffled, since a file may be sorted by its target."""
    return np.random.default_rng(0).choice(train, min(len(train), MAX_ROWS), replace=False)


def warn_of_leaks(sample: dict[str, np.ndarray], y: np.ndarray, target: str) -> None:
    """`sample` holds each column's floats or codes, and `y` a class or a value for each row."""
    if len(y) < MIN_ROWS:
        return
    leaks = [name for name, values in sample.items() if _gives_away(values, y)]
    verb = "each give" if len(leaks) > 1 else "gives"
    if not leaks and y.dtype.kind == "f":
        leaks = _terms_of_sum(sample, y)
        verb = "together give" if len(leaks) > 1 else verb
    if leaks:
        warnings.warn(
            f"{' and '.join(map(repr, leaks[:10]))} {verb} away the target {target!r}. If that is "
            f"not known when you predict, the scores are too good: set drop: {leaks[:10]}.",
            stacklevel=2,
        )


def _gives_away(values: np.ndarray, y: np.ndarray) -> bool:
    """Whether rows that are neighbours in this column have nearly the same target."""
    order = np.argsort(values, kind="stable")
    steps = np.diff(y[order])
    if values.dtype.kind != "f":  # Different codes are not neighbours.
        steps = steps[np.diff(values[order]) == 0]
        if len(steps) < len(y) / 2:
            return False
    if y.dtype.kind == "f":
        return bool((steps**2).mean() < 0.01 * 2 * y.var())
    shares = np.bincount(y) / len(y)
    by_chance = (1 - (shares**2).sum()) * len(steps)
    borders = np.count_nonzero(shares) - 1 if values.dtype.kind == "f" else 0
    return bool(by_chance >= 10 and np.count_nonzero(steps) - borders < 0.02 * by_chance)


def _terms_of_sum(columns: dict[str, np.ndarray], y: np.ndarray) -> list[str]:
    """The few columns of which the target is an exact weighted sum, if there are any."""
    names = [name for name, v in columns.items() if v.dtype.kind == "f" and (abs(v) < 1e100).all()]
    if not 0 < len(names) <= min(MAX_TERMS, len(y) / 5) or not y.std():
        return []
    x = np.stack([columns[name] for name in names], axis=1)
    x, y = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-100), (y - y.mean()) / y.std()
    weights = np.linalg.lstsq(x.T @ x, x.T @ y)[0]
    terms = [name for name, weight in zip(names, weights, strict=True) if abs(weight) > 1e-3]
    return terms if (x @ weights - y).var() < 1e-6 and len(terms) <= 5 else []


def warn_of_repeats(data: Data, train: np.ndarray) -> None:
    test = data.rows["test"]
    if not len(test):
        return
    hashes = _hashes(data.x) + _hashes(data.y.reshape(len(data.y), -1)) * np.uint64(3)
    seen = np.sort(hashes[train])
    wanted = np.sort(hashes[test])
    if count := np.count_nonzero(seen[np.searchsorted(seen, wanted) % len(seen)] == wanted):
        warnings.warn(
            f"{count:,} of the {len(test):,} test rows repeat a training row. If they are copies, "
            "the test score is too good: remove them, or split by a group column.",
            stacklevel=2,
        )


def _hashes(rows: np.ndarray) -> np.ndarray:
    words = rows.view(np.uint32)
    odd = np.random.default_rng(0).integers(0, 2**63, words.shape[1], np.uint64) * 2 + 1
    return np.concatenate([block @ odd for _, block in blocks(words)])
