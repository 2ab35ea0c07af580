"""A model's numbers by name: to save them, to put them back, or to carry them to another model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnframe.backends.memory import Tensors
from nnframe.component.convert import to_config, warn_of_lost_function
from nnframe.constraints import Constraint
from nnframe.layers.built import BuiltLayer, State
from nnframe.parameter import Parameter
from nnframe.rules import LearningRule
from nnframe.rules.base import schedules_of


def holders(root: BuiltLayer) -> dict[str, Parameter | State]:
    """The parameters, then the running state."""
    states: list[Any] = [state for built in root.walk() for state in built.states.values()]
    return {holder.name: holder for holder in [*root.parameters, *states]}


def weights_of(root: BuiltLayer) -> Tensors:
    """Views of the parameters and the running state. For float16, of the float32 masters."""
    return {n: h.master if isinstance(h, Parameter) else h.value for n, h in holders(root).items()}


def rules_of(root: BuiltLayer) -> list[LearningRule]:
    """Each distinct rule, the model's own first."""
    return list(dict.fromkeys(filter(None, (built.layer.learning_rule for built in root.walk()))))


def options_of(root: BuiltLayer) -> dict[str, list[Any]]:
    return {p.name: [p.trainable, p.learning_rate_factor] for p in root.parameters}


def _constraints_of(root: BuiltLayer) -> dict[str, Any]:
    return {p.name: to_config(p.constraint, lambda value, key: "function") for p in root.parameters}


def get_training_state(root: BuiltLayer) -> tuple[Tensors, dict[str, Any]]:
    """All that the next step depends on: arrays, and plain data."""
    tensors, rules = prefixed("weights/", weights_of(root)), []
    for i, rule in enumerate(rules_of(root)):
        state, names = rule.rule_state, rule.get_slot_names()
        for p in state.stepped:
            for name, slot in zip(names, state.slots(p, names), strict=True):
                tensors[f"rules/{i}/{p.name}/{name}"] = slot
        schedules = {name: each.get_state() for name, each in schedules_of(rule).items()}
        rules.append({"step": rule.global_step, "rate": state.last_rate, "schedules": schedules})
        rules[-1]["layers"] = [b.path for b in root.walk() if b.layer.learning_rule is rule]
    generators = {built.path: built.layer.rng.bit_generator.state for built in root.walk()}
    options = {"parameters": options_of(root), "constraints": _constraints_of(root)}
    return tensors, {"generators": generators, "rules": rules, **options}


def set_training_state(root: BuiltLayer, tensors: Tensors, plain: dict[str, Any]) -> None:
    for name, holder in holders(root).items():
        holder.value = tensors[f"weights/{name}"]
    layers, constraints = {built.path: built.layer for built in root.walk()}, _constraints_of(root)
    for built in root.walk():
        built.layer.rng.bit_generator.state = plain["generators"][built.path]
        built.set_parameter_options()
    for p in root.parameters:
        if p.name in plain.get("parameters", ()):
            p.trainable, p.learning_rate_factor = plain["parameters"][p.name]
        if (saved := plain.get("constraints", constraints)[p.name]) != constraints[p.name]:
            if saved == "function":
                warn_of_lost_function(f"the constraint of {p.name}")
            else:
                p.constraint = saved and Constraint.from_config(saved)
    for saved in plain["rules"]:  # A callback may have given one rule to several layers.
        for path in saved.get("layers", [])[1:]:
            layers[path].learning_rule = layers[saved["layers"][0]].learning_rule
    for i, (rule, saved) in enumerate(zip(rules_of(root), plain["rules"], strict=True)):
        rule.reset()
        rule.global_step, rule.rule_state.last_rate = saved["step"], saved["rate"]
        for name, schedule in schedules_of(rule).items():
            schedule.begin_run(0, 1, 0)  # This lets `forget_runs` restore its initial state.
            schedule.set_state(saved["schedules"].get(name, schedule.get_state()))
        for p in root.parameters:
            if slots := under(f"rules/{i}/{p.name}/", tensors):
                for name, slot in zip(slots, rule.rule_state.slots(p, list(slots)), strict=True):
                    slot[...] = slots[name]


def under(prefix: str, tensors: Mapping[str, np.ndarray]) -> Tensors:
    """The tensors whose names start with `prefix`, without it."""
    return {name[len(prefix) :]: t for name, t in tensors.items() if name.startswith(prefix)}


def prefixed(prefix: str, tensors: Mapping[str, np.ndarray]) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}
