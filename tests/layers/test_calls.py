"""What a call remembers belongs to the call: not to the layer, the caller or another thread."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import nnframe as nn

RNG = np.random.default_rng(0)
X, DY = RNG.normal(size=(2, 6, 3))


class TanhDense(nn.Layer):
    """Keeps its input and its output on self, and lets other threads run in between."""

    def build(self, shape):
        self.weights = self.param("weights", self.rng.normal(size=(3, 3)))
        return shape

    def fprop(self, x, train):
        self.x = x
        time.sleep(0)
        self.y = np.tanh(self.x @ self.weights.value)
        return self.y

    def bprop(self, dy):
        dz = dy * (1 - self.y**2)
        self.weights.grad = self.x.T @ dz
        return dz @ self.weights.value.T


class Subclass(nn.Dense):
    def fprop(self, x, train):
        self.y = np.tanh(super().fprop(x, train))
        return self.y

    def bprop(self, dy):
        return super().bprop(dy * (1 - self.y**2))


@dataclass
class Twice(nn.Layer):
    """inner(inner(x))."""

    inner: nn.Layer

    def build(self, shape):
        self.cell = self.child("inner", self.inner, shape)
        return shape

    def fprop(self, x, train):
        return self.cell.fprop(self.cell.fprop(x, train), train)

    def bprop(self, dy):
        return self.cell.bprop(self.cell.bprop(dy))


# Each computes tanh(x @ weights).
cells = pytest.mark.parametrize(
    "cell",
    [
        lambda: nn.Dense(3, "tanh", use_bias=False),
        TanhDense,
        lambda: Subclass(3, use_bias=False),
        lambda: nn.Sequential([TanhDense()]),
    ],
    ids=["built in", "own", "subclass", "own within built in"],
)


def built(*layers, dtype="float32"):
    model = nn.MLP(list(layers))
    model.initialize(nn.CPU(dtype=dtype), 3)
    return model


@cells
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_child_called_twice_gets_the_sum_of_both_gradients(cell, dtype):
    model = built(Twice(cell()), dtype=dtype)
    w = model.parameters()[0].value
    h = np.tanh(X @ w)
    second = DY * (1 - np.tanh(h @ w) ** 2)
    first = second @ w.T * (1 - h**2)
    for _ in range(2):  # Nothing is left over from the step before.
        ((gradient, _),) = model.compute_gradients(X, grad_loss=DY)
        assert gradient == pytest.approx(h.T @ second + X.T @ first, abs=1e-4)
        assert model.input_grad == pytest.approx(first @ w.T, abs=1e-4)


@cells
def test_a_child_called_twice_passes_the_gradient_check(cell):
    model = nn.MLP([nn.Dense(3), Twice(Twice(cell())), nn.Dense()])
    assert nn.GradientChecker(model=model).run().passed


def test_each_call_of_dropout_keeps_its_own_mask():
    model, ones = built(Twice(nn.Dropout(0.5))), np.ones((500, 3))
    model.compute_gradients(ones)
    assert np.array_equal(model.input_grad, built(Twice(nn.Dropout(0.5))).fprop(ones, train=True))
    assert (model.input_grad == 4).mean() == pytest.approx(0.25, abs=0.05)


@cells
@pytest.mark.parametrize("rows", [1, 2000], ids=["replayed", "in blocks"])
def test_threads_may_share_a_model(cell, rows):
    model, batches = built(cell()), RNG.normal(size=(200, rows, 3))
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(model.predict, batches))
    np.testing.assert_allclose(outputs, np.tanh(batches @ model.parameters()[0].value), atol=1e-5)


@cells
def test_the_caller_may_change_x_between_fprop_and_bprop(cell):
    model, x = built(cell()), X.astype(np.float32)
    y = model.fprop(x, train=True)
    x[:] = 0
    model.bprop()
    assert model.parameters()[0].grad == pytest.approx(X.T @ (1 - y**2), abs=1e-4)


class SumsForItsChild(Twice):
    """Adds up its child's gradients itself, as a layer had to in the first release."""

    def bprop(self, dy):
        (weights,), total = self.cell.parameters(), 0
        for _ in range(2):
            dy = self.cell.bprop(dy)
            total = total + weights.grad
        weights.grad = total
        return dy


class KeepsAStack(TanhDense):
    def build(self, shape):
        self.stack, self.depth, self.rows_seen = [], 0, np.zeros(1)
        return super().build(shape)

    def fprop(self, x, train):
        self.stack.append((x, super().fprop(x, train)))
        self.depth += 1
        self.rows_seen += len(x)
        return self.y

    def bprop(self, dy):
        self.x, self.y = self.stack.pop()
        self.depth -= 1
        return super().bprop(dy)


@pytest.mark.parametrize("cell", [TanhDense, KeepsAStack])
def test_a_parent_may_add_up_its_childs_gradients_itself(cell):
    model = nn.MLP([nn.Dense(3), SumsForItsChild(cell()), nn.Dense()])
    assert nn.GradientChecker(model=model).run().passed


def test_a_child_called_twice_goes_on_from_its_last_call():
    model = built(Twice(cell := KeepsAStack()))
    for _ in range(3):
        model.minimize(X)
    assert (cell.stack, cell.depth, cell.rows_seen) == ([], 0, 3 * 2 * len(X))


@cells
def test_the_layers_bprop_may_follow_the_models_fprop(cell):
    model = built(cell())
    y = model.fprop(X, train=True)
    dx = model.layers[0].bprop(DY)
    assert model.parameters()[0].grad == pytest.approx(X.T @ (DY * (1 - y**2)), abs=1e-4)
    assert dx == pytest.approx(DY * (1 - y**2) @ model.parameters()[0].value.T, abs=1e-4)


def test_a_subclass_may_have_a_method_called_forward():
    class HasHelper(Subclass):
        def forward(self, x):
            raise AssertionError

    model = built(HasHelper(3, use_bias=False))
    assert model.predict(X) == pytest.approx(np.tanh(X @ model.parameters()[0].value), abs=1e-5)
