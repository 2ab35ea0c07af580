"""Checks of arrays of examples, and what their targets are taken to be."""

import numpy as np
from numpy.typing import ArrayLike

from nnframe.costs import PADDING, Task
from nnframe.datasets.data import blocks
from nnframe.datasets.targets import Classes, Flags, Target, Values
from nnframe.errors import NNFrameError

MAX_CLASSES = 1_000_000


def check_examples(source: str, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    try:
        x, y = np.atleast_1d(x), np.atleast_1d(y)
    except ValueError as error:
        raise NNFrameError(
            f"{source}: the rows differ in length. Pad them to one shape."
        ) from error
    if x.dtype.kind not in "biuf":
        raise NNFrameError(
            f"{source}: the inputs must be numbers, not {x.dtype}. Use Table for text."
        )
    if len(x) != len(y) or not x.size or not y.size:
        raise NNFrameError(
            f"{source}: the inputs have shape {x.shape} and the targets {y.shape}. "
            "They need the same number of rows, and cannot be empty."
        )
    for name, array in ("inputs", x), ("targets", y):
        for start, block in blocks(array) if array.dtype.kind == "f" else ():
            if not (finite := np.isfinite(block)).all():
                place = np.argwhere(~finite)[0]
                raise NNFrameError(
                    f"{source}: row {start + place[0]} of the {name} holds {block[tuple(place)]} "
                    "(NaN or infinity). Remove or fill it; Table fills missing cells itself."
                )
    return x[:, None] if x.ndim == 1 else x, y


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
