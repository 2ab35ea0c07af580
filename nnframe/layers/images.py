"""Layers for images, whose samples have the shape (height, width, channels)."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.backends.numpy_ops import activations
from nnframe.component import Count, Range, internal
from nnframe.component.fields import later_field
from nnframe.errors import NNFrameError
from nnframe.initializers import Constant, Initializer, default_for
from nnframe.layers.base import OpLayer
from nnframe.layers.calls import Context, Forward
from nnframe.layers.padding import warn_of_padding

__all__ = ["AveragePool2D", "Conv2D", "GlobalAveragePool", "MaxPool2D"]

Pixels = Annotated[int, Range(1, 1024, "[]")]
Extent = Pixels | tuple[Pixels, Pixels]
Margin = Annotated[int, Range(0, 1024)]
Padding = Literal["valid", "same"] | Margin | tuple[Margin, Margin]


def span_of(size: Extent, dilation: Extent) -> np.ndarray:
    """The length of a patch, with the gaps between its pixels."""
    return np.subtract(size, 1) * np.array(dilation) + 1


def margins(length: np.ndarray, span: Any, stride: Any, padding: Any) -> tuple[Any, Any]:
    """How much padding goes before a line of pixels or steps, and how many patches fit."""
    if padding == "same":
        both_sides = np.maximum((length - 1) // stride * stride + span - length, 0)
        before = both_sides // 2
    elif padding == "causal":
        before = both_sides = np.full_like(length, span - 1)
    else:
        before = np.full_like(length, 0 if padding == "valid" else padding)
        if np.any(before >= span):
            size = span if np.ndim(span) == 0 else span[0] if span[0] == span[1] else span.tolist()
            raise NNFrameError(f"needs a padding less than its size, {size}, got {padding}.")
        both_sides = 2 * before
    return before, (length + both_sides - span) // stride + 1


def check_images(shape: Shape) -> None:
    if len(shape) != 3:
        remedy = "Put it before Flatten, or add Reshape."
        if len(shape) == 2:
            remedy = f"For one channel, add Reshape with shape {[*shape, 1]}."
        raise NNFrameError(
            f"needs samples of shape (height, width, channels), got {shape}. {remedy}"
        )


def slide(
    shape: Shape, size: Extent, stride: Extent, padding: Padding, dilation: Extent = 1
) -> tuple[np.ndarray, Shape]:
    """The `window` that the ops take for these settings, and the output's height and width."""
    check_images(shape)
    spans, strides = np.full(2, span_of(size, dilation)), np.full(2, stride)
    before, pixels = margins(np.array(shape[:2]), spans, strides, padding)
    if any(pixels < 1):
        least = np.maximum(spans - 2 * before, 1)
        raise NNFrameError(
            f"needs images of at least {least[0]} by {least[1]} pixels, got shape {shape}. "
            "Set padding to same, lower size, or pool less before it."
        )
    gaps = [] if dilation == 1 else np.full(2, dilation).tolist()
    return np.array([*np.full(2, size), *strides, *before, *gaps], np.int64), tuple(pixels.tolist())


class Sliding(OpLayer, abstract=True):
    """A layer that works on patches, of which a larger input has more."""

    any_length = True
    if TYPE_CHECKING:
        window: np.ndarray

    def _named(self, function: Callable[[Any], Any], size: Any) -> Any:
        """Works out a batch's shapes as `build` would, and names the layer if they do not fit."""
        try:
            return function(size)
        except NNFrameError as error:
            raise NNFrameError(f"{self.built_layer.label} {error}") from None

    def _slide(self, shape: Shape) -> tuple[np.ndarray, Shape]:
        raise NotImplementedError

    @internal
    def slide_over(self, x: np.ndarray) -> tuple[np.ndarray, Shape]:
        """The window and the output's height and width, for images of any size."""
        if x.shape[1:] == self.input_shape:
            return self.window, self.output_shape[:2]
        return self._named(self._slide, x.shape[1:])


@dataclass
class Convolution(Sliding, abstract=True):
    """Multiplies each patch by the same weights.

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
        groups: The channels and the outputs are cut into this many parts, and each part of the
            outputs sees one of the channels. With one for each channel, it is depthwise.
        dilation: The distance between the pixels of a patch: a number, or [down, across].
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
    groups: Count = 1
    dilation: Extent = 1

    later_fields: ClassVar[tuple[str, ...]] = ("groups", "dilation")

    def _per_group(self, channels: int) -> int:
        groups = later_field(self, Convolution, "groups")
        if channels % groups or self.nout % groups:
            raise NNFrameError(
                f"needs groups ({groups}) to divide both nout ({self.nout}) and its input's "
                f"channels ({self.input_shape[-1]}). Change groups or nout."
            )
        return channels // groups

    def _make_parameters(self, shape: Shape) -> None:
        self.weights, nout = self._draw("weights", self._initial, shape), self.nout
        self.bias = self._draw("bias", self.bias_initializer, (nout,)) if self.use_bias else None

    def _initial(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        return np.asarray((self.initializer or default_for(self.activation))(shape, rng))

    def _convolve(
        self, x: np.ndarray, window: np.ndarray, pixels: Shape, context: Context
    ) -> Forward:
        ops, x = context.ops, context.floats(x)
        w = self.weights.array.reshape(*window[:2], -1, self.nout)
        code = activations.CODES[self.activation or "linear"]
        y = context.empty((len(x), *pixels, self.nout))
        z = context.empty(y.shape) if activations.BY_CODE[code].needs_input else None
        ops.convolve(x, w, self.bias.array if self.bias else None, window, code, z, y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            dw, db = context.gradient(self.weights), context.gradient(self.bias)
            dw = None if dw is None else dw.reshape(w.shape)
            dx = context.empty(x.shape) if input_grad else None
            ops.convolve_grad(x, w, y if z is None else z, dy, window, code, dw, db, dx)
            return dx

        return y, backward


class Conv2D(Convolution, builtin=True):
    """activation(patch @ weights + bias) for each patch of an image (LeCun and others, 1989).

    `weights` has the shape (height, width, channels / groups, nout), and is not flipped.
    """

    def build(self, shape: Shape) -> Shape:
        self.window, pixels = self._slide(shape)
        self._make_parameters((*self.window[:2].tolist(), self._per_group(shape[2]), self.nout))
        return (*pixels, self.nout)

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        return self._convolve(x, *self.slide_over(x), context)

    def _slide(self, shape: Shape) -> tuple[np.ndarray, Shape]:
        dilation = later_field(self, Convolution, "dilation")
        return slide(shape, self.size, self.stride, self.padding, dilation)


@dataclass
class Pool2D(Sliding, abstract=True):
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
        self.window, pixels = self._slide(shape)
        return (*pixels, shape[2])

    def _slide(self, shape: Shape) -> tuple[np.ndarray, Shape]:
        return slide(shape, self.size, self.stride or self.size, self.padding)


class MaxPool2D(Pool2D, builtin=True):
    """The greatest value in each patch of an image, channel by channel."""

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        window, pixels = self.slide_over(x)
        x, y = context.floats(x), context.empty((len(x), *pixels, x.shape[-1]))
        context.ops.max_pool(x, window, y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            context.ops.max_pool_grad(x, dy, window, dx := context.empty(x.shape))
            return dx

        return y, backward


class AveragePool2D(Pool2D, builtin=True):
    """The mean of each patch of an image, channel by channel."""

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        window, pixels = self.slide_over(x)
        return _average(x, window, (*pixels, x.shape[-1]), context)


@dataclass
class GlobalAveragePool(OpLayer, builtin=True):
    """The mean of each channel over a whole image, or of each feature over a whole sequence.

    Attributes:
        masked: Whether the mean leaves out a sequence's padding: the steps that held an Embedding's
            `padding_id` or, without one, the steps of zeros.
    """

    _: KW_ONLY
    masked: bool = False

    any_length = True
    later_fields = ("masked",)

    def build(self, shape: Shape) -> Shape:
        if len(shape) < 2:
            raise NNFrameError(
                f"needs samples of shape (height, width, channels) or (steps, features), got "
                f"{shape}. Use it in place of Flatten."
            )
        if later_field(self, GlobalAveragePool, "masked") and len(shape) > 2:
            raise NNFrameError(
                f"is masked, so it needs samples of shape (steps, features), got {shape}. "
                "Remove masked."
            )
        return shape[-1:]

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        if later_field(self, GlobalAveragePool, "masked"):
            return _average_of_real_steps(x, context)
        warn_of_padding(self.built_layer.label, context.mask, "Set masked.")
        # To the ops, a sample is one line of pixels, which one patch covers.
        line = x.reshape(len(x), 1, math.prod(x.shape[1:-1]), x.shape[-1])
        window = np.array([*line.shape[1:3], 1, 1, 0, 0], np.int64)
        y, backward = _average(line, window, (1, 1, x.shape[-1]), context)
        return y[:, 0, 0], lambda dy, input_grad: backward(dy[:, None, None], True).reshape(x.shape)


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
