"""Cells that are still bytes within a block of a file, since a str for each would be slow."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.datasets.table.cells.decimals import MAX_CHARACTERS, plain_decimals

PADDING = bytes(MAX_CHARACTERS)  # Follows the last cell, so that every window stays in bounds.
CACHED_CELLS = 2**15  # Read this many at a time, the temporaries stay in the cache.
MASKS = np.array([256**size - 1 for size in range(9)], "<u8")


@dataclass
class Grid:
    """Cell (i, j) is `lengths[i, j]` bytes of UTF-8 from `starts[i, j]`, with quotes doubled."""

    data: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    quote: str
    _asked: set[str] = field(default_factory=set)
    _numbers: dict[str, Callable[[], dict[int, np.ndarray]]] = field(default_factory=dict)

    def numbers(self, decimal: str) -> dict[int, np.ndarray]:
        """`plain_decimals` of each column that has one near its top, all read in one go."""
        if decimal not in self._numbers:
            self._asked.add(decimal)
            numbers = self._read_numbers(decimal)
            self._numbers[decimal] = lambda: numbers
        return self._numbers[decimal]()

    def read_ahead(self, pool: Executor, asked: set[str]) -> None:
        """Starts on `numbers` for each decimal sign that a grid which shares `asked` was asked."""
        self._asked = asked
        self._numbers = {sign: pool.submit(self._read_numbers, sign).result for sign in asked}

    def _read_numbers(self, decimal: str) -> dict[int, np.ndarray]:
        top = self._decimals(slice(20), np.arange(self.starts.shape[1]), decimal)
        places = np.flatnonzero(np.isfinite(top).any(axis=1))
        values = np.empty((len(places), len(self.starts)))
        step = CACHED_CELLS // max(len(places), 1) + 1
        for rows in (slice(i, i + step) for i in range(0, len(self.starts), step)):
            values[:, rows] = self._decimals(rows, places, decimal)
        return dict(zip(places.tolist(), values, strict=True))

    def texts(self, rows: Any, place: int) -> list[str]:
        """Copies the cells into one text, with a NUL after each, and splits that."""
        starts, sizes = self.starts[rows, place], self.lengths[rows, place] + 1
        ends = sizes.cumsum()
        joined = self.data.take((starts + sizes - ends).repeat(sizes) + np.arange(sizes.sum()))
        joined[ends - 1] = 0
        text = joined.tobytes().decode()
        if self.quote in text:
            text = text.replace(2 * self.quote, self.quote)
        return text.split("\0")[:-1]

    def alike(self, place: int) -> np.ndarray:
        """For each row, the first that is known to hold the same cell: at worst, itself."""
        starts, lengths = self.starts[:, place], self.lengths[:, place].copy()
        if lengths.max() > MAX_CHARACTERS:
            return np.arange(len(starts))
        words = self._windows(starts, lengths).view("<u8").T.copy()
        hashes = np.zeros(len(starts), np.uint64)
        for k, word in enumerate(words):
            word &= MASKS.take(lengths - 8 * k, mode="clip")
            hashes = (hashes ^ (hashes >> 29) ^ word) * 0x9E3779B97F4A7C15
        rows, slots, first = np.arange(len(starts)), hashes >> 50, np.empty(2**14, int)
        first[slots[::-1]] = rows[::-1]
        first = first[slots]
        return np.where((words.take(first, axis=1) == words).all(axis=0), first, rows)

    def _decimals(self, rows: slice, places: np.ndarray, decimal: str) -> np.ndarray:
        starts, lengths = self.starts[rows], self.lengths[rows]
        if len(places) < starts.shape[1]:
            starts, lengths = starts.take(places, axis=1), lengths.take(places, axis=1)
        windows = self._windows(starts.ravel(), lengths)
        return plain_decimals(windows, lengths.ravel(), decimal).reshape(starts.shape).T

    def _windows(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The bytes from each start: a multiple of 8, and enough for the longest if allowed."""
        width = min(-(-int(lengths.max(initial=1)) // 8) * 8, MAX_CHARACTERS)
        windows = np.ndarray(len(self.data) - width, f"V{width}", self.data, strides=(1,))
        return windows[starts].view(np.uint8).reshape(-1, width)


@dataclass
class Spans(Sequence[str]):
    """One column of a grid."""

    grid: Grid
    place: int

    def __len__(self) -> int:
        return len(self.grid.starts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | np.ndarray):
            return self.grid.texts(index, self.place)
        return self.grid.texts([index], self.place)[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self[:])
