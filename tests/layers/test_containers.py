import numpy as np
import pytest

import nnframe as nn

X = np.arange(6.0).reshape(2, 3)


def built(*layers):
    model = nn.MLP(list(layers), learning_rule=nn.SGD(0.1))
    model.initialize(nn.CPU(), 3)
    return model


class Double(nn.Layer):
    """A user's layer that notes whether its gradient for the input was asked for."""

    asked = None

    def fprop(self, x, train):
        return 2 * x

    def bprop(self, dy):
        self.asked = self.needs_input_grad
        return 2 * dy


def test_parameters_are_named_by_the_keys_that_lead_to_them():
    dense = {"type": "Dense", "nout": 3, "use_bias": False}
    residual = {"type": "Residual", "inner": [dense], "shortcut": [dense]}
    parallel = {"type": "Parallel", "branches": [dense, ["Flatten", residual]]}
    model = built({"type": "Sequential", "layers": [parallel]})
    assert [p.name.removeprefix("layers.0.layers.0.") for p in model.parameters()] == [
        "branches.0.weights",
        "branches.1.1.inner.0.weights",
        "branches.1.1.shortcut.0.weights",
    ]


@pytest.mark.parametrize(
    ("layer", "slope"),
    [
        (nn.Residual([Double()]), 3),
        (nn.Residual([Double(), nn.StopGradient()]), 1),
        (nn.Residual([Double()], shortcut=[nn.StopGradient()]), 2),
        (nn.Parallel([Double(), nn.StopGradient(), [], [Double(), Double()]]), 7),
        (nn.Sequential([]), 1),
    ],
)
def test_gradients_add_up_over_the_ways_that_are_not_stopped(layer, slope):
    model = built(layer)
    model.compute_gradients(X)
    assert model.input_grad.tolist() == [[slope] * 3] * 2


def test_gradient_stops_when_every_branch_stops_it():
    model = built(nn.Dense(3), nn.Parallel([nn.StopGradient(), [nn.StopGradient()]]))
    assert [gradient for gradient, _ in model.compute_gradients(X)] == [None, None]


def test_backward_pass_ends_at_the_first_parameter_within_a_container():
    before, after = Double(), Double()
    built(nn.Residual([nn.Parallel([[before, nn.Dense(3), after]])])).minimize(X)
    assert (before.asked, after.asked) == (None, True)


def test_frozen_container_holds_still_and_passes_the_gradient_on():
    first, inner = nn.Dense(3), nn.Dense(3)
    model = built(first, nn.Sequential([inner], trainable=False))
    start, frozen = first.weights.value.copy(), inner.weights.value.copy()
    model.minimize(X)
    np.testing.assert_array_equal(inner.weights.value, frozen)
    wanted = start - 0.1 * X.T @ np.ones((2, 3)) @ frozen.T
    np.testing.assert_allclose(first.weights.value, wanted, atol=1e-6)


def test_branches_may_each_embed_the_same_ids():
    a, b = nn.Embedding(6, 1), nn.Embedding(6, 2)
    ids = X.astype(int)
    outputs = built(nn.Parallel([a, b])).fprop(ids)
    np.testing.assert_array_equal(outputs, np.hstack([a.weights.value, b.weights.value])[ids])
