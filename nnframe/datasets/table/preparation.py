"""The steps from a `Table`'s settings to its `Data`."""

import dataclasses
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.splits import Splitter
from nnframe.datasets.table import audits, inheritance, splitting, target, weights
from nnframe.datasets.table.cells.numbers import Numbers
from nnframe.datasets.table.columns import read_columns
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.features import Category, Code, Date, Feature, Number
from nnframe.datasets.table.files import open_table
from nnframe.datasets.table.ids import IdReader
from nnframe.datasets.table.roles import Roles, listed
from nnframe.datasets.table.second_table import add_test_rows
from nnframe.datasets.table.summary import log_summary
from nnframe.datasets.table.understanding import Verdict, has_id_name, understand
from nnframe.datasets.targets import Classes, Target, Values
from nnframe.errors import NNFrameError

if TYPE_CHECKING:
    from nnframe.datasets.table.dataset import Table

CACHED_VALUES = 2**15  # Worked on this many at a time, temporaries stay in the cache.
PLACES = {Code: 0, Number: 1, Date: 2}


class Part(NamedTuple):
    """One column, in the form that takes less memory: encoded, or as the feature takes it."""

    feature: Feature
    held: np.ndarray
    sample: np.ndarray  # Its floats or codes in the rows that are audited.
    useful: bool

    def fill(self, rows: slice, out: np.ndarray) -> None:
        if self.held.ndim == 1:
            self.feature.encode(self.held[rows], out)
        else:
            out[...] = self.held[rows]


class Preparation:
    """Reads the table when it is made. The rows that have a target, `kept`, are the data's rows."""

    def __init__(self, table: "Table") -> None:
        self.table, self.dtype = table, table.backend._work_dtype
        self.known = list(map(str, [*listed(table.target), *listed(table.drop), *table.columns]))
        with open_table(table.path, table._format(), self.known) as self.source:
            self.roles = Roles.of(table, self.source)
            self.columns = read_columns(self.source, self._readings())
        self.targets = [self.source.names[place] for place in self.roles.targets]
        if not len(self.columns[self.roles.targets[0]].values):
            raise NNFrameError(f"{self.source.name} has a header, but no rows. Check the file.")

    def run(self, hint: str | None) -> Data:
        table, weight = self.table, self.roles.weight
        y, classes, why = self._read_target(hint)
        self.count, self.kept = len(y), target.rows_with_target(self.source.name, self.targets, y)
        y = y[self.kept]
        for place in self.roles.targets:
            self.columns[place].release()
        by_row = None if weight is None else weights.row_weights(self.columns[weight], self.kept)

        splitter = self._splitter(len(y), y if classes else None)
        plan = splitter.plan()
        train = np.sort(plan.rows["train"])
        seen = splitting.Seen.of(self.columns, self.roles) if table.test_path is not None else None
        goal: Target = classes or target.fit_values(self.targets, y[train])
        audited = audits.some_of(train)
        described, parts = self._understand(train, audited, why)
        log_summary(self.source, self.count, described, goal)

        parts = self._useful(parts, described)
        if table.embed:  # A model names these inputs by place, which another split must not shift.
            parts.sort(key=lambda part: PLACES.get(type(part.feature), len(PLACES)))
        self._audit(parts, y[audited] if classes else y[audited, 0], scored=len(train) < len(y))
        encoder = self._encoder([part.feature for part in parts], described)
        if table._inherited and isinstance(saved := table._inherited[0], TableEncoder):
            encoder = inheritance.with_features(encoder, saved, self.source)
            goal, y = inheritance.with_target(goal, y, table._inherited[1])
            x = np.concatenate([chunk.x for chunk in encoder.chunks(table.path, goal)])[self.kept]
        else:
            x = _joined(parts, encoder)
        data = Data(x, y, encoder, goal, splitter, plan, by_row, row_numbers=self.kept)
        data.columns = described
        del parts

        if table.test_path is not None:
            name = None if weight is None else self.source.names[weight]
            add_test_rows(data, encoder, table.test_path, name)
            assert seen
            seen.warn_of_overlap(encoder, table.test_path)
        if isinstance(goal, Values):
            data.values, data.y = data.y, target.standardised(data.y, goal, self.dtype)
        if table.class_weights is not None:
            data.class_weights = weights.class_weights(table.class_weights, goal, y[train])
            data.balanced = table.class_weights == "balanced"
        data.cost_weights(train)  # It refuses weights that are all 0.
        if encoder.ids:
            assert data.row_numbers is not None
            first = table.path, table._format(), self.known
            data.read_ids = IdReader(encoder, first, table.test_path, data.row_numbers, len(y))
        audits.warn_of_repeats(data, train, self.merged[self.kept])
        return data

    def _task(self) -> str | None:
        """The task, if the settings give it."""
        if len(self.roles.targets) > 1:
            return "regression"
        kind = self.roles.kinds.get(self.roles.targets[0], "")
        return self.table.task or {"number": "regression", "category": "classification"}.get(kind)

    def _readings(self) -> dict[int, str | None]:
        """The columns to read, each with its kind if that is settled."""
        roles, source = self.roles, self.source
        kinds = {place: roles.kinds.get(place) for place in range(len(source.names))}
        kinds = {p: k for p, k in kinds.items() if k not in ("drop", "ignored", "id")}
        for place, kind in (roles.group, "category"), (roles.weight, "number"):
            if place is not None:
                kinds[place] = kind
        if roles.time is not None:
            kinds.setdefault(roles.time, None)
        return kinds | {p: target.reading_of(source, p, self._task()) for p in roles.targets}

    def _read_target(self, hint: str | None) -> tuple[np.ndarray, Classes | None, str]:
        columns = [self.columns[place] for place in self.roles.targets]
        task, why = self._task(), "as set"
        if task is None:
            task, why = target.infer_task(columns[0], hint)
        if task == "regression":
            return target.values_of(columns), None, f"{task}: {why}"
        return *target.classes_of(columns[0]), f"{task}: {why}"

    def _splitter(self, count: int, classes: np.ndarray | None) -> Splitter:
        by = {}
        if self.roles.group is not None:
            by["group"] = splitting.groups_of(self.columns[self.roles.group], self.kept)
        if self.roles.time is not None:
            by["time"] = splitting.times_of(self.columns[self.roles.time], self.kept)
        test_rows = None if self.table.test_path is None else 0
        return self.table._splitter(count, test_rows, classes, **by)

    def _understand(
        self, train: np.ndarray, audited: np.ndarray, why: str
    ) -> tuple[list[dict[str, str]], list[Part]]:
        """Each column is let go in turn, so the table is never in memory twice."""
        described, parts, learned = [], [], self.kept[train]
        self.merged = np.zeros(self.count, np.uint64)  # Tells apart rows that are encoded alike.
        for place, name in enumerate(self.source.names):
            kind, reason, feature, values = self._verdict(place, learned, why)
            described.append({"column": name, "kind": kind, "reason": reason})
            if feature and values is not None:
                if isinstance(feature, Category):
                    self.merged += audits.merged_labels(feature, values, self.columns[place].values)
                values = values if len(self.kept) == self.count else values[self.kept]
                held = self._smaller(feature, values)
                parts.append(Part(feature, held, values[audited], kind != "ignored"))
            if place in self.columns:
                self.columns[place].release()
        return described, parts

    def _audit(self, parts: list[Part], y: np.ndarray, scored: bool) -> None:
        sample, roles = {part.feature: part.sample for part in parts}, self.roles
        time = None if roles.time is None else self.source.names[roles.time]
        audits.warn_of_leaks(sample, y, self.targets[0], time)
        if scored and self.table.split in ("random", "stratified") and self.table.test_path is None:
            audits.warn_of_series(sample, y, self.targets[0])

    def _verdict(self, place: int, learned: np.ndarray, why: str) -> Verdict:
        kind = self.roles.kinds.get(place)
        if place in self.roles.targets:
            return Verdict("target", why)
        if place == self.roles.weight:
            return Verdict("weight", "as set")
        if place == self.roles.group:
            return Verdict("id", "the groups of the split")
        if kind == "drop":
            return Verdict("id" if has_id_name(self.source.names[place]) else "ignored", "dropped")
        if kind in ("id", "ignored"):
            return Verdict(kind, "as set")
        return understand(self.columns[place], learned, self.table.embed)

    def _smaller(self, feature: Feature, values: np.ndarray) -> np.ndarray:
        if feature.width() * self.dtype.itemsize >= values.itemsize:
            return values
        x = np.zeros((len(values), feature.width()), self.dtype)
        for start in range(0, len(x), CACHED_VALUES):
            feature.encode(values[start : start + CACHED_VALUES], x[start : start + CACHED_VALUES])
        return x

    def _useful(self, parts: list[Part], described: list[dict[str, str]]) -> list[Part]:
        if not parts:
            reasons = "; ".join(f"{row['column']!r}: {row['reason']}" for row in described[:10])
            raise NNFrameError(
                f"{self.source.name} has no column to learn from ({reasons}). Give one a kind "
                "under columns, or set separator if the file was misread."
            )
        if not (useful := [part for part in parts if part.useful]):
            warnings.warn(f"{self.source.name}: no column varies in training.", stacklevel=2)
        return useful or parts

    def _encoder(self, features: list[Feature], described: list[dict[str, str]]) -> TableEncoder:
        parsers = [column.parser for column in self.columns.values()]
        commas = any(isinstance(parser, Numbers) and parser.decimal == "," for parser in parsers)
        form = dataclasses.replace(
            self.source.form,
            separator=self.source.separator,
            header=self.source.header,
            skip_rows=None,
            decimal="," if commas else ".",
            binding=False,
        )
        ids = [row["column"] for row in described if row["kind"] == "id"]
        return TableEncoder(features, self.source.names, self.targets, ids, form, self.dtype.name)  # type: ignore[arg-type]


def _joined(parts: list[Part], encoder: TableEncoder) -> np.ndarray:
    x = encoder.empty(len(parts[0].held))
    step = max(32 * CACHED_VALUES // x.shape[1], 256)

    def fill(start: int) -> None:
        rows = slice(start, start + step)
        for part in parts:
            part.fill(rows, x[rows, encoder.slices[part.feature.column]])

    with ThreadPoolExecutor(2) as pool:  # Much of the time goes into the system's fresh pages.
        list(pool.map(fill, range(0, len(x), step)))
    return x
