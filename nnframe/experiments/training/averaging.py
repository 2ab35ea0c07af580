"""A running average of a model's weights, which is scored and kept in their place."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from nnframe.model.base import Model

INTERVAL = 8  # It takes in the weights after every so many steps, and at the end of an epoch.
RECENCY = 4  # The average's mean age is then a fifth of the run so far.


class WeightAverage:
    """Polynomial-decay averaging (Shamir and Zhang, 2013). It needs no length of the run.

    average += (weights - average) * RECENCY / (k + RECENCY - 1), at the k-th update
    """

    def __init__(self, model: Model, epoch_steps: int) -> None:
        self.parameters, self.epoch_steps = model.parameters(), epoch_steps
        self.values = {p.name: np.zeros_like(p.master) for p in self.parameters}

    def due(self, step: int) -> int:
        """In how many steps it takes in the weights, at the latest."""
        return INTERVAL - step % INTERVAL

    def update(self, epoch: int, step: int) -> None:
        """`epoch` counts from 0, and `step` from 1 within it."""
        if step % INTERVAL and step < self.epoch_steps:
            return
        k = epoch * -(-self.epoch_steps // INTERVAL) + -(-step // INTERVAL)
        for p in self.parameters:
            change = p.master - self.values[p.name]
            change *= RECENCY / (k + RECENCY - 1)
            self.values[p.name] += change

    def load(self) -> None:
        """Gives the model the average."""
        for p in self.parameters:
            p.value = self.values[p.name]

    @contextmanager
    def loaded(self) -> Iterator[None]:
        """The model has the average for a while, and then its own weights again."""
        own = [p.master.copy() for p in self.parameters]
        self.load()
        try:
            yield
        finally:
            for p, value in zip(self.parameters, own, strict=True):
                p.value = value
