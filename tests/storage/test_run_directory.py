import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from nnframe import NNFrameError
from nnframe.storage.run_directory import RunDirectory
from nnframe.text import escape_formula


def test_runs_started_at_once_get_a_directory_each(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        paths = pool.map(lambda _: RunDirectory.next_free(tmp_path / "runs", "a"), range(32))
    assert {path.name for path in paths} == {f"a-{n}" for n in range(1, 33)}


def test_lock_dies_with_its_holder(tmp_path):
    hold = (
        "import pathlib, sys; from nnframe.storage.run_directory import RunDirectory\n"
        "with RunDirectory(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, tmp_path], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(NNFrameError, match="in use"), RunDirectory(tmp_path):
            pass
        holder.kill()
    (tmp_path / ".checkpoint.safetensors.1.partial").touch()
    (tmp_path / ".a1b2.partial").mkdir()
    (tmp_path / ".a1b2.partial/new").touch()
    with RunDirectory(tmp_path):
        assert [path.name for path in tmp_path.iterdir()] == [".lock"]


def test_lock_and_a_plain_flock_exclude_each_other(tmp_path):
    """The first release locks a run directory with flock."""
    fcntl = pytest.importorskip("fcntl")
    with open(tmp_path / ".lock", "ab") as file:
        with RunDirectory(tmp_path), pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(NNFrameError, match="in use"), RunDirectory(tmp_path):
            pass


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_release_the_lock(tmp_path):
    with RunDirectory(tmp_path) as directory:
        if not (child := os.fork()):
            try:
                directory.__exit__()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        with pytest.raises(NNFrameError, match="in use"), RunDirectory(tmp_path):
            pass


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_flock_gets_a_warning(tmp_path, monkeypatch, code):
    def unsupported(*arguments):
        raise OSError(code, "unsupported")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", unsupported)
    for _ in range(2):
        with pytest.warns(UserWarning, match="cannot be locked"), RunDirectory(tmp_path) as run:
            run.write("config.yaml", "")


def test_result_is_valid_json_with_nan(tmp_path):
    RunDirectory(tmp_path).write_result({"metrics": {"a": [float("nan"), float("inf")]}})
    assert json.loads((tmp_path / "result.json").read_text()) == {
        "format": 1,
        "metrics": {"a": [None, None]},
    }


def test_only_formulas_are_escaped():
    formulas = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    plain = ["-5", "+1.5e-3", "-12%", "007", "<=50K", "a=b", "-", "+", ""]
    assert list(map(escape_formula, formulas + plain)) == ["'" + cell for cell in formulas] + plain
