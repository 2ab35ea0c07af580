"""Gives a table's default model an output for each target, and leads changes to their layers."""

import copy
import dataclasses
import itertools
import re
from typing import Any

import numpy as np

from nnframe.component import field_types
from nnframe.component.convert import Changes, components
from nnframe.costs import BinaryCrossEntropy, Cost
from nnframe.datasets import Dataset, Table
from nnframe.datasets.data import Data
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.targets import Classes, MultiLabel, NamedTargets, Values, filled, strata
from nnframe.experiments import defaults
from nnframe.layers import Columns, Node
from nnframe.layers.nodes import WHOLE_ROW
from nnframe.layers.ridge import Ridge
from nnframe.model import MLP, Graph


def settings(
    dataset: Dataset, own_model: bool, preset: str | None, epochs: int | None
) -> dict[str, Any]:
    """As `defaults.settings`. Named targets share the layers that classes would get."""
    data = dataset.data
    if own_model or not (isinstance(dataset, Table) and isinstance(data.target, NamedTargets)):
        return defaults.settings(dataset, own_model, preset, epochs)
    multi_label = isinstance(data.target, MultiLabel)
    width = len(data.target.parts) if multi_label else data.target.width()
    first, stand_in = strata(data.target, data.y), copy.copy(dataset)
    y = np.zeros(len(data.y), int) if first is None else filled(first)
    stand_in.data = dataclasses.replace(data, y=y, target=Classes([*range(width)]), values=None)
    values = defaults.settings(stand_in, own_model, preset, epochs)
    if multi_label:
        values["model"].cost = BinaryCrossEntropy()
        return values
    return values | {"model": _graph(values["model"], data)}


def _graph(model: MLP, data: Data) -> Graph:
    """The model's layers give all the outputs side by side, and a node takes each target's."""
    assert isinstance(data.encoder, TableEncoder)
    parts, taken = data.target.named_parts(), data.encoder.names
    for layer in components(model.layers):
        if "nout" in field_types(type(layer)) and layer.nout is None:
            layer.nout = data.target.width()
    trunk = "trunk"
    while trunk in taken:
        trunk += "_"
    nodes = {trunk: Node(WHOLE_ROW[WHOLE_ROW[0] in taken], model.layers)}
    ends = [0, *itertools.accumulate(part.width() for part in parts.values())]
    costs: dict[str, Cost | None] = {}
    for i, (name, part) in enumerate(parts.items()):
        nodes[name] = Node(trunk, [Columns(ends[i], ends[i + 1])])
        own = isinstance(part, Classes)
        costs[name] = copy.copy(model.cost) if own else defaults.cost(part, (part.width(),))
    return Graph(nodes, costs, learning_rule=model.learning_rule)


def for_graph(changes: Changes, graph: Graph, data: Data, cost: Cost | None) -> list[Changes]:
    """Takes `layers` for the trunk's, and `cost` for that of each output that it suits."""
    rest, moved = dict(changes), dict[str, Any]()
    if "layers" in rest:
        moved["nodes"] = {next(iter(graph.nodes)): {"layers": rest.pop("layers")}}
    if "cost" in rest:
        task, parts = cost and cost.task, data.target.named_parts().items()
        names = [n for n, part in parts if isinstance(part, Values) == (task == "regression")]
        moved["costs"] = dict.fromkeys(names if task and names else graph.costs, rest.pop("cost"))
    return [Changes(each, changes.reader) for each in (moved, rest)]


def past_linear_path(changes: Changes, model: MLP) -> list[Changes]:
    """Layers beside a `Ridge` also keep the numbers that they have on a table that gets none."""
    last, given = len(model.layers) - 1, changes.get("layers", {})
    if not _has_linear_path(model):
        return [changes]
    later = {place for place in given if str(place).isdecimal() and int(place) > last}
    moved = {last: {"inner": {int(place) - last: given[place] for place in later}}}
    rest = {"layers": {place: given[place] for place in given.keys() - later}}
    return [Changes(each, changes.reader) for each in ({"layers": moved}, changes | rest)]


def path_past_linear_path(path: str, model: Any) -> str:
    """The same for one setting's dotted path."""
    found = re.match(r"model\.layers\.([0-9]{1,9})\b", path)
    if found and _has_linear_path(model) and int(found[1]) > (last := len(model.layers) - 1):
        return f"model.layers.{last}.inner.{int(found[1]) - last}{path[found.end() :]}"
    return path


def _has_linear_path(model: Any) -> bool:
    last = model.layers[-1:] if isinstance(model, MLP) else []
    return any(isinstance(part, Ridge) for part in components(last))
