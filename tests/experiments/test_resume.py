import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from nnframe.experiments.training import checkpoint
from nnframe.storage.run_directory import RunDirectory

EXPERIMENT = Path(__file__).parent / "files" / "stateful.yaml"
EXACT = "model.safetensors", "checkpoint.safetensors", "history.csv"


def files(folder):
    return {name: Path(folder, name).read_bytes() for name in EXACT}


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


@pytest.fixture
def stop_at(monkeypatch):
    """Arranges for a signal to arrive during the given step of the next run."""

    def arrange(step, number=signal.SIGINT):
        on_step, pending = checkpoint.Checkpointer.on_step, [number]

        def signalling(self, run):
            if run.step >= step and pending:
                signal.raise_signal(pending.pop())
            on_step(self, run)

        monkeypatch.setattr(checkpoint.Checkpointer, "on_step", signalling)

    return arrange


@pytest.mark.parametrize(
    "step, number, overrides",
    [
        (1, signal.SIGINT, []),
        (30, signal.SIGTERM, []),  # The last step of an epoch.
        (90, signal.SIGINT, []),  # The last of all.
        (37, signal.SIGINT, ["ensemble=3"]),
        (37, signal.SIGINT, ["backend.dtype=float16"]),
        (37, signal.SIGINT, ["patience=2", "epochs=50"]),
    ],
)
def test_interrupted_run_resumes_to_the_same_bytes(cli, stop_at, step, number, overrides):
    start = "run", EXPERIMENT, "gradient_check=false", *overrides
    assert cli(*start, "--out", "whole").status == 0
    stop_at(step, number)
    stopped = cli(*start, "--out", "my run")
    assert stopped.status == 130 and "nnframe resume 'my run'" in stopped.err
    assert result("my run")["status"] == "interrupted"
    os.chdir("whole")
    assert cli("resume", "../my run").status == 0
    assert files("../my run") == files(".")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_killed_run_resumes_to_the_same_bytes(cli):
    start = "run", EXPERIMENT, "epochs=40"
    cli(*start, "--out", "whole")
    always_saving = (
        "from nnframe.experiments.training import checkpoint as c; c.INTERVAL, c.COST = 0, 0.9\n"
        "from nnframe.cli import main; main()"
    )
    for arguments in [(*start, "--out", "killed")] + [("resume", "killed")] * 3:
        command = [sys.executable, "-c", always_saving, *arguments]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr if line.startswith("epoch"))
            time.sleep(random.Random(process.pid).uniform(0, 0.03))
            process.kill()
    assert result("killed")["status"] == "running"
    assert cli("resume", "killed").status == 0
    assert files("killed") == files("whole")
    assert sorted(os.listdir("killed")) == sorted(os.listdir("whole"))


def test_finished_run_is_left_alone_or_extended(cli):
    cli("run", EXPERIMENT, "--out", "long")
    cli("run", EXPERIMENT, "epochs=3", "--out", "short")
    before = {path: path.stat().st_mtime_ns for path in Path("short").iterdir()}
    assert cli("resume", "short").status == 0
    assert before == {path: path.stat().st_mtime_ns for path in Path("short").iterdir()}
    assert "has reached 3" in cli("resume", "short", "epochs=2").err
    assert cli("resume", "short", "epochs=6").status == 0
    assert files("short") == files("long")


def test_damaged_checkpoint_falls_back_to_the_one_before(cli, stop_at):
    cli("run", EXPERIMENT, "--out", "whole")
    stop_at(40)
    cli("run", EXPERIMENT, "--out", "run")
    os.truncate("run/checkpoint.safetensors", 999)
    resumed = cli("resume", "run")
    assert "Warning: run/checkpoint.safetensors is truncated" in resumed.err.replace(os.sep, "/")
    assert files("run") == files("whole")


def test_changed_data_or_settings_stop_a_resume(cli, stop_at):
    x = np.random.default_rng(0).random((50, 2))
    np.savez("data.npz", x=x, y=x[:, 0])
    Path("exp.yaml").write_text("dataset: {type: Arrays, x: data.npz}")
    stop_at(3)
    cli("run", "exp.yaml", "--out", "run")
    config = Path("run/config.yaml").read_text()
    Path("run/config.yaml").write_text(config.replace("nout: 256", "nout: 255"))
    changed = cli("resume", "run")
    assert changed.status == 2 and "model.layers.0.nout was 256, and is now 255" in changed.err
    Path("run/config.yaml").write_text(config)
    np.savez("data.npz", x=x, y=x[:, 1])
    assert "data.npz is not what it was" in cli("resume", "run").err
    assert result("run")["status"] == "interrupted"


def test_run_is_never_overwritten_nor_run_twice_at_once(cli):
    cli("run", EXPERIMENT, "epochs=1", "--out", "run")
    again = cli("run", EXPERIMENT, "--out", "run")
    assert again.status == 2 and "nnframe resume run" in again.err
    with RunDirectory(Path("run")):
        assert "in use" in cli("resume", "run", "epochs=2").err


def test_folder_that_cannot_be_made_is_found_before_training(cli):
    Path("file").touch()
    outcome = cli("run", EXPERIMENT, "--out", "file/run")
    assert (
        outcome.status == 2 and "cannot be written" in outcome.err and "epoch 1" not in outcome.err
    )


def test_data_in_memory_and_sparse_slots_resume_from_python(cli, stop_at):
    ids = np.random.default_rng(0).integers(50, size=(64, 3))

    def experiment():
        model = nn.MLP([nn.Embedding(50, 4), nn.Flatten(), nn.Dense()])
        return nn.Train(nn.Arrays(ids, ids[:, 0] % 2), model, 3, batch_size=8)

    experiment().run("whole")
    stop_at(9)
    with pytest.raises(KeyboardInterrupt):
        experiment().run("run")
    assert "resume it from Python" in cli("resume", "run").err
    experiment().resume("run")
    assert files("run") == files("whole")


@pytest.mark.parametrize("lost", ["checkpoint*", "checkpoint.safetensors"])
def test_a_finished_model_is_not_replaced_when_checkpoints_are_gone(cli, lost):
    cli("run", EXPERIMENT, "--out", "run")
    for path in Path("run").glob(lost):
        path.unlink()
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert cli("resume", "run", "epochs=1").status == 2
    assert before == {path: path.read_bytes() for path in Path("run").iterdir()}


@pytest.mark.parametrize("saves", [0, 1])
def test_an_extension_that_fails_keeps_the_finished_scores(cli, monkeypatch, saves):
    cli("run", EXPERIMENT, "--out", "run")
    before, save, left = result("run"), RunDirectory.save_checkpoint, [None] * saves

    def until_the_disk_is_full(*arguments):
        if not left:
            raise nn.NNFrameError("No space left on device.")
        left.pop()
        save(*arguments)

    monkeypatch.setattr(RunDirectory, "save_checkpoint", until_the_disk_is_full)
    assert cli("resume", "run", "epochs=8").status == 2
    assert result("run")["metrics"] == before["metrics"]
    assert result("run")["status"] == ("failed" if saves else "completed")


def test_a_signal_after_the_last_step_stops_the_run(tmp_path):
    class Late(nn.Callback):
        def on_end(self, run):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt, match="nnframe resume"):
        nn.Train(nn.UniformRandom(128, 0, 2, 2), epochs=1, callbacks=[Late()]).run(tmp_path)
    assert result(tmp_path)["status"] == "interrupted"


def share_a_rule(model):
    model.layers[0].learning_rule = model.layers[1].learning_rule = nn.Adam(0.1)


def constrain(model):
    model.layers[0].weights.constraint = nn.NonNegative()


def changing(change):
    class Changes(nn.Callback):
        def on_step(self, run):
            if run.step == 2:
                change(run.model)

    x, model = np.random.default_rng(0).normal(size=(100, 3)), nn.MLP([nn.Dense(4), nn.Dense()])
    return nn.Train(nn.Arrays(x, x), model, 2, batch_size=10, callbacks=[Changes()])


@pytest.mark.parametrize("change", [share_a_rule, constrain])
def test_what_a_callback_changed_holds_across_a_resume(stop_at, change, tmp_path):
    whole = changing(change).run()
    stop_at(4)
    with pytest.raises(KeyboardInterrupt):
        changing(change).run(tmp_path)
    assert changing(change).resume(tmp_path).history == whole.history


def test_a_function_that_a_callback_set_is_lost_with_a_warning(stop_at, tmp_path):
    def change(model):
        model.learning_rule.learning_rate = lambda: 0.1

    stop_at(4)
    with pytest.raises(KeyboardInterrupt):
        changing(change).run(tmp_path)
    with pytest.warns(UserWarning, match="set learning_rate to a function"):
        changing(change).resume(tmp_path)
