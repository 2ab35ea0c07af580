"""The base of the parsers, and the one for numbers such as `1.234,5`, `$1,200` and `40 kg`."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import ClassVar

import numpy as np

from nnframe.datasets.table.cells.spans import Spans
from nnframe.datasets.table.cells.words import (
    FLAGS,
    Cells,
    as_text,
    key,
    missing_numbers,
    normalize,
)

CURRENCY = r"(?:[A-Z]{0,2}\$|[¢-¥₠-₿]|(?:USD|EUR|GBP|CHF|JPY|INR) )"
UNIT = re.compile(r"\d ?((?:[^\W\d_]|°)[^\d ]{0,9}[23]?)$")
MAGNITUDES = {"k": 3, "K": 3, "m": 6, "M": 6, "B": 9, "bn": 9}
FOOTNOTED = re.compile("[0-9.,][¹²³⁰⁴-⁹]")  # `normalize` would turn 70² into 702.
ANY_MAGNITUDE = "with K, M or B"  # As a unit, it means that these multiply the number.


class BadCell(Exception):
    """A cell that a parser cannot read. The caller knows its line, and makes the message."""

    def __init__(self, index: int, cell: str) -> None:
        self.index = index
        self.cell = cell


class Parser:
    """Reads one column of one file. A missing cell gives NaN.

    Attributes:
        sentinels: The values of the markers that can be read, such as -999 or 9999-12-31.
    """

    kind: ClassVar[str]

    def __init__(self, missing: list[str] | None) -> None:
        self.missing = missing_numbers(missing)
        self.blanks = {"": "nan"}  # It collects the missing cells, as they are typed.
        parsed = map(self.parse_normalized, missing or ())
        self.sentinels = [value for value in parsed if value is not None]

    def read(self, cells: Cells) -> np.ndarray:
        """Raises `BadCell` for the first cell that is neither readable nor missing."""
        values = self._read(cells)
        if self.sentinels:
            values = np.where(np.isin(values, self.sentinels), np.nan, values)
        return values

    def _read(self, cells: Cells) -> np.ndarray:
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
            texts = as_text(cells)
            values = self.read(["" if self.parse(text) is None else text for text in texts])
        return np.where(np.isfinite(values), values, np.nan)

    def parse(self, cell: str) -> float | None:
        """None if the cell is neither readable nor missing."""
        if key(cell) in self.missing:
            self.blanks[cell] = "nan"
            return math.nan
        return None if FOOTNOTED.search(cell) else self.parse_normalized(normalize(cell))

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
    """Signs of percent and currency, and the column's `unit`, are dropped: `12%` is 12.

    Attributes:
        percent: What `1%` is read as.
        factor: It multiplies every number.
        flags: Whether a yes is 1, and a no is 0.
        saw_percent: Whether a cell has had a percent sign.
        least_percent: The size of the smallest such cell, other than 0.
        saw_comma: Whether a cell has had a comma.
        currencies: The first cell that had each sign of a currency.
    """

    kind = "number"

    def __init__(self, missing: list[str] | None, decimal: str = ".", unit: str = "") -> None:
        self.decimal = decimal
        self.unit = unit
        self.percent = self.factor = 1.0
        self.flags = self.saw_percent = self.saw_comma = False
        self.least_percent = math.inf
        self.currencies: dict[str, str] = {}
        super().__init__(missing)

    def read(self, cells: Cells) -> np.ndarray:
        values = super().read(cells)
        return values if self.factor == 1 else values * self.factor

    def _read(self, cells: Cells) -> np.ndarray:
        if isinstance(cells, np.ndarray):
            return cells.astype(float)
        if isinstance(cells, Spans) and cells.column in cells.grid.numbers(self.decimal):
            return self._read_spans(cells)
        return super()._read(cells)

    def _read_spans(self, cells: Spans) -> np.ndarray:
        """The grid has read the plain cells. Of the others, the empty ones are NaN already."""
        values = cells.grid.numbers(self.decimal)[cells.column]
        others = np.isnan(values).nonzero()[0]
        if len(others := others[cells.grid.lengths[others, cells.column] > 0]):
            try:
                values[others] = super()._read(cells[others])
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
        power = ""
        if self.unit == ANY_MAGNITUDE and (unit := UNIT.search(cell)) and unit[1] in MAGNITUDES:
            cell, power = cell[: unit.start(1)], f"e{MAGNITUDES[unit[1]]}"
        cell = cell.removesuffix(self.unit).rstrip().replace("\u2212", "-")
        if not (match := PATTERNS[self.decimal].fullmatch(cell)):
            if self.flags and key(cell) in FLAGS[0] | FLAGS[1]:
                return float(key(cell) in FLAGS[1])
            return float(cell) if cell.lower() in ("inf", "-inf", "infinity", "-infinity") else None
        signs = match["before"] + match["after"]
        if ("(" in signs) != (")" in signs) or (power and match["power"]):
            return None
        value = float(match["digits"].translate(TO_PLAIN[self.decimal]) + (match["power"] or power))
        self.saw_comma |= "," in cell
        if "%" in signs:
            self.saw_percent, value = True, value * self.percent
            self.least_percent = min(self.least_percent, value or math.inf)
        elif currency := signs.strip("-+() "):
            self.currencies.setdefault(currency, cell)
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
    """The commonest unit, if most of the numbers have one."""
    cells = list(map(normalize, cells))
    units = Counter(match[1] for cell in cells if (match := UNIT.search(cell)))
    if units and units.keys() <= MAGNITUDES.keys() and _are_magnitudes(cells, set(units)):
        return ANY_MAGNITUDE
    return units.most_common(1)[0][0] if 2 * units.total() > len(cells) else ""


def _are_magnitudes(cells: list[str], units: set[str]) -> bool:
    """Alone, `m` is metres and `K` is kelvins. Seats such as 12B, and bytes, are whole numbers."""
    if len(set(cells)) <= 10:
        return False
    if "B" in units and not any(re.search(r"[.,]\d+ ?B$", cell) for cell in cells):
        return False
    plain = any(is_number(cell) and cell != "0" for cell in cells)
    thousands = any(re.search(r"\d[kK]$", cell) for cell in cells)
    return len({MAGNITUDES[unit] for unit in units}) > 1 or (plain and thousands)
