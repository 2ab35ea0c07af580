"""The positive class and its threshold. scikit-learn gives the expected scores."""

import io
import json
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn

pd = pytest.importorskip("pandas")
sk = pytest.importorskip("sklearn.metrics")

MODEL = "model={layers: [Dense], learning_rule: {type: Adam, learning_rate: 0.1}}"
QUICK = MODEL, "epochs=6", "batch_size=64", "gradient_check=false"


def customers(labels=("churned", "stayed"), cuts=(-2.8,), rows=1000):
    """The first label is rare, and is seldom the likeliest."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, rows)).round(3)
    y = np.array(labels)[np.digitize(a + 2 * rng.normal(size=rows), cuts)]
    return pd.DataFrame({"a": a, "b": b, "w": rng.choice([0, 1, 3], rows), "y": y})


def train(table, threshold=None, **settings):
    model = nn.MLP([nn.Dense()], learning_rule=nn.Adam(0.1))
    dataset = nn.Table(table, "y", **settings)
    return nn.Train(dataset, model, 6, batch_size=64, gradient_check=False, threshold=threshold)


@pytest.fixture
def fit(cli):
    customers().to_csv("t.csv", index=False)
    return lambda out, *more: cli("fit", "t.csv", "--target", "y", *QUICK, *more, "--out", out)


def test_the_scores_name_their_class_and_a_rare_one_gets_advice_that_works(fit, cli):
    first = fit("run")
    assert "F1, precision and recall are of the class 'stayed'." in first.out
    assert "The class 'churned' is rare" in first.err
    assert "Set threshold=f1 and dataset.positive=churned" in first.err
    assert "is rare" in Path("run/report.html").read_text()

    second = cli("resume", "run", "threshold=f1", "dataset.positive=churned")
    assert "of the class 'churned', which is predicted from a probability of 0." in second.out
    assert "is rare" not in second.err and "'churned', which" in cli("info", "run").out
    scores = json.loads(Path("run/result.json").read_text())["metrics"]["validation"]
    assert (
        f"find {scores['recall']:.0%}, with a precision of {scores['precision']:.0%}" in first.err
    )
    fit("direct", "threshold=f1", "dataset.positive=churned")
    for name in "model.safetensors", "held_out.csv":
        assert Path("run", name).read_bytes() == Path("direct", name).read_bytes()


def test_a_threshold_that_serves_the_common_class_gets_advice_too():
    with pytest.warns(UserWarning, match="threshold of 'stayed' finds .* dataset.positive=churned"):
        train(customers(), "f1").run()


def test_the_class_that_chose_the_epoch_cannot_change_in_a_resume(fit, cli):
    fit("run", "monitor=average_precision")
    done = cli("resume", "run", "dataset.positive=churned")
    assert done.status == 2 and "dataset.positive was None" in done.err


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy"])
@pytest.mark.parametrize("classes", [2, 3])
def test_no_other_cut_does_better_on_the_validation_rows(metric, classes, tmp_path):
    table = customers(("churned", "stayed", "grew")[:classes], (-2.8, 1)[: classes - 1], 500)
    result = train(table, metric, positive="churned", weight="w").run(tmp_path / "run")
    rows = pd.read_csv(tmp_path / "run/held_out.csv")
    rows = rows[rows.split == "validation"]
    chances, weights = rows.probability_churned, {"sample_weight": rows.weight}
    others = rows.filter(regex="probability_[sg]").idxmax(axis=1).str.removeprefix("probability_")
    truth, codes = rows.target == "churned", {"churned": 0, "stayed": 1, "grew": 2}

    def score(cut):
        if metric == "f1":
            return sk.f1_score(truth.to_numpy(), (chances >= cut).to_numpy(), **weights)
        chosen = np.where(chances >= cut, 0, others.map(codes))
        return sk.balanced_accuracy_score(rows.target.map(codes).to_numpy(), chosen, **weights)

    ours, called = result.metrics["validation"], rows.prediction == "churned"
    assert ours[metric] == pytest.approx(max(map(score, chances[truth])))
    assert (called == (chances >= nn.load(tmp_path / "run").threshold)).all()
    assert ours["precision"] == pytest.approx(sk.precision_score(truth, called, **weights))
    assert ours["recall"] == pytest.approx(sk.recall_score(truth, called, **weights))
    area = sk.average_precision_score(truth, chances, **weights)
    assert ours["average_precision"] == pytest.approx(area)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_given_threshold_holds_in_a_refit_a_file_the_command_and_onnx(classes, cli):
    runtime = pytest.importorskip("onnxruntime")
    table = customers(("churned", "stayed", "grew")[:classes], (-2.8, 1)[: classes - 1])
    table.to_csv("t.csv", index=False)
    experiment = train(table, 0.15, positive="Churned", drop="w")
    experiment.refit = experiment.calibrate = True
    experiment.run().predictor.save("m.safetensors")
    predictor = nn.load("m.safetensors")
    labels = predictor.predict(table)
    assert (predictor.positive, predictor.threshold) == ("churned", 0.15)
    assert ((labels == "churned") == (predictor.predict_proba(table)[:, 0] >= 0.15)).all()
    assert len(set(labels)) == classes
    printed = pd.read_csv(io.StringIO(cli("predict", "m.safetensors", "t.csv").out))
    assert printed.prediction.tolist() == labels.tolist()
    assert cli("export", "m.safetensors", "m.onnx").status == 0
    inputs = {name: table[name].to_numpy() for name in "ab"}
    assert runtime.InferenceSession("m.onnx").run(["label"], inputs)[0].tolist() == labels.tolist()


def test_arrays_take_a_positive_class_too():
    table = customers()
    x, y = table[["a", "b"]].to_numpy(), (table.y == "stayed").to_numpy(int)
    experiment = train(table, 0.2)
    experiment.dataset, experiment.model.cost = nn.Arrays(x, y, positive=0), nn.BinaryCrossEntropy()
    predictor = experiment.run().predictor
    assert ((predictor.predict(x) == 0) == (predictor.predict_proba(x)[:, 0] >= 0.2)).all()


def test_the_classifier_predicts_by_its_threshold():
    from nnframe.sklearn import NNClassifier

    table = customers()
    x, settings = table[["a", "b"]], {"epochs": 6, "learning_rule": nn.Adam(0.1)}
    model = NNClassifier([nn.Dense()], positive="churned", threshold="f1", **settings)
    called = model.fit(x, table.y).predict(x) == "churned"
    assert model.predictor_.positive == "churned" and 0.05 < called.mean() < 0.6
    assert (called == (model.predict_proba(x)[:, 0] >= model.predictor_.threshold)).all()
    with pytest.warns(UserWarning, match="The class 'churned' is rare"):
        model.set_params(threshold=None).fit(x, table.y)
    with pytest.raises(nn.NNFrameError, match="positive: there is no class 'churn'. Did you"):
        model.set_params(positive="churn").fit(x, table.y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["dataset.positive=churn"], "dataset.positive: there is no class 'churn'. Did you mean"),
        (["dataset.positive={y: churned}"], "Give the label alone."),
        (["dataset.target=a", "dataset.positive=1"], "positive: is for a target that holds class"),
        (["dataset.target=a", "threshold=0.3"], "threshold: is for a target that holds classes"),
        (["dataset.target=w", "threshold=f1"], "threshold: needs dataset.positive"),
        (["dataset.validation_pct=0", "threshold=f1"], "threshold: needs validation rows"),
        (["threshold=1.5"], "threshold: must be"),
        (["threshold=recall"], "balanced_accuracy"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_training(fit, settings, message):
    done = fit("run", *settings)
    assert done.status == 2 and message in done.err and not Path("run").exists()


def test_calibrating_weighted_classes_says_how_far_off_the_true_rate_is():
    experiment = train(customers(), class_weights="balanced", drop="w")
    experiment.calibrate = True
    with pytest.warns(UserWarning, match=r"'churned' averages 0\.4\d\d, for a rate of 0\.1\d\d"):
        experiment.run()


def test_classes_of_like_size_get_no_advice():
    with warnings.catch_warnings(action="error"):
        train(customers(cuts=(0,))).run()


def test_runs_are_compared_on_the_positive_class_or_not_at_all(fit, cli):
    same = "dataset.positive=churned", "threshold=0.15"
    fit("single", *same), fit("several", *same, "ensemble=2", "dataset.test_pct=30"), fit("other")
    done = cli("compare", "single", "other", "--metric", "f1")
    assert "of different classes" in done.out + done.err
    from nnframe.experiments.records import read_record
    from nnframe.reports.common_rows import HeldOut

    run = read_record(Path("several"), "several")
    again = HeldOut.read(run, "validation").scores(run, "validation")
    assert again == pytest.approx(run.result["metrics"]["validation"] | {"cost": None})


def test_a_subclass_keeps_its_own_use_of_the_names():
    @dataclass
    class Signs(nn.Dataset):
        positive: float = 0.5

        def read(self):
            x = np.linspace(0, 1, 50)
            return x, (x > self.positive).astype(int)

    class Strict(nn.Train):
        threshold = 0.99

    assert Strict(Signs(), nn.MLP([nn.Dense()]), 1).run().predictor.threshold is None


def test_the_last_value_baseline_keeps_its_label_under_a_threshold():
    table = customers(rows=200).assign(day=range(200), y=np.arange(200) // 10 % 2)
    result = train(table, 0.2, split={"time": "day"}).run()
    assert result.baselines["last_value"] == {"accuracy": 0.9}


def test_the_f1_of_one_class_is_not_ranked_against_the_mean_of_all(fit, cli):
    customers(("low", "mid", "high"), (-1, 1), 200).to_csv("t.csv", index=False)
    fit("all")
    fit("one", "dataset.positive=low")
    assert "is of different classes" in cli("compare", "all", "one", "--metric", "f1").err
