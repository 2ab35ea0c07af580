"""One model's way through its rows, a batch at a time."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnframe.backends import CPU
from nnframe.backends.memory import Buffer
from nnframe.datasets.data import Data
from nnframe.datasets.splits import Fold
from nnframe.experiments.ranks import Ranks
from nnframe.model import MLP
from nnframe.model.replay import Replay
from nnframe.model.state import (
    Tensors,
    get_training_state,
    rules,
    set_training_state,
)


class NotFinite(Exception):
    """Raised by a step whose cost is not finite, before anything has moved."""

    def __init__(self, member: "Member", rows: np.ndarray) -> None:
        self.member, self.rows = member, rows


class Feed:
    """Gathers rows of an array into a reused buffer. All but integers come out in `dtype`."""

    def __init__(
        self, source: np.ndarray, backend: CPU, dtype: DTypeLike, scale: float | None = None
    ) -> None:
        self.source, self.scale, self.ops = np.ascontiguousarray(source), scale, backend._ops
        self.buffer = Buffer(source.shape[1:], backend._work_dtype if scale else source.dtype)
        floats = scale or source.dtype.kind not in "iu"
        cast = floats and self.buffer.dtype != dtype
        self.cast = Buffer(source.shape[1:], dtype) if cast else None

    def take(self, rows: np.ndarray) -> np.ndarray:
        batch = self.buffer[len(rows)]
        if self.scale:
            self.ops.gather_scaled(self.source, rows, self.scale, batch)
        else:
            self.ops.gather(self.source, rows, batch)
        if self.cast is None:
            return batch
        self.cast[len(rows)][...] = batch
        return self.cast[len(rows)]


class Member:
    """A model with its training and validation rows. An ensemble has several."""

    def __init__(
        self,
        model: MLP,
        data: Data,
        y: np.ndarray,
        fold: Fold,
        backend: CPU,
        ranks: Ranks,
    ) -> None:
        self.model, self.backend, self.ranks = model, backend, ranks
        self.train_rows, self.validation_rows = fold
        self.weights = data.cost_weights(self.train_rows)
        self.batch_size = min(backend.batch_size, len(self.train_rows))
        self.epoch_steps = math.ceil(len(self.train_rows) / self.batch_size)
        model._check_batch_fits(self.batch_size)
        self.x = Feed(data.x, model.backend, model.backend.dtype, data.scale)
        self.y = Feed(y, model.backend, y.dtype)
        self.shares = Buffer((), model.backend._work_dtype)  # Each row's, of its batch's cost.
        self.even_shares = np.full(self.batch_size, 1 / self.batch_size, self.shares.dtype)
        self.steps_taken = 0  # In this epoch.
        self.cost_sum = 0.0  # Over the rows of those steps.

    def begin_schedules(self, epoch: int, epochs: int) -> None:
        taken = epoch * self.epoch_steps + self.steps_taken
        for rule in rules(self.model):
            for schedule in rule._schedules().values():
                schedule._begin(max(rule.global_step - taken, 0), self.epoch_steps, epochs)

    def begin_epoch(self, epoch: int) -> None:
        # The order follows from the seed and the epoch, so a checkpoint need not hold it.
        self.order = self.backend._generator(f"epoch {epoch}").permutation(self.train_rows)
        self.step = self.model._step(None)
        self.replay = Replay(self.step)

    def take_step(self) -> None:
        start, step = self.steps_taken * self.batch_size, self.step
        rows = self.order[start : start + self.batch_size]
        count, shares = len(rows), self.even_shares
        if self.weights is not None or count < self.batch_size:
            shares = self._shares(rows)
        if self.ranks.size == 1:
            cost = self.replay.gradients(self.x.take(rows), self.y.take(rows), shares)
        else:
            cost = self._shared_backward(rows, shares)
        if not math.isfinite(cost):
            raise NotFinite(self, rows)
        step.update()
        self.steps_taken += 1
        self.cost_sum += cost * count

    def _shares(self, rows: np.ndarray) -> np.ndarray:
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        return np.divide(weights, len(rows), out=self.shares[len(rows)])

    def _shared_backward(self, rows: np.ndarray, shares: np.ndarray) -> float:
        mine = np.array_split(np.arange(len(rows)), self.ranks.size)[self.ranks.rank]
        # A rank left without rows takes one that counts for nothing: no layer sees an empty batch.
        rows, shares = (rows[mine], shares[mine]) if len(mine) else (rows[:1], shares[:1] * 0)
        outputs = self.step.root.fprop(self.x.take(rows), True)
        cost = self.step.backward(outputs, self.y.take(rows), shares)
        # Ranks see different rows, and a checkpoint holds only rank 0's running statistics.
        for layer in self.step.root._walk():
            for state in layer._states.values():
                state.value = self.ranks.broadcast(state.value)
        return self.ranks.sum_gradients(self.step.parameters, cost)

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        """The model's outputs for these rows, which the ranks share out."""
        model, mine = self.model, np.array_split(rows, self.ranks.size)[self.ranks.rank]
        outputs = np.empty((len(mine), *model.output_shape), model.backend._work_dtype)
        for start in range(0, len(mine), model._predict_rows):
            part = slice(start, start + model._predict_rows)
            outputs[part] = model._forward(self.x.take(mine[part]), False)
        return np.concatenate(self.ranks.gather(outputs))

    def get_state(self) -> tuple[Tensors, dict[str, Any]]:
        tensors, plain = get_training_state(self.model)
        return tensors, plain | {"steps_taken": self.steps_taken, "cost_sum": self.cost_sum}

    def set_state(self, tensors: Tensors, plain: dict[str, Any]) -> None:
        set_training_state(self.model, tensors, plain)
        self.steps_taken, self.cost_sum = plain["steps_taken"], plain["cost_sum"]
