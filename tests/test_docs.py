"""Runs the manual: every code block of a page, in order, in a scratch copy of the examples.

python and sh blocks are run; `sh fails` must fail. A block marked `file=NAME` is saved, or added to
that file if `append` follows. Any other yaml block must be a valid experiment. A block that
installs, or takes minutes, is marked `sh slow`: it must parse, and name files and targets that
exist. A text block shows a part of what the last block printed, with ... for anything; a
`text figure`, or one on a page that has run nothing, is not output.
"""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

import nnframe
from nnframe.config.document import Document

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*) ?(.*?)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# A page may be skipped for want of these.
OPTIONAL = {"PIL", "onnx", "onnxruntime", "pandas", "sklearn"}
ROUNDING_ERROR = re.compile(r"\d\.\de-(?:0[7-9]|1\d)")  # It differs from machine to machine.
PLAIN_COMMAND = re.compile(
    r'(nnframe|(?P<module>python -m nnframe.run))(?P<arguments>[\w ./:="-]+)'
)
pytestmark = pytest.mark.usefixtures("with_plots")
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_shell(code, fails, cli):
    """Plain nnframe commands run in this process, since a new one takes longer than most do."""
    lines = [PLAIN_COMMAND.fullmatch(line) for line in code.splitlines()]
    status, printed = run_plain(lines, cli) if all(lines) else run_in_bash(code)
    if re.search(r"needs [\w-]+: pip install|mpiexec: command not found", printed):
        pytest.skip(printed)
    assert bool(status) == fails and "Traceback" not in printed, printed
    return printed


def run_plain(lines, cli):
    printed = ""
    for line in lines:
        status, out, err = cli(*["run"] * bool(line["module"]), *shlex.split(line["arguments"]))
        printed += err + out
        if status:
            break
    return status, printed


def run_in_bash(code):
    command = f'nnframe() {{ {shlex.quote(sys.executable)} -m nnframe "$@"; }}\n{code}'
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", command],
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


def run_python(code, page, module):
    try:
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, str(page), "exec"), vars(module))
    except ModuleNotFoundError as error:
        if error.name in OPTIONAL:
            pytest.importorskip(error.name)
        raise
    return printed.getvalue()


def check_output(shown, printed):
    """The lines must come in this order, but others may come between them."""
    lines = iter(" ".join(line.split()) for line in printed.splitlines())
    for line in filter(str.strip, shown.splitlines()):
        parts = " ".join(ROUNDING_ERROR.sub("...", line).split()).split("...")
        pattern = ".*".join(map(re.escape, parts))
        assert any(re.fullmatch(pattern, each) for each in lines), f"{line!r} is not in:\n{printed}"


def check_names(code):
    for name in re.findall(r"\b(?:benchmarks|docs|experiments|\.ci)/[\w.-]+", code):
        assert (ROOT / name).exists(), name
    for target in re.findall(r"^make (\w+)", code, re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    assert subprocess.run(["bash", "-nc", code]).returncode == 0


@pages
def test_code_blocks(page, tmp_path, monkeypatch, cli):
    for folder in "experiments", "datasets":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.syspath_prepend(tmp_path)
    module = type(sys)("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)
    printed = None
    for language, mark, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if mark.startswith("file="):
            name, *append = mark.removeprefix("file=").split()
            with open(name, "a" if append else "w", encoding="utf-8") as file:
                file.write(code)
        elif language == "python":
            printed = run_python(code, page, module)
        elif language == "yaml":
            Path("block.yaml").write_text(code, encoding="utf-8")
            Document.read(Path("block.yaml")).build(nnframe.Experiment, "Train")
        elif (language, mark) == ("sh", "slow"):
            check_names(code)
        elif language == "sh":
            printed = run_shell(code, mark == "fails", cli)
        else:
            assert language == "text", f"a block of {language!r} would go untested"
            if printed is not None and mark != "figure":
                check_output(code, printed)


@pytest.mark.parametrize(
    "text, error",
    [
        ("```python\nfrom nnframe.gone import Dense\n```", ModuleNotFoundError),
        ("```python\nprint('2 rows')\n```\n```text\n3 rows\n```", AssertionError),
    ],
)
def test_a_wrong_page_fails(text, error, tmp_path, monkeypatch, cli):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises((error, pytest.skip.Exception)) as caught:
        test_code_blocks(page, tmp_path, monkeypatch, cli)
    assert caught.type is error


@pages
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
