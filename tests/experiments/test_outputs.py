"""`Train` with a graph's several inputs and outputs, and with a user's costs and metrics."""

import csv
from dataclasses import dataclass

import numpy as np
import pytest

import nnframe as nn
from nnframe import Node

metrics = pytest.importorskip("sklearn.metrics")

RNG = np.random.default_rng(0)
X = {"left": RNG.normal(size=(400, 2)), "right": RNG.normal(size=(400, 2))}
GAP = X["left"][:, 0] - X["right"][:, 0]
Y = {"same": np.where(abs(GAP) < 1, "near", "far"), "gap": GAP}


def siamese(**costs):
    nodes = {
        "a": Node("left", [nn.Sequential([nn.Dense(32, "relu"), nn.Dense(8)], name="tower")]),
        "b": Node("right", [nn.Shared("tower")]),
        "both": Node(["a", "b"], [nn.Concat(), nn.Dense(16, "relu")]),
        "same": Node("both", [nn.Dense()]),
        "gap": Node("both", [nn.Dense()]),
    }
    costs = {"same": nn.CrossEntropy(), "gap": nn.Huber()} | costs
    return nn.Graph(nodes, costs, {"gap": 0.5}, nn.Adam(1e-2))


@pytest.mark.parametrize("options", [{}, {"ensemble": 2, "calibrate": True}])
def test_scores_of_a_graph_equal_scikit_learns(options, tmp_path):
    data = nn.Arrays(X, Y, test_pct=20)
    result = nn.Train(data, siamese(), 30, batch_size=32, **options).run(tmp_path)
    with open(tmp_path / "held_out.csv") as file:
        lines = [line for line in csv.DictReader(file) if line["split"] == "test"]
    rows, scores = [int(line["row"]) for line in lines], result.metrics["test"]
    x, predictor = {name: X[name][rows] for name in X}, nn.load(tmp_path)
    predicted, probabilities = predictor.predict(x), predictor.predict_proba(x)["same"]
    assert scores["same.accuracy"] == metrics.accuracy_score(Y["same"][rows], predicted["same"])
    assert scores["same.log_loss"] == pytest.approx(
        metrics.log_loss(Y["same"][rows], probabilities)
    )
    assert scores["gap.r2"] == pytest.approx(metrics.r2_score(GAP[rows], predicted["gap"]), 1e-5)
    assert scores["cost"] == pytest.approx(scores["same.cost"] + 0.5 * scores["gap.cost"])
    assert scores["same.accuracy"] > 0.9 and scores["gap.r2"] > 0.95
    assert [line["prediction_same"] for line in lines] == predicted["same"].tolist()
    assert [float(line["target_gap"]) for line in lines] == GAP[rows].tolist()
    assert result.baselines["linear"]["gap.r2"] > 0.99


def test_monitor_names_an_outputs_metric():
    result = nn.Train(nn.Arrays(X, Y), siamese(), 8, monitor="same.f1").run()
    scores = [row["validation_same.f1"] for row in result.history]
    assert scores[result.best_epoch - 1] == max(scores) > min(scores)


def test_output_without_a_target_or_a_cost_is_just_given_back():
    result = nn.Train(nn.Arrays(X, Y), siamese(a=None), 1).run()
    assert result.predictor.predict(X)["a"].shape == (400, 8)


def test_named_inputs_come_from_files(tmp_path):
    np.savez(tmp_path / "all.npz", **X)
    files = dict.fromkeys(X, str(tmp_path / "all.npz"))
    predictor = nn.Train(nn.Arrays(files, Y), siamese(), 1).run().predictor
    assert np.array_equal(predictor.predict(files["left"])["gap"], predictor.predict(X)["gap"])
    with pytest.raises(nn.NNFrameError, match="'right' is missing"):
        predictor.predict({"left": X["left"]})


@pytest.mark.parametrize(
    ("x", "y", "model", "message"),
    [
        (X, GAP, siamese(), "model.costs: names the outputs .* targets by those names"),
        (X, Y | {"gaps": GAP}, siamese(), "no output for the target 'gaps'. Did you mean 'gap'"),
        (X, {"gap": GAP}, siamese(), "model.*same.*"),
        (X["left"], Y, siamese(), "'right' is neither a node nor an input: the data has only one"),
        (X, GAP, nn.MLP([nn.Dense()]), "An MLP takes one input.* Use a Graph"),
        (X["left"], Y, nn.MLP([nn.Dense()]), "has one output.* Use a Graph"),
        (X, GAP, None, "model: must be given"),
        (X["left"], None, nn.MLP([nn.Dense(1)]), "needs a cost of your own"),
    ],
)
def test_model_and_data_that_do_not_fit_get_one_message(x, y, model, message):
    with pytest.raises(nn.NNFrameError, match=message):
        nn.Train(nn.Arrays(x, y), model, 1).run()


def test_graph_takes_a_tables_columns_by_name(tmp_path):
    colour = RNG.choice(["red", "green", "blue"], 400)
    table = {"size": GAP, "colour": colour, "noise": X["left"][:, 1], "y": GAP + (colour == "red")}
    nodes = {
        "c": Node("colour", [nn.Dense(2)]),
        "y": Node(["size", "c"], [nn.Concat(), nn.Dense()]),
    }
    model = nn.Graph(nodes, {"y": None}, learning_rule=nn.Adam(0.03))
    with pytest.warns(UserWarning) as caught:
        result = nn.Train(nn.Table(table, "y"), model, 30, batch_size=32).run(tmp_path)
    assert any("No node reads ['noise']" in str(each.message) for each in caught)
    assert result.metrics["test"]["r2"] > 0.95
    moved = nn.load(tmp_path).predict(table | {"noise": -table["noise"]})
    assert np.array_equal(moved, result.predictor.predict(table))


class Gaussian(nn.Cost):
    def fprop(self, outputs, targets):
        mean, log_scale = outputs.T
        return log_scale + 0.5 * ((targets[:, 0] - mean) / np.exp(log_scale)) ** 2


class WithinOneSigma(nn.Metric):
    higher_is_better = True

    def __call__(self, truth, predicted, weights):
        return np.average(abs(truth - predicted[:, 0]) < np.exp(predicted[:, 1]), weights=weights)


@pytest.mark.filterwarnings("ignore:.*gives away")
@pytest.mark.parametrize("kind", ["arrays", "table"])
def test_cost_whose_outputs_are_no_predictions_is_scored_by_its_own_metric(kind, tmp_path):
    x = RNG.normal(size=2000)
    y = 3 + 2 * x + 0.5 * RNG.normal(size=2000)
    data = nn.Arrays(x, y) if kind == "arrays" else nn.Table({"x": x, "y": y}, "y")
    model = nn.MLP([nn.Dense(2)], Gaussian(), nn.Adam(nn.CosineDecay(0.1), clip_norm=1))
    result = nn.Train(data, model, 30, metrics=[WithinOneSigma()]).run(tmp_path)
    scores = result.metrics["validation"]
    assert scores.keys() == {"cost", "within_one_sigma"} and not result.baselines
    assert scores["within_one_sigma"] == pytest.approx(0.683, abs=0.06)
    middle = nn.load(tmp_path).predict([[0.0]] if kind == "arrays" else {"x": [0.0]})[0]
    np.testing.assert_allclose([middle[0], np.exp(middle[1])], [3, 0.5], atol=0.12)


@dataclass
class OfFunction(nn.Cost):
    function: object

    def fprop(self, outputs, targets):
        return self.function(outputs, targets).mean(axis=1)


@pytest.mark.parametrize(
    ("function", "predictions"),
    [
        (lambda y, t: np.maximum(0.9 * (t - y), 0.1 * (y - t)), True),
        (lambda y, t: (y - t) ** 2 + 0.1 * y**2, True),
        (lambda y, t: np.logaddexp(0, y) - t * y, False),
        (lambda y, t: np.exp(y) - t * y, False),
    ],
)
def test_logits_get_no_r2_and_no_baseline(function, predictions):
    model = nn.MLP([nn.Dense()], OfFunction(function))
    result = nn.Train(nn.Arrays(X["left"], (GAP > 0) * 1.0), model, 1).run()
    assert ("r2" in result.metrics["validation"]) == bool(result.baselines) == predictions


def test_cost_may_take_no_targets(tmp_path):
    class OnTheCircle(nn.Cost):
        def fprop(self, outputs):
            return (np.linalg.norm(outputs, axis=1) - 1) ** 2

    model = nn.MLP([nn.Dense(16, "tanh"), nn.Dense(2)], OnTheCircle(), nn.Adam(0.02))
    result = nn.Train(nn.Arrays(X["left"]), model, 20, batch_size=32).run(tmp_path)
    lengths = np.linalg.norm(nn.load(tmp_path).predict(X["left"]), axis=1)
    assert result.metrics["validation"]["cost"] < 0.05 > np.mean((lengths - 1) ** 2)
    assert model.minimize(X["left"]) == pytest.approx(np.mean((lengths - 1) ** 2), 1e-4)


@pytest.mark.parametrize("shape", [(6, 3), (6, 2, 3)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cross_entropy_of_probabilities_matches_pytorch(shape, dtype):
    torch = pytest.importorskip("torch")
    logits, probabilities = RNG.normal(size=shape), RNG.dirichlet(np.ones(3), shape[:-1])
    model = nn.MLP([], nn.CrossEntropy(0.1, [1, 2, 3]))
    model.initialize(nn.CPU(dtype=dtype), shape[1:])
    model.compute_gradients(logits, probabilities)
    theirs = torch.tensor(logits, requires_grad=True)
    torch.nn.functional.cross_entropy(
        theirs.reshape(-1, 3),
        torch.tensor(probabilities).reshape(-1, 3),
        torch.tensor([1.0, 2, 3]).double(),
        label_smoothing=0.1,
    ).backward()
    np.testing.assert_allclose(model.input_grad, theirs.grad, atol=1e-6)


def test_training_on_probabilities_learns_them():
    first = 1 / (1 + np.exp(-X["left"][:, 0]))
    y = np.stack([first, 1 - first], axis=1)
    model = nn.MLP([nn.Dense()], nn.CrossEntropy(), nn.Adam(0.05))
    result = nn.Train(nn.Arrays(X["left"], y), model, 40, batch_size=32).run()
    np.testing.assert_allclose(result.predictor.predict_proba(X["left"]), y, atol=0.01)
    with pytest.raises(nn.NNFrameError, match="row 0 are neither labels nor probabilities"):
        nn.Train(nn.Arrays(X["left"], y / 2), model, 1).run()


class Perplexity(nn.Metric):
    higher_is_better = False

    def __call__(self, truth, predicted, weights):
        return np.exp(-np.average(np.log(predicted[np.arange(len(truth)), truth]), weights=weights))


@pytest.mark.parametrize("monitor", ["same.Perplexity", "same.perplexity"])
def test_own_metric_gets_probabilities_and_can_be_monitored(monitor):
    own = [Perplexity(output="same")]
    result = nn.Train(nn.Arrays(X, Y), siamese(), 5, metrics=own, monitor=monitor).run()
    scores = result.metrics["validation"]
    assert scores["same.perplexity"] == pytest.approx(np.exp(scores["same.log_loss"]))
    best = min(row["validation_same.perplexity"] for row in result.history)
    assert scores["same.perplexity"] == pytest.approx(best)


def test_bad_metric_gets_one_message():
    class Undirected(nn.Metric):
        pass

    class Accuracy(Perplexity):
        pass

    for metric, message in (
        (Undirected(), "metrics.0: Undirected must set higher_is_better"),
        (Accuracy(), "already a metric called 'accuracy'"),
        (Perplexity(output="same"), "Leave it out"),
    ):
        with pytest.raises(nn.NNFrameError, match=message):
            nn.Train(nn.Arrays(X["left"], Y["same"]), epochs=1, metrics=[metric]).run()
