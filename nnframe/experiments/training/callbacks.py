"""Callbacks, and those that choose the best epoch and stop a run."""

import logging
import signal
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnframe.component import Component
from nnframe.errors import Interrupted
from nnframe.experiments.ranks import Ranks
from nnframe.experiments.training.run import Run
from nnframe.metrics import HIGHER_IS_BETTER
from nnframe.model.state import get_weights, prefixed, set_weights, under
from nnframe.storage.run_directory import RunDirectory

log = logging.getLogger("nnframe")


class Callback(Component, abstract=True):
    """Watches or steers `Train`. A subclass defines the hooks that it needs."""

    def on_start(self, run: Run) -> None:
        """Before the first step, and again when a run is resumed."""

    def on_step(self, run: Run) -> None:
        """After each step. An ensemble's members take a few steps between calls."""

    def on_epoch(self, run: Run) -> None:
        """After each epoch, whose figures are `run.history[-1]`."""

    def on_end(self, run: Run) -> None:
        """After the last epoch, before the best one is put back."""

    def get_state(self) -> Any:
        """What must outlast a resume, as plain data."""

    def set_state(self, state: Any) -> None:
        """Takes back what `get_state` gave."""


class KeepBest(Callback, abstract=True):
    """Keeps the weights of the epoch that validates best: without validation, of the last."""

    def on_epoch(self, run: Run) -> None:
        if run._validates():
            if run.best_epoch and self._rank(run, run.epoch) >= self._rank(run, run.best_epoch):
                return
            run._best.clear()  # Or the old and the new would be in memory together.
            for i, model in enumerate(run.models):
                for name, array in prefixed(f"{i}/", get_weights(model)).items():
                    run._best[name] = array.copy()
        run.best_epoch = run.epoch

    def _rank(self, run: Run, epoch: int) -> tuple[float, float]:
        row, sign = run.history[epoch - 1], -1 if run._monitor in HIGHER_IS_BETTER else 1
        return np.nan_to_num(sign * row[f"validation_{run._monitor}"]), row["validation_cost"]


def restore_best(run: Run) -> None:
    for i, model in enumerate(run.models if run._best else ()):
        set_weights(model, under(f"{i}/", run._best))


@dataclass
class EarlyStopping(Callback, abstract=True):
    patience: int

    def on_epoch(self, run: Run) -> None:
        if run.epoch - run.best_epoch >= self.patience:
            log.info(
                f"Stopping early: no better epoch in the {self.patience} since {run.best_epoch}."
            )
            run.stop()


class StopRefit(Callback, abstract=True):
    """Ends a refit at the epoch that was best in the run that was scored.

    Under a time split the newest rows may hold something that no earlier row did. The refit then
    goes on until it fits its rows about as well as that epoch did (Goodfellow and others, 2016,
    algorithm 7.3).
    """

    def __init__(self, scored: Run) -> None:
        self.scored = scored

    def on_epoch(self, run: Run) -> None:
        best = self.scored.history[self.scored.best_epoch - 1]
        key = "train_rmse" if "train_rmse" in best else "train_cost"  # The target was rescaled.
        behind = run._data.splitter.times is not None and run.history[-1][key] > 1.05 * best[key]
        if run.epoch == self.scored.epoch or (run.epoch >= best["epoch"] and not behind):
            run.stop()


class StopOnSignal(Callback, abstract=True):
    """While entered, Ctrl-C and SIGTERM wait for the end of the step. A second one does not."""

    def __init__(self, ranks: Ranks, directory: RunDirectory) -> None:
        self.ranks, self.directory, self.signalled = ranks, directory, False

    def __enter__(self) -> "StopOnSignal":
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        self.before = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        for number, handler in self.before.items():
            signal.signal(number, handler)
        if kind is None:  # A signal may have come after the last step.
            self.on_step(self.run)

    def on_start(self, run: Run) -> None:
        self.run = run

    def _note(self, *_: object) -> None:
        if self.signalled and self.ranks.size == 1:  # mpiexec may pass a signal on twice.
            raise KeyboardInterrupt
        self.signalled = True

    def on_step(self, run: Run) -> None:
        if self.ranks.any(self.signalled):
            raise Interrupted(
                f"Interrupted after step {run.step:,}, and saved. "
                f"Continue with: {self.directory.resume_command()}"
            )
