"""Reads with a fitted encoder: test rows from a table of their own, and the ids of scored rows."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.table.cells.words import key, missing_words
from nnframe.datasets.table.columns import Column, read_columns
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.files import open_table
from nnframe.datasets.table.files.source import Format
from nnframe.datasets.table.roles import Roles
from nnframe.datasets.table.target import LabelMatcher, row_weights, rows_with_target
from nnframe.datasets.targets import Classes, Values
from nnframe.errors import NNFrameError, warn


def add_test_rows(data: Data, encoder: TableEncoder, path: Any, weight: str | None) -> None:
    """Rows count alike unless this table has the column of weights too."""
    with open_table(path, encoder.format, encoder.names) as source:
        indices = encoder.locate(source)
        if absent := [name for name in encoder.targets if name not in indices]:
            raise NNFrameError(
                f"{source.name} lacks the target {absent[0]!r}, so it cannot be scored. "
                "Remove test_path, and give the file to `nnframe predict` after training."
            )
        if isinstance(data.target, Classes):
            matcher = LabelMatcher(data.target, missing_words(encoder.format.missing))
            labels = matcher.read(source.first.columns[indices[encoder.targets[0]]])
            if matcher.unknown and (labels < 0).all():
                raise NNFrameError(
                    f"{matcher.mismatch(source.name, matcher.unknown)} Spell them alike in both."
                )
        weights = read_columns(source, {indices[weight]: "number"}) if weight in indices else {}
    unscaled = Values(encoder.targets) if isinstance(data.target, Values) else data.target
    xs, _, ys = zip(*encoder.chunks(path, unscaled), strict=True)
    x, y = np.concatenate(xs), np.concatenate(ys)
    kept = rows_with_target(source.name, encoder.targets, y)
    if data.weights is not None:
        more = [row_weights(column, kept) for column in weights.values()] or [np.ones(len(kept))]
        data.weights = np.concatenate([data.weights, *more])
    assert data.row_numbers is not None
    data.row_numbers = np.concatenate([data.row_numbers, kept])
    data.splitter.given_test = len(kept)
    data.plan = data.splitter.plan()
    data.x, data.y = np.concatenate([data.x, x[kept]]), np.concatenate([data.y, y[kept]])


class SplitColumns(NamedTuple):
    """The groups and the last time in the training table, by the name of their column."""

    groups: dict[str, set[str]]
    last_time: dict[str, float]

    @classmethod
    def of(cls, columns: dict[int, Column], roles: Roles) -> "SplitColumns":
        found = cls({}, {})
        if roles.group is not None:
            found.groups[columns[roles.group].name] = set(map(key, columns[roles.group].texts))
        if roles.time is not None:
            found.last_time[columns[roles.time].name] = np.nanmax(columns[roles.time].values)
        return found

    def warn_of_overlap(self, encoder: TableEncoder, test_path: Any) -> None:
        """A test table is taken as it is, so it may break the promise of the split."""
        if not (self.groups or self.last_time):
            return
        with open_table(test_path, encoder.format, encoder.names) as source:
            indices = encoder.locate(source)
            kinds = dict.fromkeys(self.last_time) | dict.fromkeys(self.groups, "category")
            columns = read_columns(
                source, {indices[n]: k for n, k in kinds.items() if n in indices}
            )
        problems = []
        for name, groups in self.groups.items():
            if name in indices and groups & set(map(key, columns[indices[name]].texts)):
                problems.append(f"shares groups of {name!r} with the training table")
        for name, last in self.last_time.items():
            column = columns.get(indices.get(name, -1))
            if column and column.parser and (column.values < last).any():
                problems.append(f"has rows whose {name!r} is before the training table's last")
        if problems:
            warn(
                f"{source.name} {', and '.join(problems)}, so the test score may be too good. "
                "Remove those rows, or remove test_path."
            )


@dataclass
class IdReader:
    """Rereads the id columns. The first `count` rows are in `table`, the rest in `test_path`."""

    encoder: TableEncoder
    table: tuple[Any, Format, Sequence[str]]  # The arguments that opened it.
    test_path: Any
    row_numbers: np.ndarray
    count: int

    def __call__(self, rows: np.ndarray) -> dict[str, list[str]]:
        own, given = rows[rows < self.count], rows[rows >= self.count]
        test_table = self.test_path, self.encoder.format, self.encoder.names
        first, second = self._read(self.table, own), self._read(test_table, given)
        return {name: first[name] + second[name] for name in self.encoder.ids}

    def _read(self, table: tuple[Any, ...], rows: np.ndarray) -> dict[str, list[str]]:
        """Cells are empty where the table lacks the column, or is a pipe and cannot be reread."""
        ids: dict[str, list[str]] = {name: [] for name in self.encoder.ids}
        is_pipe = isinstance(table[0], os.PathLike) and not os.path.isfile(table[0])
        if len(rows) and not is_pipe:
            with open_table(*table) as source:
                indices, numbers = self.encoder.locate(source), self.row_numbers[rows]
                for block in source.blocks():
                    wanted = numbers[(numbers >= 0) & (numbers < len(block.lines))].tolist()
                    for name, cells in self.encoder.id_cells(block, indices).items():
                        ids[name] += [cells[i] for i in wanted]
                    numbers = numbers - len(block.lines)
        return {name: cells or [""] * len(rows) for name, cells in ids.items()}
