import logging
import os
import shutil
import signal
import warnings
from pathlib import Path
from typing import NamedTuple

# The tests share the cores, and idle threads would spin on them. A test of threads asks for some.
os.environ["OMP_NUM_THREADS"] = "1"

import pytest
from hypothesis import HealthCheck, settings

import nnframe
from nnframe.cli import main
from nnframe.reports import plots

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# Child processes must import the same nnframe, wherever they start.
FOLDERS = Path(nnframe.__file__).parents[1], Path(__file__).with_name("without_plots")
os.environ["PYTHONPATH"] = os.pathsep.join(map(str, FOLDERS))
# Plots take most of a small run's time, so only the tests that ask for `with_plots` have them.
has_matplotlib, plots.available = plots.available, lambda: False
# A shell's background job ignores Ctrl-C, and its children would too.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def root():
    return Path(__file__).parents[1]


@pytest.fixture(scope="module")
def with_plots():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plots, "available", has_matplotlib)
        yield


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


@pytest.fixture(scope="module", params=["chromium", "firefox", "webkit"])
def browser(request):
    """Each browser that `playwright install` has brought, or else the Chromium on PATH.

    It lasts for one module, because Playwright occupies this thread's event loop meanwhile.
    """
    name = request.param
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        engine, path = getattr(playwright, name), None
        if not Path(engine.executable_path).exists():
            if name in os.environ.get("REQUIRED_BROWSERS", ""):
                pytest.fail(f"Run: playwright install {name}")
            if name != "chromium" or not (path := shutil.which(name)):
                pytest.skip(f"Run: playwright install {name}")
        # Playwright itself turns off background networking, sync and updates.
        flags = ["--disable-gpu", "--disable-quic"] if name == "chromium" else []
        with engine.launch(executable_path=path, args=flags) as launched:
            yield launched


@pytest.fixture
def tab(browser):
    """A Playwright `Page`. An error in one of its scripts fails the test."""
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors
