"""Layers for sequences, whose samples have the shape (steps, features)."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.backends.numpy_ops.recurrent import CELLS, CODES
from nnframe.component import Count
from nnframe.errors import NNFrameError
from nnframe.initializers import Constant, Glorot, Initializer, Orthogonal
from nnframe.layers.base import OpLayer, copy_of
from nnframe.layers.calls import Context, Forward
from nnframe.layers.containers import concatenate, split, total
from nnframe.layers.padding import like, warn_of_padding
from nnframe.parameter import Parameter

__all__ = ["GRU", "LSTM", "RNN", "Bidirectional"]


@dataclass
class Recurrent(OpLayer, abstract=True):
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

    any_length = True
    skips_padding = False  # Within a Bidirectional, it skips the steps that the mask marks.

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
        self._cell = name
        return (steps, nout) if self.sequence else (nout,)

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        ops, x, code = context.ops, context.floats(x), CODES[self._cell]
        w, u, ub = self.weights, self.recurrent_weights, self.recurrent_bias
        real = np.ones(x.shape[:2], np.uint8)
        y = context.empty((*x.shape[: 2 if self.sequence else 1], self.nout))
        if self.skips_padding:
            real = real if (mask := context.real_steps(x, self.masked)) is None else mask
        else:
            if self.masked:
                ops.nonzero_steps(x, real)
            if isinstance(context.mask, np.ndarray):
                remedy = "Set masked, and put it where padding is zeros, as after the Embedding."
                warn_of_padding(self.built_layer.label, context.mask >= real, remedy)
        before = kept = None  # They hold each step's state and gates, for the backward pass.
        if context.differentiates:
            before = context.empty((*real.shape, self.nout))
            kept = context.empty((*real.shape, CELLS[self._cell].kept * self.nout))
        ops.recur(
            x,
            w.array,
            self.bias.array,
            u.array,
            ub.array if ub else None,
            real,
            code,
            before,
            kept,
            y,
        )

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            assert before is not None and kept is not None
            dzx = context.empty((*real.shape, w.shape[1]))
            dzh = context.empty(dzx.shape) if ub else None
            ops.recur_grad(u.array, real, before, kept, dy, code, dzx, dzh)
            dw, db, du, dub = map(context.gradient, [w, self.bias, u, ub])
            dx = context.empty(x.shape) if input_grad else None
            ops.dense_grad(x, w.array, dzx, 1.0, dw, db, dx)
            ops.dense_grad(before, u.array, dzx if dzh is None else dzh, 1.0, du, dub, None)
            return dx

        return y, backward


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


@dataclass
class Bidirectional(OpLayer, builtin=True):
    """Reads a sequence forwards and backwards, and joins the two (Schuster and Paliwal, 1997).

    Both ways skip the steps that held an Embedding's `padding_id` or, without one and if the layer
    is `masked`, the steps of zeros.

    Attributes:
        layer: The RNN, LSTM or GRU that reads forwards. A copy of it with weights of its own, under
            the path `reverse`, reads backwards.
    """

    layer: Recurrent

    any_length = True

    def build(self, shape: Shape) -> Shape:
        reverse = copy_of(self.layer)
        reverse.name = None
        ways = self.child("layer", self.layer, shape), self.child("reverse", reverse, shape)
        for way in ways:
            vars(way)["skips_padding"] = True
        return (*ways[0].output_shape[:-1], 2 * ways[0].output_shape[-1])

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        ahead, reverse = self.built_layer.children.values()
        index = np.tile(np.arange(x.shape[1], dtype=np.int64)[::-1], (len(x), 1))

        def flipped(steps: np.ndarray) -> np.ndarray:
            if steps.ndim < 3:
                return steps
            context.ops.take_steps(context.floats(steps), index, y := context.empty(steps.shape))
            return y

        real = context.mask = context.real_steps(x, ahead.layer.masked)
        first, first_back = context.call(ahead, x, train)
        context.mask = None if real is None else like(context, x)
        if real is not None:
            context.ops.convert(real[:, ::-1], context.mask)
        second, second_back = context.call(reverse, flipped(x), train)
        context.mask = real

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            dfirst, dsecond = split(context, dy, [first.shape[-1]] * 2)
            dx, dflipped = first_back(dfirst, input_grad), second_back(flipped(dsecond), input_grad)
            return total(context, [dx, None if dflipped is None else flipped(dflipped)])

        return concatenate(context, [first, flipped(second)]), backward
