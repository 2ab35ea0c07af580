"""A replayed step gives the bits of one that Python runs."""

import itertools

import numpy as np
import pytest

import nnframe as nn
from nnframe.component import builtin_types
from nnframe.component.convert import components
from nnframe.experiments.training import run, step, step_tape
from nnframe.rules.updater import Updater

native = pytest.importorskip("nnframe.backends.native")

X = np.random.default_rng(0).normal(size=(200, 5)) * 2
LABELS, VALUES = (X[:, 0] > 0).astype(int), X[:, :2] ** 2
IDS = abs(X).astype(int)


def image():
    pools = nn.MaxPool2D(padding="same"), nn.AveragePool2D(1), nn.GlobalAveragePool()
    convolutions = nn.ConvTranspose2D(2, 2, "gelu"), nn.Conv2D(2, 2, "relu", padding="same")
    return [nn.Reshape([2, 4, 1]), *convolutions, *pools]


def layers():
    return [
        nn.PiecewiseLinear([0, 1]),
        nn.ColumnEmbedding([2], [4]),
        nn.Scale(),
        nn.Sequential([nn.Dense(8, "mish"), nn.Dropout(0.2)]),
        nn.Reshape([2, 4]),
        nn.Activation("tanh"),
        nn.Transformer(2, 2, 3, True, 0.1, "learned", gated=True),
        nn.Residual([nn.RMSNorm(), nn.Attention(2, dropout=0.1, rotary_base=100.0)]),
        nn.Conv1D(4, padding="same", masked=True),
        nn.Bidirectional(nn.RNN(2, sequence=True)),
        nn.Parallel([[nn.LSTM(2, masked=True)], [nn.GRU(2, sequence=True), nn.RNN(2)], image()]),
        nn.Residual([nn.BatchNorm(), nn.PiecewiseLinear([1], 1), nn.Dense(6), nn.LayerNorm()]),
        nn.Parallel([nn.Columns(1), nn.StopGradient(), nn.BagEmbedding(1, 2, dropout=0.1)]),
        nn.Flatten(),
        nn.Dense(),
    ]


class Meddler(nn.Callback):
    def on_step(self, run):
        run.model.layers[3].layers[1].rate = [0.2, 0.0, 0.5][run.step // 4 % 3]
        run.model.predict(X)
        run.model.compute_gradients(X[:3], LABELS[:3], var_list=run.model.parameters()[-1:])


@pytest.fixture
def replayed(monkeypatch):
    """Trains with and without replays, and returns how many steps were replayed."""

    def compare(make, counted=(step.Member, "forward_and_backward")):
        calls, original = [], getattr(*counted)
        monkeypatch.setattr(*counted, lambda *args: calls.append(0) or original(*args))
        ours, own_calls = make().run(), len(calls)
        monkeypatch.setattr(step, "fits_on_tape", lambda member: False)
        monkeypatch.setattr(step, "Replay", lambda function, *more: function)
        monkeypatch.setattr(step, "ReplayAround", lambda *args: None)
        plain = make().run()
        assert ours.history == plain.history
        for a, b in zip(ours.predictor.models, plain.predictor.models, strict=True):
            assert as_bytes(a) == as_bytes(b)
        return len(calls) - 2 * own_calls

    return compare


def as_bytes(model):
    return {name: array.tobytes() for name, array in model.state_dict().items()}


def training(model, y=LABELS, x=X, **more):
    return nn.Train(nn.Arrays(x, y), model, 2, batch_size=12, gradient_check=False, **more)


def test_every_layer_is_tried_here():
    tried = {type(each) for each in components(layers())} | {nn.Embedding}
    in_graphs = {nn.Add, nn.Concat, nn.Multiply, nn.Shared}  # test_graph.py replays these.
    tried.add(nn.Ridge)  # It takes no classes, so it has its own test below.
    tried.add(nn.Pretrained)  # It only calls the layers within it.
    assert set(builtin_types(nn.Layer).values()) <= tried | in_graphs


@pytest.mark.parametrize("lazy", [True, False])
@pytest.mark.parametrize("y", [LABELS, VALUES], ids=["classes", "values"])
def test_all_but_an_epochs_first_step_and_its_short_last_are_replayed(replayed, y, lazy):
    rule = {"type": "AdamW", "learning_rate": 0.01, "lazy": lazy}
    steps = replayed(lambda: training(nn.MLP(layers(), None, nn.AdamW.from_config(rule)), y))
    assert steps == 2 * (160 // 12 - 1)


@pytest.mark.parametrize("threads", [1, 2])
def test_every_member_of_an_ensemble_is_replayed(replayed, threads):
    options = {"ensemble": 3, "backend": nn.CPU(threads=threads)}
    assert replayed(lambda: training(nn.MLP(layers()), **options)) == 3 * 2 * (160 // 12 - 1)


def test_a_ridge_is_replayed(replayed):
    def model():
        return nn.MLP([nn.Scale(), nn.Residual([nn.Dense()], [nn.Ridge()])])

    assert replayed(lambda: training(model(), VALUES)) > 0


def test_rows_may_have_weights(replayed):
    columns = {"a": X[:, 1], "b": X[:, 2], "y": LABELS, "w": abs(X[:, 3])}
    table = nn.Table(columns, "y", weight="w")
    assert replayed(lambda: nn.Train(table, epochs=1, batch_size=12, ensemble=2)) > 0


def test_a_callback_may_use_the_model_and_change_its_settings(replayed):
    assert replayed(lambda: training(nn.MLP(layers()), callbacks=[Meddler()])) > 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: training(nn.MLP([nn.Embedding(9, 2, padding_id=0), nn.Dense()]), IDS % 2, IDS),
        lambda: training(nn.MLP([nn.Dense()], nn.Huber()), VALUES),
        lambda: training(nn.MLP([nn.Dense()], nn.BinaryCrossEntropy())),
        lambda: training(nn.MLP([nn.Dense()]), x=IDS),
        lambda: training(nn.MLP(layers()), backend=nn.CPU(dtype="float16")),
        lambda: training(nn.MLP([type("Mine", (nn.Dense,), {"__module__": "mine"})()])),
    ],
)
def test_ids_costs_float16_and_plain_subclasses_are_replayed(replayed, make):
    assert replayed(make) == 2 * (160 // 12 - 1)


def test_attention_follows_the_padding_of_each_batch(replayed):
    def model():
        return nn.MLP([nn.Embedding(9, 4, padding_id=0), nn.Transformer(1, 2), nn.Dense(2)])

    replayed(lambda: training(model(), IDS % 2, IDS))
    (used := model()).initialize(nn.CPU(), 5)
    one_by_one = np.concatenate([used.predict(row) for row in IDS[:9, None]])
    np.testing.assert_array_equal(one_by_one, used.predict(IDS[:9]))


SCHEDULES = [
    nn.StepDecay(0.01, every=1),
    nn.ExponentialDecay(0.01),
    nn.CosineDecay(0.01, 0.2),
    nn.OneCycle(0.01),
    nn.CosineCycles(0.01),
    nn.ReduceOnPlateau(0.01),
]


@pytest.mark.parametrize(
    ("rule", "rate"),
    list(zip(builtin_types(nn.LearningRule).values(), itertools.cycle([0.01, *SCHEDULES]))),
)
def test_every_rule_and_schedule_steps_without_python(replayed, rule, rate):
    def model():
        more = {"momentum": nn.CosineDecay(0.9)} if rule is nn.SGD else {}
        more |= {"weight_decay": 0.1} if rule.decoupled_decay else {}
        own = rule(rate, exclude_from_weight_decay=["bias"], **more)
        first = nn.Dense(4, learning_rate_factors={"bias": 0.3}, learning_rule=nn.Adam(0.02))
        return nn.MLP([first, nn.Dense(learning_rate_factors={"weights": 2})], None, own)

    assert set(map(type, SCHEDULES)) == set(builtin_types(nn.Schedule).values())
    assert replayed(lambda: training(model()), (Updater, "step")) == 2 * 2 * (160 // 12 - 1)


@pytest.mark.parametrize("names", ["clip_norm", "clip_value", "clip_norm clip_value weight_decay"])
def test_clipping_and_decay_step_without_python(replayed, names):
    def model():
        options = dict.fromkeys(names.split(), 0.1) | {"exclude_from_weight_decay": ["bias"]}
        return nn.MLP([nn.Dense()], None, nn.Adam(nn.OneCycle(0.1), **options))

    assert replayed(lambda: training(model()), (Updater, "step")) == 2 * (160 // 12 - 1)


def test_a_rule_without_an_op_is_called_from_the_tape(replayed, monkeypatch):
    class Sign(nn.LearningRule):
        def step(self, w, g, rate):
            w -= rate * np.sign(g)

    monkeypatch.setattr(step, "fits_on_tape", lambda member: True)
    assert replayed(lambda: training(nn.MLP([nn.Dense()], None, Sign()))) == 2 * (160 // 12 - 1)


def test_a_constraint_is_called_from_the_tape(replayed):
    def model():
        return nn.MLP([nn.Dense(constraints={"weights": nn.MaxNorm(0.1)})])

    assert replayed(lambda: training(model())) == 2 * (160 // 12 - 1)


@pytest.mark.parametrize("seconds", [1e-9, 1e-3, 100])
def test_the_bits_do_not_depend_on_how_many_steps_a_call_takes(replayed, monkeypatch, seconds):
    monkeypatch.setattr(step_tape, "SECONDS", seconds)

    def model():
        return nn.MLP([nn.Dropout(), nn.Dense()], None, nn.Adam(nn.OneCycle(0.1)))

    assert replayed(lambda: training(model(), average_weights=True)) == 2 * (160 // 12 - 1)


def test_divergence_within_a_call_names_its_step_and_leaves_the_step_before():
    def diverge(**more):
        model = nn.MLP([nn.Dense(4), nn.Dense()], None, nn.SGD(3.0))
        with pytest.raises(nn.NNFrameError, match="diverged at epoch 1, step [3-9]") as caught:
            training(model, VALUES, **more).run()
        return str(caught.value), model.learning_rule.global_step, as_bytes(model)

    watcher = type("Watcher", (nn.Callback,), {"on_step": lambda self, run: None})()
    assert diverge() == diverge(callbacks=[watcher])


def test_a_factor_of_the_rate_may_be_a_float32(replayed):
    class Slower(nn.Callback):
        def on_start(self, run):
            run.model.parameters()[0].learning_rate_factor = np.float32(0.3)

    def model():
        return nn.MLP([nn.Dense()], None, nn.Adam(nn.OneCycle(0.1)))

    assert replayed(lambda: training(model(), callbacks=[Slower()])) > 0


def test_a_layers_own_update_may_change_a_setting(replayed):
    class Fading(nn.Dropout):
        steps = 0

        def update(self):
            self.steps += 1
            if self.steps % 5 == 0:
                self.rate /= 2

    assert replayed(lambda: training(nn.MLP([Fading(), nn.Dense()]))) > 0


def test_a_function_as_the_rate_sees_every_step():
    seen = []
    rule = nn.SGD(lambda: seen.append(rule.global_step) or 0.01)
    training(nn.MLP([nn.Dense()], None, rule)).run()
    assert seen == list(range(2 * 14))


class Gain(nn.Layer):
    def build(self, shape):
        self.gain = self.param("gain", np.ones(shape))

    def fprop(self, x, train):
        return x * self.gain.value


class Fickle(nn.Layer):
    """At random, it runs its child several times, adds a cost, and stops the gradient."""

    def build(self, shape):
        self.inner = self.child("inner", nn.Dense(shape[-1], "tanh"), shape)
        return shape

    def fprop(self, x, train):
        times, adds, stops = self.rng.integers(3, size=3) if train else (1, 0, 0)
        for _ in range(times):
            x = self.inner.fprop(x, train)
        if adds == 2:
            self.add_cost("size", (x**2).reshape(len(x), -1).mean(axis=1))
        return nn.stop_gradient(x) if stops == 2 else x


@pytest.mark.parametrize("place", [3, 5, 9, 12])
def test_the_layers_around_a_users_layer_are_replayed(replayed, place):
    def make():
        return training(nn.MLP([*layers()[:place], Gain(), *layers()[place:]]))

    assert replayed(make, (nn.Scale, "forward")) == 2 * (160 // 12 - 1)


@pytest.mark.parametrize("place", [3, 5, 12])
def test_a_users_layer_may_do_something_else_in_each_step(replayed, place):
    def make():
        return training(nn.MLP([*layers()[:place], Fickle(), *layers()[place:]]))

    assert replayed(make, (nn.Scale, "forward")) > 0


def test_a_users_cost_has_all_layers_replayed(replayed):
    class Quartic(nn.Cost):
        def fprop(self, outputs, targets):
            return ((outputs - targets) ** 4).mean(axis=1)

    def make():
        return training(nn.MLP([*layers()[:-1], nn.Dense(2)], Quartic()), VALUES)

    assert replayed(make, (nn.Scale, "forward")) == 2 * (160 // 12 - 1)


def test_a_replayed_prediction_follows_weights_and_settings():
    model = nn.MLP([layer := nn.Dense(1, initializer="Constant")])
    model.initialize(nn.CPU(), 5)
    assert model.predict(X[:1]) == model.predict(X[1:2]) == 0
    layer.bias.value = [-2]
    assert model.predict(X[:1]) == -2
    layer.activation = "relu"
    assert model.predict(X[:1]) == 0


def test_predictions_of_several_sizes_keep_their_tapes(monkeypatch):
    model = nn.MLP([nn.Dense(7, "tanh"), nn.Dense(2)])
    model.initialize(nn.CPU(), 5)
    expected = model.predict(X[:20])
    for rows in 1, 9:
        model.predict(X[:rows])
    monkeypatch.setattr("nnframe.model.passes.Pass.forward", None)
    for part in slice(3, 12), slice(5, 6), slice(20), slice(11, 20):
        np.testing.assert_allclose(model.predict(X[part]), expected[part], 1e-5, 1e-6)


def test_a_tape_checks_values_each_time_and_keeps_its_arrays():
    ops, index, out = native.best_ops(1, False), np.int64([0]), np.zeros(1)
    tape = native.Tape(lambda: ops.gather(np.arange(3.0), index, out))
    index[0] = 2
    tape.play()
    assert out.tolist() == [2]
    index[0] = 3
    with pytest.raises(ValueError, match="gather"):
        tape.play()


def test_slow_members_of_an_ensemble_meet_after_each_step_and_give_the_same_bits(monkeypatch):
    def train(seconds):
        meetings, meet = [], run.Run._step_members  # noqa: SLF001
        with monkeypatch.context() as patch:
            patch.setattr(run, "SYNC_SECONDS", seconds)
            patch.setattr(run.Run, "_step_members", lambda self: meetings.append(meet(self)))
            result = training(nn.MLP([nn.Dropout(), nn.Dense()]), ensemble=2).run()
        return len(meetings), list(map(as_bytes, result.predictor.models))

    (often, slow), (seldom, fast) = train(0), train(100)
    assert (often, seldom) == (2 * 14, 3) and slow == fast
