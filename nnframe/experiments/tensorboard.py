"""Event files for TensorBoard."""

from pathlib import Path
from typing import Any, Self

from nnframe.errors import SettingError, require
from nnframe.experiments.base import Folder
from nnframe.experiments.callbacks import Callback
from nnframe.experiments.run import Run

FOLDER = "tensorboard"


class TensorBoard(Callback, abstract=True):
    """While entered, it writes every column of the history as a scalar, by epoch."""

    def __init__(self, out: Folder | None) -> None:
        if not out:
            raise SettingError("needs a run directory to write in. Set out=.", ("tensorboard",))
        self.library = require("tensorboardX", "tensorboardX", "tensorboard: true")
        self.folder = Path(out, FOLDER).absolute()

    def __enter__(self) -> Self:
        # A killed run's events end before its checkpoint or after it, so they are written anew.
        for old in self.folder.glob("events.out.tfevents.*"):
            old.unlink()
        self.writer: Any = self.library.SummaryWriter(str(self.folder), flush_secs=5)
        return self

    def __exit__(self, *error: object) -> None:
        self.writer.close()

    def on_start(self, run: Run) -> None:
        for row in run.history:
            self._write(row)

    def on_epoch(self, run: Run) -> None:
        self._write(run.history[-1])

    def _write(self, row: dict[str, float]) -> None:
        for name, value in row.items():
            split, _, metric = name.partition("_")
            tag = f"{metric}/{split}" if split in ("train", "validation") else name
            if name != "epoch" and isinstance(value, int | float):
                self.writer.add_scalar(tag, value, row["epoch"])
