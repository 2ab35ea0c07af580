"""Users' code that misbehaves on cue."""

import errno
import os
import time
from dataclasses import dataclass
from pathlib import Path

from nnframe import Callback


@dataclass
class Hazard(Callback):
    """Notes each epoch in epochs.log. `crawl` is slow in its second epoch while ./slow exists."""

    kind: str = "none"

    def on_step(self, run):
        if self.kind == "exit":
            os._exit(3)
        if self.kind == "raise":
            raise RuntimeError("out of luck")
        if self.kind == "full" and Path("full").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        if self.kind.startswith("crawl") and run.epoch == 1 and Path("slow").exists():
            Path(f"{self.kind}.pid").write_text(str(os.getpid()))
            time.sleep(0.2)

    def on_epoch(self, run):
        with open("epochs.log", "a") as log:
            log.write(f"{self.kind} {run.epoch} {os.getppid()}\n")
