"""Layers for sequences, whose samples have the shape (steps, features)."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.backends.numpy_ops.recurrent import CELLS, CODES
from nnframe.component import Count
from nnframe.errors import NNFrameError
from nnframe.initializers import Constant, Glorot, Initializer, Orthogonal
from nnframe.layers.base import Layer
from nnframe.parameter import Parameter


@dataclass
class Recurrent(Layer, abstract=True):
    """Reads a sequence step by step into a state h, which starts at zero.

    Attributes:
        nout: The length of h.
        sequence: Whether the output is h at every step, or at the last alone.
        masked: Whether a step whose features are all zero is padding. The state then skips it, and
            the output there is zero.
        initializer: For `weights`, which x is multiplied by.
        recurrent_initializer: For `recurrent_weights`, which h is multiplied by.
    """

    nout: Count
    _: KW_ONLY
    sequence: bool = False
    masked: bool = False
    initializer: Initializer = field(default_factory=Glorot)
    recurrent_initializer: Initializer = field(default_factory=Orthogonal)

    def _build_cell(self, name: str, shape: Shape) -> Shape:
        if len(shape) != 2:
            remedy = "Add Reshape."
            if len(shape) == 1:
                remedy = "Add Embedding for ids, or Reshape, or set sequence on the layer before."
            raise NNFrameError(f"needs samples of shape (steps, features), got {shape}. {remedy}")
        (steps, nin), nout, width = shape, self.nout, CELLS[name].gates * self.nout
        self.weights = self._draw("weights", self.initializer, (nin, width))
        self.recurrent_weights = self._draw(
            "recurrent_weights", self.recurrent_initializer, (nout, width)
        )
        self.bias = self._draw("bias", Constant(), (width,))
        self.recurrent_bias: Parameter | None = None
        self._code = CODES[name]
        output_shape = (steps, nout) if self.sequence else (nout,)
        self._y, self._dx = self._buffer(output_shape), self._buffer(shape)
        self._before = self._buffer((steps, nout))
        self._kept = self._buffer((steps, CELLS[name].kept * nout))
        self._dzx, self._dzh = self._buffer((steps, width)), self._buffer((steps, width))
        return output_shape

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        x = self._x = np.ascontiguousarray(x, self._dtype)
        real = np.any(x, axis=2) if self.masked else np.ones(x.shape[:2], bool)
        self._real = real.view(np.uint8)
        self._steps_kept, y = train, self._y[len(x)]
        before, kept = (self._before[len(x)], self._kept[len(x)]) if train else (None, None)
        w, b, u = self.weights._data, self.bias._data, self.recurrent_weights._data
        ub = self.recurrent_bias._data if self.recurrent_bias else None
        self._ops.recur(x, w, b, u, ub, self._real, self._code, before, kept, y)
        return y

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        if not self._steps_kept:  # A user's layer may run its child with train=False.
            self.fprop(self._x, True)
        rows, w, u, ub = len(dy), self.weights, self.recurrent_weights, self.recurrent_bias
        before, kept, dzx = self._before[rows], self._kept[rows], self._dzx[rows]
        dzh, dub = (self._dzh[rows], ub._grad_buffer()) if ub else (None, None)
        self._ops.recur_grad(u._data, self._real, before, kept, dy, self._code, dzx, dzh)
        dx = self._dx[rows] if self.needs_input_grad else None
        dw, db, du = w._grad_buffer(), self.bias._grad_buffer(), u._grad_buffer()
        self._ops.dense_grad(self._x, w._data, dzx, 1.0, dw, db, dx)
        self._ops.dense_grad(before, u._data, dzx if dzh is None else dzh, 1.0, du, dub, None)
        return dx


@dataclass
class RNN(Recurrent, builtin=True):
    """The plain recurrent layer (Elman, 1990).

        h = activation(x @ weights + h @ recurrent_weights + bias)

    Attributes:
        activation: The function.
    """

    activation: Literal["tanh", "relu"] = "tanh"

    def build(self, shape: Shape) -> Shape:
        return self._build_cell(self.activation, shape)


class LSTM(Recurrent, builtin=True):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997). The bias of f starts at 1.

    i, f, g, o = split(x @ weights + h @ recurrent_weights + bias)
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    h = sigmoid(o) * tanh(c)
    """

    def build(self, shape: Shape) -> Shape:
        output_shape = self._build_cell("lstm", shape)
        self.bias.value = np.repeat([0, 1, 0, 0], self.nout)
        return output_shape


class GRU(Recurrent, builtin=True):
    """The gated recurrent unit (Cho and others, 2014), with the reset gate after the product.

    xr, xz, xn = split(x @ weights + bias)
    hr, hz, hn = split(h @ recurrent_weights + recurrent_bias)
    r, z = sigmoid(xr + hr), sigmoid(xz + hz)
    h = z * h + (1 - z) * tanh(xn + r * hn)
    """

    def build(self, shape: Shape) -> Shape:
        output_shape = self._build_cell("gru", shape)
        self.recurrent_bias = self._draw("recurrent_bias", Constant(), self.bias.shape)
        return output_shape
