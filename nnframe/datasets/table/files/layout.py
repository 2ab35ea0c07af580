"""Where a table lies among rows of text: titles, the header, its width, totals and notes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnframe.datasets.table.cells.dates import is_date
from nnframe.datasets.table.cells.numbers import is_number
from nnframe.datasets.table.cells.spans import Grid, Spans
from nnframe.datasets.table.cells.words import key, missing_numbers, missing_words, name_key
from nnframe.datasets.table.files.source import Block, Format, Source, check_width
from nnframe.errors import NNFrameError, brief, warn
from nnframe.text import some

Row = list[str]
SAMPLE_ROWS = 200
BLOCK_ROWS = 8192
MAX_HEADER_ROWS, MAX_NOTES = 5, 20
BLANKS = missing_numbers(None)
TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class Layout(NamedTuple):
    names: list[str]
    header: bool
    top: int  # This many rows come before the header.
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
    if top == len(rows) or not any(map(_filled, rows[top:])):
        raise NNFrameError(f"{name} holds no table: it has no rows. Check the file.")
    first, body = rows[top], rows[top + 1 : top + SAMPLE_ROWS]
    check_width(f"{name}:{lines[top]}", len(first))
    header = form.header
    if header is None or not form.binding:
        header = is_header(first, body, wanted, form.header)
    notes = ["a header" if header else "no header"]
    if top:
        notes.append(f"the table starts on line {lines[top]}")
    # Trailing separators make columns that have neither a name nor a value.
    width = max(_extent(row[: len(first)]) for row in rows[top:])
    if not header:
        if not form.binding:  # The training table tells that an empty last cell is a cell.
            width = max(width, min(len(first), len(known)))
        return Layout([str(i) for i in range(width)], False, top, top, notes)
    first = first[:width]
    longer = [row for row in body if len(row) == width + 1]
    filled = sum(bool(row[-1].strip()) for row in longer)  # Otherwise separators end the rows.
    if len(longer) >= max(0.9 * len(body), 2) and 2 * filled > len(longer):
        first = ["", *first]
        if any(row[0] != str(i) for i, row in enumerate(longer, 1)):  # R numbers its rows so.
            warn(
                f"{name}:{lines[top]}: the header is one name short of the rows, so the first "
                "column is read as having none. If another column lacks its name, add that."
            )
    first[0] = first[0].removeprefix("# ")  # numpy.savetxt writes this with commas.
    names = column_names(f"{name}:{lines[top]}", first)
    start = top + 1
    if len(body) > 2 and _holds_units(body[0], body[1:]):
        warn(f"{name}:{lines[top + 1]}: left out this row of units.")
        start += 1
    while start - top < MAX_HEADER_ROWS and _goes_on(rows[start:][:22], start - top > 1):
        warn(f"{name}:{lines[start]}: left out this row, which is part of the header.")
        start += 1
    return Layout(names, True, top, start, notes)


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


class Body:
    """Makes blocks of the rows below the header. It leaves out notes, and the header's repeats.

    Attributes:
        held: Rows that are notes if a header or the end follows them, each with its line.
    """

    def __init__(self, name: str, layout: Layout, rows: list[Row]) -> None:
        self.name, self.width = name, len(layout.names)
        self.headers = list(map(_bare, rows[layout.top : layout.start]))
        self.valued = bool(_above_values([""], rows[layout.start :][:20]))
        self.held: list[tuple[Row, int]] = []
        self.repeats: list[int] = []

    def block(self, rows: list[Row], lines: list[int]) -> Block:
        kept, self.held = self.held, []
        starts = {header[0] for header in self.headers if header}
        for row, line in zip(rows, lines, strict=True):
            if row[0].strip('\ufeff\t "') in starts and _bare(row) in self.headers:
                self.repeats += [line for _, line in self._take_notes(kept)] + [line]
            else:
                kept.append((row, line))
        self.held = self._take_notes(kept)
        return to_block(self.name, [row for row, _ in kept], [line for _, line in kept], self.width)

    def may_end_in_note(self, grid: Grid) -> bool:
        return self._is_note([Spans(grid, 0)[-1]] + [""] * (self.width - 1))

    def warn_of_rest(self) -> None:
        notes = [line for _, line in self.held]
        for lines, what in (self.repeats, "the header repeats"), (notes, "notes follow the table"):
            if lines:
                noun, listed = "lines" if lines[1:] else "line", some(list(map(str, lines)), 8)
                warn(f"{self.name}: left out {noun} {listed}, where {what}.")

    def _take_notes(self, rows: list[tuple[Row, int]]) -> list[tuple[Row, int]]:
        notes: list[tuple[Row, int]] = []
        while rows and len(notes) < MAX_NOTES and self._is_note(rows[-1][0]):
            notes.insert(0, rows.pop())
        return notes

    def _is_note(self, row: Row) -> bool:
        """A note starts with words that cannot be its column's, or is words and too short."""
        first, alone = row[0].strip(), _filled(row) == 1
        if self.width < 2 or key(first) in BLANKS or _is_value(first):
            return False
        if len(row) < self.width:
            return self.valued or alone or " " in first
        return self.valued and 2 * _filled(row) <= self.width and not any(map(_is_value, row))


def from_rows(
    name: str, rows: list[Row], lines: list[int], form: Format, known: Sequence[str]
) -> Source:
    """A table among rows that are all in memory. None of them is blank."""
    layout = find_layout(name, rows, lines, form, known)
    body, starts = Body(name, layout, rows), range(layout.start, len(rows) + 1, BLOCK_ROWS)
    pieces = (body.block(rows[i : i + BLOCK_ROWS], lines[i : i + BLOCK_ROWS]) for i in starts)
    blocks = without_totals(name, pieces, body)
    return Source(name, layout.names, layout.header, next(blocks), blocks, form, layout.notes)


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


def without_totals(name: str, blocks: Iterator[Block], body: Body) -> Iterator[Block]:
    """Leaves out a last row that alone starts with `Total`, and blocks after the first if empty."""
    last = next(blocks)
    for block in blocks:
        if len(block.lines):
            yield last
            last = block
    body.warn_of_rest()
    cells = last.columns[0]
    if len(cells) > 1 and TOTAL.fullmatch(str(cells[-1]).strip()) and cells[-1] not in cells[:-1]:
        warn(f"{name}:{last.lines[-1]}: left out this row of totals.")
        last = Block([cells[:-1] for cells in last.columns], last.lines[:-1])
    yield last


def _bare(row: Row) -> Row:
    """Files that were joined keep their byte order marks, which also hide a first quote."""
    return [cell.strip('\ufeff\t "') for cell in row[: _extent(row)]]


def _extent(row: Row) -> int:
    return next((i for i in range(len(row), 0, -1) if row[i - 1].strip()), 0)


def _filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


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


def _goes_on(rows: list[Row], after_others: bool) -> bool:
    """Whether the first row is more of a header, as is the name of pandas' index."""
    if len(rows) < 4 or any(map(_is_value, first := rows[0])):
        return False
    cells = [cell for cell in _above_values(first, rows[1:]) if key(cell) not in BLANKS]
    alone = _filled(first) == 1 < len(first) and first[0] in cells
    return alone or (after_others and bool(cells))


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


def is_header(first: Row, body: list[Row], wanted: set[str], usual: bool | None) -> bool:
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
