"""The dataset that reads a raw table, and the steps from its settings to its arrays."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from nnframe.backends.cache import cache
from nnframe.backends.cpu import work_dtype
from nnframe.component import FolderOrName, Natural, NonNegativeFloat, field_types
from nnframe.component.fields import later_field
from nnframe.costs import Task
from nnframe.datasets.base import Dataset, Preprocessing, SplitKind
from nnframe.datasets.data import Data
from nnframe.datasets.scaling import hint_at_logarithm, standardised
from nnframe.datasets.splits import Splitter
from nnframe.datasets.table import audits, target
from nnframe.datasets.table.cells.numbers import Numbers
from nnframe.datasets.table.cells.words import has_id_name, to_text
from nnframe.datasets.table.columns import percent_scales, read_columns
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.features import Category, Code, Date, Feature, Number
from nnframe.datasets.table.files import open_table
from nnframe.datasets.table.files.source import Format
from nnframe.datasets.table.inference import Inference, infer_column, log_summary
from nnframe.datasets.table.roles import Name, Roles, added_markers, groups_of, listed, times_of
from nnframe.datasets.table.second_pass import CellReader, add_test_rows, reread, warn_of_overlap
from nnframe.datasets.table.snapshot import Snapshot
from nnframe.datasets.table.target_reader import TargetReader
from nnframe.datasets.table.text import FreeText
from nnframe.datasets.table.text_model import TextModel
from nnframe.datasets.targets import unknown
from nnframe.errors import NNFrameError, SettingError, warn

AUDITED_TARGETS = 20
CACHED_VALUES = 2**15  # With blocks of this size, temporaries stay in the cache.
GROUPS = "the groups of the split"  # It is the reason why that column is no input.
INPUT_ORDER = {FreeText: 0, Code: 1, Number: 2, Date: 3}

Marker = str | float | bool


@dataclass
class Table(Dataset, builtin=True):
    """A table of numbers, categories, dates and texts, with one column or more to predict.

    How the file is written, what each column holds and what the task is are inferred and
    logged. The fields override each guess. Without a header, columns are numbered from 0.

    Attributes:
        path: A CSV, JSON, JSON Lines, ARFF, Parquet or Feather file or a workbook, which may be
            compressed; a folder of Parquet files; a data frame; a dict of columns; or a 2-D array.
        target: The column to predict, or a list of any mix of classes and values. In a `Graph`
            with several outputs, each goes to the output of its name.
        test_path: A separate table of test rows, in place of `test_pct`.
        task: Whether the target holds classes or values.
        drop: Columns to leave out.
        columns: The kind of some columns, by name. An id comes back with the predictions.
        split: `stratified` gives each split its share of every class, and `random` does not.
            `{group: COLUMN}` keeps a group in one split. `{time: COLUMN}` holds out the latest.
            Both may be given.
        weight: A column that tells how much each row counts.
        class_weights: `balanced`, which makes every class count alike, or a weight by label.
        embed: Gives a category with over 32 values as one whole-number code, for a model with an
            embedding, and a text as a bag of n-grams. It puts texts, codes, numbers and dates
            first. The default model sets it.
        infer_text: Whether a column of prose gets the kind `text`. By default it does for the
            default model and with a `text_model`, and is otherwise ignored.
        text_model: A pretrained encoder, by its Hugging Face name or its folder, whose embedding
            of each text joins the n-grams.
        separator: One character, or comma, semicolon, tab, bar or space (any run of them).
        quote: The sign around cells that hold a separator. Empty if there is none.
        header: Whether the table's first row names the columns.
        skip_rows: How many lines stand above the table.
        encoding: The text's encoding, such as cp1251.
        decimal: The decimal sign.
        day_first: Whether 01/02/2024 is in February.
        missing: The cells that stand for no value, besides empty ones, in place of the usual list.
        sheet: A workbook's sheet, by name or numbered from 0.
        extra_missing: By column, more cells that stand for no value in that column alone.
        target_transform: `log` trains on the logarithm of each target that holds values, which
            must be above 0. Predictions and scores stay in the target's units.
    """

    path: Path | Any
    target: Name | list[Name]
    _: KW_ONLY
    test_path: Path | Any = None
    task: Literal["classification", "regression"] | None = None
    drop: Name | list[Name] = field(default_factory=list)
    columns: dict[Name, Literal["number", "category", "date", "text", "id", "ignored"]] = field(
        default_factory=dict
    )
    split: SplitKind | dict[Literal["group", "time"], Name] = "stratified"  # type: ignore[assignment]
    weight: Name | None = None
    class_weights: Literal["balanced"] | dict[Any, NonNegativeFloat] | None = None
    embed: bool = False
    infer_text: bool | None = None
    text_model: FolderOrName | None = None
    separator: str | None = None
    quote: str | None = None
    header: bool | None = None
    skip_rows: Natural | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    missing: list[str | float] | None = None
    sheet: str | int | None = None
    extra_missing: dict[Name, list[Marker] | Marker] = field(default_factory=dict)
    target_transform: Literal["log"] | None = None

    later_fields = (
        "gap",
        "positive",
        "extra_missing",
        "infer_text",
        "text_model",
        "target_transform",
    )

    def __post_init__(self) -> None:
        if self.target == []:
            raise SettingError("must name at least one column.", ("target",))
        self._format()

    def _format(self) -> Format:
        shared = field_types(Format).keys() - {"binding", *Format.later_fields}
        settings = {name: getattr(self, name) for name in shared}
        settings["missing"] = self.missing and list(map(to_text, self.missing))
        return Format(**settings)

    def _prepare(self, task: Task | None) -> Data:
        cache.collect()
        transform = later_field(self, Table, "target_transform")
        targets = TargetReader(self, transform, task, self._whole_rows)
        return Preparation(self, self._format(), self._splitter, targets, self._inherited).run()


class FittedColumn(NamedTuple):
    """One column, in the form that takes less memory: encoded, or as the feature takes it."""

    feature: Feature
    values: np.ndarray
    sample: np.ndarray  # These are its floats or codes in the rows that are audited.
    useful: bool

    def fill(self, rows: slice, out: np.ndarray) -> None:
        if self.values.ndim == 1:
            self.feature.encode(self.values[rows], out)
        else:
            out[...] = self.values[rows]


class Preparation:
    """The steps from a `Table` to its `Data`, whose rows are those that have a target: `kept`."""

    def __init__(
        self,
        table: Table,
        form: Format,
        make_splitter: Callable[..., Splitter],
        reader: TargetReader,
        inherited: Preprocessing | None,
    ) -> None:
        self.table, self.form, self.make_splitter = table, form, make_splitter
        self.reader, self.inherited = reader, inherited
        self.saved = inherited[0] if inherited and isinstance(inherited[0], TableEncoder) else None
        self.dtype = work_dtype(table.backend.dtype)
        self.known = list(map(str, [*listed(table.target), *listed(table.drop), *table.columns]))
        self.snapshot = Snapshot([table.path, table.test_path])
        with open_table(table.path, form, self.known) as self.source:
            self.roles = Roles.of(table, self.source)
            form.extra_missing = added_markers(table, self.source)
            infer_text = table.infer_text or (table.infer_text is None and bool(table.text_model))
            self.columns = read_columns(self.source, self._kinds_to_read(), infer_text)
        self.group = None if self.roles.group is None else self.columns[self.roles.group]
        self.time = None if self.roles.time is None else self.columns[self.roles.time]
        self.targets = [self.source.names[index] for index in self.roles.targets]
        if not len(self.columns[self.roles.targets[0]].values):
            raise NNFrameError(f"{self.source.name} has a header, but no rows. Check the file.")

    def run(self) -> Data:
        table, weight = self.table, self.roles.weight
        y = self.reader.read(
            [self.columns[index] for index in self.roles.targets], self.roles.kinds
        )
        kept = target.rows_with_target(self.source.name, self.targets, y, self.reader.whole_rows)
        self.count, self.kept, y = len(y), cache.keep(kept), cache.keep(y[kept])
        for index in self.roles.targets:
            self.columns[index].release()
        by_row = None if weight is None else target.row_weights(self.columns[weight], self.kept)

        splitter = self._splitter(len(y), self.reader.strata(y))
        plan = splitter.plan()
        train = cache.keep(np.sort(plan.rows["train"]))
        fitted = self.reader.fit(y[train])
        audited = audits.sample_rows(train)
        schema, parts = self._infer_columns(train, audited)
        log_summary(self.source, self.count, schema, fitted)

        parts = self._useful(parts, schema)
        self._add_text_model([part.feature for part in parts])
        if table.embed:  # A model names these inputs by index, which another split must not shift.
            parts.sort(key=lambda part: INPUT_ORDER.get(type(part.feature), len(INPUT_ORDER)))
        self._audit(parts, y, audited, splitter.times, scored=len(train) < len(y))
        encoder = self._encoder([part.feature for part in parts], schema)
        if self.inherited and self.saved:
            encoder = encoder.inherit(self.saved, self.source)
            fitted, y = target.inherit_target(fitted, y, self.inherited[1], self.targets[0])
            x = reread(encoder, table.path, fitted, self.kept)
        else:
            x = _joined(parts, encoder)
        fitted = self.reader.for_model(fitted)
        data = Data(x, y, encoder, fitted, splitter, plan, by_row, row_numbers=self.kept)
        data.columns = schema
        del parts

        if table.test_path is not None:
            name = None if weight is None else self.source.names[weight]
            add_test_rows(data, encoder, table.test_path, name, self.reader.whole_rows)
            warn_of_overlap(encoder, table.test_path, self.group, self.time)
        data.y, data.values = standardised(data.y, fitted, self.dtype)
        if table.class_weights is not None:
            data.class_weights = target.class_weights(table.class_weights, fitted, y[train])
            data.balanced = table.class_weights == "balanced"
        data.cost_weights(train)  # It refuses weights that are all 0.
        assert data.row_numbers is not None
        first = table.path, self.form, self.known
        cells = CellReader(encoder, first, table.test_path, data.row_numbers, len(y), self.snapshot)
        data.read_cells, data.read_ids = cells, cells.ids if encoder.returned else None
        by = {"group": self.group, "time": self.time}
        data.split_columns = {key: column.name for key, column in by.items() if column}
        self.snapshot.check()
        audits.warn_of_repeats(data, train, self.merged[self.kept])
        return data

    def _kinds_to_read(self) -> dict[int, str | None]:
        """The columns to read, each with its kind if that is given."""
        roles, source = self.roles, self.source
        texts = [feature.column for feature in self.saved.texts()] if self.saved else []
        kinds = {
            index: roles.kinds.get(index, "text" if name in texts else None)
            for index, name in enumerate(source.names)
        }
        kinds = {p: k for p, k in kinds.items() if k not in ("drop", "ignored", "id")}
        for index, kind in (roles.group, "category"), (roles.weight, "number"):
            if index is not None:
                kinds[index] = kind
        if roles.time is not None:
            kinds.setdefault(roles.time, None)
        for index in roles.targets:
            task = self.reader.given_task(roles.kinds.get(index), source.first.columns[index])
            kinds[index] = target.target_kind(source, index, task)
        return kinds

    def _splitter(self, count: int, classes: np.ndarray | None) -> Splitter:
        by = {}
        if self.group:
            by["group"] = cache.keep(groups_of(self.group, self.kept))
        if self.time:
            by["time"] = cache.keep(times_of(self.time, self.kept))
        test_rows = None if self.table.test_path is None else 0
        return self.make_splitter(count, test_rows, classes, **by)

    def _infer_columns(
        self, train: np.ndarray, audited: np.ndarray
    ) -> tuple[list[dict[str, str]], list[FittedColumn]]:
        """Each column is freed in turn, so the table is never in memory twice."""
        schema, parts, file_rows = [], [], self.kept[train]
        self.merged = cache.zeros((self.count,), np.uint64)  # It tells equal encodings apart.
        needed = () if self.table.test_path is None else (self.group, self.time)
        for index, name in enumerate(self.source.names):
            kind, reason, feature, values = self._infer_column(index, file_rows)
            schema.append({"column": name, "kind": kind, "reason": reason})
            if feature and values is not None:
                if isinstance(feature, Category):
                    self.merged += audits.merged_labels(feature, values, self.columns[index].values)
                values = values if len(self.kept) == self.count else values[self.kept]
                compact = self._compact(feature, values)
                parts.append(FittedColumn(feature, compact, values[audited], kind != "ignored"))
            if (column := self.columns.get(index)) and column not in needed:
                column.release()
        return schema, parts

    def _audit(
        self,
        parts: list[FittedColumn],
        y: np.ndarray,
        audited: np.ndarray,
        times: np.ndarray | None,
        scored: bool,
    ) -> None:
        sample = {p.feature: p.sample for p in parts if not isinstance(p.feature, FreeText)}
        shuffled = self.table.split in ("random", "stratified") and self.table.test_path is None
        for column, own in list(target.by_column(self.targets, y).items())[:AUDITED_TARGETS]:
            own, step = own[audited], audits.squared_step(own, times)
            if not (known := ~unknown(own)).any():
                continue
            rows, own = {feature: values[known] for feature, values in sample.items()}, own[known]
            audits.warn_of_leaks(rows, own, column, self.time.name if self.time else None, step)
            if scored and shuffled:
                audits.warn_of_series(rows, own, column)
            if own.dtype.kind == "f" and not self.reader.transform:
                hint_at_logarithm(own, f"The target {column!r}")

    def _infer_column(self, index: int, train: np.ndarray) -> Inference:
        kind = self.roles.kinds.get(index)
        if index in self.roles.targets:
            return Inference("target", self.reader.reasons[index])
        if index == self.roles.weight:
            return Inference("weight", "as set")
        if index == self.roles.group:
            return Inference("id", GROUPS)
        if kind == "drop":
            name = self.source.names[index]
            return Inference("id" if has_id_name(name) else "ignored", "dropped")
        if kind in ("id", "ignored"):
            declared, reason = self.source.kinds.get(index, ("", ""))
            return Inference(kind, reason if declared == kind else "as set")
        return infer_column(self.columns[index], train, self.table.embed)

    def _add_text_model(self, features: list[Feature]) -> None:
        if (name := self.table.text_model) is None:
            return
        if self.saved:
            if name not in [model.frozen.model for model in self.saved.text_models()]:
                problem = "differs from init_from's, whose inputs are kept. Remove one of the two."
                raise SettingError(problem, ("text_model",))
            return
        if not (texts := [feature for feature in features if isinstance(feature, FreeText)]):
            problem = "needs a column of text, and there is none. Set columns.NAME: text."
            raise SettingError(problem, ("text_model",))
        model = TextModel.fetch(name, self.table.backend)
        for feature in texts:
            feature.model = model

    def _compact(self, feature: Feature, values: np.ndarray) -> np.ndarray:
        if feature.width() * self.dtype.itemsize >= values.itemsize:
            return cache.keep(values)
        x = cache.zeros((len(values), feature.width()), self.dtype)
        for start in range(0, len(x), CACHED_VALUES):
            feature.encode(values[start : start + CACHED_VALUES], x[start : start + CACHED_VALUES])
        return x

    def _useful(
        self, parts: list[FittedColumn], schema: list[dict[str, str]]
    ) -> list[FittedColumn]:
        if not parts:
            reasons = "; ".join(f"{row['column']!r}: {row['reason']}" for row in schema[:10])
            raise NNFrameError(
                f"{self.source.name} has no column to learn from ({reasons}). Give one a kind "
                "under columns, or set separator if the file was misread."
            )
        if not (useful := [part for part in parts if part.useful]):
            warn(f"{self.source.name}: no column varies in training.")
        return useful or parts

    def _encoder(self, features: list[Feature], schema: list[dict[str, str]]) -> TableEncoder:
        parsers = [column.parser for column in self.columns.values()]
        commas = any(isinstance(parser, Numbers) and parser.decimal == "," for parser in parsers)
        targets = [self.columns[index] for index in self.roles.targets]
        units = {c.name: c.parser.unit for c in targets if isinstance(c.parser, Numbers)}
        form = replace(
            self.source.form,
            separator=self.source.separator,
            header=self.source.header,
            skip_rows=None,
            decimal="," if commas else ".",
            binding=False,
            percent=percent_scales(self.columns.values()),
            target_units={name: unit for name, unit in units.items() if unit},
        )
        ids = [row["column"] for row in schema if row["kind"] == "id"]
        names, roles, dtype = self.source.names, self.roles, cast(Any, self.dtype.name)
        time, weight = (None if i is None else names[i] for i in (roles.time, roles.weight))
        return TableEncoder(features, names, self.targets, ids, form, dtype, time, weight)


def _joined(parts: list[FittedColumn], encoder: TableEncoder) -> np.ndarray:
    x = cache.zeros((len(parts[0].values), encoder.width()), encoder.dtype)
    step = max(32 * CACHED_VALUES // x.shape[1], 256)

    def fill(start: int) -> None:
        rows = slice(start, start + step)
        for part in parts:
            part.fill(rows, x[rows, encoder.slices[part.feature.column]])

    with ThreadPoolExecutor(2) as pool:  # Page faults take much of the time.
        list(pool.map(fill, range(0, len(x), step)))
    return x
