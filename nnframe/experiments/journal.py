"""Keeps a training run's directory up to date."""

import platform
import time
import warnings
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from nnframe.config import yaml_text
from nnframe.errors import ExperimentFailed, Interrupted, NNFrameError, SettingError
from nnframe.experiments.callbacks import Callback, restore_best
from nnframe.experiments.checkpoint import Checkpoint
from nnframe.experiments.divergence import Diverged
from nnframe.experiments.result import Result, row_counts
from nnframe.experiments.run import Run
from nnframe.predictor import Predictor
from nnframe.storage.run_directory import CONFIG, MODEL, REPORT, RunDirectory
from nnframe.version import __version__

INTERVAL = 1.0  # The least time between checkpoints, in seconds.
COST = 0.04  # The greatest share of the run that they may take.


class Journal(Callback, abstract=True):
    """Saves checkpoints by the clock. As a context, it records how the run ends, however that is.

    Nothing is written before `begin`, so bad input leaves no trace.
    """

    def __init__(self, directory: RunDirectory, resume: bool, no_plots: str = "") -> None:
        self.directory, self.resume, self.started = directory, resume, time.monotonic()
        self.no_plots = no_plots  # Why the report is to have none.
        self.checkpoint: Checkpoint | None = None  # The one to resume from.
        self.record: dict[str, Any] = {}  # What result.json holds.
        self.lock = ExitStack()

    def __enter__(self) -> "Journal":
        if not self.resume:
            self.directory.refuse_if_used()
            return self
        self.directory.refuse_if_no_run()
        with ExitStack() as lock:
            lock.enter_context(self.directory)
            if saved := self.directory.load_checkpoint():
                self.checkpoint = Checkpoint(*saved)
            with suppress(NNFrameError, KeyError, TypeError):
                self.started -= self.directory.read_result()["seconds"]
            self.lock = lock.pop_all()
        return self

    def begin(self, settings: dict[str, Any], run: Run, callbacks: list[Callback]) -> None:
        self.settings, self.run, self.callbacks = settings, run, callbacks
        record = _facts(run) | {"seed": settings["seed"], "gradient_check": None}
        if self.checkpoint:
            self._check_same_run(self.checkpoint, record)
            record["gradient_check"] = self.checkpoint.content["gradient_check"]
        if not self.resume:
            self.lock.enter_context(self.directory)
            self.directory.refuse_if_used()  # Again: another process may have been quicker.
        self.directory.write(CONFIG, yaml_text.dump(settings))
        self.record = record
        self._write_result("running")

    def _check_same_run(self, checkpoint: Checkpoint, record: dict[str, Any]) -> None:
        if changes := checkpoint.changes(self.settings, record["hashes"]):
            raise NNFrameError(
                f"{self.directory.path} cannot be resumed, because something changed: "
                f"{'; '.join(changes[:5])}. Put it back, or start a new run (init_from: carries "
                "the weights over)."
            )
        if (begun := checkpoint.epochs_begun()) > self.run.epochs:
            raise SettingError(
                f"is {self.run.epochs}, but the run has reached {begun}.", ("epochs",)
            )
        if (kernels := checkpoint.content["kernels"]) != record["kernels"]:
            warnings.warn(
                f"The run began on {kernels} kernels and goes on with {record['kernels']} ones, "
                "which round differently.",
                stacklevel=2,
            )

    def on_start(self, run: Run) -> None:
        self.save()

    def on_step(self, run: Run) -> None:
        if time.monotonic() > self.due:
            self.save()

    def on_end(self, run: Run) -> None:
        self.save()

    def save(self) -> None:
        began, data = time.monotonic(), self.run._data
        more = {key: self.record[key] for key in ("hashes", "kernels", "gradient_check")}
        if self.settings["init_from"]:  # That file may be gone by the time of a resume.
            more["inherited"] = [data.encoder.get_config(), data.target.get_config()]
        checkpoint = Checkpoint.of(self.run, self.callbacks, settings=self.settings, **more)
        self.directory.save_checkpoint(*checkpoint)
        self.directory.write_history(self.run.history)
        now = time.monotonic()
        self.due = now + max(INTERVAL, (now - began) / COST)

    def complete(self, result: Result) -> None:
        """result.json is written last: until it says so, the run is not complete."""
        result.predictor.save(self.directory.path / MODEL)
        self._write_report(result, **result._record())
        self._write_result("completed", **result._record())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self.lock:
            if error is None or not self.record:
                return
            status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            if isinstance(error, Interrupted):
                self.save()
            elif isinstance(error, Diverged):
                status = "diverged"
                self._salvage(error)
            with suppress(NNFrameError):  # On a full disk, the first error is the one to report.
                self._write_result(status, error=str(error))
                if isinstance(error, ExperimentFailed):
                    self._write_report(None, error=str(error))
            if type(error) is KeyboardInterrupt:  # Before the first step, or a second Ctrl-C.
                raise Interrupted(f"Interrupted. Continue with: {self.directory.resume_command()}")

    def _salvage(self, error: Diverged) -> None:
        run = self.run
        self.directory.write_history(run.history)
        if run._best:
            restore_best(run)
            predictor = Predictor(run.models, run._data.encoder, run._data.target)
            predictor.save(self.directory.path / MODEL)
            error.args = (f"{error} Epoch {run.best_epoch} is saved.",)

    def _write_report(self, result: Result | None, **more: Any) -> None:
        from nnframe.experiments.reporting import run_report

        report = run_report(self.run, self.settings, self._so_far() | more, result)
        self.directory.write(REPORT, report.html(self.no_plots))

    def _write_result(self, status: str, **more: Any) -> None:
        self.directory.write_result({"status": status} | self._so_far() | more)

    def _so_far(self) -> dict[str, Any]:
        return {"seconds": round(time.monotonic() - self.started, 3)} | self.record


def _facts(run: Run) -> dict[str, Any]:
    versions = {
        "nnframe": __version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
    }
    member = run._members[0]
    return {
        "versions": versions,
        "kernels": run.model.backend.kernels_used,
        "threads": run._threads,
        "ranks": member.ranks.size,
        "hashes": run._data.fingerprint(),
        "epochs": run.epochs,
        "rows": row_counts(run),
    }
