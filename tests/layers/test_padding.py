"""Padding travels with the batch, and a model takes any number of steps.

A padded row must give what its real steps give alone, and those have no mask to go wrong.
"""

import numpy as np
import pytest

import nnframe as nn
from nnframe.export import save_onnx
from nnframe.gradcheck import check_model
from nnframe.layers.base import copy_of

# Padding comes after, before, between, and nowhere.
IDS = np.array(
    [[3, 1, 4, 1, 0, 0, 0], [0, 0, 5, 2, 6, 5, 3], [5, 0, 8, 7, 0, 7, 0], [2, 7] * 3 + [1]]
)


class Swish(nn.Layer):
    any_length = True

    def fprop(self, x, train):
        return x / (1 + np.exp(-x)) + 1


class Doubled(nn.Layer):
    any_length = True

    def fprop(self, x, train):
        return 2 * x

    def bprop(self, dy):
        return 2 * dy


class Wrapper(nn.Layer):
    """Its children get arrays that it has computed, one of which is padded by another child."""

    any_length = True

    def build(self, shape):
        self.embedding = self.child("embedding", embedding(), shape)
        self.conv = self.child("conv", nn.Conv1D(4, padding="same"), (*shape, 4))
        return (*shape, 4)

    def fprop(self, x, train):
        return self.conv.fprop(self.embedding.fprop(x, train) + 1, train) * 3


class Siamese(nn.Layer):
    any_length = True
    shift = 0

    def build(self, shapes):
        self.pool = self.child("pool", [nn.Conv1D(3, padding="same"), pool()], shapes[0])
        return (3,)

    def fprop(self, x, train):
        a, b = (self.pool.fprop(each + self.shift if self.shift else each, train) for each in x)
        return a * b


def embedding(**options):
    return nn.Embedding(9, 4, padding_id=0, **options)


def pool():
    return nn.GlobalAveragePool(masked=True)


def built(model, shape=7, dtype="float64"):
    """With no bias of zero, which would hide a lost mask."""
    model, rng = copy_of(model), np.random.default_rng(0)
    model.initialize(nn.CPU(dtype=dtype), shape)
    for parameter in model.parameters():
        parameter.value = rng.normal(0, 0.5, parameter.shape)
    return model


def alone(row):
    return row[row != 0][None]


BUILT_IN = {
    "biases": [nn.Dense(5, "relu"), nn.LayerNorm(), nn.Scale(), nn.Activation(), nn.Dropout(0)],
    "residual": [nn.Residual([nn.Conv1D(4, padding="causal")]), nn.Conv1D(3, 2, padding="same")],
    "parallel": [nn.Parallel([[nn.Conv1D(2, padding=1), nn.Dense(2)], [], nn.Conv1D(2, 1)])],
    "shared": [nn.Conv1D(4, padding="same", name="conv"), nn.Shared("conv")],
    "valid": [nn.Dense(3), nn.Conv1D(3, 2, dilation=2), nn.Conv1D(3, 2)],
    "strides": [nn.Dense(3), nn.Conv1D(3, 4, stride=2, padding="same"), nn.Conv1D(3, padding=2)],
    "causal stride": [nn.Conv1D(3, stride=3, padding="causal")],
    "bidirectional": [nn.Dense(3), nn.Bidirectional(nn.LSTM(3, sequence=True))],
}
MODELS = {
    **{name: [embedding(), *layers, pool()] for name, layers in BUILT_IN.items()},
    "mean alone": [embedding(), pool()],
    "last states": [embedding(), nn.Dense(3), nn.Bidirectional(nn.GRU(3))],
    "own layers": [embedding(), Swish(), Doubled(), pool()],
    "own container": [Wrapper(), pool()],
}


@pytest.mark.parametrize("name", MODELS)
def test_padding_changes_neither_outputs_nor_gradients(name):
    model = built(nn.MLP(MODELS[name]))
    for row, y in zip(IDS, model.predict(IDS), strict=True):
        np.testing.assert_allclose(y, model.predict(alone(row))[0], atol=1e-12)

    def gradients(ids):
        pairs = model.compute_gradients(ids)
        return [g if isinstance(g, np.ndarray) else g.to_dense(len(p.value)) for g, p in pairs]

    for whole, *rows in zip(gradients(IDS), *(gradients(alone(row)) for row in IDS), strict=True):
        np.testing.assert_allclose(whole, sum(rows), atol=1e-10)


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_check_passes_on_a_padded_batch(name):
    model = built(nn.MLP([*MODELS[name], nn.Dense(2)], nn.CrossEntropy()), dtype="float32")
    report = check_model(model, IDS, np.array([0, 1, 1, 0]))
    assert report.passed, report


@pytest.mark.parametrize(
    "layer", [pool(), nn.Conv1D(2, masked=True), nn.Bidirectional(nn.RNN(2, masked=True))]
)
def test_the_gradient_check_passes_where_zeros_are_padding(layer):
    model = built(nn.MLP([nn.Dense(3, use_bias=False), layer]), (7, 1), "float32")
    report = check_model(model, IDS[..., None] / 4)
    assert report.passed, report
    with pytest.raises(nn.NNFrameError, match=r"built for, \(7, 1\), got \(5, 1\)"):
        check_model(model, IDS[:, :5, None] / 4)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_tape_a_saved_model_and_onnx_follow_each_batchs_padding(name, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    exact, model = (built(nn.MLP(MODELS[name]), dtype=dtype) for dtype in ("float64", "float32"))
    model.save(tmp_path / "model.safetensors")
    save_onnx(predictor := nn.load(tmp_path / "model.safetensors"), tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    assert session.get_inputs()[0].shape == ["rows", "x_steps"]
    for ids in IDS, IDS[::-1], np.roll(IDS, 2), np.pad(IDS, [(0, 0), (3, 2)]), IDS[:, :5], IDS * 0:
        for y in model.predict(ids), predictor.predict(ids), session.run(None, {"x": ids})[0]:
            np.testing.assert_allclose(y, exact.predict(ids), atol=1e-5)


def test_training_on_the_tape_gives_what_numpy_does_without_one():
    rng = np.random.default_rng(0)
    x = rng.integers(1, 9, (40, 7)) * (np.arange(7) < rng.integers(1, 8, (40, 1)))
    layers = [embedding(), *BUILT_IN["strides"], *BUILT_IN["bidirectional"], pool(), nn.Dense(2)]

    def trained(kernels):
        train = nn.Train(
            nn.Arrays(x, x[:, 0] % 2),
            copy_of(nn.MLP(layers, learning_rule=nn.SGD(0.5))),
            backend=nn.CPU(kernels=kernels, batch_size=8),
            epochs=2,
        )
        return train.run().predictor.predict_proba(x)

    np.testing.assert_allclose(trained("auto"), trained("numpy"), atol=1e-5)


def pair_of_sequences(*join):
    nodes = {
        "first": nn.Node("a", [embedding(name="words"), nn.Dense(4)]),
        "second": nn.Node("b", [nn.Shared("words"), nn.Dense(4)]),
        "pooled": nn.Node("first", [pool()]),
        "tags": nn.Node("second", [nn.Conv1D(2, padding="same")]),
        "joined": nn.Node(["first", "second"], list(join)),
    }
    costs = {"pooled": None, "tags": nn.CrossEntropy(), "joined": None}
    return built(nn.Graph(nodes, costs), {"a": 7, "b": 7})


def test_each_sequence_of_a_graph_has_its_own_padding_and_length():
    model = pair_of_sequences(Siamese())
    outputs = model.predict({"a": IDS, "b": IDS[::-1]})
    for i, (a, b) in enumerate(zip(IDS, IDS[::-1], strict=True)):
        own = model.predict({"a": alone(a), "b": alone(b)})
        np.testing.assert_allclose(outputs["pooled"][i], own["pooled"][0])
        np.testing.assert_allclose(outputs["joined"][i], own["joined"][0])
        np.testing.assert_allclose(outputs["tags"][i, b != 0], own["tags"][0])
    padded = {"a": IDS[:1], "b": IDS[:1]}, [[1, 0, 1, 1, -1, -1, -1]]
    short = {"a": IDS[:1, :5], "b": IDS[:1, :4]}, [[1, 0, 1, 1]]
    assert copy_of(model, True).minimize(*short) == pytest.approx(model.minimize(*padded))


def test_a_step_of_joined_sequences_is_real_if_it_is_in_either(tmp_path):
    model, a, b = pair_of_sequences(nn.Add(), pool()), IDS[[0, 2]], IDS[[2, 0]]
    steps = pair_of_sequences(nn.Add()).predict({"a": a, "b": b})["joined"]
    expected = steps[:, [0, 1, 2, 3, 5]].mean(axis=1)
    np.testing.assert_allclose(model.predict({"a": a, "b": b})["joined"], expected)
    with pytest.raises(nn.NNFrameError, match=r"\(Add\) cannot join .* \(7, 4\) and \(5, 4\)"):
        model.predict({"a": a, "b": b[:, :5]})

    model.save(tmp_path / "model.safetensors")
    predictor, shorter = nn.load(tmp_path / "model.safetensors"), {"a": a[:, 1:], "b": b[:, 1:]}
    assert predictor.predict(shorter)["tags"].shape == (2, 6)
    ensemble = nn.Predictor(2 * predictor.models, predictor.encoder, predictor.target)
    session = pytest.importorskip("onnxruntime").InferenceSession
    save_onnx(ensemble, tmp_path / "model.onnx")
    (joined,) = session(tmp_path / "model.onnx").run(["values_joined"], shorter)
    np.testing.assert_allclose(joined, ensemble.predict(shorter)["joined"], atol=1e-5)


def test_padding_that_cannot_be_followed_is_refused_where_it_is_needed():
    class Halved(nn.Layer):
        def fprop(self, x, train):
            return x[:, ::2]

    built(nn.MLP([embedding(), Halved(), nn.Dense(2)])).predict(IDS)
    with pytest.raises(nn.NNFrameError, match=r"layers.1 \(Halved\) changes the number of steps"):
        built(nn.MLP([embedding(), Halved(), nn.Dense(2), nn.Conv1D(2)])).predict(IDS)
    siamese = Siamese()
    siamese.shift = 1
    with pytest.raises(nn.NNFrameError, match="several padded sequences of this length"):
        pair_of_sequences(siamese).predict({"a": IDS, "b": IDS})


def test_steps_of_zeros_are_padding_only_for_a_masked_layer_with_no_padding_id():
    x = np.array([[[2.0], [0], [4]]])
    assert built(nn.MLP([nn.GlobalAveragePool()]), (3, 1)).predict(x) == 2
    assert built(nn.MLP([pool()]), (3, 1)).predict(x) == 3
    model = built(nn.MLP([nn.Embedding(3, 1, padding_id=0), pool()]), 3)
    model.layers[0].weights.value = [[9], [0], [4]]
    assert model.predict([[1, 2, 0]]) == 2


def test_a_recurrent_layer_alone_reads_padding_unless_it_is_zeros_and_the_layer_is_masked():
    model = built(nn.MLP([embedding(), nn.Dense(3), nn.LSTM(2, masked=True)]))
    with pytest.warns(UserWarning, match=r"layers.2 \(LSTM\) counts padding"):
        y = model.predict(IDS)
    np.testing.assert_array_equal(y, model[2:].predict(model[:2].predict(IDS)))


@pytest.mark.parametrize(
    "layers, who",
    [
        ([nn.GRU(1)], "GRU"),
        ([nn.Dense(1), nn.GlobalAveragePool()], "GlobalAveragePool"),
        ([nn.Dense(1), nn.BatchNorm(), pool()], "BatchNorm"),
        ([nn.Dense(1)], "MeanSquaredError"),
    ],
)
@pytest.mark.parametrize("graph", [False, True])
def test_what_counts_padding_says_so(layers, who, graph):
    layers, cost = [embedding(), *layers], nn.MeanSquaredError()
    model = nn.Graph({"y": nn.Node("x", layers)}, {"y": cost}) if graph else nn.MLP(layers, cost)
    model = built(model, {"x": 7} if graph else 7)
    y = np.zeros((4, 7, 1) if who == "MeanSquaredError" else (4, 1))
    with pytest.warns(UserWarning, match=rf"{who}\)? counts padding"):
        model.compute_gradients({"x": IDS} if graph else IDS, y)


@pytest.mark.filterwarnings("error")
def test_masked_recurrent_layers_after_an_embedding_get_no_warning():
    layers = [embedding(), nn.LSTM(3, sequence=True, masked=True), nn.GRU(2, masked=True)]
    model = built(nn.MLP(layers))
    np.testing.assert_allclose(model.predict(IDS)[:1], model.predict(alone(IDS[0])))


def test_a_layer_that_fixes_the_length_is_named():
    class Own(nn.Dense):
        def fprop(self, x, train):
            return super().fprop(x, train)

    with pytest.raises(nn.NNFrameError, match=r"layers.1 \(Flatten\) takes only .* \(7, 4\), got"):
        built(nn.MLP([embedding(), nn.Flatten()])).predict(IDS[:, :5])
    with pytest.raises(nn.NNFrameError, match=r"layers.1 \(Own\) .* set any_length = True"):
        built(nn.MLP([embedding(), Own(2)])).predict(IDS[:, :5])
    with pytest.raises(nn.NNFrameError, match=r"layers.1 \(Conv1D\) has patches that span 3"):
        built(nn.MLP([embedding(), nn.Conv1D(2)])).predict(IDS[:, :2])
    with pytest.raises(nn.NNFrameError, match=r"takes numbers of shape \(rows, 7\), got int64"):
        built(nn.MLP([nn.Dense(2)])).predict(IDS[:, :5])


def test_onnx_has_a_fixed_length_only_where_a_layer_on_the_way_fixes_it(tmp_path):
    session = pytest.importorskip("onnxruntime").InferenceSession
    nodes = {
        "free": nn.Node("a", [embedding(), pool(), nn.Reshape([2, 2]), nn.Flatten()]),
        "fixed": nn.Node("b", [embedding(), nn.Flatten()]),
        "y": nn.Node(["free", "fixed"], [nn.Concat()]),
    }
    built(nn.Graph(nodes, {"y": None}), {"a": 7, "b": 7}).save(tmp_path / "model.safetensors")
    save_onnx(nn.load(tmp_path / "model.safetensors"), tmp_path / "model.onnx")
    shapes = [each.shape for each in session(tmp_path / "model.onnx").get_inputs()]
    assert shapes == [["rows", "a_steps"], ["rows", 7]]


def test_images_of_another_size_give_what_a_model_built_for_them_does():
    layers = [
        nn.Conv2D(3, stride=2, padding="same"),
        nn.MaxPool2D(3, stride=2, padding="same"),
        nn.ConvTranspose2D(2, stride=2),
        nn.AveragePool2D(),
    ]
    x = np.random.default_rng(0).normal(size=(2000, 9, 14, 2))
    expected = built(nn.MLP(layers), (9, 14, 2), "float32").predict(x)
    np.testing.assert_array_equal(built(nn.MLP(layers), (8, 7, 2), "float32").predict(x), expected)
