"""Keeps a training run's directory up to date, and picks a run up from it."""

import os
import platform
import time
import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from nnframe.config import paths, yaml_text
from nnframe.errors import Interrupted, NNFrameError, SettingError
from nnframe.experiments.callbacks import Callback, restore_best
from nnframe.experiments.divergence import Diverged
from nnframe.experiments.result import Result, row_counts
from nnframe.experiments.run import Run
from nnframe.model.state import Tensors
from nnframe.predictor import Predictor
from nnframe.storage.run_directory import CONFIG, MODEL, RunDirectory
from nnframe.version import __version__

INTERVAL = 1.0  # The least time between checkpoints, in seconds.
COST = 0.04  # The greatest share of the run that they may take.
MAY_CHANGE = ("epochs", "backend.threads", "backend.kernels", "tensorboard")

Saved = tuple[Tensors, dict[str, Any]]


class Journal(Callback, abstract=True):
    """Saves checkpoints by the clock. As a context, it records how a run ends, however that is."""

    def __init__(
        self,
        directory: RunDirectory,
        settings: dict[str, Any],
        run: Run,
        callbacks: list[Callback],
        started: float,
    ) -> None:
        self.directory, self.settings, self.run = directory, settings, run
        self.callbacks, self.started = callbacks, started
        backend = run.model.backend
        self.record: dict[str, Any] = {
            "status": "running",
            "versions": {
                "nnframe": __version__,
                "numpy": np.__version__,
                "python": platform.python_version(),
            },
            "seed": settings["seed"],
            "kernels": backend.kernels_used,
            "threads": backend.thread_count,
            "ranks": run._longest.ranks.size,
            "hashes": run._data.fingerprint(),
            "epochs": run.epochs,
            "rows": row_counts(run),
            "gradient_check": None,
        }

    def pick_up(self) -> Saved | None:
        """The last checkpoint, once it is certain that it belongs to this data and these settings."""
        if not (saved := self.directory.load_checkpoint()):
            return None
        then = saved[1]
        self._refuse_changes(then)
        if (done := len(then["run"]["history"])) > self.run.epochs:
            raise SettingError(f"is {self.run.epochs}, but {done} are done already.", ("epochs",))
        if then["kernels"] != self.record["kernels"]:
            warnings.warn(
                f"The run began on {then['kernels']} kernels and goes on with "
                f"{self.record['kernels']} ones, which round differently.",
                stacklevel=2,
            )
        self.record["gradient_check"] = then["gradient_check"]
        with suppress(NNFrameError, KeyError, TypeError):
            self.started -= self.directory.read_result()["seconds"]
        return saved

    def _refuse_changes(self, then: dict[str, Any]) -> None:
        before, now = paths.flatten(then["settings"]), paths.flatten(self.settings)
        same_data = then["hashes"] == self.record["hashes"]
        # A setting that only a later release has was not changed by anyone.
        changes = [
            f"{key} was {before[key]!r}, and is now {now.get(key)!r}"
            for key in before
            if before[key] != now.get(key) and key not in MAY_CHANGE
            if not (same_data and key.startswith("dataset."))
        ]
        if not changes and _length(before) != _length(now):
            changes.append("layers or callbacks were added")
        if not same_data:
            files = [v for k, v in now.items() if k.startswith("dataset.") and _is_file(v)]
            changes.append(f"the data in {' or '.join(files) or 'the dataset'} is not what it was")
        if changes:
            raise NNFrameError(
                f"{self.directory.path} cannot be resumed, because something changed: "
                f"{'; '.join(changes[:5])}. Put it back, or start a new run (init_from: carries the "
                "weights over)."
            )

    def __enter__(self) -> "Journal":
        self.directory.write(CONFIG, yaml_text.dump(self.settings))
        self._write_result("running")
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Interrupted):
            self.save()
        if isinstance(error, Diverged):
            self.directory.write_history(self.run.history)
            if self.run._best:
                restore_best(self.run)
                data = self.run._data
                Predictor(self.run.models, data.encoder, data.target).save(
                    self.directory.path / MODEL
                )
                error.args = (f"{error} Epoch {self.run.best_epoch} is saved.",)
        if error is not None:
            statuses = {
                Diverged: "diverged",
                Interrupted: "interrupted",
                KeyboardInterrupt: "interrupted",
            }
            with suppress(NNFrameError):  # On a full disk, the first error is the one to report.
                self._write_result(statuses.get(type(error), "failed"), error=str(error))

    def on_start(self, run: Run) -> None:
        self.save()

    def on_step(self, run: Run) -> None:
        if time.monotonic() > self.due:
            self.save()

    def on_end(self, run: Run) -> None:
        self.save()

    def save(self) -> None:
        began = time.monotonic()
        tensors, plain = get_state(self.run, self.callbacks)
        shared = {key: self.record[key] for key in ("hashes", "kernels", "gradient_check")}
        self.directory.save_checkpoint(tensors, plain | shared | {"settings": self.settings})
        self.directory.write_history(self.run.history)
        now = time.monotonic()
        self.due = now + max(INTERVAL, (now - began) / COST)

    def complete(self, result: Result) -> None:
        """result.json is written last: until it says so, the run is not complete."""
        result.predictor.save(self.directory.path / MODEL)
        self._write_result("completed", **result._record())

    def _write_result(self, status: str, **more: Any) -> None:
        seconds = round(time.monotonic() - self.started, 3)
        self.directory.write_result(self.record | {"status": status, "seconds": seconds} | more)


def get_state(run: Run, callbacks: list[Callback]) -> Saved:
    tensors, plain = run._get_state()
    state: Any = np.random.get_state(legacy=False)
    state["state"]["key"] = state["state"]["key"].tolist()
    return tensors, {
        "run": plain,
        "callbacks": [callback.get_state() for callback in callbacks],
        "global_generator": state if run._runs_users_code else None,
    }


def set_state(run: Run, callbacks: list[Callback], saved: Saved) -> None:
    tensors, plain = saved
    run._set_state(tensors, plain["run"])
    for callback, state in zip(callbacks, plain["callbacks"], strict=True):
        callback.set_state(state)
    if plain["global_generator"]:
        np.random.set_state(plain["global_generator"])


def _length(settings: dict[str, Any]) -> int:
    """How many components the settings hold."""
    return sum(key.endswith(".type") for key in settings)


def _is_file(value: object) -> bool:
    return isinstance(value, str) and os.path.isabs(value)
