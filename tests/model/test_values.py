"""No model, result or predictor changes because another is built or trained."""

from dataclasses import dataclass

import numpy as np
import pytest

import nnframe as nn

X = np.random.default_rng(0).normal(size=(60, 4))
Y = (X[:, 0] > 0).astype(int)


def layers():
    return [nn.Dense(6, "tanh"), nn.BatchNorm(), nn.Dropout(0.3), nn.Dense(5, "relu"), nn.Dense(2)]


def built(layers, rule=None, seed=0, cost=None, dtype="float32"):
    model = nn.MLP(layers, cost or nn.CrossEntropy(), rule or nn.Adam(0.05))
    model.initialize(nn.CPU(rng_seed=seed, dtype=dtype), 4)
    return model


def trained(model):
    for _ in range(3):
        model.minimize(X, Y)
    return model


def as_bytes(model):
    return {name: array.tobytes() for name, array in model.state_dict().items()}


def test_state_dict_holds_copies_of_parameters_and_running_state():
    model = built([nn.Dense(2), nn.BatchNorm()])
    weights = model.state_dict()
    names = "0.weights 0.bias 1.gain 1.bias 1.mean 1.variance"
    assert list(weights) == [f"layers.{name}" for name in names.split()]
    trained(model)
    assert weights["layers.1.mean"].tolist() == [0, 0]
    assert weights["layers.1.gain"].tolist() == [1, 1]


def test_load_state_dict_makes_another_model_predict_alike():
    model, other = trained(built(layers())), built(layers(), seed=1)
    assert other.load_state_dict(weights := model.state_dict()) == []
    weights["layers.0.weights"][:] = 0
    assert np.array_equal(other.predict(X), model.predict(X))


@pytest.mark.parametrize(
    "change, unfit, message",
    [
        ({}, "layers.0.weights", "is missing"),
        ({"layers.0.weights": np.ones(2)}, "layers.0.weights", r"has shape \(2,\), .* \(4, 2\)"),
        ({"layers.0.weights": np.ones((4, 2)), "other": 1}, "other", "is not in the model"),
    ],
)
def test_load_state_dict_checks_names_and_shapes(change, unfit, message):
    model, weights = built([nn.Dense(2)]), {"layers.0.bias": [7, 8]} | change
    with pytest.raises(nn.NNFrameError, match=f"{unfit} {message}"):
        model.load_state_dict(weights)
    assert model.layers[0].bias.value.tolist() == [0, 0]
    assert model.load_state_dict(weights, strict=False) == [unfit]
    assert model.layers[0].bias.value.tolist() == [7, 8]


@pytest.mark.parametrize("cost", [nn.CrossEntropy(), nn.BinaryCrossEntropy(), nn.Huber(), None])
def test_saved_model_comes_back(cost, tmp_path):
    model = trained(built(layers()))
    model.cost = cost
    model.save(tmp_path / "m.safetensors")
    loaded = nn.load(tmp_path / "m.safetensors").models[0]
    assert np.array_equal(loaded.predict(X), model.predict(X))
    assert loaded.get_config() == model.get_config()


def test_slices_compose_to_the_model_and_train_apart_from_it():
    model = trained(built(layers()))
    before, encoder, decoder = as_bytes(model), model[:3], model[3:]
    codes = encoder.predict(X)
    assert np.array_equal(decoder.predict(codes), model.predict(X))
    decoder.minimize(codes, Y)
    assert not np.array_equal(decoder.predict(codes), model.predict(X))
    assert as_bytes(model) == before and model.learning_rule.global_step == 3


def test_a_slice_keeps_what_was_set_on_each_parameter():
    model = built([nn.Dense(2), nn.Dense(2)], nn.SGD(1))
    first, last = model.layers
    first.weights.trainable, first.bias.learning_rate_factor = False, 0
    last.bias.constraint = lambda value: 0 * value + 7
    part = trained(model[:])
    assert as_bytes(part[:1]) == as_bytes(model[:1])
    assert part.layers[1].bias.value.tolist() == [7, 7]


@pytest.mark.parametrize("index", [0, slice(2, 2), slice(None, None, 2)])
def test_only_a_stretch_of_layers_is_a_model(index):
    with pytest.raises(TypeError, match="takes a slice of its layers"):
        built(layers())[index]


def test_layers_and_rules_belong_to_the_first_model_that_builds_them():
    shared, rule = layers(), nn.Adam(0.05)
    first = trained(built(shared, rule))
    before, outputs = as_bytes(first), first.predict(X)
    second = trained(built(shared, rule, seed=1))
    nn.MLP(first.layers[3:]).initialize(nn.CPU(), 9)
    assert first.layers[0] is shared[0] and first.learning_rule is rule
    assert as_bytes(first) == before and rule.global_step == 3
    assert np.array_equal(first.predict(X), outputs)
    assert as_bytes(second) == as_bytes(trained(built(layers(), seed=1)))


@pytest.mark.parametrize("ensemble", [1, 2])
@pytest.mark.filterwarnings("ignore:Every member starts")
def test_train_works_in_place_and_its_result_holds_copies(ensemble):
    train = nn.Train(nn.Arrays(X, Y), model := nn.MLP(layers()), 2, ensemble=ensemble)
    result = train.run()
    assert as_bytes(model) == as_bytes(result.predictor.models[0])
    probabilities = result.predictor.predict_proba(X)
    train.run()
    assert as_bytes(model) != as_bytes(result.predictor.models[0])
    assert np.array_equal(result.predictor.predict_proba(X), probabilities)


def test_a_second_initialize_is_a_fresh_start():
    def make():
        return built([nn.Dense(3, learning_rule=nn.Adam(0.1)), *layers()])

    model = trained(make())
    model.initialize(nn.CPU(rng_seed=0), 4)
    assert as_bytes(trained(model)) == as_bytes(trained(make()))


def test_a_cost_serves_models_of_two_precisions():
    cost = nn.CrossEntropy(class_weights=[1, 2])
    for dtype in "float32", "float64":
        model = built([nn.Dense(2, initializer="Constant")], cost=cost, dtype=dtype)
        assert model.minimize(X[:2], [0, 1]) == pytest.approx(1.5 * np.log(2))


def test_the_models_apply_gradients_is_its_update():
    def make():
        limited = nn.Dense(3, constraints={"weights": nn.Clip(-0.1, 0.1)})
        model = nn.MLP(
            [nn.Embedding(9, 2), nn.Flatten(), limited, nn.Dense(2, learning_rule=nn.SGD(0.5))],
            nn.CrossEntropy(),
        )
        model.initialize(nn.CPU(), 4)
        return model

    ours, theirs, ids = make(), make(), abs(X).astype(int)
    pairs = ours.compute_gradients(ids, Y)
    assert isinstance(pairs[0][0], nn.SparseRows)
    ours.apply_gradients(pairs)
    theirs.minimize(ids, Y)
    assert as_bytes(ours) == as_bytes(theirs)
    assert ours.layers[3].bias.value == pytest.approx(-0.5 * pairs[-1][0])


def test_a_rules_apply_gradients_takes_no_notice_of_a_layers_rule():
    model = built([nn.Dense(2, learning_rule=nn.SGD(5))], nn.SGD(1))
    model.learning_rule.apply_gradients([(np.ones(2), model.layers[0].bias)])
    assert model.layers[0].bias.value.tolist() == [-1, -1]


def test_apply_gradients_refuses_another_models_parameters():
    pairs = built(layers()).compute_gradients(X, Y)
    with pytest.raises(nn.NNFrameError, match="not this model's"):
        built(layers()).apply_gradients(pairs)


def test_gradients_outside_training_are_those_of_predict():
    model = trained(built(layers(), dtype="float64"))
    model.cost, before = None, as_bytes(model)
    model.compute_gradients(X, train=False)
    step = 1e-6 * np.eye(4)[0]
    slopes = (model.predict(X + step) - model.predict(X - step)).sum(axis=1) / 2e-6
    assert model.input_grad[:, 0] == pytest.approx(slopes, abs=1e-7)
    assert as_bytes(model) == before


class Repeats(nn.Layer):
    def __init__(self, n=3, **options):
        super().__init__(**options)
        self.n = n

    def fprop(self, x, train):
        return self.n * x

    def bprop(self, dy):
        return self.n * dy


class RepeatsAlone(Repeats):
    def __init__(self, n=3):
        super().__init__(n)


@pytest.mark.parametrize("kind", [Repeats, RepeatsAlone])
@pytest.mark.parametrize("make", [lambda kind: kind(7), lambda kind: kind(n=7)])
def test_arguments_of_a_layers_own_init_are_saved(kind, make, tmp_path):
    built([make(kind)]).save(tmp_path / "model")
    assert nn.load(tmp_path / "model", [kind]).models[0].predict(X) == pytest.approx(7 * X)


class Quartic(nn.Cost):
    task = "regression"

    def fprop(self, outputs, targets):
        self.errors = outputs - targets
        return (self.errors**4).sum(axis=1)

    def bprop(self, dloss):
        return 4 * self.errors**3 * dloss[:, None]


class Signs(nn.LearningRule):
    def step(self, w, g, rate):
        w -= rate * np.sign(g)


@dataclass
class Halving(nn.Schedule):
    def __call__(self, step):
        return 0.5**step


@pytest.fixture
def own_training(tmp_path):
    model = nn.MLP([nn.Dense(learning_rule=nn.SGD(Halving())), nn.Dense()], Quartic(), Signs())
    return nn.Train(nn.Arrays(X / 9, X[:, 0] / 9), model, 1).run(tmp_path / "run").predictor


def test_opening_a_model_needs_none_of_its_training_classes(own_training, tmp_path):
    assert np.array_equal(nn.load(tmp_path / "run").predict(X), own_training.predict(X))


def test_exporting_needs_none_of_them_either(own_training, cli):
    runtime = pytest.importorskip("onnxruntime")
    assert cli("export", "run", "model.onnx").status == 0
    (values,) = runtime.InferenceSession("model.onnx").run(None, {"x": np.float32(X)})
    assert values == pytest.approx(own_training.predict(X), abs=1e-5)


class Wrapper(nn.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def build(self, shape):
        return self.child("inner", self.inner, shape).output_shape

    def fprop(self, x, train):
        return self.inner.fprop(x, train)


def test_a_wrapper_calls_its_own_copy_of_another_models_layer():
    first = built([Wrapper(inner := nn.Dense(2))])
    before = as_bytes(first)
    second = trained(built([Wrapper(inner)]))
    assert as_bytes(first) == before
    assert as_bytes(second) == as_bytes(trained(first))


def test_a_layer_that_is_an_argument_of_init_is_saved(tmp_path):
    model = trained(built([Wrapper(nn.Dense(2, "tanh"))]))
    model.save(tmp_path / "m")
    assert np.array_equal(nn.load(tmp_path / "m", [Wrapper]).models[0].predict(X), model.predict(X))


class TakesMany(nn.Layer):
    def __init__(self, *factors):
        super().__init__()
        self.factor = sum(factors)

    def fprop(self, x, train):
        return x * self.factor


class Doubles(nn.Dense):
    def __init__(self, nout, **options):
        super().__init__(2 * nout, **options)


@pytest.mark.parametrize("kind", [TakesMany, Doubles])
def test_a_layer_that_would_not_open_as_it_was_is_refused_before_training(kind, tmp_path):
    with pytest.raises(nn.NNFrameError, match="could not be opened once saved"):
        nn.Train(nn.Arrays(X, Y), nn.MLP([kind(3), nn.Dense()]), 1).run(tmp_path)


def test_a_rule_that_is_assigned_from_another_model_is_copied():
    first, second = built(layers()), built(layers())
    second.learning_rule = first.learning_rule
    trained(second)
    assert (first.learning_rule.global_step, second.learning_rule.global_step) == (0, 3)


def test_each_member_has_its_own_copy_of_a_rate_that_counts():
    class Counts:
        calls = 0

        def __call__(self):
            self.calls += 1
            return 0.1

    model = nn.MLP([nn.Dense()], learning_rule=nn.SGD(Counts()))
    result = nn.Train(nn.Arrays(X, Y), model, 4, batch_size=60, ensemble=3).run()
    assert [m.learning_rule.learning_rate.calls for m in result.predictor.models] == [4, 4, 4]


def test_replacing_a_layer_or_a_missing_bias_of_a_built_model_is_refused():
    model = built([nn.Dense(4), nn.Dense(4, use_bias=False)])
    with pytest.raises(nn.NNFrameError, match=r"cannot take layers\.0\.bias"):
        model.layers[1].bias = model.layers[0].bias
    model.layers[0] = nn.Dense(4, "tanh")
    with pytest.raises(nn.NNFrameError, match="replaced after it was built"):
        model.predict(X)


def test_a_slice_that_would_draw_other_numbers_is_refused():
    class Projects(nn.Layer):
        def build(self, shape):
            self.matrix = self.rng.normal(size=(4, 4))

        def fprop(self, x, train):
            return x @ self.matrix

    model = built([nn.Dense(4), Projects()])
    assert np.array_equal(model[:].predict(X), model.predict(X))
    with pytest.raises(nn.NNFrameError, match="other outputs in a slice"):
        model[1:]


def test_gradients_may_be_swapped_between_parameters():
    model = built([nn.Dense(4), nn.Dense(4)], nn.SGD(1.0))
    model.compute_gradients(X, Y)
    p, q = model.layers[0].bias, model.layers[1].bias
    expected = -p.grad
    model.apply_gradients([(q.grad, p), (p.grad, q)])
    assert np.array_equal(q.value, expected)
