"""Reports the cells that do not fit their column, with an override that deals with them."""

import json
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.datasets.table.cells.dates import Dates, is_date
from nnframe.datasets.table.cells.numbers import BadCell, Numbers, Parser
from nnframe.datasets.table.cells.words import Cells, as_text, to_text
from nnframe.datasets.table.files.source import Source
from nnframe.errors import NNFrameError, brief, examples, warn
from nnframe.text import some

MAX_LISTED = 100  # For each column. With more different words than this, they are no markers.
SAMPLE = 20_000
NINES = re.compile(r"-99[9.]*|999[9.]*")


class BadCells(NNFrameError):
    """Some cells cannot be read as their column's kind."""


@dataclass
class OddCells:
    """The cells of one column that `parser` cannot read, each with its first line and its count."""

    source: Source
    name: str
    parser: Parser
    found: dict[str, list[int]] = field(default_factory=dict)
    unlisted: int = 0
    latest: list[int] = field(default_factory=list)  # Their places among the cells last read.

    def add(self, cell: str, line: int, count: int = 1) -> None:
        if (cell := cell.strip()) in self.found or len(self.found) < MAX_LISTED:
            self.found.setdefault(cell, [line, 0])[1] += count
        else:
            self.unlisted += count

    def read(self, cells: Cells, lines: Any) -> np.ndarray:
        """The parser's values, with NaN for each cell that it cannot read."""
        self.latest = []
        try:
            return self.parser.read(cells)
        except BadCell:
            texts = list(as_text(cells))
        odd = {text for text in set(texts) if self.parser.parse(text) is None}
        self.latest = [i for i, text in enumerate(texts) if text in odd]
        for i in self.latest:
            self.add(texts[i], lines[i])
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


def refuse(columns: list[OddCells], training: bool) -> None:
    """Raises one error for all the odd cells of a table, if it has any.

    A table is for `training` if the dataset's settings apply to it, and so can be a remedy.
    """
    if not (columns := [column for column in columns if column.found]):
        return
    lines = []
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
        kinds = " ".join(_as_kind(column.name, "category") for column in wordy)
        lines.append(f"Fix the cells, or read categories by adding {kinds}")
    elif wordy:
        lines.append("Fix the cells, or empty them.")
    raise BadCells("\n".join(lines))


def odd_columns(columns: list[OddCells], rows: int) -> list[str]:
    """For each of the rows last read, the names of the columns in which it has an odd cell."""
    names: list[list[str]] = [[] for _ in range(rows)]
    for column in columns:
        for i in column.latest:
            names[i].append(column.name)
    return list(map(", ".join, names))


def warn_of_skipped(columns: list[OddCells]) -> None:
    for column in columns:
        if column.found:
            warn(f"{column.start()} has bad cells, which count as missing: {column.listed(8)}.")


def warn_of_lost_numbers(column: OddCells) -> None:
    """For a column that has too many words to take them for slips, but may still be numbers."""
    kind, as_missing = column.parser.kind, _as_missing([column])
    remedy = f"add {as_missing} to count those cells as missing" if as_missing else "fix the cells"
    warn(
        f"{column.start()} is not read as {kind}s, because it also holds {column.listed(8)}. If "
        f"it should be, {remedy}. If not, add {_as_kind(column.name, 'category')}"
    )


def warn_of_codes(source: Source, name: str, cell: str) -> None:
    warn(
        f"{source.name}: column {name!r} is read as codes, because of zeros as in {brief(cell)}. "
        f"If it holds amounts, add {_as_kind(name, 'number')}"
    )


def warn_of_mixed_units(source: Source, name: str, parser: Numbers, values: np.ndarray) -> None:
    start = f"{source.name}: column {name!r} mixes"
    if len(parser.currencies) > 1:
        cells = examples([*parser.currencies.values()])
        warn(f"{start} currencies, as in {cells}. They are read as one, so convert them first.")
    if parser.saw_percent and parser.percent == parser.factor == 1:
        sizes = abs(values)
        if len(plain := values[(sizes > 0) & (sizes < min(1, parser.least_percent))]):
            cell = to_text(plain[0].item())
            warn(f"{start} percents and fractions. {cell} is read as {cell}%, so write all alike.")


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


def _as_kind(name: str, kind: str) -> str:
    if "=" in name:  # It would end the override's path.
        return shlex.quote(f"dataset.columns={json.dumps({name: kind}, ensure_ascii=False)}")
    return shlex.quote(f"dataset.columns.{name}={kind}")


def warn_of_sentinels(source: Source, columns: dict[str, tuple[Parser, np.ndarray]]) -> None:
    """Names each number, such as -999, that seems to stand for no value."""
    suspects = []
    for name, (parser, values) in columns.items():
        if found := _sentinels(values[:: len(values) // SAMPLE + 1]):
            suspects.append(OddCells(source, name, parser, {to_text(v): [0, 0] for v in found}))
    if suspects:
        places = some([f"{' and '.join(each.found)} in {each.name!r}" for each in suspects], 10)
        for each in suspects:  # The file may have a decimal comma, and new rows a point.
            sign = getattr(each.parser, "decimal", ".")
            each.found |= {cell.replace(".", sign): [0, 0] for cell in each.found}
        warn(
            f"{source.name}: {places}: far from all other values, such a number may stand for no "
            f"value. If it does, add {_as_missing(suspects)}"
        )


def _sentinels(values: np.ndarray) -> list[float]:
    """Up to three numbers beyond a wide gap, each of which is all nines, or whole and recurs."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    for ordered, times in (distinct, counts), (distinct[::-1], counts[::-1]):
        for i, value in enumerate(ordered[: min(3, len(ordered) - 3)].tolist()):
            recurs = times[i] > 1 and value != 0 and value % 1 == 0
            if len(ordered) < 4 or not (recurs or NINES.fullmatch(to_text(value))):
                break
            nearest, furthest = ordered[[i + 1, -1]].tolist()
            gap, span = abs(nearest - value), abs(furthest - nearest)
            only_negative = i == 0 and value < 0 <= nearest and gap > max(span / 20, 2)
            if gap > 10 * span or (len(ordered) > 10 and (gap > span or only_negative)):
                return ordered[: i + 1].tolist()
    return []
