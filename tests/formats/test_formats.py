"""Files that a release wrote, with the predictions that it made. Add to them; never change one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn

pytestmark = pytest.mark.filterwarnings("ignore:.*unseen or rare")

IDS = np.arange(8 * 6).reshape(8, 6) ** 2 % 7


@pytest.fixture
def files(tmp_path):
    return shutil.copytree(Path(__file__).with_name("1"), tmp_path / "1")


@pytest.mark.parametrize("name", ["run", "values.safetensors", "layers.safetensors"])
def test_a_model_predicts_as_it_did(files, name):
    predictor = nn.load(files / name)
    predict = predictor.predict_proba if predictor.labels else predictor.predict
    answers = predict(IDS if name.startswith("layers") else files / "orders.csv")[:8]
    expected = json.loads((files / "expected.json").read_text())[name]
    np.testing.assert_allclose(answers, expected, rtol=1e-4, atol=1e-5)


def test_a_run_is_described_compared_extended_and_run_again(files, cli):
    run = files / "run"
    before = (run / "history.csv").read_text()
    assert "Status: completed" in cli("info", run).out
    assert cli("resume", run, "epochs=4").status == 0
    after = (run / "history.csv").read_text()
    assert after.startswith(before) and after.count("\n") == 5
    assert cli("run", run / "config.yaml", "--out", "again").status == 0
    status, out, err = cli("compare", run, "again")
    assert status == 0 and "best" in out and "average_weights" not in out
    assert err.count("\n") == 1 and "They count as one" in err  # The rerun is found to be a copy.


def test_a_run_keeps_column_kinds_that_would_now_be_inferred_otherwise(files, cli):
    assert cli("run", files / "boats/config.yaml", "--out", "again").status == 0
    assert cli("resume", files / "boats", "epochs=3").status == 0
    for run in "again", files / "boats":
        kinds = {feature.column: feature.kind for feature in nn.load(run).encoder.features}
        assert kinds == {"built": "category", "zip": "number", "length": "number"}


@pytest.mark.parametrize(
    ("option", "lack"), [("--explain", "background rows"), ("--interval=0.9", "held-out errors")]
)
def test_a_model_that_is_asked_for_more_says_what_it_lacks(files, cli, option, lack):
    done = cli("predict", files / "values.safetensors", files / "orders.csv", option)
    assert (done.status, done.out) == (2, "") and f"lacks the {lack}" in done.err


def test_a_run_keeps_its_column_kinds_each_time_that_python_resumes_it(files):
    for epochs in 3, 4:
        table = nn.Table(files / "boats.csv", "price")
        model = nn.MLP([nn.Dense()], cost=nn.MeanSquaredError())
        result = nn.Train(table, model=model, epochs=epochs).resume(files / "boats")
        assert len(result.history) == epochs and table.columns == {}
