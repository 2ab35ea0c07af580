"""Shows how a run is getting on: a bar on a terminal, and plain lines elsewhere."""

import logging
import math
import sys
import time
from typing import Any

from nnframe.experiments.training.callbacks import Callback
from nnframe.experiments.training.run import Run

log = logging.getLogger("nnframe")

LINES = 20  # Of a long run, about this many epochs get a line...
QUIET_SECONDS = 10  # ...and more, rather than fall silent for longer than this.


class Progress(Callback, abstract=True):
    def __init__(self) -> None:
        self.bar: Any = None

    def __enter__(self) -> "Progress":
        return self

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
        names = names if run._validates() else ["train_cost"]
        scores = ", ".join(f"{name.partition('_')[2]} {row[name]:.4g}" for name in names)
        scores = f"{names[0].partition('_')[0]} {scores}"
        epoch = f"epoch {run.epoch}/{run.epochs}"
        if self.bar is not None:
            self.bar.set_description_str(f"{epoch}: {scores}", refresh=False)
        elif self._is_due(run):
            train = f"train cost {row['train_cost']:.4g}; " if run._validates() else ""
            log.info(f"{epoch}: {train}{scores}")
            self.shown = time.monotonic()

    def on_end(self, run: Run) -> None:
        self.__exit__()

    def _is_due(self, run: Run) -> bool:
        regular = run.epoch % math.ceil(run.epochs / LINES) == 0 or run.epoch in (1, run.epochs)
        return regular or time.monotonic() - self.shown > QUIET_SECONDS
