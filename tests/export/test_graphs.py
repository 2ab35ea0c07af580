"""Graphs, shared layers, and outputs that are no predictions, against onnxruntime."""

import json

import numpy as np
import pytest

import nnframe as nn
from nnframe import Node

RNG = np.random.default_rng(0)
X = {name: RNG.normal(size=(60, 4)).astype(np.float32) for name in ("left", "right")}
X["ids"] = RNG.integers(9, size=(60, 2))
Y = {"same": RNG.choice(["near", "far", "lost"], 60), "gap": RNG.normal(size=60)}


def trained(data, model, **options):
    return nn.Train(data, model, 2, gradient_check=False, **options).run().predictor


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5)


@pytest.mark.parametrize("options", [{}, {"ensemble": 2, "calibrate": True}])
def test_graph_of_named_arrays(options, exported):
    nodes = {
        "a": Node("left", [nn.Sequential([nn.Dense(7, "tanh"), nn.Dense(3)], name="tower")]),
        "b": Node("right", [nn.Shared("tower")]),
        "c": Node("ids", [nn.Embedding(9, 4, name="words"), nn.Flatten(), nn.Dense(3)]),
        "tied": Node("left", [nn.Shared("words", transposed=True)]),
        "product": Node(["a", "b", "c"], [nn.Multiply()]),
        "sum": Node(["a", "b", "product"], [nn.Add()]),
        "gap": Node(["sum", "tied"], [nn.Concat(), nn.Dense()]),
        "same": Node("sum", [nn.Dense()]),
    }
    model = nn.Graph(nodes, {"same": None, "tied": None, "gap": None})
    predictor = trained(nn.Arrays(X, Y), model, **options)
    file = exported(predictor)
    assert file.types == {"left": "tensor(float)", "right": "tensor(float)", "ids": "tensor(int64)"}
    for count in 60, 1, 0:
        x = {name: rows[:count] for name, rows in X.items()}
        got, expected = file.run(x), predictor.predict(x)
        assert got["label_same"].tolist() == expected["same"].tolist()
        assert_close(got["probabilities_same"], predictor.predict_proba(x)["same"])
        assert_close(got["values_gap"], expected["gap"])
        assert_close(got["outputs_tied"], expected["tied"])
    metadata = file.session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["labels_same"]) == ["far", "lost", "near"]


def test_graph_of_a_tables_columns(exported):
    columns = {"size": X["left"][:, 0].astype(float), "colour": RNG.choice(["red", "blue"], 60)}
    nodes = {
        "c": Node("colour", [nn.Dense(2, "tanh")]),
        "gap": Node(["c", "size"], [nn.Concat(), nn.Dense()]),
        "same": Node("x", [nn.Dense()]),
    }
    data = nn.Table(columns | Y | {"gap": 100 + 10 * Y["gap"]}, ["same", "gap"])
    predictor = trained(data, nn.Graph(nodes, {"gap": None, "same": None}))
    got = exported(predictor).run(columns | {"colour": columns["colour"].astype(object)})
    assert_close(got["values_gap"], predictor.predict(columns)["gap"])
    assert_close(got["probabilities_same"], predictor.predict_proba(columns)["same"])


def test_graph_with_one_plain_input_and_target_has_the_names_of_an_mlp(exported):
    model = nn.Graph({"y": Node("in", [nn.Dense()])}, {"y": None})
    predictor = trained(nn.Arrays(X["left"], Y["same"]), model)
    exported(predictor).assert_matches(predictor, X["left"])


def test_shared_weights_are_stored_once(exported, tmp_path):
    layers = [nn.Embedding(500, 100, name="words"), nn.Dense(100, name="twice"), nn.Shared("twice")]
    model = nn.MLP([*layers, nn.Shared("words", transposed=True)])
    predictor = trained(nn.Arrays(X["ids"], np.full((60, 2), 499)), model)
    exported(predictor).assert_matches(predictor, X["ids"])
    assert (tmp_path / "model.onnx").stat().st_size < 4 * (500 * 100 + 100 * 100) + 10_000


def test_users_cost_and_metric_are_not_needed(cli, opened):
    class Gaussian(nn.Cost):
        def fprop(self, outputs, targets):
            return outputs[:, 1] + (targets[:, 0] - outputs[:, 0]) ** 2 * np.exp(-outputs[:, 1])

    class Spread(nn.Metric):
        higher_is_better = False

        def __call__(self, truth, predicted, weights):
            return predicted[:, 1].mean()

    model = nn.Graph({"y": Node("x", [nn.Dense(2)])}, {"y": Gaussian()})
    nn.Train(nn.Arrays(X["left"], Y["gap"]), model, 1, metrics=[Spread()]).run("run")
    assert cli("export", "run", "model.onnx").status == 0
    got = opened("model.onnx").run({"x": X["left"]})
    assert_close(got["outputs"], model.predict(X["left"])["y"])


def test_a_decoder_attends_to_an_encoder_and_each_has_its_own_padding(exported):
    def stack(**options):
        return [nn.Embedding(4, 8, padding_id=0), nn.Transformer(2, 2, **options)]

    def ids(steps):
        return {name: RNG.integers(4, size=(60, n)) for name, n in steps.items()}

    nodes = {
        "read": Node("source", stack(positions="learned", max_steps=9)),
        "written": Node("target", stack(causal=True)),
        "next": Node(["written", "read"], [nn.Attention(4, key_value_heads=2), nn.Dense(3)]),
    }
    data = nn.Arrays(ids({"source": 2, "target": 5}), {"next": RNG.normal(size=(60, 5, 3))})
    predictor = trained(data, nn.Graph(nodes, {"next": nn.Huber()}, learning_rule=nn.Adam(0.1)))
    file = exported(predictor)
    for x in ids({"source": 2, "target": 5}), ids({"source": 9, "target": 3}):
        (got,) = file.run(x).values()
        assert_close(got, predictor.predict(x)["next"])
