"""Layers for the columns of a table."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from nnframe.backends.memory import Buffer, Shape
from nnframe.component import Count, Natural
from nnframe.errors import NNFrameError, SettingError, brief
from nnframe.initializers import Constant, Initializer, Normal
from nnframe.layers.base import Layer
from nnframe.parameter import SparseRows


class Scale(Layer, builtin=True):
    """x * weights, with a weight for each entry of the last axis. The weights start at 1.

    With a high learning rate it soon turns down the columns that do not help.
    """

    _only_ops = True

    def build(self, shape: Shape) -> Shape:
        if not shape:
            raise NNFrameError("needs samples of at least one axis, got shape (). Add Flatten.")
        self.weights = self._draw("weights", Constant(1), shape[-1:])
        self._y, self._dx = self._buffer(shape), self._buffer(shape)
        return shape

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        self._x, y = np.ascontiguousarray(x, self._dtype), self._y[len(x)]
        self._ops.scale_columns(self._x, self.weights._data, y)
        return y

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        if (dw := self.weights._grad_buffer()) is not None:
            self._ops.dot_columns(self._x, dy, dw)
        if not self.needs_input_grad:
            return None
        dx = self._dx[len(dy)]
        self._ops.scale_columns(dy, self.weights._data, dx)
        return dx


@dataclass
class ColumnEmbedding(Layer, builtin=True):
    """Replaces columns that hold a category's code with learned vectors. The gradient is sparse.

    The output has the other columns, then the vectors. A code is rounded, and clipped to its range.

    Attributes:
        columns: The columns that hold codes, counting from 0.
        sizes: For each of them, the number of codes: they run from 0 to size - 1.
        nout: The length of a vector.
        initializer: For `weights`, which has the first column's rows, then the second's, and so on.
    """

    columns: list[Natural]
    sizes: list[Count]
    nout: Count = 8
    _: KW_ONLY
    initializer: Initializer = field(default_factory=Normal)

    _only_ops = True

    def __post_init__(self) -> None:
        if len(self.sizes) != len(self.columns):
            raise SettingError(
                f"must have an entry for each of the {len(self.columns)} columns, "
                f"got {len(self.sizes)}.",
                ("sizes",),
            )

    def build(self, shape: Shape) -> Shape:
        self._columns = chosen_columns(self.columns, shape)
        self._others = np.delete(np.arange(shape[0], dtype=np.int64), self._columns)
        self.weights = self._draw("weights", self.initializer, (sum(self.sizes), self.nout))
        self._layout = self._others, self._columns, np.array(self.sizes, np.int64)
        count = len(self.columns)
        output_shape = (len(self._others) + count * self.nout,)
        self._rows, self._dvectors = Buffer((count,), np.int64), self._buffer((count, self.nout))
        self._y, self._dx = self._buffer(output_shape), self._buffer(shape)
        return output_shape

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        x, y = np.ascontiguousarray(x, self._dtype), self._y[len(x)]
        self._ops.embed_columns(x, *self._layout, self.weights._data, self._rows[len(x)], y)
        return y

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        dvectors = self._dvectors[len(dy)]
        dx = self._dx[len(dy)] if self.needs_input_grad else None
        self._ops.embed_columns_grad(dy, self._others, dvectors, dx)
        if self.weights._wanted:
            self.weights._current = SparseRows(self._rows[len(dy)], dvectors)  # Views, not copies.
        return dx


def chosen_columns(columns: list[int] | None, shape: Shape) -> np.ndarray:
    """The columns that a layer names, or else all, once they are known to suit its input."""
    if len(shape) != 1:
        raise NNFrameError(f"needs samples of shape (columns,), got {shape}. Add Flatten.")
    if columns is None:
        return np.arange(shape[0], dtype=np.int64)
    if not columns or max(columns) >= shape[0] or len(set(columns)) < len(columns):
        raise NNFrameError(
            f"needs one or more different columns from 0 to {shape[0] - 1}, got {brief(columns)}. "
            "Change columns to suit the data."
        )
    return np.array(columns, np.int64)
