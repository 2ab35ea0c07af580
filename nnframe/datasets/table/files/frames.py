"""Tables in memory: data frames, dicts of columns, lists of rows and arrays."""

import contextlib
import itertools
import numbers
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnframe.datasets.table.cells.words import Cells, is_fraction, name_key, to_text
from nnframe.datasets.table.files.layout import BLOCK_ROWS, column_names
from nnframe.datasets.table.files.source import Block, Format, Source, check_width
from nnframe.errors import NNFrameError, brief

NAME = "The table"
MAX_DEPTH, MAX_KEY = 32, 200
CATEGORY = "category", "as declared"


class IntegersAsText(list[str]):
    """Integers as text, since some are missing. As labels they are integers again."""

    dtype = np.dtype(np.int64)


class FloatsAsText(list[str]):
    """Floats as text, since words stand among them."""


class NestedAsText(list[str]):
    """Lists, each as one text."""


def from_memory(rows: Any, form: Format, known: Sequence[str], name: str = NAME) -> Source:
    labels, columns = columns_of(rows, known, name)
    check_width(name, len(columns))
    if len(lengths := sorted(set(map(len, columns)))) != 1:
        raise NNFrameError(f"{name} needs columns, all of one length; it has lengths {lengths}.")
    declared = {i: CATEGORY for i, column in enumerate(columns) if is_coded_category(column)}
    columns = [getattr(column, "iloc", column) for column in columns]
    pieces = (
        [column[start : start + BLOCK_ROWS] for column in columns]
        for start in range(0, lengths[0] or 1, BLOCK_ROWS)
    )
    source = from_pieces(name, labels, pieces, form, lengths[0])
    source.kinds |= declared
    return source


def columns_of(
    rows: Any, known: Sequence[str] = (), name: str = NAME
) -> tuple[list[Any], list[Any]]:
    """The labels of the columns, and each as something that can be sliced."""
    # The type is asked, since pandas gives each column as an attribute.
    if hasattr(type(rows), "collect_schema") and hasattr(type(rows), "collect"):  # A LazyFrame
        rows = rows.collect()
    if hasattr(type(rows), "column_names"):  # Arrow
        return rows.column_names, rows.columns
    if hasattr(type(rows), "get_columns"):  # polars
        return rows.columns, rows.get_columns()
    if isinstance(rows, Mapping) and _is_one_row(rows, known):
        rows = [rows]
    if isinstance(rows, list) and rows and all(isinstance(row, Mapping) for row in rows):
        rows = [flattened(row, name) for row in rows]
        labels = list(dict.fromkeys(itertools.chain.from_iterable(rows)))
        check_width(name, len(labels))
        return labels, [_Values(rows, label) for label in labels]
    if hasattr(rows, "items"):  # pandas, or a dict
        items = list(rows.items())
        mappings = (values for _, values in items if isinstance(values, Mapping))
        index = dict.fromkeys(itertools.chain.from_iterable(mappings))
        return [label for label, _ in items], [_as_column(values, index) for _, values in items]
    array = _array(rows)
    if array.dtype.names and array.ndim == 1:
        return list(array.dtype.names), [array[label] for label in array.dtype.names]
    if array.ndim != 2:
        raise NNFrameError(
            f"{NAME} must be a path, a data frame, a dict of columns or a dense 2-D array; got a "
            f"{type(rows).__name__} of shape {array.shape}. Reshape your data: one row is [[1, 2]]."
        )
    return list(range(array.shape[1])), list(array.T)


def _is_one_row(row: Mapping, known: Sequence[str]) -> bool:
    """The values that are wanted tell it. A row's others may be anything."""
    wanted = set(map(name_key, known))
    if not any(map(_is_cell, row.values())) and wanted & set(map(name_key, map(str, row))):
        return False
    cells = {name_key(str(label)): value for label, value in flattened(row, NAME).items()}
    return all(map(_is_cell, [cells[label] for label in wanted & cells.keys()] or row.values()))


def _is_cell(value: Any) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)


def _as_column(values: Any, index: Iterable[Any]) -> Any:
    if isinstance(values, Mapping):  # pandas' to_dict gives each value under its row's label.
        return list(map(values.get, index))
    return values if hasattr(values, "__getitem__") and not np.isscalar(values) else [values]


@dataclass
class _Values:
    """A column of a list of rows, made as it is sliced, since the rows may be sparse."""

    rows: list[Mapping]
    label: Any

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice) -> list[Any]:
        return [row.get(self.label) for row in self.rows[part]]


def flattened(row: Mapping, where: str, depth: int = 1) -> Mapping:
    """Turns `{"user": {"age": 7}}` into `{"user.age": 7}`."""
    if dict not in set(map(type, row.values())):
        return row
    if depth == MAX_DEPTH:
        raise NNFrameError(f"{where}: a row is nested deeper than the limit of {MAX_DEPTH} levels.")
    cells: dict[Any, Any] = {}
    for label, value in row.items():
        inner = {label: value}
        if type(value) is dict:
            if len(str(label)) > MAX_KEY:  # It would be repeated in each name below it.
                raise NNFrameError(
                    f"{where}: a key is longer than the limit of {MAX_KEY} characters."
                )
            below = flattened(value, where, depth + 1).items()
            inner = {sys.intern(f"{label}.{name}"): cell for name, cell in below}
        if twice := inner.keys() & cells.keys():
            raise NNFrameError(f"{where}: a row has {brief(twice.pop())} twice. Rename one.")
        cells |= inner
    return cells


def is_coded_category(column: Any) -> bool:
    """Numbers that pandas or Arrow holds as categories. Text needs no such declaration."""
    if hasattr(column, "to_pylist"):
        return hasattr(column.type, "index_type") and "int" in str(column.type.value_type)
    categories = getattr(getattr(column, "dtype", None), "categories", None)
    return getattr(getattr(categories, "dtype", None), "kind", "") in ("i", "u", "f")


def from_pieces(
    name: str, labels: list[Any], pieces: Iterator[list[Any]], form: Format, rows: int
) -> Source:
    """Each piece has some rows of every column. There is at least one."""

    def blocks() -> Iterator[Block]:
        start = 0
        for piece in pieces:
            columns = [_cells(name, *pair) for pair in zip(labels, piece, strict=True)]
            yield Block(columns, range(start, start := start + len(columns[0])))

    if not labels:
        raise NNFrameError(f"{name} has no columns.")
    names = column_names(name, list(map(to_text, labels)))
    header = names != [str(i) for i in range(len(names))]
    first = next(rest := blocks())
    source = Source(name, names, header, first, rest, form, expected_rows=rows, has_lines=False)
    for index, cells in enumerate(first.columns):
        if isinstance(cells, NestedAsText):
            source.kinds[index] = "ignored", "it holds lists"
    source.floats = [i for i, cells in enumerate(first.columns) if _holds_floats(cells)]
    return source


def _holds_floats(cells: Cells) -> bool:
    if isinstance(cells, np.ndarray):
        return cells.dtype.kind == "f"
    return isinstance(cells, FloatsAsText)


def _cells(name: str, label: Any, column: Any) -> Cells:
    array = column_array(column)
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
    numeric = numeric and not (bool in types and any(map(is_fraction, values)))  # A stray true.
    if numeric and (typed := np.array(values)).dtype != object:
        return typed
    if types - {int} == {float, type(None)} and any(v % 1 for v in values if type(v) is float):
        with contextlib.suppress(OverflowError):  # As text, 1.234 could be taken for thousands.
            return np.array(values, float)
    if types == {str}:
        return values
    texts = [to_text(None if value is np.ma.masked else value) for value in values]
    known = [value for value, text in zip(values, texts, strict=True) if text]
    if 2 * sum(type(value) in (list, tuple, np.ndarray) for value in known) > len(known):
        return NestedAsText(texts)
    if any(map(is_fraction, known)):
        return FloatsAsText(texts)
    whole = any(texts) and all(isinstance(value, numbers.Integral) for value in known)
    return IntegersAsText(texts) if whole else texts


def column_array(column: Any) -> np.ndarray:
    if isinstance(column, list | tuple):  # np.asarray would look into the cells.
        return np.fromiter(column, object, len(column))
    array = _from_arrow(column) if hasattr(column, "to_pylist") else _array(column)
    # Integers turn into floats where one is missing, and long ones would lose digits.
    if array.dtype == float and not isinstance(column, np.ndarray) and (abs(array) >= 2**53).any():
        exact = getattr(column, "to_pylist", None) or getattr(column, "to_list", array.tolist)
        return np.array(exact(), object)
    return array


def _from_arrow(column: Any) -> np.ndarray:
    if hasattr(column, "chunks"):
        column = column.combine_chunks()
    if getattr(column.type, "extension_name", "") == "arrow.uuid":
        return np.array(column.to_pylist(), object)
    if not hasattr(column, "dictionary"):
        return column.to_numpy(zero_copy_only=False)
    used = column.indices.dictionary_encode(null_encoding="encode")  # Of the row group's texts.
    labels = column.dictionary
    if str(labels.type) == "string_view":  # polars writes these, and pyarrow cannot take from them.
        labels = labels.cast("large_string")
    return np.array(labels.take(used.dictionary).to_pylist(), object)[used.indices]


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
