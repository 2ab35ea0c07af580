"""Undoes a trial call of a layer, in place, so that whatever it shares stays shared."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from nnframe.autodiff.refusal import LIBRARIES
from nnframe.component import Component
from nnframe.layers.built import BuiltLayer

Undo = Callable[[], None]


def snapshot(built: BuiltLayer) -> Undo:
    """Returns a function that undoes what calls do to attributes, state and generators."""
    values: list[Any] = []
    for each in built.reach():
        values += [each.layer.rng, *(state.array for state in each.states.values())]
        if each.handwritten:
            values += [vars(each.layer), *((p.master, p.array) for p in each.params.values())]
    steps: list[Undo] = [
        partial(np.random.set_state, np.random.get_state()),
        *_undo_steps(values, {}),
    ]

    def restore() -> None:
        for step in steps:
            step()

    return restore


def _undo_steps(value: Any, seen: dict[int, Any]) -> Iterator[Undo]:
    if id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, np.ndarray):
        if value.flags.writeable:
            yield partial(np.copyto, value, value.copy())
    elif isinstance(value, np.random.Generator):
        yield partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    elif isinstance(value, np.random.RandomState):
        yield partial(value.set_state, value.get_state(legacy=False))
    elif isinstance(value, random.Random):
        yield partial(value.setstate, value.getstate())
    elif isinstance(value, dict | set | list | deque | tuple):
        if not isinstance(value, tuple):
            yield partial(_refill, value, value.copy())
        for item in value.values() if isinstance(value, dict) else value:
            yield from _undo_steps(item, seen)
    elif _is_users_own(value):
        yield from _undo_steps(getattr(value, "__dict__", None), seen)


def _is_users_own(value: Any) -> bool:
    """Another layer or model is not this one's to undo, and nor is a library's object."""
    package = type(value).__module__.partition(".")[0]
    return package not in LIBRARIES and not isinstance(value, Component)


def _refill(container: Any, items: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(items)
