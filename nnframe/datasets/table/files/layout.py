"""Where a table lies among rows of text: title rows, the header, its width, a row of totals."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnframe.datasets.table.cells.dates import is_date
from nnframe.datasets.table.cells.numbers import is_number
from nnframe.datasets.table.cells.words import key, missing_numbers, missing_words, name_key
from nnframe.datasets.table.files.source import Block, Format, check_width
from nnframe.errors import NNFrameError, brief, warn

Row = list[str]
SAMPLE_ROWS = 200
BLANKS = missing_numbers(None)
TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class Layout(NamedTuple):
    names: list[str]
    header: bool
    start: int  # This many rows come before the data.
    notes: list[str]


def find_layout(
    name: str, rows: list[Row], lines: list[int], form: Format, known: Sequence[str]
) -> Layout:
    """`rows` are the first that are neither blank nor skipped; `lines` tell where they start."""
    wanted = set(map(name_key, known))
    if len(rows) > 1 and rows[0][0] == "#" and len(rows[0]) == len(rows[1]) + 1:
        rows = [rows[0][1:], *rows[1:]]  # numpy.savetxt writes this with spaces.
    top = _title_rows(rows[:SAMPLE_ROWS], wanted) if form.skip_rows is None else 0
    if top == len(rows):
        raise NNFrameError(f"{name} holds no table: it has no rows. Check the file.")
    first, body = rows[top], rows[top + 1 : top + SAMPLE_ROWS]
    check_width(f"{name}:{lines[top]}", len(first))
    header = form.header
    if header is None or not form.binding:
        header = _is_header(first, body, wanted, form.header)
    notes = ["a header" if header else "no header"]
    if top:
        notes.append(f"the table starts on line {lines[top]}")
    # Trailing separators make columns that have neither a name nor a value.
    width = max(_extent(row[: len(first)]) for row in rows[top:])
    if not header:
        if not form.binding:  # The training table tells that an empty last cell is a cell.
            width = max(width, min(len(first), len(known)))
        return Layout([str(i) for i in range(width)], False, top, notes)
    first = first[:width]
    if len(body) > 1 and all(len(row) == width + 1 for row in body) and _has_row_names(body):
        first = ["", *first]
    first[0] = first[0].removeprefix("# ")  # numpy.savetxt writes this with commas.
    names = column_names(f"{name}:{lines[top]}", first)
    start = top + 1
    if len(body) > 2 and _holds_units(body[0], body[1:]):
        warn(f"{name}:{lines[top + 1]}: left out this row of units.")
        start += 1
    return Layout(names, True, start, notes)


def column_names(where: str, cells: Sequence[str]) -> list[str]:
    names = [" ".join(cell.split()) or f"unnamed_{i}" for i, cell in enumerate(cells)]
    indices: dict[str, int] = {}
    for index, name in enumerate(names):
        if indices.setdefault(name, index) != index:
            raise NNFrameError(
                f"{where}: columns {indices[name] + 1} and {index + 1} are both called "
                f"{brief(name)}. Rename one, or set header: false if this row is data."
            )
    return names


def to_block(name: str, rows: list[Row], lines: list[int], width: int) -> Block:
    if set(map(len, rows)) - {width}:
        for row, line in zip(rows, lines, strict=True):
            if len(row) < width or _extent(row) > width:
                remedy = "Put quotes around a cell that holds the separator"
                raise NNFrameError(
                    f"{name}:{line}: the table has {width} columns, but this row has {len(row)}: "
                    f"{brief(row)}. {remedy if len(row) > width else 'Complete or remove it'}, "
                    "or set separator or skip_rows if the file was misread."
                )
        rows = [row[:width] for row in rows]
    return Block(list(zip(*rows, strict=True)) if rows else [()] * width, lines)


def without_totals(name: str, blocks: Iterator[Block]) -> Iterator[Block]:
    """Leaves out a last row that alone starts with `Total`, and blocks after the first if empty."""
    last = next(blocks)
    for block in blocks:
        if len(block.lines):
            yield last
            last = block
    cells = last.columns[0]
    if len(cells) > 1 and TOTAL.fullmatch(str(cells[-1]).strip()) and cells[-1] not in cells[:-1]:
        warn(f"{name}:{last.lines[-1]}: left out this row of totals.")
        last = Block([cells[:-1] for cells in last.columns], last.lines[:-1])
    yield last


def _extent(row: Row) -> int:
    return next((i for i in range(len(row), 0, -1) if row[i - 1].strip()), 0)


def _filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def _has_row_names(body: list[Row]) -> bool:
    """R's write.table numbers the rows, in a column that the header leaves out."""
    return all(row[0] == str(i) and row[-1] for i, row in enumerate(body, 1))


def _title_rows(rows: list[Row], wanted: set[str]) -> int:
    """Titles and comments are short or sparse, and come before a header or a fuller row."""
    if not rows:
        return 0
    width = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1])[0]
    usual = sorted(map(_filled, rows))[len(rows) // 2]
    for top, row in enumerate(rows[:-1]):
        if len(row) >= width and _filled(row) > 1 and _names_a_column(row, rows[top + 1 :], wanted):
            return top
        followed = row[0].startswith("# ") and rows[top + 1][0].startswith("#")
        comment = followed or (row[0].startswith("#") and len(row) != width)
        short = len(row) <= width / 2 or (len(row) < width and _filled(row) <= 2 and usual > 3)
        sparse = _filled(row) < max(usual, _filled(rows[top + 1])) and any(
            _filled(below) > _filled(row) and _votes(below, rows[i + 1 :]) > 0
            for i, below in enumerate(rows[top + 1 : top + 20], top + 1)
        )
        lone = _filled(row) == 1 and usual > 2 and not any(map(_is_value, row))
        if not (comment or short or sparse or lone):
            return top
    return len(rows) - 1 if len(rows) < SAMPLE_ROWS else 0


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _above_values(first: Row, body: list[Row]) -> Row:
    """The cells of `first` that stand over a column of numbers or dates."""
    cells = []
    for i, cell in enumerate(first[:200]):
        below = [row[i] for row in body[:20] if i < len(row) and key(row[i]) not in BLANKS]
        if sum(map(_is_value, below)) > len(below) / 2:
            cells.append(cell)
    return cells


def _votes(first: Row, body: list[Row]) -> int:
    """How many more columns of values are headed by a word than by a value."""
    cells = [cell for cell in _above_values(first, body) if key(cell) not in BLANKS]
    return sum(-1 if _is_value(cell) else 1 for cell in cells)


def _holds_units(first: Row, body: list[Row]) -> bool:
    if any(map(is_number, first)):
        return False
    cells = [cell for cell in _above_values(first, body) if key(cell) not in missing_words(None)]
    return len(cells) > 1 and not any(map(_is_value, cells))


def _repeats(i: int, first: Row, body: list[Row]) -> int:
    return sum(row[i].strip() == first[i].strip() for row in body if i < len(row))


def _names_a_column(first: Row, body: list[Row], wanted: set[str]) -> bool:
    return any(
        name_key(cell) in wanted
        and cell.strip()
        and not is_number(cell)
        and _repeats(i, first, body) < 2
        for i, cell in enumerate(first)
    )


def _is_header(first: Row, body: list[Row], wanted: set[str], usual: bool | None) -> bool:
    if _names_a_column(first, body, wanted):
        return True
    votes = _votes(first, body)
    if usual is False:
        return votes > 0
    # Numbers can be names too: pandas counts columns from 0, and reports have one for each year.
    numbers = [int(cell) for cell in first if cell.strip().isdecimal() and len(cell) < 7]
    if len(numbers) > 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers))):
        counted = numbers[0] == 0 and len(numbers) >= len(first) - 2
        if counted or 1900 <= numbers[0] <= 2100:
            return True
    recurring = [_repeats(i, first, body) for i, cell in enumerate(first[:200]) if cell.strip()]
    if votes:  # A word that often recurs is a value, as in `1, 2, 3, more`.
        return votes > 1 or (votes == 1 and max(recurring) < 2)
    return not any(recurring) and sum(map(_is_value, first[:200])) <= len(first[:200]) / 2
