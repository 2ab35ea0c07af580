"""A model whose layers form a graph, with inputs and outputs by name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.backends.memory import split_outputs, structured
from nnframe.component import NonNegativeFloat, internal
from nnframe.costs import Cost
from nnframe.errors import NNFrameError, SettingError, suggest
from nnframe.layers.base import Layer, as_shape
from nnframe.layers.built import BuildContext
from nnframe.layers.nodes import WHOLE_ROW, Node, Nodes, inputs_of, model_inputs, sorted_nodes
from nnframe.model.base import Model
from nnframe.model.heads import Head, Heads
from nnframe.rules import Adam, LearningRule


@dataclass
class Graph(Model, builtin=True):
    """Nodes that read the model's inputs and each other, and a cost for each output.

    It has the methods of an `MLP`, which then take and give dicts by name: of inputs, of their
    shapes, of targets, of outputs and of `nout`. A graph with one input or one cost also takes a
    plain array for it.

    Attributes:
        nodes: By name, in any order.
        costs: For each node that is an output. With None, `Train` picks the cost that suits the
            targets of that name; if there are none, that output adds nothing to the cost.
        cost_weights: A factor for some of the costs, which are then added up.
        learning_rule: For every layer that has none of its own.
    """

    nodes: dict[str, Node]
    costs: dict[str, Cost | None]
    cost_weights: dict[str, NonNegativeFloat] = field(default_factory=dict)
    learning_rule: LearningRule = field(default_factory=Adam)

    def __post_init__(self) -> None:
        self._check_names()

    @internal
    def heads(self) -> Heads:
        nodes, weights = self.root.layer.built_nodes, self.cost_weights
        return {n: Head(nodes[n], cost, weights.get(n, 1.0)) for n, cost in self.costs.items()}

    @internal
    def named_costs(self) -> dict[str, Cost | None]:
        return self.costs

    @internal
    def set_cost(self, name: str, cost: Cost) -> None:
        self.costs[name] = cost

    @internal
    def build(self, context: BuildContext, input_shape: Any) -> None:
        self._check_names()
        super().build(context, input_shape)
        self.output_shape = {name: head.layers.output_shape for name, head in self.heads().items()}

    @internal
    def checked_inputs(self, x: Any) -> np.ndarray:
        shapes = self.root.layer.shapes
        if not isinstance(self.input_shape, dict):
            if (
                isinstance(x, Mapping)
                and self.root.layer.columns is None
                and shapes.keys() <= x.keys()
            ):
                x = x[next(iter(shapes))]
            return super().checked_inputs(x)
        if not (isinstance(x, np.ndarray) and x.dtype.names):
            x = x if isinstance(x, Mapping) or len(shapes) > 1 else dict.fromkeys(shapes, x)
            if not isinstance(x, Mapping) or not shapes.keys() <= x.keys():
                got = list(x) if isinstance(x, Mapping) else f"a {type(x).__name__}"
                raise NNFrameError(f"The model takes a dict of the inputs {[*shapes]}, got {got}.")
            x = structured({name: np.atleast_1d(x[name]) for name in shapes})
        for name, shape in shapes.items():
            self._check_samples(x[name], shape, f"The input {name!r}")
        return x

    @internal
    def unread_inputs(self, input_shape: Any) -> list[str]:
        """The inputs of a dataset, or the columns of a table, that no node reads."""
        read, columns = self.root.layer.shapes, self.root.context.columns or {}
        if isinstance(input_shape, dict):
            return [name for name in input_shape if name not in read]
        reads_all = (read.keys() - columns) & {*WHOLE_ROW}
        return [] if reads_all else [name for name in columns if name not in read]

    def _listed_layers(self) -> list[Layer]:
        return [layer for node in self.nodes.values() for layer in node.layers]

    def _check_names(self) -> None:
        if not self.costs:
            raise SettingError("must name at least one node, as the output.", ("costs",))
        if "" in self.nodes:
            raise SettingError("needs a name for each node.", ("nodes",))
        for setting, known, what in (
            ("costs", self.nodes, "node"),
            ("cost_weights", self.costs, "output"),
        ):
            for name in getattr(self, setting).keys() - known.keys():
                problem = f"there is no {what} named {name!r}. {suggest(name, known)}"
                raise SettingError(problem, (setting,), name)
        sorted_nodes(self.nodes, list(self.costs))

    def _root_layer(self, context: BuildContext, input_shape: Any) -> tuple[Layer, str]:
        names, columns = model_inputs(self.nodes), None
        if isinstance(input_shape, Mapping):
            self._check_inputs(names, input_shape, "one of the inputs")
            self.input_shape = shapes = {name: as_shape(input_shape[name]) for name in names}
            return Nodes(self.nodes, list(self.costs), shapes), "nodes"
        self.input_shape = shape = as_shape(input_shape)
        if context.columns is not None:
            known = dict.fromkeys(WHOLE_ROW, (0, shape[0])) | context.columns
            self._check_inputs(names, known, "a column that the table gives as an input")
            columns = {name: known[name] for name in names}
            shapes = {name: (stop - start,) for name, (start, stop) in columns.items()}
        else:
            why = f"an input: the data has only one, which {names[0]!r} takes"
            self._check_inputs(names, names[:1], why)
            shapes = {names[0]: shape}
        return Nodes(self.nodes, list(self.costs), shapes, columns), "nodes"

    def _check_inputs(self, names: list[str], known: Any, what: str) -> None:
        for name in (name for name in names if name not in known):
            reader = next(each for each, node in self.nodes.items() if name in inputs_of(node))
            hint = suggest(name, [*known, *(each for each in self.nodes if each != reader)])
            problem = f"{name!r} is neither a node nor {what}. {hint}"
            raise SettingError(problem, ("nodes", reader, "inputs"))

    def _returned(self, outputs: np.ndarray) -> Any:
        pieces = split_outputs(outputs, self.output_shape)
        return {name: np.ascontiguousarray(piece) for name, piece in pieces.items()}
