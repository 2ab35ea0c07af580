"""What a sweep's winner was trained on, and what is said of it."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from nnframe.experiments.sweep.axes import read_axes

FOLDS = "vary: {model.learning_rule.learning_rate: [1e-5, 1e-2]}\nfolds: 3\n"


def result_of(folder):
    return json.loads(Path(folder, "result.json").read_text())


def series(**more):
    """200 days, whose level steps from 100 to 150 on day 170."""
    day = np.arange(200)
    columns = {"day": day, "site": day % 3, "wave": np.sin(day), "y": 100.0 + 50 * (day >= 170)}
    columns["y"] += np.random.default_rng(0).normal(size=200)
    return nn.Table(columns, "y", **more)


def test_a_winner_under_folds_says_what_it_saw_and_can_be_refitted_later(cli, sweep_file):
    out = cli("run", sweep_file(FOLDS), "--out", "out").out
    rows = result_of("out/trials/point2-seed0-fold0")["rows"]["train"]
    assert f"trained on only {rows} rows" in out and "nnframe resume out refit=true" in out
    assert "learning_rate won at the high end" in out
    before = Path("out/ranking.csv").read_bytes()

    assert "again on every labelled row" in cli("resume", "out", "refit=true").out
    assert result_of("out/winner")["refit"] and Path("out/ranking.csv").read_bytes() == before
    assert not any(result_of(trial)["refit"] for trial in Path("out/trials").iterdir())
    cli("run", "out/winner/config.yaml", "--out", "again")
    models = [Path(folder, "model.safetensors").read_bytes() for folder in ("again", "out/winner")]
    assert models[0] == models[1] and result_of("again")["refit"]

    epochs = Path("epochs.log").read_text()
    assert cli("resume", "out", "workers=1").status == 0
    assert Path("epochs.log").read_text() == epochs


def test_the_experiments_refit_is_the_winners(cli, sweep_file):
    cli("run", sweep_file("  refit: true\n" + FOLDS), "--out", "out")
    assert result_of("out/winner")["refit"]
    assert not any(result_of(trial)["refit"] for trial in Path("out/trials").iterdir())


@pytest.mark.parametrize("vary", [{"epochs": [20]}, {"model.learning_rule.weight_decay": [0]}])
@pytest.mark.parametrize("refit", [None, False])
def test_the_default_model_under_a_time_split_is_refitted(sweep_file, vary, refit):
    train = nn.Train(series(split={"time": "day"}), ensemble=1, epochs=20, gradient_check=False)
    nn.Sweep(train, vary, folds=2, refit=refit).run("out")
    assert result_of("out/winner")["refit"] == (refit is None)
    if refit is False:
        trained = [result_of(trial)["rows"]["train"] for trial in Path("out/trials").iterdir()]
        assert result_of("out/winner")["rows"]["train"] == max(trained) > min(trained)


def test_a_refit_needs_a_directory():
    with pytest.raises(nn.NNFrameError, match="needs a directory"):
        nn.Sweep(nn.Train(series()), refit=True).run()


def test_more_folds_than_groups_are_lowered(sweep_file):
    table = series(split={"group": "site"}, test_pct=0)
    train = nn.Train(table, nn.MLP([nn.Dense()]), epochs=1, gradient_check=False)
    with pytest.warns(UserWarning, match="folds is 5, but these rows make only 3"):
        nn.Sweep(train, folds=5).run("out")
    scored = [result_of(trial)["rows"]["validation"] for trial in Path("out/trials").iterdir()]
    assert sorted(scored) == [66, 67, 67]


def test_the_sweeps_directory_stands_for_its_winner(cli, sweep_file):
    cli("run", sweep_file(FOLDS), "--out", "out")
    table = "project/diabetes.csv"
    first, second = (cli("predict", path, table) for path in ("out", "out/winner"))
    assert first.status == 0 and first.out == second.out
    for path in "out", "out/winner":
        assert "Predicts values" in cli("info", path).out
    more = nn.Train(nn.Table(table, "progression"), epochs=1, init_from="out").run()
    assert more.predictor.models[0].summary() == nn.load("out").models[0].summary()


@pytest.mark.parametrize(
    "values, place, edge",
    [
        ([32, 8, 16], 0, "high"),
        ([32, 8, 16], 1, "low"),
        ([32, 8, 16], 2, ""),
        ([0, 0.1], 0, ""),
        ([1, 5], 0, ""),
        ([8], 0, ""),
        ([False, True], 1, ""),
        (["relu", "tanh"], 1, ""),
        ({"low": 1e-4, "high": 1, "log": True}, 2e-4, "low"),
        ({"low": 1e-4, "high": 1, "log": True}, 1e-2, ""),
        ({"low": 0, "high": 1}, 0.95, "high"),
    ],
)
def test_a_number_is_at_an_edge_if_others_lie_beyond_it(values, place, edge):
    assert read_axes({"setting": values})[0].edge(place) == edge


def test_a_refit_stops_at_the_median_of_the_folds_best_epochs(sweep_file):
    x = np.random.default_rng(0).normal(size=(60, 9))
    data = nn.Arrays(x[:, 1:], x[:, 0] + x[:, 1], validation_pct=0)
    model = nn.MLP([nn.Dense(32, "tanh"), nn.Dense()], learning_rule=nn.Adam(0.01))
    train = nn.Train(data, model, 200, patience=5, gradient_check=False)
    nn.Sweep(train, folds=3, refit=True).run("out")
    epochs = sorted(result_of(trial)["best_epoch"] for trial in Path("out/trials").iterdir())
    winner = result_of("out/winner")
    assert winner["refit"] and epochs[0] < winner["best_epoch"] == epochs[1] < epochs[2]


def test_the_winner_has_its_scored_rows_and_its_own_test_score(sweep_file):
    table = series(split={"time": "day"})
    train = nn.Train(table, nn.MLP([nn.Dense()]), epochs=1, gradient_check=False)
    notes = " ".join(nn.Sweep(train, folds=3).run("out").notes)
    lines = np.genfromtxt("out/winner/held_out.csv", None, delimiter=",", names=True)
    errors = (lines["target"] - lines["prediction"])[lines["row"] >= 160]
    assert "means over the winner's 3 trials. By itself, point1-seed0-fold2 has a test" in notes
    assert f" of {np.sqrt(np.mean(errors**2)):.2f}" in notes


def test_the_winners_metrics_are_those_that_it_was_ranked_by(sweep_file):
    train = nn.Train(series(), nn.MLP([nn.Dense()]), epochs=1, gradient_check=False)
    result = nn.Sweep(train, {"ensemble": [1, 5]}).run("out")
    own = result_of(f"out/trials/point{result.ranking[0]['point']}-seed0")["metrics"]["validation"]
    assert result.best == {"ensemble": 5} and own["rmse"] != result.ranking[0]["validation_rmse"]
    assert result.metrics["validation"]["rmse"] == result.ranking[0]["validation_rmse"]
