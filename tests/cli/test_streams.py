"""The command line with closed pipes, terminals and signals."""

import os
import pty
import signal
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import pytest

NNFRAME = [sys.executable, "-m", "nnframe"]
RED, SHOWN = "\x1b[31m", r"\x1b[31m"
FIT = ["fit", f"t{RED}.csv", "--target", "label", "epochs=2", "ensemble=1", "--out", f"run{RED}"]


@pytest.fixture(autouse=True)
def table(cli):
    """Its second column gives the label away, which draws a warning."""
    rows = "".join(f"{i % 7}.{i},{'pq'[i % 2]},{'ab'[i % 2]}{RED}\n" for i in range(200))
    Path(FIT[1]).write_text(f"size,leak{RED},label\n{rows}")


def unread(*arguments):
    """The status of a command whose output goes to a pipe that nobody reads."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        return subprocess.run([*NNFRAME, *arguments], stdout=pipe, stderr=pipe).returncode


def closed(*arguments):
    return subprocess.run(["sh", "-c", '"$@" >&- 2>&-', "-", *NNFRAME, *arguments]).returncode


@pytest.mark.parametrize("status_of", [unread, closed])
def test_status_is_that_of_the_work_when_nobody_reads(status_of):
    Path("own.py").write_text(
        "import nnframe\n"
        "class Wrong(nnframe.Layer):\n"
        "    def fprop(self, x, train): return 2 * x\n"
        "    def bprop(self, dy): return -2 * dy\n"
    )
    Path("bad.yaml").write_text("{type: GradientChecker, model: {layers: [Dense, own.py:Wrong]}}")
    assert status_of("check", "bad.yaml", "--out", "checked") == 1
    assert "layers.1" in Path("checked/result.json").read_text()
    assert status_of(*FIT) == 0
    assert Path(FIT[-1], "model.safetensors").exists()
    assert status_of("predict", FIT[-1], FIT[1]) == 0


def test_predict_stops_when_its_reader_has_gone(cli):
    cli(*FIT)
    Path("long.csv").write_text(f"size,leak{RED}\n" + "1.5,p\n" * 300_000 + "a word,p\n")
    assert unread("predict", FIT[-1], "long.csv") == 0  # The last row would be refused.


def on_terminal(*arguments):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    shown = b""
    with subprocess.Popen([*NNFRAME, *arguments], stdout=terminal, stderr=terminal):
        os.close(terminal)
        with open(screen, "rb", buffering=0) as file, suppress(OSError):  # Linux ends with EIO.
            while part := file.read(4096):
                shown += part
    return shown.decode()


def test_escapes_are_spelled_out_on_a_terminal_and_kept_in_data(cli):
    fitted, predicted = on_terminal(*FIT), on_terminal("predict", FIT[-1], FIT[1])
    assert "\x1b" not in fitted + predicted
    assert f"Saved in run{SHOWN}" in fitted and f"probability_a{SHOWN}" in predicted
    assert "Warning: " in fitted and "\r100% " in fitted
    assert f"probability_a{RED}" in cli("predict", FIT[-1], FIT[1]).out


def test_escapes_are_spelled_out_in_errors(cli):
    for arguments in ["run", f"{RED}\r\x9b.yaml"], ["schema", f"{RED}\r\x9b"]:
        assert rf"{SHOWN}\r\x9b" in cli(*arguments).err


@pytest.mark.parametrize(
    "command, number",
    [(["nnframe", "run"], signal.SIGINT), (["nnframe.run"], signal.SIGTERM)],
)
def test_signal_during_imports_is_a_clean_stop(command, number):
    Path("yaml.py").write_text(f"import signal; signal.raise_signal({int(number)})")
    done = subprocess.run([sys.executable, "-m", *command, "a.yaml"], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"Interrupted.\n")
