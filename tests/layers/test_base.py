from dataclasses import dataclass

import numpy as np
import pytest

import nnframe as nn

X = np.arange(6.0).reshape(2, 3)


@dataclass
class Does(nn.Layer):
    forward: object = None
    backward: object = None

    def fprop(self, x, train):
        return self.forward(x) if self.forward else x

    def bprop(self, dy):
        return self.backward(dy) if self.backward else dy


class Twice(nn.Layer):
    """Runs its child on two inputs, and counts its calls."""

    def build(self, shape):
        self.inner = self.child("inner", nn.Dense(2), shape)
        self.calls = self.state("calls", 0)
        return (2,)

    def fprop(self, x, train):
        self.calls.value += 1
        return self.inner.fprop(2 * x, train) - self.inner.fprop(x, train)


def built(*layers, **options):
    model = nn.MLP(list(layers), **options)
    model.initialize(nn.CPU(), 3)
    return model


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_own_layer_cannot_write_to_what_it_is_given(where):
    with pytest.raises(ValueError, match="read-only"):
        built(Does(**{where: lambda a: np.add(a, 1, out=a)})).compute_gradients(X)


def test_own_layers_output_is_cast_but_integers_stay():
    assert built(Does(lambda x: x.astype(float))).predict(X).dtype == np.float32
    assert built(Does()).predict(X.astype(np.int16)).dtype == np.int16


def test_output_of_the_wrong_shape_names_the_layer():
    with pytest.raises(
        ValueError, match=r"layers.0 \(Does\): fprop must .* \(2, 3\), but returned shape \(3, 2\)"
    ):
        built(Does(np.transpose)).predict(X)


def test_child_has_a_path_and_gives_its_parent_copies():
    layer = Twice()
    y = built(layer).predict(X)
    assert [p.name for p in layer.parameters()] == ["layers.0.inner.weights", "layers.0.inner.bias"]
    np.testing.assert_allclose(y, X @ layer.inner.weights.value, rtol=1e-6)
    assert layer.calls.value == 1


def test_layer_used_twice_is_an_error():
    layer = nn.Dense(3)
    with pytest.raises(ValueError, match="twice, as layers.0 and as layers.2"):
        built(layer, nn.Dropout(), layer)


def test_setting_for_a_parameter_that_is_not_there():
    with pytest.raises(ValueError, match="no parameter 'weight', .* Did you mean 'weights'"):
        built(nn.Dense(3, constraints={"weight": "NonNegative"}))


def test_backward_pass_stops_at_the_first_layer_that_learns():
    class Own(nn.Dense):
        def bprop(self, dy):
            return super().bprop(dy)

    seen = []
    frozen, last = nn.Dense(3, trainable=False), Own(3)
    model = built(frozen, Does(backward=seen.append), last)
    before = frozen.weights.value.copy()
    model.minimize(X)
    assert (seen, frozen.weights.grad, last.needs_input_grad) == ([], None, False)
    assert np.array_equal(frozen.weights.value, before)


def test_frozen_layer_passes_the_gradient_on_and_can_thaw():
    first, frozen = nn.Dense(3), nn.Dense(3, trainable=False)
    model = built(first, frozen)
    model.minimize(X)
    assert first.bias.value.all() and not frozen.bias.value.any()
    frozen.trainable = True
    model.minimize(X)
    assert frozen.bias.value.all()


def test_each_distinct_rule_steps_once():
    shared = nn.SGD(1.0)
    layers = nn.Dense(3, learning_rule=shared), nn.Dense(3, learning_rule=shared), nn.Dense(3)
    model = built(*layers, learning_rule=nn.SGD(0.25))
    model.minimize(X)
    assert (shared.global_step, model.learning_rule.global_step) == (1, 1)
    assert layers[2].bias.value.tolist() == [-0.5] * 3


def test_layer_that_overrides_update_moves_its_own_parameters():
    class Stubborn(nn.Dense):
        def update(self):
            self.bias.value += 7

    own, plain = Stubborn(3), nn.Dense(3)
    built(own, plain, learning_rule=nn.SGD(1.0)).minimize(X)
    assert (own.bias.value.tolist(), plain.bias.value.tolist()) == ([7] * 3, [-2] * 3)


def test_update_of_one_layer_uses_the_models_rule():
    first, second = nn.Dense(3), nn.Dense(3)
    model = built(first, second, learning_rule=nn.SGD(1.0))
    model.fprop(X, train=True)
    model.bprop()
    second.update()
    assert (first.bias.value.tolist(), second.bias.value.tolist()) == ([0] * 3, [-2] * 3)


def test_a_parameter_cannot_be_replaced_by_another_layers():
    first, second = built(nn.Dense(3), nn.Dense(3)).layers
    with pytest.raises(nn.NNFrameError, match="layers.1.weights cannot be replaced"):
        second.weights = first.weights


@pytest.mark.parametrize("wrap", [lambda p: p, lambda p: [p], lambda p: {"w": p}])
def test_a_parameter_that_the_model_would_not_train_is_refused(wrap):
    class Loose(nn.Layer):
        def build(self, shape):
            self.w = wrap(nn.Parameter(np.ones(shape)))

    with pytest.raises(nn.NNFrameError, match=r"self\.w .* Make it with self\.param"):
        built(Loose())


def test_an_init_that_omits_super_is_told_so():
    class Forgets(nn.Layer):
        def __init__(self):
            self.n = 3

    with pytest.raises(nn.NNFrameError, match=r"must call super\(\).__init__\(\)"):
        built(Forgets())
