"""The columns that a split by group or by time goes by."""

import numpy as np

from nnframe.datasets.table.cells.words import missing_words
from nnframe.datasets.table.columns import Column
from nnframe.datasets.table.understanding import merge_spellings
from nnframe.errors import NNFrameError


def groups_of(column: Column, rows: np.ndarray) -> np.ndarray:
    """A number for each row's group. The rows that have none make one group."""
    texts = list(column.texts)
    missing = missing_words(column.source.form.missing, texts)
    codes: dict[str, int] = {}
    names = merge_spellings(texts, np.zeros(len(texts)), missing)
    groups = np.array([codes.setdefault(name, len(codes)) for name in names])[column.values[rows]]
    return _if_varied(column, groups)


def times_of(column: Column, rows: np.ndarray) -> np.ndarray:
    if column.parser is None:
        raise NNFrameError(
            f"{column.source.name}: column {column.name!r} holds text, so it cannot order the "
            "rows in time. Split by a column of dates or numbers."
        )
    times = column.values[rows]
    if (blank := np.isnan(times)).any():
        raise NNFrameError(
            f"{column.where(rows[blank.argmax()])}: this row has no {column.name!r}, which the "
            "split by time needs. Fill the cell, or remove the row."
        )
    return _if_varied(column, times)


def _if_varied(column: Column, values: np.ndarray) -> np.ndarray:
    if values.min() == values.max():
        raise NNFrameError(
            f"{column.source.name}: column {column.name!r} has one value only, so it cannot divide "
            "the rows. Split by another column."
        )
    return values
