"""The base of every learning rule: its settings, slots and step count."""

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nnframe.backends.numpy_ops import NumpyOps
from nnframe.component import Component, NonNegativeFloat, PositiveFloat
from nnframe.errors import NNFrameError, SettingError, brief, suggest
from nnframe.parameter import Parameter, Store
from nnframe.rules.schedules import Schedule
from nnframe.rules.updater import Updater, check_pairs, no_gradients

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

    slots: ClassVar[tuple[str, ...]] = ()
    global_step = 0  # The number of steps taken.

    _decoupled_decay = False  # If so, `step` applies `weight_decay` itself.
    _elementwise = False  # If so, `step` may be given several parameters as one flat array.
    _ops = NumpyOps()  # Those of the parameter being stepped.
    _last_rate = math.nan

    def step(self, *args: Any, **kwargs: Any) -> None:
        """The formula: `step(w, g, rate, *slots)` changes the weights and the slots in place."""
        raise NNFrameError(f"{type(self).__name__} must define step(w, g, rate, *slots).")

    def apply_gradients(self, pairs: Iterable[tuple[Any, Parameter]]) -> None:
        """Takes one step, given (gradient, parameter) pairs. Bad input moves nothing."""
        pairs = check_pairs(pairs)
        for grad, parameter in pairs:
            parameter.grad = grad
        parameters = [parameter for _, parameter in pairs]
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
        if parameter not in self._stepped:
            return np.zeros_like(parameter._master)
        return self._slots_of(parameter)[names.index(name)].copy()

    def variables(self) -> list[Slot]:
        """Every slot of every parameter stepped so far, as (name, value, trainable)."""
        return [
            Slot(f"{parameter.name}/{name}", self.get_slot(parameter, name))
            for parameter in self._stepped
            for name in self.get_slot_names()
        ]

    def reset(self) -> None:
        """Forgets the slots and the step count."""
        self.global_step = 0
        self._stepped.clear()
        for slot in self._flat.values():
            slot[...] = 0
        for schedule in self._schedules().values():
            schedule._first_step = 0

    @cached_property
    def _flat(self) -> dict[tuple[Store, str], np.ndarray]:
        return {}

    @cached_property
    def _stepped(self) -> dict[Parameter, None]:
        return {}

    def _flat_slots(self, store: Store) -> list[np.ndarray]:
        for name in self.get_slot_names():
            if (store, name) not in self._flat:
                self._flat[store, name] = store.zeros()
        return [self._flat[store, name] for name in self.get_slot_names()]

    def _slots_of(self, parameter: Parameter) -> list[np.ndarray]:
        return [parameter._within(flat) for flat in self._flat_slots(parameter._store)]

    def _schedules(self) -> dict[str, Schedule]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Schedule)}

    def _begin_step(self) -> None:
        """Works out, before anything moves, what the whole step shares."""

    def _read(self, name: str) -> float:
        """The present value of a field of type `Rate`."""
        value = getattr(self, name)
        if isinstance(value, Schedule):
            value = value(self.global_step - value._first_step)
        elif callable(value):
            value = value()
        if type(value) is not float and not np.ndim(value):
            value = float(value) if np.asarray(value).dtype.kind in "iuf" else value
        if type(value) is not float or not 0 <= value < math.inf:
            raise SettingError(f"must be a number in [0, inf), got {brief(value)}.", (name,))
        return value
