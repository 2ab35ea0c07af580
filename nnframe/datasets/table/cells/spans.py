"""Cells that are still bytes within a block of a file, since a str for each would be slow."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MAX_CHARACTERS = 32
PADDING = bytes(MAX_CHARACTERS)  # Follows the last cell, so that every window stays in bounds.
CACHED_CELLS = 2**15  # With blocks of this size, temporaries stay in the cache.
MASKS = np.array([256**size - 1 for size in range(9)], "<u8")
SCALES = np.array([sign * float(10**k) for sign in (1, -1) for k in range(MAX_CHARACTERS)])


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
        """Starts `numbers` for each decimal sign in `asked`, to which earlier grids have added."""
        self._asked = asked
        self._numbers = {sign: pool.submit(self._read_numbers, sign).result for sign in asked}

    def _read_numbers(self, decimal: str) -> dict[int, np.ndarray]:
        top = self._decimals(slice(20), np.arange(self.starts.shape[1]), decimal)
        columns = np.flatnonzero(np.isfinite(top).any(axis=1))
        values = np.empty((len(columns), len(self.starts)))
        step = CACHED_CELLS // max(len(columns), 1) + 1
        for rows in (slice(i, i + step) for i in range(0, len(self.starts), step)):
            values[:, rows] = self._decimals(rows, columns, decimal)
        return dict(zip(columns.tolist(), values, strict=True))

    def texts(self, rows: Any, column: int) -> list[str]:
        """Copies the cells into one text, with a NUL after each, and splits that."""
        starts, sizes = self.starts[rows, column], self.lengths[rows, column] + 1
        ends = sizes.cumsum()
        joined = self.data.take((starts + sizes - ends).repeat(sizes) + np.arange(sizes.sum()))
        joined[ends - 1] = 0
        text = joined.tobytes().decode()
        if self.quote in text:
            text = text.replace(2 * self.quote, self.quote)
        return text.split("\0")[:-1]

    def first_equal_rows(self, column: int) -> np.ndarray:
        """For each row, the first that is known to hold the same cell: at worst, itself."""
        starts, lengths = self.starts[:, column], self.lengths[:, column].copy()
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

    def _decimals(self, rows: slice, columns: np.ndarray, decimal: str) -> np.ndarray:
        starts, lengths = self.starts[rows], self.lengths[rows]
        if len(columns) < starts.shape[1]:
            starts, lengths = starts.take(columns, axis=1), lengths.take(columns, axis=1)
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
    column: int

    def __len__(self) -> int:
        return len(self.grid.starts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | np.ndarray):
            return self.grid.texts(index, self.column)
        return self.grid.texts([index], self.column)[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self[:])


def plain_decimals(windows: np.ndarray, lengths: np.ndarray, decimal: str) -> np.ndarray:
    """The value of each cell like -12.5, and NaN for any other.

    Row i of `windows` starts with cell i; its width is a multiple of 4. Up to 15 digits the value
    is exactly what float() gives; beyond, its last bits may differ.
    """
    sizes = np.minimum(lengths, MAX_CHARACTERS + 1).astype(np.uint8)
    characters = windows.T.copy()  # Row k: the k-th character of each cell, or 0 past its end.
    characters *= (np.arange(len(characters), dtype=np.uint8)[:, None] < sizes).view(np.uint8)

    digits = characters - np.uint8(ord("0"))
    is_digit = (digits < 10).view(np.uint8)
    negative = (characters[0] == ord("-")).view(np.uint8)
    count, points, places = np.zeros((3, len(sizes)), np.uint8)
    for digit, point in zip(is_digit, (characters == ord(decimal)).view(np.uint8), strict=True):
        count += digit
        points += point
        places += points & digit

    values = _integers(digits * is_digit, is_digit * np.uint8(9) + np.uint8(1))
    values /= SCALES.take(places + negative * np.uint8(MAX_CHARACTERS), mode="clip")
    values[(count == 0) | (points > 1) | (count + points + negative != sizes)] = np.nan
    return values


def _integers(digits: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Horner's rule, value * shift + digit. Small integers are faster, so fours go first."""
    for dtype in np.uint8, np.uint16:
        digits, shifts = digits.astype(dtype, copy=False), shifts.astype(dtype, copy=False)
        digits, shifts = digits[::2] * shifts[1::2] + digits[1::2], shifts[::2] * shifts[1::2]
    values = digits[0].astype(float)
    for digit, shift in zip(digits[1:], shifts[1:], strict=True):
        values *= shift
        values += digit
    return values
