"""How one column becomes some of a model's inputs. Each kind holds what it learned as fields."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Annotated, ClassVar, Self

import numpy as np

from nnframe.component import Component, Natural, Range
from nnframe.datasets.table.cells.spans import Memo
from nnframe.datasets.table.cells.words import Cells, code_cells, key, with_flag_spellings
from nnframe.errors import SettingError

Finite = Annotated[float, Range(ends="()")]
Scale = Annotated[float, Range(0, ends="()")]

LIMIT = 3.0  # Scaled numbers stay within this.
HUGE, MAX_Z = 1e150, 1e15  # Values and z are held within these, so that their squares are finite.
SAMPLE = 50_000
DAY = 86_400.0
PERIODS = (DAY, 7 * DAY, 365.2425 * DAY)


@dataclass
class Feature(Component, abstract=True):
    """Takes floats (`Number`, `Date`) or a category's codes, one for each row."""

    column: str

    kind: ClassVar[str]

    def width(self) -> int:
        """How many inputs it fills."""
        raise NotImplementedError

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        """Fills `out`, which holds zeros and has shape (rows, width)."""
        raise NotImplementedError


@dataclass
class Number(Feature, builtin=True):
    """A robustly scaled, smoothly clipped number (Holzmüller, Grinsztajn and Steinwart, 2024).

        z = (value - median) / scale, or 0 if the value is missing
        inputs: z / sqrt(1 + (z / 3)**2), then 1 or 0 for missing if `indicator`

    The subtraction needs float64: float32 cannot tell the seconds of a timestamp apart.
    """

    median: Finite = 0.0
    scale: Scale = 1.0
    low: Finite = 0.0
    high: Finite = 0.0
    indicator: bool = False
    unit: str = ""

    kind = "number"

    @classmethod
    def fit(cls, column: str, values: np.ndarray) -> Self:
        finite = np.isfinite(values)
        known = values if finite.all() else values[finite]
        if not len(known):
            return cls(column, indicator=True)
        low, high = np.clip([known.min(), known.max()], -HUGE, HUGE).tolist()
        lower, median, upper = _quartiles(known)
        scale = upper - lower or (high - low) / 2 or 1.0
        has_missing = known is not values and bool(np.isnan(values).any())
        return cls(column, median, scale, low, high, has_missing)

    def width(self) -> int:
        return 1 + self.indicator

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        missing = np.isnan(values)
        with np.errstate(over="ignore"):
            z = ((values - self.median) / self.scale).astype(out.dtype).clip(-MAX_Z, MAX_Z)
        z[missing] = 0
        out[:, 0] = smoothly_clipped(z)
        if self.indicator:
            out[:, 1] = missing

    def far_out(self, values: np.ndarray) -> np.ndarray:
        least, most = self.usual_range()
        return (values < least) | (values > most)

    def usual_range(self) -> tuple[float, float]:
        """The training range, widened by its own width, but not across 0 or to almost 0."""
        span = self.high - self.low
        least = self.low - span if self.low < 0 else max(self.low - span, self.low / 10)
        return least, self.high + span


def smoothly_clipped(z: np.ndarray) -> np.ndarray:
    return z / np.sqrt(1 + (z / LIMIT) ** 2)


def _quartiles(values: np.ndarray) -> list[float]:
    """Replaces np.quantile, which is slow to import and to sort. Many values are sampled."""
    ordered = np.sort(values if len(values) <= 2 * SAMPLE else values[_sample() % len(values)])
    places = np.array([0.25, 0.5, 0.75]) * (len(ordered) - 1)
    below, above = ordered[np.array([np.floor(places), np.ceil(places)], int)].clip(-HUGE, HUGE)
    return (below + (above - below) * (places % 1)).tolist()


@cache
def _sample() -> np.ndarray:
    return np.random.default_rng(0).integers(2**62, size=SAMPLE)


@dataclass
class Date(Number, builtin=True):
    """Seconds since 1970 as a `Number`, then their place in the day, the week and the year.

    more inputs, for each period: sin(2 pi value / period), cos(...); both 0 if missing
    """

    periods: list[Scale] = field(default_factory=list)
    day_first: bool | None = None

    kind = "date"

    @classmethod
    def fit(cls, column: str, values: np.ndarray) -> Self:
        date = super().fit(column, values)
        some = values[:: len(values) // SAMPLE + 1] - date.low
        # A cycle that training saw only a part of, or only one point of, cannot be learned.
        date.periods = [
            period
            for period in PERIODS
            if date.high - date.low > 0.8 * period and (some % period > 0).any()
        ]
        return date

    def width(self) -> int:
        return super().width() + 2 * len(self.periods)

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        super().encode(values, out)
        turns = values[:, None] / np.array(self.periods)
        angles = (2 * math.pi * (turns - np.floor(turns))).astype(out.dtype)
        start = super().width()
        out[:, start::2] = np.nan_to_num(np.sin(angles))
        out[:, start + 1 :: 2] = np.nan_to_num(np.cos(angles))


@dataclass
class Category(Feature, abstract=True):
    """`labels[i]` has the code i + 1, and any other text has 0. The label "" is a missing cell."""

    labels: list  # They are checked below, all at once, as there may be 100,000.

    kind = "category"

    def __post_init__(self) -> None:
        if not set(map(type, self.labels)) <= {str}:
            raise SettingError("must be texts.", ("labels",))

    @cached_property
    def _codes(self) -> dict[str, int]:
        return with_flag_spellings({key(label): code for code, label in enumerate(self.labels, 1)})

    def codes(self, cells: Cells, missing: set[str], memo: Memo | None = None) -> np.ndarray:
        """The code of each cell, where -1 is a missing cell that has no code of its own."""
        known, blank = self._codes, self._codes.get("", -1)
        seen: dict[str, int] = {}

        def code(cell: str) -> int:
            if cell not in seen:
                seen[cell] = known.get(found := key(cell), blank if found in missing else 0)
            return seen[cell]

        return code_cells(code, cells, memo or Memo())


@dataclass
class OneHot(Category, builtin=True):
    """An input for each label: 1 for the row's own, and 0 for the others."""

    def width(self) -> int:
        return len(self.labels)

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        _mark(values, out)


@dataclass
class Code(Category, builtin=True):
    """One input, the code itself, for a model that looks it up in an embedding."""

    def width(self) -> int:
        return 1

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        out[:, 0] = values


@dataclass
class Frequency(Category, builtin=True):
    """Many categories, for a model that has no embedding. Labels run from the commonest down.

    inputs: log(1 + count) / log(1 + greatest count), then one-hot for the first `common`
    """

    counts: list
    common: Natural

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = all(type(count) is int and 0 < count < 2**53 for count in self.counts)
        if not (counts and self.common <= len(self.counts) == len(self.labels)):
            raise SettingError("needs a count for each label, and at least `common` labels.")

    @cached_property
    def levels(self) -> np.ndarray:
        """The first input for each code."""
        return np.log1p([0, *self.counts]) / np.log1p(max(self.counts, default=1))

    def width(self) -> int:
        return 1 + self.common

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        out[:, 0] = self.levels[values]
        _mark(values, out[:, 1:])


def _mark(codes: np.ndarray, out: np.ndarray) -> None:
    rows = np.flatnonzero((codes > 0) & (codes <= out.shape[1]))
    out[rows, codes.take(rows) - 1] = 1


MAX_ONE_HOT = 32
MIN_COUNT = 2  # Rarer labels share the code 0, which so gets trained for unseen ones.
COMMON_SHARE = 0.005


def fit_category(column: str, counts: Counter[str], embed: bool) -> Category:
    """`counts` tells how many training rows have each label."""
    if len(counts) <= MAX_ONE_HOT:
        return OneHot(column, sorted(counts, key=key))
    by_count = defaultdict(list)
    for label, count in counts.items():
        by_count[count].append(label)
    kept = sorted((count for count in by_count if count >= MIN_COUNT), reverse=True)
    labels = [label for count in kept for label in sorted(by_count[count])]
    if embed:
        return Code(column, labels)
    least = max(COMMON_SHARE * counts.total(), 5)
    common = sum(counts[label] >= least for label in labels)
    return Frequency(column, labels, [counts[label] for label in labels], common)
