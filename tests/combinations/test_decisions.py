"""Thresholds, intervals and explanations with several targets, transforms, sweeps and init_from."""

import io
import json
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn

pd = pytest.importorskip("pandas")


def shops(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"town": rng.choice(list("xyz"), rows), "a": rng.normal(size=rows)})
    table["sales"] = np.exp(3 + table.a + rng.normal(size=rows))
    table["status"] = np.where(table.a + rng.logistic(size=rows) < -2, "closed", "open")
    table["late"] = np.where(rng.logistic(size=rows) - table.a > 2, "yes", "no")
    return table


def train(dataset, own_model=True, **settings):
    model = nn.MLP([nn.Dense()], learning_rule=nn.Adam(nn.CosineDecay(0.1))) if own_model else None
    return nn.Train(dataset, model, 5, gradient_check=False, ensemble=2, **settings)


def table_of(targets, rows=None, **settings):
    rows = shops() if rows is None else rows
    return nn.Table(rows[["town", "a", *targets]], targets, test_pct=0, **settings)


def coverage(bounds, y):
    return np.mean((bounds[:, 0] <= y) & (y <= bounds[:, 1]))


@pytest.mark.parametrize("arrays", [False, True])
def test_intervals_on_a_logarithm_are_above_0_and_cover_through_a_refit(arrays, tmp_path):
    old, new = shops(), shops(5000, seed=1)
    dataset, rows = table_of(["sales"], target_transform="log"), new
    if arrays:
        x, rows = (500 + 40 * each[["a"]].to_numpy() for each in (old, new))
        dataset = nn.Arrays(x, old.sales.to_numpy(), standardize=True, target_transform="log")
    train(dataset, refit=True).run().predictor.save(tmp_path / "m.safetensors")
    predictor = nn.load(tmp_path / "m.safetensors")
    bounds = predictor.predict_interval(rows, 0.9)
    assert coverage(bounds, new.sales) == pytest.approx(0.9, abs=0.03)
    assert np.median(np.log(bounds[:, 1] / bounds[:, 0])) == pytest.approx(2 * 1.645, rel=0.1)
    if not arrays:
        baseline, effects = predictor.explain(new[:5])
        assert baseline + sum(effects.values()) == pytest.approx(predictor.predict(new[:5]))


def test_mixed_targets_with_gaps_each_get_their_own_answers(cli):
    old, new = shops(), shops(3000, seed=1)
    old.loc[::3, "sales"], old.loc[1::3, "status"] = np.nan, None
    dataset = table_of(["sales", "status"], old, positive={"status": "closed"})
    predictor = train(dataset, own_model=False, threshold="f1").run("run").predictor
    assert predictor.positive == {"status": "closed"}
    assert coverage(predictor.predict_interval(new)["sales"], new.sales) == pytest.approx(
        0.9, abs=0.04
    )
    new[:5].to_csv("new.csv", index=False)
    chances = predictor.predict_proba("new.csv")["status"][:, 0]
    baseline, effects = predictor.explain("new.csv")
    assert list(effects) == ["town", "a"]
    assert baseline["status"] + sum(e["status"] for e in effects.values()) == pytest.approx(chances)
    out = cli("predict", "run", "new.csv", "--explain", "--interval", "0.9").out
    printed = pd.read_csv(io.StringIO(out))
    assert printed.effect_a_sales.to_numpy() == pytest.approx(effects["a"]["sales"])
    assert list(printed.filter(regex="lower|upper")) == ["lower_sales", "upper_sales"]


@pytest.mark.parametrize("own_model", [False, True])
def test_each_of_several_labels_gets_its_own_threshold(own_model, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    from nnframe.export import save_onnx

    dataset, new = table_of(["status", "late"], positive="closed"), shops(200, seed=1)
    predictor = train(dataset, own_model, threshold="balanced_accuracy").run().predictor
    assert predictor.positive == {"status": "closed", "late": "yes"}
    labels, chances = predictor.predict(new), predictor.predict_proba(new)
    reached = chances >= list(predictor.threshold.values())
    assert ((labels == ["closed", "yes"]) == reached).all() and (reached.mean(axis=0) > 0.2).all()
    baseline, effects = predictor.explain(new[:5])
    assert baseline + sum(effects.values()) == pytest.approx(chances[:5])
    save_onnx(predictor, tmp_path / "m.onnx")
    inputs = {name: new[name].to_numpy() for name in ("town", "a")}
    theirs = runtime.InferenceSession(tmp_path / "m.onnx").run(
        ["label_status", "label_late"], inputs
    )
    assert (np.column_stack(theirs) == labels).all()


def test_the_advice_for_one_of_several_targets_can_be_pasted(cli):
    shops(600).drop(columns="sales").to_csv("t.csv", index=False)
    model = "model={layers: [Dense], learning_rule: {type: Adam, learning_rate: 0.1}}"
    options = "--target", "status", "--target", "late", model, "epochs=9", "batch_size=32"
    done = cli("fit", "t.csv", *options, "dataset.drop=[a]", "--out", "run")
    assert "status: The class 'closed' is rare" in done.err
    assert "Set threshold=f1 and dataset.positive.status=closed:" in done.err
    assert cli("resume", "run", "threshold=f1", "dataset.positive.status=closed").status == 0
    assert nn.load("run").positive == {"status": "closed", "late": "yes"}


def test_a_model_that_starts_from_another_fits_its_own_threshold_and_background(tmp_path):
    first = train(table_of(["status"], positive="closed"), threshold=0.2).run(tmp_path / "a")
    second = nn.Train(table_of(["status"], shops(seed=1)), epochs=1, init_from=tmp_path / "a").run()
    assert (second.predictor.positive, second.predictor.threshold) == ("open", None)
    assert not np.array_equal(first.predictor.background, second.predictor.background)


def test_a_sweep_chooses_a_threshold_and_its_winner_explains(cli):
    shops(600)[["a", "status"]].to_csv("t.csv", index=False)
    dataset = {"type": "Table", "path": "t.csv", "target": "status", "positive": "closed"}
    model = {"layers": ["Dense"], "learning_rule": {"type": "Adam", "learning_rate": 0.1}}
    base = {"dataset": dataset, "model": model, "epochs": 5, "gradient_check": False}
    base["threshold"] = "f1"  # So F1 ranks the points. By accuracy, 0.9 would win.
    sweep = {"type": "Sweep", "experiment": base, "vary": {"threshold": [0.9, "f1"]}}
    Path("sweep.yaml").write_text(json.dumps(sweep | {"refit": True, "workers": 1}))
    done = cli("run", "sweep.yaml", "--out", "sweep")
    assert done.status == 0, done.err
    assert json.loads(Path("sweep/result.json").read_text())["metric"] == "f1"
    winner = nn.load("sweep")
    assert winner.threshold < 0.6 and winner.explain({"a": [-3.0]})[1]["a"] > 0.1
