"""Callbacks, and the built-in ones: the best epoch, stopping, and progress."""

import logging
import math
import signal
import sys
import threading
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from nnframe.component import Component
from nnframe.datasets.targets import headlines
from nnframe.errors import Interrupted, warn
from nnframe.experiments.ranks import Ranks
from nnframe.experiments.training.run import Run
from nnframe.model.state import prefixed
from nnframe.storage.run_directory import RunDirectory

log = logging.getLogger("nnframe")

LINES = 4  # About this many epochs of a long run get a line.
QUIET_SECONDS = 10  # An epoch also gets one after this long without any.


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
        if run.validates:
            if run.best_epoch and not self._is_kept(run):
                return
            run.best_weights = {}  # Otherwise the old and the new would be in memory together.
            with run.averaged():
                for i, model in enumerate(run.models):
                    run.best_weights |= prefixed(f"{i}/", model.state_dict())
        run.best_epoch = run.epoch

    def on_end(self, run: Run) -> None:
        if run.validates and run.best_epoch and self._rank(run, run.best_epoch)[0] == math.inf:
            warn(f"{run.monitor} was never finite, so the validation cost chose the best epoch.")

    def _is_kept(self, run: Run) -> bool:
        now = self._rank(run, run.epoch)
        if not run.tolerance:
            return now < self._rank(run, run.best_epoch)
        best = min(self._rank(run, epoch) for epoch in range(1, run.epoch))
        return now < (best[0] + run.tolerance * abs(best[0]), best[1])

    def _rank(self, run: Run, epoch: int) -> tuple[float, float]:
        row, sign = run.history[epoch - 1], run.monitor_sign
        score = sign * row[f"validation_{run.monitor}"]
        return math.inf if math.isnan(score) else score, row["validation_cost"]


@dataclass
class EarlyStopping(Callback, abstract=True):
    patience: int

    def on_epoch(self, run: Run) -> None:
        best = run.best_epoch
        if run.epoch - best >= self.patience:
            log.info("Stopping early: no better epoch in the %s since %s.", self.patience, best)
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
        # The targets were rescaled, so only an error in their own units compares with the old one.
        errors = [f"train_{name}" for name in headlines(run.data.target) if name.endswith("rmse")]
        worse = (run.history[-1][key] > 1.05 * best[key] for key in errors or ["train_cost"])
        behind = run.data.splitter.times is not None and any(worse)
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


class Progress(Callback, AbstractContextManager, abstract=True):
    """Shows a run's progress: as a bar on a terminal, and as plain lines elsewhere."""

    def __init__(self) -> None:
        self.bar: Any = None

    def __exit__(self, *error: object) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_start(self, run: Run) -> None:
        self.shown = time.monotonic()
        if sys.stderr.isatty():
            from tqdm import tqdm

            self.bar = tqdm(
                initial=run.step,
                total=run.epochs * run.epoch_steps,
                bar_format="{percentage:3.0f}% {bar} {elapsed}<{remaining} {desc}",
                dynamic_ncols=True,
            )

    def on_step(self, run: Run) -> None:
        if self.bar is not None:
            self.bar.update(run.step - self.bar.n)

    def on_epoch(self, run: Run) -> None:
        row = run.history[-1]
        names = [name for name in row if name.startswith("validation")]
        names = names if run.validates else ["train_cost"]
        scores = ", ".join(f"{name.partition('_')[2]} {row[name]:.4g}" for name in names)
        scores = f"{names[0].partition('_')[0]} {scores}"
        epoch = f"epoch {run.epoch}/{run.epochs}"
        regular = run.epoch % math.ceil(run.epochs / LINES) == 0 or run.epoch in (1, run.epochs)
        if self.bar is not None:
            self.bar.set_description_str(f"{epoch}: {scores}", refresh=False)
        elif regular or time.monotonic() - self.shown > QUIET_SECONDS:
            train = f"train cost {row['train_cost']:.4g}; " if run.validates else ""
            log.info(f"{epoch}: {train}{scores}")
            self.shown = time.monotonic()

    def on_end(self, run: Run) -> None:
        self.__exit__()
