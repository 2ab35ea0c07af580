import numpy as np
import pytest

import nnframe as nn


def stepped(rule):
    """The weights and the bias of Dense(2) on one input, both from 1, after gradients of 1."""
    model = nn.MLP([nn.Dense(2)], learning_rule=rule)
    model.initialize(nn.CPU(), 1)
    model.load_state_dict({"layers.0.weights": [[1, 1]], "layers.0.bias": [1, 1]})
    model.minimize([[1.0]])
    return [p.value.ravel()[0] for p in model.parameters()]


class Rebinds(nn.LearningRule):
    def step(self, w, g, rate):
        w = w - rate * g


class Returns(nn.LearningRule):
    def step(self, w, g, rate):
        return w - rate * g


class RebindsSlot(nn.LearningRule):
    slots = ("mean",)

    def step(self, w, g, rate, mean):
        mean = 0.9 * mean + g
        w -= rate * mean


class UnpacksSlots(RebindsSlot):
    def step(self, w, g, rate, *slots):
        (mean,) = slots
        mean = 0.9 * mean + g
        w -= rate * mean


class Accumulates(RebindsSlot):
    def step(self, w, g, rate, mean):
        w = w.reshape(mean.shape)
        mean += g
        if self.global_step % 2:
            w -= rate * mean
        return w


def test_a_formula_may_leave_a_view_of_the_weights_alone_for_a_step():
    assert stepped(Accumulates()) == [1, 1]


@pytest.mark.parametrize(
    "kind, name", [(Rebinds, "w"), (Returns, "w"), (RebindsSlot, "mean"), (UnpacksSlots, "mean")]
)
def test_a_formula_that_loses_its_result_is_refused(kind, name):
    with pytest.raises(nn.NNFrameError, match=f"leaves {name} as it was.* in place"):
        stepped(kind())


@pytest.mark.parametrize("declared", [False, True])
def test_an_overridden_step_gets_each_tensor_in_its_shape_unless_it_is_elementwise(declared):
    shapes = []

    def step(self, w, *more):
        shapes.append(w.shape)
        nn.Adam.step(self, w, *more)

    kind = type("Lamb", (nn.Adam,), {"step": step} | ({"elementwise": True} if declared else {}))
    assert stepped(kind(0.1)) == pytest.approx([0.9, 0.9])
    if declared:
        assert [len(shape) for shape in shapes] == [1]
    else:
        assert shapes == [(1, 2), (2,)]


@pytest.mark.parametrize("kind", [nn.SGD, nn.AdamW, nn.Lion])
def test_excluded_parameters_do_not_decay(kind):
    rule = kind(0.1, weight_decay=0.5, exclude_from_weight_decay=["bias", "gain"])
    assert stepped(rule) == pytest.approx([1 - 0.1 - 0.1 * 0.5, 1 - 0.1])
    assert rule.weight_decay == 0.5


def test_excluding_a_name_that_no_parameter_has_warns():
    with pytest.warns(UserWarning, match="excludes nothing"):
        stepped(nn.AdamW(exclude_from_weight_decay=["biases"]))


def test_a_schedule_of_two_rules_observes_each_epoch_once():
    class Counts(nn.ReduceOnPlateau):
        def observe(self, cost):
            costs.append(cost)

    costs, rate = [], Counts(0.1)
    model = nn.MLP([nn.Dense(3, learning_rule=nn.SGD(rate)), nn.Dense()], None, nn.SGD(rate))
    history = nn.Train(nn.Arrays(np.eye(20), np.arange(20.0)), model, 3).run().history
    assert costs == [row["validation_cost"] for row in history]
