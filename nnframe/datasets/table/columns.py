"""Whole columns, gathered from a source's blocks as numbers, as dates or as text."""

import contextlib
import copy
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from nnframe.backends.memory import check_fits
from nnframe.datasets.table.cells.dates import is_date
from nnframe.datasets.table.cells.numbers import Numbers
from nnframe.datasets.table.cells.parser import BadCell, Parser
from nnframe.datasets.table.cells.words import Cells, map_cells, spell
from nnframe.datasets.table.files.source import Block, Source
from nnframe.datasets.table.names import words
from nnframe.datasets.table.parsers import (
    date_parser,
    number_parser,
    refusal,
    spread,
    warn_if_in_doubt,
)
from nnframe.datasets.table.store import Store

MAX_TEXTS = 200_000  # With more different texts than this, a column is taken to hold ids.
DATE_WORDS = {"date", "datetime", "timestamp"}
ZERO_PADDED = re.compile(r"\s*0\d{2,}\s*")


class Column:
    """Starts as text, with each different cell held once, and turns into floats if it can.

    Attributes:
        kind: number, date or category if that is settled, and None if the cells are to show it.
        parser: What read the floats. None while the column is text.
        texts: The different cells, each with its code.
        dtype: The source's own type for the cells, if it holds them as numbers.
    """

    def __init__(self, source: Source, place: int, kind: str | None, lines: Store) -> None:
        self.source, self.place, self.kind, self.lines = source, place, kind, lines
        self.name = source.names[place]
        self.too_varied = False
        self.parser: Parser | None = None
        self.texts: dict[str, int] = {}
        self._hold_texts([], np.empty(0))
        first = source.first.columns[place]
        self.dtype = getattr(first, "dtype", None)
        self._named_date = bool(DATE_WORDS & set(words(self.name)))
        plain = kind is None and self.dtype != bool and not self._named_date
        if isinstance(first, np.ndarray) and (kind == "number" or plain):
            self._hold_floats(number_parser(source, first), np.empty(0))

    @property
    def values(self) -> np.ndarray:
        """For each row a float, or the code of its text."""
        return self._store.values

    def where(self, row: int) -> str:
        return self.source.where(self.lines.values[row])

    def add(self, block: Block) -> None:
        cells: Cells = block.columns[self.place]
        if self.parser:
            try:
                self._store.extend(self.parser.read(cells))
            except BadCell as bad:
                self._reconsider(self.parser, bad.cell, block.lines[bad.index])
        if not (self.parser or self.too_varied):
            self._store.extend(map_cells(self.texts.__getitem__, cells, np.intc))

    def settle(self, last: bool) -> None:
        """Turns the text into floats if it holds numbers or dates. Doubts wait until `last`."""
        if self.parser or self.kind == "category" or self.too_varied:
            return
        texts = list(self.texts)
        parser, values = self._try_parsers(texts)
        if parser is None:
            if len(texts) > MAX_TEXTS:
                self.too_varied = True
                self.release()
        elif None not in values:
            if last or not np.isnan(values).all():
                warn_if_in_doubt(self.source, self.name, parser, texts)
                self._hold_floats(parser, parser.read(texts)[self.values])
        elif last or len(texts) > MAX_TEXTS:
            code = values.index(None)
            line = self.lines.values[np.argmax(self.values == code)]
            raise refusal(self.source, self.place, parser, texts[code], line)

    def as_guessed(self) -> "Column":
        """What this column of text would be, had its kind been left open."""
        other = copy.copy(self)
        other.kind = None
        other.settle(last=True)
        return other

    def release(self) -> None:
        self._store, self.texts = Store(np.empty(0)), {}

    def _hold_floats(self, parser: Parser, values: np.ndarray) -> None:
        self.parser, self.texts = parser, {}
        self._store = Store(values, self.source.expected_rows)

    def _hold_texts(self, texts: Iterable[str], codes: np.ndarray) -> None:
        self.parser, self.texts = None, defaultdict(itertools.count().__next__)
        known = np.fromiter(map(self.texts.__getitem__, texts), np.intc)
        self._store = Store(known[codes.astype(int)], self.source.expected_rows)

    def _reconsider(self, parser: Parser, cell: str, line: int) -> None:
        """A word has turned up among numbers. Back as text, the column is judged as a whole."""
        distinct, codes = np.unique(self.values, return_inverse=True)
        if self.kind or not isinstance(parser, Numbers) or len(distinct) > MAX_TEXTS:
            raise refusal(self.source, self.place, parser, cell, line)
        self._hold_texts((spell(n).replace(".", parser.decimal) for n in distinct.tolist()), codes)

    def _try_parsers(self, texts: list[str]) -> tuple[Parser | None, list]:
        """The parser that reads all texts or nearly all, and what it makes of each."""
        sample = spread(texts, 30)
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
                return None, []  # Postcodes and part numbers.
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
        """Whether the words are slips among values, unlike those of `1, 2, 3, more`."""
        if not any(is_word):
            return True
        counts = np.bincount(self.values)
        slips, values = counts[np.array(is_word)], counts[~np.array(is_word)]
        if len(values) > 10 or len(values) > max(values.sum() / 2, 2 * len(slips)):
            return len(slips) <= 3 or slips.sum() <= 0.05 * counts.sum()
        return len(values) > 1 and slips.sum() <= min(0.005 * counts.sum(), 10)


def _parse(parser: Parser, texts: list[str]) -> tuple[Parser, list]:
    with contextlib.suppress(ValueError):
        return parser, parser.read_plain(texts).tolist()
    return parser, list(map(parser.parse, texts))


def read_columns(source: Source, kinds: dict[int, str | None]) -> dict[int, Column]:
    """The columns at those places."""
    lines = Store(np.empty(0, np.uint32), source.expected_rows)
    columns = {place: Column(source, place, kind, lines) for place, kind in kinds.items()}
    for number, block in enumerate(source.blocks()):
        lines.extend(np.asarray(block.lines))
        check_fits(8 * len(lines.values) * len(columns), source.name, "Train on some of its rows.")
        for column in columns.values():
            column.add(block)
            if number == 0 or len(column.texts) > MAX_TEXTS:
                column.settle(last=False)
    for column in columns.values():
        column.settle(last=True)
    return columns
