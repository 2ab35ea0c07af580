"""Planted bugs. Each is one slip in a correct layer, between correct neighbours."""

from dataclasses import dataclass

import numpy as np

from nnframe import Constant, Dense, Flatten, Layer

from . import layers as own
from .case import IMAGE, STEPS, Case, among, ids
from .layers import Linear, Pointwise, normal_cdf, relu, sigmoid


class NotTransposed(Linear):
    def dx(self, dy):
        return dy @ self.w.value


class TransposedGradient(Linear):
    def dw(self, dy):
        return dy.T @ self.x


class SignFlipped(Linear):
    def dw(self, dy):
        return -super().dw(dy)


class BiasAveraged(Linear):
    def db(self, dy):
        return dy.mean(axis=0)


class BiasForgotten(Linear):
    def db(self, dy):
        return None


class BiasOfTwoAxes(Linear):
    def db(self, dy):
        return dy.sum(axis=0, keepdims=True)


class OneEntry(Linear):
    def dw(self, dy):
        dw = super().dw(dy)
        dw[171, 93] *= 2
        return dw


class AddsToGrad(Linear):
    def bprop(self, dy):
        self.w.grad += self.dw(dy)
        self.b.grad += self.db(dy)
        return self.dx(dy)


class KeepsASum(Linear):
    total = 0

    def dw(self, dy):
        self.total = self.total + super().dw(dy)
        return self.total


class StaleCache(Linear):
    x = None

    def fprop(self, x, train):
        self.x = x.copy() if self.x is None else self.x
        return x @ self.w.value + self.b.value


@dataclass
class InputScaled(Linear):
    by: float = 2.0

    def dx(self, dy):
        return super().dx(dy) * self.by


class NoReturn(Linear):
    def bprop(self, dy):
        super().bprop(dy)


class InPlace(Layer):
    def fprop(self, x, train):
        self.off = x < 0
        x[self.off] = 0
        return x

    def bprop(self, dy):
        return dy * ~self.off


class NoRescale(own.Drop):
    def bprop(self, dy):
        return dy * self.mask


class NewMask(own.Drop):
    def bprop(self, dy):
        return dy * self.draw(dy.shape) / (1 - self.rate)


class NoMeanPath(own.Standardize):
    def dx(self, dz):
        return (dz - self.z * (dz * self.z).mean(axis=0)) / self.std


class NoVariancePath(own.Standardize):
    def dx(self, dz):
        return (dz - dz.mean(axis=0)) / self.std


class NoGamma(own.Standardize):
    def bprop(self, dy):
        super().bprop(dy)
        return self.dx(dy)


class Overwrites(own.Lookup):
    def bprop(self, dy):
        grad = np.zeros(self.table.shape)
        grad[self.ids] += dy
        self.table.grad = grad


class TiesAllGet(own.Pool):
    def shares(self):
        return self.top


class NotFlipped(own.Convolve):
    def dx(self, dy, kernel):
        return super().dx(dy, kernel[:, ::-1, ::-1])


class BorderLost(own.Convolve):
    def dx(self, dy, kernel):
        return np.pad(super().dx(dy, kernel)[:, 1:-1, 1:-1], [(0, 0), (1, 1), (1, 1), (0, 0)])


class Truncated(own.Elman):
    reach = 4


class WrongStep(own.Elman):
    lag = 1


class NoSkipPath(own.Skip):
    def bprop(self, dy):
        return self.inner.bprop(dy)


class IgnoresSmoothing(own.SoftLabels):
    def bprop(self, dloss):
        return super().bprop(dloss, smoothing=0)


class IgnoresClassWeights(own.SoftLabels):
    def bprop(self, dloss):
        return super().bprop(dloss, weights=1)


class IgnoresDelta(own.Robust):
    def bprop(self, dloss):
        return dloss[:, None] * self.error


def tanh_gelu_slope(x):
    t = np.tanh(0.7978845608 * (x + 0.044715 * x**3))
    return (1 + t) / 2 + x / 2 * (1 - t * t) * 0.7978845608 * (1 + 3 * 0.044715 * x * x)


def planted(layer: Layer, shape: tuple[int, ...] = (5,)) -> Case:
    return among(layer, shape, "layers.1")


def pointwise(function, slope) -> Case:
    return planted(Pointwise(function, slope))


def hidden(after: Dense) -> Case:
    """A bug that no gradient of the whole model reaches."""
    return Case([Dense(6, "tanh"), SignFlipped(), after, Dense(3)], where="layers.1")


def cost(kind: type) -> Case:
    return Case([Dense(6, "tanh"), Dense(3)], where="cost", cost=kind())


BUGS = {
    "dense: W for its transpose": planted(NotTransposed()),
    "dense: the weights' gradient transposed": planted(TransposedGradient()),
    "dense: sign flipped": planted(SignFlipped()),
    "dense: bias averaged": planted(BiasAveraged()),
    "dense: bias forgotten": planted(BiasForgotten()),
    "dense: bias of shape (1, n)": planted(BiasOfTwoAxes()),
    "dense: one entry of 256 by 256": Case([Dense(256), OneEntry(256), Dense(3)], where="layers.1"),
    "dense: grad +=": planted(AddsToGrad()),
    "dense: a sum that is never cleared": planted(KeepsASum()),
    "dense: a stale cache": planted(StaleCache()),
    "dense: no return value": planted(NoReturn()),
    "dense: input gradient of the first layer": Case([InputScaled(), Dense(3)], where="layers.0"),
    "dense: off by 1e-6": planted(InputScaled(by=1 + 1e-6)),
    "dense: behind a zero layer": hidden(Dense(4, initializer=Constant())),
    "dense: behind dead units": hidden(Dense(4, "relu", bias_initializer=Constant(-50))),
    "dense: behind saturation": hidden(Dense(4, "tanh", bias_initializer=Constant(50))),
    "activation: input overwritten": planted(InPlace()),
    "activation: x for y in the sigmoid": pointwise(sigmoid, lambda x: x * (1 - x)),
    "activation: slope below 0": pointwise(lambda x: np.maximum(x, 0.01 * x), lambda x: x > 0),
    "activation: slope above 6": pointwise(lambda x: np.clip(x, 0, 6), lambda x: x > 0),
    "activation: a constant off by 0.1%": pointwise(np.sin, lambda x: 1.001 * np.cos(x)),
    "activation: GELU's tanh gradient": pointwise(lambda x: x * normal_cdf(x), tanh_gelu_slope),
    "activation: NaN at 0": pointwise(relu, lambda x: relu(x) / x),
    "activation: overflow in float32": pointwise(
        lambda x: np.logaddexp(0, x), lambda x: np.exp(x) / (1 + np.exp(x))
    ),
    "dropout: no rescale": planted(NoRescale()),
    "dropout: a new mask": planted(NewMask()),
    "BatchNorm: no mean path": planted(NoMeanPath()),
    "BatchNorm: no variance path": planted(NoVariancePath()),
    "BatchNorm: no gamma": planted(NoGamma()),
    "embedding: repeated ids overwrite": Case(
        [Overwrites(), Flatten(), Dense(3)], (1,), "layers.0", inputs=ids
    ),
    "pooling: ties all get the gradient": planted(TiesAllGet(), IMAGE),
    "convolution: kernel not flipped": planted(NotFlipped(), IMAGE),
    "convolution: border lost": planted(BorderLost(), IMAGE),
    "recurrent: truncated": planted(Truncated(), STEPS),
    "recurrent: the wrong step's state": planted(WrongStep(), STEPS),
    "residual: no skip path": planted(NoSkipPath()),
    "cost: smoothing ignored": cost(IgnoresSmoothing),
    "cost: class weights ignored": cost(IgnoresClassWeights),
    "cost: Huber's delta ignored": cost(IgnoresDelta),
}
