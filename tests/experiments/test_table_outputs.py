"""A graph with several outputs, each of which predicts a column of a table."""

import io
import itertools

import numpy as np
import pytest

import nnframe as nn
from nnframe import Node

pd = pytest.importorskip("pandas")
sk = pytest.importorskip("sklearn.metrics")

TARGETS = ["kind", "mass"]


def table(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, rows))
    columns = {"a": a, "b": b, "site": rng.choice(list("pqrstuvw"), rows), "w": rng.random(rows)}
    kind = np.array(["low", "mid", "high"])[np.digitize(a + b / 2, [-0.5, 0.5])]
    return pd.DataFrame(columns | {"kind": kind, "mass": 4000 + 500 * (a - b) + 50 * noise})


def graph(reads="x", **costs):
    nodes = {
        "body": Node(reads, [nn.Dense(16, "tanh")]),
        "mass": Node("body", [nn.Dense()]),
        "kind": Node("body", [nn.Dense()]),
    }
    return nn.Graph(nodes, {"mass": None, "kind": None} | costs, learning_rule=nn.Adam(0.02))


def train(data, model=None, out=None, epochs=20, **options):
    return nn.Train(data, model, epochs, batch_size=32, gradient_check=False, **options).run(out)


def test_class_and_value_are_scored_as_scikit_learn_scores_them():
    test = table(100, 1)
    data = nn.Table(table(), TARGETS, test_path=test, weight="w")
    result = train(data, graph(body=None))
    predicted, scores = result.predictor.predict(test), result.metrics["test"]
    accuracy = sk.accuracy_score(test.kind, predicted["kind"], sample_weight=test.w)
    rmse = sk.root_mean_squared_error(test.mass, predicted["mass"], sample_weight=test.w)
    assert scores["kind.accuracy"] == pytest.approx(accuracy) and accuracy > 0.9
    assert scores["mass.rmse"] == pytest.approx(rmse, 1e-5) and rmse < 200
    assert predicted["body"].shape == (100, 16)


def test_split_is_stratified_by_the_class_and_leaves_out_rows_without_a_target():
    frame = table()
    frame.loc[:2, "mass"], frame.loc[:1, "kind"] = np.nan, None
    data = nn.Table(frame, TARGETS[::-1])
    with pytest.warns(UserWarning, match="left out 2 of 300 rows"):
        train(data, graph(), epochs=1)
    held_out = frame.kind[data.data.row_numbers[data.data.rows["test"]]].value_counts()
    assert (abs(held_out - 0.2 * frame.kind[2:].value_counts()) <= 1).all()


def test_one_target_may_go_with_outputs_that_have_none():
    model = graph()
    del model.nodes["kind"], model.costs["kind"]
    model.costs["body"] = None
    assert train(nn.Table(table(), "mass", drop="kind"), model).metrics["test"]["mass.r2"] > 0.95


def test_kind_of_a_column_or_the_cost_settles_each_task():
    frame = table().assign(kind=lambda t: t.kind.factorize()[0], mass=lambda t: t.a.round() % 3)
    data = nn.Table(frame, TARGETS, columns={"kind": "number"})
    scores = train(data, graph(mass=nn.CrossEntropy()), epochs=1).metrics["test"]
    assert {"kind.rmse", "mass.accuracy"} <= scores.keys()


def test_refit_standardises_by_all_rows():
    frame = table()
    result = train(nn.Table(frame, TARGETS), graph(), refit=True)
    values = result.predictor.target.parts["mass"]
    assert values.mean + values.scale == pytest.approx([frame.mass.mean(), np.std(frame.mass)])
    assert sk.r2_score(frame.mass, result.predictor.predict(frame)["mass"]) > 0.95


def test_init_from_keeps_the_saved_labels_and_scale(tmp_path):
    first = train(nn.Table(table(), TARGETS), graph(), tmp_path).predictor
    fewer = table(seed=1).query("kind != 'high'")
    still = graph()
    still.learning_rule = nn.SGD(1e-30)
    second = train(nn.Table(fewer, TARGETS), still, epochs=1, init_from=tmp_path)
    for name, predicted in second.predictor.predict(fewer).items():
        assert np.array_equal(predicted, first.predict(fewer)[name])
    assert second.metrics["test"]["kind.accuracy"] > 0.9


def test_predict_scores_a_file_that_holds_the_targets(cli):
    train(nn.Table(table(), TARGETS), graph(body=None), "run")
    (new := table(50, 1)).to_csv("new.csv", index=False)
    status, out, err = cli("predict", "run", "new.csv")
    predicted = pd.read_csv(io.StringIO(out))
    lines, shown = [line.split() for line in err.splitlines()], {}
    for head, row in itertools.pairwise(lines):
        if head[:1] in (["kind:"], ["mass:"]):
            names = [f"{head[0][:-1]}.{name}" for name in head[1:]]
            shown |= zip(names, row[2:], strict=True)
    assert status == 0
    assert float(shown["kind.accuracy"]) == (predicted.prediction_kind == new.kind).mean()
    rmse = sk.root_mean_squared_error(new.mass, predicted.prediction_mass)
    assert float(shown["mass.rmse"]) == pytest.approx(rmse, 1e-3)


def test_each_target_is_audited_for_leaks():
    data = nn.Table(table().assign(kg=lambda t: t.mass / 1000), TARGETS)
    with pytest.warns(UserWarning, match="'kg' gives away the target 'mass'"):
        train(data, graph(), epochs=1)


def test_hash_of_the_data_does_not_depend_on_the_outputs():
    one, other = nn.Table(table(), TARGETS), nn.Table(table(), TARGETS)
    train(one, graph(), epochs=1)
    train(other, graph(body=None), epochs=1)
    assert one.data.fingerprint() == other.data.fingerprint()


@pytest.mark.parametrize(
    ("options", "reads", "message"),
    [
        ({"class_weights": "balanced"}, "x", "dataset.class_weights: is for a model with one out"),
        ({"target": ["kind", "w"]}, "x", "has no output for the target 'w'"),
        ({"drop": "a"}, "a", "body.inputs: the column 'a' is dropped.* out of dataset.drop"),
        ({}, "one", r"'one' is taken as ignored \(constant\).* set dataset.columns.one"),
        ({"weight": "w"}, "w", "'w' is taken as weight.* Read another"),
        ({"split": {"group": "site"}}, "site", "the groups of the split.* Read another"),
    ],
)
def test_settings_that_do_not_fit_get_one_message(options, reads, message):
    data = nn.Table(table().assign(one=1), **{"target": TARGETS} | options)
    with pytest.raises(nn.NNFrameError, match=message):
        train(data, graph(reads))


def counts_table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    return {"x1": x, "count": rng.poisson(np.exp(1 + x / 2)).astype(float)}


def test_a_likelihood_gets_the_targets_in_their_own_units():
    class Poisson(nn.Cost):
        def fprop(self, log_rate, count):
            return (np.exp(log_rate) - count * log_rate).sum(axis=1)

    data = nn.Table(counts_table(), "count", task="regression")
    model = nn.MLP([nn.Dense(1)], Poisson(), nn.Adam(0.05))
    predictor = nn.Train(data, model, 15, batch_size=32).run().predictor
    assert predictor.predict({"x1": [0.0, 1.0]}).ravel() == pytest.approx([1, 1.5], abs=0.15)


def test_a_metric_gets_the_exact_targets_and_one_that_is_never_finite_is_warned_of():
    seen = []

    class Undefined(nn.Metric):
        higher_is_better = True

        def __call__(self, truth, predicted, weights):
            seen.extend(truth)
            return np.nan

    data = nn.Table(counts_table(), "count", task="regression")
    with pytest.warns(UserWarning, match="undefined was never finite"):
        nn.Train(data, nn.MLP([nn.Dense()]), 1, metrics=[Undefined()], monitor="undefined").run()
    assert 0 in seen and set(seen) <= set(counts_table()["count"])


def test_an_output_that_is_named_after_one_of_two_targets_is_refused():
    data = nn.Table(counts_table() | {"other": np.arange(600.0) % 50}, ["count", "other"])
    model = nn.Graph({"count": nn.Node("x", [nn.Dense()])}, {"count": None})
    with pytest.raises(nn.NNFrameError, match="only one of the targets"):
        nn.Train(data, model, 1).run()
