"""What the check says about a fault."""

import inspect

import numpy as np
import pytest

import nnframe as nn
from nnframe.gradcheck import check_model
from tests.gradcheck.cases import bugs
from tests.gradcheck.cases import layers as own
from tests.gradcheck.cases.bugs import planted
from tests.gradcheck.cases.case import Case
from tests.gradcheck.cases.later_bugs import LATER_BUGS
from tests.gradcheck.cases.layers import Linear, Pointwise

pytestmark = pytest.mark.filterwarnings("ignore:.*when train is false")

BUGS = bugs.BUGS | LATER_BUGS
SAYS = {
    "dense: W for its transpose": ("input", "is transposed"),
    "dense: the weights' gradient transposed": ("weights", "is transposed"),
    "dense: sign flipped": ("weights", "has the wrong sign"),
    "dense: bias averaged": ("bias", "0.125 times the numerical one, which is 1 / the batch size"),
    "dense: bias forgotten": ("bias", "sets no gradient for bias"),
    "dense: bias of shape (1, n)": ("bias", "shape (1, 6)"),
    "dense: one entry of 256 by 256": ("weights", "only entry (171, 93)"),
    "dense: grad +=": ("weights", "accumulates"),
    "dense: a sum that is never cleared": ("weights", "accumulates"),
    "dense: a stale cache": ("weights", "for the first batch only"),
    "dense: no return value": ("input", "no return value"),
    "dense: off by 1e-6": ("input", "is 1.000001 times"),
    "activation: input overwritten": ("input", "fprop writes to its input"),
    "activation: slope below 0": ("input", "only where the input is below 0"),
    "activation: slope above 6": ("input", "only where the input is above 6"),
    "activation: NaN at 0": ("input", "NaN on whole numbers"),
    "activation: overflow in float32": ("input", "in float32 but not float64"),
    "dropout: no rescale": ("input", "0.75 times the numerical one, which is 1 - self.rate"),
    "dropout: a new mask": ("input", "new random numbers"),
    "recurrent: truncated": ("input", "only within [:, 0:2, :]"),
}


def findings(case):
    return check_model(*case.make(0)).findings


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_found_in_its_own_layer(name):
    found = findings(BUGS[name])
    assert {finding.where for finding in found} == {BUGS[name].where}
    if name in SAYS:
        assert found[0].wrt == SAYS[name][0]
        assert SAYS[name][1] in found[0].message


class TimesRows(Linear):
    def bprop(self, dy):
        return super().bprop(dy) * len(dy)


def test_a_finding_gives_the_layer_the_looks_and_the_line():
    line = inspect.getsourcelines(TimesRows.bprop)[1]
    (finding,) = findings(planted(TimesRows()))
    assert finding.message.startswith(
        "layers.1 (TimesRows): bprop's gradient for the input is 8.0 times the numerical one, "
        "which is the batch size. Writing `bprop = nn.Layer.bprop` in TimesRows also mends it: the "
        "gradient is then derived from fprop. See "
    )
    assert finding.message.endswith(f"test_findings.py:{line}.")


def test_a_factor_that_only_equals_the_batch_size_is_not_called_that():
    (finding,) = findings(planted(Pointwise(np.sin, lambda x: 8 * np.cos(x))))
    assert "8.0 times the numerical one. Deleting" in finding.message


class WritesToDy(Linear):
    def bprop(self, dy):
        dy *= 1
        return super().bprop(dy)


class Learns(Linear):
    def bprop(self, dy):
        self.w.value -= 0.1 * self.dw(dy)


class Unseeded(own.Drop):
    def draw(self, shape):
        return np.random.default_rng().random(shape) > self.rate


class OneBehind(Linear):
    def dw(self, dy):
        x, self.last = getattr(self, "last", self.x), self.x
        return x.T @ dy


class SumFromZero(bugs.KeepsASum):
    def build(self, shape):
        self.total = 0
        return super().build(shape)


class NoBprop(nn.Layer):
    def fprop(self, x, train):
        return 2 * np.asarray(x)


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (Pointwise(lambda x: None, np.cos), "has no return value"),
        (Pointwise(lambda x: x[:, :2], np.cos), "shape (8, 6), by what build returned, but"),
        (
            Pointwise(np.sin, lambda x: np.ones((1, 1, 1))),
            "but returned float64 of shape (1, 8, 6)",
        ),
        (Pointwise(lambda x: x.missing, np.cos), "fprop raised AttributeError"),
        (Pointwise(np.sin, lambda x: 1 / 0), "bprop raised ZeroDivisionError"),
        (Pointwise(np.log, np.reciprocal), "fprop gives NaN on the first batch"),
        (Pointwise(np.sin, np.zeros_like), "is all zeros"),
        (WritesToDy(), "bprop writes to dy"),
        (Learns(), "bprop writes to a parameter"),
        (Unseeded(), "different outputs for the same input"),
        (OneBehind(), "depends on the batches that came before"),
        (SumFromZero(), "accumulates"),
        (NoBprop(), "would lose its gradient"),
    ],
)
def test_a_broken_contract_is_a_finding(layer, words):
    (finding,) = findings(planted(layer))
    assert finding.where == "layers.1"
    assert words in finding.message


def test_every_faulty_layer_is_reported_even_after_one_that_raises():
    raises = Pointwise(lambda x: x.missing, np.cos)
    layers = [raises, nn.Dense(6), bugs.SignFlipped(), nn.Dense(6), bugs.NoRescale(), nn.Dense(3)]
    found = findings(Case(layers, cost=bugs.IgnoresSmoothing()))
    assert [finding.where for finding in found] == ["layers.0", "layers.2", "layers.4", "cost"]


def test_a_fault_in_a_container_is_put_in_the_inner_layer():
    report = check_model(*planted(nn.Residual([nn.Dense(6), bugs.SignFlipped()])).make(0))
    assert [finding.where for finding in report.findings] == ["layers.1.inner.1"]
    assert {row.verdict for row in report.rows if row.where == "layers.1"} == {"skipped"}
    assert "Sequential" not in report.table()


class OnTheClass(nn.Layer):
    def fprop(self, x, train):
        OnTheClass.x = x
        return np.sin(x)

    def bprop(self, dy):
        return dy * np.cos(self.x)


def test_a_cache_on_the_class_is_a_fault_once_two_layers_share_it():
    assert findings(planted(OnTheClass())) == []
    found = findings(Case([OnTheClass(), nn.Dense(5), OnTheClass(), nn.Dense(3)]))
    assert [finding.where for finding in found] == ["layers.0", "layers.2"]


class Tied(nn.Layer):
    """Uses the weights of another layer, whose bprop knows nothing of that."""

    def fprop(self, x, train):
        return x @ self.source.weights.value.T

    def bprop(self, dy):
        return dy @ self.source.weights.value


def test_layers_that_are_right_alone_but_wrong_together_fail_as_a_model():
    dense, tied = nn.Dense(5), Tied()
    tied.source = dense
    (finding,) = findings(Case([dense, tied]))
    assert (finding.where, finding.wrt) == ("layers", "0.weights")
    assert finding.message.startswith("layers (MLP): ")


def test_a_frozen_layers_input_gradient_is_still_checked():
    report = check_model(*planted(TimesRows(trainable=False)).make(0))
    verdicts = {row.wrt: row.verdict for row in report.rows if row.where == "layers.1"}
    assert verdicts == {"input": "failed", "weights": "skipped", "bias": "skipped"}


@pytest.mark.parametrize("first", [bugs.NoReturn(), NoBprop(), nn.Sequential([bugs.NoReturn()])])
def test_a_first_layer_need_not_return_a_gradient(first):
    report = check_model(*Case([first, nn.Dense(3)]).make(0))
    assert report.passed
    assert (report.rows[0].wrt, report.rows[0].verdict) == ("input", "skipped")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("op", "wrt"), [("dense", "input"), ("dense_grad", "weights")])
def test_a_wrong_fast_path_is_caught(op, wrt, dtype, monkeypatch):
    model, x, y = Case([nn.Dense(3)], backend={"dtype": dtype}).make(0)
    right, factor = getattr(model.root.context.device.ops, op), 1.001 if dtype == "float32" else 1.2

    def wrong(*arguments):
        right(*arguments)
        if arguments[0].dtype == np.float32:
            arguments[-1 if op == "dense" else 4][...] *= factor

    monkeypatch.setattr(model.root.context.device.ops, op, wrong)
    (finding,) = check_model(model, x, y).findings
    assert (finding.where, finding.wrt) == ("layers.0", wrt)
    assert f"({model.backend.kernels_used} kernels, {dtype})" in finding.message


class LosesAColumn(nn.Embedding):
    def bprop(self, dy):
        super().bprop(dy)
        self.weights.grad = nn.SparseRows(self.weights.grad.indices[::2], dy[:, 0])


@pytest.mark.parametrize(("kind", "wrong"), [(nn.Embedding, []), (LosesAColumn, ["weights"])])
def test_a_large_table_is_checked_on_the_rows_that_are_used(kind, wrong):
    layers = [kind(100_000, 4), nn.Flatten(), nn.Dense(3)]
    report = check_model(*Case(layers, (2,), inputs=lambda x: (abs(x) * 2e4).astype(int)).make(0))
    assert [finding.wrt for finding in report.findings] == wrong
    assert "inconclusive" not in report.summary()
