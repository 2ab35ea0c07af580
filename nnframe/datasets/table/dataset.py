"""The dataset that reads a table as people have it."""

from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal

from nnframe.component import Natural, NonNegativeFloat, field_types
from nnframe.costs import Task
from nnframe.datasets.base import Dataset, SplitKind
from nnframe.datasets.data import Data
from nnframe.datasets.table.cells.words import spell
from nnframe.datasets.table.files.source import Format
from nnframe.datasets.table.preparation import Preparation
from nnframe.datasets.table.roles import Name
from nnframe.errors import SettingError


@dataclass
class Table(Dataset, builtin=True):
    """A table of numbers, categories and dates, with one column or more to predict.

    How the file is written, what each column holds and what the task is are worked out and
    logged. The fields override each guess. Without a header, columns are numbered from 0.

    Attributes:
        path: A CSV or other delimited file, which may be compressed; a Parquet file; a workbook;
            a pandas or polars frame; a dict of columns; or a 2-D array.
        target: The column to predict, or a list of numeric ones.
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
            embedding, and puts codes, numbers and dates first. The default model sets it.
        separator: One character, or comma, semicolon, tab, bar or space (any run of them).
        quote: The sign around cells that hold a separator. Empty if there is none.
        header: Whether the table's first row names the columns.
        skip_rows: How many lines stand above the table.
        encoding: The text's encoding, such as cp1251.
        decimal: The decimal sign.
        day_first: Whether 01/02/2024 is in February.
        missing: The cells that stand for no value, besides empty ones, in place of the usual list.
        sheet: A workbook's sheet, by name or numbered from 0.
    """

    path: Path | Any
    target: Name | list[Name]
    _: KW_ONLY
    test_path: Path | Any = None
    task: Literal["classification", "regression"] | None = None
    drop: Name | list[Name] = field(default_factory=list)
    columns: dict[Name, Literal["number", "category", "date", "id", "ignored"]] = field(
        default_factory=dict
    )
    split: SplitKind | dict[Literal["group", "time"], Name] = "stratified"  # type: ignore[assignment]
    weight: Name | None = None
    class_weights: Literal["balanced"] | dict[Any, NonNegativeFloat] | None = None
    embed: bool = False
    separator: str | None = None
    quote: str | None = None
    header: bool | None = None
    skip_rows: Natural | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    missing: list[str | float] | None = None
    sheet: str | int | None = None

    _later_fields = ("gap",)

    def __post_init__(self) -> None:
        if self.target == []:
            raise SettingError("must name at least one column.", ("target",))
        if isinstance(self.target, list) and self.target[1:] and self.task == "classification":
            raise SettingError("must be one column when the task is classification.", ("target",))
        self._format()

    def _format(self) -> Format:
        settings = {name: getattr(self, name) for name in field_types(Format) if name != "binding"}
        settings["missing"] = self.missing and list(map(spell, self.missing))
        return Format(**settings)

    def _prepare(self, task: Task | None) -> Data:
        return Preparation(self).run(task)
