"""The fully connected layer, the embedding, and layers without parameters."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.backends.numpy_ops import activations
from nnframe.component import Count, Fraction, Natural, Range
from nnframe.errors import NNFrameError, SettingError, brief
from nnframe.initializers import Constant, Initializer, Normal, default_for
from nnframe.layers.base import OpLayer
from nnframe.layers.calls import Context, Forward
from nnframe.layers.narrow import narrow_product
from nnframe.parameter import SparseRows

__all__ = ["Activation", "Dense", "Dropout", "Embedding", "Flatten", "Reshape", "StopGradient"]

MAX_AXES = 16


@dataclass
class Dense(OpLayer, builtin=True):
    """activation(x @ weights + bias), over the last axis: a sequence gets it at every step.

    Attributes:
        nout: The number of outputs. By default, as many as the targets need.
        activation: The function that follows, if any.
        initializer: For `weights`. By default He for ReLU and its relatives, LeCun for SELU, and
            Glorot otherwise.
        bias_initializer: For `bias`.
        use_bias: Whether there is a bias.
        scale_by_fan_in: Whether x @ weights is divided by the root of the number of inputs.
    """

    nout: Count | None = None
    activation: activations.Name | None = None
    _: KW_ONLY
    initializer: Initializer | None = None
    bias_initializer: Initializer = field(default_factory=Constant)
    use_bias: bool = True
    scale_by_fan_in: bool = False

    any_length = True

    def build(self, shape: Shape) -> Shape:
        nout = self.nout or self.built_layer.context.nout
        if not nout:
            raise NNFrameError("needs nout, since there are no targets to tell it from.")
        if not shape:
            raise NNFrameError("needs samples of at least one axis, got shape (). Add Flatten.")
        if len(shape) > 2:
            raise NNFrameError(
                f"needs samples of shape (features,) or (steps, features), got {shape}. "
                "Add Flatten before it or, to treat each pixel alone, use Conv2D with size 1."
            )
        initializer = self.initializer or default_for(self.activation)
        self.weights = self._draw("weights", initializer, (shape[-1], nout))
        self.bias = self._draw("bias", self.bias_initializer, (nout,)) if self.use_bias else None
        return (*shape[:-1], nout)

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        ops, x, w = context.ops, context.floats(x), self.weights.array
        code = activations.CODES[self.activation or "linear"]
        scale = len(w) ** -0.5 if self.scale_by_fan_in else 1.0
        y = context.empty((*x.shape[:-1], w.shape[1]))
        keeps_z = context.differentiates and activations.BY_CODE[code].needs_input
        z = context.empty(y.shape) if keeps_z else None
        if not narrow_product(context, x, self.weights, self.bias, y, code, scale):
            ops.dense(x, w, self.bias.array if self.bias else None, code, scale, z, y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            dz = dy
            if code:
                ops.activate_grad(y if z is None else z, dy, code, dz := context.empty(dy.shape))
            dw, db = context.gradient(self.weights), context.gradient(self.bias)
            dx = context.empty(x.shape) if input_grad else None
            ops.dense_grad(x, w, dz, scale, dw, db, dx)
            return dx

        return y, backward


@dataclass
class Embedding(OpLayer, builtin=True):
    """Looks up a row of `weights` for each id. Ids may have any shape. The gradient is sparse.

    Attributes:
        size: The number of rows: ids run from 0 to size - 1.
        nout: The length of a row.
        padding_id: An id that stands for padding. It gives zeros, its row is not learned, and later
            layers know which steps it fills.
        initializer: For `weights`.
    """

    size: Count
    nout: Count
    _: KW_ONLY
    padding_id: Natural | None = None
    initializer: Initializer = field(default_factory=Normal)

    any_length = True
    looks_up_ids = True

    def __post_init__(self) -> None:
        if (self.padding_id or 0) >= self.size:
            raise SettingError(
                f"must be less than size ({self.size}), got {self.padding_id}.", ("padding_id",)
            )

    def build(self, shape: Shape) -> Shape:
        self.weights = self._draw("weights", self.initializer, (self.size, self.nout))
        return (*shape, self.nout)

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        y = context.empty((*x.shape, self.nout))
        context.ops.call(self._check_ids, x)
        context.ops.embed(x, self.weights.array, self.padding_id, y)
        if self.padding_id is not None and x.ndim > 1:
            context.mask = context.empty(x.shape[:2], np.uint8)
            context.ops.other_ids(x, self.padding_id, context.mask)

        def backward(dy: np.ndarray, input_grad: bool) -> None:
            if self.weights in context.wanted:
                context.ops.call(self._set_gradient, x, dy)

        return y, backward

    def _set_gradient(self, ids: np.ndarray, dy: np.ndarray) -> None:
        real = ... if self.padding_id is None else ids != self.padding_id
        self.weights.grad = SparseRows(ids[real].astype(np.int64), dy[real])

    def _check_ids(self, x: np.ndarray) -> None:
        label = self.built_layer.label
        if x.dtype.kind not in "biu":
            raise NNFrameError(f"{label} needs integer ids, got {x.dtype}. Convert them.")
        if x.size and not 0 <= x.min() <= x.max() < self.size:
            raise NNFrameError(
                f"{label}: ids must be in [0, {self.size}), got "
                f"{x.min() if x.min() < 0 else x.max()}. Number them from 0, or raise size."
            )


@dataclass
class Activation(OpLayer, builtin=True):
    """An element-wise function alone. `leaky_relu` has slope 0.01, and `gelu` is the exact one.

    Attributes:
        activation: The function.
    """

    activation: activations.Name = "relu"

    any_length = True

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        x, y, code = context.floats(x), context.empty(x.shape), activations.CODES[self.activation]
        context.ops.activate(x, code, y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            saved = x if activations.BY_CODE[code].needs_input else y
            context.ops.activate_grad(saved, dy, code, dx := context.empty(dy.shape))
            return dx

        return y, backward


@dataclass
class Dropout(OpLayer, builtin=True):
    """In training, zeroes inputs at random and scales up the rest (Srivastava and others, 2014).

    Attributes:
        rate: The chance that an input is zeroed.
    """

    rate: Fraction = 0.5

    any_length = True

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        return drop_out(self, x, self.rate if train else 0.0, context)


def drop_out(layer: OpLayer, x: np.ndarray, rate: float, context: Context) -> Forward:
    if not rate:
        return x, lambda dy, input_grad: dy
    seed = draw_seed(layer, rate, context)

    def masked(array: np.ndarray) -> np.ndarray:
        context.ops.dropout(array, rate, seed, out := context.empty(array.shape))
        return out

    return masked(context.floats(x)), lambda dy, input_grad: masked(dy)


def draw_seed(layer: OpLayer, rate: float, context: Context) -> np.ndarray:
    """The seed of one mask of dropout. A tape draws it anew, in place."""
    seed, rank = np.zeros(1, np.int64), layer.built_layer.context.rank

    def draw() -> None:
        # Ranks share the generator, so each shifts its draw to get masks of its own.
        seed[0] = (layer.rng.bit_generator.random_raw() + 0x632BE5AB * rank) % 2**32

    if rate:
        context.ops.call(draw)
    return seed


class Flatten(OpLayer, builtin=True):
    """Makes each sample one vector."""

    def build(self, shape: Shape) -> Shape:
        return (math.prod(shape),)

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        return x.reshape(len(x), *self.output_shape), lambda dy, input_grad: dy.reshape(x.shape)


@dataclass
class Reshape(Flatten, builtin=True):
    """Gives each sample another shape, with its values in the same order.

    Attributes:
        shape: Of one sample. One size may be -1, which stands for what is left.
    """

    shape: list[Annotated[int, Range(-1)]]

    def __post_init__(self) -> None:
        if 0 in self.shape or self.shape.count(-1) > 1 or len(self.shape) > MAX_AXES:
            raise SettingError(
                f"must be at most {MAX_AXES} sizes above 0, of which one may be -1, "
                f"got {brief(self.shape)}.",
                ("shape",),
            )

    def build(self, shape: Shape) -> Shape:
        size, given = math.prod(shape), abs(math.prod(self.shape))
        result = tuple(size // given if each == -1 else each for each in self.shape)
        if math.prod(result) != size:
            raise NNFrameError(
                f"needs samples of {'a multiple of ' * (-1 in self.shape)}{given} values for shape "
                f"{self.shape}, got shape {shape}, which has {size}. Change shape."
            )
        return result


class StopGradient(OpLayer, builtin=True):
    """Passes its input on, and no gradient back: the layers before it do not learn."""

    exact_gradient = False
    any_length = True

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        return x, lambda dy, input_grad: None
