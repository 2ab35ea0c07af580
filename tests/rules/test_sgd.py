"""Figures worked out by hand from s = momentum * s + g, w -= rate * s."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest

from nnframe import (
    SGD,
    Clip,
    Dense,
    Embedding,
    ExponentialDecay,
    Layer,
    Momentum,
    SparseRows,
    StopGradient,
)

rules = pytest.mark.parametrize(
    "rule", [SGD, lambda rate: Momentum(rate, 0)], ids=["SGD", "Momentum"]
)
with_momentum = pytest.mark.parametrize("rule", [SGD, Momentum])
ONE_ROW = np.zeros((1, 2))


@dataclass
class Adds(Layer):
    """x + factor * its parameter."""

    label: str
    start: tuple
    factor: float
    as_grad: object = np.asarray

    def build(self, shape):
        self.own = self.param(self.label, self.start)
        return shape

    def fprop(self, x, train):
        return x + self.factor * self.own.value

    def bprop(self, dy):
        self.own.grad = self.as_grad(self.factor * dy.sum(axis=0))
        return dy


class Square(Layer):
    def fprop(self, x, train):
        self.x = x
        return x * x

    def bprop(self, dy):
        return 2 * self.x * dy


class DotFourFive(Layer):
    def build(self, shape):
        return (1,)

    def fprop(self, x, train):
        return x.reshape(-1, 2) @ [[4.0], [5.0]]

    def bprop(self, dy):
        return (dy * [4, 5]).reshape(-1, *self.input_shape)


def five_a_three_b(at, rule, between=(), a=None, b=None):
    first = Adds("a", (1, 2), 5, at.grad, **(a or {}))
    second = Adds("b", (3, 4), 3, at.grad, **(b or {}))
    return at.model([first, *between, second], 2, learning_rule=rule), first.own, second.own


@rules
def test_apply_gradients(at, rule):
    (a, b), rule = at.parameters([1, 2], [3, 4]), rule(3.0)
    rule.apply_gradients([(at.grad([0.1, 0.1]), a), (at.grad([0.01, 0.01]), b)])
    at.check([a.value, b.value], [[0.7, 1.7], [2.97, 3.97]])
    assert (rule.global_step, rule.get_slot_names(), a.value.dtype) == (1, [], at.dtype)


@rules
def test_minimize(at, rule):
    model, a, b = five_a_three_b(at, rule(3.0))
    model.minimize(ONE_ROW)
    at.check([a.value, b.value], [[-14, -13], [-6, -5]])


@rules
def test_compute_copy_and_apply(at, rule):
    model, a, b = five_a_three_b(at, rule(3.0))
    pairs = [(copy.deepcopy(grad), p) for grad, p in model.compute_gradients(ONE_ROW)]
    model.learning_rule.apply_gradients(pairs)
    at.check([a.value, b.value], [[-14, -13], [-6, -5]])


@rules
def test_grad_loss_weighs_each_output(at, rule):
    model, a, b = five_a_three_b(at, rule(3.0))
    model.minimize(ONE_ROW, grad_loss=[[42, -42]])
    at.check([a.value, b.value], [[-629, 632], [-375, 382]])


@rules
@pytest.mark.parametrize("clip", [Clip, lambda low, high: lambda w: np.clip(w, low, high)])
def test_constraints_follow_the_step(at, rule, clip):
    limits = {"a": {"constraints": {"a": clip(-0.1, 0)}}, "b": {"constraints": {"b": clip(0, 1)}}}
    model, a, b = five_a_three_b(at, rule(3.0), **limits)
    model.minimize(ONE_ROW)
    at.check([a.value, b.value], [[-0.1, -0.1], [0, 0]])


@rules
def test_dense_layer(at, rule):
    dense = Dense(1)
    model = at.model([dense, Square()], 2, learning_rule=rule(1.0))
    dense.weights.value, dense.bias.value = [[1], [2]], [3]
    model.minimize([[4.0, 5.0]])
    at.check([*dense.weights.value[:, 0], *dense.bias.value], [-135, -168, -31])


@with_momentum
@pytest.mark.parametrize(
    "form",
    [float, np.array, lambda v: lambda: v, lambda v: ExponentialDecay(v, 1.0)],
    ids=["number", "array", "callable", "schedule"],
)
def test_momentum_over_two_steps(at, rule, form):
    (a, b), rule = at.parameters([1, 2], [3, 4]), rule(form(2.0), form(0.9))
    for slot in 0.1, 0.19:
        rule.apply_gradients([(at.grad([0.1, 0.1]), a), (at.grad([0.01, 0.01]), b)])
        slots = [rule.get_slot(p, "momentum") for p in (a, b)]
        at.check(slots, [[slot] * 2, [slot / 10] * 2])
    at.check([a.value, b.value], [[0.42, 1.42], [2.942, 3.942]])


def test_callable_is_read_once_at_every_step_and_cannot_be_saved(at):
    rates, (a, b) = iter([1.0, 10.0]), at.parameters([1, 2], [3, 4])
    rule = SGD(lambda: next(rates))
    for _ in range(2):
        rule.apply_gradients([(at.grad([1, 1]), a), (at.grad([1, 1]), b)])
    at.check(a.value, [-10, -9])
    with pytest.raises(ValueError, match="learning_rate: holds a Python function"):
        rule.get_config()


def test_array_rate_is_read_at_every_step(at):
    rate, (a,) = np.array(1.0), at.parameters([1, 2])
    rule = SGD(rate)
    rate[...] = 5
    rule.apply_gradients([(at.grad([1, 1]), a)])
    at.check(a.value, [-4, -3])


@with_momentum
def test_nesterov(at, rule):
    if at.dtype == "float16":
        pytest.skip("the values pass float16's range")
    (a, b), rule = at.parameters([1, 2], [3, 4]), rule(2.0, 0.9, nesterov=True)
    for expected in (-37, -8.4), (1352.8, -24.66), (-49468.78, -45.294), (1808955.838, -69.8646):
        rule.apply_gradients([(at.grad(10 * a.value), a), (np.full(2, 3), b)])
        at.check([a.value[0], b.value[0]], expected)


@rules
def test_sparse_gradient_moves_its_row(at, rule):
    (a,) = at.parameters([[1], [2]])
    rule(3.0).apply_gradients([(SparseRows([0], [[0.1]]), a)])
    at.check(a.value, [[0.7], [2]])


@with_momentum
def test_sparse_momentum_leaves_other_rows_and_slots(at, rule):
    (a,), rule = at.parameters(np.zeros((4, 2))), rule(2.0, 0.9)
    for _ in range(2):
        rule.apply_gradients([(SparseRows([1], [[0.1, 0.1]]), a)])
    only_row_one = np.array([[0, 0], [1, 1], [0, 0], [0, 0]])
    at.check(a.value, -0.58 * only_row_one)
    at.check(rule.get_slot(a, "momentum"), 0.19 * only_row_one)


@rules
def test_embedding(at, rule):
    table = Embedding(1, 2)
    model = at.model([table, DotFourFive(), Square()], 1, learning_rule=rule(1.0))
    table.weights.value = [[1, 2]]
    model.minimize([[0]])
    at.check(table.weights.value, [[-111, -138]])


@rules
def test_embedding_with_ids_in_two_dimensions(at, rule):
    table = Embedding(2, 2, initializer={"type": "Constant", "value": 1})
    at.model([table], 1, learning_rule=rule(1.0)).minimize([[1]])
    at.check(table.weights.value, [[1, 1], [0, 0]])


@pytest.mark.parametrize("rule", [SGD(1.0, momentum=2.0, nesterov=True), SGD(momentum=None)])
def test_config_round_trip(rule):
    again = SGD.from_config(rule.get_config())
    for name in "learning_rate", "momentum", "nesterov":
        assert getattr(again, name) == getattr(rule, name)


@with_momentum
def test_each_parameter_has_its_own_slot(at, rule):
    (a, b, c, d), rule = at.parameters([1, 2], [3, 4], [5, 6], [7, 8]), rule(2.0, 0.9)
    rule.apply_gradients([(at.grad([1, 1]), a), (at.grad([2, 2]), b)])
    assert [slot.name for slot in rule.variables()] == ["a/momentum", "b/momentum"]
    rule.apply_gradients([(at.grad([3, 3]), c), (at.grad([4, 4]), d)])
    assert [slot.name[0] for slot in rule.variables()] == list("abcd")
    at.check([slot.value for slot in rule.variables()], [[1, 1], [2, 2], [3, 3], [4, 4]])
    assert not any(slot.trainable for slot in rule.variables())


def test_stop_gradient_gives_none(at):
    model, a, b = five_a_three_b(at, SGD(), [StopGradient()])
    grads = {p: grad for grad, p in model.compute_gradients(ONE_ROW)}
    assert grads[a] is None
    at.check(grads[b].to_dense(2) if at.sparse else grads[b], [3, 3])


def test_no_gradient_at_all_names_the_parameters(at):
    model, a, b = five_a_three_b(at, SGD(), [StopGradient()])
    with pytest.raises(ValueError, match="^No gradients provided for any variable: layers.0.a"):
        model.minimize(ONE_ROW, var_list=[a])
    with pytest.raises(ValueError, match="^No gradients provided for any variable: .*a, .*b"):
        SGD().apply_gradients([(None, a), (None, b)])


def test_nothing_trainable(at):
    model, _, _ = five_a_three_b(at, SGD(), a={"trainable": False}, b={"trainable": False})
    with pytest.raises(ValueError, match="No.*variables"):
        model.minimize(ONE_ROW)


def test_plain_array_is_no_parameter_but_the_input_has_a_gradient(at):
    with pytest.raises(TypeError, match="Parameter"):
        SGD().apply_gradients([(at.grad([1.0]), np.ones(1))])
    model = at.model([Square()], 1)
    model.compute_gradients([[1.0]])
    at.check(model.input_grad, [[2]])
