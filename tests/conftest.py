import logging
import os
import signal
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

import nnframe
from nnframe.cli import main

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# Child processes must import the same nnframe, wherever they start.
os.environ["PYTHONPATH"] = str(Path(nnframe.__file__).parents[1])
# A shell's background job ignores Ctrl-C, and its children would too.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def root():
    return Path(__file__).parents[1]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line within this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    log = logging.getLogger("nnframe")

    def run(*arguments):
        before = log.handlers, log.propagate, log.level, signal.getsignal(signal.SIGTERM)
        try:
            with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:
                main(list(map(str, arguments)))
        finally:
            log.handlers, log.propagate = before[:2]
            log.setLevel(before[2])
            signal.signal(signal.SIGTERM, before[3])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run
