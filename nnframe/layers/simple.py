"""Layers without parameters."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.backends.numpy_ops import activations
from nnframe.component import Fraction, Range
from nnframe.errors import NNFrameError, SettingError, brief
from nnframe.layers.base import Layer

MAX_AXES = 16


@dataclass
class Activation(Layer, builtin=True):
    """An element-wise function alone. `leaky_relu` has slope 0.01, and `gelu` is the exact one.

    Attributes:
        activation: The function.
    """

    activation: activations.Name = "relu"

    _only_ops = True

    def build(self, shape: Shape) -> Shape:
        self._code = activations.CODES[self.activation]
        self._y, self._dx = self._buffer(shape), self._buffer(shape)
        return shape

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        x, y = np.ascontiguousarray(x, self._dtype), self._y[len(x)]
        self._ops.activate(x, self._code, y)
        self._saved = x if activations.BY_CODE[self._code].needs_input else y
        return y

    def bprop(self, dy: np.ndarray) -> np.ndarray:
        dx = self._dx[len(dy)]
        self._ops.activate_grad(self._saved, dy, self._code, dx)
        return dx


@dataclass
class Dropout(Layer, builtin=True):
    """In training, zeroes inputs at random and scales up the rest (Srivastava and others, 2014).

    Attributes:
        rate: The chance that an input is zeroed.
    """

    rate: Fraction = 0.5

    _only_ops = True
    _op_settings = ("rate",)

    def build(self, shape: Shape) -> Shape:
        self._seed = np.zeros(1, np.int64)
        self._y, self._dx = self._buffer(shape), self._buffer(shape)
        return shape

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        self._drops = bool(train and self.rate)
        if not self._drops:
            return x
        self._redraw()
        y = self._y[len(x)]
        self._ops.dropout(np.ascontiguousarray(x, self._dtype), self.rate, self._seed, y)
        return y

    def bprop(self, dy: np.ndarray) -> np.ndarray:
        if not self._drops:
            return dy
        dx = self._dx[len(dy)]
        self._ops.dropout(dy, self.rate, self._seed, dx)
        return dx

    def _redraw(self) -> None:
        if self.rate:  # Ranks share the generator, so each shifts its draw to get masks of its own.
            draw = self.rng.bit_generator.random_raw()
            self._seed[0] = (draw + 0x632BE5AB * self._site.rank) % 2**32


class Flatten(Layer, builtin=True):
    """Makes each sample one vector."""

    _only_ops = True

    def build(self, shape: Shape) -> Shape:
        return (math.prod(shape),)

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        return x.reshape(len(x), *self.output_shape)

    def bprop(self, dy: np.ndarray) -> np.ndarray:
        return dy.reshape(len(dy), *self.input_shape)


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


class StopGradient(Layer, builtin=True):
    """Passes its input on, and no gradient back: the layers before it do not learn."""

    exact_gradient = False

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        return x

    def bprop(self, dy: np.ndarray) -> None:
        return None
