import json
import logging

import numpy as np
import pytest

import nnframe as nn
from nnframe.storage.run_directory import RunDirectory

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 4))
LABELS = (X[:, 0] > 0) + 1 * (X[:, 1] > 0)
NOISE = RNG.integers(3, size=120)


def train(y=LABELS, layers=None, rule=None, cost=None, x=X, split=None, **options):
    model = nn.MLP(layers or [nn.Dense(32, "relu"), nn.Dense()], cost, rule or nn.Adam(0.03))
    options = {"epochs": 5, "batch_size": 16, "gradient_check": False} | options
    return nn.Train(nn.Arrays(x, y, **(split or {"test_pct": 20})), model, **options)


def weights(result):
    return b"".join(p.value.tobytes() for m in result.predictor.models for p in m.parameters())


class Sees(nn.Layer):
    def build(self, shape):
        self.batches = []
        return shape

    def fprop(self, x, train):
        self.batches += [x[:, 0].tolist()] * train
        return x


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_learns_in_every_precision(dtype):
    result = train(epochs=20, backend=nn.CPU(dtype=dtype), gradient_check=True).run()
    assert result.metrics["test"]["accuracy"] > 0.85
    assert result.rows == {"train": 77, "validation": 19, "test": 24}


def test_short_last_batch_is_not_overweighted():
    still = [nn.Dense(initializer="Constant")], nn.SGD(0), nn.MeanAbsoluteError()
    experiment = train([1.0, 1.0, 4.0], *still, x=X[:3], split={"validation_pct": 0}, batch_size=2)
    assert [row["train_cost"] for row in experiment.run().history] == [2.0] * 5


def test_each_epoch_sees_every_row_in_a_new_order():
    train(
        layers=[sees := Sees(), nn.Dense()], split={"validation_pct": 0}, epochs=2, batch_size=50
    ).run()
    first, second = sum(sees.batches[:3], []), sum(sees.batches[3:], [])
    assert first != second and sorted(first) == sorted(second) == sorted(
        X[:, 0].astype("f").tolist()
    )


def test_same_seed_gives_the_same_bytes_whatever_the_threads_and_the_check():
    def run(**options):
        return weights(
            train(layers=[nn.Dense(8), nn.Dropout(), nn.Dense()], ensemble=3, **options).run()
        )

    assert (
        run(backend={"threads": 1})
        == run(backend={"threads": 2}, gradient_check=True)
        != run(seed=1)
    )


def test_early_stopping_restores_the_best_epoch():
    result = train(NOISE, epochs=100, patience=3).run()
    costs = [row["validation_cost"] for row in result.history]
    assert result.best_epoch == np.argmin(costs) + 1 == len(costs) - 3
    assert result.metrics["validation"]["cost"] == min(costs)


def test_monitor_chooses_by_a_metric():
    result = train(NOISE, epochs=15, monitor="f1").run()
    assert result.metrics["validation"]["f1"] == max(row["validation_f1"] for row in result.history)


def test_metrics_are_those_of_the_predictor():
    experiment = train(100 * X[:, 0], ensemble=2)
    result, data = experiment.run(), experiment.dataset
    errors = (
        result.predictor.predict(np.concatenate(data.inputs["test"]))
        - np.concatenate(data.targets["test"])[:, 0]
    )
    assert result.metrics["test"]["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-5)


def test_ensemble_is_validated_out_of_fold():
    """Members learn noise by heart, so rows that they had trained on would score above chance."""
    last = (
        train(
            NOISE,
            [nn.Dense(128, "relu"), nn.Dense(128, "relu"), nn.Dense()],
            nn.Adam(0.01),
            epochs=50,
            ensemble=5,
        )
        .run()
        .history[-1]
    )
    assert last["train_accuracy"] > 0.9 and last["validation_accuracy"] < 0.55


@pytest.mark.parametrize(
    "y, cost, outputs",
    [
        (X[:, 0] > 0, "BinaryCrossEntropy", 1),
        (X[:, :3] > 0, "BinaryCrossEntropy", 3),
        (np.array(["a", "b"])[1 * (X[:, 0] > 0)], "MeanSquaredError", 2),
    ],
)
def test_cost_shapes_the_targets(y, cost, outputs):
    result = train(y, cost=cost, epochs=10).run()
    assert result.predictor.models[0].output_shape == (outputs,)
    assert (result.predictor.predict(X) == y).mean() > 0.9


def test_callback_sees_everything_and_can_stop():
    class Counts(nn.Callback):
        steps = 0

        def on_step(self, run):
            self.steps += 1

        def on_epoch(self, run):
            run.history[-1]["steps"] = self.steps
            if run.epoch == 2:
                run.stop()

    assert [row["steps"] for row in train(callbacks=[Counts()]).run().history] == [5, 10]


def test_initialized_model_is_continued():
    experiment = train()
    first, second = experiment.run(), experiment.run()
    assert second.history[0]["train_cost"] < first.history[0]["train_cost"] / 2
    assert experiment.model.learning_rule.global_step == 50


def test_init_from_takes_the_weights_that_fit(tmp_path, caplog):
    source = train(out=tmp_path).run().predictor.models[0]
    with caplog.at_level(logging.INFO, "nnframe"):
        tuned = train(LABELS % 2, rule=nn.SGD(0), init_from=tmp_path).run().predictor.models[0]
    assert np.array_equal(tuned.layers[0].weights.value, source.layers[0].weights.value)
    assert "layers.1.weights, layers.1.bias: these start afresh" in caplog.text


@pytest.mark.parametrize("target", ["species", "body_mass_g"])
def test_init_from_keeps_a_tables_preprocessing(root, tmp_path, target):
    lines = (root / "datasets/penguins.csv").read_text().splitlines()
    (tmp_path / "some.csv").write_text(
        "\n".join(lines[:1] + lines[170:])
    )  # No Adelie, and heavier.
    table = nn.Table(root / "datasets/penguins.csv", target)
    first = nn.Train(table, epochs=3, ensemble=2).run(tmp_path / "first").predictor
    still = nn.MLP.from_config(first.models[0].get_config() | {"learning_rule": nn.SGD(0)})
    some = nn.Table(tmp_path / "some.csv", target)
    tuned = nn.Train(some, still, epochs=1, init_from=tmp_path / "first").run().predictor
    assert tuned.labels == first.labels
    assert np.array_equal(tuned.predict(table.path), first.predict(table.path))


def test_the_default_models_columns_stay_in_place_under_another_split():
    rng = np.random.default_rng(0)
    rare = ["common"] * 190 + list("abcdefghij")  # Each split trains on other ones of these.
    shops = [f"shop {i % 40}" for i in range(200)]
    columns = {"rare": rare, "size": rng.normal(size=200), "shop": shops, "y": rng.random(200)}
    trains = (nn.Train(nn.Table(columns, "y"), epochs=1, seed=seed) for seed in range(4))
    models = [train.run().predictor.models[0] for train in trains]
    assert len({model.input_shape for model in models}) > 1
    assert all([layer.columns for layer in m.layers[:2]] == [[1], [0]] for m in models)


def test_no_files_without_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train().run()
    assert not list(tmp_path.iterdir())


def test_divergence_names_the_place_and_keeps_the_best_epoch(tmp_path):
    class Blows(nn.Schedule):
        def __call__(self, step):
            return 0.01 if self.epoch(step) < 2 else 1e30

    message = r"diverged at epoch 3, step 2: layers.1 \(Dense\) gave -?(inf|nan). "
    message += r"Lower learning_rate \(now 1e\+30\).* Epoch 2 is saved"
    with pytest.raises(nn.ExperimentFailed, match=message):
        train(X[:, 0], rule=nn.SGD(Blows())).run(tmp_path)
    assert json.loads((tmp_path / "result.json").read_text())["status"] == "diverged"
    assert len(RunDirectory(tmp_path).read_history()) == 2
    assert np.isfinite(nn.load(tmp_path, [Blows]).predict(X)).all()


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: train(layers=[nn.Dense(2)]), r"label of row \d+ is 2, out of the range 0 to 1"),
        (
            lambda: train(x=X.reshape(-1, 2, 2)),
            r"layers.1: gives outputs of shape \(2, 3\).* Add Flatten",
        ),
        (
            lambda: train(seed=1, backend=nn.CPU(rng_seed=0)),
            "seed: is 1, but the backend's rng_seed is 0",
        ),
        (lambda: train(backend=nn.CPU(batch_size=8)), "batch_size: is 16, but the backend's"),
        (lambda: train(monitor="acuracy"), "Did you mean 'accuracy'"),
        (lambda: train(patience=2, split={"validation_pct": 0}), "patience: needs validation rows"),
        (lambda: train(rule=nn.SGD(lambda: 0.1)), "learning_rate: holds a Python function"),
    ],
)
def test_bad_input_is_found_before_anything_is_written(make, message, tmp_path):
    with pytest.raises(nn.NNFrameError, match=message):
        make().run(tmp_path / "run")
    assert not (tmp_path / "run").exists()
