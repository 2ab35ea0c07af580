"""Layers that are only a formula, against the same layers with a good hand-written `bprop`.

    python benchmarks/derived_layers.py

The two take turns in float32, on one thread. A time is the median of that thread's CPU time. Memory
is the peak of what the first two steps allocate, which leaves out the weights and the data.
"""

import math
import time
import tracemalloc
from dataclasses import dataclass

import numpy as np
from harness import print_table
from threadpoolctl import threadpool_limits

import nnframe as nn
from nnframe.experiments.training.step import Member
from nnframe.model.passes import Pass

BATCH, FEATURES, CLASSES, SECONDS = 128, 64, 10, 1.0


def weights(layer, name, rows, columns):
    return layer.param(name, layer.rng.normal(size=(rows, columns)) / math.sqrt(rows))


@dataclass
class Swish(nn.Layer):
    def build(self, shape):
        self.beta = self.param("beta", np.ones(shape))
        return shape

    def fprop(self, x, train):
        return x / (1 + np.exp(-self.beta.value * x))


class SwishByHand(Swish):
    def fprop(self, x, train):
        self.x, self.gate = x, 1 / (1 + np.exp(-self.beta.value * x))
        return x * self.gate

    def bprop(self, dy):
        dx = dy * self.gate
        inner = 1 - self.gate
        inner *= dx
        inner *= self.x
        self.beta.grad = np.einsum("bi,bi->i", inner, self.x)
        inner *= self.beta.value
        dx += inner
        return dx


@dataclass
class GatedLinear(nn.Layer):
    def build(self, shape):
        self.w, self.v = (weights(self, name, shape[0], shape[0]) for name in "wv")
        self.b = self.param("b", np.zeros(shape))
        return shape

    def fprop(self, x, train):
        return x @ self.w.value / (1 + np.exp(-(x @ self.v.value + self.b.value)))


class GatedLinearByHand(GatedLinear):
    def fprop(self, x, train):
        self.x, self.gate = x, 1 / (1 + np.exp(-(x @ self.v.value + self.b.value)))
        self.y = x @ self.w.value * self.gate
        return self.y

    def bprop(self, dy):
        linear, inner = dy * self.gate, 1 - self.gate
        inner *= dy
        inner *= self.y
        self.w.grad, self.v.grad, self.b.grad = self.x.T @ linear, self.x.T @ inner, inner.sum(0)
        dx = linear @ self.w.value.T
        dx += inner @ self.v.value.T
        return dx


@dataclass
class Normalize(nn.Layer):
    def build(self, shape):
        self.gain = self.param("gain", np.ones(shape))
        self.bias = self.param("bias", np.zeros(shape))
        return shape

    def fprop(self, x, train):
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return unit * self.gain.value + self.bias.value


class NormalizeByHand(Normalize):
    def fprop(self, x, train):
        self.deviation = np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        self.unit = (x - x.mean(-1, keepdims=True)) / self.deviation
        return self.unit * self.gain.value + self.bias.value

    def bprop(self, dy):
        self.gain.grad, self.bias.grad = np.einsum("bi,bi->i", dy, self.unit), dy.sum(0)
        dx = dy * self.gain.value
        along = np.vecdot(dx, self.unit)[:, None] / dx.shape[1]
        dx -= dx.mean(-1, keepdims=True)
        dx -= self.unit * along
        dx /= self.deviation
        return dx


@dataclass
class SelfAttention(nn.Layer):
    def build(self, shape):
        self.maps = [weights(self, name, shape[1], shape[1]) for name in "qkv"]
        return shape

    def fprop(self, x, train):
        q, k, v = (x @ w.value for w in self.maps)
        scores = q @ k.mT / math.sqrt(x.shape[-1])
        odds = np.exp(scores - scores.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True) @ v


class SelfAttentionByHand(SelfAttention):
    def fprop(self, x, train):
        self.rows = x.reshape(-1, x.shape[-1])
        q, k, v = self.qkv = [(self.rows @ w.value).reshape(x.shape) for w in self.maps]
        scores = q @ k.mT / math.sqrt(x.shape[-1])
        self.p = np.exp(scores - scores.max(-1, keepdims=True))
        self.p /= self.p.sum(-1, keepdims=True)
        return self.p @ v

    def bprop(self, dy):
        q, k, v = self.qkv
        scores = dy @ v.mT
        scores -= np.vecdot(scores, self.p)[..., None]
        scores *= self.p
        scores /= math.sqrt(dy.shape[-1])
        dx = np.zeros_like(self.rows)
        for w, a, b in zip(self.maps, [scores, scores.mT, self.p.mT], [k, q, dy], strict=True):
            grad = (a @ b).reshape(dx.shape)
            w.grad = self.rows.T @ grad
            dx += grad @ w.value.T
        return dx.reshape(dy.shape)


@dataclass
class Elman(nn.Layer):
    def build(self, shape):
        self.w, self.u = (weights(self, name, shape[1], shape[1]) for name in "wu")
        return shape

    def fprop(self, x, train):
        driven, states = x @ self.w.value, np.zeros_like(x)
        h = np.zeros_like(x[:, 0])
        for t in range(x.shape[1]):
            states[:, t] = h = np.tanh(driven[:, t] + h @ self.u.value)
        return states


class ElmanByHand(Elman):
    def fprop(self, x, train):
        self.rows = x.reshape(-1, x.shape[-1])
        self.states = (self.rows @ self.w.value).reshape(x.shape)
        h = np.zeros_like(x[:, 0])
        for t in range(x.shape[1]):
            self.states[:, t] = h = np.tanh(self.states[:, t] + h @ self.u.value)
        return self.states

    def bprop(self, dy):
        driven, dh, du = np.empty_like(dy), 0, np.zeros_like(self.u.value)
        for t in reversed(range(dy.shape[1])):
            driven[:, t] = inner = (dy[:, t] + dh) * (1 - self.states[:, t] ** 2)
            if t:
                dh = inner @ self.u.value.T
                du += self.states[:, t - 1].T @ inner
        driven = driven.reshape(self.rows.shape)
        self.w.grad, self.u.grad = self.rows.T @ driven, du
        return (driven @ self.w.value.T).reshape(dy.shape)


# The formula, the same with a bprop, and the shape of one sample.
PAIRS = [
    (Swish, SwishByHand, (256,)),
    (Swish, SwishByHand, (512,)),
    (GatedLinear, GatedLinearByHand, (256,)),
    (GatedLinear, GatedLinearByHand, (512,)),
    (Normalize, NormalizeByHand, (256,)),
    (Normalize, NormalizeByHand, (512,)),
    (SelfAttention, SelfAttentionByHand, (16, 256)),
    (SelfAttention, SelfAttentionByHand, (64, 64)),
    (Elman, ElmanByHand, (16, 256)),
]


def training_step(kind, shape):
    """`Train`'s step of a small classifier, with the layer between two `Dense` layers."""
    pool = [nn.GlobalAveragePool()] * (len(shape) - 1)
    layers = [nn.Dense(shape[-1]), kind(), *pool, nn.Dense(CLASSES)]
    model = nn.MLP(layers, nn.CrossEntropy(), nn.Adam(1e-5))
    x = np.random.default_rng(0).normal(size=(BATCH, *shape[:-1], FEATURES)).astype(np.float32)
    rows = np.arange(BATCH)
    dataset = nn.Arrays(x, rows % CLASSES, validation_pct=0)
    dataset.load()
    model.initialize(nn.CPU(threads=1), x.shape[1:])
    member = Member(model, dataset.data, dataset.data.y, (rows, rows[:0]), 0, BATCH)
    member.begin_epoch(0, 1)

    def step():
        member.steps_taken = 0  # The data is one batch.
        member.step()
        return [parameter.grad for parameter in model.parameters()]

    return step


def layer_alone(kind, shape):
    """A forward and a backward pass of a model that has no other layer."""
    model = nn.MLP([kind()])
    model.initialize(nn.CPU(threads=1), shape)
    passes, parameters = Pass(model.root), model.parameters()
    x, dy = np.random.default_rng(0).standard_normal((2, BATCH, *shape), np.float32)

    def step():
        y = passes.forward(x, True, parameters, input_grad=True)
        return [y, passes.backward(dy), *(parameter.grad for parameter in parameters)]

    return step


def compare(make_step, formula, with_bprop, shape):
    """The milliseconds by hand, and the formula's ratios of time and of memory."""
    steps = [make_step(kind, shape) for kind in (formula, with_bprop)]
    results, peaks, times = [], [], [[], []]
    for step in steps:
        tracemalloc.start()
        step()  # The second step meets whatever the first one has left behind.
        results.append(step())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * abs(theirs).max())
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        for step, own in zip(steps, times, strict=True):
            start = time.thread_time()
            step()
            own.append(time.thread_time() - start)
    derived, by_hand = np.median(times, axis=1)
    return [f"{n:.2f}" for n in (1e3 * by_hand, derived / by_hand, peaks[0] / peaks[1])]


def row(formula, with_bprop, shape):
    step, alone = (compare(f, formula, with_bprop, shape) for f in (training_step, layer_alone))
    return [formula.__name__, " × ".join(map(str, shape)), *step, *alone[1:]]


if __name__ == "__main__":
    header = ["layer", "sample", "ms by hand", "step: time", "memory", "alone: time", "memory"]
    with threadpool_limits(1):
        print_table(header, [row(*pair) for pair in PAIRS])
