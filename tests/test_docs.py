"""Runs the manual: every code block of a page, in order, in a scratch copy of the examples.

python and sh blocks are run; `sh fails` must fail. A block marked `file=NAME` is saved, or added to
that file if `append` follows. Any other yaml block must be a valid experiment. A block that
installs, or takes minutes, is marked `sh slow`: it must parse, and name files and targets that
exist. text blocks show output.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nnframe
from nnframe.config.document import Document

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*) ?(.*?)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_shell(code, fails):
    command = f'nnframe() {{ {shlex.quote(sys.executable)} -m nnframe "$@"; }}\n{code}'
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", command], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    if re.search(r"needs [\w-]+: pip install|mpiexec: command not found", done.stderr):
        pytest.skip(done.stderr)
    assert bool(done.returncode) == fails and "Traceback" not in done.stderr, done.stderr


def check_names(code):
    for name in re.findall(r"\b(?:benchmarks|docs|experiments|\.ci)/[\w.-]+", code):
        assert (ROOT / name).exists(), name
    for target in re.findall(r"^make (\w+)", code, re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    assert subprocess.run(["bash", "-nc", code]).returncode == 0


@pages
def test_code_blocks(page, tmp_path, monkeypatch):
    for folder in "experiments", "datasets":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    module = type(sys)("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)
    for language, mark, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if mark.startswith("file="):
            name, *append = mark.removeprefix("file=").split()
            with open(name, "a" if append else "w", encoding="utf-8") as file:
                file.write(code)
        elif language == "python":
            try:
                exec(compile(code, str(page), "exec"), vars(module))
            except ModuleNotFoundError as error:
                pytest.importorskip(error.name)
                raise
        elif language == "yaml":
            Path("block.yaml").write_text(code, encoding="utf-8")
            Document.read(Path("block.yaml")).build(nnframe.Experiment, "Train")
        elif language == "sh":
            check_names(code) if mark == "slow" else run_shell(code, mark == "fails")
        else:
            assert language == "text", f"a block of {language!r} would go untested"


@pages
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
