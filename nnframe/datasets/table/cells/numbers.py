"""The base of the parsers, and the one for numbers such as `1.234,5`, `$1,200` and `40 kg`."""

import contextlib
import math
import re
from collections.abc import Iterable, Sequence
from typing import ClassVar

import numpy as np

from nnframe.datasets.table.cells.spans import Spans
from nnframe.datasets.table.cells.words import Cells, as_text, key, missing_numbers, normalize

CURRENCY = r"(?:[A-Z]{0,2}\$|[¢-¥₠-₿]|(?:USD|EUR|GBP|CHF|JPY|INR) )"
UNIT = re.compile(r"\d ?((?:[^\W\d_]|°)[^\d ]{0,9}[23]?)$")


class BadCell(Exception):
    """A cell that a parser cannot read. The caller knows its line, and makes the message."""

    def __init__(self, index: int, cell: str) -> None:
        self.index = index
        self.cell = cell


class Parser:
    """Reads one column of one file. A missing cell gives NaN."""

    kind: ClassVar[str]

    def __init__(self, missing: list[str] | None) -> None:
        self.missing = missing_numbers(missing)
        self.blanks = {"": "nan"}  # It collects the missing cells, as they are typed.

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
        return self.parse_normalized(normalize(cell))

    def read_plain(self, cells: Sequence[str]) -> np.ndarray:
        """The fast path. It raises ValueError unless all cells are in the commonest form."""
        raise NotImplementedError

    def parse_normalized(self, cell: str) -> float | None:
        raise NotImplementedError


def _pattern(point: str, comma: str) -> re.Pattern[str]:
    # Groups of two are lakhs and crores: 12,34,567.
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{comma} '’]\d{{3}})+|(?:[{comma}]\d\d)+[{comma}]\d{{3}})"
    return re.compile(
        rf"(?P<before>[-+(]? ?(?:{CURRENCY} ?[-(]?)?)"
        rf"(?P<digits>(?:{grouped}|\d+)(?:[{point}]\d*)?|[{point}]\d+)(?P<power>[eE][-+]?\d+)?"
        rf"(?P<after>(?: ?(?:%|{CURRENCY}))?[-)]?)"
    )


PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
TO_PLAIN = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}


class Numbers(Parser):
    """Signs of percent and currency, and the column's `unit`, are dropped: `12%` is 12."""

    kind = "number"

    def __init__(self, missing: list[str] | None, decimal: str = ".", unit: str = "") -> None:
        super().__init__(missing)
        self.decimal = decimal
        self.unit = unit
        parsed = map(self.parse_normalized, missing or ())
        self.sentinels = [number for number in parsed if number is not None]

    def read(self, cells: Cells) -> np.ndarray:
        if isinstance(cells, np.ndarray):
            values = cells.astype(float)
        elif isinstance(cells, Spans) and cells.column in cells.grid.numbers(self.decimal):
            values = self._read_spans(cells)
        else:
            values = super().read(cells)
        if self.sentinels:
            values = np.where(np.isin(values, self.sentinels), np.nan, values)
        return values

    def _read_spans(self, cells: Spans) -> np.ndarray:
        """The grid has read the plain cells. Of the others, the empty ones are NaN already."""
        values = cells.grid.numbers(self.decimal)[cells.column]
        others = np.isnan(values).nonzero()[0]
        if len(others := others[cells.grid.lengths[others, cells.column] > 0]):
            try:
                values[others] = super().read(cells[others])
            except BadCell as bad:
                raise BadCell(others[bad.index], bad.cell) from None
        return values

    def read_plain(self, cells: Sequence[str]) -> np.ndarray:
        count, text = len(cells), "\0".join(cells)
        if "_" in text or (self.decimal == "," and "." in text):  # float() would misread these.
            raise ValueError
        if self.decimal == ",":
            cells = text.replace(",", ".").split("\0")
        if len(cells) != count:
            raise ValueError
        return np.fromiter(map(float, map(self.blanks.get, cells, cells)), float, count)

    def parse_normalized(self, cell: str) -> float | None:
        cell = cell.removesuffix(self.unit).rstrip().replace("\u2212", "-")
        if not (match := PATTERNS[self.decimal].fullmatch(cell)):
            return float(cell) if cell.lower() in ("inf", "-inf", "infinity", "-infinity") else None
        signs = match["before"] + match["after"]
        if ("(" in signs) != (")" in signs):
            return None
        value = float(match["digits"].translate(TO_PLAIN[self.decimal]) + (match["power"] or ""))
        return -value if "-" in signs or "(" in signs else value


def is_number(cell: str) -> bool:
    cell = normalize(cell).replace("\u2212", "-")
    return any(pattern.fullmatch(cell) for pattern in PATTERNS.values())


def detect_decimal(cells: Iterable[str]) -> str | None:
    """The decimal sign, if the cells tell it: `12,5` and `1,234.5` do, but `1,234` does not."""
    votes = 0
    for cell in cells:
        if "," in cell or "." in cell:
            cell = normalize(cell).lstrip("\u2212")
            cell = cell[: unit.start(1)].rstrip() if (unit := UNIT.search(cell)) else cell
            votes += bool(PATTERNS["."].fullmatch(cell)) - bool(PATTERNS[","].fullmatch(cell))
    return None if not votes else "." if votes > 0 else ","


def guess_decimal(cells: Sequence[str]) -> str | None:
    """Beside 950 and 12, the sign in 1.234 is for thousands: decimals would vary in number."""
    if sum(cell.strip(" -").lstrip("0").isdigit() for cell in cells) > 1:
        for sign, other in ".,", ",.":
            if sum(sign in cell for cell in cells) > 1:
                return other
    return None


def detect_unit(cells: Sequence[str]) -> str:
    """The unit that follows most of the numbers, if there is just one."""
    units = [match[1] for cell in cells if (match := UNIT.search(normalize(cell)))]
    return units[0] if len(set(units)) == 1 and 2 * len(units) > len(cells) else ""
