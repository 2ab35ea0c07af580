"""Text files with a separator between cells."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from nnframe.datasets.table.cells.words import Cells
from nnframe.datasets.table.files.dialect import Dialect, describe, sniff
from nnframe.datasets.table.files.layout import Row, find_layout, to_block, without_totals
from nnframe.datasets.table.files.source import Block, Format, Source
from nnframe.datasets.table.files.text import Lines
from nnframe.errors import NNFrameError

BLOCK_CHARACTERS = 2**20
MAX_CELL = 131_072  # The csv module's own limit, which is shared by the whole process.
MARKUP = re.compile(r'\s*(\[\s*[{\[]|\{\s*"|<[!?]|<html|@relation)', re.IGNORECASE)


def from_text(
    file: IO[bytes], name: str, form: Format, known: Sequence[str], stack: contextlib.ExitStack
) -> Source:
    text = Lines(file, name, form, stack)
    lines = text.read(BLOCK_CHARACTERS)
    if MARKUP.match(" ".join(lines[:3])):
        raise NNFrameError(f"{name} holds JSON or markup, not a table. Save it as a CSV file.")
    skipped = min(form.skip_rows or 0, len(lines))
    dialect = sniff(lines[skipped:], form)
    rows, starts = _rows(lines[skipped:], text, dialect)
    names, header, start, notes = find_layout(name, rows, starts, form, known)
    as_floats: set[int] = set()
    first = to_block(name, rows[start:], starts[start:], len(names))
    rest = _blocks(text, dialect, len(names), len(rows[-1]), as_floats)
    blocks = without_totals(name, itertools.chain([first], rest))
    notes = [text.encoding, describe(dialect), *notes]
    return Source(
        name, names, header, next(blocks), blocks, form, notes, True, dialect.separator, as_floats
    )


def _blocks(
    text: Lines, dialect: Dialect, width: int, fields: int, as_floats: set[int]
) -> Iterator[Block]:
    # Each column has a cost for each block, so a wide table gets larger ones.
    while lines := text.read(min(max(BLOCK_CHARACTERS, 1000 * width), 2**23)):
        columns = _quick_columns(lines, dialect, fields, as_floats)
        if columns and not any(map(any, columns[width:])):
            yield Block(columns[:width], range(text.count - len(lines) + 1, text.count + 1))
        else:
            yield to_block(text.name, *_rows(lines, text, dialect), width)


def _rows(lines: list[str], text: Lines, dialect: Dialect) -> tuple[list[Row], list[int]]:
    """The rows that are not blank, and their lines. Reads on if the last ends within quotes."""
    before = text.count - len(lines)

    def feed() -> Iterator[str]:
        yield from lines
        while more := text.read(0):
            lines.extend(more)
            yield from more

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


def _quick_columns(
    lines: list[str], dialect: Dialect, fields: int, as_floats: set[int]
) -> list[Cells] | None:
    """What `_rows` would find, from NumPy's faster parser, if each line is a plain, full row."""
    separator, quote = dialect
    if max(map(len, lines)) > MAX_CELL or not all(line.strip(f'{separator} \t"') for line in lines):
        return None
    quoted = [line for line in lines if quote in line] if quote else []
    padded = f"{separator} {quote}" if separator != " " else "\n"
    if any(line.count(quote) % 2 or padded in line or line[0] == " " for line in quoted):
        return None
    try:
        table = np.loadtxt(
            lines,
            [(str(i), float if i in as_floats else object) for i in range(fields)],
            comments=None,
            delimiter=None if separator == " " else separator,
            quotechar=quote or None,
            ndmin=1,
        )
    except ValueError:
        return None
    if len(table) != len(lines):
        return None
    return [table[str(i)] if i in as_floats else table[str(i)].tolist() for i in range(fields)]
