"""Layers for the columns of a table."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends.memory import Shape, first_not_finite
from nnframe.component import Count, Natural, internal
from nnframe.errors import NNFrameError, SettingError, brief
from nnframe.initializers import Constant, Initializer, Normal
from nnframe.layers.base import OpLayer
from nnframe.layers.calls import Context, Forward
from nnframe.layers.containers import concatenate
from nnframe.parameter import SparseRows

__all__ = ["ColumnEmbedding", "Columns", "PiecewiseLinear", "Scale"]

KNOT_ROWS = 2**15  # At most this many training rows place the knots.
REACH = 3.0  # Until `adapt`, the knots run from minus this to this, as a Table's numbers do.


@dataclass
class PiecewiseLinear(OpLayer, builtin=True):
    """Appends a learned vector for each of some columns of numbers (Gorishniy and others, 2022).

        ramp[j] = clip((x - knots[j]) / (knots[j + 1] - knots[j]), 0, 1)
        vector = the sum over j of ramp[j] * weights[j]

    Each column has its own `weights` and `knots`. As the first layer of an experiment's model, it
    places the knots to suit the training rows. Elsewhere they are evenly spread from -3 to 3 until
    you call `adapt`.

    Attributes:
        columns: Counting from 0. By default, all.
        nout: The length of a vector.
        pieces: The number of straight pieces, which is one less than that of the knots.
        initializer: For `weights`.
    """

    columns: list[Natural] | None = None
    nout: Count = 4
    pieces: Count = 128
    _: KW_ONLY
    initializer: Initializer = field(default_factory=Constant)

    def build(self, shape: Shape) -> Shape:
        self.column_indices = chosen_columns(self.columns, shape)
        count = len(self.column_indices)
        self.weights = self._draw("weights", self.initializer, (count, self.pieces, self.nout))
        even = np.linspace(-REACH, REACH, self.pieces + 1)
        self.knots = self.state("knots", np.tile(even, (count, 1)))
        return (shape[0] + count * self.nout,)

    def adapt(self, x: ArrayLike) -> None:
        """Once built: puts the knots at quantiles of the distinct values that these rows hold.

        Repeats do not count, so that a column that is mostly zero spends its knots on the rest.
        """
        if not self.built_layer:
            raise NNFrameError("PiecewiseLinear.adapt needs a built layer. Initialize the model.")
        x, knots = np.asarray(x, float), np.empty(self.knots.value.shape)
        if x.shape[1:] != self.input_shape or not x.size or first_not_finite(x):
            raise NNFrameError(
                f"{self.built_layer.label}: adapt needs rows of {self.input_shape[0]} finite "
                f"numbers, got an array of shape {x.shape}."
            )
        for own, column in zip(knots, self.column_indices, strict=True):
            values = np.sort(x[:, column])
            values = values[np.diff(values, prepend=-np.inf) > 0]
            ranks = np.linspace(0, len(values) - 1, len(own))
            own[:] = np.interp(ranks, range(len(values)), values)
        for left, right in pairwise(knots.T):  # No piece may round to nothing.
            np.maximum(right, left + 1e-6 * abs(left) + 1e-12, out=right)
        self.knots.value = knots

    @internal
    def adapt_to_data(self, sample: Callable[[int], np.ndarray]) -> None:
        self.adapt(sample(KNOT_ROWS))

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        ops, x, w, knots = context.ops, context.floats(x), self.weights.array, self.knots.value
        places, y = context.empty((len(x), len(w))), context.empty((len(x), *self.output_shape))
        ops.piecewise_linear(x, self.column_indices, knots, w, places, y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            if (dw := context.gradient(self.weights)) is not None:
                ops.piecewise_linear_grad(places, dy, x.shape[1], dw)
            dx = context.empty(x.shape) if input_grad else None
            if dx is not None:
                ops.piecewise_linear_input_grad(x, self.column_indices, knots, w, places, dy, dx)
            return dx

        return y, backward


@dataclass
class Columns(OpLayer, builtin=True):
    """x[:, start:stop]: some adjacent columns, such as those for one branch of a model.

    Attributes:
        start: The first column, counting from 0.
        stop: The column after the last. By default, they run to the end.
    """

    start: Natural = 0
    stop: Count | None = None

    def build(self, shape: Shape) -> Shape:
        width = row_width(shape)
        if not self.start < (stop := self.stop or width) <= width:
            raise NNFrameError(
                f"needs start < stop <= {width}, the number of columns, got {self.start} and "
                f"{stop}. Change them to suit the data."
            )
        return (stop - self.start,)

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        x, y = context.floats(x), context.empty((len(x), *self.output_shape))
        context.ops.copy_columns(x, self.start, y.shape[1], 0, y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            if not input_grad:
                return None
            widths = self.start, x.shape[1] - self.start - y.shape[1]
            before, after = (np.zeros((len(x), width), dy.dtype) for width in widths)
            return concatenate(context, [before, dy, after])

        return y, backward


class Scale(OpLayer, builtin=True):
    """x * weights, with a weight for each entry of the last axis. The weights start at 1.

    With a high learning rate it soon turns down the columns that do not help.
    """

    any_length = True

    def build(self, shape: Shape) -> Shape:
        if not shape:
            raise NNFrameError("needs samples of at least one axis, got shape (). Add Flatten.")
        self.weights = self._draw("weights", Constant(1), shape[-1:])
        return shape

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        ops, x, y = context.ops, context.floats(x), context.empty(x.shape)
        ops.scale_columns(x, self.weights.array, y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            if (dw := context.gradient(self.weights)) is not None:
                ops.dot_columns(x, dy, dw)
            dx = context.empty(x.shape) if input_grad else None
            if dx is not None:
                ops.scale_columns(dy, self.weights.array, dx)
            return dx

        return y, backward


@dataclass
class ColumnEmbedding(OpLayer, builtin=True):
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

    def __post_init__(self) -> None:
        if len(self.sizes) != len(self.columns):
            raise SettingError(
                f"must have an entry for each of the {len(self.columns)} columns, "
                f"got {len(self.sizes)}.",
                ("sizes",),
            )

    def build(self, shape: Shape) -> Shape:
        self.column_indices = chosen_columns(self.columns, shape)
        self.other_indices = np.delete(np.arange(shape[0], dtype=np.int64), self.column_indices)
        self.weights = self._draw("weights", self.initializer, (sum(self.sizes), self.nout))
        self._layout = self.other_indices, self.column_indices, np.array(self.sizes, np.int64)
        if max(self.sizes) > 2048:  # Past this, float16 cannot tell whole numbers apart.
            keep_inputs_exact(self)
        return (len(self.other_indices) + len(self.columns) * self.nout,)

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        x, y = context.floats(x), context.empty((len(x), *self.output_shape))
        rows = context.empty((len(x), len(self.column_indices)), np.int64)
        context.ops.embed_columns(x, *self._layout, self.weights.array, rows, y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            dvectors = context.empty((*rows.shape, self.nout))
            dx = context.empty(x.shape) if input_grad else None
            context.ops.embed_columns_grad(dy, self.other_indices, dvectors, dx)
            if self.weights in context.wanted:
                gradient = SparseRows(rows, dvectors)  # A tape refills these views.
                self.weights.current_grad = gradient
                if self.built_layer.is_shared:  # A tape must then also repeat the assignment.
                    context.ops.call(setattr, self.weights, "current_grad", gradient)
            return dx

        return y, backward


def keep_inputs_exact(reader: OpLayer) -> None:
    """In `build`: stops the rounding to float16 of all that comes before this layer."""
    context = reader.built_layer.context
    for layer in context.paths:
        layer.built_layer.rounds &= layer is reader
    context.rounds_inputs = False


def row_width(shape: Shape) -> int:
    if len(shape) != 1:
        raise NNFrameError(f"needs samples of shape (columns,), got {shape}. Add Flatten.")
    return shape[0]


def chosen_columns(columns: list[int] | None, shape: Shape) -> np.ndarray:
    """The columns that a layer names, or else all, once they are known to suit its input."""
    row_width(shape)
    if columns is None:
        return np.arange(shape[0], dtype=np.int64)
    if not columns or max(columns) >= shape[0] or len(set(columns)) < len(columns):
        raise NNFrameError(
            f"needs one or more different columns from 0 to {shape[0] - 1}, got {brief(columns)}. "
            "Change columns to suit the data."
        )
    return np.array(columns, np.int64)
