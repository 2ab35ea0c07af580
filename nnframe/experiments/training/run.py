"""A training run in progress: what callbacks see, and what a checkpoint saves."""

import dataclasses
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from typing import Any

import numpy as np

from nnframe.backends.cache import cache
from nnframe.component import internal, self_contained
from nnframe.component.convert import Reader, components, plain_config
from nnframe.datasets.data import Data, select_weights, spread
from nnframe.datasets.splits import SplitPlan
from nnframe.datasets.targets import Scores, Tokens, headlines
from nnframe.errors import NNFrameError
from nnframe.experiments.training.scoring import Outputs, mean_of, scores_of
from nnframe.experiments.training.step import Member
from nnframe.metrics import Metric, higher_is_better
from nnframe.model import state
from nnframe.model.base import Model
from nnframe.model.state import Tensors, prefixed, rules_of, under
from nnframe.rules.base import schedules_of

TRAIN_SAMPLE = 1000  # This many training rows are scored after each epoch, for the history.
TRAIN_TOKENS = 8192  # Of a text, as many rows are scored as hold this many.
SYNC_STEPS = 32  # An ensemble's members take at most this many steps before the threads meet again.
SYNC_SECONDS = 0.1  # Slow members meet after about this long, so that Ctrl-C is prompt.
TURNS = 4  # When the clock sets the steps between meetings, a member takes them in this many turns.
TURN_STEPS = 2  # Otherwise a turn has this many steps. Short turns keep every core busy.


@dataclasses.dataclass
class Start:
    """How a run began, which is how its refit begins."""

    settings: dict[str, Any]  # The model's config, before any callback changed it.
    parameters: dict[str, list[Any]]  # Whether each is trainable, and its factor of the rate.
    fresh: bool = True  # Whether the model was built for this run.
    callbacks: list[Any] | None = None  # These are the states of the user's callbacks.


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
        plan: SplitPlan,
        epochs: int,
        monitor: str,
        tolerance: float,
        metrics: list[Metric],
        threads: int,
        at_once: int,
    ) -> None:
        """`at_once` members train at a time, each on a thread."""
        self.members, self.plan, self.monitor, self._at_once = members, plan, monitor, at_once
        self.threads, self.metrics, self.tolerance = threads, metrics, tolerance
        self.monitor_sign = -1 if higher_is_better(monitor, metrics) else 1
        self.data: Data = members[0].data
        self.models: list[Model] = [member.model for member in members]
        self.model = self.models[0]
        self._longest = max(members, key=lambda member: member.epoch_steps)
        self.epochs, self.epoch_steps = epochs, self._longest.epoch_steps
        self.validates = any(len(member.validation_rows) for member in members)
        self.cost_weights = self.data.cost_weights(plan.rows["train"])
        self.history: list[dict[str, float]] = []
        self.scored_history: list[dict[str, float]] = []  # In a refit, that of the scored run.
        self.best_epoch, self._stopped = 0, False
        self.best_weights: Tensors = {}
        self.first_weights: Tensors = {}  # A refit starts from these, unless it draws its own.
        self.start = Start(plain_config(self.model), state.options_of(self.model.root))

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

    @internal
    def go_on(self) -> None:
        """Undoes `stop`."""
        self._stopped = False

    @internal
    def loop(self, callbacks: list[Any], on_step: list[Any]) -> None:
        """Runs the epochs that are left. `on_step` are the hooks to call after each step."""
        advance = self._step_alone if len(self.members) == 1 else self._step_members
        # With a user's code or other ranks, the results may depend on when the members meet.
        first = self.members[0]
        observed = first.watched or first.ranks.size > 1 or first.transforms
        self._paced_by_clock = not observed and self_contained(self.model)
        self._sync_steps = 1 if self._paced_by_clock else SYNC_STEPS
        for callback in callbacks:
            callback.on_start(self)
        while self._longest.steps_taken or (self.epoch < self.epochs and not self._stopped):
            for member in self.members:
                member.begin_epoch(self.epoch, self.epochs)
            while self._longest.steps_taken < self.epoch_steps:
                advance()
                for hook in on_step:
                    hook(self)
            with self.averaged():
                self._end_epoch()
            for callback in callbacks:
                callback.on_epoch(self)
        for callback in callbacks:
            callback.on_end(self)

    @contextmanager
    @internal
    def averaged(self) -> Iterator[None]:
        """Meanwhile the models have the weights that count: their averages, if they keep any."""
        with ExitStack() as stack:
            for member in self.members:
                if member.average:
                    stack.enter_context(member.average.loaded())
            yield

    @internal
    def follow_settings(self) -> None:
        for member in self.members:
            if member.settings.changed():
                member.plan_step()

    def _step_alone(self) -> None:
        self._longest.advance(self.epoch_steps)

    def _step_members(self) -> None:
        """Members share nothing, so their results do not depend on which thread takes a step."""
        from concurrent.futures import ThreadPoolExecutor

        start, steps = time.perf_counter(), self._sync_steps
        goal = self._longest.steps_taken + steps
        turn = math.ceil(steps / TURNS) if self._paced_by_clock else TURN_STEPS
        waiting = deque((member, min(goal, member.epoch_steps)) for member in self.members)
        pool = self._pool = vars(self).get("_pool") or ThreadPoolExecutor(self._at_once)
        contexts = [copy_context() for _ in range(self._at_once - 1)]  # They hold the warnings.
        others = [pool.submit(context.run, _work, waiting, turn) for context in contexts]
        try:
            _work(waiting, turn)
        finally:
            for other in others:
                other.result()
        if self._paced_by_clock and goal <= self.epoch_steps:
            fitting = int(steps * SYNC_SECONDS / (time.perf_counter() - start))
            self._sync_steps = min(max(fitting, 1), SYNC_STEPS)

    def _end_epoch(self) -> None:
        members, shown = self.members, headlines(self.data.target)
        rows = sum(member.epoch_size for member in members)
        size = TRAIN_SAMPLE
        if isinstance(self.data.target, Tokens):
            size = TRAIN_TOKENS // self.data.y.shape[1]
        sample = [spread(member.train_rows, size // len(members) + 1) for member in members]
        rates = (
            rule.rule_state.last_rate for rule in rules_of(self.model.root) if rule.global_step
        )
        row: dict[str, float] = {
            "epoch": self.epoch + 1,
            "learning_rate": next(rates, 0.0),
            "train_cost": sum(member.cost_sum for member in members) / rows,
        }
        names = [*shown, self.monitor, *(metric.key for metric in self.metrics)]
        scores = self.score(self._outputs(sample), shown) if shown else {}
        row |= {f"train_{name}": scores[name] for name in shown}
        for name in dict.fromkeys(name for member in members for name in member.added_sums):
            if name in ("cost", *names):
                raise NNFrameError(f"add_cost cannot use the name {name!r}, which is a metric's.")
            row[f"train_{name}"] = sum(m.added_sums.get(name, 0) for m in members) / rows
        if self.validates:
            scores = self.score(self.validation_outputs(), names)
            row |= {f"validation_{name}": value for name, value in scores.items()}
        elif self.scored_history:  # Schedules and callbacks then decide as they did before.
            row = self.scored_history[self.epoch] | row
        for member in members:
            member.steps_taken, member.cost_sum, member.added_sums = 0, 0.0, {}
            rules = rules_of(member.model.root)
            for schedule in {each for rule in rules for each in schedules_of(rule).values()}:
                schedule.observe(row.get("validation_cost", row["train_cost"]))
        self.history.append(row)

    def _outputs(self, rows: list[np.ndarray]) -> Outputs:
        """Each member's outputs for its own rows."""
        each = [mean_of([member], own) for member, own in zip(self.members, rows, strict=True)]
        return Outputs(*map(cache.concatenate, zip(*each, strict=True)))

    @internal
    def validation_outputs(self) -> Outputs:
        """Each row's output is the mean of the members that held it out."""
        if isinstance(self.data.target, Tokens):  # All of them hold out the end of the text.
            return self.mean_outputs(self.members[0].validation_rows)
        scored = self._outputs([member.validation_rows for member in self.members])
        if np.bincount(scored.rows).max() == 1:
            return scored
        distinct, places, counts = np.unique(scored.rows, return_inverse=True, return_counts=True)

        def mean(array: np.ndarray) -> np.ndarray:
            sums = np.zeros((len(distinct), *array.shape[1:]), array.dtype)
            np.add.at(sums, places, array)
            return (sums.T / counts.astype(sums.dtype)).T.copy()

        return Outputs(mean(scored.values), distinct, mean(scored.added))

    @internal
    def mean_outputs(self, rows: np.ndarray) -> Outputs:
        """The whole ensemble's outputs, for rows that no member trained on."""
        return mean_of(self.members, rows)

    @internal
    def score(self, scored: Outputs, names: list[str]) -> Scores:
        """The cost and the named metrics, or all of them if the name is empty."""
        weights = select_weights(self.cost_weights, scored.rows)
        return scores_of(self.members[0], scored, weights, self.metrics, names)

    @internal
    def restore_best(self) -> None:
        """Puts the best epoch's weights back, and frees their copy."""
        for i, member in enumerate(self.members):
            if self.best_weights:
                member.model.load_state_dict(under(f"{i}/", self.best_weights))
            elif member.average:
                member.average.load()
        self.best_weights = {}

    @internal
    def get_state(self) -> tuple[Tensors, dict[str, Any]]:
        tensors = prefixed("best/", self.best_weights) | prefixed("first/", self.first_weights)
        members = []
        for i, member in enumerate(self.members):
            own, plain = state.get_training_state(member.model.root)
            tensors |= prefixed(f"{i}/", own)
            if member.average:
                tensors |= prefixed(f"{i}/average/", member.average.values)
            if (settings := plain_config(member.model)) != self.start.settings:
                plain["settings"] = settings
            members.append(plain | {"steps_taken": member.steps_taken, "cost_sum": member.cost_sum})
            if member.added_sums:
                members[-1]["added_sums"] = member.added_sums
        progress = {"history": self.history, "best_epoch": self.best_epoch}
        progress |= {"stopped": self._stopped, "members": members}
        return tensors, progress | {"start": vars(self.start) | {"settings": None}}

    @internal
    def set_state(self, tensors: Tensors, plain: dict[str, Any]) -> None:
        for i, (member, own) in enumerate(zip(self.members, plain["members"], strict=True)):
            apply_settings(member.model, own.get("settings", {}))
            state.set_training_state(member.model.root, under(f"{i}/", tensors), own)
            member.steps_taken, member.cost_sum = own["steps_taken"], own["cost_sum"]
            member.added_sums = own.get("added_sums", {})
            if member.average:
                for name, value in under(f"{i}/average/", tensors).items():
                    member.average.values[name][...] = value
        self.history, self.best_epoch = plain["history"], plain["best_epoch"]
        self.best_weights, self.first_weights = under("best/", tensors), under("first/", tensors)
        self._stopped = plain["stopped"]
        if "start" in plain:
            self.start = Start(**plain["start"] | {"settings": self.start.settings})


def apply_settings(model: Model, config: dict[str, Any]) -> None:
    """Puts back settings that a callback changed, and keeps the model's own objects."""
    Reader(map(type, components(model))).update(model, config)


@np.errstate(all="ignore")
def _work(waiting: deque[tuple[Member, int]], turn: int) -> None:
    while True:
        try:
            member, goal = waiting.popleft()
        except IndexError:
            return
        pause = min(member.steps_taken + turn, goal)
        while member.steps_taken < pause:
            member.advance(pause - member.steps_taken)
        if member.steps_taken < goal:
            waiting.append((member, goal))
