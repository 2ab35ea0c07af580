"""Warnings of scores that will be too good: leaks of the target, series, and repeated rows."""

import zlib

import numpy as np

from nnframe.backends.memory import by_blocks
from nnframe.datasets.data import Data
from nnframe.datasets.table.features import DAY, Category, Date, Feature, Frequency
from nnframe.errors import warn

MIN_ROWS, MAX_ROWS = 30, 5000
MAX_TERMS = 200
MIN_AUTOCORRELATION = 0.1


def sample_rows(train: np.ndarray) -> np.ndarray:
    """The rows in which to look for leaks. They are shuffled, as the file may be sorted."""
    return np.random.default_rng(0).choice(train, min(len(train), MAX_ROWS), replace=False)


def warn_of_leaks(
    sample: dict[Feature, np.ndarray],
    y: np.ndarray,
    target: str,
    time: str | None,
    step: float,
) -> None:
    """`sample` holds each column's floats or codes, and `y` a class or a value for each row.

    Dates, and the column `time` by which the rows are split, are known when you predict. So is the
    target's last value, so a leak must do far better than that one's squared error, `step`.
    """
    if len(y) < MIN_ROWS:
        return
    dates = {feature.column for feature in sample if isinstance(feature, Date)} | {time}
    leaks = [
        feature.column
        for feature, values in sample.items()
        if (feature.column not in dates and _predicts_target(values, y, step / 10))
        or _missingness_predicts_target(_missing(feature, values), y)
    ]
    verb = "each give" if len(leaks) > 1 else "gives"
    if not leaks and y.dtype.kind == "f":
        columns = {feature.column: values for feature, values in sample.items()}
        leaks = _terms_of_sum(columns, y, step / 10)
        if len(dates.intersection(leaks)) == 1:  # One date is a trend, but two are a duration.
            leaks = [name for name in leaks if name not in dates]
        verb = "together give" if len(leaks) > 1 else verb
    if leaks:
        warn(
            f"{' and '.join(map(repr, leaks[:10]))} {verb} away the target {target!r}. If that is "
            f"not known when you predict, the scores are too good: set drop: {leaks[:10]}."
        )


def squared_step(y: np.ndarray, times: np.ndarray | None) -> float:
    """The mean squared change of a series of values from row to row. Other targets have none."""
    if times is None or y.dtype.kind != "f":
        return np.inf
    y = y[np.argsort(times, kind="stable")]
    steps = np.diff(y[~np.isnan(y)])
    return float(np.mean(steps**2)) if len(steps) else np.inf


def warn_of_series(sample: dict[Feature, np.ndarray], y: np.ndarray, target: str) -> None:
    """A split that ignores time puts rows of nearly the same date into training and test."""
    autocorrelations = {}
    for feature, values in sample.items():
        if isinstance(feature, Date) and _is_time_axis(values):
            order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
            autocorrelations[feature.column] = _autocorrelation(y[order])
    # Without a link to the date, the figure has a standard deviation of about 1 / sqrt(rows).
    limit = max(MIN_AUTOCORRELATION, 4 / len(y) ** 0.5)
    if max(autocorrelations.values(), default=0) > limit:
        date = max(autocorrelations, key=autocorrelations.__getitem__)
        warn(
            f"The target {target!r} follows the date {date!r}, but the rows are split at random. "
            "If you will predict later dates, the scores are too good: set "
            f"dataset.split={{time: {date}}}."
        )


def _is_time_axis(seconds: np.ndarray) -> bool:
    """Whether the dates run on through a period, unlike times of day or a few visits to a site."""
    if len(seconds) < MIN_ROWS or np.isnan(seconds).mean() > 0.1:
        return False
    dates = np.sort(seconds[~np.isnan(seconds)])
    dates = dates[len(dates) // 20 : -(len(dates) // 20)]  # A placeholder such as 1900 is no gap.
    span = dates[-1] - dates[0]
    return bool(span > DAY and np.diff(dates).max() < span / 4)


def _autocorrelation(y: np.ndarray) -> float:
    """How alike neighbours are: 1 if they are equal, and 0 if no more so than any two rows."""
    if y.dtype.kind == "f":
        ranks = np.searchsorted(np.sort(y), y).astype(float)  # Two outliers must not decide it.
        found, by_chance = np.mean(np.diff(ranks) ** 2), 2 * ranks.var()
    else:
        found, by_chance = np.mean(np.diff(y) != 0), 1 - np.sum((np.bincount(y) / len(y)) ** 2)
    return float(1 - found / by_chance) if by_chance else 0.0


def _missing(feature: Feature, values: np.ndarray) -> np.ndarray:
    if isinstance(feature, Category) and "" in feature.labels:
        return values == feature.labels.index("") + 1
    return np.isnan(values)


def _missingness_predicts_target(missing: np.ndarray, y: np.ndarray) -> bool:
    """Whether a column is filled, or is empty, in most rows of one class and hardly any others."""
    if y.dtype.kind == "f" or not missing.any() or missing.all():
        return False
    for marked in y[missing], y[~missing]:
        label = np.bincount(marked).argmax()
        hits, size = np.count_nonzero(marked == label), np.count_nonzero(y == label)
        others, strays = len(y) - size, len(marked) - hits
        if min(hits, others) >= 10 and hits >= 0.75 * size and strays <= 0.02 * min(hits, others):
            return True
    return False


def _predicts_target(values: np.ndarray, y: np.ndarray, limit: float) -> bool:
    """Whether rows that are neighbours in this column have nearly the same target."""
    order = np.argsort(values, kind="stable")
    steps = np.diff(y[order])
    if values.dtype.kind != "f":  # Different codes are not neighbours.
        steps = steps[np.diff(values[order]) == 0]
        if len(steps) < len(y) / 2:
            return False
    if y.dtype.kind == "f":
        return bool((steps**2).mean() < min(0.01 * 2 * y.var(), limit))
    shares = np.bincount(y) / len(y)
    by_chance = (1 - (shares**2).sum()) * len(steps)
    borders = np.count_nonzero(shares) - 1 if values.dtype.kind == "f" else 0
    return bool(by_chance >= 10 and np.count_nonzero(steps) - borders < 0.02 * by_chance)


def _terms_of_sum(columns: dict[str, np.ndarray], y: np.ndarray, limit: float) -> list[str]:
    """The few columns of which the target is an exact weighted sum, if there are any."""
    names = [name for name, v in columns.items() if v.dtype.kind == "f" and (abs(v) < 1e100).all()]
    if not 0 < len(names) <= min(MAX_TERMS, len(y) / 5) or not y.std():
        return []
    x = np.stack([columns[name] for name in names], axis=1)
    limit = min(1e-6, limit / y.var())
    x, y = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-100), (y - y.mean()) / y.std()
    weights = np.linalg.lstsq(x.T @ x, x.T @ y)[0]
    terms = [name for name, weight in zip(names, weights, strict=True) if abs(weight) > 1e-3]
    return terms if (x @ weights - y).var() < limit and len(terms) <= 5 else []


def merged_labels(feature: Category, codes: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """A hash of each cell whose label shares its inputs with other labels, and 0 for the rest."""
    merged = (codes == 0) | (codes > (feature.common if isinstance(feature, Frequency) else np.inf))
    bits = cells.view(np.uint64) if cells.dtype == float else cells.astype(np.uint64)
    salt = np.uint64(zlib.crc32(feature.column.encode(errors="replace")) * 2 + 1)
    return (bits + np.uint64(1)) * salt * np.uint64(0x9E3779B97F4A7C15) * merged


def warn_of_repeats(data: Data, train: np.ndarray, merged: np.ndarray) -> None:
    """`merged` is the sum of the columns' `merged_labels`, for the rows of the first table."""
    test = data.rows["test"]
    if not len(test):
        return
    hashes = _hashes(data.x) + _hashes(data.y.reshape(len(data.y), -1)) * np.uint64(3)
    hashes[: len(merged)] += merged
    seen = np.sort(hashes[train])
    wanted = np.sort(hashes[test])
    if count := np.count_nonzero(seen[np.searchsorted(seen, wanted) % len(seen)] == wanted):
        grouping = ", or split by a group column" if data.splitter.groups is None else ""
        warn(
            f"{count:,} of the {len(test):,} test rows repeat a training row. If they are copies, "
            f"the test score is too good: remove them{grouping}."
        )


def _hashes(rows: np.ndarray) -> np.ndarray:
    words = rows.view(np.uint32)
    odd = np.random.default_rng(0).integers(0, 2**63, words.shape[1], np.uint64) * 2 + 1
    return by_blocks(lambda block: block @ odd, words)
