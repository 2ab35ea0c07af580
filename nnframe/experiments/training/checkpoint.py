"""Checkpoints, which hold all that a run needs to resume exactly."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from nnframe.component import self_contained
from nnframe.config.document import differences, flatten
from nnframe.datasets.targets import dotted_name
from nnframe.errors import Interrupted
from nnframe.experiments.training.callbacks import Callback
from nnframe.experiments.training.run import Run
from nnframe.metrics import OF_POSITIVE
from nnframe.model.state import Tensors

STOPPING = ("epochs", "patience", "tolerance")  # The default model's `epochs` decide the others.
MAY_CHANGE = (*STOPPING, "backend.threads", "backend.kernels", "tensorboard", "threshold")
# A checkpoint that lacks these keys ran with these values.
LATER_SETTINGS = {"refit": False, "average_weights": False}
INTERVAL = 1.0  # Checkpoints are at least this many seconds apart.
COST = 0.04  # They take at most this share of the run's time.


class Checkpoint(NamedTuple):
    tensors: Tensors
    content: dict[str, Any]

    @classmethod
    def of(cls, run: Run, callbacks: list[Callback], **more: Any) -> "Checkpoint":
        tensors, progress = run.get_state()
        generator: Any = None
        if not self_contained([run.model, callbacks, run.members[0].transforms]):
            generator = np.random.get_state(legacy=False)
            generator["state"]["key"] = generator["state"]["key"].tolist()
        states = [callback.get_state() for callback in callbacks]
        content = {"run": progress, "callbacks": states, "global_generator": generator}
        return cls(tensors, content | more)

    def restore(self, run: Run, callbacks: list[Callback]) -> None:
        """Gives up the tensors, which would otherwise double the memory of the whole run."""
        run.set_state(self.tensors, self.content["run"])
        self.tensors.clear()
        for callback, state in zip(callbacks, self.content["callbacks"], strict=True):
            callback.set_state(state)
        if self.content["global_generator"]:
            np.random.set_state(self.content["global_generator"])

    def epochs_begun(self) -> int:
        progress = self.content["run"]
        return len(progress["history"]) + any(m["steps_taken"] for m in progress["members"])

    def changes(self, settings: dict[str, Any], hashes: dict[str, str]) -> list[str]:
        """How these settings and this data differ from those that were saved.

        The data is judged by its hashes, so a file may move. A field that only a later release has
        is no change, but a component that was not there is.
        """
        saved = self.content["settings"]
        before = LATER_SETTINGS | flatten(saved | {"metrics": _kept_metrics(saved, settings)})
        now = flatten(settings | {"metrics": _kept_metrics(settings, saved)})
        paths = dict.fromkeys([*before, *(key for key in now if key.endswith(".type"))])
        fixed = [path for path in paths if path not in MAY_CHANGE]
        if self.content["hashes"] == hashes:
            fixed = [path for path in fixed if not path.startswith("dataset.")]
            if str(saved.get("monitor")).rpartition(".")[2] in OF_POSITIVE:  # It chose the epoch.
                fixed += [path for path in before | now if path.startswith("dataset.positive")]
            return differences(before, now, fixed)
        values = [value for key, value in now.items() if key.startswith("dataset.")]
        files = " or ".join(v for v in values if isinstance(v, str) and os.path.isabs(v))
        data = f"the data in {files or 'the dataset'} is not what it was"
        return [data, *differences(before, now, fixed)]


def _kept_metrics(settings: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """The metrics that both have. One may come or go, but its column must keep its meaning."""
    ours, theirs = (
        {dotted_name(m["output"], m["type"].rpartition(":")[2]): m for m in each.get("metrics", [])}
        for each in (settings, other)
    )
    return {name: metric for name, metric in ours.items() if name in theirs}


class Checkpointer(Callback, AbstractContextManager, abstract=True):
    """Calls `save` at the start, by the clock, at the end, and as a context when interrupted."""

    def __init__(self, save: Callable[[], None]) -> None:
        self.save = save

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, Interrupted) and self.unsaved:
            self.save()

    def on_start(self, run: Run) -> None:
        began = time.monotonic()
        self.save()
        now = time.monotonic()
        self.due, self.unsaved = now + max(INTERVAL, (now - began) / COST), False

    def on_step(self, run: Run) -> None:
        self.unsaved = True
        if time.monotonic() > self.due:
            self.on_start(run)

    def on_end(self, run: Run) -> None:
        self.on_start(run)
