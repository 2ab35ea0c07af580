"""Pairs a model's outputs with a dataset's targets, and says where they do not suit."""

import dataclasses
import logging

import numpy as np

from nnframe.backends.cache import cache
from nnframe.backends.memory import Shape, Workspace
from nnframe.backends.numpy_ops import NumpyOps
from nnframe.costs import PADDING, Cost, call_cost, no_targets, takes_targets
from nnframe.datasets.data import Data, spread
from nnframe.datasets.scaling import Standardizer
from nnframe.datasets.table.dataset import GROUPS
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.targets import (
    Classes,
    Flags,
    LogValues,
    MultiLabel,
    NamedTargets,
    RawOutputs,
    Target,
    Tokens,
    Values,
    as_given,
    filled,
    has_target,
    unknown,
    y_of,
)
from nnframe.errors import NNFrameError, SettingError, suggest, warn, within
from nnframe.experiments import defaults
from nnframe.gradcheck.model_copy import isolated
from nnframe.layers.base import copy_of
from nnframe.layers.nodes import WHOLE_ROW, inputs_of
from nnframe.model import Graph
from nnframe.model.base import Model, last_activation, warn_of_useless_settings
from nnframe.model.heads import Head, check_all_targets, has_cost
from nnframe.text import some

log = logging.getLogger("nnframe")

TRIED_ROWS = 64  # A user's cost is tried on this many rows, to learn what it takes outputs for.


def parts_for(model: Model, data: Data) -> dict[str, Data]:
    """For each of the model's outputs, the data with that one's targets alone."""
    columns = getattr(as_given(data.target), "names", [])
    if isinstance(data.target, MultiLabel):
        columns = list(data.target.parts)
        flags = np.stack([data.y[name] for name in columns], axis=1, dtype=np.float32)
        flags[flags < 0] = np.nan
        data = dataclasses.replace(data, y=cache.keep(flags), target=Flags(len(columns)))
    names, parts = list(model.named_costs()), data.parts()
    if "" in parts and len(names) == 1:
        if len(columns) > 1 and names[0] in columns:
            problem = f"has an output for only one of the targets {columns}. Give each its own."
            raise SettingError(problem, ("model", "costs"))
        return {names[0]: data}
    if "" in parts and data.y.size:
        problem = f"names the outputs {names}, so the dataset needs targets by those names."
        raise SettingError(problem, ("model", "costs"))
    if "" in names:
        problem = (
            f"has one output, but there are the targets {list(parts)}. Use a Graph, or the default "
            "model. For a table's targets of two classes each, BinaryCrossEntropy will do too."
        )
        raise SettingError(problem, ("model",))
    for name in parts.keys() - {"", *names}:
        problem = f"has no output for the target {name!r}. {suggest(name, names)}"
        raise SettingError(problem, ("model", "costs"))
    nothing = dataclasses.replace(data, y=no_targets(len(data.y)), target=RawOutputs(), values=None)
    return {name: parts.get(name, nothing) for name in names}


def targets_for(model: Model, data: Data) -> np.ndarray:
    """All the targets, as the model's costs take them.

    It gives a cost to each output that has targets but none, and tells `data.target` what the
    outputs stand for.
    """
    _check_inputs(model, data)
    targets, meanings, gaps = {}, {}, {}
    for name, part in parts_for(model, data).items():
        if not has_target(part.y).all():
            gaps[name], part = unknown(part.y), dataclasses.replace(part, y=filled(part.y))
        if not model.named_costs()[name] and part.y.size:
            model.set_cost(
                name, defaults.cost(part.target, model.heads()[name].layers.output_shape)
            )
        head = model.heads()[name]
        meanings[name] = _meaning(head, part)
        if head.cost:
            targets[name] = _targets(head, part, meanings[name])
    heads = model.heads()
    if not has_cost(heads):
        problem = "needs a cost of your own, since the dataset has no targets. Give one, or y."
        raise SettingError(problem, ("model",))
    if isinstance(data.target, MultiLabel):
        if any(head.cost and head.cost.task != "binary" for head in heads.values()):
            problem = "needs BinaryCrossEntropy, or a cost whose task is binary, for these targets."
            raise SettingError(problem, ("model",))
    elif isinstance(data.target, NamedTargets) or len(heads) > 1:
        shapes = {name: head.layers.output_shape for name, head in heads.items()}
        data.target = NamedTargets(meanings, shapes)
    else:
        (data.target,) = meanings.values()
    try:
        with within("model"):
            dtype = model.root.context.device.work_dtype
            checked = check_all_targets(heads, targets.get("", targets), len(data.y), dtype)
    except SettingError:
        raise
    except NNFrameError as error:
        raise SettingError(str(error), ("model",)) from error
    for name, where in gaps.items():  # The built-in costs leave these out.
        own = y_of(checked, name)
        own[where] = np.nan if own.dtype.kind == "f" else PADDING
    return checked


def check_columns_are_inputs(
    model: Graph, columns: list[dict[str, str]], encoder: TableEncoder
) -> None:
    """Says why a column that a node reads is not among a table's inputs."""
    inputs = {*WHOLE_ROW, *encoder.slices, *model.nodes}
    others = {each["column"]: each for each in columns if each["column"] not in inputs}
    for reader, node in model.nodes.items():
        for name in (name for name in inputs_of(node) if name in others):
            kind, reason = others[name]["kind"], others[name]["reason"]
            why = f"is taken as {kind} ({reason})"
            remedy = f"To use it, set dataset.columns.{name} to number, category, date or text."
            if reason == "dropped":
                why, remedy = "is dropped", "Take it out of dataset.drop."
            elif kind in ("target", "weight") or reason == GROUPS:
                remedy = "Read another column."
            problem = f"the column {name!r} {why}, so it is no input. {remedy}"
            raise SettingError(problem, ("model", "nodes", reader, "inputs"))


def _check_inputs(model: Model, data: Data) -> None:
    own, given = model.input_shape, data.input_shape
    masked = any(getattr(built.layer, "masked", False) is True for built in model.root.walk())
    if isinstance(data.encoder, Standardizer) and (masked or model.root.takes_ids):
        what = "the zeros that mark padding" if masked else "the model's ids"
        problem = f"would change {what}. Remove it, and scale the other inputs yourself."
        raise SettingError(problem, ("dataset", "standardize"))
    if isinstance(own, dict) and isinstance(given, dict):
        given = {name: shape for name, shape in given.items() if name in own}
    elif isinstance(own, dict) and len(own) == 1:
        (own,) = own.values()
    if own != given:
        problem = f"takes samples of shape {model.input_shape}, but the data's are {given}."
        raise SettingError(problem, ("model",))


def _needed_shape(part: Data) -> Shape:
    classes = isinstance(part.target, Classes | Tokens)
    return (*part.y.shape[1:], part.target.width()) if classes else part.y.shape[1:]


def _targets(head: Head, part: Data, meaning: Target) -> np.ndarray:
    assert head.cost
    target, y, shape = part.target, part.y, head.layers.output_shape
    if isinstance(meaning, RawOutputs):  # Nothing would undo the standardising afterwards.
        if isinstance(target, LogValues):
            problem = "needs a cost that takes the outputs for predictions. Remove it."
            raise SettingError(problem, ("dataset", "target_transform"))
        return y if part.values is None else part.values
    if part.values is not None and head.cost.task in ("binary", "classification"):
        raise SettingError(
            f"{type(head.cost).__name__} is for classes, but {some(target.names)} holds values. "  # type: ignore[attr-defined]
            "Use a cost for values, such as MeanSquaredError, or make the target a category.",
            ("model",),
        )
    if len(shape) != len(needed := _needed_shape(part)):
        remedy = "Add Flatten before the last Dense."
        if len(shape) < len(needed):
            remedy = "For one-hot rows, pass y.argmax(axis=1). For counts, pass them as floats."
        last = list(head.layers.children.values())[-1:] or [head.layers]
        raise SettingError(
            f"gives outputs of shape {shape}, but the targets need {needed}. {remedy}",
            ("model", *last[0].key),
        )
    if part.probabilities is not None:
        return part.probabilities
    if isinstance(target, Classes) and head.cost.task in ("binary", "regression"):
        return y[..., None] if (shape[-1], target.width()) == (1, 2) else np.eye(target.width())[y]
    return y


def _meaning(head: Head, part: Data) -> Target:
    """The dataset's target, unless a user's cost takes the outputs for something else."""
    cost, target, shape = head.cost, part.target, head.layers.output_shape
    if isinstance(target, RawOutputs) or cost is None:
        return target
    if isinstance(target, Tokens):
        if shape[-1] < target.width() or len(shape) != 2:
            problem = f"gives outputs of shape {shape}, but the text needs {_needed_shape(part)}."
            remedy = "End it with a Dense that has no nout."
            if len(shape) == 1:
                remedy = "Keep the steps: set sequence on recurrent layers, and pool nothing."
            raise SettingError(f"{problem} {remedy}", ("model",))
        return target
    if not takes_targets(cost):
        return RawOutputs(target)
    needed = _needed_shape(part)
    fits = len(shape) == len(needed) > 0 and shape[:-1] == needed[:-1] and target.suits(shape[-1])
    if cost.task or (fits and not _is_least_elsewhere(cost, part, shape)):
        return target
    log.info(
        f"{type(cost).__name__} does not take the outputs for predictions of the targets, so they "
        "get no built-in metric. If they are logits, set the cost's task."
    )
    return RawOutputs(target)


def _is_least_elsewhere(cost: Cost, part: Data, shape: Shape) -> bool:
    """Whether a perfect prediction has no finite cost, or some other outputs cost no more."""
    y = part.y[spread(np.arange(len(part.y)), TRIED_ROWS)]
    space = Workspace(NumpyOps(), float)
    space.differentiates = False
    with isolated(), np.errstate(all="ignore"):
        shifts = []
        if isinstance(part.target, Classes):
            y = y[..., None].astype(float) if shape[-1] == 1 else y
            right = y if shape[-1] == 1 else np.eye(shape[-1])[y]
            perfect = 0.1 + 0.8 * right
            others = [1 - perfect if shape[-1] == 1 else np.roll(perfect, 1, axis=-1)]
        else:
            perfect = y = y.astype(float)
            inside = y.clip(1e-4, None if y.max() > 1 else 1 - 1e-4)
            others = [np.log(inside), np.log(inside / (1 - inside))] if y.min() >= 0 else []
            shifts = [y + side * y.std(axis=0) / 2 for side in (-1, 1)]
        try:
            (least,), other_costs, shifted_costs = (
                [call_cost(copy_of(cost), each, y, space)[0].mean() for each in outputs]
                for outputs in ([perfect], others, shifts)
            )
        except Exception:  # The gradient check says what is wrong with the cost.
            return False
    margin = 1e-9 * abs(least)  # A cost may be flat around the target, so a shift must do better.
    return not np.isfinite(least) or any(
        [*(c <= least + margin for c in other_costs), *(c < least - margin for c in shifted_costs)]
    )


def warn_of_unsuited_outputs(model: Model, data: Data, members: int) -> None:
    warn_of_useless_settings(model)
    heads = model.heads()
    for name, part in parts_for(model, data).items():
        (label, activation), target = last_activation(heads[name].layers), part.target
        width = heads[name].layers.output_shape[-1:]
        if isinstance(target, Classes) and width[0] > target.width():
            warn(
                f"{label} gives {width[0]} outputs, but there are {target.width()} classes, so the "
                "rest are never predicted. Leave its nout out."
            )
        if isinstance(target, RawOutputs) and members > 1:
            warn(
                f"An ensemble averages the raw outputs of {label}. That suits logits and values, "
                "but ruins an embedding or a mixture's components, which each member orders in "
                "its own way. For those, set ensemble=1."
            )
        bounded = activation in ("relu", "sigmoid", "softplus", "tanh")
        if isinstance(target, Values) and part.values is not None and bounded:
            warn(
                f"{label} ends in {activation}, but the target is standardised to a mean of "
                "0, so part of its range is out of reach. Remove the activation."
            )
    if isinstance(model, Graph) and (unread := model.unread_inputs(data.input_shape)):
        warn(f"No node reads {unread}. Give them to one, or take them out of the dataset.")
