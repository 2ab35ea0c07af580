"""Layers for images, whose samples have the shape (height, width, channels)."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, Literal

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.backends.numpy_ops import activations
from nnframe.component import Count, Range
from nnframe.errors import NNFrameError
from nnframe.initializers import Constant, Initializer, default_for
from nnframe.layers.base import OpLayer
from nnframe.layers.calls import Context, Forward

__all__ = ["AveragePool2D", "Conv2D", "GlobalAveragePool", "MaxPool2D"]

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
class Conv2D(OpLayer, builtin=True):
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

    any_length = True

    def build(self, shape: Shape) -> Shape:
        self.window, pixels = slide(shape, self.size, self.stride, self.padding)
        initializer, nout = self.initializer or default_for(self.activation), self.nout
        patch = (*self.window[:2].tolist(), shape[2])
        self.weights = self._draw("weights", initializer, (*patch, nout))
        self.bias = self._draw("bias", self.bias_initializer, (nout,)) if self.use_bias else None
        return (*pixels, nout)

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        ops, x, w = context.ops, context.floats(x), self.weights.array
        window, pixels = _slide_over(self, x)
        code = activations.CODES[self.activation or "linear"]
        y = context.empty((len(x), *pixels, self.nout))
        z = context.empty(y.shape) if activations.BY_CODE[code].needs_input else None
        ops.convolve(x, w, self.bias.array if self.bias else None, window, code, z, y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            dw, db = context.gradient(self.weights), context.gradient(self.bias)
            dx = context.empty(x.shape) if input_grad else None
            ops.convolve_grad(x, w, y if z is None else z, dy, window, code, dw, db, dx)
            return dx

        return y, backward


@dataclass
class Pool2D(OpLayer, abstract=True):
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

    any_length = True

    def build(self, shape: Shape) -> Shape:
        self.window, pixels = slide(shape, self.size, self.stride or self.size, self.padding)
        return (*pixels, shape[2])


class MaxPool2D(Pool2D, builtin=True):
    """The greatest value in each patch of an image, channel by channel."""

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        window, pixels = _slide_over(self, x)
        x, y = context.floats(x), context.empty((len(x), *pixels, x.shape[-1]))
        context.ops.max_pool(x, window, y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            context.ops.max_pool_grad(x, dy, window, dx := context.empty(x.shape))
            return dx

        return y, backward


class AveragePool2D(Pool2D, builtin=True):
    """The mean of each patch of an image, channel by channel."""

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        window, pixels = _slide_over(self, x)
        return _average(x, window, (*pixels, x.shape[-1]), context)


@dataclass
class GlobalAveragePool(OpLayer, builtin=True):
    """The mean of each channel over a whole image, or of each feature over a whole sequence.

    Attributes:
        masked: Whether the mean leaves out a sequence's padding: the steps that held an Embedding's
            `padding_id` or, without one, the steps of zeros.
    """

    masked: bool = False

    any_length = True
    later_fields = ("masked",)

    def build(self, shape: Shape) -> Shape:
        if len(shape) < 2:
            raise NNFrameError(
                f"needs samples of shape (height, width, channels) or (steps, features), got "
                f"{shape}. Use it in place of Flatten."
            )
        if self.masked and len(shape) > 2:
            raise NNFrameError(
                f"is masked, so it needs samples of shape (steps, features), got {shape}. "
                "Remove masked."
            )
        return shape[-1:]

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        if self.masked:
            return _average_of_real_steps(x, context)
        # To the ops, a sample is one line of pixels, which one patch covers.
        line = x.reshape(len(x), 1, math.prod(x.shape[1:-1]), x.shape[-1])
        window = np.array([*line.shape[1:3], 1, 1, 0, 0], np.int64)
        y, backward = _average(line, window, (1, 1, x.shape[-1]), context)
        return y[:, 0, 0], lambda dy, input_grad: backward(dy[:, None, None], True).reshape(x.shape)


def _slide_over(layer: Conv2D | Pool2D, x: np.ndarray) -> tuple[np.ndarray, Shape]:
    """`slide` for a batch, whose images need not have the size that the layer was built for."""
    if x.shape[1:] == layer.input_shape:
        return layer.window, layer.output_shape[:2]
    try:
        return slide(x.shape[1:], layer.size, layer.stride or layer.size, layer.padding)
    except NNFrameError as error:
        raise NNFrameError(f"{layer.built_layer.label} {error}") from None


def _average_of_real_steps(x: np.ndarray, context: Context) -> Forward:
    real, y = context.real_steps(x, masked=True), context.empty((len(x), x.shape[-1]))
    context.ops.average_real_steps(context.floats(x), real, y)

    def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray:
        context.ops.average_real_steps_grad(dy, real, dx := context.empty(x.shape))
        return dx

    return y, backward


def _average(x: np.ndarray, window: np.ndarray, shape: Shape, context: Context) -> Any:
    context.ops.average_pool(context.floats(x), window, y := context.empty((len(x), *shape)))

    def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray:
        context.ops.average_pool_grad(dy, window, dx := context.empty(x.shape))
        return dx

    return y, backward
