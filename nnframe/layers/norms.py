"""Layers that bring their input to mean 0 and variance 1, then scale and shift it."""

from dataclasses import dataclass

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.component import Fraction, PositiveFloat
from nnframe.errors import NNFrameError
from nnframe.initializers import Constant
from nnframe.layers.base import Layer


@dataclass
class Norm(Layer, abstract=True):
    """(x - mean) / sqrt(variance + epsilon) * gain + bias, with a gain and a bias for each feature.

    Attributes:
        epsilon: Keeps the divisor away from zero.
    """

    epsilon: PositiveFloat = 1e-5

    def build(self, shape: Shape) -> Shape:
        if not shape:
            raise NNFrameError("needs samples of at least one axis, got shape (). Add Flatten.")
        self.gain = self._draw("gain", Constant(1.0), shape[-1:])
        self.bias = self._draw("bias", Constant(0.0), shape[-1:])
        self._y, self._dx = self._buffer(shape), self._buffer(shape)
        return shape

    def _gradients(self, rows: int) -> tuple[np.ndarray | None, ...]:
        dx = self._dx[rows] if self.needs_input_grad else None
        return self.gain._grad_buffer(), self.bias._grad_buffer(), dx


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
        self._of_batch = np.zeros((2, shape[-1]), self._dtype)
        return shape

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        x = self._x = np.ascontiguousarray(x, self._dtype)
        mean, variance, count = self.mean.value, self.variance.value, x.size // x.shape[-1]
        self._own_moments = train and count > 1 and not _frozen(self)
        if self._own_moments:
            running_mean, running_variance, (mean, variance) = mean, variance, self._of_batch
            self._ops.moments(x, mean, variance)
            running_mean += (1 - self.decay) * (mean - running_mean)
            unbiased = variance * (count / (count - 1))
            running_variance += (1 - self.decay) * (unbiased - running_variance)
        self._moments, y = (mean, variance), self._y[len(x)]
        self._ops.batch_norm(x, mean, variance, self.gain._data, self.bias._data, self.epsilon, y)
        return y

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        inputs = (self._x, *self._moments, self.gain._data, dy)
        dgain, dbias, dx = self._gradients(len(dy))
        self._ops.batch_norm_grad(*inputs, self.epsilon, self._own_moments, dgain, dbias, dx)
        return dx


def _frozen(layer: Layer | None) -> bool:
    return layer is not None and (not layer.trainable or _frozen(layer._parent))


class LayerNorm(Norm, builtin=True):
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

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        self._x, y = np.ascontiguousarray(x, self._dtype), self._y[len(x)]
        self._ops.layer_norm(self._x, self.gain._data, self.bias._data, self.epsilon, y)
        return y

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        dgain, dbias, dx = self._gradients(len(dy))
        self._ops.layer_norm_grad(self._x, self.gain._data, dy, self.epsilon, dgain, dbias, dx)
        return dx
