"""One model for several targets: a mix of classes and values, flags, and rows that lack some."""

import io
import json
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn

pd = pytest.importorskip("pandas")
sk = pytest.importorskip("sklearn.metrics")

QUICK = {"epochs": 15, "ensemble": 1, "gradient_check": False}
FLAGS = ["up", "far", "left"]


def table(rows=300, seed=0, gaps=0.0):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, rows))
    targets = {
        "kind": np.array(["low", "mid", "high"])[np.digitize(a + b / 2, [-0.5, 0.5])],
        "mass": 4000 + 500 * (a - b) + 50 * noise,
        "size": 0.01 * (a + b + noise / 10),
        "up": (a > 0).astype(int),
        "far": (a + b > 0.5).astype(int),
        "left": (b < 0).astype(int),
    }
    targets = pd.DataFrame(targets)
    return pd.DataFrame({"a": a, "b": b}).join(targets.mask(rng.random(targets.shape) < gaps))


def train(frame, targets, model=None, test=None, **options):
    test = None if test is None else test[["a", "b", *targets]]
    data = nn.Table(frame[["a", "b", *targets]], targets, test_path=test)
    return nn.Train(data, model, **QUICK | options).run()


def test_default_model_learns_a_mix_and_scores_each_target_on_the_rows_that_have_it():
    test = table(200, 1, gaps=0.3)
    result = train(table(gaps=0.3), ["mass", "kind", "up"], test=test)
    predicted, scores = result.predictor.predict(test), result.metrics["test"]
    kind, mass = test.kind.notna(), test.mass.notna()
    accuracy = sk.accuracy_score(test.kind[kind], predicted["kind"][kind])
    rmse = sk.root_mean_squared_error(test.mass[mass], predicted["mass"][mass])
    assert scores["kind.accuracy"] == pytest.approx(accuracy) and accuracy > 0.85
    assert scores["mass.rmse"] == pytest.approx(rmse, 1e-5) and rmse < 200
    scale = result.predictor.target.parts["mass"].scale[0]
    assert scores["mass.cost"] == pytest.approx((rmse / scale) ** 2, 1e-4)
    assert scores["up.accuracy"] > 0.9 and result.baselines["linear"]["mass.rmse"] < 100


def test_numbers_keep_one_array_and_pooled_scores_even_if_no_row_has_both():
    frame, test = table(400), table(100, 1, gaps=0.3)
    frame.loc[::2, "mass"] = frame.loc[1::2, "size"] = np.nan
    result = train(frame, ["mass", "size"], test=test)
    predicted, scores = result.predictor.predict(test), result.metrics["test"]
    for name, column in zip(["mass", "size"], predicted.T, strict=True):
        known = test[name].notna()
        r2 = sk.r2_score(test[name][known], column[known])
        assert scores[f"{name}.r2"] == pytest.approx(r2, 1e-5) and r2 > 0.9
    for own in scores, result.baselines["linear"]:
        assert own["mae"] == pytest.approx((own["mass.mae"] + own["size.mae"]) / 2)


@pytest.mark.parametrize("kernels", ["auto", "numpy"])
def test_an_unknown_target_moves_no_weight(kernels):
    frame = pd.DataFrame({"a": [1.0, 2] * 20, "b": 0, "p": [3, 5.5] * 20, "q": [7.5, np.nan] * 20})
    frame.loc[2::4, "q"] = 9.5
    model = nn.MLP([nn.Dense(initializer=nn.Constant())], learning_rule=nn.SGD(0.1))
    data = nn.Table(frame, ["p", "q"], validation_pct=0, test_pct=0, columns={"a": "number"})
    result = nn.Train(data, model, 3, backend=nn.CPU(kernels=kernels)).run()
    assert result.history[0]["train_cost"] == pytest.approx((1 + 0.5) / 2)  # Each variance is 1.
    assert result.predictor.predict(frame)[:, 1] == pytest.approx(8.5)


@pytest.mark.parametrize("words", [False, True])
@pytest.mark.parametrize("own", [False, True])
def test_flags_are_multi_label(words, own):
    frame, test = table(), table(100, 1)
    if words:
        frame, test = (
            t.replace({name: {0: "No", 1: "Yes"} for name in FLAGS}) for t in (frame, test)
        )
    model = nn.MLP([nn.Dense()], nn.BinaryCrossEntropy(), nn.Adam(0.2)) if own else None
    result = train(frame, FLAGS, model, test)
    predicted, chances = result.predictor.predict(test), result.predictor.predict_proba(test)
    truth, scores = test[FLAGS].to_numpy(), result.metrics["test"]
    yes = truth == ("Yes" if words else 1)
    assert scores["accuracy"] == pytest.approx((predicted == truth).mean())
    assert scores["accuracy"] > 0.9
    assert scores["f1"] == pytest.approx(sk.f1_score(yes, chances > 0.5, average="macro"))
    assert scores["far.log_loss"] == pytest.approx(sk.log_loss(yes[:, 1], chances[:, 1]), 1e-4)


def test_init_from_refuses_flags_in_another_order(tmp_path):
    train(table(), FLAGS, epochs=1).predictor.save(path := tmp_path / "model.safetensors")
    with pytest.raises(nn.NNFrameError, match="dataset.target: must have the order of the model"):
        train(table(), FLAGS[::-1], init_from=path)


def test_a_cost_for_values_keeps_flags_as_values():
    assert "up.rmse" in train(table(), FLAGS, {"cost": "Huber"}, epochs=1).metrics["test"]


def test_a_users_cost_never_sees_an_unknown_target():
    class Square(nn.Cost):
        def fprop(self, outputs, targets):
            assert not np.isnan(targets).any()
            return ((outputs - targets) ** 2).sum(axis=1)

    with pytest.warns(UserWarning, match="rows, which lack a target"):
        result = train(table(gaps=0.2), FLAGS, nn.MLP([nn.Dense()], Square()), epochs=1)
    assert "up.rmse" in result.metrics["test"]


def test_a_users_metric_gets_the_rows_that_have_its_target():
    class Rows(nn.Metric):
        higher_is_better = True

        def __call__(self, truth, predicted, weights):
            return len(weights)

    test, metrics = table(100, 1, gaps=0.3), [Rows(), Rows(output="mass")]
    result = train(table(gaps=0.3), ["kind", "mass"], test=test, metrics=metrics, epochs=1)
    assert result.metrics["test"]["mass.rows"] == test.mass.count()
    assert result.metrics["test"]["rows"] == len(test[["kind", "mass"]].dropna())


def test_a_model_refuses_nan_from_a_loop_of_your_own():
    model = nn.MLP([nn.Dense(1)], nn.MeanSquaredError())
    model.initialize(nn.CPU(), 1)
    with pytest.raises(nn.NNFrameError, match="target of NaN"):
        model.minimize([[1.0]], [[np.nan]])


def test_columns_may_have_the_names_that_the_graph_would_take():
    frame = table().rename(columns={"a": "x", "b": "trunk"})[["x", "trunk", "kind", "mass"]]
    result = nn.Train(nn.Table(frame, ["kind", "mass"]), **QUICK).run()
    assert result.metrics["test"]["mass.r2"] > 0.9


def test_overrides_reach_the_trunk_and_the_outputs(cli):
    table()[["a", "b", "kind", "mass", "up"]].to_csv("t.csv", index=False)
    fit = "fit", "t.csv", "--target", "kind", "--target", "mass", "--target", "up", "epochs=1"
    fit += "ensemble=1", "gradient_check=false"
    changes = "model.costs.mass=Huber", "model.cost_weights.up=3", "layers.0.name=first"
    assert cli(*fit, *changes, "--out", "run").status == 0
    model = nn.load("run").models[0]
    assert isinstance(model.costs["mass"], nn.Huber) and model.cost_weights == {"up": 3}
    assert model.nodes["trunk"].layers[0].name == "first"
    assert cli(*fit, "model.cost=MeanAbsoluteError", "--out", "mae").status == 0
    costs = nn.load("mae").models[0].costs
    assert [type(costs[n]) for n in ("kind", "mass")] == [nn.CrossEntropy, nn.MeanAbsoluteError]


def test_runs_are_compared_on_the_rows_that_have_each_target(cli):
    table(gaps=0.2)[["a", "b", "mass", "size"]].to_csv("t.csv", index=False)
    fit = "fit", "t.csv", "--target", "mass", "--target", "size", "epochs=1", "gradient_check=false"
    cli(*fit, "ensemble=1", "--out", "one")
    cli(*fit, "ensemble=5", "--out", "five")
    assert cli("compare", "one", "five", "--out", "both.csv").status == 0
    rmse = json.loads(Path("one/result.json").read_text())["metrics"]["validation"]["rmse"]
    both = pd.read_csv("both.csv").filter(regex="validation.*rmse").iloc[:, 0]
    assert both.notna().all() and np.isclose(both, rmse, rtol=1e-3).any()


def test_predict_gives_columns_and_scores_for_each_target(cli):
    table()[["a", "b", *FLAGS]].to_csv("t.csv", index=False)
    targets = [word for name in FLAGS for word in ("--target", name)]
    cli("fit", "t.csv", *targets, "epochs=1", "ensemble=1", "--out", "run")
    done = cli("predict", "run", "t.csv")
    predicted = pd.read_csv(io.StringIO(done.out))[[f"prediction_{name}" for name in FLAGS]]
    assert np.array_equal(predicted, nn.load("run").predict("t.csv")) and "far:" in done.err


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        (["kind", "mass"], {"model": nn.MLP([nn.Dense()])}, "Use a Graph, or the default model"),
        (["size"], {"model": {"cost": "BinaryCrossEntropy"}}, "is for classes, but size holds"),
        (["mass", "size"], {"transforms": ["Mixup"]}, "transforms: need every target in each row"),
    ],
)
def test_what_cannot_work_is_refused_by_name(targets, options, message):
    with pytest.raises(nn.NNFrameError, match=message):
        train(table(gaps=0.1), targets, **options)
