"""What the check says about derived gradients, several inputs and graphs."""

import re
from dataclasses import dataclass

import numpy as np
import pytest

import nnframe as nn
from nnframe.gradcheck import check_model
from nnframe.testing import assert_gradients
from tests.gradcheck.cases import bugs
from tests.gradcheck.cases import layers as own
from tests.gradcheck.cases.bugs import cost, planted
from tests.gradcheck.cases.mixed import Sample


def messages(case):
    return [finding.message for finding in check_model(*case.make(0)).findings]


class Cube(nn.Layer):
    def fprop(self, x, train):
        return x**3

    def bprop(self, dy):
        return dy


class Squares(nn.Cost):
    def fprop(self, outputs, targets):
        return ((outputs - targets) ** 2).sum(axis=1)

    def bprop(self, dloss):
        return np.ones((len(dloss), 3))


class Doubled(nn.Dense):
    def bprop(self, dy):
        return 2 * super().bprop(dy)


@pytest.mark.parametrize(("kind", "case"), [(Cube, planted(Cube())), (Squares, cost(Squares))])
def test_deleting_the_bprop_is_offered_and_mends_it(kind, case, monkeypatch):
    assert "Deleting the bprop also mends it" in messages(case)[-1]
    monkeypatch.delattr(kind, "bprop")
    assert messages(case) == []


@pytest.mark.parametrize(
    ("kind", "base", "case"),
    [
        (bugs.SignFlipped, nn.Layer, planted(bugs.SignFlipped())),
        (Doubled, nn.Layer, planted(Doubled(4))),
        (bugs.IgnoresDelta, nn.Cost, cost(bugs.IgnoresDelta)),
    ],
)
def test_a_subclass_is_told_how_to_shed_the_bprop_it_inherits(kind, base, case, monkeypatch):
    advice = f"Writing `bprop = nn.{base.__name__}.bprop` in {kind.__name__} also mends it"
    assert advice in messages(case)[-1]
    monkeypatch.setattr(kind, "bprop", base.bprop)
    assert messages(case) == []


class Stale(nn.Layer):
    """It reads its gain past the trace."""

    def build(self, shape):
        self.gain = self.param("gain", np.ones(shape))

    def fprop(self, x, train):
        return x * self.gain.array


class StaleByHand(Stale):
    def bprop(self, dy):
        return dy * self.gain.value


@pytest.mark.parametrize(
    "layer", [own.Pointwise(lambda x: np.sin(np.asarray(x)), np.sin), StaleByHand()]
)
def test_nothing_is_offered_if_the_derived_gradient_would_fail_too(layer):
    (message,) = messages(planted(layer))
    assert "mends" not in message


def test_a_plain_function_is_never_given_a_traced_array():
    seen = set()

    def wrong(p):
        seen.add(type(p["w"]))
        return (p["w"] ** 2).sum(), {"w": p["w"]}

    assert "mends" not in nn.check_gradients(wrong, {"w": [1.0, 2.0]}).findings[0].message
    assert seen == {np.ndarray}


class Root(nn.Layer):
    def fprop(self, x, train):
        return np.sqrt(x * x)


class EscapesLater(nn.Layer):
    def build(self, shape):
        self.step = self.state("step", 0)

    def fprop(self, x, train):
        self.step.value = self.step.value + 1
        return np.asarray(x) if self.step.value > 500 else x


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (Stale(), "the derived gradient for gain is all zeros.* escapes the trace"),
        (Root(), "the derived gradient for the input holds NaN.* has no derivative"),
        (EscapesLater(), r"^layers.1 \(EscapesLater\): \S+py:\d+: in `return np.asarray.*step is"),
    ],
)
def test_a_derived_layer_is_not_blamed_for_a_bprop(layer, words):
    (message,) = messages(planted(layer))
    assert re.search(words, message)
    assert "bprop" not in message.replace("write a bprop by hand", "")


class BiasAsIfItMattered(own.BiasThenStandardize):
    def bprop(self, dy):
        dx = super().bprop(dy)
        self.bias.grad = dy.sum(axis=0)
        return dx


def test_a_true_gradient_of_zero_is_called_that():
    report = check_model(*planted(BiasAsIfItMattered()).make(0))
    assert "for bias is not zero, but the numerical one is." in report.findings[0].message
    assert [row.error for row in report.rows if row.verdict == "failed"] == [1.0]


@dataclass
class Product(nn.Layer):
    slip: object = None

    def build(self, shape):
        return shape[0]

    def fprop(self, x, train):
        self.x = x
        return x[0] * x[1]

    def bprop(self, dy):
        gradients = dy * self.x[1], dy * self.x[0]
        return self.slip(*gradients) if self.slip else gradients


def graph(slip, second="b"):
    nodes = {"a": nn.Node("left", [nn.Dense(10)]), "y": nn.Node(["a", second], [Product(slip)])}
    nodes |= {"b": nn.Node("right", [nn.Dense(10)])} if second == "b" else {}
    return nn.Graph(nodes, {"y": nn.Huber()})


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda a, b: (a, -b), "for the input x[1] ('b') has the wrong sign"),
        (lambda a, b: (2 * a, b), "for the input x[0] ('a') is 2.0 times"),
        (lambda a, b: (b, a), "That for x[1] ('b') is wrong too"),
        (lambda a, b: (a, None), "x[1] ('b') is all zeros"),
        (lambda a, b: (a, b * np.nan), "x[1] ('b') holds NaN"),
        (lambda a, b: (a, b[:, :1]), "must return an array of shape (8, 10) for x[1] ('b')"),
        (lambda a, b: a, "must return a tuple of 2 gradients"),
    ],
)
def test_a_finding_names_the_node_the_layer_and_the_input(slip, words):
    (finding,) = nn.GradientChecker(model=graph(slip)).run().findings
    assert finding.message.startswith("nodes.y.layers.0 (Product): ")
    assert words in finding.message
    assert "Deleting the bprop also mends it" in finding.message


def test_an_input_behind_which_nothing_learns_needs_no_gradient():
    assert nn.GradientChecker(model=graph(lambda a, b: (a, None), "mask")).run().passed
    assert not nn.GradientChecker(model=graph(lambda a, b: (-a, None), "mask")).run().passed


def test_assert_gradients_takes_several_shapes():
    assert assert_gradients(Product(), ((3,), (3,))).rows[0].verdict == "passed"
    with pytest.raises(AssertionError, match=r"the input x\[1\] has the wrong sign"):
        assert_gradients(Product(lambda a, b: (a, -b)), ((3,), 3), x=np.ones((2, 4, 3)).tolist())
    with pytest.raises(nn.NNFrameError, match="tuple of 2 arrays"):
        assert_gradients(Product(), ((3,), (3,)), x=np.ones((2, 3)))
    with pytest.raises(nn.NNFrameError, match="Only a layer with several inputs"):
        assert_gradients(nn.Huber(), ((3,), (3,)))


@pytest.mark.parametrize("method", ["sampled", "full", "layerwise"])
@pytest.mark.parametrize("slip", [None, lambda a, b: (a, -b)])
def test_classic_methods_follow_shared_layers_added_costs_and_several_outputs(method, slip):
    nodes = {
        "a": nn.Node("left", [nn.Dense(2, "tanh", name="tower")]),
        "b": nn.Node("right", [nn.Shared("tower")]),
        "z": nn.Node(["a", "b"], [Sample()]),
        "y": nn.Node(["z", "b"], [Product(slip)]),
        "class": nn.Node("z", [nn.Dense(3)]),
    }
    costs = {"y": nn.MeanSquaredError(), "class": nn.CrossEntropy(), "z": None}
    model = nn.Graph(nodes, costs, {"class": 0.5})
    report = nn.GradientChecker(model=model, method=method).run()
    assert {finding.where for finding in report.findings} == (
        {"nodes.a.layers.0"} if slip else set()
    )
