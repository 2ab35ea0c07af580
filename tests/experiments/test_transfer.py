import logging
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn

X = np.random.default_rng(0).normal(size=(60, 4))


def train(layers, rate=0.0, **options):
    model = nn.MLP(layers, learning_rule=nn.SGD(rate))
    return nn.Train(nn.Arrays(X, X), model, 1, **options).run().predictor.models[0]


def sources(model, saved):
    """For each layer that has weights, the place of the saved layer that has the same."""

    def places(of):
        weights = {i: getattr(layer, "weights", None) for i, layer in enumerate(of.layers)}
        return {p.value.tobytes(): i for i, p in weights.items() if p}

    return [places(saved).get(weights) for weights in places(model)]


def dense(*names):
    return [nn.Dense(4, name=name) for name in names]


@pytest.mark.parametrize(
    "layers, expected",
    [
        (lambda: [nn.Dropout(), *dense(None, None, None)], [0, 1, 2]),
        (lambda: [nn.Scale(), *dense(None, None, None)], [None, 0, 1, 2]),
        (lambda: dense("c", None, "a"), [2, 1, 0]),
        (lambda: dense("c", "c", "new"), [0, 1, 2]),
        (lambda: dense(None, None, None, None), [0, 1, 2, None]),
    ],
)
def test_layers_are_matched_by_a_unique_name_and_then_in_order(layers, expected, tmp_path):
    saved = train(dense("a", "b", "c"), 0.01, out=tmp_path)
    assert sources(train(layers(), init_from=tmp_path), saved) == expected


def test_the_log_lists_what_was_taken_and_left(tmp_path, caplog):
    train(dense("a", "b", "c"), out=tmp_path)
    with caplog.at_level(logging.INFO, "nnframe"):
        train([*dense("b"), nn.LayerNorm()], init_from=tmp_path)
    assert "gives layers.0 from layers.1." in caplog.text
    assert "nothing that fits layers.1.gain, layers.1.bias" in caplog.text
    assert "leaves out the saved layers.0, layers.2." in caplog.text


@pytest.mark.parametrize("with_model", [True, False])
def test_a_model_with_a_users_layer_needs_no_class_handed_in(cli, root, with_model):
    file = root / "experiments/own_layer.yaml"
    assert cli("run", file, "epochs=1", "--out", "first").status == 0
    if not with_model:
        table = f"{{type: Table, path: {root / 'datasets/penguins.csv'}, target: species}}"
        (file := Path("bare.yaml")).write_text(f"dataset: {table}")
    done = cli("run", file, "epochs=1", "init_from=first", "--out", "second")
    assert done.status == 0 and "gives layers.0, layers.1, layers.2." in done.err


def test_a_graph_takes_each_nodes_own_weights_in_whatever_order_they_are_written(tmp_path):
    data = nn.Arrays(X, X, seed=0)

    def run(names, rate, **options):
        nodes = {name: nn.Node("x", dense(None)) for name in names}
        nodes["y"] = nn.Node(sorted(names), [nn.Add()])
        model = nn.Graph(nodes, {"y": None}, learning_rule=nn.SGD(rate))
        return nn.Train(data, model, 1, **options).run().predictor.models[0].state_dict()

    saved = run(["a", "b"], 0.01, out=tmp_path)
    taken = run(["b", "c"], 0, init_from=tmp_path, seed=1)
    a, b, c = (f"nodes.{name}.layers.0.weights" for name in "abc")
    assert np.array_equal(taken[b], saved[b]) and not np.array_equal(taken[c], saved[a])


def test_a_graph_takes_an_mlps_weights_in_the_order_of_its_nodes(tmp_path):
    saved = train(dense(None, None), 0.01, out=tmp_path)
    nodes = {"trunk": nn.Node("x", dense(None)), "head": nn.Node("trunk", dense(None))}
    model = nn.Graph(nodes, {"head": None}, learning_rule=nn.SGD(0))
    result = nn.Train(nn.Arrays(X, X), model, 1, init_from=tmp_path).run()
    np.testing.assert_allclose(result.predictor.predict(X), saved.predict(X), atol=1e-6)


@pytest.mark.parametrize("first, then", [(1, 3), (3, 4), (3, 1)])
def test_members_that_start_from_other_folds_are_warned_of(first, then, tmp_path):
    train(dense(None), ensemble=first, out=tmp_path)
    with pytest.warns(UserWarning, match="trained on rows that this run scores"):
        train(dense(None), ensemble=then, init_from=tmp_path)


def test_an_ensemble_of_a_trained_model_is_warned_of():
    experiment = nn.Train(nn.Arrays(X, X), nn.MLP(dense(None)), 1, ensemble=3)
    experiment.run()
    with pytest.warns(UserWarning, match="already trained"):
        experiment.run()


@pytest.mark.parametrize("depth", [1, 3])
def test_a_transformer_of_another_depth_shifts_no_other_layer(depth, tmp_path):
    def layers(depth):
        return [nn.Reshape([2, 2]), nn.Transformer(depth, 1), nn.Flatten(), nn.Dense(4)]

    saved = train(layers(2), 0.1, out=tmp_path, gradient_check=False).state_dict()
    taken = train(layers(depth), init_from=tmp_path, gradient_check=False).state_dict()
    for name in saved.keys() & taken.keys():
        np.testing.assert_array_equal(taken[name], saved[name])
