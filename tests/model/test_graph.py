from dataclasses import dataclass

import numpy as np
import pytest

import nnframe as nn
from nnframe import Node
from nnframe.gradcheck import check_model

RNG = np.random.default_rng(0)
X = {"left": RNG.normal(size=(6, 4)), "right": RNG.normal(size=(6, 4))}
Y = {"same": RNG.integers(2, size=6), "gap": RNG.normal(size=6)}


def siamese(**options):
    tower = nn.Sequential([nn.Dense(5, "tanh"), nn.Dense(3)], name="tower")
    nodes = {
        "same": Node("both", [nn.Dense()]),
        "b": Node("right", [nn.Shared("tower")]),
        "a": Node("left", [tower]),
        "product": Node(["a", "b"], [nn.Multiply()]),
        "sum": Node(["a", "b", "product"], [nn.Add()]),
        "both": Node(["sum", "a"], [nn.Concat(), nn.Dense(4, "tanh")]),
        "gap": Node("both", [nn.Dense()]),
    }
    costs = {"same": nn.CrossEntropy(), "gap": nn.Huber()}
    return nn.Graph(nodes, costs, {"gap": 0.5}, **options)


def built(model, dtype="float64", shape=None, nout=None):
    shape = shape or {"left": 4, "right": 4}
    model.initialize(nn.CPU(dtype=dtype), shape, nout or {"same": 2, "gap": 1})
    return model


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 2e-6)])
def test_siamese_graph_matches_pytorch(dtype, tolerance):
    torch = pytest.importorskip("torch")
    model = built(siamese(), dtype)
    w = {
        k: torch.tensor(v.astype(float), requires_grad=True) for k, v in model.state_dict().items()
    }
    x = {name: torch.tensor(value, requires_grad=True) for name, value in X.items()}

    def dense(path, x):
        return x @ w[f"nodes.{path}.weights"] + w[f"nodes.{path}.bias"]

    a, b = (
        dense("a.layers.0.layers.1", dense("a.layers.0.layers.0", x[side]).tanh()) for side in x
    )
    both = dense("both.layers.1", torch.cat([a + b + a * b, a], 1)).tanh()
    same, gap = dense("same.layers.0", both), dense("gap.layers.0", both)
    cost = torch.nn.functional.cross_entropy(same, torch.tensor(Y["same"]))
    cost = cost + 0.5 * torch.nn.functional.huber_loss(gap[:, 0], torch.tensor(Y["gap"]))
    cost.backward()

    for gradient, parameter in model.compute_gradients(X, Y):
        np.testing.assert_allclose(gradient, w[parameter.name].grad, atol=tolerance)
    for name in X:
        np.testing.assert_allclose(model.input_grad[name], x[name].grad, atol=tolerance)
    np.testing.assert_allclose(model.predict(X)["same"], same.detach(), atol=tolerance)
    assert model.output_shape == {"same": (2,), "gap": (1,)}
    assert model.minimize(X, Y) == pytest.approx(cost.item(), abs=tolerance)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_tied_embedding_matches_pytorch(dtype):
    torch = pytest.importorskip("torch")
    layers = [nn.Embedding(7, 4, name="words"), nn.Dense(4), nn.Shared("words", transposed=True)]
    model = built(nn.MLP(layers, nn.CrossEntropy()), dtype, 3, 7)
    ids, labels = RNG.integers(7, size=(2, 5, 3))
    table, w, b = (torch.tensor(p.value, requires_grad=True) for p in model.parameters())
    logits = (table[torch.tensor(ids)] @ w + b) @ table.T
    torch.nn.functional.cross_entropy(logits.flatten(0, 1), torch.tensor(labels).ravel()).backward()
    for (ours, _), theirs in zip(model.compute_gradients(ids, labels), (table, w, b), strict=True):
        np.testing.assert_allclose(ours, theirs.grad, atol=1e-6)
    assert check_model(model, ids, labels).passed


def shared_tables():
    table = nn.ColumnEmbedding([0], [3], name="codes")
    nodes = {
        "a": Node("left", [table]),
        "b": Node("right", [nn.Shared("codes")]),
        "c": Node("ids", [nn.Embedding(9, 2, name="words"), nn.Flatten()]),
        "d": Node("ids", [nn.Shared("words"), nn.Shared("words", transposed=True), nn.Flatten()]),
        "same": Node(["a", "b", "c", "d"], [nn.Concat(), nn.Dropout(0.2), nn.Dense()]),
        "gap": Node("a", [nn.Dense()]),
    }
    return nn.Graph(nodes, {"same": None, "gap": None})


@pytest.mark.filterwarnings("ignore:No node reads")
@pytest.mark.parametrize("make", [siamese, shared_tables])
def test_tape_gives_the_bytes_of_python(make, monkeypatch):
    if nn.CPU().kernels_used != "native":
        pytest.skip("Only the native kernels have a tape.")
    x = {name: RNG.normal(size=(100, 4)) for name in X} | {"ids": RNG.integers(9, size=(100, 2))}
    data = nn.Arrays(x, {"same": RNG.integers(2, size=100), "gap": RNG.normal(size=100)})

    class Taped(nn.Callback):
        def on_end(self, run):
            self.taped = run.members[0].tape is not None

    replayed, plain, watcher = make(), make(), Taped()
    nn.Train(data, replayed, 2, batch_size=16, callbacks=[watcher]).run()
    assert watcher.taped
    monkeypatch.setattr("nnframe.experiments.training.step.fits_on_tape", lambda member: False)
    monkeypatch.setattr("nnframe.experiments.training.step.Replay", lambda function, *_: function)
    nn.Train(data, plain, 2, batch_size=16).run()
    for name, weights in plain.state_dict().items():
        assert np.array_equal(weights, replayed.state_dict()[name]), name


class Distance(nn.Layer):
    def fprop(self, x, train):
        return ((x[0] - x[1]) ** 2).sum(axis=1, keepdims=True)


@dataclass
class DistanceByHand(nn.Layer):
    sign: int = -1

    def build(self, shape):
        return (1,)

    def fprop(self, x, train):
        self.gap = x[0] - x[1]
        return (self.gap**2).sum(axis=1, keepdims=True)

    def bprop(self, dy):
        return 2 * self.gap * dy, self.sign * 2 * self.gap * dy


def with_join(layer):
    nodes = {"a": Node("left", [nn.Dense(3)]), "b": Node("right", [nn.Dense(3)])}
    return nn.Graph(nodes | {"gap": Node(["a", "b"], [layer])}, {"gap": nn.Huber()})


def test_derived_and_handwritten_layers_with_two_inputs_agree():
    found = [
        built(with_join(join)).compute_gradients(X, Y["gap"])
        for join in (Distance(), DistanceByHand())
    ]
    for (derived, _), (by_hand, _) in zip(*found, strict=True):
        np.testing.assert_allclose(derived, by_hand)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_check_passes_right_graphs_and_names_the_node_and_the_layer(dtype):
    for model in siamese(), with_join(Distance()), with_join(DistanceByHand()):
        targets = {name: Y[name] for name in model.costs}
        report = check_model(built(model, dtype), X, targets)
        assert {row.verdict for row in report.rows} <= {"passed", "skipped"}
    (finding,) = check_model(built(with_join(DistanceByHand(1)), dtype), X, Y["gap"]).findings
    assert finding.message.startswith("nodes.gap.layers.0 (DistanceByHand): ")


@pytest.mark.parametrize("method", ["default", "sampled", "full", "layerwise"])
def test_every_method_checks_a_graph_without_a_dataset(method):
    assert nn.GradientChecker(model=siamese(), method=method).run().passed
    assert not nn.GradientChecker(model=with_join(DistanceByHand(1)), method=method).run().passed


def test_layer_may_take_ids_beside_numbers():
    class Pick(nn.Layer):
        def fprop(self, x, train):
            values, ids = x
            return np.take_along_axis(values, ids, axis=1)

    nodes = {"a": Node("left", [nn.Dense(3)]), "gap": Node(["a", "ids"], [Pick()])}
    model = built(nn.Graph(nodes, {"gap": nn.Huber()}), shape={"left": 4, "ids": 1})
    report = check_model(model, X | {"ids": RNG.integers(3, size=(6, 1))}, Y["gap"])
    assert [row.verdict for row in report.rows if row.type == "Pick"] == ["passed"]


DENSE = [nn.Dense(2)]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"out": Node("a"), "a": Node(["left", "out"])}, "nodes.(a|out): is in a circle: .* -> "),
        ({"out": Node("lft", DENSE)}, "nodes.out.inputs: 'lft' is neither .* Did you mean 'left'"),
        ({"out": Node("left"), "spare": Node("left")}, "nodes.spare: is not used"),
        (
            {"out": Node("towr"), "tower": Node("left")},
            "nodes.tower: is not used.* Is 'towr' a mis",
        ),
        ({"output": Node("left")}, "costs: there is no node named 'out'. Did you mean 'output'"),
        ({"out": Node(["left", "right"], DENSE)}, "nodes.out.layers.0: Dense takes one input"),
        ({"out": Node(["left", "right"])}, "nodes.out.layers: .*no layer to join its 2 inputs"),
        ({"out": Node("left", [nn.Add()])}, "nodes.out.layers.0: Add needs several inputs"),
        (
            {"a": Node("left", DENSE), "out": Node(["a", "right"], [nn.Add()])},
            r"nodes.out.layers.0: Add needs inputs of one shape, got \(2,\), \(4,\)",
        ),
        (
            {"a": Node("left", DENSE), "out": Node(["a", "right"], [Distance()])},
            r"nodes.out.layers.0: Distance fails on samples of shapes \(2,\) and \(4,\)",
        ),
        (
            {"out": Node("left", [nn.Dense(2, name="one"), nn.Shared("one")])},
            r"nodes.out.layers.1: Shared needs samples of shape \(4,\) for nodes.out.layers.0",
        ),
        (
            {"out": Node("left", [nn.Dense(4, name="one"), nn.Shared("on")])},
            "no layer named 'on' before it. Did you mean 'one'",
        ),
        (
            {"out": Node("left", [nn.Dense(4, name="a"), nn.Shared("a"), nn.Dense(4, name="a")])},
            "nodes.out.layers.0 and nodes.out.layers.2 have that name",
        ),
    ],
)
def test_bad_graph_gets_one_message_that_names_the_node(nodes, message):
    with pytest.raises(nn.NNFrameError, match=message):
        built(nn.Graph(nodes, {"out": None}))


def test_shared_layer_refuses_the_settings_of_its_source():
    with pytest.raises(nn.NNFrameError, match="trainable: .* Set it on 'tower'"):
        nn.Shared("tower", trainable=False)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X["left"], Y, r"takes a dict of the inputs \['right', 'left'\]"),
        (X | {"left": X["left"][:, :2]}, Y, r"The input 'left' takes numbers of shape \(rows, 4\)"),
        (X | {"left": X["left"][:2]}, Y, "the same number of rows"),
        (X, Y["gap"], "The targets must be a dict"),
        (X, {"same": Y["same"]}, "costs.gap: .* Huber needs them"),
        (X, Y | {"gaps": Y["gap"]}, "No output with a cost is named 'gaps'. Did you mean 'gap'"),
    ],
)
def test_bad_batch_gets_one_message(x, y, message):
    with pytest.raises(nn.NNFrameError, match=message):
        built(siamese()).minimize(x, y)


def test_graph_is_a_value(tmp_path):
    model = built(siamese(learning_rule=nn.SGD(0.1)), "float32")
    model.minimize(X, Y)
    before = model.predict(X)
    model.save(tmp_path / "m.safetensors")
    other = built(nn.Graph(model.nodes, dict(model.costs)), "float32")
    other.minimize(X, Y)
    other.load_state_dict(model.state_dict())
    for each in model, other, nn.load(tmp_path / "m.safetensors").models[0]:
        assert np.array_equal(each.predict(X)["gap"], before["gap"])
    assert nn.Graph.from_config(model.get_config()).get_config() == model.get_config()


def test_large_batch_is_predicted_like_its_rows():
    model, x = built(siamese()), {name: RNG.normal(size=(2500, 4)) for name in X}
    last = model.predict({name: x[name][-1:] for name in x})
    np.testing.assert_allclose(model.predict(x)["same"][-1:], last["same"])
