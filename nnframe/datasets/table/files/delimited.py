"""Text files with a separator between cells."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import IO

from nnframe.datasets.table.cells.spans import Spans
from nnframe.datasets.table.files.dialect import MAX_CELL, Dialect, describe, sniff
from nnframe.datasets.table.files.layout import Row, find_layout, to_block, without_totals
from nnframe.datasets.table.files.scanner import scan
from nnframe.datasets.table.files.source import Block, Format, Source
from nnframe.datasets.table.files.text import Text
from nnframe.errors import NNFrameError

FIRST_CHARACTERS = 2**17
BLOCK_CHARACTERS = 2**20
ROOM_PER_COLUMN = 2000  # Each column has a cost for each block, so a wide table gets larger ones.
MARKUP = re.compile(r'\s*(\[\s*[{\[]|\{\s*"|<[!?]|<html|@relation)', re.IGNORECASE)


def from_text(
    file: IO[bytes], name: str, form: Format, known: Sequence[str], stack: contextlib.ExitStack
) -> Source:
    text = Text(file, name, form, stack)
    lines = _first_lines(text, form.skip_rows or 0)
    if MARKUP.match(" ".join(lines[:3])):
        raise NNFrameError(f"{name} holds JSON or markup, not a table. Save it as a CSV file.")
    dialect = sniff(lines, form, known)
    rows, starts = _rows(lines, text, dialect)
    names, header, start, notes = find_layout(name, rows, starts, form, known)
    first = to_block(name, rows[start:], starts[start:], len(names))
    others = _blocks(text, dialect, len(names), stack.enter_context(ThreadPoolExecutor(1)))
    blocks = without_totals(name, itertools.chain([first], others))
    notes = [text.encoding, describe(dialect), *notes]
    expected = min(int(1.02 * text.size * len(lines) / sum(len(line) + 1 for line in lines)), 2**24)
    return Source(
        name, names, header, next(blocks), blocks, form, notes, dialect.separator, expected
    )


def _first_lines(text: Text, skip: int) -> list[str]:
    """Enough lines to judge the file by, even if they are long."""
    lines: list[str] = []
    size = 0
    while len(lines) < 20 and size < BLOCK_CHARACTERS and (more := text.read(FIRST_CHARACTERS)):
        lines += more.split("\n")[:-1]
        lines = lines[len(lines) - max(text.count - skip, 0) :]
        size += len(more) * bool(lines)
    return lines


def _blocks(text: Text, dialect: Dialect, width: int, pool: Executor) -> Iterator[Block]:
    """Each is made while the one before is still to be used, so `pool` has time to read it."""
    decimals: set[str] = set()
    size = min(max(BLOCK_CHARACTERS, ROOM_PER_COLUMN * width), 2**23)
    while True:
        first_line = text.count + 1
        if not (block := text.read(size)):
            return
        if found := scan(block, dialect, width):
            grid, lines = found
            grid.read_ahead(pool, decimals)
            yield Block([Spans(grid, place) for place in range(width)], first_line + lines)
        else:
            yield to_block(text.name, *_rows(block.split("\n")[:-1], text, dialect), width)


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
