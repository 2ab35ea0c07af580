"""Tables that another library reads or holds: data frames, arrays, Parquet files and workbooks."""

import contextlib
import itertools
import numbers
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import IO, Any

import numpy as np

from nnframe.datasets.table.cells.words import Cells, name_key, to_text
from nnframe.datasets.table.files.layout import column_names, find_layout, to_block, without_totals
from nnframe.datasets.table.files.source import Block, Format, Source, check_expansion, check_width
from nnframe.errors import NNFrameError, SettingError, require, suggest

BLOCK_ROWS = 8192
NAME = "The table"
MAX_SHEET_CELLS = 50_000_000


class IntegersAsText(list[str]):
    """Integers as text, since some are missing. As labels they are integers again."""

    dtype = np.dtype(np.int64)


def from_memory(rows: Any, form: Format) -> Source:
    labels, columns = columns_of(rows)
    check_width(NAME, len(columns))
    if len(lengths := sorted(set(map(len, columns)))) != 1:
        raise NNFrameError(f"{NAME} needs columns, all of one length; it has lengths {lengths}.")
    declared = [i for i, c in enumerate(columns) if is_coded_category(c)]
    columns = [getattr(column, "iloc", column) for column in columns]
    pieces = (
        [column[start : start + BLOCK_ROWS] for column in columns]
        for start in range(0, lengths[0] or 1, BLOCK_ROWS)
    )
    return replace(_source(NAME, labels, pieces, form, lengths[0]), categories=declared)


def from_parquet(file: IO[bytes], name: str, form: Format) -> Source:
    parquet = require("pyarrow.parquet", "pyarrow", f"Reading {name}")
    with reader_errors(name):
        table = parquet.ParquetFile(file)
        about, schema = table.metadata, table.schema_arrow
        check_width(name, about.num_columns)
        # As dictionaries, texts that repeat are unpacked once.
        texts = [field.name for field in schema if str(field.type).endswith("string")]
        streamed = {"buffer_size": 2**16, "pre_buffer": False}  # Else it holds whole row groups.
        table = parquet.ParquetFile(file, metadata=about, read_dictionary=texts, **streamed)
        labels = [label for label in schema.names if not label.startswith("__index_level_")]
        # Runs of one value take no room in the file, so count a byte for each cell too.
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        check_expansion(name, file.seek(0, 2), max(size, about.num_rows * about.num_columns))

    def pieces() -> Iterator[list[Any]]:
        wanted = set(labels)
        with reader_errors(name):
            batches = table.iter_batches(BLOCK_ROWS) if about.num_rows else [schema.empty_table()]
            for batch in batches:
                pairs = zip(schema.names, batch.columns, strict=True)
                yield [_from_arrow(column) for label, column in pairs if label in wanted]

    return _source(name, labels, pieces(), form, about.num_rows)


def _from_arrow(column: Any) -> np.ndarray:
    if not hasattr(column, "dictionary"):
        return column.to_numpy(zero_copy_only=False)
    used = column.indices.dictionary_encode(null_encoding="encode")  # Of the row group's texts.
    return np.array(column.dictionary.take(used.dictionary).to_pylist(), object)[used.indices]


@contextlib.contextmanager
def reader_errors(name: str) -> Iterator[None]:
    """Turns whatever another library's reader raises into one message."""
    try:
        yield
    except (NNFrameError, KeyboardInterrupt, GeneratorExit, SystemExit):
        raise
    except BaseException as error:  # A panic in Rust is not an Exception.
        raise NNFrameError(
            f"{name}: the file is damaged, or is not a table ({error}). Save it again, or as CSV."
        ) from error


def columns_of(rows: Any) -> tuple[list[Any], list[Any]]:
    """The labels of the columns, and each as something that can be sliced."""
    if hasattr(rows, "column_names"):  # Arrow
        return rows.column_names, rows.columns
    if hasattr(rows, "get_columns"):  # polars
        return rows.columns, rows.get_columns()
    if isinstance(rows, list) and rows and all(isinstance(row, Mapping) for row in rows):
        labels = dict.fromkeys(itertools.chain.from_iterable(rows))
        rows = {label: [row.get(label) for row in rows] for label in labels}
    if hasattr(rows, "items"):  # pandas, or a dict, whose values may be those of one row.
        items = list(rows.items())
        single = all(isinstance(v, str) or not isinstance(v, Iterable) for _, v in items)
        columns = [v if hasattr(v, "__getitem__") and not single else [v] for _, v in items]
        return [label for label, _ in items], [[v] if np.isscalar(v) else v for v in columns]
    array = _array(rows)
    if array.dtype.names and array.ndim == 1:
        return list(array.dtype.names), [array[label] for label in array.dtype.names]
    if array.ndim != 2:
        raise NNFrameError(
            f"{NAME} must be a path, a data frame, a dict of columns or a dense 2-D array; got a "
            f"{type(rows).__name__} of shape {array.shape}. Reshape your data: one row is [[1, 2]]."
        )
    return list(range(array.shape[1])), list(array.T)


def is_coded_category(column: Any) -> bool:
    """Numbers that pandas holds as categories. Text needs no such declaration."""
    categories = getattr(getattr(column, "dtype", None), "categories", None)
    return getattr(getattr(categories, "dtype", None), "kind", "") in ("i", "u", "f")


def _source(
    name: str, labels: list[Any], pieces: Iterator[list[Any]], form: Format, rows: int
) -> Source:
    def blocks() -> Iterator[Block]:
        start = 0
        for piece in pieces:
            columns = [_cells(name, *pair) for pair in zip(labels, piece, strict=True)]
            yield Block(columns, range(start, start := start + len(columns[0])))

    if not labels:
        raise NNFrameError(f"{name} has no columns.")
    names = column_names(name, list(map(to_text, labels)))
    header = names != [str(i) for i in range(len(names))]
    rest = blocks()
    return Source(name, names, header, next(rest), rest, form, expected_rows=rows, has_lines=False)


def _cells(name: str, label: Any, column: Any) -> Cells:
    array = _array(column)
    if array.ndim != 1 or array.dtype.kind == "c":
        raise NNFrameError(
            f"{name}: column {label!r} must hold a real number or a text in each row."
        )
    if isinstance(array, np.ma.MaskedArray):
        array = _unmasked(array)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "m":
        return array / np.timedelta64(1, "s")
    if array.dtype.kind == "M":
        return [cell.removeprefix("NaT") for cell in array.astype("M8[us]").astype(str).tolist()]
    values = array.tolist()
    types = set(map(type, values))
    numeric = types and all(issubclass(kind, numbers.Real | np.bool_) for kind in types)
    if numeric and (typed := np.array(values)).dtype != object:
        return typed
    if types == {str}:
        return values
    texts = [to_text(None if value is np.ma.masked else value) for value in values]
    known = (value for value, text in zip(values, texts, strict=True) if text)
    whole = any(texts) and all(isinstance(value, numbers.Integral) for value in known)
    return IntegersAsText(texts) if whole else texts


def _array(values: Any) -> np.ndarray:
    """Unlike np.asarray, it keeps a mask."""
    if isinstance(values, list | tuple):
        masked = any(isinstance(row, np.ma.MaskedArray) and row.ndim for row in values)
        return np.ma.masked_array(values, dtype=object) if masked else np.asarray(values, object)
    return values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)


def _unmasked(column: "np.ma.MaskedArray") -> np.ndarray:
    """A plain array, which holds its own kind of missing value wherever the mask is set."""
    if not np.ma.is_masked(column):
        return column.data
    if column.dtype.kind in "fmM":
        return column.filled(np.nan if column.dtype.kind == "f" else column.dtype.type("NaT"))
    return np.where(column.mask, np.array(None), column.data)


def from_workbook(file: IO[bytes], name: str, form: Format, known: Sequence[str]) -> Source:
    with reader_errors(name):
        if file.read(2) == b"PK":
            _check_archive(file, name)
        calamine = require("python_calamine", "python-calamine", f"Reading {name}")
        file.seek(0)
        sheet = _sheet(calamine.CalamineWorkbook.from_filelike(file), name, form, known)
        values = sheet.to_python()
    top = sheet.start[0] + 1 if values else 1
    lines = [top + i for i, row in enumerate(values) if any(str(cell).strip() for cell in row)]
    lines = [line for line in lines if line > (form.skip_rows or 0)]
    rows = [list(map(to_text, values[line - top])) for line in lines]
    names, header, start, notes = find_layout(name, rows, lines, form, known)
    pieces = (slice(i, i + BLOCK_ROWS) for i in range(start, max(len(rows), start + 1), BLOCK_ROWS))
    blocks = without_totals(name, (to_block(name, rows[i], lines[i], len(names)) for i in pieces))
    notes = [f"sheet {sheet.name!r}", *notes]
    return Source(name, names, header, next(blocks), blocks, form, notes)


def _sheet(book: Any, name: str, form: Format, known: Sequence[str]) -> Any:
    """The sheet that was asked for, else the first that names a known column, else the largest."""
    titles = book.sheet_names
    if str(form.sheet) in titles:
        return book.get_sheet_by_name(str(form.sheet))
    if form.sheet is not None and form.binding:
        if form.sheet in range(len(titles)):
            return book.get_sheet_by_index(form.sheet)
        hint = suggest(form.sheet, titles)
        raise SettingError(f"{name} has no sheet {form.sheet!r}. {hint}", ("sheet",))
    wanted = set(map(name_key, known))

    def preference(sheet: Any) -> tuple[int, int]:
        rows = sheet.to_python(nrows=20)
        named = any(name_key(c) in wanted for row in rows for c in row if c and isinstance(c, str))
        return named and sheet.width > 1, sheet.height * sheet.width

    return max(map(book.get_sheet_by_name, titles), key=preference)


def _check_archive(file: IO[bytes], name: str) -> None:
    import zipfile

    archive = zipfile.ZipFile(file)
    members = archive.infolist()
    if not any(m.filename.startswith("xl/") or m.filename == "content.xml" for m in members):
        raise NNFrameError(f"{name} is a zip archive, not a table. Unzip it first.")
    check_expansion(name, file.seek(0, 2), sum(member.file_size for member in members))
    # The reader allocates the rectangle around all cells, however few they are.
    for member in (m for m in members if m.filename.startswith("xl/worksheets/")):
        height, width, stream = 0, 0, archive.open(member)
        while text := stream.read(2**22):
            if places := re.findall(rb'c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>', text):
                letters, numbers = map(set, zip(*places, strict=True))
                width = max(width, *map(_column_number, letters))
                height = max(height, *map(int, numbers))
        if height * width > MAX_SHEET_CELLS:
            raise NNFrameError(
                f"{name}: a sheet spans {height:,} rows and {width:,} columns, and the limit is "
                f"{MAX_SHEET_CELLS:,} cells. Clear stray cells, or save the table as a CSV file."
            )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**i for i, letter in enumerate(reversed(letters)))
