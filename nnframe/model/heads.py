"""A model's outputs, each with its cost. An `MLP` has one head, whose name is empty.

Within nnframe, several outputs travel flattened and side by side in one array, and named targets
in a structured array. So all that batches, averages or gathers rows needs no special case.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nnframe.backends.memory import Shape, Workspace, structured
from nnframe.costs import Cost, Elementwise, Losses, call_cost, check_targets, no_targets
from nnframe.errors import NNFrameError, SettingError, suggest
from nnframe.layers.built import BuiltLayer
from nnframe.layers.calls import Context
from nnframe.layers.containers import total
from nnframe.layers.nodes import pack, unpack
from nnframe.layers.padding import warn_of_padding


class Head(NamedTuple):
    layers: BuiltLayer  # These are the layers that give the output.
    cost: Cost | None
    weight: float = 1.0


Heads = dict[str, Head]


def has_cost(heads: Heads) -> bool:
    return any(head.cost for head in heads.values())


def check_all_targets(
    heads: Heads, targets: Any, rows: int, dtype: np.dtype, shapes: dict[str, Shape] | None = None
) -> Any:
    """The targets as the costs take them. A graph's are a dict, unless it has only one cost.

    `shapes` are those of the outputs, if the inputs may have another length than when it was built.
    """
    if not has_cost(heads):
        if targets is not None:
            raise NNFrameError("Targets go with a cost: give both, or neither.")
        return None
    costs = {name: head.cost for name, head in heads.items() if head.cost}
    if isinstance(targets, np.ndarray) and targets.dtype.names:
        targets = {name: targets[name] for name in targets.dtype.names}
    if not isinstance(targets, Mapping):
        if len(costs) > 1 and np.size(targets) and targets is not None:
            raise NNFrameError(f"The targets must be a dict, with the keys {list(costs)}.")
        targets = dict.fromkeys(costs, targets)
    for name in targets.keys() - costs.keys():
        hint = "Only a Graph takes a dict of targets." if "" in costs else suggest(name, costs)
        raise NNFrameError(f"No output with a cost is named {name!r}. {hint}")
    checked = {}
    for name, cost in costs.items():
        shape = (rows, *(shapes[name] if shapes else heads[name].layers.output_shape))
        try:
            checked[name] = check_targets(cost, targets.get(name), shape, dtype)
        except NNFrameError as error:
            raise (SettingError(str(error), ("costs", name)) if name else error) from None
    if "" in checked:
        return checked[""]
    given = {name: y for name, y in checked.items() if y.shape[1:] != (0,)}
    return structured(given) if given else no_targets(rows)


def targets_of(name: str, targets: np.ndarray, space: Workspace) -> np.ndarray:
    """One head's part of what `check_all_targets` returned."""
    if name not in (targets.dtype.names or ()):
        return no_targets(len(targets)) if name else targets
    own = space.empty(targets[name].shape, targets[name].dtype)
    space.ops.convert(targets[name], own)
    return own


def call_costs(heads: Heads, outputs: np.ndarray, targets: np.ndarray, space: Context) -> Losses:
    """Each row's loss, which is the weighted sum of its heads' losses."""
    for name, head in heads.items():
        if isinstance(head.cost, Elementwise):
            mask = space.output_masks.get(name) if name else space.mask
            remedy = "Pool the steps, or write a cost that leaves padding out."
            warn_of_padding(type(head.cost).__name__, mask, remedy)
    if (only := heads.get("")) and only.cost:
        return call_cost(only.cost, outputs, targets, space)
    pieces = unpack(space, outputs, list(space.output_shapes.values()))
    calls = {
        name: call_cost(head.cost, piece, targets_of(name, targets, space), space)
        for (name, head), piece in zip(heads.items(), pieces, strict=True)
        if head.cost
    }

    def weighted(name: str, values: np.ndarray) -> np.ndarray:
        if heads[name].weight == 1:
            return values
        factors = np.full(len(values), heads[name].weight, space.dtype)
        space.ops.scale_rows(values, factors, out := space.empty(values.shape))
        return out

    def backward(dloss: np.ndarray) -> np.ndarray:
        gradients = [
            calls[name][1](weighted(name, dloss)) if name in calls else np.zeros_like(piece)
            for name, piece in zip(heads, pieces, strict=True)
        ]
        return pack(space, gradients)

    return total(space, [weighted(name, losses) for name, (losses, _) in calls.items()]), backward
