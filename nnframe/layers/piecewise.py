"""Learned piecewise-linear functions of a table's numbers."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends.memory import Shape
from nnframe.backends.numpy_ops.columns import pieces_at
from nnframe.component import Count, Natural
from nnframe.errors import NNFrameError
from nnframe.initializers import Constant, Initializer
from nnframe.layers.base import Layer
from nnframe.layers.columns import chosen_columns

KNOT_ROWS = 2**15  # At most this many training rows place the knots.
REACH = 3.0  # Until `adapt`, the knots run from minus this to this, as a Table's numbers do.


@dataclass
class PiecewiseLinear(Layer, builtin=True):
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
        self._columns = chosen_columns(self.columns, shape)
        count = len(self._columns)
        self.weights = self._draw("weights", self.initializer, (count, self.pieces, self.nout))
        even = np.linspace(-REACH, REACH, self.pieces + 1)
        self.knots = self.state("knots", np.tile(even, (count, 1)))
        output_shape = (shape[0] + count * self.nout,)
        self._places, self._y = self._buffer((count,)), self._buffer(output_shape)
        return output_shape

    def adapt(self, x: ArrayLike) -> None:
        """Once built: puts the knots at quantiles of the distinct values that these rows hold.

        Repeats do not count, so that a column that is mostly zero spends its knots on the rest.
        """
        if not self.path:
            raise NNFrameError("PiecewiseLinear.adapt needs a built layer. Initialize the model.")
        x, knots = np.asarray(x, float), np.empty(self.knots.value.shape)
        if x.shape[1:] != self.input_shape or not x.size or not np.isfinite(x).all():
            raise NNFrameError(
                f"{self._label}: adapt needs rows of {self.input_shape[0]} finite numbers, "
                f"got an array of shape {x.shape}."
            )
        for own, column in zip(knots, self._columns, strict=True):
            values = np.sort(x[:, column])
            values = values[np.diff(values, prepend=-np.inf) > 0]
            ranks = np.linspace(0, len(values) - 1, len(own))
            own[:] = np.interp(ranks, range(len(values)), values)
        for left, right in pairwise(knots.T):  # No piece may round to nothing.
            np.maximum(right, left + 1e-6 * abs(left) + 1e-12, out=right)
        self.knots.value = knots

    @property
    def _only_ops(self) -> bool:  # type: ignore[override]
        return not self.needs_input_grad

    def _lead(self, sample: Callable[[int], np.ndarray]) -> None:
        self.adapt(sample(KNOT_ROWS))

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        x = self._x = np.ascontiguousarray(x, self._dtype)
        places, y = self._places[len(x)], self._y[len(x)]
        knots, weights = self.knots.value, self.weights._data
        self._ops.piecewise_linear(x, self._columns, knots, weights, places, y)
        return y

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        places, nin = self._places[len(dy)], self.input_shape[0]
        if (dw := self.weights._grad_buffer()) is not None:
            self._ops.piecewise_linear_grad(places, dy, nin, dw)
        if not self.needs_input_grad:
            return None
        knots, x = self.knots.value, self._x[:, self._columns]
        each, pieces = np.arange(len(knots)), pieces_at(places, self.pieces)[0]
        at = each, pieces - (x < knots[each, pieces])  # A place may have been rounded up to a knot.
        rises = (dy[:, nin:].reshape(*x.shape, self.nout) * self.weights._data[at]).sum(axis=2)
        dx = dy[:, :nin].copy()
        dx[:, self._columns] += rises / np.diff(knots)[at] * (knots[:, 0] < x) * (x < knots[:, -1])
        return dx
