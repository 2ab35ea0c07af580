"""How much each row counts: by a column of weights, and by its class."""

from typing import Any

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.table.cells.words import key, spell
from nnframe.datasets.table.columns import Column
from nnframe.datasets.targets import Classes, Target
from nnframe.errors import NNFrameError, SettingError, brief, suggest


def row_weights(column: Column, rows: np.ndarray) -> np.ndarray:
    weights = column.values[rows]
    if (bad := np.flatnonzero(~((weights >= 0) & (weights < 1e30)))).size:
        found = "missing" if np.isnan(weights[bad[0]]) else f"{weights[bad[0]]:g}"
        raise NNFrameError(
            f"{column.where(rows[bad[0]])}: the weight in column {column.name!r} "
            f"is {found}. Give each row a finite weight of 0 or more."
        )
    return weights


def combined(data: Data, train: np.ndarray, by_class: str | dict | None) -> np.ndarray | None:
    """The rows' weights times their classes', scaled to a mean of 1 over the training rows."""
    weights = data.weights
    if by_class is not None:
        classes = _class_weights(by_class, data.target, data.y[train])[data.y]
        weights = classes if weights is None else classes * weights
    if weights is None:
        return None
    if not weights[train].any():
        raise NNFrameError("Every training row has the weight 0. Check weight and class_weights.")
    return (weights / weights[train].mean()).astype(data.x.dtype)


def _class_weights(setting: str | dict[Any, float], target: Target, y: np.ndarray) -> np.ndarray:
    """A weight for each class. `y` holds the training rows' classes."""
    if not isinstance(target, Classes):
        raise SettingError(
            "is for classes, and the task is regression. Remove it, or set task: classification.",
            ("class_weights",),
        )
    if isinstance(setting, str):
        counts = np.bincount(y, minlength=target.width())
        return len(y) / (np.count_nonzero(counts) * np.maximum(counts, 1))
    index = {key(spell(label)): i for i, label in enumerate(target.labels)}
    weights = np.ones(target.width())
    for label, weight in setting.items():
        if key(spell(label)) not in index:
            raise SettingError(
                f"there is no class {brief(label)}. {suggest(label, target.labels)}",
                ("class_weights",),
            )
        weights[index[key(spell(label))]] = weight
    return weights
