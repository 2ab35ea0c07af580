"""Settles what a table's targets are, and whether one output predicts them all or each has its own.

Several targets share an output if all are numbers, or if each has two classes.
"""

from typing import Any

import numpy as np

from nnframe.datasets.scaling import check_has_values
from nnframe.datasets.table import target
from nnframe.datasets.table.columns import Column
from nnframe.datasets.table.roles import listed
from nnframe.datasets.targets import (
    Classes,
    MultiLabel,
    Target,
    joined_target,
    joined_y,
    unknown,
    values_type,
    y_of,
)
from nnframe.errors import NNFrameError

TASKS = {"number": "regression", "category": "classification"}


class TargetReader:
    """`hint` is the task that the cost has. For a graph with several outputs it is a dict by name.

    With `whole_rows`, a row needs every one of its targets.
    """

    def __init__(self, table: Any, transform: str | None, hint: Any, whole_rows: bool) -> None:
        self.task, self.transform = table.task, transform
        self.hint, self.whole_rows = hint, whole_rows
        self.for_graph, self.several = isinstance(hint, dict), len(listed(table.target)) > 1
        # A cost of the user's that names no task takes several targets of 0 and 1 for values too.
        self.flags_are_values = hint == "regression" or (hint is None and whole_rows)
        self.reasons: dict[int, str] = {}  # Why each target has its task, by its column's index.

    def given_task(self, kind: str | None, cells: Any) -> str | None:
        """A target's task, if the settings give it. It takes its column's kind and cells."""
        flags = self.several and self.flags_are_values and getattr(cells, "dtype", None) == np.bool_
        return self.task or TASKS.get(kind or "") or ("regression" if flags else None)

    def read(self, columns: list[Column], kinds: dict[int, str]) -> np.ndarray:
        """Every row's targets."""
        self.source, self.names = columns[0].source.name, [column.name for column in columns]
        tasks = self._tasks(columns, kinds)
        self.reasons = {column.index: ": ".join(tasks[column.name]) for column in columns}
        values = [column for column in columns if tasks[column.name][0] == "regression"]
        classes = [column for column in columns if column not in values]
        self.named = self.for_graph or (self.several and bool(classes))
        self.classes: dict[str, Classes] = {}
        if not (self.named or classes):
            return target.values_of(values, self.transform)
        y = {column.name: target.values_of([column], self.transform) for column in values}
        for column, found in zip(classes, target.classes_of(classes), strict=True):
            name = column.name if self.named else ""
            y[name], self.classes[name] = found
        return joined_y({name: y[name] for name in self._outputs()})

    def strata(self, y: np.ndarray) -> np.ndarray | None:
        """Each row's class in the first target that has some. Rows without one make another."""
        for name, classes in self.classes.items():
            own = y_of(y, name)
            return own if own.min() >= 0 else np.where(own < 0, classes.width(), own)
        return None

    def fit(self, y: np.ndarray) -> Target:
        """`y` holds the training rows."""
        for name, own in target.by_column(self.names, y).items():
            if unknown(own).all():
                raise NNFrameError(
                    f"{self.source}: no training row has the target {name!r}. Check that column."
                )
        values, parts = values_type(self.transform), dict[str, Target](self.classes)
        for name in self._outputs():
            if name not in parts:
                parts[name] = values.fit([name] if name else self.names, y_of(y, name))
        fitted = joined_target({name: parts[name] for name in self._outputs()})
        if self.transform:
            check_has_values(fitted)
        return fitted

    def for_model(self, fitted: Target) -> Target:
        """Several targets as a `MultiLabel`, if each has two classes and the model one output."""
        if not self.named or self.for_graph or self.hint == "classification":
            return fitted
        parts: dict[str, Target] = {}
        for name, part in fitted.named_parts().items():
            if not (isinstance(part, Classes) and part.width() == 2):
                return fitted
            parts[name] = Classes([0, 1]) if part.labels == ["0", "1"] else part
        return MultiLabel(parts, dict.fromkeys(parts, (1,)))

    def _outputs(self) -> list[str]:
        return self.names if self.named else [""]

    def _tasks(self, columns: list[Column], kinds: dict[int, str]) -> dict[str, tuple[str, str]]:
        """Each target's task, and the reason for it."""
        given = {c.name: self.given_task(kinds.get(c.index), c) for c in columns}
        may_pool = self.several and self.hint in (None, "regression")
        flags_too = self.flags_are_values or "regression" in given.values()
        pooled = may_pool and "classification" not in given.values()
        pooled = pooled and target.are_values(columns, flags_too)
        tasks = {}
        for column in columns:
            hint = self.hint.get(column.name) if self.for_graph else self.hint
            if task := given[column.name]:
                tasks[column.name] = task, "as set"
            elif pooled:
                tasks[column.name] = "regression", "all the targets hold numbers"
            elif self.transform and not (hint or self.several):
                tasks[column.name] = target.infer_task(column, "regression")[0], "as set"
            else:
                tasks[column.name] = target.infer_task(column, None if may_pool else hint)
        return tasks
