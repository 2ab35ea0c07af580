"""Reads CSV and other delimited files, and detects their compression, encoding and dialect."""

import codecs
import contextlib
import csv
import importlib
import io
import itertools
import logging
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import IO, Any, NamedTuple

import numpy as np

from nnframe.backends.memory import readable
from nnframe.datasets.table.cells.numbers import is_number
from nnframe.datasets.table.cells.spans import Spans
from nnframe.datasets.table.cells.words import name_key
from nnframe.datasets.table.files.layout import Row, find_layout, to_block, without_totals
from nnframe.datasets.table.files.scanner import MAX_CELL, scan
from nnframe.datasets.table.files.source import (
    SEPARATOR_NAMES,
    Block,
    Format,
    Source,
    check_expansion,
)
from nnframe.errors import NNFrameError

MAX_LINE = 2**22
PROGRESS_BYTES = 2**25
FIRST_CHARACTERS = 2**17
BLOCK_CHARACTERS = 2**20
ROOM_PER_COLUMN = 2000  # Each column has a cost for each block, so a wide table gets larger ones.
MARKUP = re.compile(r'\s*(\[\s*[{\[]|\{\s*"|<[!?]|<html|@relation)', re.IGNORECASE)
EXCEL_HINT = re.compile(r'"?sep=(.)"?')
SINGLE_QUOTED = re.compile(r"(?:^|[,;\t| ])'[^']*'(?=$|[,;\t| ])")
COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bz2", b"\xfd7zXZ": "lzma"}
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
CONTROLS = re.compile("[\x01-\x08\x0e-\x19]")

log = logging.getLogger("nnframe")


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# A file may be ASCII for megabytes before its first accent, or be joined from two files.
codecs.register_error("nnframe.windows-1252", _as_windows_1252)


class Text:
    """A text file in which every line ends in \\n. `count` is how many lines have been read."""

    def __init__(self, file: IO[bytes], name: str, form: Format, stack: contextlib.ExitStack):
        self.name, self.file, self.count = name, file, 0
        stream, self.size = _decompressed(file, name)
        codec, self.encoding = _encoding(stream.peek(2**16), form)
        errors = "nnframe.windows-1252" if codec == "utf-8" else "strict"
        self.text = stack.enter_context(io.TextIOWrapper(stream, codec, errors))
        self.bar: Any = None
        size = os.fstat(file.fileno()).st_size
        if size >= PROGRESS_BYTES and log.isEnabledFor(logging.INFO):
            from tqdm import tqdm

            log.info("Reading %s (%s).", name, readable(size))
            bar = tqdm(total=size, unit="B", unit_scale=True, leave=False, disable=None)
            self.bar = stack.enter_context(bar)

    def read(self, size: int) -> str:
        """Whole lines, of about `size` characters in all. Empty at the end of the file."""
        try:
            text = self.text.read(size)
            text += (end := self.text.readline(MAX_LINE))
        except (UnicodeError, OSError) as error:
            raise NNFrameError(
                f"{self.name} cannot be read as {self.encoding} text ({error}). "
                "Set encoding, or save it as UTF-8."
            ) from None
        if not self.count:
            text = text.lstrip("\ufeff")
            if len(CONTROLS.findall(text[:4096])) > 4 + len(text[:4096]) / 50:
                raise NNFrameError(
                    f"{self.name} is not text, Parquet or a workbook. Save it as a CSV file."
                )
        # Fixed-width exports pad with NUL, and DOS ends a file with Ctrl-Z.
        text = (text.replace("\0", "") if "\0" in text else text).rstrip("\x1a")
        if text and not text.endswith("\n"):
            text += "\n"
        data = np.frombuffer(text.encode(errors="replace"), np.uint8)
        self.count += int(np.count_nonzero(data == ord("\n")))  # text.count is much slower.
        if len(end) == MAX_LINE:
            raise NNFrameError(
                f"{self.name}:{self.count}: the line is longer than the limit of {MAX_LINE:,} "
                "characters. Is this a table?"
            )
        if self.bar is not None:
            self.bar.update(self.file.tell() - self.bar.n)
        return text


def _decompressed(file: Any, name: str) -> tuple[Any, int]:
    """The bytes, and how many. A compressed file is read twice, to refuse it early."""
    kind = next((k for magic, k in COMPRESSIONS.items() if file.peek(8).startswith(magic)), None)
    if kind is None:
        return file, os.fstat(file.fileno()).st_size
    module = importlib.import_module(kind)
    try:
        with module.open(file) as stream:
            while stream.read(2**20):
                check_expansion(name, file.tell(), stream.tell())
            size = stream.tell()
        file.seek(0)
    except (OSError, EOFError, zlib.error, getattr(module, "LZMAError", OSError)) as error:
        raise NNFrameError(
            f"{name}: the file is truncated or damaged ({error}). Fetch or save it again."
        ) from None
    return io.BufferedReader(module.open(file), 2**16), size


def _encoding(start: bytes, form: Format) -> tuple[str, str]:
    """The codec to read with, and the encoding's name."""
    marked = (name for mark, name in BYTE_ORDER_MARKS.items() if start.startswith(mark))
    name = (form.encoding if form.binding else None) or next(marked, None)
    even, odd = start[::2].count(0), start[1::2].count(0)
    if not name and abs(even - odd) > len(start) / 10:  # In UTF-16, ASCII has a zero byte.
        name = "utf-16-be" if even > odd else "utf-16-le"
    if name:
        return name, name
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return form.encoding or "utf-8", form.encoding or "windows-1252"
    return "utf-8", "utf-8"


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
    separator = SEPARATOR_NAMES.get(dialect.separator, repr(dialect.separator))
    notes = [text.encoding, f"{separator}-separated", *notes]
    expected = min(int(1.02 * text.size * len(lines) / sum(len(line) + 1 for line in lines)), 2**24)
    return Source(
        name, names, header, next(blocks), blocks, form, notes, dialect.separator, expected
    )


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


def _blocks(text: Text, dialect: Dialect, width: int, pool: Executor) -> Iterator[Block]:
    """Makes each block one step ahead of its use, so that `pool` has time to parse it."""
    decimals: set[str] = set()
    size = min(max(BLOCK_CHARACTERS, ROOM_PER_COLUMN * width), 2**23)
    while True:
        first_line = text.count + 1
        if not (block := text.read(size)):
            return
        if found := scan(block, dialect, width):
            grid, lines = found
            grid.read_ahead(pool, decimals)
            yield Block([Spans(grid, index) for index in range(width)], first_line + lines)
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


def sniff(lines: list[str], form: Format, known: Sequence[str]) -> Dialect:
    """The dialect that divides the first lines most evenly."""
    sample, size = [], 0
    for line in filter(str.strip, lines):
        sample.append(line[: 2**18])
        if (size := size + len(line)) > 2**18 or len(sample) == 200:
            break
    quote = form.quote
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
