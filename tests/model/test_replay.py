"""A replayed step gives the bits of one that Python runs."""

import numpy as np
import pytest

import nnframe as nn
from nnframe.component import builtin_types
from nnframe.model.replay import Replay

native = pytest.importorskip("nnframe.backends.native")

X = np.random.default_rng(0).normal(size=(200, 5)) * 2
LABELS, VALUES = (X[:, 0] > 0).astype(int), X[:, :2] ** 2


def layers():
    return [
        nn.PiecewiseLinear([0, 1]),
        nn.ColumnEmbedding([2], [4]),
        nn.Scale(),
        nn.Sequential([nn.Dense(8, "mish"), nn.Dropout(0.2)]),
        nn.Reshape([2, 4]),
        nn.Activation("tanh"),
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

    def compare(make):
        plays, record = [], native.Tape

        class Counted:
            def __init__(self, work):
                self.tape = record(work)

            def play(self):
                plays.append(self)
                return self.tape.play()

        monkeypatch.setattr(native, "Tape", Counted)
        ours = make().run()
        monkeypatch.setattr(Replay, "_only_ops", lambda self: False)
        plain = make().run()
        assert ours.history == plain.history
        for a, b in zip(*(r.predictor.models[0].parameters() for r in (ours, plain)), strict=True):
            assert a.value.tobytes() == b.value.tobytes()
        return len(plays)

    return compare


def training(model, y=LABELS, x=X, **more):
    return nn.Train(nn.Arrays(x, y), model, 2, batch_size=12, gradient_check=False, **more)


def test_every_layer_that_may_be_recorded_is_tried_here():
    tried = {type(each) for each in layers() + layers()[3].layers}
    assert {cls for cls in builtin_types(nn.Layer).values() if cls._only_ops} == tried


@pytest.mark.parametrize("lazy", [True, False])
@pytest.mark.parametrize("y", [LABELS, VALUES], ids=["classes", "values"])
def test_all_but_an_epochs_first_step_and_its_short_last_are_replayed(replayed, y, lazy):
    rule = {"type": "AdamW", "learning_rate": 0.01, "lazy": lazy}
    steps = replayed(lambda: training(nn.MLP(layers(), None, nn.AdamW.from_config(rule)), y))
    assert steps == 2 * (160 // 12 - 1)


def test_rows_may_have_weights(replayed):
    columns = {"a": X[:, 1], "b": X[:, 2], "y": LABELS, "w": abs(X[:, 3])}
    table = nn.Table(columns, "y", weight="w")
    assert replayed(lambda: nn.Train(table, epochs=1, batch_size=12, ensemble=2)) > 0


def test_a_callback_may_use_the_model_and_change_its_settings(replayed):
    assert replayed(lambda: training(nn.MLP(layers()), callbacks=[Meddler()])) > 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: training(nn.MLP([nn.Dense(4), nn.BatchNorm(), nn.Dense()])),
        lambda: training(nn.MLP([nn.Dense(5), nn.PiecewiseLinear(), nn.Dense()])),
        lambda: training(nn.MLP([nn.Dense()], nn.Huber()), VALUES),
        lambda: training(nn.MLP([nn.Dense()]), x=X.astype(int)),
        lambda: training(nn.MLP([nn.Dense()]), backend=nn.CPU(dtype="float16")),
        lambda: training(nn.MLP([type("Mine", (nn.Dense,), {"__module__": "mine"})()])),
    ],
)
def test_a_step_in_which_numpy_takes_part_is_never_recorded(replayed, make):
    assert replayed(make) == 0


def test_a_tape_checks_values_each_time_and_keeps_its_arrays():
    ops, index, out = native.best_ops(1, False), np.int64([0]), np.zeros(1)
    tape = native.Tape(lambda: ops.gather(np.arange(3.0), index, out))
    index[0] = 2
    tape.play()
    assert out.tolist() == [2]
    index[0] = 3
    with pytest.raises(ValueError, match="gather"):
        tape.play()
