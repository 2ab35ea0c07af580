"""The user's classes that the combined runs take."""

import json
import signal
from pathlib import Path

import nnframe as nn


class Witness(nn.Callback):
    """Notes the rows that each member steps through, and interrupts if a file asks for it."""

    def on_step(self, run):
        refit = not len(run.members[0].validation_rows)
        ask = Path("interrupt-refit" if refit else "interrupt")
        if run.members[0].ranks.rank == 0 and run.epoch == (0 if refit else 1) and ask.exists():
            ask.unlink()
            signal.raise_signal(signal.SIGINT)

    def on_epoch(self, run):
        members = [[m.order.tolist(), m.validation_rows.tolist()] for m in run.members]
        if run.members[0].ranks.rank == 0:
            Path("members.json" if members[0][1] else "refit.json").write_text(json.dumps(members))
