"""Keeps a training run's directory up to date."""

import math
import os
import platform
import shutil
import time
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from nnframe.config import yaml_text
from nnframe.errors import ExperimentFailed, Interrupted, NNFrameError, SettingError, warn
from nnframe.experiments.training.callbacks import Callback
from nnframe.experiments.training.checkpoint import Checkpoint
from nnframe.experiments.training.result import Result, predictor_of, row_counts
from nnframe.experiments.training.run import Run
from nnframe.experiments.training.step import Diverged
from nnframe.storage.predictions import HeldOutFile
from nnframe.storage.run_directory import CONFIG, HELD_OUT, HISTORY, MODEL, REPORT, RunDirectory
from nnframe.version import __version__

REFIT = ".refit"  # This folder holds a refit's checkpoints until it has finished.
# These keys of result.json describe the saved model, and stay until another model replaces it.
SCORE_KEYS = (
    "epochs_done",
    "best_epoch",
    "scored",
    "refit",
    "metrics",
    "higher_is_better",
    "baselines",
    "positive",
    "threshold",
)


class RunWriter:
    """Writes a run's files. As a context, it records how the run ends, however that is.

    Nothing is written before `begin`, so bad input leaves no trace.
    """

    def __init__(
        self, directory: RunDirectory, resume: bool, warned: list[str], sweep_page: str = ""
    ) -> None:
        """`warned` grows with each warning. A trial's report links to `sweep_page`."""
        self.directory, self.resume, self.started = directory, resume, time.monotonic()
        self.warned, self.sweep_page = warned, sweep_page
        self.resume_warnings = 0  # It counts those that a resume gave before training went on.
        self.checkpoint: Checkpoint | None = None  # A resumed run starts from it.
        self.record: dict[str, Any] = {}  # This is the content of result.json.
        self.earlier: dict[str, Any] = {}  # This was its content before a resume.
        self.begun = False  # It is true once this run has written config.yaml.
        self.refit = RunDirectory(directory.path / REFIT)
        self.lock = ExitStack()

    def __enter__(self) -> "RunWriter":
        if not self.resume:
            self.directory.refuse_if_used()
            return self
        self.directory.refuse_if_no_run()
        with ExitStack() as lock:
            lock.enter_context(self.directory)
            if saved := self.directory.load_checkpoint():
                self.checkpoint = Checkpoint(*saved)
            with suppress(NNFrameError, KeyError, TypeError):
                self.earlier = self.directory.read_result()
                self.started -= self.earlier["seconds"]
            trained = any((self.directory.path / n).exists() for n in (MODEL, HISTORY, "trials"))
            if not saved and (trained or self.earlier.get("status") == "completed"):
                raise NNFrameError(
                    f"{self.directory.path} has no checkpoint, so it cannot be resumed, and what "
                    "it holds is never overwritten. Start a new run (init_from: carries the "
                    "weights over)."
                )
            self.lock = lock.pop_all()
        return self

    def begin(
        self, settings: dict[str, Any], derived: list[str], run: Run, callbacks: list[Callback]
    ) -> None:
        self.settings, self.run, self.callbacks = settings, run, callbacks
        python = platform.python_version()
        record = {
            "versions": {"nnframe": __version__, "numpy": np.__version__, "python": python},
            "kernels": run.model.backend.kernels_used,
            "threads": run.threads,
            "ranks": run.members[0].ranks.size,
            "hashes": run.data.fingerprint(),
            "epochs": run.epochs,
            "rows": row_counts(run.plan),
            "seed": settings["seed"],
            "gradient_check": None,
            "derived": self.earlier.get("derived", derived),  # config.yaml spells them out.
        }
        if self.checkpoint:
            self._check_same_run(self.checkpoint, record)
            record["gradient_check"] = self.checkpoint.content["gradient_check"]
        self.config = yaml_text.dump(settings)
        self.held_out = HeldOutFile(run.data, run.plan, math.prod(run.model.root.output_shape))
        if not self.resume:
            self.lock.enter_context(self.directory)
            self.directory.refuse_if_used()  # Another process may have taken it since __enter__.
        self.record = record | {k: v for k, v in self.earlier.items() if k in SCORE_KEYS}
        if not self.checkpoint:  # Otherwise the files stay as they are until a save has worked.
            self._write_settings()

    def _write_settings(self) -> None:
        self.directory.write(CONFIG, self.config)
        self.begun = True
        self._write_result("running")

    def _check_same_run(self, checkpoint: Checkpoint, record: dict[str, Any]) -> None:
        remedy = "start a new run (init_from: carries the weights over)."
        changes = checkpoint.changes(self.settings, record["hashes"])
        self.directory.refuse_if_changed(changes, remedy)
        epochs = self.run.epochs
        begun = max(checkpoint.epochs_begun(), self.earlier.get("epochs_done", 0))
        if begun > epochs:
            raise SettingError(f"is {epochs}, but the run has reached {begun}.", ("epochs",))
        if (kernels := checkpoint.content["kernels"]) != record["kernels"]:
            warn(
                f"The run began on {kernels} kernels and goes on with {record['kernels']} ones, "
                "which round differently."
            )

    def save_checkpoint(self) -> None:
        data = self.run.data
        more = {key: self.record[key] for key in ("hashes", "kernels", "gradient_check")}
        if not self.begun:
            self.resume_warnings = len(self.warned)
        more["warnings"] = self._warnings(self.resume_warnings)
        more["plan_version"] = data.splitter.version
        if kinds := self.checkpoint and self.checkpoint.content.get("kept_kinds"):
            more["kept_kinds"] = kinds
        if self.settings["init_from"]:  # That file may be gone by the time of a resume.
            more["inherited"] = [data.encoder.get_config(), data.target.get_config()]
        checkpoint = Checkpoint.of(self.run, self.callbacks, settings=self.settings, **more)
        self.directory.save_checkpoint(*checkpoint)
        if not self.begun:
            self._write_settings()
        self.directory.write_history(self.run.history)

    def save_refit(self, refit: Run) -> None:
        with self.refit:
            self.refit.save_checkpoint(*Checkpoint.of(refit, self.callbacks, of=self._progress()))

    def refit_checkpoint(self) -> Checkpoint | None:
        """Returns an unfinished refit's checkpoint, unless the run has been extended since."""
        saved = self.refit.load_checkpoint()
        return Checkpoint(*saved) if saved and saved[1]["of"] == self._progress() else None

    def _progress(self) -> list[int]:
        return [self.run.epochs, self.run.epoch, self.run.best_epoch]

    def save_model(self, result: Result) -> None:
        """Writes the model and its scored rows. The scores go into result.json from now on."""
        result.predictor.save(self.directory.path / MODEL)
        outputs = result.evaluation.outputs
        self.record = {k: v for k, v in self.record.items() if k not in SCORE_KEYS} | {
            "epochs_done": len(result.history),
            "best_epoch": result.best_epoch,
            "scored": {split: len(rows) for split, (_, rows) in outputs.items()},
            "held_out_step": self.held_out.step,
            "refit": result.refit,
            "metrics": result.metrics,
        }
        if result.predictor.positive is not None:
            self.record["positive"] = result.predictor.positive
            self.record["threshold"] = result.predictor.threshold
        if own := self.run.metrics:  # `compare` then needs no class of the user's.
            self.record["higher_is_better"] = {each.key: each.higher_is_better for each in own}
        if not result.refit:
            self.held_out.write(self.directory.path / HELD_OUT, self.run.data.target, outputs)

    def complete(self, result: Result) -> None:
        """result.json is written last: until it says so, the run is not complete."""
        self.record["baselines"] = result.baselines
        self._write_report(result)
        self._write_result("completed")
        shutil.rmtree(self.refit.path, ignore_errors=True)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self.lock:
            if error is None or not self.begun:
                return
            status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            if isinstance(error, Diverged):
                status = "diverged"
                self._salvage(error)
            with suppress(NNFrameError):  # On a full disk, the first error is the one to report.
                self._write_result(status, error=str(error))
                if isinstance(error, ExperimentFailed) and "metrics" not in self.record:
                    self._write_report(None, error=str(error))
            if type(error) is KeyboardInterrupt:  # It came before the first step, or twice.
                raise Interrupted(f"Interrupted. Continue with: {self.directory.resume_command()}")

    def _salvage(self, error: Diverged) -> None:
        run = self.run
        self.directory.write_history(run.history)
        if run.best_weights and "metrics" not in self.record:
            run.restore_best()
            predictor_of(run).save(self.directory.path / MODEL)
            error.args = (f"{error} Epoch {run.best_epoch} is saved.",)

    def _write_report(self, result: Result | None, **more: Any) -> None:
        from nnframe.experiments.training.reporting import RunReport

        # Reading the table again would be a good part of a short trial.
        read = self.held_out.cells if self.sweep_page else self.run.data.read_cells
        report = RunReport(self.run, self.settings, self._so_far() | more, result, read)
        self.directory.write(REPORT, report.html(self.sweep_page))

    def _write_result(self, status: str, **more: Any) -> None:
        self.directory.write_result({"status": status} | self._so_far() | more)

    def _so_far(self) -> dict[str, Any]:
        seconds = round(time.monotonic() - self.started, 3)
        return {"seconds": seconds, "warnings": self._warnings()} | self.record

    def _warnings(self, start: int = 0) -> list[str]:
        """A checkpoint has none about resuming or about the scores: a resume gives those anew."""
        earlier = self.checkpoint.content.get("warnings", []) if self.checkpoint else []
        new = [  # config.yaml has absolute paths, so a resume may name the same file otherwise.
            message
            for message in self.warned[start:]
            if not any(each.endswith(message.rpartition(os.sep)[2]) for each in earlier)
        ]
        return [*earlier, *dict.fromkeys(new)]
