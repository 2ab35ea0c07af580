"""A training run in progress: what callbacks see, and what a checkpoint saves."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnframe.backends.memory import by_blocks
from nnframe.datasets.data import Data, among, spread
from nnframe.datasets.splits import SplitPlan
from nnframe.experiments.training.member import Member, NotFinite
from nnframe.model import MLP
from nnframe.model.state import Tensors, prefixed, rules, under
from nnframe.model.step import bound_cost

TRAIN_SAMPLE = 1000  # Training rows that are scored after each epoch, for the history.


class Run:
    """What a callback is given.

    Attributes:
        model: The model; of an ensemble, the first member.
        models: Every member.
        epoch: The number of finished epochs.
        epochs: The number that is planned.
        epoch_steps: Steps in an epoch.
        history: A dict for each finished epoch. What a callback adds goes into history.csv.
        best_epoch: The epoch that has validated best, counting from 1.
    """

    def __init__(
        self,
        members: list[Member],
        data: Data,
        plan: SplitPlan,
        epochs: int,
        monitor: str,
        advance: Callable[[], None],
        threads: int,
    ) -> None:
        self._members, self._data, self._monitor, self._advance = members, data, monitor, advance
        self._plan, self._threads = plan, threads
        self._cost_weights = data.cost_weights(plan.rows["train"])
        self._first_weights: Tensors = {}  # Those that a refit starts from, unless they are drawn.
        self._first_history: list[dict[str, float]] = []  # In a refit, that of the scored run.
        self.models: list[MLP] = [member.model for member in members]
        self.model = self.models[0]
        self.epochs, self.epoch_steps = epochs, max(member.epoch_steps for member in members)
        self.history: list[dict[str, float]] = []
        self.best_epoch = 0
        self._best: Tensors = {}  # Its weights.
        self._stopped = False
        self._longest = max(members, key=lambda member: member.epoch_steps)

    @property
    def epoch(self) -> int:
        return len(self.history)

    @property
    def step(self) -> int:
        """The number of steps taken in this run."""
        return self.epoch * self.epoch_steps + self._longest.steps_taken

    def stop(self) -> None:
        """Ends the run once the present epoch is finished."""
        self._stopped = True

    def _unfinished(self) -> bool:
        return self._longest.steps_taken > 0 or (self.epoch < self.epochs and not self._stopped)

    def _begin_epoch(self) -> None:
        for member in self._members:
            member.begin_schedules(self.epoch, self.epochs)
            member.begin_epoch(self.epoch)

    def _end_epoch(self) -> None:
        members, headline = self._members, self._data.target.headline
        rows = sum(len(member.train_rows) for member in members)
        sample = [spread(member.train_rows, TRAIN_SAMPLE // len(members) + 1) for member in members]
        row: dict[str, float] = {
            "epoch": self.epoch + 1,
            "learning_rate": next((r._last_rate for r in rules(self.model) if r.global_step), 0.0),
            "train_cost": sum(member.cost_sum for member in members) / rows,
            f"train_{headline}": self._score(*self._outputs(sample), [headline])[headline],
        }
        if self._validates():
            scores = self._score(*self._validation_outputs(), [headline, self._monitor])
            row |= {f"validation_{name}": value for name, value in scores.items()}
        elif self._first_history:  # Schedules and callbacks then decide as they did before.
            row = self._first_history[self.epoch] | row
        for member in members:
            member.steps_taken, member.cost_sum = 0, 0.0
            for rule in rules(member.model):
                for schedule in rule._schedules().values():
                    schedule.observe(row.get("validation_cost", row["train_cost"]))
        self.history.append(row)

    def _validates(self) -> bool:
        return any(len(member.validation_rows) for member in self._members)

    def _validation_outputs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's output is the mean of the members that held it out."""
        outputs, rows = self._outputs([member.validation_rows for member in self._members])
        distinct, places, counts = np.unique(rows, return_inverse=True, return_counts=True)
        if len(distinct) == len(rows):
            return outputs, rows
        sums = np.zeros((len(distinct), *outputs.shape[1:]), outputs.dtype)
        np.add.at(sums, places, outputs)
        return (sums.T / counts.astype(sums.dtype)).T.copy(), distinct

    def _mean_outputs(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whole ensemble's outputs, for rows that no member trained on."""
        total = _finite_outputs(self._members[0], rows)
        for member in self._members[1:]:
            total += _finite_outputs(member, rows)
        total /= len(self._members)
        return total, rows

    def _outputs(self, rows: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Each member's outputs for its own rows, and those rows, all joined."""
        outputs = [_finite_outputs(*pair) for pair in zip(self._members, rows, strict=True)]
        return np.concatenate(outputs), np.concatenate(rows)

    def _score(self, outputs: np.ndarray, rows: np.ndarray, names: list[str]) -> dict[str, float]:
        """The cost and the named metrics, or all of them if the name is empty."""
        data = self._data
        losses = by_blocks(bound_cost(self.model).fprop, outputs, self._longest.y.source[rows])
        cost = np.average(losses.astype(float), weights=among(self._cost_weights, rows))
        scores = {"cost": float(cost)}
        for name in dict.fromkeys(names):
            scores |= data.target.score(outputs, data.y[rows], data.weights_of(rows), name)
        return scores

    def _release(self) -> None:
        """Frees the best epoch's copy and the rules' slots, once this run has been scored."""
        self._best.clear()
        for member in self._members:
            vars(member).update(step=None, replay=None)  # They hold views of the slots.
            for rule in rules(member.model):
                rule._flat.clear()
                rule.reset()

    def _get_state(self) -> tuple[Tensors, dict[str, Any]]:
        tensors = prefixed("best/", self._best) | prefixed("first/", self._first_weights)
        members = []
        for i, member in enumerate(self._members):
            own, plain = member.get_state()
            tensors |= prefixed(f"{i}/", own)
            members.append(plain)
        progress = {
            "history": self.history,
            "best_epoch": self.best_epoch,
            "stopped": self._stopped,
        }
        return tensors, progress | {"members": members}

    def _set_state(self, tensors: Tensors, plain: dict[str, Any]) -> None:
        for i, member in enumerate(self._members):
            member.set_state(under(f"{i}/", tensors), plain["members"][i])
        self.history, self.best_epoch = plain["history"], plain["best_epoch"]
        self._first_weights = under("first/", tensors)
        self._best, self._stopped = under("best/", tensors), plain["stopped"]


def _finite_outputs(member: Member, rows: np.ndarray) -> np.ndarray:
    outputs = member.outputs(rows)
    if not math.isfinite(outputs.sum(dtype=float)):
        bad = ~np.isfinite(outputs).reshape(len(rows), -1).all(axis=1)
        raise NotFinite(member, rows[bad][: member.batch_size])
    return outputs
