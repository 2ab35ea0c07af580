import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from nnframe import NNFrameError
from nnframe.storage.cells import as_text
from nnframe.storage.run_directory import RunDirectory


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


def test_result_is_valid_json_with_nan(tmp_path):
    RunDirectory(tmp_path).write_result({"metrics": {"a": [float("nan"), float("inf")]}})
    assert json.loads((tmp_path / "result.json").read_text()) == {
        "format": 1,
        "metrics": {"a": [None, None]},
    }


def test_only_formulas_are_escaped():
    formulas = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    plain = ["-5", "+1.5e-3", "-12%", "007", "<=50K", "a=b", "-", "+", ""]
    assert list(map(as_text, formulas + plain)) == ["'" + cell for cell in formulas] + plain
