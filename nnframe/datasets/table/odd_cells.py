"""Reports the cells that do not fit their column, with an override that deals with them."""

import json
import shlex
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.datasets.table.cells.dates import Dates, is_date
from nnframe.datasets.table.cells.numbers import BadCell, Parser
from nnframe.datasets.table.cells.words import Cells, as_text, to_text
from nnframe.datasets.table.files.source import Source
from nnframe.errors import NNFrameError, brief, warn
from nnframe.text import some

MAX_LISTED = 100  # For each column. With more different words than this, they are no markers.
SAMPLE = 20_000


@dataclass
class OddCells:
    """The cells of one column that `parser` cannot read, each with its first line and its count."""

    source: Source
    name: str
    parser: Parser
    found: dict[str, list[int]] = field(default_factory=dict)
    unlisted: int = 0

    def add(self, cell: str, line: int, count: int = 1) -> None:
        if (cell := cell.strip()) in self.found or len(self.found) < MAX_LISTED:
            self.found.setdefault(cell, [line, 0])[1] += count
        else:
            self.unlisted += count

    def read(self, cells: Cells, lines: Any) -> np.ndarray:
        """The parser's values, with NaN for each cell that it cannot read."""
        try:
            return self.parser.read(cells)
        except BadCell:
            texts = list(as_text(cells))
        odd = {text for text in set(texts) if self.parser.parse(text) is None}
        for text, line in zip(texts, lines, strict=True):
            if text in odd:
                self.add(text, line)
        return self.parser.read(["" if text in odd else text for text in texts])

    def start(self) -> str:
        line, _ = next(iter(self.found.values()))
        return f"{self.source.where(line)}: column {self.name!r}"

    def listed(self, limit: int = MAX_LISTED) -> str:
        unit, entries = "line" if self.source.has_lines else "row", list(self.found.items())
        text = ", ".join(
            f"{brief(cell)} ({unit} {line}{f' and {count - 1:,} more' if count > 1 else ''})"
            for cell, (line, count) in entries[:limit]
        )
        others = self.unlisted + sum(count for _, (_, count) in entries[limit:])
        return f"{text} and {others:,} more" if others else text

    def date_in_doubt(self) -> str | None:
        if isinstance(self.parser, Dates) and self.parser.day_first is None:
            return next(filter(is_date, self.found), None)
        return None


def refuse(columns: list[OddCells]) -> None:
    """Raises one error for all the odd cells of a table, if it has any."""
    if not (columns := [column for column in columns if column.found]):
        return
    training, lines = columns[0].source.form.binding, []
    wordy = [column for column in columns if not column.date_in_doubt()]
    for column in columns:
        if cell := column.date_in_doubt():
            remedy = "Set day_first to true or false, or write" if training else "Write"
            lines.append(
                f"{column.start()} holds {brief(cell)}, and no date in it shows whether the day or "
                f"the month comes first. {remedy} dates like 2024-01-31."
            )
        else:
            what = "is numeric" if column.parser.kind == "number" else "holds dates"
            lines.append(f"{column.start()} {what}, but it holds {column.listed()}.")
    if wordy and training:
        if as_missing := _as_missing(wordy):
            lines.append(f"To count these cells as missing, add {as_missing}")
        kinds = " ".join(_as_category(column) for column in wordy)
        lines.append(f"Fix the cells, or read categories by adding {kinds}")
    elif wordy:
        lines.append("Fix the cells, or empty them.")
    raise NNFrameError("\n".join(lines))


def warn_of_lost_numbers(column: OddCells) -> None:
    """For a column that has too many words to take them for slips, but may still be numbers."""
    kind, as_missing = column.parser.kind, _as_missing([column])
    remedy = f"add {as_missing} to count those cells as missing" if as_missing else "fix the cells"
    warn(
        f"{column.start()} is not read as {kind}s, because it also holds {column.listed(8)}. If "
        f"it should be, {remedy}. If not, add {_as_category(column)}"
    )


def _as_missing(columns: list[OddCells]) -> str:
    """An override replaces the whole setting, so it repeats the markers that are already set."""
    if any(column.unlisted for column in columns):
        return ""
    markers = dict(columns[0].source.form.extra_missing)
    for column in columns:
        markers[column.name] = [*markers.get(column.name, ()), *column.found]
    text = json.dumps(markers, ensure_ascii=False)
    escaped = (c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)
    return shlex.quote(f"dataset.extra_missing={''.join(escaped)}")


def _as_category(column: OddCells) -> str:
    return shlex.quote(f"dataset.columns.{column.name}=category")


def warn_of_sentinels(source: Source, columns: dict[str, tuple[Parser, np.ndarray]]) -> None:
    """Names each number, such as -999, that seems to stand for no value."""
    suspects = []
    for name, (parser, values) in columns.items():
        if (sentinel := _sentinel(values[:: len(values) // SAMPLE + 1])) is not None:
            suspects.append(OddCells(source, name, parser, {to_text(sentinel): [0, 0]}))
    if suspects:
        places = some([f"{next(iter(each.found))} in {each.name!r}" for each in suspects], 10)
        warn(
            f"{source.name}: {places} recurs, far from all other values, and may stand for no "
            f"value. If it does, add {_as_missing(suspects)}"
        )


def _sentinel(values: np.ndarray) -> float | None:
    """A whole number that recurs, alone, at one end of a column of many different numbers."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) <= 10:
        return None
    for end, rest in (0, distinct[1:]), (-1, distinct[-2::-1]):
        value, nearest, furthest = float(distinct[end]), float(rest[0]), float(rest[-1])
        if counts[end] < 2 or value == 0 or value % 1:
            continue
        gap, span = abs(nearest - value), abs(furthest - nearest)
        only_negative = value < 0 <= nearest and gap > span / 20 and gap > 2
        if gap > span or only_negative:
            return value
    return None
