"""The report, bad input, and that a check changes nothing."""

import json
import pickle
import random
import tracemalloc

import numpy as np
import pytest

import nnframe as nn
from nnframe.gradcheck import check_model
from nnframe.gradcheck.methods import Method
from tests.gradcheck.cases import layers as own
from tests.gradcheck.cases.case import Case, among

pytestmark = pytest.mark.filterwarnings("ignore:.*when train is false")

NOWHERE_SMOOTH = own.Pointwise(lambda x: np.sin(1e12 * x), np.zeros_like)


def busy():
    """A model with every kind of state, between an fprop and its bprop."""
    layers = [nn.Dense(4), nn.BatchNorm(), nn.Dropout(), own.GlobalDrop(), own.RunningScale()]
    model, x, y = Case([*layers, nn.Dense(3)]).make(0)
    model.minimize(x, y)
    model.fprop(x, train=True)
    return model, x, y


def everything(model):
    return pickle.dumps((model, np.random.get_state(), random.getstate(), np.geterr()))


@pytest.mark.parametrize("method", ["default", "sampled", "full", "layerwise"])
def test_a_check_changes_nothing(method):
    model, x, y = busy()
    before = everything(model)
    assert Method(method=method).check(model, x, y, 0).passed
    assert everything(model) == before


@pytest.mark.parametrize("method", ["default", "sampled", "full", "layerwise"])
def test_an_interrupted_check_changes_nothing(method, monkeypatch):
    model, x, y = busy()
    before, calls = everything(model), iter(range(1000))

    def draw(self, shape):
        if next(calls) == 9:
            raise KeyboardInterrupt
        return np.random.rand(*shape) > 0.5

    monkeypatch.setattr(own.GlobalDrop, "draw", draw)
    with pytest.raises(KeyboardInterrupt):
        Method(method=method).check(model, x, y, 0)
    assert everything(model) == before


def test_training_gives_the_same_bytes_with_the_check_on_and_off():
    def weights(check):
        model = nn.MLP([nn.Dense(4), nn.BatchNorm(), nn.Dropout(), own.GlobalDrop(), nn.Dense()])
        data = nn.UniformRandom(64, 0, 5, 3)
        nn.Train(data, model, epochs=2, batch_size=16, gradient_check=check).run()
        return [parameter.value.tobytes() for parameter in model.parameters()]

    assert weights(True) == weights(False)


def test_the_same_seed_gives_the_same_report():
    batch = busy()
    first = check_model(*batch)
    np.random.seed(1)
    assert check_model(*batch) == first != check_model(*batch, seed=1)


def test_what_was_not_measured_is_never_called_passed():
    report = check_model(
        *Case([nn.Dense(4), nn.StopGradient(), NOWHERE_SMOOTH, nn.Dense(3)]).make(0)
    )
    verdicts = {row.where: row.verdict for row in report.rows}
    assert (verdicts["layers.1"], verdicts["layers.2"]) == ("skipped", "inconclusive")
    assert report.summary() == "Gradient check: 7 passed, 1 inconclusive, 2 skipped."
    assert report.table().count("passed") == 7


def test_the_report_is_plain_json():
    report = check_model(*among(own.Pointwise(np.sin, np.sin)).make(0))
    data = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert data["passed"] is False
    assert data["findings"] == [
        {"where": "layers.1", "wrt": "input", "message": report.findings[0].message}
    ]
    assert len(data["rows"]) == len(report.table().splitlines()) - 1


def test_only_the_first_rows_are_read():
    model, x, y = Case([nn.Dense(3)]).make(0)
    many = np.broadcast_to(x[0], (10**12, 5)), np.broadcast_to(y[0], 10**12)
    assert check_model(model, *many).passed


def test_bad_data_is_an_error_and_not_a_finding():
    model, x, y = Case([nn.Embedding(4, 2), nn.Flatten(), nn.Dense(3)]).make(0)
    with pytest.raises(nn.NNFrameError, match=r"ids must be in \[0, 4\)"):
        check_model(model, np.full(x.shape, 7), y)
    with pytest.raises(nn.NNFrameError, match="out of the range"):
        check_model(model, np.full(x.shape, 1), y + 3)
    with pytest.raises(nn.NNFrameError, match="CrossEntropy needs them"):
        check_model(model, np.full(x.shape, 1))


def test_large_model_is_checked_in_a_few_times_its_weights():
    model = nn.MLP([nn.Dense(1500, "relu"), nn.Dense(1500, "relu")])
    model.initialize(nn.CPU(), 10)
    tracemalloc.start()
    report = check_model(model, np.random.default_rng(0).random((8, 10)))
    left, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    weights = 4 * 1500**2
    assert report.passed
    assert peak < 13 * weights  # Half of it is zeros that are never touched.
    assert left < weights


@pytest.mark.parametrize("entry", [(0, 0), (150, 7), (199, 199)])
def test_one_wrong_entry_of_a_large_parameter_is_found(entry):
    class Wide(nn.Layer):
        def build(self, shape):
            self.w = self.param("w", np.eye(200))

        def fprop(self, x, train):
            self.x = x
            return x @ self.w.value

        def bprop(self, dy):
            grad = self.x.T @ dy
            grad[entry] *= 2
            self.w.grad = grad
            return dy @ self.w.value.T

    model = nn.MLP([Wide()])
    model.initialize(nn.CPU(), 200)
    [finding] = check_model(model, None).findings
    assert f"only entry {entry}" in finding.message
