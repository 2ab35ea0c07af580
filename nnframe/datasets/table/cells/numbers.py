"""Numbers as people write them: `1.234,5`, `$1,200`, `(3.5)`, `12%`, `40 kg`."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from nnframe.datasets.table.cells.parser import BadCell, Parser
from nnframe.datasets.table.cells.spans import Spans
from nnframe.datasets.table.cells.words import Cells, tidy

CURRENCY = r"(?:[A-Z]{0,2}\$|[¢-¥₠-₿]|(?:USD|EUR|GBP|CHF|JPY|INR) )"
UNIT = re.compile(r"\d ?((?:[^\W\d_]|°)[^\d ]{0,9}[23]?)$")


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
        self.sentinels = [n for cell in missing or () if (n := self._parse(cell)) is not None]

    def read(self, cells: Cells) -> np.ndarray:
        if isinstance(cells, np.ndarray):
            values = cells.astype(float)
        elif isinstance(cells, Spans) and cells.place in cells.grid.numbers(self.decimal):
            values = self._read_spans(cells)
        else:
            values = super().read(cells)
        if self.sentinels:
            values = np.where(np.isin(values, self.sentinels), np.nan, values)
        return values

    def _read_spans(self, cells: Spans) -> np.ndarray:
        """The grid has read the plain cells. Of the others, the empty ones are NaN already."""
        values = cells.grid.numbers(self.decimal)[cells.place]
        others = np.isnan(values).nonzero()[0]
        if len(others := others[cells.grid.lengths[others, cells.place] > 0]):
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

    def _parse(self, cell: str) -> float | None:
        cell = cell.removesuffix(self.unit).rstrip().replace("\u2212", "-")
        if not (match := PATTERNS[self.decimal].fullmatch(cell)):
            return float(cell) if cell.lower() in ("inf", "-inf", "infinity", "-infinity") else None
        signs = match["before"] + match["after"]
        if ("(" in signs) != (")" in signs):
            return None
        value = float(match["digits"].translate(TO_PLAIN[self.decimal]) + (match["power"] or ""))
        return -value if "-" in signs or "(" in signs else value


def is_number(cell: str) -> bool:
    cell = tidy(cell).replace("\u2212", "-")
    return any(pattern.fullmatch(cell) for pattern in PATTERNS.values())


def decimal_shown(cells: Iterable[str]) -> str | None:
    """The decimal sign, if the cells tell it: `12,5` and `1,234.5` do, but `1,234` does not."""
    votes = 0
    for cell in cells:
        if "," in cell or "." in cell:
            cell = tidy(cell).lstrip("\u2212")
            cell = cell[: unit.start(1)].rstrip() if (unit := UNIT.search(cell)) else cell
            votes += bool(PATTERNS["."].fullmatch(cell)) - bool(PATTERNS[","].fullmatch(cell))
    return None if not votes else "." if votes > 0 else ","


def decimal_likely(cells: Sequence[str]) -> str | None:
    """Beside 950 and 12, the sign in 1.234 is for thousands: decimals would vary in number."""
    if sum(cell.strip(" -").lstrip("0").isdigit() for cell in cells) > 1:
        for sign, other in ".,", ",.":
            if sum(sign in cell for cell in cells) > 1:
                return other
    return None


def unit_shown(cells: Sequence[str]) -> str:
    """The unit that follows most of the numbers, if there is just one."""
    units = [match[1] for cell in cells if (match := UNIT.search(tidy(cell)))]
    return units[0] if len(set(units)) == 1 and 2 * len(units) > len(cells) else ""
