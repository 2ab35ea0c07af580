"""The columns that a split by group or by time goes by."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from nnframe.datasets.table.cells.words import key, missing_words
from nnframe.datasets.table.columns import Column, read_columns
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.files import open_table
from nnframe.datasets.table.roles import Roles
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


class Seen(NamedTuple):
    """The groups and the last time of the training table, by the name of their column."""

    groups: dict[str, set[str]]
    last_time: dict[str, float]

    @classmethod
    def of(cls, columns: dict[int, Column], roles: Roles) -> "Seen":
        seen = cls({}, {})
        if roles.group is not None:
            seen.groups[columns[roles.group].name] = set(map(key, columns[roles.group].texts))
        if roles.time is not None:
            seen.last_time[columns[roles.time].name] = np.nanmax(columns[roles.time].values)
        return seen

    def warn_of_overlap(self, encoder: TableEncoder, test_path: Any) -> None:
        """A test table is taken as it is, so it may break the promise of the split."""
        if not (self.groups or self.last_time):
            return
        with open_table(test_path, encoder.format, encoder.names) as source:
            places = encoder.locate(source)
            kinds = dict.fromkeys(self.last_time) | dict.fromkeys(self.groups, "category")
            columns = read_columns(source, {places[n]: k for n, k in kinds.items() if n in places})
        problems = []
        for name, groups in self.groups.items():
            if name in places and groups & set(map(key, columns[places[name]].texts)):
                problems.append(f"shares groups of {name!r} with the training table")
        for name, last in self.last_time.items():
            column = columns.get(places.get(name, -1))
            if column and column.parser and (column.values < last).any():
                problems.append(f"has rows whose {name!r} is before the training table's last")
        if problems:
            warnings.warn(
                f"{source.name} {', and '.join(problems)}, so the test score may be too good. "
                "Remove those rows, or remove test_path.",
                stacklevel=2,
            )


def _if_varied(column: Column, values: np.ndarray) -> np.ndarray:
    if values.min() == values.max():
        raise NNFrameError(
            f"{column.source.name}: column {column.name!r} has one value only, so it cannot divide "
            "the rows. Split by another column."
        )
    return values
