import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import nnframe

SMALL = """\
dataset: {type: UniformRandom, ntrain: 64, ntest: 8, nin: 3, nout: 2}
batch_size: 16
epochs: 2
"""
EXAMPLES = [
    path
    for path in sorted(Path(__file__).parents[2].glob("experiments/*.yaml"))
    if "fashion" not in path.name
]
SHORT = {  # Other tests check what these learn.
    "char_lm": "dataset.path=book.txt dataset.epoch_rows=12 epochs=1 model.layers.1.depth=1",
    "mixture": "epochs=1",
    "sweep_rules": "experiment.epochs=2 seeds=1",
}


@pytest.fixture
def small(cli):
    Path("exp.yaml").write_text(SMALL)
    return "exp.yaml"


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example_runs(cli, example, with_plots):
    Path("book.txt").write_text("It needs a text of the user's. " * 40)
    assert cli("run", example, *SHORT.get(example.stem, "").split()).status == 0
    record = result(f"runs/{example.stem}-1")
    assert record["status"] == "completed"
    if example.stem == "penguins":
        assert record["metrics"]["test"]["accuracy"] >= 0.97
        assert record["gradient_check"]["passed"]
    if example.stem == "diabetes":
        assert record["metrics"]["test"]["rmse"] < 0.85 * record["baselines"]["constant"]["rmse"]


def test_module_writes_results_and_progress_to_their_own_streams(small):
    done = subprocess.run(
        [sys.executable, "-m", "nnframe.run", small], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert "accuracy" in done.stdout and "epoch 2/2" not in done.stdout
    assert all(part in done.stderr for part in ("epoch 2/2", " kernels", "layers.0 (Dense)"))
    assert "\r" not in done.stderr


def test_run_directory_is_complete_and_its_config_reruns(cli, small):
    assert cli("run", "--quiet", "seed=3", small, "epochs=3").err == ""
    names = (
        "config.yaml history.csv model.safetensors checkpoint.safetensors report.html result.json"
    )
    assert set(names.split()) <= set(os.listdir("runs/exp-1"))
    record = result("runs/exp-1")
    assert {"format", "kernels", "seconds", "best_epoch", "versions", "threads", "hashes"} <= set(
        record
    )
    assert (record["seed"], record["rows"]) == (3, {"train": 64, "validation": 0, "test": 8})
    cli("run", "runs/exp-1/config.yaml", "--out", "again")
    assert (
        Path("again/model.safetensors").read_bytes()
        == Path("runs/exp-1/model.safetensors").read_bytes()
    )


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["run", "absent.yaml"], "absent.yaml cannot be read"),
        (["run", "exp.yaml", "monitor=rmse"], "override 'monitor=rmse': monitor:"),
        (["run", "exp.yaml", "model.layers=[{type: Dense, nout: 1000000000000}]"], "of memory"),
        (["fit", "absent.csv", "--target", "y"], "absent.csv"),
        (["resume", "."], "not a run directory"),
        (["predict", "exp.yaml", "exp.yaml"], "not a safetensors file"),
        (["rnu"], "Did you mean 'run'?"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(cli, small, arguments, message):
    outcome = cli(*arguments)
    assert (outcome.status, outcome.out, len(outcome.err.splitlines())) == (2, "", 1)
    assert message in outcome.err
    assert os.listdir() == [small]


def test_wrong_gradient_exits_1_and_trains_nothing(cli, small):
    Path("own.py").write_text(
        "import nnframe\n"
        "class Wrong(nnframe.Layer):\n"
        "    def fprop(self, x, train): return 2 * x\n"
        "    def bprop(self, dy): return -2 * dy\n"
    )
    layers = "model.layers=[Dense, own.py:Wrong]"
    checked, trained = cli("check", small, layers), cli("run", small, layers, "--out", "run")
    assert (checked.status, trained.status) == (1, 1)
    assert "layers.1 (Wrong)" in checked.out and "layers.1 (Wrong)" in trained.err
    assert [f["where"] for f in result("run")["gradient_check"]["findings"]] == ["layers.1"]
    assert not Path("run/model.safetensors").exists()


def test_fit_then_predict(cli):
    labels = ["=yes()", "no"]
    rows = [[f"{i:03}", i % 7, labels[i % 7 > 2]] for i in range(90)]
    with open("t.csv", "w", newline="") as file:
        csv.writer(file).writerows([["id", "size", "label"], *rows])
    assert cli("fit", "t.csv", "--target", "label", "epochs=30").status == 0
    scored = cli("predict", "runs/t-1", "t.csv")
    header, *got = csv.reader(scored.out.splitlines())
    assert header == ["id", "prediction", "probability_=yes()", "probability_no"]
    assert [row[:2] for row in got] == [[i, label.replace("=", "'=")] for i, _, label in rows]
    assert "accuracy" in scored.err
    cli("predict", "runs/t-1", "t.csv", "--out", "scored.csv")
    assert Path("scored.csv").read_text() == scored.out
    assert "overwrite an input" in cli("predict", "runs/t-1", "t.csv", "--out", "t.csv").err


def test_model_with_an_own_layer_needs_its_class(cli, root):
    cli("run", root / "experiments/own_layer.yaml", "epochs=1", "--out", "run")
    assert "--class my_layers.py:Gain" in cli("info", "run").err
    assert "(Gain)" in cli("info", "run", "--class", f"{root}/experiments/my_layers.py:Gain").out


def test_version_and_info(cli):
    assert cli("--version").out == f"nnframe {nnframe.__version__}\n"
    assert " kernels" in cli("info").out


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_train_file_turned_into_a_checker_is_told_the_command(cli, small, command):
    status, _, error = cli(command, small, "type=GradientChecker")
    assert status == 2
    assert error.startswith("exp.yaml:3: GradientChecker has no field 'epochs'")
    assert error.endswith("nnframe check exp.yaml\n")
