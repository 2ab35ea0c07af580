"""The nodes of a graph, and the layer that runs them in order."""

import graphlib
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.backends.memory import Shape, Workspace
from nnframe.component import Component
from nnframe.component.convert import components
from nnframe.errors import SettingError, suggest
from nnframe.layers.base import Layer, OpLayer
from nnframe.layers.built import BuiltLayer
from nnframe.layers.calls import Context, Forward, parts
from nnframe.layers.containers import Shared, concatenate, split, total

__all__ = ["Node"]

WHOLE_ROW = "x", "*"  # On a table, either input has every column, unless a column has its name.


@dataclass
class Node(Component, builtin=True):
    """A step of a `Graph`: layers in turn, on the outputs of other nodes or on the model's inputs.

    Attributes:
        inputs: A name, or a list of several, which the first layer gets as a tuple. A name that is
            no node's is an input of the model.
        layers: The layers, first to last.
    """

    inputs: str | list[str]
    layers: list[Layer] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.inputs:
            raise SettingError("must name at least one node or input.", ("inputs",))


def inputs_of(node: Node) -> list[str]:
    return [node.inputs] if isinstance(node.inputs, str) else node.inputs


def model_inputs(nodes: dict[str, Node]) -> list[str]:
    """The names that nodes read and that are no node's."""
    names = (name for node in nodes.values() for name in inputs_of(node))
    return list(dict.fromkeys(name for name in names if name not in nodes))


def sorted_nodes(nodes: dict[str, Node], outputs: list[str]) -> list[str]:
    """The nodes' names, each after those that it reads and those whose layers it shares."""
    layers = {name: [*components(node.layers)] for name, node in nodes.items()}
    homes = {getattr(layer, "name", None): name for name in nodes for layer in layers[name]}
    sorter = graphlib.TopologicalSorter({name: inputs_of(node) for name, node in nodes.items()})
    for name in nodes:
        shared = [homes.get(layer.layer) for layer in layers[name] if isinstance(layer, Shared)]
        sorter.add(name, *(home for home in shared if home not in (None, name)))
    try:
        order = [name for name in sorter.static_order() if name in nodes]
    except graphlib.CycleError as error:
        circle = error.args[1]
        problem = (
            f"is in a circle: {' -> '.join(circle)}. No node can depend on its own output, through "
            "its inputs or a Shared layer, or have the name of an input."
        )
        raise SettingError(problem, ("nodes", circle[0])) from None
    read = {name for node in nodes.values() for name in inputs_of(node)}
    for name in nodes:
        if name not in read and name not in outputs:
            problem = "is not used. Give it to another node, name it under costs, or remove it."
            near = suggest(name, model_inputs(nodes))
            typo = near.removeprefix("Did you mean ").removesuffix("?")
            hint = f" Is {typo} a misspelling of it?" if typo != near else ""
            raise SettingError(problem + hint, ("nodes", name))
    return order


@dataclass
class Nodes(OpLayer):
    """A graph as one layer, so that all that runs a model's layers runs it too.

    Its input is one array: a structured one with a field for each of the model's inputs, a table's
    rows, or else the model's only input. Several outputs are flattened, and stand side by side.

    Attributes:
        nodes: By name.
        outputs: The names of the nodes that give the outputs.
        shapes: That of a sample of each input.
        columns: For a table's rows, the range that each input takes.
    """

    nodes: dict[str, Node]
    outputs: list[str]
    shapes: dict[str, Shape]
    columns: dict[str, tuple[int, int]] | None = None

    self_contained = True
    any_length = True

    def build(self, shape: Shape) -> Shape:
        context, shapes = self.built_layer.context, dict(self.shapes)
        widths, self.built_nodes = context.nout, dict[str, BuiltLayer]()
        for name in sorted_nodes(self.nodes, self.outputs):
            names = inputs_of(self.nodes[name])
            given = tuple(shapes[each] for each in names) if names[1:] else shapes[names[0]]
            context.nout = widths.get(name) if isinstance(widths, dict) else None
            if name in self.outputs and not isinstance(widths, dict):
                context.nout = widths
            built = self.child(f"{name}.layers", self.nodes[name].layers, given).built_layer
            feeding = [self.built_nodes[each] for each in names if each in self.nodes]
            built.upstream = list({b for node in feeding for b in (node, *node.upstream)})
            self.built_nodes[name], shapes[name] = built, built.output_shape
        context.nout = widths
        if len(self.outputs) == 1:
            return shapes[self.outputs[0]]
        return (sum(math.prod(shapes[name]) for name in self.outputs),)

    def adapt_to_data(self, sample: Callable[[int], np.ndarray]) -> None:
        context = Context(self.built_layer.context.device)
        for name, built in self.built_nodes.items():
            source, *others = inputs_of(self.nodes[name])
            if source in self.shapes and not others:
                built.layer.adapt_to_data(lambda n, at=source: self._input(at, sample(n), context))

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        values, backwards = {name: self._input(name, x, context) for name in self.shapes}, {}
        masks = dict.fromkeys(self.shapes)
        for name, built in self.built_nodes.items():
            given: Any = tuple(values[each] for each in inputs_of(self.nodes[name]))
            mask = tuple(masks[each] for each in inputs_of(self.nodes[name]))
            given, context.mask = (given, mask) if given[1:] else (given[0], mask[0])
            values[name], backwards[name] = context.call(built, given, train)
            masks[name] = context.mask
        context.output_shapes = {name: values[name].shape[1:] for name in self.outputs}
        context.output_masks = masks
        context.mask, shapes = masks[self.outputs[0]], list(context.output_shapes.values())

        def backward(dy: np.ndarray, input_grad: bool) -> Any:
            gradients = defaultdict(list)
            for name, part in zip(self.outputs, unpack(context, dy, shapes), strict=True):
                gradients[name].append(part)
            for name, built in reversed(self.built_nodes.items()):
                if (own := total(context, gradients[name])) is not None:
                    feeds = (p for each in built.upstream for p in each.parameters)
                    dx = backwards[name](own, input_grad or any(p in context.wanted for p in feeds))
                    for source, part in zip(inputs_of(self.nodes[name]), parts(dx), strict=False):
                        gradients[source].append(part)
            if input_grad:
                return self._input_gradient(
                    x, {n: total(context, gradients[n]) for n in self.shapes}
                )
            return None

        return pack(context, [values[name] for name in self.outputs]), backward

    def _input(self, name: str, x: np.ndarray, context: Context) -> np.ndarray:
        if x.dtype.names:
            part = context.empty(
                x[name].shape, x[name].dtype if x[name].dtype.kind in "iu" else None
            )
            context.ops.convert(x[name], part)
            return part
        if self.columns is None:
            return x
        start, stop = self.columns[name]
        part = context.empty((len(x), stop - start))
        context.ops.copy_columns(context.floats(x), start, stop - start, 0, part)
        return part

    def _input_gradient(self, x: np.ndarray, gradients: dict[str, Any]) -> Any:
        if x.dtype.names:
            return gradients
        if self.columns is None:
            return next(iter(gradients.values()))
        dx = np.zeros(x.shape, self.built_layer.context.device.work_dtype)
        for name, (start, stop) in self.columns.items():
            dx[:, start:stop] += 0 if gradients[name] is None else gradients[name]
        return dx


def pack(space: Workspace, arrays: list[np.ndarray]) -> np.ndarray:
    """One output as it is, or several, flattened and side by side."""
    flat = [array.reshape(len(array), math.prod(array.shape[1:])) for array in arrays]
    return concatenate(space, flat) if arrays[1:] else arrays[0]


def unpack(space: Workspace, whole: np.ndarray, shapes: list[Shape]) -> list[np.ndarray]:
    if len(shapes) == 1:
        return [whole]
    pieces = split(space, whole, [math.prod(shape) for shape in shapes])
    return [piece.reshape(len(whole), *shape) for piece, shape in zip(pieces, shapes, strict=True)]
