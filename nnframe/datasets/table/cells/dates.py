"""Dates and times as people write them, read as seconds since 1970."""

import datetime
import re
from collections.abc import Iterable, Sequence

import numpy as np

from nnframe.datasets.table.cells.numbers import Parser
from nnframe.datasets.table.cells.spans import Spans
from nnframe.datasets.table.cells.words import Cells, normalize

MONTHS = "january february march april may june july august september october november december"
MONTH_NUMBERS = {name[:n]: i + 1 for i, name in enumerate(MONTHS.split()) for n in (3, 4, 9)}
EPOCH = datetime.datetime(1970, 1, 1)

YEAR = r"(?P<year>\d{4}|\d\d)"
EITHER_ORDER = re.compile(rf"(?P<day>\d\d?)(?P<mark>[-/.]) ?(?P<month>\d\d?)(?P=mark) ?{YEAR}")
DAYS = [
    re.compile(r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)"),
    EITHER_ORDER,
    re.compile(rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<month>[a-z]+)[.,]?[- /]?{YEAR}"),
    re.compile(rf"(?P<month>[a-z]+)\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? {YEAR}"),
    re.compile(r"(?P<year>[12]\d{3})[-/](?P<month>\d\d)"),
    re.compile(r"(?P<month>[a-z]+|\d\d?)[- /](?P<year>[12]\d{3})"),
]
BARE_NUMBER = re.compile(r"\d+(\.\d*)?")
WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
CLOCK = re.compile(
    r"(?:^|t|,? )(\d\d?):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?([ap]m)?"
    r" ?(?:z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?$"
)
PLAIN = re.compile(r"(0000-00-00([ T]00:00(:00(\.0{1,6})?)?)?)?")
ZEROS = str.maketrans("123456789", "0" * 9)


class Dates(Parser):
    """A time with an offset is moved to UTC. A time alone falls on the first day of 1970."""

    kind = "date"

    def __init__(self, missing: list[str] | None, day_first: bool | None = None) -> None:
        self.day_first = day_first  # If None, a date that can be read in two ways is not read.
        super().__init__(missing)

    def _read(self, cells: Cells) -> np.ndarray:
        values = cells.times() if isinstance(cells, Spans) else None
        return super()._read(cells) if values is None else values

    def read_plain(self, cells: Sequence[str]) -> np.ndarray:
        if not all(map(PLAIN.fullmatch, set("\0".join(cells).translate(ZEROS).split("\0")))):
            raise ValueError
        return (np.array(cells, "M8[us]") - np.datetime64(EPOCH)) / np.timedelta64(1, "s")

    def parse_normalized(self, cell: str) -> float | None:
        if BARE_NUMBER.fullmatch(cell):
            return _from_number(cell)
        day, seconds = _split(cell)
        if not day:
            return seconds
        if not (match := next(filter(None, (form.fullmatch(day) for form in DAYS)), None)):
            return None
        year, day_number = int(match["year"]), int(match.groupdict().get("day", 1))
        month = int(m) if (m := match["month"]).isdigit() else MONTH_NUMBERS.get(m, 0)
        if len(match["year"]) == 2:
            year += 2000 if year < 69 else 1900  # POSIX sets this pivot.
        if match.re is EITHER_ORDER:
            if match["mark"] == "." and len(match["year"]) == 2 and len(day) < 8:
                return None  # 1.2.10 is a version.
            if self.day_first is None and month != day_number:
                return None
            if not self.day_first:
                month, day_number = day_number, month
        try:
            moment = datetime.datetime(year, month, day_number)
        except ValueError:
            return None
        return (moment - EPOCH).total_seconds() + (seconds or 0)


def _from_number(cell: str) -> float | None:
    """The ways to write a date as a number, each in a range of its own."""
    number = float(cell)
    if 10_000 <= number < 80_000:  # A spreadsheet's days since 1900.
        return float(round((number - 25_569) * 86_400))
    if 19_000_101 <= number <= 21_001_231:
        return Dates([]).parse_normalized(f"{cell[:4]}-{cell[4:6]}-{cell[6:8]}")
    if 1e8 <= number < 4e9 or 1e11 <= number < 4e12:  # Unix time, in seconds or milliseconds.
        return number if number < 4e9 else number / 1000
    return None


def _split(cell: str) -> tuple[str, float | None]:
    """The text of the day, and the time in seconds if there is one."""
    cell = WEEKDAY.sub("", cell.lower())
    if not (clock := CLOCK.search(cell)):
        return cell, None
    hours, minutes, seconds, half, sign, zone_hours, zone_minutes = clock.groups("0")
    hour = int(hours) if half == "0" else int(hours) % 12 + (12 if half == "pm" else 0)
    offset = (int(zone_hours) * 60 + int(zone_minutes)) * (-1 if sign == "-" else 1)
    time = (hour * 60 + int(minutes) - offset) * 60 + float(seconds.replace(",", "."))
    return cell[: clock.start()], time


def is_date(cell: str) -> bool:
    """A bare number does not count, though a column that is known to hold dates can read it."""
    if BARE_NUMBER.fullmatch(cell := normalize(cell)):
        return False
    return any(Dates([], first).parse_normalized(cell) is not None for first in (True, False))


def detect_day_first(cells: Iterable[str]) -> bool | None:
    """Whether the day comes before the month, if the cells tell: 31/01/24 and 01.02.24 do."""
    dotted = None
    for cell in cells:
        if match := EITHER_ORDER.match(WEEKDAY.sub("", cell.strip().lower())):
            if max(int(match["day"]), int(match["month"])) > 12:
                return int(match["day"]) > 12
            dotted = match["mark"] == "." or None
    return dotted
