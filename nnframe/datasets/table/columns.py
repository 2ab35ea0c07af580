"""Whole columns, gathered from a source's blocks as numbers, as dates or as text."""

import array
import contextlib
import copy
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nnframe.backends.memory import check_fits
from nnframe.datasets.table.cells.dates import Dates, is_date
from nnframe.datasets.table.cells.numbers import Numbers
from nnframe.datasets.table.cells.parser import Parser
from nnframe.datasets.table.cells.words import Cells, as_text
from nnframe.datasets.table.files.source import Source
from nnframe.datasets.table.parsers import (
    date_parser,
    number_parser,
    read_cells,
    refusal,
    spread,
    warn_if_in_doubt,
)

MAX_TEXTS = 200_000  # With more different texts than this, a column is taken to hold ids.
ZERO_PADDED = re.compile(r"\s*0\d{2,}\s*")


class Column:
    """Starts as text, with each different cell held once, and turns into floats if it can.

    Attributes:
        kind: number, date or category if that is settled, and None if the cells are to show it.
        parser: What read the floats. None while the column is text.
        texts: The different cells, each with its code.
    """

    def __init__(self, source: Source, place: int, kind: str | None) -> None:
        self.source, self.place, self.kind = source, place, kind
        self.name = source.names[place]
        self.parser: Parser | None = None
        self.texts: dict[str, int] = defaultdict(itertools.count().__next__)
        self.too_varied = False
        self.dtype: np.dtype | None = None  # If the source holds the cells as numbers.
        # Unlike a list of blocks, this grows in place and goes back to the system when freed.
        self._store: array.array = array.array("i")

    @property
    def values(self) -> np.ndarray:
        """For each row a float, or the code of its text."""
        return np.frombuffer(self._store, self._store.typecode)

    def add(self, cells: Cells, lines: Sequence[int]) -> None:
        if isinstance(cells, np.ndarray) and not self._store and not self.too_varied:
            self.dtype = cells.dtype
            if self.kind == "number" or (self.kind is None and cells.dtype != bool):
                self.parser, self._store = number_parser(self.source, cells), array.array("d")
        if self.parser:
            values = read_cells(self.source, self.place, self.parser, cells, lines)
            self._store.frombytes(values.tobytes())
        elif not self.too_varied:
            codes = map(self.texts.__getitem__, as_text(cells))
            self._store.frombytes(np.fromiter(codes, np.intc, len(cells)).tobytes())

    def settle(self, lines: Sequence[int], last: bool) -> None:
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
                floats = parser.read(texts)[self.values]
                self.parser, self.texts = parser, {}
                self._store = array.array("d", floats.tobytes())
        elif last or len(texts) > MAX_TEXTS:
            code = values.index(None)
            line = lines[int(np.argmax(self.values == code))]
            raise refusal(self.source, self.place, parser, texts[code].strip(), line)

    def as_guessed(self, lines: Sequence[int]) -> "Column":
        """What this column of text would be, had its kind been left open."""
        other = copy.copy(self)
        other.kind = None
        other.settle(lines, last=True)
        return other

    def release(self) -> None:
        self._store, self.texts = array.array(self._store.typecode), {}

    def _try_parsers(self, texts: list[str]) -> tuple[Parser | None, list]:
        """The parser that reads all texts or nearly all, and what it makes of each."""
        if self.kind == "date":
            return _parse(date_parser(self.source, texts), texts)
        sample, numbers = spread(texts, 30), number_parser(self.source, texts)
        if self.kind == "number":
            return _parse(numbers, texts)
        if sum(numbers.parse(text) is None for text in sample) <= len(sample) / 2:
            if any(map(ZERO_PADDED.fullmatch, texts)) and not any("." in text for text in texts):
                return None, []  # Postcodes and part numbers.
            parser, values = _parse(numbers, texts)
            if self._has_few_words([value is None for value in values]):
                return parser, values
        if sum(map(is_date, sample)) >= len(sample) / 3:
            parser, values = _parse(date_parser(self.source, texts), texts)
            words = [v is None and not is_date(t) for v, t in zip(values, texts, strict=True)]
            if self._has_few_words(words):
                return parser, values
        return None, []

    def _has_few_words(self, is_word: list[bool]) -> bool:
        """Whether the words are slips among values, unlike those of `1, 2, 3, more`."""
        if not any(is_word):
            return True
        counts = np.bincount(self.values)
        words, values = counts[np.array(is_word)], counts[~np.array(is_word)]
        if len(values) > 10 or len(values) > max(values.sum() / 2, 2 * len(words)):
            return len(words) <= 3 or words.sum() <= 0.05 * counts.sum()
        return len(values) > 1 and words.sum() <= min(0.005 * counts.sum(), 10)


def _parse(parser: Numbers | Dates, texts: list[str]) -> tuple[Parser, list]:
    with contextlib.suppress(ValueError):
        return parser, parser.read_plain(texts).tolist()
    return parser, list(map(parser.parse, texts))


def read_columns(source: Source, kinds: dict[int, str | None]) -> tuple[list[Column], np.ndarray]:
    """The columns at those places, and the line of each row."""
    columns = [Column(source, place, kind) for place, kind in kinds.items()]
    lines = array.array("q")
    for number, block in enumerate(source.blocks()):
        lines.extend(block.lines)
        check_fits(8 * len(lines) * len(columns), source.name, "Train on some of its rows.")
        for column in columns:
            column.add(block.columns[column.place], block.lines)
            if number == 0 or len(column.texts) > MAX_TEXTS:
                column.settle(lines, last=False)
    for column in columns:
        column.settle(lines, last=True)
    return columns, np.frombuffer(lines, np.int64)
