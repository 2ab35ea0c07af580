"""The base of the parsers, which turn cells into floats."""

import contextlib
import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from nnframe.datasets.table.cells.words import Cells, as_text, key, missing_numbers, tidy


class BadCell(Exception):
    """A cell that a parser cannot read. Whoever knows its line words the message."""

    def __init__(self, index: int, cell: str) -> None:
        self.index = index
        self.cell = cell


class Parser:
    """Reads one column of one file. A missing cell gives NaN."""

    kind: ClassVar[str]

    def __init__(self, missing: list[str] | None) -> None:
        self.missing = missing_numbers(missing)
        self.blanks = {"": "nan"}  # The missing cells that were met so far, as typed.

    def read(self, cells: Cells) -> np.ndarray:
        """Raises `BadCell` for the first cell that is neither readable nor missing."""
        cells = list(as_text(cells))
        with contextlib.suppress(ValueError):
            return self.read_plain(cells)
        values = {cell: self.parse(cell) for cell in dict.fromkeys(cells)}
        for cell, value in values.items():
            if value is None:
                raise BadCell(cells.index(cell), cell)
        return np.fromiter(map(values.get, cells), float, len(cells))

    def read_leniently(self, cells: Cells) -> np.ndarray:
        """With NaN for each cell that is not a finite value."""
        try:
            values = self.read(cells)
        except BadCell:
            values = np.array(list(map(self.parse, as_text(cells))), float)
        return np.where(np.isfinite(values), values, np.nan)

    def parse(self, cell: str) -> float | None:
        """None if the cell is neither readable nor missing."""
        if key(cell) in self.missing:
            self.blanks[cell] = "nan"
            return math.nan
        return self._parse(tidy(cell))

    def read_plain(self, cells: Sequence[str]) -> np.ndarray:
        """A short cut for cells that are all in the commonest form; else raises ValueError."""
        raise NotImplementedError

    def _parse(self, cell: str) -> float | None:
        raise NotImplementedError
