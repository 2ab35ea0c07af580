"""No command changes a file that it read."""

import os
import shutil
from pathlib import Path

import pytest

import nnframe

ROWS = "size,label\n" + "".join(f"{i % 7}.{i},{'ab'[i % 7 > 2]}\n" for i in range(60))
DATASET = "{type: Table, path: train.csv, target: label}"
TRAIN = f"{{dataset: {DATASET}, epochs: 1, model: {{layers: [Dense]}}}}"
SWEEP = f"{{type: Sweep, workers: 1, vary: {{batch_size: [8]}}, experiment: {TRAIN}}}"


@pytest.fixture(autouse=True)
def files(cli):
    texts = {"train.csv": ROWS, "new.csv": ROWS, "exp.yaml": TRAIN, "sweep.yaml": SWEEP}
    for name, text in texts.items():
        Path(name).write_text(text)
    Path("own.py").write_text("class Own: pass")
    assert cli("run", "exp.yaml", "--out", "run").status == 0


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(cli, *commands):
    before = contents()
    for command in commands:
        outcome = cli(*command.split())
        assert outcome.status == 2 and "overwrit" in outcome.err, command
        assert contents() == before, command


def test_no_output_replaces_an_input_or_a_file_of_a_run(cli):
    shutil.copytree("run", "other")
    shutil.copy("run/model.safetensors", "model.onnx")
    os.symlink("run/model.safetensors", "soft.onnx")
    os.link("run/history.csv", "hard.csv")
    os.symlink("run", "alias")
    own = [path for path in Path("run").iterdir() if path.name != ".lock"]
    outs = [*own, "new.csv", "train.csv", "soft.onnx", "hard.csv", "alias/result.json"]
    assert_refused(
        cli,
        *(f"predict run new.csv --out {out}" for out in outs),
        "predict run new.csv --out other/model.safetensors",
        "predict run/model.safetensors new.csv --out train.csv",
        "predict run new.csv --class own.py:Own --out own.py",
        "compare run --out run/history.csv",
        "compare run --out other/report.html",
        "compare other run --out train.csv",
        "export run soft.onnx",
        "export model.onnx model.onnx",
        "run exp.yaml --out exp.yaml",
        "check run/config.yaml --out run",
    )


@pytest.mark.parametrize("name", ["held_out.csv", "ranking.csv", "winner/history.csv"])
def test_new_run_directory_replaces_nothing(cli, name):
    Path("data/winner").mkdir(parents=True)
    Path("data", name).write_text(ROWS)
    Path("data/winner/config.yaml").write_text(TRAIN)
    assert_refused(cli, "run data/winner/config.yaml dataset.path=train.csv --out data")
    Path("data/winner/config.yaml").unlink()
    assert_refused(
        cli,
        f"fit data/{name} --target label --out data",
        f"check exp.yaml dataset.path=data/{name} --out data",
        f"run sweep.yaml experiment.dataset.path=data/{name} --out data",
    )


def test_resume_does_not_replace_data_that_has_the_name_of_a_run_file(cli):
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("train.csv", "run/held_out.csv"))
    Path("run/held_out.csv").write_text(ROWS)
    assert_refused(cli, "resume run epochs=2")


def test_other_files_may_be_written_again(cli):
    Path("config.yaml").write_text(TRAIN)  # An experiment file does not make its folder a run.
    before = contents()
    for _ in range(2):
        assert cli("predict", "run", "new.csv", "--out", "run/scored.csv").status == 0
        assert cli("compare", "run", "--out", "history.csv").status == 0
    assert before.items() < contents().items()
    nnframe.load("run").save("run/model.safetensors")


def test_sweep_stands_for_its_winner_and_keeps_its_files(cli):
    assert cli("run", "sweep.yaml", "--out", "sweep").status == 0
    by_winner = cli("predict", "sweep/winner/model.safetensors", "new.csv")
    assert by_winner.status == 0 and cli("predict", "sweep", "new.csv") == by_winner
    Path("sweep/winner/result.json").unlink(missing_ok=True)
    for folder in "sweep", "sweep/winner":
        assert "one of 2 classes: a, b" in cli("info", folder).out
    trial = next(Path("sweep/trials").iterdir())
    outs = "sweep/ranking.csv", "sweep/winner/config.yaml", trial / "history.csv", "train.csv"
    assert_refused(cli, *(f"predict sweep new.csv --out {out}" for out in outs))
