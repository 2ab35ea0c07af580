"""The base of every learning rule: its settings, slots and step count."""

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nnframe.backends.numpy_ops import NumpyOps
from nnframe.component import Component, NonNegativeFloat, PositiveFloat, internal
from nnframe.errors import NNFrameError, SettingError, brief, suggest
from nnframe.parameter import Parameter, set_gradients
from nnframe.rules.schedules import Schedule
from nnframe.rules.updater import RuleState, Tables, Updater, no_gradients

__all__ = ["LearningRule"]

Rate = NonNegativeFloat | Schedule | np.ndarray | Callable[[], float]


class Slot(NamedTuple):
    name: str
    value: np.ndarray
    trainable: bool = False


@dataclass
class LearningRule(Component, abstract=True):
    """Moves parameters by their gradients. A subclass names its `slots` and defines `step`.

    Attributes:
        learning_rate: A number or a schedule. In Python also a 0-d array or a function of no
            arguments, which is read at every step.
        weight_decay: Adds this times the weights to the gradient. AdamW and Lion shrink the weights
            by this times the rate instead.
        exclude_from_weight_decay: The names of parameters that do not decay, such as `bias`.
        clip_value: Clips each entry of the gradient to this size.
        clip_norm: Scales the gradients of all this rule's parameters down to this joint length.
        lazy: Whether a sparse gradient moves only its own rows and their slots.
    """

    learning_rate: Rate = 0.001
    _: KW_ONLY
    weight_decay: NonNegativeFloat = 0.0
    clip_value: PositiveFloat | None = None
    clip_norm: PositiveFloat | None = None
    lazy: bool = True
    exclude_from_weight_decay: list[str] = field(default_factory=list)

    later_fields = ("exclude_from_weight_decay",)
    slots: ClassVar[tuple[str, ...]] = ()
    elementwise: ClassVar[bool] = False  # If so, `step` may get many parameters as one flat array.
    decoupled_decay: ClassVar[bool] = False  # If so, `step` applies `weight_decay` itself.
    _one_op: ClassVar[bool] = False  # If so, `step` only calls an op, which a tape can replay.
    global_step = 0  # The number of steps taken.

    def step(self, *args: Any, **kwargs: Any) -> None:
        """The formula: `step(w, g, rate, *slots)` changes the weights and the slots in place."""
        raise NNFrameError(f"{type(self).__name__} must define step(w, g, rate, *slots).")

    def apply_gradients(self, pairs: Iterable[tuple[Any, Parameter]]) -> None:
        """Takes one step of this rule alone, given (gradient, parameter) pairs.

        A layer's own rule plays no part: for that, use the model's `apply_gradients`.
        """
        parameters = set_gradients(pairs)
        if not Updater(self, parameters).step():
            raise no_gradients(parameters)

    def get_slot_names(self) -> list[str]:
        return list(self.slots)

    def get_slot(self, parameter: Parameter, name: str) -> np.ndarray:
        """A copy of what the rule keeps for this parameter; zeros before its first step."""
        names = self.get_slot_names()
        if name not in names:
            raise NNFrameError(
                f"{type(self).__name__} has no slot {name!r}. {suggest(name, names)}"
            )
        if parameter not in self.rule_state.stepped:
            return np.zeros_like(parameter.master)
        return self.rule_state.slots(parameter, [name])[0].copy()

    def variables(self) -> list[Slot]:
        """Every slot of every parameter stepped so far, as (name, value, trainable)."""
        return [
            Slot(f"{parameter.name}/{name}", self.get_slot(parameter, name))
            for parameter in self.rule_state.stepped
            for name in self.get_slot_names()
        ]

    def reset(self) -> None:
        """Forgets the slots, the step count and what its schedules have observed."""
        self.global_step, self.rule_state = 0, RuleState()
        for schedule in schedules_of(self).values():
            schedule.forget_runs()

    @cached_property
    @internal
    def rule_state(self) -> RuleState:
        return RuleState()

    @internal
    def begin_step(self) -> float:
        """Works out what the whole step shares, before anything moves. Returns the rate."""
        return self._read("learning_rate")

    @internal
    def upcoming(self, count: int) -> Tables:
        """For a tape: the values that each of its variables has in the next `count` steps."""
        return {"learning_rate": self._read_ahead("learning_rate", count)}

    def _ops(self, rate: Any, w: np.ndarray, *others: np.ndarray | None) -> NumpyOps:
        """A subclass may pass `step` arrays of its own, which the kernels need not take."""
        plain = not getattr(rate, "ndim", 0) and all(
            isinstance(a, np.ndarray)
            and (a.dtype, a.shape, a.flags.c_contiguous) == (np.float32, w.shape, True)
            for a in (w, *others)
            if a is not None
        )
        return self.rule_state.ops if plain else NumpyOps()

    def _read_ahead(self, name: str, count: int) -> np.ndarray:
        value = getattr(self, name)
        if not isinstance(value, Schedule):
            return np.full(count, value or 0, float)
        first = self.global_step - value.first_global_step
        return np.array([value(step) for step in range(first, first + count)], float)

    def _read(self, name: str) -> float:
        """The present value of a field of type `Rate`."""
        value = getattr(self, name)
        if isinstance(value, Schedule):
            value = value(self.global_step - value.first_global_step)
        elif callable(value):
            value = value()
        if type(value) is not float and not np.ndim(value):
            value = float(value) if np.asarray(value).dtype.kind in "iuf" else value
        if type(value) is not float or not 0 <= value < math.inf:
            raise SettingError(f"must be a number in [0, inf), got {brief(value)}.", (name,))
        return value


def schedules_of(rule: LearningRule) -> dict[str, Schedule]:
    return {name: value for name, value in vars(rule).items() if isinstance(value, Schedule)}
