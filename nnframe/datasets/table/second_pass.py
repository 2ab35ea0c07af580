"""Reads with a fitted encoder: test rows from a table of their own, and cells of scored rows."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnframe.backends.cache import cache
from nnframe.datasets.data import Data
from nnframe.datasets.scaling import check_positive
from nnframe.datasets.table.cells.spans import Spans
from nnframe.datasets.table.cells.words import Cells, as_text, key, missing_words
from nnframe.datasets.table.columns import Column, read_columns
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.files import open_table
from nnframe.datasets.table.files.source import Format
from nnframe.datasets.table.snapshot import Snapshot
from nnframe.datasets.table.target import LabelMatcher, row_weights, rows_with_target
from nnframe.datasets.targets import (
    Classes,
    LogValues,
    Target,
    Values,
    has_target,
    joined_target,
    y_of,
)
from nnframe.errors import NNFrameError, warn


def reread(encoder: TableEncoder, path: Any, target: Target, rows: np.ndarray) -> np.ndarray:
    """The inputs of some rows of a table, which are given in order."""
    x, start, filled = cache.zeros((len(rows), encoder.width()), encoder.dtype), 0, 0
    for chunk in encoder.chunks(path, target, training=True):
        wanted = _within(rows, start, len(chunk.x))
        x[filled : filled + len(wanted)] = chunk.x[wanted]
        start, filled = start + len(chunk.x), filled + len(wanted)
    return x


def _within(rows: np.ndarray, start: int, count: int) -> np.ndarray:
    """Those of some sorted rows that lie in a block, numbered from its start."""
    return rows[slice(*np.searchsorted(rows, [start, start + count]))] - start


def add_test_rows(
    data: Data, encoder: TableEncoder, path: Any, weight: str | None, whole_rows: bool
) -> None:
    """Rows count alike unless this table has the column of weights too."""
    with open_table(path, encoder.format, encoder.names) as source:
        indices = encoder.locate(source)
        if absent := [name for name in encoder.targets if name not in indices]:
            raise NNFrameError(
                f"{source.name} lacks the target {absent[0]!r}, so it cannot be scored. "
                "Remove test_path, and give the file to `nnframe predict` after training."
            )
        unscaled = dict(data.target.named_parts())
        for name, part in unscaled.items():
            if isinstance(part, Values):
                unscaled[name] = Values(part.names)
                continue
            assert isinstance(part, Classes)
            column = name or encoder.targets[0]
            matcher = LabelMatcher(part, missing_words(encoder.format.markers(column)))
            labels = matcher.read(source.first.columns[indices[column]])
            if matcher.unknown and (labels < 0).all():
                problem = matcher.mismatch(source.name, matcher.unknown)
                raise NNFrameError(f"{problem} Spell them alike in both.")
        weights = read_columns(source, {indices[weight]: "number"}) if weight in indices else {}
    xs, ys = [data.x], []
    for x, _, y, *_ in encoder.chunks(path, joined_target(unscaled), training=True):
        assert y is not None
        xs.append(cache.keep(x[has_target(y, whole_rows)]))
        ys.append(y)
    y = np.concatenate(ys)
    kept = rows_with_target(source.name, encoder.targets, y, whole_rows)
    for name, part in data.target.named_parts().items():
        if isinstance(part, LogValues):
            check_positive(y_of(y, name), lambda row: f"{source.name}, row {row}", "a target")
    if data.weights is not None:
        more = [row_weights(column, kept) for column in weights.values()] or [np.ones(len(kept))]
        data.weights = cache.concatenate([data.weights, *more])
    assert data.row_numbers is not None
    data.row_numbers = cache.concatenate([data.row_numbers, kept])
    data.splitter.given_test = len(kept)
    data.plan = data.splitter.plan()
    data.x, data.y = cache.concatenate(xs), np.concatenate([data.y, y[kept]])


def warn_of_overlap(
    encoder: TableEncoder, path: Any, group: Column | None, time: Column | None
) -> None:
    """Compares a test table, which is taken as it is, with the columns that split the other."""
    kinds = {column.name: kind for column, kind in ((group, "category"), (time, None)) if column}
    if not kinds:
        return
    with open_table(path, encoder.format, encoder.names) as source:
        indices = encoder.locate(source)
        columns = read_columns(source, {indices[n]: k for n, k in kinds.items() if n in indices})
    theirs = {name: columns[indices[name]] for name in kinds if name in indices}
    problems = []
    if group and group.name in theirs:
        groups = set(map(key, theirs[group.name].texts))
        if groups.intersection(map(key, group.texts)):
            problems.append(f"shares groups of {group.name!r} with the training table")
    if time and time.name in theirs:
        times = theirs[time.name]
        if times.parser and (times.values < np.nanmax(time.values)).any():
            problems.append(f"has rows whose {time.name!r} is before the training table's last")
    if problems:
        warn(
            f"{source.name} {', and '.join(problems)}, so the test score may be too good. "
            "Remove those rows, or remove test_path."
        )


@dataclass
class CellReader:
    """Rereads some cells. The first `count` rows are in `table`, the rest in `test_path`."""

    encoder: TableEncoder
    table: tuple[Any, Format, Sequence[str]]  # These arguments opened it.
    test_path: Any
    row_numbers: np.ndarray
    count: int
    snapshot: Snapshot

    def ids(self, rows: np.ndarray) -> dict[str, list[str]]:
        return self(rows, self.encoder.returned)

    def __call__(self, rows: np.ndarray, names: list[str]) -> dict[str, list[str]]:
        self.snapshot.check()
        own, given = rows[rows < self.count], rows[rows >= self.count]
        test_table = self.test_path, self.encoder.format, self.encoder.names
        first, second = self._read(self.table, own, names), self._read(test_table, given, names)
        return {name: first[name] + second[name] for name in names}

    def _read(
        self, table: tuple[Any, ...], rows: np.ndarray, names: list[str]
    ) -> dict[str, list[str]]:
        """Cells are empty where the table lacks the column, or is a pipe and cannot be reread."""
        found: dict[str, list[str]] = {name: [] for name in names}
        is_pipe = isinstance(table[0], os.PathLike) and not (
            os.path.isfile(table[0]) or os.path.isdir(table[0])
        )
        if len(rows) and not is_pipe:
            with open_table(*table) as source:
                indices, numbers = self.encoder.locate(source), self.row_numbers[rows]
                start = 0
                for block in source.blocks():
                    wanted = _within(numbers, start, len(block.lines))
                    for name in indices.keys() & names:
                        found[name] += _picked(block.columns[indices[name]], wanted)
                    start += len(block.lines)
        return {name: cells or [""] * len(rows) for name, cells in found.items()}


def _picked(cells: Cells, rows: np.ndarray) -> list[str]:
    picked = cells[rows] if isinstance(cells, Spans | np.ndarray) else [cells[i] for i in rows]
    return list(map(str.strip, as_text(picked)))
