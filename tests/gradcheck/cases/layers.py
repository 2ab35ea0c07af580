"""Correct layers and costs, written as a user would. The planted bugs derive from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnframe import Cost, Dense, Layer, SparseRows


@dataclass
class Pointwise(Layer):
    function: Callable
    slope: Callable

    def fprop(self, x, train):
        self.x = x
        return self.function(x)

    def bprop(self, dy):
        return dy * self.slope(self.x)


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def relu(x):
    return np.maximum(x, 0)


def normal_cdf(x):
    return 0.5 + 0.5 * np.vectorize(math.erf, otypes=[x.dtype])(x / math.sqrt(2))


@dataclass
class Linear(Layer):
    nout: int = 6

    def build(self, shape):
        weights = self.rng.normal(0, shape[0] ** -0.5, (shape[0], self.nout))
        self.w, self.b = self.param("weights", weights), self.param("bias", np.zeros(self.nout))
        return (self.nout,)

    def fprop(self, x, train):
        self.x = x
        return x @ self.w.value + self.b.value

    def bprop(self, dy):
        self.w.grad, self.b.grad = self.dw(dy), self.db(dy)
        return self.dx(dy)

    def dw(self, dy):
        return self.x.T @ dy

    def db(self, dy):
        return dy.sum(axis=0)

    def dx(self, dy):
        return dy @ self.w.value.T


class SingleLinear(Linear):
    """Casts to float32 inside."""

    def fprop(self, x, train):
        self.x = x.astype(np.float32)
        return self.x @ self.w.value.astype(np.float32) + self.b.value.astype(np.float32)


class SingleInside(Layer):
    """Casts to float32 and back, and keeps no trace of it."""

    def fprop(self, x, train):
        self.y = np.tanh(x.astype(np.float32)).astype(x.dtype)
        return x + self.y

    def bprop(self, dy):
        return dy * (2 - self.y**2)


@dataclass
class Drop(Layer):
    rate: float = 0.25

    def draw(self, shape):
        return self.rng.random(shape) >= self.rate

    def fprop(self, x, train):
        self.mask = self.draw(x.shape)
        return x * self.mask / (1 - self.rate)

    def bprop(self, dy):
        return dy * self.mask / (1 - self.rate)


class GlobalDrop(Drop):
    def draw(self, shape):
        return np.random.rand(*shape) >= self.rate


class Softmax(Layer):
    def fprop(self, x, train):
        e = np.exp(x - x.max(axis=-1, keepdims=True))
        self.y = e / e.sum(axis=-1, keepdims=True)
        return self.y

    def bprop(self, dy):
        return self.y * (dy - (dy * self.y).sum(axis=-1, keepdims=True))


class UnitLength(Layer):
    def fprop(self, x, train):
        self.length = np.sqrt((x * x).sum(axis=-1, keepdims=True) + 1e-12)
        self.y = x / self.length
        return self.y

    def bprop(self, dy):
        return (dy - self.y * (dy * self.y).sum(axis=-1, keepdims=True)) / self.length


class RunningScale(Layer):
    """Divides by a running mean of the inputs' size, and then updates it."""

    def build(self, shape):
        self.size = self.state("size", np.ones(shape))

    def fprop(self, x, train):
        self.factor = 1 / self.size.value
        self.size.value = 0.9 * self.size.value + 0.1 * abs(x).mean(axis=0)
        return x * self.factor

    def bprop(self, dy):
        return dy * self.factor


class Standardize(Layer):
    """Batch normalisation."""

    def build(self, shape):
        self.gamma = self.param("gamma", np.ones(shape))
        self.beta = self.param("beta", np.zeros(shape))

    def fprop(self, x, train):
        self.std = np.sqrt(x.var(axis=0) + 1e-5)
        self.z = (x - x.mean(axis=0)) / self.std
        return self.z * self.gamma.value + self.beta.value

    def bprop(self, dy):
        self.gamma.grad, self.beta.grad = (dy * self.z).sum(axis=0), dy.sum(axis=0)
        return self.dx(dy * self.gamma.value)

    def dx(self, dz):
        return (dz - dz.mean(axis=0) - self.z * (dz * self.z).mean(axis=0)) / self.std


class BiasThenStandardize(Standardize):
    """The true gradient of its bias is zero."""

    def build(self, shape):
        super().build(shape)
        self.bias = self.param("bias", np.zeros(shape))

    def fprop(self, x, train):
        return super().fprop(x + self.bias.value, train)

    def bprop(self, dy):
        dx = super().bprop(dy)
        self.bias.grad = dx.sum(axis=0)
        return dx


class Lookup(Layer):
    def build(self, shape):
        self.table = self.param("table", self.rng.normal(size=(20, 3)))
        return (*shape, 3)

    def fprop(self, x, train):
        self.ids = x
        return self.table.value[x]

    def bprop(self, dy):
        self.table.grad = SparseRows(self.ids, dy)


class Pool(Layer):
    """The maximum of each 2 by 2 patch. Ties share the gradient."""

    def build(self, shape):
        return shape[0] // 2, shape[1] // 2, shape[2]

    def fprop(self, x, train):
        patches = x.reshape(len(x), self.output_shape[0], 2, self.output_shape[1], 2, -1)
        self.top = patches == patches.max(axis=(2, 4), keepdims=True)
        return patches.max(axis=(2, 4))

    def bprop(self, dy):
        return (self.shares() * dy[:, :, None, :, None]).reshape(len(dy), *self.input_shape)

    def shares(self):
        return self.top / self.top.sum(axis=(2, 4), keepdims=True)


class Convolve(Layer):
    """3 by 3, with as many channels out as in, and zeros around the image."""

    def build(self, shape):
        self.kernel = self.param("kernel", self.rng.normal(0, 0.3, (shape[2], 3, 3, shape[2])))

    def patches(self, x):
        return sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))

    def fprop(self, x, train):
        self.x = x
        return np.tensordot(self.patches(x), self.kernel.value, 3)

    def bprop(self, dy):
        self.kernel.grad = np.tensordot(self.patches(self.x), dy, ([0, 1, 2], [0, 1, 2]))
        return self.dx(dy, self.kernel.value.transpose(3, 1, 2, 0))

    def dx(self, dy, kernel):
        return np.tensordot(self.patches(dy), kernel[:, ::-1, ::-1], 3)


class Elman(Layer):
    """Gives the last state. `reach` and `lag` are where the planted bugs come in."""

    reach, lag = None, 0

    def build(self, shape):
        self.w = self.param("weights", self.rng.normal(0, 0.4, (shape[1], 4)))
        self.u = self.param("recurrent", self.rng.normal(0, 0.4, (4, 4)))
        return (4,)

    def fprop(self, x, train):
        self.x, self.h = x, [np.zeros((len(x), 4))]
        for step in range(x.shape[1]):
            self.h.append(np.tanh(x[:, step] @ self.w.value + self.h[-1] @ self.u.value))
        return self.h[-1]

    def bprop(self, dy):
        dx, dw, du = np.zeros(self.x.shape), np.zeros(self.w.shape), np.zeros(self.u.shape)
        for step in range(self.x.shape[1])[::-1][: self.reach]:
            dz = dy * (1 - self.h[step + 1] ** 2)
            dw, du = dw + self.x[:, step].T @ dz, du + self.h[step + self.lag].T @ dz
            dx[:, step], dy = dz @ self.w.value.T, dz @ self.u.value.T
        self.w.grad, self.u.grad = dw, du
        return dx


class Skip(Layer):
    def build(self, shape):
        self.inner = self.child("inner", [Dense(4, "relu"), Dense(shape[-1])], shape)

    def fprop(self, x, train):
        return x + self.inner.fprop(x, train)

    def bprop(self, dy):
        return dy + self.inner.bprop(dy)


class SoftLabels(Cost):
    """Cross-entropy over three classes, with smoothed labels and class weights."""

    task = "classification"

    def wanted(self, smoothing=0.1, weights=(1, 2, 0.5)):
        return (np.eye(3)[self.labels] * (1 - smoothing) + smoothing / 3) * weights

    def fprop(self, outputs, targets):
        shifted, self.labels = outputs - outputs.max(axis=1, keepdims=True), targets
        self.log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        return -(self.wanted() * self.log_p).sum(axis=1)

    def bprop(self, dloss, **options):
        wanted = self.wanted(**options)
        return dloss[:, None] * (np.exp(self.log_p) * wanted.sum(axis=1, keepdims=True) - wanted)


class Robust(Cost):
    """Huber's, with delta 3."""

    task = "regression"

    def fprop(self, outputs, targets):
        self.error = outputs - targets
        return np.where(abs(self.error) < 3, self.error**2 / 2, 3 * abs(self.error) - 4.5).sum(1)

    def bprop(self, dloss):
        return dloss[:, None] * np.clip(self.error, -3, 3)
