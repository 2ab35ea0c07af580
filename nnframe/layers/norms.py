"""Layers that bring their input to mean 0 and variance 1, then scale and shift it."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.component import Fraction, PositiveFloat
from nnframe.errors import NNFrameError
from nnframe.initializers import Constant
from nnframe.layers.base import OpLayer
from nnframe.layers.calls import Context, Forward
from nnframe.layers.padding import warn_of_padding

__all__ = ["BatchNorm", "LayerNorm", "RMSNorm"]


@dataclass
class Norm(OpLayer, abstract=True):
    """(x - mean) / sqrt(variance + epsilon) * gain + bias, with a gain and a bias for each feature.

    Attributes:
        epsilon: Keeps the divisor away from zero.
    """

    epsilon: PositiveFloat = 1e-5

    any_length = True
    centred: ClassVar[bool] = True  # Whether it subtracts the mean, and has a bias.

    def build(self, shape: Shape) -> Shape:
        if not shape:
            raise NNFrameError("needs samples of at least one axis, got shape (). Add Flatten.")
        self.gain = self._draw("gain", Constant(1.0), shape[-1:])
        self.bias = self._draw("bias", Constant(0.0), shape[-1:]) if self.centred else None
        return shape

    def _gradients(self, context: Context, shape: Shape, input_grad: bool) -> tuple[Any, ...]:
        dx = context.empty(shape) if input_grad else None
        return context.gradient(self.gain), context.gradient(self.bias), dx


@dataclass
class BatchNorm(Norm, builtin=True):
    """Normalises each feature or channel over the batch (Ioffe and Szegedy, 2015).

        y = (x - mean) / sqrt(variance + epsilon) * gain + bias

    Training takes the batch's mean and variance, and keeps running averages of them in `mean` and
    `variance`. These serve outside training, while the layer is frozen, and for a batch that has
    only one value for each feature.

    Attributes:
        decay: The share of the running averages that each batch keeps.
    """

    decay: Fraction = 0.9

    def build(self, shape: Shape) -> Shape:
        super().build(shape)
        self.mean = self.state("mean", np.zeros(shape[-1]))
        self.variance = self.state("variance", np.ones(shape[-1]))
        return shape

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        ops, x, y, gain = context.ops, context.floats(x), context.empty(x.shape), self.gain.array
        mean, variance, count = self.mean.value, self.variance.value, x.size // x.shape[-1]
        of_batch = train and count > 1 and not self.built_layer.frozen
        if of_batch:
            warn_of_padding(self.built_layer.label, context.mask, "Use LayerNorm.")
            mean, variance = context.empty(mean.shape), context.empty(mean.shape)
            ops.moments(x, mean, variance)
            running = self.mean.value, self.variance.value
            ops.update_moments(mean, variance, count, self.decay, *running)
        assert self.bias
        ops.batch_norm(x, mean, variance, gain, self.bias.array, self.epsilon, y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            dgain, dbias, dx = self._gradients(context, x.shape, input_grad)
            ops.batch_norm_grad(
                x, mean, variance, gain, dy, self.epsilon, of_batch, dgain, dbias, dx
            )
            return dx

        return y, backward


class RowNorm(Norm, abstract=True):
    """A norm over the last axis."""

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        x, y, gain = context.floats(x), context.empty(x.shape), self.gain.array
        bias = self.bias.array if self.bias else None
        context.ops.layer_norm(x, gain, bias, self.epsilon, self.centred, y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            dgain, dbias, dx = self._gradients(context, x.shape, input_grad)
            context.ops.layer_norm_grad(x, gain, dy, self.epsilon, self.centred, dgain, dbias, dx)
            return dx

        return y, backward


class LayerNorm(RowNorm, builtin=True):
    """Normalises over the last axis: each sample, step or pixel alone (Ba and others, 2016).

    y = (x - mean) / sqrt(variance + epsilon) * gain + bias
    """

    def build(self, shape: Shape) -> Shape:
        if shape[-1:] == (1,):
            raise NNFrameError(
                f"needs at least two features in the last axis, got shape {shape}: one alone "
                "would always become 0. Move the layer, or use BatchNorm."
            )
        return super().build(shape)


class RMSNorm(RowNorm, builtin=True):
    """Divides the last axis by its root mean square (Zhang and Sennrich, 2019).

    y = x / sqrt(mean(x**2) + epsilon) * gain
    """

    centred = False
