"""Bugs that only some padding, draws or state bring out, and the warnings."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import nnframe as nn
from nnframe.gradcheck import check_model
from nnframe.testing import assert_gradients
from tests.gradcheck.cases import layers as own
from tests.gradcheck.cases import rare_bugs
from tests.gradcheck.cases.case import among
from tests.gradcheck.cases.rare_bugs import MENDED, RARE_BUGS

pytestmark = pytest.mark.filterwarnings("error")

SHOWS_ON = {
    "padding: no mask on the scores' gradient": "padding on the left",
    "padding: taken to be at the ends": "padding in the middle",
    "ramp: from step 5,000": "a later state, where step is 10005",
}


@pytest.mark.parametrize("name", RARE_BUGS)
def test_a_rare_bug_is_found_in_its_own_layer(name):
    for seed in range(3 if name.startswith("skip") else 1):
        found = check_model(*RARE_BUGS[name].make(seed), seed=seed).findings
        assert {finding.where for finding in found} == {RARE_BUGS[name].where}
        assert SHOWS_ON.get(name, "") in found[0].message
        assert "also mends it" in found[-1].message


@pytest.mark.parametrize("name", MENDED)
def test_the_same_layer_without_the_bug_passes(name):
    assert check_model(*MENDED[name].make(0)).findings == []


@pytest.mark.parametrize("slip", ["", "ends"])
def test_each_of_several_inputs_is_padded(slip):
    class Masked(nn.Layer):
        def build(self, shape):
            self.gain = self.param("gain", 0.0)
            return shape[0]

        def fprop(self, x, train):
            self.real = x[1]
            return (x[0] + self.gain.value) * self.real[..., None]

        def bprop(self, dy):
            dx = dy * rare_bugs.assumed_real(self.real, slip)[..., None]
            self.gain.grad = dx.sum()
            return dx, None

    arguments = Masked(), ((6, 2), (6,))
    x = np.arange(48.0).reshape(4, 6, 2), np.ones((4, 6), int)
    if slip:
        with pytest.raises(AssertionError, match="padding in the middle"):
            assert_gradients(*arguments, x=x)
    else:
        assert_gradients(*arguments, x=x)


def test_state_that_only_a_jump_makes_invalid_is_no_fault():
    class Ring(nn.Layer):
        def build(self, shape):
            self.at, self.order = self.state("at", 0), self.state("order", [2, 0, 1, 5, 3, 4])
            self.back = self.state("back", np.argsort(self.order.value))

        def fprop(self, x, train):
            self.factor = np.linspace(1, 2, 50)[self.at.value]
            self.at.value = (self.at.value + train) % 50
            return x[:, self.order.value] * self.factor

        def bprop(self, dy):
            return dy[:, self.back.value] * self.factor

    assert check_model(*among(nn.Sequential([Ring(), nn.Dense(6)])).make(0)).findings == []


@dataclass
class Formula(nn.Layer):
    function: Callable

    def fprop(self, x, train):
        return self.function(self, x, train)


def softmax_over_rows(layer, x, train):
    return np.exp(x) / np.exp(x).sum(axis=0)


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (own.Drop(), "is random"),
        (own.GlobalDrop(), "is random"),
        (Formula(lambda layer, x, train: x * (1 + (layer.rng.random() < 0.1))), "is random"),
        (Formula(softmax_over_rows), "mixes rows"),
        (Formula(lambda layer, x, train: np.cumsum(x, axis=0)), "mixes rows"),
        (Formula(lambda layer, x, train: x / len(x)), "mixes rows"),
        (own.Standardize(), "mixes rows"),
    ],
)
def test_a_layer_that_is_odd_outside_training_passes_with_one_warning(layer, words):
    with pytest.warns(UserWarning, match=f"^layers.1 .*{words} when train is false") as caught:
        assert check_model(*among(layer).make(0)).passed
    assert len(caught) == 1


def test_the_warning_names_the_innermost_layer():
    class Holder(nn.Layer):
        def build(self, shape):
            self.inner = self.child("inner", own.Drop(), shape)

        def fprop(self, x, train):
            return self.inner.fprop(x, train)

    with pytest.warns(UserWarning) as caught:
        check_model(*among(Holder()).make(0))
    assert [str(warning.message).split()[0] for warning in caught] == ["layers.1.inner"]


def penalises_the_batch(layer, x, train):
    layer.add_cost("spread", (x - x.mean(axis=0)).sum(axis=1) ** 2)
    return x


@pytest.mark.parametrize(
    "layer",
    [
        Formula(lambda layer, x, train: x + train * layer.rng.normal(size=x.shape)),
        Formula(lambda layer, x, train: x - x.mean(axis=0) if train else x),
        Formula(penalises_the_batch),
        own.SingleLinear(),
        own.RunningScale(),
    ],
)
def test_no_warning_where_predictions_are_sound(layer):
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert check_model(*among(layer).make(0)).passed
    assert caught == []


def test_a_parameter_or_a_child_that_fprop_forgets_gets_a_warning():
    class Forgets(nn.Layer):
        def build(self, shape):
            self.gain, self.bias = self.param("gain", 1.0), self.param("bias", 0.0)
            self.inner = self.child("inner", nn.Dense(2, use_bias=False), shape)

        def fprop(self, x, train):
            return x * self.gain.value

    with pytest.warns(UserWarning, match="no gradient reached bias, inner.weights on any"):
        assert check_model(*among(Forgets()).make(0)).passed


def test_training_gives_the_warning():
    model = nn.MLP([nn.Dense(4), Formula(softmax_over_rows), nn.Dense()])
    with pytest.warns(UserWarning, match="mixes rows"):
        nn.Train(nn.UniformRandom(64, 0, 5, 3), model, epochs=1, batch_size=8).run()
