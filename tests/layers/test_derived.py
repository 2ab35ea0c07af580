"""Layers that are only a formula. tests/autodiff has the test of each NumPy function."""

import copy
import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import nnframe as nn
from nnframe.gradcheck import check_model
from nnframe.testing import assert_gradients

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 3)), RNG.normal(size=(6, 3))


@dataclass
class Formula(nn.Layer):
    """Runs a function of itself and x. It has a weight, a child and a running mean."""

    function: object

    def build(self, shape):
        self.w = self.param("w", np.linspace(0.5, 1.5, shape[0]))
        self.inner = self.child("inner", nn.Dense(shape[0], "tanh"), shape)
        self.mean = self.state("mean", np.zeros(shape))

    def fprop(self, x, train):
        return self.function(self, x)


@dataclass
class Swish(nn.Layer):
    def build(self, shape):
        self.beta = self.param("beta", np.ones(shape))

    def fprop(self, x, train):
        return x / (1 + np.exp(-self.beta.value * x))


class SquareByHand(nn.Layer):
    def fprop(self, x, train):
        self.x = x
        return x * x

    def bprop(self, dy):
        return 2 * self.x * dy


class Median(nn.Layer):
    """No gradient can be derived for it."""

    calls = 0

    def fprop(self, x, train):
        self.calls += 1
        return np.asarray(x) + 0 * self.rng.random()


def built(*layers, cost=None, dtype="float64"):
    model = nn.MLP(list(layers), cost)
    model.initialize(nn.CPU(dtype=dtype), 3, 3)
    return model


def gradients(model, *args, **options):
    return {p.name: g for g, p in model.compute_gradients(*args, **options)}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-5)])
def test_swish_has_the_gradient_of_its_formula(dtype, tolerance):
    model = built(Swish(), dtype=dtype)
    found, gate = gradients(model, X), 1 / (1 + np.exp(-X))
    slope = gate * (1 - gate) * X
    np.testing.assert_allclose(found["layers.0.beta"], (slope * X).sum(0), tolerance)
    np.testing.assert_allclose(model.input_grad, gate + slope, tolerance)


def test_child_called_in_a_loop_matches_pytorch():
    torch = pytest.importorskip("torch")

    def unrolled(layer, x):
        for _ in range(3):
            x = x + layer.w.value * layer.inner.fprop(x, True)
        return x

    model = built(Formula(unrolled))
    found = gradients(model, X)
    w, weights, bias = (torch.tensor(p.value, requires_grad=True) for p in model.parameters())
    x = first = torch.tensor(X, requires_grad=True)
    for _ in range(3):
        x = x + w * torch.tanh(x @ weights + bias)
    x.sum().backward()
    pairs = zip([*found.values(), model.input_grad], [w, weights, bias, first], strict=True)
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs.grad, 1e-12)


def test_child_that_keeps_its_input_on_self_may_be_called_twice():
    class Fourth(nn.Layer):
        def build(self, shape):
            self.square = self.child("square", SquareByHand(), shape)

        def fprop(self, x, train):
            return self.square.fprop(self.square.fprop(x, train), train)

    model = built(Fourth())
    model.compute_gradients(X)
    np.testing.assert_allclose(model.input_grad, 4 * X**3)


def test_subclass_of_a_built_in_layer_can_ask_for_a_derived_gradient():
    class Doubled(nn.Dense):
        bprop = nn.Layer.bprop

        def fprop(self, x, train):
            return 2 * super().fprop(x, train) + self.bias.value

    found = gradients(built(Doubled(3)), X)
    np.testing.assert_allclose(found["layers.0.weights"], 2 * X.T @ np.ones((6, 3)))
    np.testing.assert_allclose(found["layers.0.bias"], 18)


def test_output_shape_is_found_and_nothing_moves():
    def wider(layer, x):
        layer.mean.value += 1
        layer.count = getattr(layer, "count", 0) + 1
        return np.concatenate([x, layer.rng.normal(size=x.shape)], axis=1)

    layer, plain = Formula(wider), Formula(lambda layer, x: x)
    assert built(layer).output_shape == (6,)
    built(plain)
    assert not layer.mean.value.any() and not hasattr(layer, "count")
    assert layer.rng.random() == plain.rng.random()


def test_output_shape_is_found_for_ids():
    class Lookup(nn.Layer):
        def build(self, shape):
            self.table = self.param("table", np.eye(5))

        def fprop(self, x, train):
            return self.table.value[x]

    model = built(Lookup())
    assert model.output_shape == (3, 5)
    found = gradients(model, np.array([[0, 0, 4]]))["layers.0.table"]
    assert found[:, 0].tolist() == [2, 0, 0, 0, 1]


def test_fprop_that_drops_the_batch_axis_is_named():
    with pytest.raises(nn.NNFrameError, match=r"layers.0: Formula must return .* shape \(\)"):
        built(Formula(lambda layer, x: x.sum()))


def test_later_error_says_that_a_shape_was_assumed():
    with pytest.raises(nn.NNFrameError, match="layers.0 .* is taken to keep .* NameError"):
        built(Formula(lambda layer, x: undefined), nn.Reshape([2, 2]))  # noqa: F821


def test_layer_that_needs_no_gradient_is_not_traced():
    layer = Median()
    model = built(layer, nn.Dense(), cost=nn.MeanSquaredError())
    model.minimize(X, Y)
    assert layer.calls == 1
    assert check_model(model, X, Y).passed


def test_untraceable_child_is_left_alone_if_its_bprop_is_never_called():
    class Gate(nn.Layer):
        def build(self, shape):
            self.median = self.child("median", Median(), shape)

        def fprop(self, x, train):
            self.mask = self.median.fprop(x, train) > 0
            return x * self.mask

        def bprop(self, dy):
            return dy * self.mask

    gate = Gate()
    model = built(nn.Dense(3), gate, cost=nn.MeanSquaredError())
    for _ in range(2):
        model.minimize(X, Y)
    assert gate.median.calls == 2


def test_escape_is_refused_with_the_layer_and_the_line():
    model = built(nn.Dense(3), Median())
    for _ in range(2):
        with pytest.raises(
            nn.NNFrameError, match=r"layers.1 \(Median\): .*py:\d+: in `return np.as"
        ):
            model.compute_gradients(X)
    assert "np.asarray(x)" in check_model(model, X).findings[0].message
    assert model.predict(X).shape == (6, 3)


def test_parameter_of_another_layer_is_refused():
    dense = nn.Dense(3)
    model = built(dense, Formula(lambda layer, x: x @ dense.weights.value if dense.path else x))
    with pytest.raises(nn.NNFrameError, match="another layer's weights.*nn.Shared"):
        model.compute_gradients(X)


def test_stop_gradient_is_held_constant_by_the_check():
    def straight_through(layer, x):
        z = x * layer.w.value
        return z + nn.stop_gradient(np.round(z) - z)

    model = built(Formula(straight_through))
    np.testing.assert_allclose(gradients(model, X)["layers.0.w"], X.sum(0))
    assert_gradients(Formula(straight_through), 3)
    for method in "sampled", "full":
        assert nn.GradientChecker(model=model, method=method).run().passed


def test_gradient_passes_through_state_that_the_same_call_assigned():
    def centred(layer, x):
        layer.mean.value = 0.5 * layer.mean.value + 0.5 * x.mean(axis=0)
        return x - layer.mean.value

    model = built(Formula(centred))
    model.compute_gradients(X)
    np.testing.assert_allclose(model.input_grad, 0.5)
    for each in model, copy.deepcopy(model):
        np.testing.assert_allclose(each.layers[0].mean.value, X.mean(axis=0) / 2)


def test_writing_to_the_input_changes_nothing_outside():
    def in_place(layer, x):
        x *= layer.w.value
        return x

    model, x = built(Formula(in_place)), X.copy()
    np.testing.assert_allclose(gradients(model, x)["layers.0.w"], X.sum(0))
    np.testing.assert_allclose(model.predict(x), X * [0.5, 1, 1.5])
    assert np.array_equal(x, X)


def penalised(layer, x):
    layer.add_cost("size", ((x * layer.w.value) ** 2).sum(axis=1))
    return x


@pytest.mark.parametrize("after", [[], [nn.StopGradient()], [nn.StopGradient(), nn.Dense()]])
def test_added_cost_is_weighted_and_differentiated_whatever_follows(after):
    model = built(Formula(penalised), *after, cost=nn.MeanSquaredError())
    weights, w = np.arange(1.0, 7), np.array([0.5, 1, 1.5])
    found = gradients(model, X, Y, weights=weights)["layers.0.w"]
    np.testing.assert_allclose(found, np.average(2 * X**2 * w, 0, weights))
    rows = ((model.predict(X) - Y) ** 2).mean(1) + ((X * w) ** 2).sum(1)
    assert model.minimize(X, Y, weights=weights) == pytest.approx(np.average(rows, 0, weights))


def test_added_cost_counts_where_a_childs_output_is_not_used():
    class Ignores(nn.Layer):
        def build(self, shape):
            self.inner = self.child("inner", Formula(penalised), shape)

        def fprop(self, x, train):
            self.inner.fprop(x, train)
            return x

    found = gradients(built(Ignores(), cost=nn.MeanSquaredError()), X, Y)["layers.0.inner.w"]
    np.testing.assert_allclose(found, (2 * X**2 * [0.5, 1, 1.5]).mean(0))


@pytest.mark.parametrize("method", ["default", "full"])
def test_check_sees_an_added_cost_whose_gradient_is_lost(method):
    class Forgets(nn.Layer):
        def build(self, shape):
            self.inner = self.child("inner", Formula(penalised), shape)

        def fprop(self, x, train):
            return self.inner.fprop(x, train)

        def bprop(self, dy):
            return dy

    for layer, passed in (Formula(penalised), True), (Forgets(), False):
        model = built(nn.Dense(3), layer, cost=nn.MeanSquaredError())
        assert nn.GradientChecker(model=model, method=method).run().passed == passed


def test_added_cost_is_logged_and_counted_in_the_validation_cost():
    x = RNG.normal(size=(50, 3))
    model = nn.MLP([Formula(penalised)], nn.MeanSquaredError(), nn.SGD(1e-12))
    data = nn.Arrays(x, x, split={"time": "order"})
    result, sizes = nn.Train(data, model, 1, batch_size=16).run(), ((x * [0.5, 1, 1.5]) ** 2).sum(1)
    assert result.history[0]["train_size"] == pytest.approx(sizes[:40].mean(), 1e-5)
    assert result.history[0]["train_cost"] == pytest.approx(sizes[:40].mean(), 1e-5)
    assert result.metrics["validation"]["cost"] == pytest.approx(sizes[40:].mean(), 1e-5)


def test_added_cost_needs_a_value_for_each_row_and_a_derived_gradient():
    class ByHand(SquareByHand):
        def fprop(self, x, train):
            self.add_cost("size", x.sum(axis=1))

    summed = Formula(lambda layer, x: layer.add_cost("size", x.sum()) or x)
    for layer, message in (summed, "one value for each row"), (ByHand(), "Delete the bprop"):
        with pytest.raises(nn.NNFrameError, match=message):
            built(layer).compute_gradients(X)


def test_model_with_a_derived_layer_trains_saves_and_pickles(tmp_path):
    x = RNG.normal(size=(200, 3))
    model = nn.MLP([nn.Dense(8), Swish(), nn.Dense()], learning_rule=nn.Adam(0.03))
    result = nn.Train(nn.Arrays(x, x[:, 0] ** 2), model, 40, batch_size=32).run(tmp_path)
    assert result.metrics["validation"]["r2"] > 0.9
    for other in nn.load(tmp_path, [Swish]).models[0], pickle.loads(pickle.dumps(model)):
        assert np.array_equal(other.predict(x), model.predict(x))


def test_small_gradients_survive_float16():
    model = built(Swish(), dtype="float16")
    found = gradients(model, np.ones((1, 3)), grad_loss=1e-9)["layers.0.beta"]
    np.testing.assert_allclose(found, 1e-9 * math.e / (1 + math.e) ** 2, 1e-3)


OUT_OF_REACH = "cannot reach another layer's weights, or an array kept from another call"


def keep_for_later(layer, x):
    layer.kept = x**2
    return x


def step_of(*layers, cost=None):
    model = nn.MLP(list(layers), cost or nn.MeanSquaredError(), nn.SGD(0.1))
    model.initialize(nn.CPU(dtype="float64"), 3)
    return lambda: model.minimize(X, Y)


@pytest.mark.parametrize("reader", ["layer", "output", "cost"])
@pytest.mark.parametrize("what", ["kept", "weights"])
def test_a_gradient_that_another_call_would_lose_is_refused(reader, what):
    owner = Formula(keep_for_later)
    read = (lambda: owner.kept) if what == "kept" else lambda: owner.w.value + np.zeros((6, 1))

    class Reads(nn.Layer):
        def build(self, shape):
            return shape

        def fprop(self, x, train):
            return {"layer": lambda: x * read(), "output": read, "cost": lambda: x}[reader]()

    class Penalised(nn.Cost):
        def fprop(self, y, t):
            return ((y - t) ** 2 + (read() if reader == "cost" else 0)).sum(axis=1)

    with pytest.raises(nn.NNFrameError, match=f"test_derived.py:.*{OUT_OF_REACH}"):
        step_of(nn.Dense(3), owner, Reads(), cost=Penalised())()


def test_a_layer_that_is_not_traced_cannot_use_another_layers_weights():
    class Reads(nn.Layer):
        def build(self, shape):
            return shape

        def fprop(self, x, train):
            return x @ self.read(dense.weights.value)

    dense, Reads.read = nn.Dense(3), staticmethod(lambda w: w)
    with pytest.raises(nn.NNFrameError, match=OUT_OF_REACH):
        step_of(Reads(), dense)()
    dense, Reads.read = nn.Dense(3), staticmethod(nn.stop_gradient)
    step = step_of(Reads(), dense)
    assert step() > step()


def test_a_layer_that_is_called_twice_may_keep_running_figures():
    def track(layer, x):
        layer.mean.value = 0.5 * layer.mean.value + 0.5 * x.mean(axis=0)
        layer.total = getattr(layer, "total", 0) + x.sum(axis=0)
        layer.total += x.sum(axis=0)
        return x

    step = step_of(nn.Scale(), layer := Formula(track, name="a"), nn.Shared("a"))
    step()
    assert layer.mean.value == pytest.approx(0.75 * X.mean(axis=0))
    assert np.asarray(layer.total) == pytest.approx(4 * X.sum(axis=0))
    assert step() > step()


def test_a_write_into_a_parameter_is_refused_unless_no_gradient_comes():
    def grow(layer, x):
        layer.w.value[...] += 1
        return x

    with pytest.raises(nn.NNFrameError, match="writes into a parameter"):
        step_of(Formula(grow))()
    step_of(layer := Formula(grow), nn.StopGradient(), nn.Dense(3))()
    assert layer.w.value.tolist() == [1.5, 2, 2.5]


def test_trial_calls_leave_what_a_layer_shares_shared():
    class Logs(nn.Layer):
        def __init__(self, log):
            super().__init__()
            self.log, self.random = log, np.random.RandomState(0)

        def fprop(self, x, train):
            self.log.append(self.random.rand())
            assert isinstance(x, np.ndarray)
            return x

    step_of(nn.Dense(3), Logs(log := []), nn.StopGradient(), nn.Dense(3))()
    assert log == [np.random.RandomState(0).rand()]


def test_an_ensemble_of_raw_outputs_is_warned_of():
    class Spread(nn.Cost):
        def fprop(self, y):
            return (y**2).sum(axis=1)

    model = nn.MLP([nn.Dense(2)], Spread())
    with pytest.warns(UserWarning, match="averages the raw outputs"):
        nn.Train(nn.Arrays(RNG.normal(size=(50, 3))), model, 1, ensemble=2).run()


def test_shuffling_in_place_is_refused():
    def shuffled(layer, x):
        layer.rng.shuffle(x)
        return x

    with pytest.warns(UserWarning), pytest.raises(nn.NNFrameError, match="rng.permutation"):
        step_of(nn.Dense(3), Formula(shuffled))()


def test_a_formula_may_write_to_its_input_and_call_a_built_in_cost():
    class Relu(nn.Layer):
        def fprop(self, x, train):
            x[x < 0] = 0
            return x

    class Root(nn.Cost):
        def fprop(self, y, t):
            return np.sqrt(nn.Huber().fprop(y, t) + 1)

    assert check_model(built(nn.Dense(3), Relu(), nn.Dense(3), cost=Root()), X, Y).passed
