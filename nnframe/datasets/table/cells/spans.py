"""Cells that are still bytes within a block of a file, since a str for each would be slow."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

try:
    from nnframe.backends.native import _scanner as native

    BUILT = True
except ImportError:  # The csv module then reads every block.
    BUILT = False

PADDING = bytes(32)  # It follows the last cell, so that C may read whole words.


@dataclass
class Grid:
    """`spans[i, j]` is the start and the length of cell (i, j): UTF-8, with its quotes doubled."""

    data: bytes
    spans: np.ndarray
    quote: int  # It is 0 if there is none.
    _asked: set[str] = field(default_factory=set)
    _numbers: dict[str, Callable[[], dict[int, np.ndarray]]] = field(default_factory=dict)

    @property
    def fields(self) -> tuple[bytes, np.ndarray, int]:
        return self.data, self.spans, self.quote

    @property
    def lengths(self) -> np.ndarray:
        return self.spans[..., 1]

    def numbers(self, decimal: str) -> dict[int, np.ndarray]:
        """Reads each column that has a cell like -12.5 near its top. Any other cell is NaN."""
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
        values = native.decimals(self.fields, decimal.encode())
        columns = np.flatnonzero(np.isfinite(values[:, :20]).any(axis=1))
        return {column: values[column] for column in columns.tolist()}

    def part(self, rows: Any, column: int) -> tuple[bytes, np.ndarray, int]:
        """The `fields` of some rows of one column."""
        return self.data, np.ascontiguousarray(self.spans[rows, column : column + 1]), self.quote


@dataclass
class Spans(Sequence[str]):
    """One column of a grid."""

    grid: Grid
    column: int

    def __len__(self) -> int:
        return len(self.grid.spans)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | np.ndarray):
            return native.texts(self.grid.part(index, self.column))
        return native.texts(self.grid.part([index], self.column))[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self[:])

    def times(self) -> np.ndarray | None:
        """Seconds since 1970, if each cell is empty or like 2024-01-31 or 2024-01-31 23:59:59."""
        values = native.times(self.grid.part(slice(None), self.column))
        return None if self.grid.lengths[np.isnan(values), self.column].any() else values


class Memo:
    """Remembers the codes of short cells by their bytes. When it grows, it starts afresh."""

    MAX_SLOTS = 2**18

    def __init__(self) -> None:
        self._clear(64)

    def codes(self, function: Callable[[str], int], cells: Spans) -> np.ndarray:
        if self.filled * 2 > len(self.slots) < self.MAX_SLOTS:
            self._clear(8 * len(self.slots))
        codes, added = native.codes(cells.grid.fields, cells.column, function, self.slots)
        self.filled += added
        return codes

    def _clear(self, slots: int) -> None:
        self.slots, self.filled = np.zeros((slots, 4), np.int64), 0
