"""Event files for TensorBoard."""

import struct
import time
from pathlib import Path
from typing import Any

from nnframe.errors import SettingError, require, warn
from nnframe.experiments.base import Folder
from nnframe.experiments.training.callbacks import Callback
from nnframe.experiments.training.run import Run
from nnframe.storage.run_directory import EVENTS


class TensorBoard(Callback, abstract=True):
    """Writes every column of the history as a scalar, by epoch.

    It does without tensorboardX's writer, whose thread dies of a failed write and hangs the run.
    """

    def __init__(self, out: Folder | None) -> None:
        if not out:
            raise SettingError("needs a run directory to write in. Set out=.", ("tensorboard",))
        require("tensorboardX", "tensorboardX", "tensorboard: true")
        self.directory = Path(out).absolute()
        self.path = self.directory / EVENTS.replace("*", f"{time.time():.0f}.nnframe")
        self.failed = False

    def on_start(self, run: Run) -> None:
        # A killed run's events end before its checkpoint or after it, so they are written anew.
        for old in self.directory.glob(EVENTS):
            old.unlink()
        self._append([_record(file_version="brain.Event:2"), *map(_scalars, run.history)])

    def on_epoch(self, run: Run) -> None:
        self._append([_scalars(run.history[-1])])

    def _append(self, records: list[bytes]) -> None:
        if self.failed:
            return
        try:
            self.path.parent.mkdir(exist_ok=True)
            with open(self.path, "ab") as file:
                file.writelines(records)
        except OSError as error:
            self.failed = True
            warn(
                f"{self.path} cannot be written: {error.strerror}. Training goes on without "
                "TensorBoard's events."
            )


def _scalars(row: dict[str, float]) -> bytes:
    from tensorboardX.summary import scalar

    values = []
    for name, value in row.items():
        split, _, metric = name.partition("_")
        tag = f"{metric}/{split}" if split in ("train", "validation") else name
        if name != "epoch" and isinstance(value, int | float):
            values += scalar(tag, value).value
    return _record(step=int(row["epoch"]), summary={"value": values})


def _record(**fields: Any) -> bytes:
    """An Event as a TFRecord: its length and its bytes, each followed by a checksum."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = struct.pack("<Q", len(event)), event
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
