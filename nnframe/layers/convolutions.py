"""The convolution along a sequence, and the transposed one. images.py has `Conv2D`."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.backends.numpy_ops import activations
from nnframe.errors import NNFrameError
from nnframe.layers.calls import Context, Forward
from nnframe.layers.images import (
    Convolution,
    Margin,
    Pixels,
    check_images,
    margins,
    slide,
    span_of,
)

__all__ = ["Conv1D", "ConvTranspose2D"]


@dataclass
class Conv1D(Convolution, builtin=True):
    """activation(patch @ weights + bias) for each run of `size` steps of a sequence.

    `weights` has the shape (size, features / groups, nout). A padded row gives what its real steps
    alone would. Those outputs keep their steps' places if the layer keeps the number of steps, and
    otherwise come first. The rest is padding.

    Attributes:
        size: The number of steps in a patch.
        stride: The distance between patches.
        padding: The steps of zeros around the sequence. `valid` is none. `same` keeps its length,
            divided by the stride and rounded up, and so does `causal`, with all zeros before it. A
            number goes on both sides.
        dilation: The distance between the steps of a patch.
        masked: Whether steps of zeros are padding, where no Embedding has a `padding_id`.
    """

    size: Pixels = 3
    _: KW_ONLY
    stride: Pixels = 1
    padding: Literal["valid", "same", "causal"] | Margin = "valid"  # type: ignore[assignment]
    dilation: Pixels = 1
    masked: bool = False

    later_fields = ()

    def build(self, shape: Shape) -> Shape:
        if len(shape) != 2:
            raise NNFrameError(
                f"needs samples of shape (steps, features), got {shape}. Put an Embedding or a "
                "Reshape before it."
            )
        self.span = int(span_of(self.size, self.dilation))
        self.keeps_steps = self.stride == 1 and self._margins(self.span)[1] == self.span
        output_shape = self._steps(shape[0]), self.nout
        self._make_parameters((self.size, self._per_group(shape[1]), self.nout))
        return output_shape

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        ops, x, steps = context.ops, context.floats(x), self._named(self._steps, x.shape[1])
        if (real := context.real_steps(x, self.masked)) is None:
            return self._along(x, int(self._margins(x.shape[1])[0]), steps, context)
        sources = context.empty((len(x), (steps - 1) * self.stride + self.span), np.int64)
        places = context.empty((len(x), steps), np.int64)
        context.mask = context.empty(places.shape, np.uint8)
        ops.call(self._arrange, real, sources, places, context.mask)
        ops.take_steps(x, sources, packed := context.empty((*sources.shape, x.shape[2])))
        z, back = self._along(packed, 0, steps, context)
        ops.take_steps(z, places, y := context.empty(z.shape))

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            ops.put_steps(dy, places, dz := context.empty(z.shape))
            if (dpacked := back(dz, input_grad)) is None:
                return None
            ops.put_steps(dpacked, sources, dx := context.empty(x.shape))
            return dx

        return y, backward

    def _along(self, x: np.ndarray, before: int, steps: int, context: Context) -> Forward:
        """To the ops, a sequence is an image of one line."""
        window = np.array([1, self.size, 1, self.stride, 0, before, 1, self.dilation], np.int64)
        y, back = self._convolve(x[:, None], window, (1, steps), context)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            dx = back(dy[:, None], input_grad)
            return None if dx is None else dx[:, 0]

        return y[:, 0], backward

    def _arrange(
        self, real: np.ndarray, sources: np.ndarray, places: np.ndarray, mask: np.ndarray
    ) -> None:
        """Fills the indexes that put each row's real steps among its own zeros, and its outputs."""
        lengths, ranks = real.sum(axis=1, dtype=np.int64), real.cumsum(axis=1, dtype=np.int64) - 1
        before, counts = self._margins(lengths)
        rows, steps = np.nonzero(real)
        slots = before[rows] + ranks[rows, steps]
        read = slots < sources.shape[1]
        sources[...] = -1
        sources[rows[read], slots[read]] = steps[read]
        if not self.keeps_steps:
            ranks = np.arange(places.shape[1])
            real = (ranks < counts[:, None]) & (lengths[:, None] > 0)
        mask[...], places[...] = real, np.where(real, ranks, -1)

    def _margins(self, lengths: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return margins(np.asarray(lengths), self.span, self.stride, self.padding)

    def _steps(self, length: int) -> int:
        if (steps := int(self._margins(length)[1])) < 1:
            raise NNFrameError(
                f"has patches that span {self.span} steps, but gets only {length}. Set padding to "
                "same, lower size, or pad the sequences."
            )
        return steps


@dataclass
class ConvTranspose2D(Convolution, builtin=True):
    """Each pixel adds pixel @ weights to a patch of a larger image (Zeiler and others, 2010).

    It is the gradient of a `Conv2D` with these settings, and so undoes that one's change of size.
    `weights` has the shape (height, width, nout / groups, channels).

    Attributes:
        stride: The distance between patches of the output: a number, or [down, across].
        padding: What is cut from around the output. `valid` is nothing. `same` leaves the image's
            size times the stride. A number, or [rows, columns], goes from both sides.
        output_padding: Pixels added below and to the right, fewer than the stride. They make up
            for those that the `Conv2D` would round away.
    """

    _: KW_ONLY
    output_padding: Margin | tuple[Margin, Margin] = 0

    def build(self, shape: Shape) -> Shape:
        check_images(shape)
        extra = np.full(2, self.output_padding)
        if any(extra >= np.full(2, self.stride)) or (self.padding == "same" and extra.any()):
            raise NNFrameError(
                f"needs an output_padding less than its stride, {self.stride}, and 0 with padding "
                f"same, got {self.output_padding}."
            )
        self.window, pixels = self._slide(shape)
        self._per_group(shape[2])
        self._make_parameters((*self.window[:2].tolist(), self._per_group(self.nout), shape[2]))
        return (*pixels, self.nout)

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        ops, x, w = context.ops, context.floats(x), self.weights.array
        window, pixels = self.slide_over(x)
        code = activations.CODES[self.activation or "linear"]
        y = z = context.empty((len(x), *pixels, self.nout))
        ops.convolve_grad(None, w, x, x, window, 0, None, None, z)
        if self.bias:
            ops.add_bias(self.bias.array, z)
        if code:
            ops.activate(z, code, y := context.empty(z.shape))

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            dz, saved = dy, z if activations.BY_CODE[code].needs_input else y
            if code:
                ops.activate_grad(saved, dy, code, dz := context.empty(dy.shape))
            if (db := context.gradient(self.bias)) is not None:
                ops.add_bias_grad(dz, db)
            if (dw := context.gradient(self.weights)) is not None:
                ops.convolve_grad(dz, w, x, x, window, 0, dw, None, None)
            if not input_grad:
                return None
            ops.convolve(dz, w, None, window, 0, None, dx := context.empty(x.shape))
            return dx

        return y, backward

    def _slide(self, shape: Shape) -> tuple[np.ndarray, Shape]:
        """The window that leads back from the output, and the output's height and width."""
        image, stride = np.array(shape[:2]), np.full(2, self.stride)
        pixels = image * stride
        if self.padding != "same":
            cut = np.full(2, 0 if self.padding == "valid" else self.padding)
            pixels += span_of(self.size, self.dilation) - stride - 2 * cut + self.output_padding
        if any(pixels < 1):
            raise NNFrameError(f"leaves no pixels of samples of shape {shape}. Lower padding.")
        output = tuple(pixels.tolist())
        settings = self.size, self.stride, self.padding, self.dilation
        return slide((*output, self.nout), *settings)[0], output

    def _initial(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        """An initializer takes the last axis for the outputs, and here it is the inputs."""
        *patch, width, channels = shape
        drawn = super()._initial((*patch, channels // self.groups, self.nout), rng)
        return drawn.reshape(*patch, -1, self.groups, width).swapaxes(2, 4).reshape(shape)
