"""Checks of arrays of examples, and what their targets are taken to be."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends.memory import blocks
from nnframe.costs import PADDING, Task
from nnframe.datasets.targets import Classes, Flags, Target, Values
from nnframe.errors import NNFrameError

MAX_CLASSES = 1_000_000


def check_examples(source: str, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    x, y = check_inputs(source, x), _complete(source, "targets", y)
    if len(x) != len(y) or not x.size or not y.size:
        raise NNFrameError(
            f"{source}: the inputs have shape {x.shape} and the targets {y.shape}. "
            "They need the same number of rows, and cannot be empty."
        )
    return x[:, None] if x.ndim == 1 else x, y


def check_inputs(source: str, x: ArrayLike) -> np.ndarray:
    """The one check of a model's inputs, in training and in predicting."""
    x = _complete(source, "inputs", x)
    if x.dtype.kind not in "biuf":
        raise NNFrameError(
            f"{source}: the inputs must be numbers, not {x.dtype}. Use Table for text."
        )
    return x


def _complete(source: str, name: str, values: Any) -> np.ndarray:
    """The values as an array, if none is missing. Objects that are all numbers become numbers."""

    def refuse(bad: np.ndarray, what: str, start: int = 0) -> None:
        if bad.any():
            raise NNFrameError(
                f"{source}: row {start + np.argwhere(bad)[0][0]} of the {name} holds {what}. "
                "Remove or fill it; Table fills missing cells itself."
            )

    try:
        array = np.atleast_1d(values)
    except ValueError as error:
        raise NNFrameError(
            f"{source}: the rows differ in length. Pad them to one shape."
        ) from error
    if type(values) is not np.ndarray:
        refuse(np.atleast_1d(np.ma.getmask(np.ma.masked_array(values))), "a masked value")
        # Among the texts of a list, NumPy would spell NaN as "nan".
        texts = isinstance(values, list | tuple) and array.dtype.kind in "SU"
        array = np.array(values, object) if texts else np.asarray(array)
    if array.dtype.kind not in "biufSU":
        cells = array.ravel().tolist()
        refuse(
            np.reshape(list(map(_is_missing, cells)), array.shape), "a missing value (None or NaN)"
        )
        if all(isinstance(cell, numbers.Real | np.bool_) for cell in cells):
            array = np.reshape(cells, array.shape)
    if array.dtype.kind == "f":
        for start, block in blocks(array):
            if (bad := ~np.isfinite(block)).any():
                refuse(bad, f"{block[bad][0]} (NaN or infinity)", start)
    return array


def _is_missing(cell: object) -> bool:
    if cell is None or type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return True
    return isinstance(cell, float | np.floating) and math.isnan(cell)


def encode_targets(source: str, y: np.ndarray, task: Task | None) -> tuple[np.ndarray, Target]:
    """Integers are class indices, text is labels, and floats are values, unless `task` differs."""
    if y.dtype.kind not in "biuf":
        words, indices = np.unique(y.astype(str), return_inverse=True)
        return indices.reshape(y.shape).astype(np.int64), Classes(words.tolist())
    if task == "regression" or (task is None and y.dtype.kind == "f"):
        y = y[:, None] if y.ndim == 1 else y
        return y, Values([str(i) for i in range(y.shape[-1])])
    whole = y.dtype.kind != "f" or bool((y == np.round(y)).all())
    if task == "binary" and (y.size > len(y) or not whole):
        y = y[:, None] if y.ndim == 1 else y
        return y, Flags(y.shape[-1])
    y = y.ravel() if y.size == len(y) else y
    least = 0 if y.ndim == 1 else PADDING
    bad = (y < least) | (y >= MAX_CLASSES) | (y != np.round(y.astype(float)))
    if bad.any():
        place = tuple(np.argwhere(bad)[0])
        raise NNFrameError(
            f"{source}: the label of row {place[0]} is {y[place]}, which is out of range. Number "
            "the classes from 0, give them as text, or use a cost for values (MeanSquaredError)."
        )
    labels = (False, True) if y.dtype.kind == "b" else range(max(int(y.max()) + 1, 2))
    return y.astype(np.int64), Classes([*labels])
