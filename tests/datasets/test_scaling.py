"""`target_transform` and `standardize`."""

import warnings

import numpy as np
import pytest

import nnframe as nn
from nnframe.export import save_onnx

QUICK = {"batch_size": 32, "gradient_check": False}


def line(rate=0.05):
    return nn.MLP([nn.Dense()], learning_rule=nn.Adam(nn.CosineDecay(rate)))


def lognormal(rows=500, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, rows))
    return {"x": x, "y": np.exp(5 + x + noise / 2)}


def in_onnx(predictor, path, inputs):
    runtime = pytest.importorskip("onnxruntime")
    save_onnx(predictor, path / "model.onnx")
    return runtime.InferenceSession(path / "model.onnx").run(None, inputs)[0]


@pytest.mark.parametrize("refit", [False, True])
def test_log_predicts_the_median_and_scores_in_the_targets_units(refit, tmp_path):
    rows, test = lognormal(), lognormal(100, 1)
    data = nn.Arrays(rows["x"], rows["y"], target_transform="log", standardize=True)
    result = nn.Train(data, line(), 10, refit=refit, **QUICK).run(tmp_path)
    x, predictor = test["x"][:, None], nn.load(tmp_path)
    assert predictor.predict(x) == pytest.approx(np.exp(5 + test["x"]), rel=0.15)
    exported = in_onnx(predictor, tmp_path, {"x": x})
    assert exported == pytest.approx(predictor.predict(x), rel=1e-4)
    if not refit:
        held = data.data.rows["validation"]
        errors = predictor.predict(rows["x"][held, None]) - rows["y"][held]
        assert result.metrics["validation"]["mae"] == pytest.approx(abs(errors).mean(), 1e-4)


def test_a_tables_test_rows_are_scored_in_their_units():
    test = lognormal(100, 1)
    data = nn.Table(lognormal(), "y", test_path=test, target_transform="log")
    result = nn.Train(data, line(), 5, **QUICK).run()
    errors = result.predictor.predict(test) - test["y"]
    assert result.metrics["test"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), 1e-4)
    assert result.predictor.predict({"x": [-1e6]}) > 0


def test_only_a_skewed_target_without_the_transform_gets_the_hint():
    rows = lognormal()
    for data in nn.Table(rows, "y"), nn.Arrays(rows["x"], rows["y"]):
        with pytest.warns(UserWarning, match="is skewed.*dataset.target_transform=log"):
            data.load()
    with warnings.catch_warnings(action="error"):
        nn.Table(rows, "y", target_transform="log").load()
        nn.Table(rows | {"y": np.log(rows["y"])}, "y").load()


def test_log_refuses_what_has_no_logarithm(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,y,z\n1,2.5,a\n2,0,b\n3,-1,a\n4,7,b\n")
    good = {"x": [1, 2, 3, 4], "y": [1.5, 2, 3, 4]}
    for data, message in [
        (nn.Table(path, "y", target_transform="log"), "t.csv:3: the target 'y' is 0, .* 2 of 4"),
        (
            nn.Table(good, "y", test_path=path, target_transform="log"),
            "t.csv, row 1: a target is 0",
        ),
        (nn.Table(path, "z", target_transform="log"), "target_transform: is for a target that"),
        (nn.Arrays([1, 2], [3, -4], target_transform="log"), "row 1: the target is -4"),
    ]:
        with pytest.raises(nn.NNFrameError, match=message):
            data.load()


def wild(rows=300):
    z = np.random.default_rng(0).normal(size=(rows, 3))
    return z * [1e-4, 1e3, 0] + [1e3, 5e4, 0.1], 1e5 + 1e3 * (z[:, 0] - z[:, 1])


def test_standardize_goes_by_the_training_rows_and_stays_in_the_model(tmp_path):
    x, y = wild()
    data = nn.Arrays(x, y, standardize=True)
    assert nn.Train(data, line(), 20, **QUICK).run(tmp_path).metrics["validation"]["r2"] > 0.999
    train = data.data.rows["train"]
    assert data.data.x[train].mean(axis=0) == pytest.approx([0, 0, 0], abs=1e-6)
    assert data.data.x[train].std(axis=0) == pytest.approx([1, 1, 0], abs=1e-6)
    predictor = nn.load(tmp_path)
    assert predictor.predict(x) == pytest.approx(y, abs=100)
    exported = in_onnx(predictor, tmp_path, {"x": x})
    assert exported == pytest.approx(predictor.predict(x), abs=0.1)
    with pytest.raises(nn.NNFrameError, match="takes 3 numbers along the last axis"):
        predictor.predict(x[:, :1])


def test_standardize_takes_inputs_and_targets_by_name(tmp_path):
    x, y = wild()
    inputs = {"p": x[:, :1], "q": x[:, 1:]}
    nodes = {name: nn.Node(["p", "q"], [nn.Concat(), nn.Dense()]) for name in ("y", "high")}
    model = nn.Graph(nodes, dict.fromkeys(nodes), learning_rule=nn.Adam(0.05))
    data = nn.Arrays(inputs, {"y": y, "high": y > 1e5}, standardize=True)
    result = nn.Train(data, model, 20, **QUICK).run()
    assert result.predictor.predict(inputs)["y"] == pytest.approx(y, abs=100)
    assert in_onnx(result.predictor, tmp_path, inputs) == pytest.approx(y, abs=100)


def test_init_from_keeps_the_saved_scales_and_refuses_other_settings(tmp_path):
    x, y = wild()
    first = nn.Train(nn.Arrays(x, y, standardize=True), line(), 1, **QUICK).run(tmp_path).predictor

    def again(**settings):
        data = nn.Arrays(x[:50] * 2, y[:50] * 2, **settings)
        return nn.Train(data, line(1e-30), 1, init_from=tmp_path, **QUICK).run().predictor

    assert np.array_equal(again(standardize=True).predict(x), first.predict(x))
    with pytest.raises(nn.NNFrameError, match="dataset.standardize: must be true"):
        again()
    with pytest.raises(nn.NNFrameError, match="dataset.target_transform: must be null"):
        again(standardize=True, target_transform="log")


def test_ids_are_never_standardised():
    data = nn.Arrays(np.arange(40).reshape(20, 2) % 5, np.arange(20) % 2, standardize=True)
    with pytest.raises(nn.NNFrameError, match="dataset.standardize: would change the model's ids"):
        nn.Train(data, nn.MLP([nn.Embedding(5, 2), nn.Flatten(), nn.Dense()])).run()


def test_a_refit_does_not_standardise_a_logarithm_that_was_not():
    y = np.exp(np.linspace(5, 6, 20))
    arrays = nn.Arrays(np.eye(20), y, target_transform="log")
    arrays.load()
    assert arrays.data.for_refit(rescale=True).y[:, 0] == pytest.approx(np.log(y))
