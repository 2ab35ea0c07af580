from dataclasses import dataclass

import numpy as np
import pytest

import nnframe as nn
from nnframe import SGD, Adam, LearningRule, MaxNorm, Momentum, NonNegative, Parameter, SparseRows


@dataclass
class Normalised(LearningRule):
    """A user's rule that is not element-wise."""

    slots = ("steps",)

    def step(self, w, g, rate, steps):
        steps += 1
        w -= rate * g / np.linalg.norm(g)


def test_own_rule_gets_each_parameter_alone_with_slots_and_sparse_rows(at):
    (a, b), rule = at.parameters([[0, 0], [0, 0]], [0, 0]), Normalised(5.0)
    rule.apply_gradients([(SparseRows([1, 1], [[3, 0], [0, 4]]), a), (at.grad([0, 7]), b)])
    at.check([*a.value, b.value], [[0, 0], [-3, -4], [0, -5]])
    at.check(rule.get_slot(a, "steps"), [[0, 0], [1, 1]])
    assert Normalised.from_config(rule.get_config()).learning_rate == 5


def test_global_norm_spans_all_parameters(at):
    a, b = at.parameters([0], [0])
    SGD(1.0, clip_norm=1).apply_gradients([(at.grad([3]), a), (np.array([4]), b)])
    at.check([a.value, b.value], [[-0.6], [-0.8]])


def test_learning_rate_factor(at):
    a, b = at.parameters([0], [0])
    b.learning_rate_factor = 0.25
    SGD(2.0).apply_gradients([(at.grad([1]), a), (at.grad([1]), b)])
    at.check([a.value, b.value], [[-2], [-0.5]])


def test_parameter_without_a_gradient_keeps_still_between_two_that_move(at):
    (a, b, c), rule = at.parameters([0], [0], [0]), Momentum(1.0)
    rule.apply_gradients([(at.grad([1]), p) for p in (a, b, c)])
    rule.apply_gradients([(at.grad([1]), a), (None, b), (at.grad([1]), c)])
    at.check([a.value, b.value, c.value], [[-2.9], [-1], [-2.9]])


def test_reset_starts_again(at):
    (a,), rule = at.parameters([0]), Momentum(1.0)
    rule.apply_gradients([(at.grad([1]), a)])
    rule.reset()
    assert (rule.global_step, rule.variables()) == (0, [])
    rule.apply_gradients([(at.grad([1]), a)])
    at.check(a.value, [-2])


def test_float16_adds_up_steps_too_small_for_it():
    w, rule = Parameter(np.ones(1, np.float16)), SGD(1.0)
    for _ in range(100):
        rule.apply_gradients([(np.array([1e-4]), w)])
    assert w.value == np.float16(0.99)


@pytest.mark.parametrize(
    "constraint, expected",
    [
        (NonNegative(), [[0, 4], [-6, 8]]),
        (MaxNorm(1, axis=1), [[-0.6, 0.8], [-6, 8]]),
        (lambda w: w / w.max(), [[-3 / 8, 0.5], [-6, 8]]),
    ],
)
def test_constraint_changes_only_the_rows_of_a_sparse_step(at, constraint, expected):
    (w,) = at.parameters([[0, 0], [-6, 8]], constraint=constraint)
    SGD(1.0).apply_gradients([(SparseRows([0], [[3, -4]]), w)])
    at.check(w.value, expected)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: SGD(-0.1), r"learning_rate: must be in \[0, inf\), got -0.1"),
        (lambda: SGD(float("nan")), r"must be in \[0, inf\), got nan"),
        (lambda: SGD(0.1, -1), r"momentum: must be in \[0, inf\), got -1"),
        (lambda: Adam(beta1=1.0), r"beta1: must be in \[0, 1\), got 1.0"),
        (lambda: Adam(beta2=-0.5), r"beta2: must be in \[0, 1\), got -0.5"),
        (lambda: Normalised(-2), r"learning_rate: must be in \[0, inf\), got -2"),
    ],
)
def test_setting_out_of_range(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    "rule, second, message",
    [
        (SGD(), lambda a, b: (np.ones(3), b), r"b: .* shape \(2,\), got float64 of shape \(3,\)"),
        (SGD(), lambda a, b: (1.0, b), r"shape \(2,\), got float64 of shape \(\)"),
        (SGD(), lambda a, b: (SparseRows([2], [1.0]), b), r"in \[0, 2\), got 2"),
        (SGD(), lambda a, b: (np.ones(2), a), "a is listed twice"),
        (SGD(lambda: -1), lambda a, b: (np.ones(2), b), r"in \[0, inf\), got -1"),
        (SGD(0.1, np.array(-1.0)), lambda a, b: (np.ones(2), b), r"momentum: .* got -1"),
    ],
)
def test_bad_step_moves_nothing(at, rule, second, message):
    a, b = at.parameters([1, 2], [3, 4])
    with pytest.raises(ValueError, match=message):
        rule.apply_gradients([(at.grad([1, 1]), a), second(a, b)])
    assert (a.value.tolist(), b.value.tolist(), rule.global_step) == ([1, 2], [3, 4], 0)


@pytest.mark.parametrize("base", [nn.Momentum, nn.AdamW, nn.RMSProp, nn.AdaDelta, nn.Lion])
@pytest.mark.parametrize(
    "change",
    [
        lambda g, rate, slots: (g.mean(), rate, slots),
        lambda g, rate, slots: (g[:1], rate, slots),
        lambda g, rate, slots: (g, rate / (1 + g * g), slots),
        lambda g, rate, slots: (g, rate, [slot.astype(float) for slot in slots]),
    ],
    ids=["scalar gradient", "broadcast gradient", "array of rates", "float64 slots"],
)
def test_a_subclass_may_give_a_built_in_formula_whatever_numpy_takes(base, change):
    class Changed(base):
        def step(self, w, g, rate, *slots):
            g, rate, slots = change(g, rate, slots)
            super().step(w, g, rate, *slots)

    def stepped(backend):
        model = nn.MLP([nn.Dense(2)], nn.MeanSquaredError(), Changed(0.1))
        model.initialize(backend, 3)
        model.minimize(np.eye(3), np.full((3, 2), 5.0))
        return model.parameters()[0].value

    np.testing.assert_allclose(stepped(nn.CPU()), stepped(nn.CPU(dtype="float64")), atol=1e-5)
