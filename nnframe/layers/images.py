"""Layers for images, whose samples have the shape (height, width, channels)."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Literal

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.backends.numpy_ops import activations
from nnframe.component import Count, Range
from nnframe.errors import NNFrameError
from nnframe.initializers import Constant, Initializer, default_for
from nnframe.layers.base import Layer

Pixels = Annotated[int, Range(1, 1024, "[]")]
Extent = Pixels | tuple[Pixels, Pixels]
Margin = Annotated[int, Range(0, 1024)]
Padding = Literal["valid", "same"] | Margin | tuple[Margin, Margin]


def slide(shape: Shape, size: Extent, stride: Extent, padding: Padding) -> tuple[np.ndarray, Shape]:
    """The `window` that the ops take for these settings, and the output's height and width."""
    if len(shape) != 3:
        remedy = "Put it before Flatten, or add Reshape."
        if len(shape) == 2:
            remedy = f"For one channel, add Reshape with shape {[*shape, 1]}."
        raise NNFrameError(
            f"needs samples of shape (height, width, channels), got {shape}. {remedy}"
        )
    image, sizes, strides = np.array(shape[:2]), np.full(2, size), np.full(2, stride)
    if padding == "same":
        both_sides = np.maximum((image - 1) // strides * strides + sizes - image, 0)
    else:
        each_side = np.full(2, 0 if padding == "valid" else padding)
        if any(each_side >= sizes):
            raise NNFrameError(f"needs a padding less than its size, {size}, got {padding}.")
        both_sides = 2 * each_side
    if any(image + both_sides < sizes):
        least = np.maximum(sizes - both_sides, 1)
        raise NNFrameError(
            f"needs images of at least {least[0]} by {least[1]} pixels, got shape {shape}. "
            "Set padding to same, lower size, or pool less before it."
        )
    window = np.array([*sizes, *strides, *both_sides // 2], np.int64)
    return window, tuple(((image + both_sides - sizes) // strides + 1).tolist())


@dataclass
class Conv2D(Layer, builtin=True):
    """activation(patch @ weights + bias) for each patch of an image (LeCun and others, 1989).

    `weights` has the shape (height, width, channels, nout), and is not flipped.

    Attributes:
        nout: The number of output channels.
        size: Of a patch: a number, or [height, width].
        activation: The function that follows, if any.
        stride: The distance between patches: a number, or [down, across].
        padding: The zeros around the image. `valid` is none. `same` keeps the image's size, divided
            by the stride and rounded up. A number, or [rows, columns], goes on both sides.
        initializer: For `weights`. The default is that of Dense.
        bias_initializer: For `bias`.
        use_bias: Whether there is a bias.
    """

    nout: Count
    size: Extent = 3
    activation: activations.Name | None = None
    _: KW_ONLY
    stride: Extent = 1
    padding: Padding = "valid"
    initializer: Initializer | None = None
    bias_initializer: Initializer = field(default_factory=Constant)
    use_bias: bool = True

    def build(self, shape: Shape) -> Shape:
        self._window, pixels = slide(shape, self.size, self.stride, self.padding)
        initializer, nout = self.initializer or default_for(self.activation), self.nout
        patch = (*self._window[:2].tolist(), shape[2])
        self.weights = self._draw("weights", initializer, (*patch, nout))
        self.bias = self._draw("bias", self.bias_initializer, (nout,)) if self.use_bias else None
        self._code = activations.CODES[self.activation or "linear"]
        self._keeps_z = activations.BY_CODE[self._code].needs_input
        self._z, self._y = self._buffer((*pixels, nout)), self._buffer((*pixels, nout))
        self._dx = self._buffer(shape)
        return (*pixels, nout)

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        x = self._x = np.ascontiguousarray(x, self._dtype)
        y = self._y[len(x)]
        z = self._z[len(x)] if self._keeps_z else None
        bias = self.bias._data if self.bias else None
        self._ops.convolve(x, self.weights._data, bias, self._window, self._code, z, y)
        self._saved = y if z is None else z
        return y

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        w, dw = self.weights._data, self.weights._grad_buffer()
        db = self.bias._grad_buffer() if self.bias else None
        dx = self._dx[len(dy)] if self.needs_input_grad else None
        self._ops.convolve_grad(self._x, w, self._saved, dy, self._window, self._code, dw, db, dx)
        return dx


@dataclass
class Pool2D(Layer, abstract=True):
    """Sums up each patch of an image, channel by channel.

    Attributes:
        size: Of a patch: a number, or [height, width].
        stride: The distance between patches. By default, `size`.
        padding: As for Conv2D, but the padding's pixels do not count.
    """

    size: Extent = 2
    _: KW_ONLY
    stride: Extent | None = None
    padding: Padding = "valid"

    def build(self, shape: Shape) -> Shape:
        self._window, pixels = slide(shape, self.size, self.stride or self.size, self.padding)
        self._y, self._dx = self._buffer((*pixels, shape[2])), self._buffer(shape)
        return (*pixels, shape[2])


class MaxPool2D(Pool2D, builtin=True):
    """The greatest value in each patch of an image, channel by channel."""

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        self._x, y = np.ascontiguousarray(x, self._dtype), self._y[len(x)]
        self._ops.max_pool(self._x, self._window, y)
        return y

    def bprop(self, dy: np.ndarray) -> np.ndarray:
        dx = self._dx[len(dy)]
        self._ops.max_pool_grad(self._x, dy, self._window, dx)
        return dx


class AveragePool2D(Pool2D, builtin=True):
    """The mean of each patch of an image, channel by channel."""

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        y = self._y[len(x)]
        self._ops.average_pool(np.ascontiguousarray(x, self._dtype), self._window, y)
        return y

    def bprop(self, dy: np.ndarray) -> np.ndarray:
        dx = self._dx[len(dy)]
        self._ops.average_pool_grad(dy, self._window, dx)
        return dx


class GlobalAveragePool(Layer, builtin=True):
    """The mean of each channel over a whole image, or of each feature over a whole sequence."""

    def build(self, shape: Shape) -> Shape:
        if len(shape) < 2:
            raise NNFrameError(
                f"needs samples of shape (height, width, channels) or (steps, features), got "
                f"{shape}. Use it in place of Flatten."
            )
        # To the ops, a sample is one line of pixels, which one patch covers.
        self._line = (1, math.prod(shape[:-1]), shape[-1])
        self._window = np.array([*self._line[:2], 1, 1, 0, 0], np.int64)
        self._y, self._dx = self._buffer(shape[-1:]), self._buffer(self._line)
        return shape[-1:]

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        x, y = np.ascontiguousarray(x, self._dtype).reshape(len(x), *self._line), self._y[len(x)]
        self._ops.average_pool(x, self._window, y[:, None, None])
        return y

    def bprop(self, dy: np.ndarray) -> np.ndarray:
        dx = self._dx[len(dy)]
        self._ops.average_pool_grad(dy[:, None, None], self._window, dx)
        return dx.reshape(len(dy), *self.input_shape)
