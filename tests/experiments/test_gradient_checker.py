import json
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from tests.gradcheck.cases import bugs

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


class Squares(nn.Cost):
    """Says nothing of its targets."""

    def fprop(self, outputs, targets):
        self.error = outputs - targets
        return (self.error**2).sum(axis=1)

    def bprop(self, dloss):
        return 2 * self.error * dloss[:, None]


@pytest.mark.parametrize("method", ["default", "sampled", "full", "layerwise"])
@pytest.mark.parametrize("cost", [None, nn.CrossEntropy(), nn.BinaryCrossEntropy(), Squares()])
def test_it_needs_no_dataset(cost, method):
    model = nn.MLP([nn.Dense(3, "tanh"), nn.Dense()], cost)
    report = nn.GradientChecker(model=model, method=method).run()
    assert {row.verdict for row in report.rows} == {"passed"}
    assert not model.initialized


def test_made_up_rows_have_the_models_shape_and_may_be_ids():
    model = nn.MLP([nn.Embedding(9, 2), nn.GRU(3, sequence=True)], nn.CrossEntropy())
    model.initialize(nn.CPU(), (4,))
    report = nn.GradientChecker(model=model).run()
    assert report.passed
    assert (report.rows[1].wrt, report.rows[1].verdict) == ("weights", "passed")


def test_it_needs_a_model_or_a_dataset():
    with pytest.raises(nn.NNFrameError, match="needs the field 'model'"):
        nn.GradientChecker().run()


def test_transfer_takes_the_model_and_the_dataset_and_leaves_them_as_they_were():
    data = nn.UniformRandom(20, 0, 7, 2)  # Too few rows for one whole batch.
    train = nn.Train(data, nn.MLP([nn.Dense(6), bugs.SignFlipped(), nn.Dense()]), seed=3)
    checker = nn.GradientChecker().transfer(train)
    assert (checker.model, checker.dataset, checker.seed) == (train.model, data, 3)
    assert [finding.where for finding in checker.run().findings] == ["layers.1"]
    assert (train.model.initialized, train.model.cost) == (False, None)


def test_a_failure_stops_training():
    model = nn.MLP([bugs.SignFlipped(), nn.Dense(2)])
    model.initialize(nn.CPU(), 7)
    before = model.layers[0].w.value.copy()
    with pytest.raises(nn.ExperimentFailed, match="has the wrong sign"):
        nn.Train(nn.UniformRandom(256, 0, 7, 2), model).run()
    np.testing.assert_array_equal(model.layers[0].w.value, before)


def test_its_run_directory_reruns_it_and_is_never_overwritten(cli, tmp_path):
    checker = nn.GradientChecker(model=nn.MLP([nn.Dense()]), method="sampled", num_checks=2)
    report = checker.run(tmp_path / "a")
    assert cli("run", tmp_path / "a/config.yaml", "--out", tmp_path / "b").status == 0
    for name in "ab":
        result = json.loads((tmp_path / name / "result.json").read_text())
        assert (result["status"], result["gradient_check"]) == ("completed", report.to_dict())
    with pytest.raises(nn.NNFrameError, match="never overwritten"):
        checker.run(tmp_path / "a")


@pytest.mark.parametrize("name", ["gradient_check", "own_layer"])
def test_the_example_files_pass(name, cli):
    status, out, _ = cli("check", EXPERIMENTS / f"{name}.yaml")
    assert status == 0 and out.endswith(" passed.\n")
