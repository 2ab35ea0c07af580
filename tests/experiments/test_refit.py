import json
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
Y = X[:, 0] + RNG.normal(size=120)


def line(rule=None):
    return nn.MLP([nn.Dense()], learning_rule=rule or nn.SGD(0.05))


def test_the_default_model_learns_a_level_that_only_the_newest_days_have():
    days = (np.datetime64("2020-01-01") + np.arange(401)).astype(str).tolist()
    level = np.where(np.arange(400) < 340, 100, 150) + np.random.default_rng(0).normal(size=400)
    columns = {"day": days[:-1], "y": level}
    table = nn.Table(columns, "y", split={"time": "day"}, test_pct=0, validation_pct=0)
    with pytest.warns(UserWarning, match="validation_pct is 0, but each member"):
        result = nn.Train(table, ensemble=2).run()
    assert result.refit and result.metrics["validation"]["rmse"] > 30
    assert result.predictor.predict({"day": days[-1:]}) == pytest.approx([150], abs=3)


def test_a_graphs_refit_under_a_time_split_goes_by_the_error_in_the_targets_units():
    """The late jump raises the error, but it widens the target's scale too, and so not the cost."""
    t, noise = np.arange(200) + 0.5, np.random.default_rng(0).normal(size=(3, 200))
    columns = {"t": t, "a": noise[0], "y": noise[1] + 100 * (t > 190), "z": noise[2]}
    table = nn.Table(columns, ["y", "z"], split={"time": "t"})
    nodes = {name: nn.Node("x", [nn.Dense(initializer="Constant")]) for name in "yz"}

    class Epochs(nn.Callback):
        def on_end(self, run):
            self.done = run.epoch

    model = nn.Graph(nodes, {"y": None, "z": None}, learning_rule=nn.SGD(0))
    result = nn.Train(table, model, 4, refit=True, callbacks=[seen := Epochs()]).run()
    assert (result.best_epoch, seen.done) == (1, 4)


def test_a_refit_is_a_run_on_every_row_for_the_best_epochs():
    model = line()
    result = nn.Train(nn.Arrays(X, Y, test_pct=20), model, 30, batch_size=120, refit=True).run()
    plain = nn.Train(nn.Arrays(X, Y, test_pct=20), line(), 30, batch_size=120).run()
    whole = nn.Train(nn.Arrays(X, Y, validation_pct=0), line(), result.best_epoch, batch_size=120)
    assert result.metrics == plain.metrics
    expected = whole.run().predictor.predict(X)
    assert result.predictor.predict(X) == pytest.approx(expected, abs=1e-5)
    assert model.predict(X)[:, 0] == pytest.approx(expected, abs=1e-5)


def test_a_refit_starts_from_the_inherited_weights(tmp_path):
    first = nn.Train(nn.Arrays(X, Y), line(), 5).run(tmp_path).predictor
    still = nn.Train(nn.Arrays(X, Y), line(nn.SGD(0)), 2, init_from=tmp_path, refit=True, seed=5)
    assert np.array_equal(still.run().predictor.predict(X), first.predict(X))


def test_the_output_says_that_the_scores_are_from_before_the_refit(cli, root):
    table = root / "datasets/penguins.csv", "--target", "species", "epochs=2", "ensemble=1"
    out = cli("fit", *table, "refit=true", "--out", "run").out
    assert "from before the refit: the saved model has seen all 344 rows" in out
    assert "from before the refit" in Path("run/report.html").read_text()
    assert json.loads(Path("run/result.json").read_text())["refit"]
    assert not Path("run/.refit").exists()


def test_the_default_model_warns_if_nothing_chooses_its_epoch():
    with pytest.warns(UserWarning, match="No rows validate, so the last epoch is kept"):
        nn.Train(nn.Table({"x": X[:, 0], "y": Y}, "y", validation_pct=0), None, 1, ensemble=1).run()


@pytest.mark.filterwarnings("ignore:.*groups, times or rare", "ignore:ensemble is 5")
def test_an_ensemble_on_three_uneven_sites_ends():
    for seed in range(4):
        site = np.repeat(["a", "b", "c"], [600, 150, 50])
        columns = {"x": RNG.normal(size=800), "site": site, "y": RNG.normal(size=800)}
        table = nn.Table(columns, "y", split={"group": "site"}, test_pct=0)
        result = nn.Train(table, line(), 2, ensemble=5, batch_size=2, seed=seed).run()
        assert len(result.history) == 2


def test_synthetic_rows_that_fill_no_batch_are_explained():
    with pytest.raises(nn.NNFrameError, match="100 rows leave no batch of 128 to train on"):
        nn.Train(nn.UniformRandom(100, 10, 4, 2)).run()


def test_a_refit_warns_of_the_columns_that_only_held_out_rows_vary():
    late = np.arange(120) >= 110
    columns = {"t": np.arange(120) + 0.5, "price": 1.0 + late, "shop": np.where(late, "new", "old")}
    columns |= {"one": np.ones(120), "same": ["a"] * 120, "y": Y}
    table = nn.Table(columns, "y", split={"time": "t"})
    with pytest.warns(UserWarning, match="still ignores price(,| and) shop, which"):
        nn.Train(table, line(), 1, refit=True).run()


@pytest.mark.parametrize("ensemble", [1, 2])
def test_a_refit_keeps_what_was_set_on_each_parameter(ensemble):
    model = nn.MLP([nn.Dense(4, trainable=False), nn.Dense(4), nn.Dense(1)], None, nn.SGD(0.05))
    model.initialize(nn.CPU(), 3)
    model.layers[1].weights.trainable = False
    model.layers[1].bias.learning_rate_factor = 0
    model.layers[2].bias.constraint = lambda value: 0 * value + 7
    before = model.state_dict()
    result = nn.Train(nn.Arrays(X, Y), model, 2, refit=True, ensemble=ensemble).run()
    for member in result.predictor.models:
        moved = [name for name, now in member.state_dict().items() if (now != before[name]).any()]
        assert moved == ["layers.2.weights", "layers.2.bias"]
        assert member.layers[2].bias.value == 7


def test_a_failed_refit_keeps_the_scored_model(tmp_path):
    class SpoilsTheRefit(nn.Callback):
        def on_step(self, run):
            if not run.validates:
                run.model.layers[0].bias.value = [np.inf]

    scored = nn.Train(nn.Arrays(X, Y), line(), 3).run()
    with pytest.raises(nn.NNFrameError, match="In the refit: .* from before the refit is saved"):
        nn.Train(nn.Arrays(X, Y), line(), 3, refit=True, callbacks=[SpoilsTheRefit()]).run(tmp_path)
    assert np.array_equal(nn.load(tmp_path).predict(X), scored.predictor.predict(X))
    record = json.loads((tmp_path / "result.json").read_text())
    assert record["metrics"] == scored.metrics and not record["refit"]
