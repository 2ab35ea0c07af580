"""Sweeps that are killed, interrupted, or spread over ranks."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from nnframe.errors import NNFrameError
from nnframe.storage.run_directory import RunDirectory

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses process groups")

CRAWLING = "vary: {callbacks.0.kind: [first, second, crawl1, crawl2, last]}\nworkers: 2"


def start(*arguments, launcher=()):
    command = [*launcher, sys.executable, "-m", "nnframe", *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, start_new_session=True)


def mpiexec(ranks):
    pytest.importorskip("mpi4py")
    folders = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    return shutil.which("mpiexec", path=folders) or pytest.skip("no mpiexec"), "-n", str(ranks)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def crawling(sweep_file, launcher=()):
    """A sweep with two trials finished, two half done, and one not begun."""
    Path("slow").touch()
    process = start("run", sweep_file(CRAWLING), "--out", "out", launcher=launcher)
    until(lambda: len(list(Path().glob("*.pid"))) == 2 or process.poll() is not None)
    assert process.poll() is None, process.communicate()
    return process


def is_free(path):
    try:
        with RunDirectory(path):
            return True
    except NNFrameError:
        return False


def epochs_run():
    return Counter(line.split()[0] for line in Path("epochs.log").read_text().splitlines())


def resume_and_check(cli):
    Path("slow").unlink()
    assert cli("resume", "out").status == 0
    results = [json.loads(file.read_text()) for file in Path("out").glob("trials/*/result.json")]
    assert len(results) == 5  # The hazard changes nothing, so all come to the same scores.
    assert all(result["metrics"] == results[0]["metrics"] for result in results)
    assert epochs_run()["first"] == epochs_run()["second"] == 3


def test_a_killed_sweep_leaves_no_worker_and_resumes_without_repeats(cli, sweep_file):
    process = crawling(sweep_file)
    assert "in use" in cli("resume", "out").err
    process.kill()
    _, err = process.communicate(timeout=60)  # The pipes close with the last process that has them.
    assert "Traceback" not in err
    until(lambda: all(map(is_free, [Path("out"), *Path("out/trials").iterdir()])))
    assert epochs_run()["crawl1"] == 1
    resume_and_check(cli)


def test_the_time_is_saved_while_trials_run(cli, sweep_file):
    def seconds():
        return RunDirectory(Path("out")).read_result()["seconds"]

    process = crawling(sweep_file)
    first = seconds()
    until(lambda: seconds() > first)
    process.kill()
    process.communicate(timeout=60)
    before = seconds()
    assert RunDirectory(Path("out")).read_result()["status"] == "running"
    resume_and_check(cli)
    assert seconds() > before


SCRIPT = """
import numpy as np
from nnframe import Arrays, Sweep, Train
from nnframe.experiments.sweep import worker

worker.START_METHOD = "spawn"
x = np.random.default_rng(0).normal(size=(2000, 20))  # More than a pipe holds.
train = Train(Arrays(x, x[:, 0]), epochs=1, gradient_check=False)
if {}:
    print(Sweep(train, {{"batch_size": [500, 2000]}}, workers=1).run().best)
"""


@pytest.mark.parametrize(
    "guard, status, words",
    [("__name__ == '__main__'", 0, "{'batch_size': 500}"), ("True", 1, "under `if __name__ ==")],
)
def test_a_script_whose_workers_are_spawned_runs_or_is_told_of_the_guard(
    tmp_path, guard, status, words
):
    (tmp_path / "script.py").write_text(SCRIPT.format(guard))
    command = [sys.executable, tmp_path / "script.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == status and words in (done.stdout or done.stderr).splitlines()[-1]


@pytest.mark.parametrize("ranks", [1, 2])
def test_ctrl_c_saves_the_trials_and_says_how_to_resume(cli, sweep_file, ranks):
    process = crawling(sweep_file, mpiexec(ranks) if ranks > 1 else ())
    os.killpg(process.pid, signal.SIGINT)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in err
    assert err.count("Continue with: nnframe resume out") == 1
    resume_and_check(cli)
    assert set(epochs_run().values()) == {3}


def test_under_mpiexec_every_rank_runs_trials_and_outlives_one_that_dies(sweep_file):
    file = sweep_file("vary: {callbacks.0.kind: [a, b, c, exit, exit, exit, d, e]}")
    process = start("run", file, "--out", "out", launcher=mpiexec(3))
    out, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    assert out.count("wins") == 1 and out.count("died") == 3
    assert epochs_run() == dict.fromkeys("abcde", 3)
    assert len({line.split()[2] for line in Path("epochs.log").read_text().splitlines()}) == 3


def test_under_mpiexec_bad_input_gets_one_message(sweep_file):
    process = start("run", sweep_file("metric: nothing"), "--quiet", launcher=mpiexec(2))
    _, err = process.communicate(timeout=120)
    assert process.returncode == 2 and err.count("sweep.yaml:9: metric") == 1
