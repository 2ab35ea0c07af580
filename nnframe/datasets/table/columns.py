"""Gathers whole columns from a source's blocks, and parses each as numbers, dates or text."""

import contextlib
import copy
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nnframe.backends.cache import cache
from nnframe.backends.memory import check_fits
from nnframe.datasets.table.cells.dates import Dates, detect_day_first, is_date
from nnframe.datasets.table.cells.numbers import (
    ANY_MAGNITUDE,
    UNIT,
    BadCell,
    Numbers,
    Parser,
    detect_decimal,
    detect_unit,
    guess_decimal,
    is_number,
)
from nnframe.datasets.table.cells.spans import Memo
from nnframe.datasets.table.cells.words import (
    Cells,
    as_text,
    code_cells,
    has_id_name,
    to_text,
    words,
)
from nnframe.datasets.table.files.source import Block, Source
from nnframe.datasets.table.odd_cells import (
    OddCells,
    refuse,
    warn_of_codes,
    warn_of_lost_numbers,
    warn_of_mixed_units,
    warn_of_sentinels,
)
from nnframe.datasets.table.prose import is_prose
from nnframe.errors import brief, warn

ROW_BYTES = 64  # Splitting the rows takes this much memory for each, however many cells it has.
MAX_TEXTS = 200_000  # With more different texts than this, a column is taken to hold ids.
DATE_WORDS = {"date", "datetime", "timestamp"}
CODE_WORDS = {"id", "code", "zip", "zipcode", "postcode", "phone", "no", "number"}
ZERO_PADDED = re.compile(r"\s*0\d{2,}[a-zA-Z]*\s*")
MASKED = re.compile(r"\s*\d+[xX]{2,}\s*")  # The xx of the postcode 021xx is no unit.
LONG_INTEGER = re.compile(r"\s*\d{16,}\s*")  # A float may not tell it from the next.


class GrowingArray:
    """An array that can be extended. It is one allocation, so freeing it returns the memory."""

    def __init__(self, values: np.ndarray, expected: int = 0) -> None:
        self._buffer = self.values = cache.keep(values)
        self._expected = expected

    def extend(self, more: np.ndarray) -> None:
        start, end = len(self.values), len(self.values) + len(more)
        if end > len(self._buffer):
            size = self._expected if end <= self._expected else end + end // 4
            # The first block decides a column's type, so it gets no room to grow in.
            self._buffer = cache.zeros((size if start else end,), self.values.dtype)
            self._buffer[:start] = self.values
        self._buffer[start:end] = more
        self.values = self._buffer[:end]


class Column:
    """Starts as text, with each different cell held once, and turns into floats if it can.

    Attributes:
        kind: number, date, category or text if that is given, and None if it is to be inferred.
            `label` is a target that stays text until its task is known.
        parser: The parser that read the floats. None while the column is text.
        texts: The different cells, each with its code.
        dtype: The source's own type for the cells, if it holds them as numbers.
        odd: The cells that the parser could not read. Their floats are NaN.
    """

    def __init__(self, source: Source, index: int, kind: str | None, lines: GrowingArray) -> None:
        self.source, self.index, self.kind, self.lines = source, index, kind, lines
        self.name = source.names[index]
        self.too_many_values = self.infers_text = False
        self._whole = False  # Whether its numbers have had neither a point nor a comma so far.
        self.parser: Parser | None = None
        self.markers = source.form.markers(self.name)
        self.texts: dict[str, int] = {}
        self._hold_texts([], np.empty(0))
        first = source.first.columns[index]
        self.dtype = getattr(first, "dtype", None)
        self._named_date = bool(DATE_WORDS & set(words(self.name)))
        plain = kind is None and self.dtype != bool and not self._named_date
        if isinstance(first, np.ndarray) and has_id_name(self.name):
            plain = plain and not (abs(first) > 2**53).any()
        if isinstance(first, np.ndarray) and (kind == "number" or plain):
            self._hold_floats(number_parser(source, index, first), np.empty(0))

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
                self._store.extend(values := self.parser.read(cells))
                if self._whole:
                    self._watch_for_signs(cells, values)
            except BadCell:
                if not self._revert_to_text(self.parser):
                    self._store.extend(self.odd.read(cells, block.lines))
        if not (self.parser or self.too_many_values):
            self._store.extend(code_cells(self.texts.__getitem__, cells, self._memo))

    def infer_type(self, last: bool) -> None:
        """Turns the text into floats if it holds numbers or dates. `last` is after all rows."""
        if self.parser or self.kind in ("category", "label", "text") or self.too_many_values:
            return
        texts = list(self.texts)
        final = last or len(texts) > MAX_TEXTS
        parser, values = self._try_parsers(texts, final)
        if parser is None:
            if len(texts) <= MAX_TEXTS:
                return
            if self.infers_text and is_prose(self.name, texts, len(texts)):
                self.kind = "text"
            else:
                self.too_many_values = True
                self.release()
        elif None not in values:
            if last or not np.isnan(values).all():
                warn_if_ambiguous(self.source, self.name, parser, texts)
                self._whole = not (last or {*".,"} & {*"".join(texts)})
                self._hold_floats(parser, parser.read(texts)[self.values])
        elif final:
            odd = self._odd_cells(parser, texts, values)
            self._hold_floats(parser, parser.read_leniently(texts)[self.values])
            self.odd = odd

    def with_inferred_type(self) -> "Column":
        """A copy of this column of text, as if its kind had not been given."""
        other = copy.copy(self)
        other.kind = None
        other.infer_type(last=True)
        return other

    def release(self) -> None:
        self._store, self.texts, self._memo = GrowingArray(np.empty(0)), {}, Memo()

    def _watch_for_signs(self, cells: Cells, values: np.ndarray) -> None:
        """In a sorted file, the first number with a thousands sign may come late."""
        parser = self.parser
        if isinstance(parser, Numbers) and (parser.saw_comma or (np.floor(values) < values).any()):
            self._whole = False
            warn_if_ambiguous(self.source, self.name, parser, list(as_text(cells)))

    def _hold_floats(self, parser: Parser, values: np.ndarray) -> None:
        self.parser, self.texts, self.odd = parser, {}, OddCells(self.source, self.name, parser)
        self._store = GrowingArray(values, self.source.expected_rows)

    def _hold_texts(self, texts: Iterable[str], codes: np.ndarray) -> None:
        self.parser, self.texts = None, defaultdict(itertools.count().__next__)
        self._memo = Memo()
        known = np.fromiter(map(self.texts.__getitem__, texts), np.intc)
        self._store = GrowingArray(known[codes.astype(int)], self.source.expected_rows)

    def _revert_to_text(self, parser: Parser) -> bool:
        """Handles a word among numbers, so that the type is inferred from the whole column."""
        if self.kind or self.odd.found or not isinstance(parser, Numbers):
            return False
        distinct, codes = np.unique(self.values, return_inverse=True)
        if len(distinct) > MAX_TEXTS:
            return False
        unit = "" if parser.unit == ANY_MAGNITUDE else parser.unit
        sign = "%" if parser.saw_percent else unit
        texts = (to_text(number).replace(".", parser.decimal) for number in distinct.tolist())
        self._hold_texts((text and text + sign for text in texts), codes)
        return True

    def _odd_cells(self, parser: Parser, texts: list[str], values: list) -> OddCells:
        odd = OddCells(self.source, self.name, parser)
        rows = np.flatnonzero(np.array([value is None for value in values])[self.values])
        codes, first, counts = np.unique(self.values[rows], return_index=True, return_counts=True)
        for i in np.argsort(first).tolist():
            odd.add(texts[codes[i]], self.lines.values[rows[first[i]]], counts[i])
        return odd

    def _try_parsers(self, texts: list[str], final: bool) -> tuple[Parser | None, list]:
        """The parser that reads all texts or nearly all, and what it makes of each."""
        source, index, sample = self.source, self.index, subsample(texts, 30)
        if self.kind == "date":
            return _parse(date_parser(source, index, texts), texts)
        if self.kind == "number":
            return _parse(number_parser(source, index, texts), texts)
        if self._named_date:
            parser, values = _parse(date_parser(source, index, texts), texts)
            if None not in values:
                return parser, values
        # Many different words may fill few rows, and the reverse.
        samples = sample, [texts[code] for code in subsample(self.values, 30)]
        read = number_parser(source, index, sample).parse
        candidates = []
        if all(read(text) is not None for text in sample) or _often(read, samples):
            if self._holds_codes(texts):
                if final and source.form.binding:
                    self._warn_of_rare_zeros(texts)
                return None, []
            parser, values = _parse(number_parser(source, index, texts), texts)
            candidates.append((parser, values, [value is None for value in values]))
        if not (candidates and None not in values) and _often(
            lambda t: is_date(t) or None, samples
        ):
            parser, values = _parse(date_parser(source, index, texts), texts)
            odd = [v is None and not is_date(t) for v, t in zip(values, texts, strict=True)]
            candidates.append((parser, values, odd))
        for parser, values, odd in candidates:
            if self._has_few_words(parser, texts, np.array(odd, bool)):
                return parser, values
        for parser, values, _ in candidates:
            if final and source.form.binding and self._is_mostly(values):
                warn_of_lost_numbers(self._odd_cells(parser, texts, values))
                break
        return None, []

    def _holds_codes(self, texts: list[str]) -> bool:
        """Whether they are postcodes, part numbers or long ids, unlike amounts with a stray 007."""
        if has_id_name(self.name) and any(map(LONG_INTEGER.fullmatch, texts)):
            return True
        if 2 * sum(map(bool, map(MASKED.fullmatch, texts[:50]))) > len(texts[:50]):
            return True
        if not any(map(ZERO_PADDED.fullmatch, texts)) or any("." in text for text in texts):
            return False
        padded = np.array([bool(ZERO_PADDED.fullmatch(text)) for text in texts])
        sizes = np.array(
            [len(text) if text.isdigit() else np.inf for text in map(str.strip, texts)]
        )
        counts = np.bincount(self.values, minlength=len(texts))
        unpadded = counts[sizes < sizes[padded].min()].sum()
        return bool(counts[padded].sum() > min(unpadded, 0.02 * counts.sum()))

    def _warn_of_rare_zeros(self, texts: list[str]) -> None:
        padded = [code for code, text in enumerate(texts) if ZERO_PADDED.fullmatch(text)]
        rare = 0 < np.bincount(self.values)[padded].sum() <= 0.05 * len(self.values)
        if rare and not CODE_WORDS & set(words(self.name)[-1:]):
            warn_of_codes(self.source, self.name, texts[padded[0]])

    def _has_few_words(self, parser: Parser, texts: list[str], is_word: np.ndarray) -> bool:
        """Whether the words are slips among values, unlike those of `1, 2, 3, more`."""
        if not is_word.any():
            return True
        counts = np.bincount(self.values)
        slips, others = counts[is_word], counts[~is_word]
        if len(others) <= 10 and len(others) <= max(others.sum() / 2, 2 * len(slips)):
            return len(others) > 1 and slips.sum() <= min(0.005 * counts.sum(), 10)
        # Cells with digits may be codes of the same kind as the numbers: 12A, or 2nd beside 4th.
        wordy = not any(re.search(r"\d", texts[code]) for code in np.flatnonzero(is_word))
        if len(slips) <= 3 and (wordy or not getattr(parser, "unit", "")):
            return True
        return slips.sum() <= (0.25 if wordy else 0.05) * counts.sum()

    def _is_mostly(self, values: list) -> bool:
        """Whether so many rows hold values that a user may well have meant the column as such."""
        counts = np.bincount(self.values)
        read = counts[~np.isnan(np.array(values, float))]
        unread = counts[[value is None for value in values]].sum()
        return len(read) > 1 and read.sum() > unread * (0.3 if len(read) > 10 else 4)


def _often(read: Callable[[str], Any], samples: Iterable[Sequence[str]]) -> bool:
    """Whether a quarter of some sample has a value, apart from its missing cells."""
    known = ([value for value in map(read, sample) if value == value] for sample in samples)
    return any(4 * values.count(None) <= 3 * len(values) for values in known if values)


def _parse(parser: Parser, texts: list[str]) -> tuple[Parser, list]:
    with contextlib.suppress(ValueError):
        return parser, parser.read_plain(texts).tolist()
    return parser, list(map(parser.parse, texts))


def read_columns(
    source: Source, kinds: dict[int, str | None], infer_text: bool = False
) -> dict[int, Column]:
    """Reads the columns whose indices are the keys of `kinds`."""
    lines = GrowingArray(np.empty(0, np.uint32), source.expected_rows)
    columns = {index: Column(source, index, kind, lines) for index, kind in kinds.items()}
    for column in columns.values():
        column.infers_text = infer_text
    for number, block in enumerate(source.blocks()):
        lines.extend(np.asarray(block.lines))
        rows = len(lines.values)
        check_fits(ROW_BYTES * rows, f"{source.name}, to split {rows:,} rows,", "Use fewer rows.")
        for column in columns.values():
            column.add(block)
            if number == 0 or len(column.texts) > MAX_TEXTS:
                column.infer_type(last=False)
    for column in columns.values():
        column.infer_type(last=True)
    _check_cells(source, list(columns.values()))
    return columns


def _check_cells(source: Source, columns: list[Column]) -> None:
    if any(column.parser and column.odd.found for column in columns):
        # The target's odd cells belong in the same message.
        typed = [c.with_inferred_type() if c.kind == "label" else c for c in columns]
        refuse([column.odd for column in typed if column.parser], source.form.binding)
    if source.form.binding:
        numbers = [c for c in columns if isinstance(c.parser, Numbers) and not has_id_name(c.name)]
        warn_of_sentinels(source, {c.name: (c.odd.parser, c.values) for c in numbers})
    for column in columns:
        if isinstance(column.parser, Numbers):
            warn_of_mixed_units(source, column.name, column.parser, column.values)


def percent_scales(columns: Iterable[Column]) -> dict[str, float]:
    """What 1% was read as: 1 in a text, and 0.01 in a workbook, which holds fractions."""
    return {
        column.name: 0.01 if column.index in column.source.fractions else 1
        for column in columns
        if isinstance(column.parser, Numbers)
        and (column.parser.saw_percent or column.index in column.source.fractions)
    }


def subsample(cells: Any, count: int) -> Any:
    return cells[:: len(cells) // count + 1]


def number_parser(
    source: Source, index: int, cells: Cells, unit: str | None = None, name: str = ""
) -> Numbers:
    """`name` is the column's name in the training table, if the source may spell it otherwise."""
    form, name = source.form, name or source.names[index]
    if isinstance(cells, np.ndarray):
        return Numbers(form.markers(name), unit=unit or "")
    if unit is None:
        has_units = any(map(UNIT.search, map(str.strip, subsample(cells, 50))))
        unit = detect_unit(subsample(cells, 1000)) if has_units else ""
    decimal = "." if index in source.floats else _decimal(source, cells)
    parser = Numbers(form.markers(name), decimal, unit)
    parser.percent = form.percent.get(name, 1)
    if index in source.fractions and name in form.percent:
        parser.factor = 100 * parser.percent
    return parser


def _decimal(source: Source, cells: Sequence[str]) -> str:
    """The decimal sign is the one that the column shows, else the file, else the training file."""
    form, sample = source.form, subsample(cells, 50)
    if form.decimal and form.binding:
        return form.decimal
    usual = form.decimal if form.separator == source.separator else None
    shown = detect_decimal(sample) or detect_decimal(subsample(cells, 5000)) or source.decimal
    if not shown and source.separator == ";" and usual != ",":
        shown = guess_decimal(subsample(cells, 5000))
    return shown or usual or "."


def date_parser(
    source: Source, index: int, cells: Cells, usual: bool | None = None, name: str = ""
) -> Dates:
    form, markers = source.form, source.form.markers(name or source.names[index])
    if form.day_first is not None and form.binding:
        return Dates(markers, form.day_first)
    shown = None if isinstance(cells, np.ndarray) else detect_day_first(cells)
    orders = (order for order in (shown, usual, form.day_first) if order is not None)
    return Dates(markers, next(orders, None))


def warn_if_ambiguous(source: Source, name: str, parser: Parser, cells: Sequence[str]) -> None:
    """`1,234` and `1.234` are ambiguous, unless the file's separator implies the decimal sign."""
    signs = {";": ",.", "\t": ",", "|": ",", " ": ","}.get(source.separator or "", "")
    form = source.form
    if form.decimal == ",":  # The new rows may be written as the training file was, or not.
        signs = ",."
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
