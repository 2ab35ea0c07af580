"""The default model for tables: its linear path, when it stops, and its preset."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from nnframe.experiments.default_tables import FIRST_RELEASE
from nnframe.experiments.sweep.plan import Plan, Trial
from nnframe.experiments.training.train import run_training
from nnframe.storage.run_directory import RunDirectory

pd = pytest.importorskip("pandas")
QUICK = {"epochs": 3, "gradient_check": False}
pytestmark = pytest.mark.filterwarnings("ignore:'x' gives away")


@pytest.fixture
def walk():
    """A rising random walk with steps of 10, beside yesterday's value."""
    values = 1000 + np.cumsum(np.random.default_rng(0).normal(3, 10, 1001))
    return pd.DataFrame(
        {
            "day": range(1000),
            "even": np.arange(1000) % 2,
            "yesterday": values[:-1],
            "value": values[1:],
        }
    )


def line(rows=200):
    x, noise = np.random.default_rng(0).uniform(0, 10, (2, rows))
    return {"x": x, "noise": noise, "y": 3 * x + np.sin(noise * 50) / 10}


def noise():
    return nn.Table(dict(zip("aby", np.random.default_rng(0).random((3, 200)), strict=True)), "y")


@pytest.mark.parametrize("first", [1000, np.nan, 1e9])
def test_it_follows_a_random_walk_as_least_squares_does_and_sees_no_leak(walk, first):
    walk.loc[0, "yesterday"] = first
    with warnings.catch_warnings(action="error"):
        result = nn.Train(nn.Table(walk, "value", split={"time": "day"}), **QUICK).run()
    steps = (walk.value - walk.yesterday)[800:]
    assert result.baselines["last_value"]["rmse"] == pytest.approx((steps**2).mean() ** 0.5, 1e-4)
    assert result.metrics["test"]["rmse"] < 12 > result.baselines["linear"]["rmse"]
    tomorrow = result.predictor.predict(
        {"day": [1000], "even": [0], "yesterday": [walk.value[999]]}
    )
    assert tomorrow == pytest.approx(walk.value[999] + 3, abs=8)


def test_a_copy_of_a_series_target_is_still_a_leak(walk):
    with pytest.warns(UserWarning, match="^'cents' gives away"):
        nn.Table(walk.assign(cents=100 * walk.value), "value", split={"time": "day"}).load()


def test_it_follows_a_line_past_the_training_range_and_a_wild_cell_does_no_harm():
    table = line()
    table["noise"][:5] = 1e9, 5, 5, 5, 5
    predictor = nn.Train(nn.Table(table, "y"), **QUICK).run().predictor
    with pytest.warns(UserWarning, match="far out of range"):
        found = predictor.predict({"x": [-5, 20, 4, 1e9], "noise": [5, 5, -1e9, 5]})
    assert found == pytest.approx([-15, 60, 12, 3 * table["x"].mean()], abs=1)


def test_a_line_that_falls_back_to_the_mean_says_so():
    a, gap = np.random.default_rng(0).uniform([0, -0.5], [10, 0.5], (200, 2)).T
    table = nn.Table({"a": a, "b": a + gap, "y": 10 * gap}, "y")
    predictor = nn.Train(table, **QUICK).run().predictor
    with warnings.catch_warnings(action="error"):
        assert predictor.predict({"a": 5, "b": 6}) == pytest.approx([10], abs=1)
    with pytest.warns(UserWarning, match="take the linear path far past the range"):
        assert predictor.predict({"a": 5, "b": 9}) == pytest.approx([0], abs=1)


def test_it_follows_a_long_tail_beside_a_wild_cell():
    table = line(500)
    table["x"] = np.exp(1.5 * np.random.default_rng(1).normal(size=500))
    table["x"][:5] = 200
    table["y"], table["noise"][5:8] = 3 * table["x"] + table["noise"], 1e9
    with warnings.catch_warnings(action="ignore"):
        predictor = nn.Train(nn.Table(table, "y"), ensemble=1, **QUICK).run().predictor
        found = predictor.predict({"x": [200, 300, 1], "noise": [5, 5, 1e9]})
    assert found == pytest.approx([605, 905, 8], abs=5)


def test_a_line_that_misses_rare_spikes_is_no_linear_path():
    table = line(500)
    table["y"] += 100 * (abs(table["noise"] - 5) < 0.1)
    model = nn.Train(nn.Table(table, "y"), ensemble=1, **QUICK).run().predictor.models[0]
    assert "Ridge" not in model.summary()


def test_a_member_solves_its_line_without_its_held_out_rows():
    x = np.random.default_rng(0).normal(size=(50, 61))
    model = nn.MLP([nn.Residual([nn.Dense(initializer=nn.Constant())], [nn.Ridge()])])
    model.learning_rule = nn.SGD(0)
    y = x[:, :1] + x[:, 1:31].sum(axis=1, keepdims=True)  # There are too few rows to find this.
    result = nn.Train(nn.Arrays(x, y), model, ensemble=5, **QUICK).run()
    assert result.history[-1]["validation_rmse"] > 2 * result.history[-1]["train_rmse"]


def test_a_model_that_is_built_beforehand_has_its_line_solved_once():
    x = np.random.default_rng(0).normal(size=(50, 2))
    model = nn.MLP([nn.Ridge(nout=1), nn.Scale()], learning_rule=nn.SGD(0))
    model.initialize(nn.CPU(), 2)
    for y in x[:, 0], x[:, 1]:
        predictor = nn.Train(nn.Arrays(x, y), model, **QUICK).run().predictor
        assert predictor.predict(x) == pytest.approx(x[:, 0], abs=1e-3)


def test_a_ridge_refuses_classes():
    model = nn.MLP([nn.Residual([nn.Dense()], [nn.Ridge()])])
    with pytest.raises(nn.NNFrameError, match="needs targets that are values"):
        nn.Train(nn.Arrays(np.eye(20), np.arange(20) % 2), model).run()


def test_it_stops_early_on_noise_unless_epochs_are_given():
    stopped = nn.Train(noise(), ensemble=1, gradient_check=False).run()
    assert len(stopped.history) == stopped.best_epoch + 11
    assert len(nn.Train(noise(), epochs=30, ensemble=1, gradient_check=False).run().history) == 30


def test_a_run_that_stopped_early_goes_on_only_without_its_patience(tmp_path):
    plain = {"ensemble": 1, "gradient_check": False, "out": tmp_path / "run"}
    done = len(nn.Train(noise(), **plain).run().history)
    with pytest.warns(UserWarning, match="To go on, set patience=null"):
        assert len(nn.Train(noise(), epochs=99, patience=11, **plain).resume().history) == done
    assert len(nn.Train(noise(), epochs=done + 2, **plain).resume().history) == done + 2


def test_a_run_of_the_first_release_keeps_its_model_each_time_that_it_is_resumed(tmp_path):
    def train(epochs):
        return nn.Train(nn.Table(line(), "y"), epochs=epochs, ensemble=1, gradient_check=False)

    run_training(train(1), out := tmp_path / "run", False, preset=FIRST_RELEASE)
    tensors, content = RunDirectory(out).load_checkpoint()
    del content["plan_version"], content["settings"]["average_weights"]
    RunDirectory(out).save_checkpoint(tensors, content)
    for epochs in 2, 3:
        assert "Ridge" not in train(epochs).resume(out).predictor.models[0].summary()


def test_a_sweep_finds_a_layer_beside_the_linear_path_and_runs_the_epochs_that_it_varies():
    vary = {"model.layers.2.nout": {"low": 7, "high": 8}, "epochs": [30]}
    plan = Plan(nn.Sweep(nn.Train(nn.Table(line(), "y")), vary))
    train = plan.train(Trial(1, plan.first()))
    assert train.model.layers[1].inner[1].nout == 7 and plan.axes[0].integer
    assert (train.epochs, train.patience) == (30, None)
    plan.follow_first_release()
    assert plan.train(Trial(1, plan.first())).model.layers[2].nout == 7


def test_a_sweep_of_the_first_release_gives_later_trials_its_model(tmp_path):
    experiment, out = nn.Train(nn.Table(line(), "y"), ensemble=1, **QUICK), tmp_path / "sweep"
    nn.Sweep(experiment, workers=1).run(out)
    result = json.loads((out / "result.json").read_text())
    del result["seed_per_fold"]
    (out / "result.json").write_text(json.dumps(result))
    nn.Sweep(experiment, seeds=2, workers=1).resume(out)
    config = (out / "trials/point1-seed1/config.yaml").read_text()
    assert "CosineCycles" in config and "Ridge" not in config


def test_the_preset_is_written_out_so_that_its_config_runs_again(cli):
    pd.DataFrame(line(60)).to_csv("t.csv", index=False)
    assert (
        cli("fit", "t.csv", "--target", "y", "--preset", "best", "epochs=1", "--out", "a").status
        == 0
    )
    assert cli("run", "a/config.yaml", "--out", "b").status == 0
    assert Path("a/model.safetensors").read_bytes() == Path("b/model.safetensors").read_bytes()
    assert len(nn.load("a").models) > 5
    for command in "run", "check":
        refused = cli(command, "a/config.yaml", "preset=best")
        assert refused.status == 2 and "preset: chooses the default model" in refused.err


def test_an_estimator_hands_its_preset_on():
    from nnframe.sklearn import NNRegressor

    with pytest.raises(nn.NNFrameError, match="preset: chooses the default model"):
        NNRegressor([nn.Dense()], preset="best").fit(np.eye(20), np.arange(20.0))
    with pytest.raises(nn.NNFrameError, match="preset: sets the ensemble"):
        NNRegressor(ensemble=2, preset="best").fit(np.eye(20), np.arange(20.0))


@pytest.mark.parametrize(
    "drop, baseline, cause",
    [("[]", "linear", "leaves the range"), ("[yesterday]", "last-value", "Add that as a column")],
)
def test_a_run_that_loses_to_a_baseline_says_why(walk, cli, drop, baseline, cause):
    walk.to_csv("t.csv", index=False)
    settings = "dataset.split={time: day}", f"dataset.drop={drop}", "model={layers: [Dense]}"
    out = cli("fit", "t.csv", "--target", "value", *settings, "epochs=1", "--out", "a").out
    assert f"no better than the {baseline} baseline" in out and cause in " ".join(out.split())
    assert cause in Path("a/report.html").read_text()
    assert "last_value" in json.loads(Path("a/result.json").read_text())["baselines"]


def test_a_run_that_beats_its_baselines_says_nothing_of_them(cli):
    pd.DataFrame(line()).eval("y = (x - 5)**2 + noise").to_csv("t.csv", index=False)
    done = cli("fit", "t.csv", "--target", "y", "epochs=15", "ensemble=1")
    assert done.status == 0 and "no better" not in done.out
