"""How much each row counts: by a column of weights, and by its class."""

from typing import Any

import numpy as np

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


def class_weights(setting: str | dict[Any, float], target: Target, y: np.ndarray) -> np.ndarray:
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
