"""The steps from a `Table`'s settings to its `Data`."""

import dataclasses
import logging
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.splits import Splitter
from nnframe.datasets.table import audits, target, weights
from nnframe.datasets.table.cells.numbers import Numbers
from nnframe.datasets.table.cells.words import missing_words
from nnframe.datasets.table.columns import Column, read_columns
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.files import open_table
from nnframe.datasets.table.roles import Roles, listed
from nnframe.datasets.table.understanding import Verdict, has_id_name, merge_spellings, understand
from nnframe.datasets.targets import Classes, Target, Values
from nnframe.errors import NNFrameError

if TYPE_CHECKING:
    from nnframe.datasets.table.dataset import Table

BLOCK_VALUES = 2**18
MAX_LOGGED_COLUMNS = 60

log = logging.getLogger("nnframe")


class Preparation:
    """Reads the table when it is made. `kept` rows, those with a target, become the data's rows."""

    def __init__(self, table: "Table") -> None:
        self.table = table
        known = [*listed(table.target), *listed(table.drop), *table.columns]
        with open_table(table.path, table._format(), list(map(str, known))) as self.source:
            self.roles = Roles.of(table, self.source)
            columns, self.lines = read_columns(self.source, self._readings())
        self.columns = {column.place: column for column in columns}
        self.target_names = [self.source.names[place] for place in self.roles.targets]
        if not len(self.lines):
            raise NNFrameError(f"{self.source.name} has no rows below its header. Check the file.")

    def run(self, hint: str | None) -> Data:
        y, classes, why = self._read_target(hint)
        self.kept = self._rows_with_target(y)
        y = y[self.kept]
        splitter = self._splitter(y if classes else None)
        rows = self.table._split(splitter, len(y), None if self.table.test_path is None else 0)
        train = rows["train"]
        goal: Target = classes or target.fit_values(self.target_names, y[train])
        weight = self.columns.get(self.roles.weight)  # type: ignore[arg-type]
        by_row = weights.row_weights(weight, self.lines, self.kept) if weight else None
        verdicts = self._verdicts(np.sort(self.kept[train]), why)
        encoder, values = self._encoder(verdicts)
        described = [
            {"column": name, "kind": verdict.kind, "reason": verdict.reason}
            for name, verdict in verdicts.items()
        ]
        del verdicts, weight
        self._log(described, classes)
        audits.warn_of_leaks(
            values, y if classes else y[:, 0], self.kept, train, self.target_names[0]
        )
        x = self._encode(encoder, values)
        if isinstance(goal, Values):
            y = ((y - goal.mean) / goal.scale).astype(x.dtype)
        data = Data(x, y, rows, encoder, goal, splitter, by_row, columns=described)
        if self.table.test_path is not None:
            self._add_test_table(data, encoder)
        self._weigh_classes(data)
        audits.warn_of_repeats(data)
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
            task, why = target.infer_task(columns[0], self.lines, hint)
        if task == "regression":
            return target.values_of(columns, self.lines), None, f"{task}: {why}"
        return *target.classes_of(columns[0]), f"{task}: {why}"

    def _rows_with_target(self, y: np.ndarray, name: str = "") -> np.ndarray:
        name, targets = name or self.source.name, ", ".join(map(repr, self.target_names))
        known = y >= 0 if y.ndim == 1 else ~np.isnan(y).any(axis=1)
        if not known.any():
            raise NNFrameError(f"{name}: no row has a target ({targets}). Check that column.")
        if count := len(y) - known.sum():
            warnings.warn(
                f"{name}: left out {count:,} of {len(y):,} rows, which have no target ({targets}).",
                stacklevel=2,
            )
        return np.flatnonzero(known)

    def _splitter(self, classes: np.ndarray | None) -> Splitter:
        splitter = Splitter(self.table._generator("splits"))
        if self.roles.group is not None:
            splitter.groups = self._groups(self.columns[self.roles.group])
        elif self.roles.time is not None:
            splitter.times = self._times(self.columns[self.roles.time])
        elif self.table.split == "stratified":
            splitter.classes = classes
        return splitter

    def _groups(self, column: Column) -> np.ndarray:
        texts = list(column.texts)
        missing = missing_words(self.source.form.missing, texts)
        codes: dict[str, int] = {}
        names = merge_spellings(texts, np.zeros(len(texts)), missing)
        return np.array([codes.setdefault(n, len(codes)) for n in names])[column.values[self.kept]]

    def _times(self, column: Column) -> np.ndarray:
        if column.parser is None:
            raise NNFrameError(
                f"{self.source.name}: column {column.name!r} holds text, so it cannot order the "
                "rows in time. Split by a column of dates or numbers."
            )
        times = column.values[self.kept]
        if (blank := np.isnan(times)).any():
            raise NNFrameError(
                f"{self.source.where(self.lines[self.kept[blank.argmax()]])}: this row has no "
                f"{column.name!r}, which the split by time needs. Fill the cell, or remove the row."
            )
        return times

    def _verdicts(self, train: np.ndarray, why: str) -> dict[str, Verdict]:
        roles, verdicts = self.roles, {}
        for place, name in enumerate(self.source.names):
            kind = roles.kinds.get(place)
            if place in roles.targets:
                verdict = Verdict("target", why)
            elif place == roles.weight:
                verdict = Verdict("weight", "as set")
            elif place == roles.group:
                verdict = Verdict("id", "the groups of the split")
            elif kind == "drop":
                verdict = Verdict("id" if has_id_name(name) else "ignored", "dropped")
            elif kind in ("id", "ignored"):
                verdict = Verdict(kind, "as set")
            else:
                verdict = understand(self.columns[place], train, self.table.embed)
            verdicts[name] = verdict
            if column := self.columns.get(place):
                column.release()
        return verdicts

    def _encoder(self, verdicts: dict[str, Verdict]) -> tuple[TableEncoder, dict[str, Any]]:
        """The encoder, and what each of its features takes."""
        usable = {name: v for name, v in verdicts.items() if v.feature}
        used = {name: v for name, v in usable.items() if v.kind != "ignored"}
        if not usable:
            reasons = "; ".join(f"{name!r}: {v.reason}" for name, v in list(verdicts.items())[:10])
            raise NNFrameError(
                f"{self.source.name} has no column to learn from ({reasons}). Give one a kind "
                "under columns, or set separator if the file was misread."
            )
        if not used:
            warnings.warn(f"{self.source.name}: no column varies.", stacklevel=2)
            used = usable
        parsers = [column.parser for column in self.columns.values()]
        commas = any(isinstance(p, Numbers) and p.decimal == "," for p in parsers)
        form = dataclasses.replace(
            self.source.form,
            separator=self.source.separator,
            header=self.source.header,
            skip_rows=None,
            decimal="," if commas else ".",
            binding=False,
        )
        encoder = TableEncoder(
            [verdict.feature for verdict in used.values() if verdict.feature],
            self.source.names,
            self.target_names,
            [name for name, verdict in verdicts.items() if verdict.kind == "id"],
            form,
            self.table.backend.work_dtype.name,  # type: ignore[arg-type]
        )
        return encoder, {name: verdict.values for name, verdict in used.items()}

    def _encode(self, encoder: TableEncoder, values: dict[str, np.ndarray]) -> np.ndarray:
        x = encoder.empty(len(self.kept))
        step = max(BLOCK_VALUES // x.shape[1], 256)
        for start in range(0, len(x), step):
            rows = self.kept[start : start + step]
            encoder.encode([column[rows] for column in values.values()], x[start : start + step])
        return x

    def _add_test_table(self, data: Data, encoder: TableEncoder) -> None:
        path = self.table.test_path
        with open_table(path, encoder.format, encoder.names) as source:
            places = encoder.locate(source)
            if absent := [name for name in self.target_names if name not in places]:
                raise NNFrameError(
                    f"{source.name} lacks the target {absent[0]!r}, so it cannot be scored. "
                    "Remove test_path, and give the file to `nnframe predict` after training."
                )
            weight = places.get(self.source.names[self.roles.weight or 0])
            if weighted := data.weights is not None and weight is not None:
                (column,), lines = read_columns(source, {weight or 0: "number"})
        xs, _, ys = zip(*encoder.chunks(path, data.target), strict=True)
        x, y = np.concatenate(xs), np.concatenate(ys)
        kept = self._rows_with_target(y, source.name)
        if data.weights is not None:
            more = weights.row_weights(column, lines, kept) if weighted else np.ones(len(kept))
            data.weights = np.concatenate([data.weights, more])
        data.rows["test"] = len(data.x) + np.arange(len(kept))
        data.x, data.y = np.concatenate([data.x, x[kept]]), np.concatenate([data.y, y[kept]])

    def _weigh_classes(self, data: Data) -> None:
        train = data.rows["train"]
        if self.table.class_weights is not None:
            by_class = weights.class_weights(self.table.class_weights, data.target, data.y[train])
            data.weights = by_class[data.y] * (1 if data.weights is None else data.weights)
        if data.weights is not None:
            if not data.weights[train].any():
                raise NNFrameError(f"{self.source.name}: the training rows' weights are all zero.")
            data.weights = (data.weights / data.weights[train].mean()).astype(data.x.dtype)

    def _log(self, described: list[dict[str, str]], classes: Classes | None) -> None:
        source = self.source
        notes = f" ({', '.join(source.notes)})" if source.notes else ""
        lines = [f"{source.name}: {len(self.lines):,} rows, {len(described):,} columns{notes}"]
        plain = [i for i, row in enumerate(described) if row["kind"] == "number"]
        hidden = set(plain[10:] if len(described) > MAX_LOGGED_COLUMNS else ())
        shown = [row for i, row in enumerate(described) if i not in hidden]
        width = min(max(len(row["column"]) for row in shown), 32)
        lines += [f"  {r['column']:{width}}  {r['kind']:8}  {r['reason']}" for r in shown]
        lines += [f"  and {len(hidden):,} more columns of numbers"] * bool(hidden)
        task = f"classification into {classes.width():,} classes" if classes else "regression"
        lines.append(
            f"The task is {task}. To override: dataset.task={'regression' if classes else 'classification'}"
            ", dataset.columns.NAME=number|category|date|id|ignored"
        )
        log.info("\n".join(lines))
