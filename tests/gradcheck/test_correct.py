"""No false alarms."""

import random
import threading
from dataclasses import dataclass

import numpy as np
import pytest

import nnframe as nn
from nnframe.gradcheck import check_model
from tests.gradcheck.cases import layers as own
from tests.gradcheck.cases.case import Case, among
from tests.gradcheck.cases.correct import CORRECT, random_case
from tests.gradcheck.cases.layers import Pointwise
from tests.gradcheck.cases.mixed import mixed_case

pytestmark = pytest.mark.filterwarnings("ignore:.*when train is false")


class Median(nn.Layer):
    def build(self, shape):
        return (1,)

    def fprop(self, x, train):
        self.middle = np.argsort(x, axis=1)[:, 2:3]
        return np.take_along_axis(x, self.middle, 1)

    def bprop(self, dy):
        return dy * (np.arange(self.input_shape[0]) == self.middle)


class OwnGenerators(own.Drop):
    def build(self, shape):
        self.generator, self.legacy = np.random.default_rng(), np.random.RandomState()

    def draw(self, shape):
        return self.generator.random(shape) + self.legacy.rand(*shape) > random.random()


class DrawsByDtype(own.Drop):
    def fprop(self, x, train):
        self.mask = self.rng.random(x.shape, x.dtype) > self.rate
        return x * self.mask / (1 - self.rate)


class WarmsUp(nn.Layer):
    def build(self, shape):
        self.step = 0

    def fprop(self, x, train):
        self.step += 1
        return x * min(self.step / 1000, 1)

    def bprop(self, dy):
        return dy * min(self.step / 1000, 1)


class HoldsOddThings(nn.Layer):
    """A module, a lock, a closure, a 0-d parameter, and a constant from an unseeded generator."""

    def build(self, shape):
        self.xp, self.lock = np, threading.Lock()
        self.gain, self.fixed = self.param("input", 2.0), np.random.default_rng().random(shape)
        self.factor = lambda: self.gain.value * self.fixed

    def fprop(self, x, train):
        self.x = x
        return x * self.factor()

    def bprop(self, dy):
        self.gain.grad = self.xp.sum(dy * self.x * self.fixed)
        return dy * self.factor()


class AddsOnceCleared(own.Linear):
    def bprop(self, dy):
        for parameter, grad in (self.w, self.dw(dy)), (self.b, self.db(dy)):
            if parameter.grad is None:
                parameter.grad = np.zeros(parameter.shape)
            parameter.grad += grad
        return self.dx(dy)


class RightWithinConstraint(nn.Layer):
    def build(self, shape):
        self.leak = self.param("leak", np.full(shape, 0.1), constraint=lambda a: a.clip(0, 0.2))

    def fprop(self, x, train):
        self.x = x
        return np.maximum(x, np.minimum(self.leak.value, 0.3) * x)

    def bprop(self, dy):
        self.leak.grad = (dy * np.minimum(self.x, 0)).sum(axis=0)
        return dy * np.where(self.x > 0, 1, self.leak.value)


class Codes(own.Lookup):
    """Reads ids from floats, and refuses any but those from 10 to 19."""

    def fprop(self, x, train):
        if not 10 <= x.round().min() <= x.round().max() < 20:
            raise ValueError("not a code")
        return super().fprop(x.round().astype(int), train)


@dataclass
class Sometimes(nn.Layer):
    """Stochastic depth."""

    inner: nn.Layer

    def build(self, shape):
        self.child("inner", self.inner, shape)

    def fprop(self, x, train):
        self.on = self.rng.random() < 0.5
        return x + self.inner.fprop(x, train) if self.on else x

    def bprop(self, dy):
        return dy + self.inner.bprop(dy) if self.on else dy


class ChildRunTwice(nn.Layer):
    def build(self, shape):
        self.inner = self.child("inner", nn.Dense(shape[0]), shape)

    def fprop(self, x, train):
        return self.inner.fprop(self.inner.fprop(x, train), train)

    def bprop(self, dy):
        return self.inner.bprop(self.inner.bprop(dy))


AWKWARD = {
    "a median of ties": Case([Median(), nn.Dense(3)], inputs=np.sign),
    "a root that is steep at 0": among(
        Pointwise(lambda x: np.sqrt(abs(x)), lambda x: np.sign(x) / 2 / np.sqrt(abs(x)))
    ),
    "a logit": Case(
        [
            nn.Dense(3, "sigmoid"),
            Pointwise(lambda p: np.log(p / (1 - p)), lambda p: 1 / (p - p * p)),
        ]
    ),
    "a constant to 8 digits": among(Pointwise(lambda x: x / 3, lambda x: 0.33333333)),
    "generators of its own": among(OwnGenerators()),
    "draws that depend on the dtype": among(DrawsByDtype()),
    "a counter": among(WarmsUp()),
    "attributes that are hard to copy": among(HoldsOddThings()),
    "adding to a cleared gradient": among(AddsOnceCleared()),
    "a constraint": among(RightWithinConstraint()),
    "codes in floats": Case([Codes(), nn.Flatten(), nn.Dense(3)], inputs=lambda x: 15 + x.round()),
    "stochastic depth": among(Sometimes(nn.Dense(6, "tanh"))),
    "a child run twice": among(ChildRunTwice()),
    "float16": Case(among(own.Standardize()).layers, backend={"dtype": "float16"}),
}


@pytest.mark.parametrize("name", CORRECT | AWKWARD)
def test_a_correct_layer_passes(name):
    report = check_model(*(CORRECT | AWKWARD)[name].make(0))
    assert report.findings == []
    assert {row.verdict for row in report.rows} <= {"passed", "skipped"}
    assert all(row.wrt == "input" for row in report.rows if row.verdict == "skipped")


@pytest.mark.parametrize("seed", [327, 977])  # A knot, and a wave that a step can miss.
def test_a_model_that_is_hard_to_measure_passes(seed):
    assert check_model(*random_case(seed).make(seed), seed=seed).findings == []


@pytest.mark.parametrize("seed", range(15))
def test_a_random_correct_model_passes(seed):
    assert check_model(*mixed_case(seed).make(seed), seed=seed).findings == []
