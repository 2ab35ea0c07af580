"""Reads CSV and other delimited files, and detects their dialect."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple

from nnframe.datasets.table.cells.numbers import is_number
from nnframe.datasets.table.cells.spans import Spans
from nnframe.datasets.table.cells.words import name_key
from nnframe.datasets.table.files.layout import Body, Row, find_layout, without_totals
from nnframe.datasets.table.files.scanner import MAX_CELL, scan
from nnframe.datasets.table.files.source import (
    SEPARATOR_NAMES,
    Block,
    Format,
    Source,
)
from nnframe.datasets.table.files.text import Text, unwrapped
from nnframe.errors import NNFrameError

FIRST_CHARACTERS = 2**17
BLOCK_CHARACTERS = 2**20
ROOM_PER_COLUMN = 2000  # Each column has a cost for each block, so a wide table gets larger ones.
MARKUP = re.compile(r"\s*(<[!?]|<html)", re.IGNORECASE)
EXCEL_HINT = re.compile(r'"?sep=(.)"?')
SINGLE_QUOTED = re.compile(r"(?:^|[,;\t| ])'[^']*'(?=$|[,;\t| ])")


class Dialect(NamedTuple):
    separator: str  # A space stands for any run of spaces and tabs.
    quote: str

    def reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        return csv.reader(
            (line + "\n" for line in lines),
            delimiter=self.separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )


def from_delimited(
    text: Text, form: Format, known: Sequence[str], stack: contextlib.ExitStack
) -> Source:
    name, lines = text.name, _first_lines(text, form.skip_rows or 0)
    if MARKUP.match(" ".join(lines[:3])):
        raise NNFrameError(f"{name} holds markup, not a table. Save it as a CSV file.")
    form.warn_of_unused(name, "separator", "quote", "header", "skip_rows", "encoding")
    notes = [text.encoding]
    if _are_wrapped(_sample(lines), form, known):
        text.wrapped, lines = True, list(map(unwrapped, lines))
        notes.append("rows wrapped in quotes")
    dialect = sniff(lines, form, known)
    notes.append(f"{SEPARATOR_NAMES.get(dialect.separator, repr(dialect.separator))}-separated")
    rows, starts = _rows(lines, text, dialect)
    layout = find_layout(name, rows, starts, form, known)
    body = Body(name, layout, rows)
    first = body.block(rows[layout.start :], starts[layout.start :])
    # A block that repeats the header is recognised by its text.
    header = lines[starts[layout.top] - text.count - 1].strip() if layout.header else "\0"
    others = _blocks(text, dialect, body, header, stack.enter_context(ThreadPoolExecutor(1)))
    blocks = without_totals(name, itertools.chain([first], others), body)
    source = Source(name, layout.names, layout.header, next(blocks), blocks, form)
    source.notes, source.separator = notes + layout.notes, dialect.separator
    size = sum(len(line) + 1 for line in lines)
    source.expected_rows = min(int(1.02 * text.size * len(lines) / size), 2**24)
    return source


def _first_lines(text: Text, skip: int) -> list[str]:
    """Reads enough lines to detect the file's format, even if they are long."""
    lines: list[str] = []
    size = 0
    while len(lines) < 20 and size < BLOCK_CHARACTERS and (more := text.read(FIRST_CHARACTERS)):
        lines += more.split("\n")[:-1]
        lines = lines[len(lines) - max(text.count - skip, 0) :]
        if lines:
            size += len(more)
    return lines


def _blocks(
    text: Text, dialect: Dialect, body: Body, header: str, pool: Executor
) -> Iterator[Block]:
    """Makes each block one step ahead of its use, so that `pool` has time to parse it."""
    decimals: set[str] = set()
    width = body.width
    size = min(max(BLOCK_CHARACTERS, ROOM_PER_COLUMN * width), 2**23)
    while True:
        first_line = text.count + 1
        if not (block := text.read(size)):
            return
        found = None if body.held or header in block else scan(block, dialect, width)
        if found and not body.may_end_in_note(found[0]):
            grid, lines = found
            grid.read_ahead(pool, decimals)
            yield Block([Spans(grid, index) for index in range(width)], first_line + lines)
        else:
            yield body.block(*_rows(block.split("\n")[:-1], text, dialect))


def _rows(lines: list[str], text: Text, dialect: Dialect) -> tuple[list[Row], list[int]]:
    """The rows that are not blank, and their lines. Reads on if the last ends within quotes."""
    before = text.count - len(lines)

    def feed() -> Iterator[str]:
        yield from lines
        while more := text.read(0):
            lines.append(more[:-1])
            yield lines[-1]

    reader = dialect.reader(feed())
    rows, starts, done = [], [], 0
    try:
        while done < len(lines):
            row = next(reader)
            if reader.line_num > done + 1:  # One stray quote could swallow rows unnoticed.
                next(dialect.reader(lines[done : reader.line_num], strict=True))
            if any(map(str.strip, row)):
                rows.append(row)
                starts.append(before + done + 1)
            done = reader.line_num
    except csv.Error as error:
        where = f"{text.name}:{before + done + 1}"
        if "limit" in str(error) and reader.line_num == done + 1:
            raise NNFrameError(
                f"{where}: a cell is longer than the limit of {MAX_CELL:,} characters. "
                "Shorten it, or remove its column from the file."
            ) from None
        raise NNFrameError(
            f"{where}: a quote opens in this row and is not closed at the end of a cell (within "
            f"the limit of {MAX_CELL:,} characters). Close it, or set quote: '' if quotes are text."
        ) from None
    return rows, starts


def _sample(lines: list[str]) -> list[str]:
    sample, size = [], 0
    for line in filter(str.strip, lines):
        sample.append(line[: 2**18])
        if (size := size + len(line)) > 2**18 or len(sample) == 200:
            break
    return sample


def _are_wrapped(sample: list[str], form: Format, known: Sequence[str]) -> bool:
    """A spreadsheet that took each row for one cell saves it in quotes."""
    inner = list(map(unwrapped, sample))
    changed = [new for old, new in zip(sample, inner, strict=True) if new != old]
    if form.quote == "" or len(changed) <= max(len(sample) / 10, 1) or all(map(is_number, changed)):
        return False
    dialect = sniff(inner, form, known)
    as_written = _score(sniff(sample, form, known), sample)
    return dialect.separator != " " and _score(dialect, inner) > max(as_written, 0.5)


def sniff(lines: list[str], form: Format, known: Sequence[str]) -> Dialect:
    """The dialect that divides the first lines most evenly."""
    sample, quote = _sample(lines), form.quote
    if quote is None:
        single = sum(bool(SINGLE_QUOTED.search(line)) and '"' not in line for line in sample)
        quote = "'" if single > len(sample) / 2 else '"'
    if form.separator and form.binding:
        return Dialect(form.separator, quote)
    if sample and (hint := EXCEL_HINT.fullmatch(sample[0])) and hint[1] != quote:
        return Dialect(hint[1], quote)
    if not form.binding and _is_one_column(sample, set(map(name_key, known))):
        return Dialect("\t", quote)
    # On a tie the first wins: commas turn up within cells more than the others do.
    separators = dict.fromkeys(["\t", ";", "|", ",", form.separator or ",", " "])
    scores = {sign: _score(Dialect(sign, quote), sample) for sign in separators}
    best = max(scores, key=scores.__getitem__)
    return Dialect(best if scores[best] > 0 else ",", quote)


def _is_one_column(sample: list[str], names: set[str]) -> bool:
    """Whether the first line is a column's name, and not a title above a header."""
    below = (cell for line in sample[1:20] for cell in re.split("[,;\t|]", line)[:200])
    return (
        bool(sample)
        and name_key(sample[0].strip('"')) in names
        and not any(name_key(cell.strip('"')) in names and not is_number(cell) for cell in below)
    )


def _score(dialect: Dialect, sample: list[str]) -> float:
    if dialect.separator != " " and not any(dialect.separator in line for line in sample):
        return 0
    try:
        rows = list(dialect.reader(sample))
    except csv.Error:
        return 0.01
    rows = [row for row in rows if row and not row[0].startswith("#")] or rows
    widths = Counter(len(row) - (len(row) > 2 and not row[-1]) for row in rows)
    for row in rows:  # An empty last cell may be a cell, or follow a trailing separator.
        widths[len(row)] += len(row) > 2 and not row[-1]
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    if width < 2:
        return 0
    cells = [cell for row in rows[-20:] for cell in row[:100]]
    unsplit = sum(_has_separator(cell, dialect.separator) for cell in cells) / len(cells)
    score = count / len(rows) - unsplit / 2
    if dialect.separator == " ":  # Most text has spaces, so they have to be plainly better.
        score *= 0.99 if sum(map(is_number, cells)) > len(cells) / 2 else 0.6
    return score


def _has_separator(cell: str, used: str) -> bool:
    if is_number(cell) and not cell.endswith(","):
        return False
    parts = cell.split()[:3]
    return any(s in cell for s in SEPARATOR_NAMES if s not in (used, " ")) or (
        len(parts) == 3 and all(map(is_number, parts))
    )
