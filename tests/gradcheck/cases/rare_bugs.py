"""Bugs that show only with some padding, draws or state. With no `slip`, each layer is right."""

from dataclasses import dataclass

import numpy as np

from nnframe import Dense, Flatten, Layer

from . import layers as own
from .bugs import planted
from .case import STEPS, Case, ids


@dataclass
class CausalAttention(own.Softmax):
    """Steps of zeros are padding. A masked score has no weight, unless its whole row is masked."""

    slip: bool = False

    def build(self, shape):
        self.bias = self.param("bias", np.zeros(shape[1]))

    def fprop(self, x, train):
        self.seen = np.tri(x.shape[1], dtype=bool) & x.any(axis=2)[:, None]
        self.h = x + self.bias.value
        return super().fprop(np.where(self.seen, self.h @ self.h.mT, -1e9), train) @ self.h

    def bprop(self, dy):
        dscores = super().bprop(dy @ self.h.mT)
        if not self.slip:
            dscores = dscores * self.seen
        dh = self.y.mT @ dy + (dscores + dscores.mT) @ self.h
        self.bias.grad = dh.sum(axis=(0, 1))
        return dh


@dataclass
class MaskedLookup(own.Lookup):
    """The slip masks only the ends of a row ("ends"), or only what follows its last id ("tail")."""

    slip: str = ""
    padding: int = 0

    def fprop(self, x, train):
        self.real = x != self.padding
        return super().fprop(x, train) * self.real[..., None]

    def bprop(self, dy):
        return super().bprop(dy * assumed_real(self.real, self.slip)[..., None])


@dataclass
class MaskedSum(Layer):
    """Adds up the steps that are not zero, each with a bias. It has the slips of `MaskedLookup`."""

    slip: str = ""

    def build(self, shape):
        self.bias = self.param("bias", np.zeros(shape[1]))
        return shape[1:]

    def fprop(self, x, train):
        self.real = x.any(axis=2)
        return ((x + self.bias.value) * self.real[..., None]).sum(axis=1)

    def bprop(self, dy):
        dx = dy[:, None] * assumed_real(self.real, self.slip)[..., None]
        self.bias.grad = dx.sum(axis=(0, 1))
        return dx


def assumed_real(real, slip):
    begun, unfinished = real.cumsum(axis=1) > 0, real[:, ::-1].cumsum(axis=1)[:, ::-1] > 0
    return {"": real, "tail": unfinished, "ends": begun & unfinished}[slip]


@dataclass
class Skipped(Layer):
    """x + tanh(x), whose second term is skipped at random. With a `rate`, dropout follows."""

    slip: bool = False
    rate: float = 0.0
    numpys: bool = False

    def fprop(self, x, train):
        rng = np.random if self.numpys else self.rng
        self.mask = (rng.random(x.shape) >= self.rate) | (not train)
        self.on, self.y = not train or rng.random() >= 0.1, np.tanh(x)
        return (x + self.on * self.y) * self.mask

    def bprop(self, dy):
        return dy * self.mask * (1 + (self.on or self.slip) * (1 - self.y**2))


@dataclass
class SkippedChild(own.Skip):
    slip: bool = False

    def fprop(self, x, train):
        self.on = not train or self.rng.random() >= 0.1
        return super().fprop(x, train) if self.on else x

    def bprop(self, dy):
        return super().bprop(dy) if self.on or self.slip else dy


@dataclass
class Ramp(Layer):
    """x + share * sin(x), where the share rises from 0 once a counter has passed `start`."""

    slip: bool = False
    start: int = 0
    counts: int = 1  # With 0, a callback would move the counter.

    def build(self, shape):
        self.step = self.state("step", 0)

    def share(self, train):
        step = int(self.step.value)
        self.step.value = step + train * self.counts
        return min(max(step - self.start, 0) / 1000, 1)

    def fprop(self, x, train):
        self.x, self.now = x, self.share(train)
        return x + self.now * np.sin(x)

    def bprop(self, dy):
        return dy if self.slip else dy * (1 + self.now * np.cos(self.x))


class RampOnSelf(Ramp):
    def build(self, shape):
        self.step = 0

    def share(self, train):
        self.step += train
        return float(self.step > 500)


class RampByAverage(Ramp):
    def build(self, shape):
        self.average = self.state("average", np.zeros(shape))

    def share(self, train):
        before = self.average.value.copy()
        self.average.value = 0.99 * before + 0.01
        return before


def right_padded(x):
    """Ids below 19, and then 19 as the padding."""
    return np.where(np.arange(x.shape[1]) < 3 + np.arange(len(x))[:, None] % 2, ids(x) % 19, 19)


def lookup(layer, inputs):
    return Case([layer, Flatten(), Dense(3)], (6,), "layers.0", inputs=inputs)


def cases(slip):
    tail, ends = ("tail", "ends") if slip else ("", "")
    return {
        "padding: no mask on the scores' gradient": planted(CausalAttention(slip), STEPS),
        "padding: taken to be on the right": planted(MaskedSum(tail), STEPS),
        "padding: taken to be at the ends": planted(MaskedSum(ends), STEPS),
        "padding: id 0 in the middle": lookup(MaskedLookup(ends), lambda x: 1 + ids(x) % 19),
        "padding: id 19 on the left": lookup(MaskedLookup(tail, 19), right_padded),
        "skip: forgotten": planted(Skipped(slip)),
        "skip: forgotten, under dropout": planted(Skipped(slip, 0.2)),
        "skip: forgotten, in a wide layer": planted(Skipped(slip, 0.2), (100, 3)),
        "skip: forgotten, with NumPy's generator": planted(Skipped(slip, numpys=True)),
        "skip: the child's bprop still runs": planted(SkippedChild(slip)),
        "ramp: by a counter": planted(Ramp(slip)),
        "ramp: from step 5,000": planted(Ramp(slip, 5000)),
        "ramp: by a callback": planted(Ramp(slip, counts=0)),
        "ramp: by a counter on self": planted(RampOnSelf(slip)),
        "ramp: by a running average": planted(RampByAverage(slip)),
    }


RARE_BUGS, MENDED = cases(slip=True), cases(slip=False)
