"""A model's numbers by name: to save them, put them back, or carry them to a copy."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnframe.errors import NNFrameError
from nnframe.layers.base import State
from nnframe.model.mlp import MLP
from nnframe.parameter import Parameter
from nnframe.rules import LearningRule

Tensors = dict[str, np.ndarray]


def holders(model: MLP) -> dict[str, Parameter | State]:
    layers = list(model._root._walk())
    states = {state.name: state for layer in layers for state in layer._states.values()}
    return {p.name: p for p in model.parameters()} | states


def get_weights(model: MLP, master: bool = True) -> Tensors:
    """Views of the parameters and the running state. Of float16, the float32 master by default."""
    return {
        name: holder._master if master and isinstance(holder, Parameter) else holder.value
        for name, holder in holders(model).items()
    }


def set_weights(model: MLP, tensors: Mapping[str, np.ndarray]) -> None:
    wanted = holders(model)
    if odd := sorted(wanted.keys() ^ tensors.keys()):
        raise NNFrameError(f"{odd[0]} is {'missing' if odd[0] in wanted else 'not in the model'}.")
    for name, holder in wanted.items():
        holder.value = tensors[name]


def rules(model: MLP) -> list[LearningRule]:
    """Each distinct rule, the model's own first."""
    found = [model.learning_rule, *(layer.learning_rule for layer in model._root._walk())]
    return list(dict.fromkeys(rule for rule in found if rule))


def get_training_state(model: MLP) -> tuple[Tensors, dict[str, Any]]:
    """All that the next step depends on: arrays, and plain data."""
    tensors = {f"weights/{name}": array for name, array in get_weights(model).items()}
    for i, rule in enumerate(rules(model)):
        for p in rule._stepped:
            for name, slot in zip(rule.get_slot_names(), rule._slots_of(p), strict=True):
                tensors[f"rules/{i}/{p.name}/{name}"] = slot
    return tensors, {
        "generators": {layer.path: layer.rng.bit_generator.state for layer in model._root._walk()},
        "rules": [
            {
                "step": rule.global_step,
                "rate": rule._last_rate,
                "schedules": {name: s.get_state() for name, s in rule._schedules().items()},
            }
            for rule in rules(model)
        ],
    }


def set_training_state(model: MLP, tensors: Tensors, plain: dict[str, Any]) -> None:
    set_weights(model, under("weights/", tensors))
    for layer in model._root._walk():
        layer.rng.bit_generator.state = plain["generators"][layer.path]
    for i, (rule, saved) in enumerate(zip(rules(model), plain["rules"], strict=True)):
        rule.reset()
        rule.global_step, rule._last_rate = saved["step"], saved["rate"]
        for name, schedule in rule._schedules().items():
            schedule.set_state(saved["schedules"][name])
        for p in model.parameters():
            if slots := under(f"rules/{i}/{p.name}/", tensors):
                rule._stepped[p] = None
                for name, slot in zip(rule.get_slot_names(), rule._slots_of(p), strict=True):
                    slot[...] = slots[name]


def under(prefix: str, tensors: Mapping[str, np.ndarray]) -> Tensors:
    """The tensors whose names start with `prefix`, without it."""
    return {name[len(prefix) :]: t for name, t in tensors.items() if name.startswith(prefix)}


def prefixed(prefix: str, tensors: Mapping[str, np.ndarray]) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def blank_copy(model: MLP) -> MLP:
    """A model with the same settings, to be initialized anew."""
    twin = copy.deepcopy(model)
    for rule in rules(twin) if twin.initialized else ():
        rule.reset()
    twin.initialized = False
    return twin
