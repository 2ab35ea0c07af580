"""The user's classes that the combined runs take."""

import json
import signal
from pathlib import Path

import numpy as np

import nnframe as nn


class Sample(nn.Layer):
    """Its gradient is derived. It draws noise, and adds a cost whose mean is known."""

    def fprop(self, x, train):
        mean, log_variance = np.split(x, 2, axis=1)
        self.add_cost("kl", 0.01 * (mean**2 + np.exp(log_variance) - log_variance).sum(axis=1))
        self.add_cost("fee", np.full(len(x), 0.25))
        return mean + train * np.exp(log_variance / 2) * self.rng.normal(size=mean.shape)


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
