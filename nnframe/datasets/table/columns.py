"""Gathers whole columns from a source's blocks, and parses each as numbers, dates or text."""

import contextlib
import copy
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from nnframe.backends.memory import check_fits
from nnframe.datasets.table.cells.dates import Dates, detect_day_first, is_date
from nnframe.datasets.table.cells.numbers import (
    BadCell,
    Numbers,
    Parser,
    detect_decimal,
    detect_unit,
    guess_decimal,
    is_number,
)
from nnframe.datasets.table.cells.words import Cells, map_cells, to_text, words
from nnframe.datasets.table.files.source import Block, Source
from nnframe.errors import NNFrameError, brief, warn

MAX_TEXTS = 200_000  # With more different texts than this, a column is taken to hold ids.
DATE_WORDS = {"date", "datetime", "timestamp"}
ZERO_PADDED = re.compile(r"\s*0\d{2,}\s*")


class GrowingArray:
    """An array that can be extended. It is one allocation, so freeing it returns the memory."""

    def __init__(self, values: np.ndarray, expected: int = 0) -> None:
        self._buffer = self.values = values
        self._expected = expected

    def extend(self, more: np.ndarray) -> None:
        start, end = len(self.values), len(self.values) + len(more)
        if end > len(self._buffer):
            size = self._expected if end <= self._expected else end + end // 4
            self._buffer = np.empty(size, self.values.dtype)
            self._buffer[:start] = self.values
        self._buffer[start:end] = more
        self.values = self._buffer[:end]


class Column:
    """Starts as text, with each different cell held once, and turns into floats if it can.

    Attributes:
        kind: number, date or category if that is given, and None if it is to be inferred.
        parser: The parser that read the floats. None while the column is text.
        texts: The different cells, each with its code.
        dtype: The source's own type for the cells, if it holds them as numbers.
    """

    def __init__(self, source: Source, index: int, kind: str | None, lines: GrowingArray) -> None:
        self.source, self.index, self.kind, self.lines = source, index, kind, lines
        self.name = source.names[index]
        self.too_many_values = False
        self.parser: Parser | None = None
        self.texts: dict[str, int] = {}
        self._hold_texts([], np.empty(0))
        first = source.first.columns[index]
        self.dtype = getattr(first, "dtype", None)
        self._named_date = bool(DATE_WORDS & set(words(self.name)))
        plain = kind is None and self.dtype != bool and not self._named_date
        if isinstance(first, np.ndarray) and (kind == "number" or plain):
            self._hold_floats(number_parser(source, first), np.empty(0))

    @property
    def values(self) -> np.ndarray:
        """Holds a float for each row, or the code of its text."""
        return self._store.values

    def where(self, row: int) -> str:
        return self.source.where(self.lines.values[row])

    def add(self, block: Block) -> None:
        cells: Cells = block.columns[self.index]
        if self.parser:
            try:
                self._store.extend(self.parser.read(cells))
            except BadCell as bad:
                self._revert_to_text(self.parser, bad.cell, block.lines[bad.index])
        if not (self.parser or self.too_many_values):
            self._store.extend(map_cells(self.texts.__getitem__, cells, np.intc))

    def infer_type(self, last: bool) -> None:
        """Turns the text into floats if it holds numbers or dates. Only `last` may raise."""
        if self.parser or self.kind == "category" or self.too_many_values:
            return
        texts = list(self.texts)
        parser, values = self._try_parsers(texts)
        if parser is None:
            if len(texts) > MAX_TEXTS:
                self.too_many_values = True
                self.release()
        elif None not in values:
            if last or not np.isnan(values).all():
                warn_if_ambiguous(self.source, self.name, parser, texts)
                self._hold_floats(parser, parser.read(texts)[self.values])
        elif last or len(texts) > MAX_TEXTS:
            code = values.index(None)
            line = self.lines.values[np.argmax(self.values == code)]
            raise bad_cell_error(self.source, self.index, parser, texts[code], line)

    def with_inferred_type(self) -> "Column":
        """A copy of this column of text, as if its kind had not been given."""
        other = copy.copy(self)
        other.kind = None
        other.infer_type(last=True)
        return other

    def release(self) -> None:
        self._store, self.texts = GrowingArray(np.empty(0)), {}

    def _hold_floats(self, parser: Parser, values: np.ndarray) -> None:
        self.parser, self.texts = parser, {}
        self._store = GrowingArray(values, self.source.expected_rows)

    def _hold_texts(self, texts: Iterable[str], codes: np.ndarray) -> None:
        self.parser, self.texts = None, defaultdict(itertools.count().__next__)
        known = np.fromiter(map(self.texts.__getitem__, texts), np.intc)
        self._store = GrowingArray(known[codes.astype(int)], self.source.expected_rows)

    def _revert_to_text(self, parser: Parser, cell: str, line: int) -> None:
        """Handles a word among numbers, so that the type is inferred from the whole column."""
        distinct, codes = np.unique(self.values, return_inverse=True)
        if self.kind or not isinstance(parser, Numbers) or len(distinct) > MAX_TEXTS:
            raise bad_cell_error(self.source, self.index, parser, cell, line)
        texts = (to_text(number).replace(".", parser.decimal) for number in distinct.tolist())
        self._hold_texts(texts, codes)

    def _try_parsers(self, texts: list[str]) -> tuple[Parser | None, list]:
        """The parser that reads all texts or nearly all, and what it makes of each."""
        sample = subsample(texts, 30)
        if self.kind == "date":
            return _parse(date_parser(self.source, texts), texts)
        if self.kind == "number":
            return _parse(number_parser(self.source, texts), texts)
        if self._named_date:
            parser, values = _parse(date_parser(self.source, texts), texts)
            if None not in values:
                return parser, values
        numbers = number_parser(self.source, sample)
        if sum(numbers.parse(text) is None for text in sample) <= len(sample) / 2:
            if any(map(ZERO_PADDED.fullmatch, texts)) and not any("." in text for text in texts):
                return None, []  # These are postcodes or part numbers.
            parser, values = _parse(number_parser(self.source, texts), texts)
            if self._has_few_words([value is None for value in values]):
                return parser, values
        if sum(map(is_date, sample)) >= len(sample) / 3:
            parser, values = _parse(date_parser(self.source, texts), texts)
            odd = [v is None and not is_date(t) for v, t in zip(values, texts, strict=True)]
            if self._has_few_words(odd):
                return parser, values
        return None, []

    def _has_few_words(self, is_word: list[bool]) -> bool:
        """Whether the words are typos among values, unlike those of `1, 2, 3, more`."""
        if not any(is_word):
            return True
        counts = np.bincount(self.values)
        typos, values = counts[np.array(is_word)], counts[~np.array(is_word)]
        if len(values) > 10 or len(values) > max(values.sum() / 2, 2 * len(typos)):
            return len(typos) <= 3 or typos.sum() <= 0.05 * counts.sum()
        return len(values) > 1 and typos.sum() <= min(0.005 * counts.sum(), 10)


def _parse(parser: Parser, texts: list[str]) -> tuple[Parser, list]:
    with contextlib.suppress(ValueError):
        return parser, parser.read_plain(texts).tolist()
    return parser, list(map(parser.parse, texts))


def read_columns(source: Source, kinds: dict[int, str | None]) -> dict[int, Column]:
    """Reads the columns whose indices are the keys of `kinds`."""
    lines = GrowingArray(np.empty(0, np.uint32), source.expected_rows)
    columns = {index: Column(source, index, kind, lines) for index, kind in kinds.items()}
    for number, block in enumerate(source.blocks()):
        lines.extend(np.asarray(block.lines))
        check_fits(8 * len(lines.values) * len(columns), source.name, "Train on some of its rows.")
        for column in columns.values():
            column.add(block)
            if number == 0 or len(column.texts) > MAX_TEXTS:
                column.infer_type(last=False)
    for column in columns.values():
        column.infer_type(last=True)
    return columns


def subsample(cells: Sequence[str], count: int) -> Sequence[str]:
    return cells[:: len(cells) // count + 1]


def number_parser(source: Source, cells: Cells, unit: str | None = None) -> Numbers:
    """The decimal sign is the one that the column shows, else the file, else the training file."""
    form = source.form
    if isinstance(cells, np.ndarray):
        return Numbers(form.missing, unit=unit or "")
    sample = subsample(cells, 50)
    unit = detect_unit(sample) if unit is None else unit
    if form.decimal and form.binding:
        return Numbers(form.missing, form.decimal, unit)
    usual = form.decimal if form.separator == source.separator else None
    shown = detect_decimal(sample) or detect_decimal(subsample(cells, 5000)) or source.decimal
    if not shown and source.separator == ";":
        shown = guess_decimal(subsample(cells, 5000))
    return Numbers(form.missing, shown or usual or ".", unit)


def date_parser(source: Source, cells: Cells, usual: bool | None = None) -> Dates:
    form = source.form
    if form.day_first is not None and form.binding:
        return Dates(form.missing, form.day_first)
    shown = None if isinstance(cells, np.ndarray) else detect_day_first(cells)
    orders = (order for order in (shown, usual, form.day_first) if order is not None)
    return Dates(form.missing, next(orders, None))


def warn_if_ambiguous(source: Source, name: str, parser: Parser, cells: Sequence[str]) -> None:
    """`1,234` and `1.234` are ambiguous, unless the file's separator implies the decimal sign."""
    signs = {";": ",.", "\t": ",", "|": ",", " ": ","}.get(source.separator or "", "")
    form = source.form
    is_known = form.decimal and (form.binding or form.separator == source.separator)
    if not (signs and isinstance(parser, Numbers)) or is_known or source.decimal:
        return
    ambiguous = [cell for cell in cells if any(sign in cell for sign in signs) and is_number(cell)]
    if ambiguous and not detect_decimal(ambiguous):
        other = "," if parser.decimal == "." else "."
        remedy = f"set decimal: '{other}'" if form.binding else "save it without thousands signs"
        warn(
            f"{source.name}: {brief(ambiguous[0].strip())} in column {name!r} is read as "
            f"{parser.parse(ambiguous[0])}. If that is wrong, {remedy}."
        )


def bad_cell_error(
    source: Source, index: int, parser: Parser, cell: str, line: int
) -> NNFrameError:
    name, training, cell = source.names[index], source.form.binding, cell.strip()
    start = f"{source.where(line)}: column {name!r}"
    if isinstance(parser, Dates) and parser.day_first is None and is_date(cell):
        remedy = "Set day_first to true or false, or write" if training else "Write"
        return NNFrameError(
            f"{start} holds {brief(cell)}, and no date in it shows whether the day or the month "
            f"comes first. {remedy} dates like 2024-01-31."
        )
    what = "is numeric" if parser.kind == "number" else "holds dates"
    remedy = f"list it under missing, or set columns.{name}: category"
    problem = f"{start} {what}, but this row holds {brief(cell)}."
    return NNFrameError(f"{problem} Fix the cell, {remedy if training else 'or empty it'}.")
