"""Schedules: a learning rate or a momentum as a function of the step."""

import copy
import math
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from nnframe.component import Component, Count, Fraction, Natural, NonNegativeFloat, Range, internal
from nnframe.errors import NNFrameError

__all__ = [
    "CosineCycles",
    "CosineDecay",
    "ExponentialDecay",
    "OneCycle",
    "ReduceOnPlateau",
    "Schedule",
    "StepDecay",
]

Factor = Annotated[float, Range(0, 1, "(]")]


@dataclass
class Schedule(Component, abstract=True):
    """A number that changes during a run. A subclass defines `__call__(step)`, counting from 0.

    `Train` tells it the run's length, which `progress` and `epoch` use. Elsewhere every step counts
    as an epoch.

    Attributes:
        steps: The length of the schedule. By default, that of the run.
    """

    _: KW_ONLY
    steps: Count | None = None

    first_global_step = 0  # The rule's count of steps when the run began.
    _epoch_steps, _run_steps = 1, 0

    def __call__(self, step: int) -> float:
        raise NNFrameError(f"{type(self).__name__} must define __call__(step).")

    def progress(self, step: int) -> float:
        """The share of the schedule that lies before this step."""
        if not (steps := self.steps or self._run_steps):
            raise NNFrameError(f"{type(self).__name__} needs steps= when it is used outside Train.")
        return min(step / steps, 1.0)

    def epoch(self, step: int) -> int:
        """The number of whole epochs before this step."""
        return step // self._epoch_steps

    def observe(self, cost: float) -> None:
        """`Train` reports the validation cost here after each epoch."""

    def get_state(self) -> Any:
        """What it has learned from `observe`, as plain data for a checkpoint."""

    def set_state(self, state: Any) -> None:
        """Takes back what `get_state` gave."""

    @internal
    def begin_run(self, first_step: int, epoch_steps: int, epochs: int) -> None:
        vars(self).setdefault("_first_state", copy.deepcopy(self.get_state()))
        self.first_global_step, self._epoch_steps = first_step, epoch_steps
        self._run_steps = epoch_steps * epochs

    @internal
    def forget_runs(self) -> None:
        self.first_global_step = 0
        if "_first_state" in vars(self):
            self.set_state(vars(self).pop("_first_state"))


@dataclass
class StepDecay(Schedule, builtin=True):
    """rate * factor ** (epoch // every).

    Attributes:
        rate: The first value.
        factor: What each drop multiplies it by.
        every: Epochs between drops.
    """

    rate: NonNegativeFloat
    factor: Factor = 0.1
    every: Count = 10

    def __call__(self, step: int) -> float:
        return self.rate * self.factor ** (self.epoch(step) // self.every)


@dataclass
class ExponentialDecay(Schedule, builtin=True):
    """rate * factor ** epoch.

    Attributes:
        rate: The first value.
        factor: What each epoch multiplies it by.
    """

    rate: NonNegativeFloat
    factor: Factor = 0.95

    def __call__(self, step: int) -> float:
        return self.rate * self.factor ** self.epoch(step)


@dataclass
class CosineDecay(Schedule, builtin=True):
    """A straight rise from 0, then half a cosine down (Loshchilov and Hutter, 2017).

    Attributes:
        rate: The peak.
        warmup: The share of the schedule that the rise takes.
        final: The value at the end.
    """

    rate: NonNegativeFloat
    warmup: Fraction = 0.0
    final: NonNegativeFloat = 0.0

    def __call__(self, step: int) -> float:
        t = self.progress(step)
        if t < self.warmup:
            return self.rate * t / self.warmup
        return _ease(self.rate, self.final, (t - self.warmup) / (1 - self.warmup))


@dataclass
class OneCycle(Schedule, builtin=True):
    """A cosine up from rate / 25, then one down to rate / 250,000 (Smith and Topin, 2019).

    Attributes:
        rate: The peak.
        warmup: The share of the schedule that the rise takes.
    """

    rate: NonNegativeFloat
    warmup: Fraction = 0.3

    def __call__(self, step: int) -> float:
        t = self.progress(step)
        if t < self.warmup:
            return _ease(self.rate / 25, self.rate, t / self.warmup)
        return _ease(self.rate, self.rate / 250_000, (t - self.warmup) / (1 - self.warmup))


@dataclass
class CosineCycles(Schedule, builtin=True):
    """Cycles from 0 and back, each twice as long as the last (Holzmüller and others, 2024).

        rate * (0.5 - 0.5 * cos(2π * log2(1 + (2**cycles - 1) * t))), for t from 0 to 1

    Attributes:
        rate: The peak.
        cycles: How many there are.
    """

    rate: NonNegativeFloat
    cycles: Annotated[int, Range(1, 32, "[]")] = 4

    def __call__(self, step: int) -> float:
        return _ease(0, self.rate, 2 * math.log2(1 + (2**self.cycles - 1) * self.progress(step)))


@dataclass
class ReduceOnPlateau(Schedule, builtin=True):
    """Drops whenever the validation cost has stopped falling.

    Attributes:
        rate: The first value.
        factor: What each drop multiplies it by.
        patience: How many epochs without a new lowest cost are put up with.
        minimum: It drops no further than this.
    """

    rate: NonNegativeFloat
    factor: Factor = 0.1
    patience: Natural = 10
    minimum: NonNegativeFloat = 0.0

    _lowest, _waited, _drops = math.inf, 0, 0

    def __call__(self, step: int) -> float:
        return max(self.rate * self.factor**self._drops, self.minimum)

    def observe(self, cost: float) -> None:
        self._waited = 0 if cost < self._lowest else self._waited + 1
        self._lowest = min(cost, self._lowest)
        if self._waited > self.patience:
            self._waited, self._drops = 0, self._drops + 1

    def get_state(self) -> Any:
        return [self._lowest, self._waited, self._drops]

    def set_state(self, state: Any) -> None:
        self._lowest, self._waited, self._drops = state


def _ease(start: float, end: float, t: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * t)) / 2
