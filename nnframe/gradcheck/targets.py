"""A layer or a cost on its own, as a repeatable function of its input and its parameters."""

import functools
import math
import pickle
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nnframe.autodiff import held_constants
from nnframe.backends import CPU
from nnframe.backends.cpu import Device, work_dtype
from nnframe.backends.memory import Shape, Workspace
from nnframe.backends.numpy_ops import NumpyOps
from nnframe.component import declares
from nnframe.costs import Cost, call_cost, is_derived, is_handwritten, users_losses
from nnframe.gradcheck.model_copy import ModelCopy, ParameterHandle, seed_globals
from nnframe.layers.base import Sequential, copy_of
from nnframe.layers.built import BuiltLayer, State, is_several
from nnframe.layers.calls import HandwrittenCall, each, read_only
from nnframe.layers.nodes import Nodes, inputs_of
from nnframe.model.heads import Heads, targets_of
from nnframe.parameter import Parameter

INPUT = "input"

Arrays = dict[str, np.ndarray]  # By what a gradient is for: INPUT, or a parameter's name.
Gradients = dict[str, np.ndarray | None]


@dataclass(frozen=True)
class Point:
    """An input, a value for each trainable parameter, and the seed of what the layer draws."""

    values: Arrays
    seed: int = 0
    name: str = ""  # How a finding says where the fault shows.
    dy_scale: float = 1.0  # The size of what bprop is given.
    drawn: bool = False  # Whether the parameters are random, and not near the model's own.
    held: list[Any] = field(default_factory=list)  # What `stop_gradient` gave before any move.
    state: Arrays = field(default_factory=dict)  # It stands in for what `CheckTarget.state` names.
    ids: dict[int, np.ndarray] | None = None  # They stand in for those among several inputs.
    train: bool = True

    @property
    def x(self) -> np.ndarray:
        return self.values[INPUT]

    @property
    def floats(self) -> Arrays:
        """The arrays that can be moved."""
        return {wrt: value for wrt, value in self.values.items() if value.dtype.kind == "f"}

    @property
    def size(self) -> float:
        """The size of the numbers whose rounding shows in the outputs. Ids are not rounded."""
        return float(abs(self.x).max(initial=1)) if self.x.dtype.kind == "f" else 1.0

    def with_values(self, values: Arrays) -> "Point":
        return replace(self, values=self.values | values, held=[])

    def varied(self, name: str, **changes: Any) -> "Point":
        return replace(self, name=name, held=[], **changes)

    def moved(self, direction: Arrays, step: float) -> "Point":
        moved = {wrt: step * u + self.values[wrt] for wrt, u in direction.items()}
        return replace(self, values=self.values | moved)


class CallFailed(Exception):
    """The target's `method` raised `error`."""

    def __init__(self, method: str, error: Exception) -> None:
        self.method, self.error = method, error


class BadResult(Exception):
    """A method returned something other than an array of the right shape."""


class CheckTarget:
    """A layer or a cost that is checked. A subclass runs it, in `fprop` and `bprop`.

    Attributes:
        parts: The objects whose code runs, the outermost first.
        handwritten: Whether any of them has its own `fprop` or `bprop`, and not only the ops.
        derived: Whether the outermost is a user's, and has no `bprop`.
        own_bprop: Whether the outermost is a user's, and has one.
        columns: For several inputs, where each one of floats lies in a point's input, by its name.
        moving: A factor of 0 or 1 for each column of the input, as a direction moves it.
        reached: The gradients that some pass has set.
    """

    where: str
    label: str
    output_shape: Shape
    handwritten: bool
    derived: bool
    columns: Mapping[str, slice] = {}
    moving: Any = 1
    input_dtype: np.dtype
    dtype: np.dtype  # The precision of its output.
    parameters: Sequence[Parameter] = ()
    states: Sequence[tuple[State, np.ndarray]] = ()
    users_states: Sequence[State] = ()
    shape_rules: Mapping[str, str]  # Why each method's result must have the shape that it must.

    def __init__(
        self,
        parts: list[Any],
        users_parts: list[Any],
        backend: CPU,
        handles: Mapping[str, ParameterHandle],
    ) -> None:
        self.parts, self.backend, self.handles = parts, backend, handles
        self.work_dtype = work_dtype(backend.dtype)
        self.self_contained = all(declares(part, "self_contained") for part in parts)
        self.writable: Collection[str] = ()  # It holds "x" or "dy" while a write is traced.
        self.saw_float32 = False
        self.handwritten, self.reached = bool(users_parts), set[str]()
        self.own_bprop = self.handwritten and users_parts[0] is parts[0] and not self.derived
        self.attributes = [vars(part) for part in users_parts]
        self.counted: list[tuple[int, str, float]] = []  # These undo `self.step += 1`.
        self.generators, self.users_generators = _generators(parts), _generators(users_parts)

    def outputs(self, point: Point, differentiates: bool = False) -> np.ndarray:
        """Runs fprop as if nothing had run before."""
        self.differentiates, self.point = differentiates, point
        for wrt, handle in self.handles.items():
            handle.put(point.values[wrt], point.drawn)
        self.restore(point.state)
        numbers = [
            (i, name, number)
            for i, attributes in enumerate(self.attributes)
            for name, number in attributes.items()
            if type(number) in (int, float)
        ]
        for i, name, number in numbers if point.state else ():
            self.attributes[i][name] = type(number)(point.state.get(f"{i}.{name}", number))
        self.seed(point.seed)
        x = point.x.astype(
            self.input_dtype if point.x.dtype.kind == "f" else point.x.dtype, order="C"
        )
        try:
            with held_constants(point.held):
                y = self._call("fprop", "x", x, (len(x), *self.output_shape))
        finally:
            self.counted = [(i, k, n) for i, k, n in numbers if self.attributes[i].get(k) is not n]
        return np.array(y, y.dtype if y.dtype.kind in "iu" else self.dtype)

    def run(
        self, point: Point, dy: np.ndarray, between: Callable[[], object] | None = None
    ) -> tuple[np.ndarray, Gradients]:
        """Runs fprop, then `between`, then bprop."""
        y = self.outputs(point, differentiates=True)
        for parameter in self.parameters:
            parameter.grad = None
        if between:
            between()
        dx = self._call("bprop", "dy", dy.astype(self.work_dtype, order="C"), point.x.shape)
        gradients = {wrt: handle.gradient() for wrt, handle in self.handles.items()}
        self.reached.update(wrt for wrt in gradients if gradients[wrt] is not None)
        return y, {INPUT: None if dx is None else np.array(dx, self.work_dtype), **gradients}

    def restore(self, given: Arrays) -> None:
        """Puts back the state and the counters, but for the state that is given."""
        for state, value in self.states:
            state.value = given.get(state.name, value)
        for i, name, number in self.counted:
            self.attributes[i][name] = number

    def state(self) -> Arrays:
        """What the last pass left in users' `state`, and in the numbers that they keep on self."""
        numbers = {f"{i}.{name}": self.attributes[i].get(name) for i, name, _ in self.counted}
        return {state.name: state.value.copy() for state in self.users_states} | {
            name: np.array(n) for name, n in numbers.items() if type(n) in (int, float)
        }

    def draws(self, point: Point) -> bool:
        """Whether a user's code takes random numbers at this point."""

        def positions() -> bytes:
            return pickle.dumps((self.users_generators, np.random.get_state(), random.getstate()))

        self.seed(point.seed)
        before = positions()
        self.outputs(point)
        return positions() != before

    def unpacked(self, point: Point) -> Any:
        """The input as `fprop` gets it."""
        return point.x

    def with_inputs(self, point: Point, change: Callable[[np.ndarray], np.ndarray]) -> Point:
        """The point with a function applied to each of the inputs."""
        x, ids = _packed(each(change, self.unpacked(point)))
        return replace(point.with_values({INPUT: x}), ids=ids)

    def seed(self, seed: int) -> None:
        if not self.self_contained:
            seed_globals(seed)
        for i, generator in enumerate(self.generators, seed + 1):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = _seeded(type(generator.bit_generator), i)
            else:
                generator.seed(i)

    def _call(self, method: str, name: str, array: np.ndarray, shape: Shape) -> Any:
        # A derived call works on its own copy of x.
        writable = name in self.writable or (self.derived and name == "x")
        try:
            result = getattr(self, method)(array if writable else read_only(array))
            if result is None and method == "bprop":
                return None
            got = np.asarray(result)
            if got.shape != shape or got.dtype.kind not in "biuf":
                wanted = f"an array of shape {shape}, {self.shape_rules[method]}"
                raise BadResult(f"must return {wanted}, but {_returned(result)}")
        except Exception as error:
            raise CallFailed(method, error) from error
        self.saw_float32 |= got.dtype == np.float32
        return got


def _generators(parts: list[Any]) -> list[Any]:
    kinds = np.random.Generator | np.random.RandomState | random.Random
    return [value for part in parts for value in vars(part).values() if isinstance(value, kinds)]


def _packed(x: Any) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """One array for all of a layer's inputs, and those of several that are ids, by their place."""
    if not isinstance(x, tuple):
        return x, {}
    ids = {i: array for i, array in enumerate(x) if array.dtype.kind != "f"}
    floats = [array.reshape(len(array), -1) for i, array in enumerate(x) if i not in ids]
    return np.concatenate(floats, axis=1) if floats else np.zeros((len(x[0]), 1), int), ids


def _returned(result: object) -> str:
    if isinstance(result, np.ndarray | np.generic):
        return f"returned {result.dtype} of shape {result.shape}"
    return "has no return value" if result is None else f"returned a {type(result).__name__}"


@functools.lru_cache(256)
def _seeded(kind: type, seed: int) -> Any:
    return kind(seed).state


class LayerTarget(CheckTarget):
    """Runs one layer of a copy, without the guard that would hide what the layer returned.

    To the check, every layer has one input and one output. So several inputs stand flattened and
    side by side, but for ids, which stay those of the first batch. What the layer adds to the cost
    is added to each row's first output, unless `dloss` is set.
    """

    shape_rules = {"fprop": "by what build returned", "bprop": "like its input"}

    def __init__(self, model_copy: ModelCopy, path: str, input_grad: bool = True) -> None:
        built = self.built = model_copy.layers[path]
        self.context, self.input_grad = model_copy.context, input_grad
        self.where, self.output_shape, self.parameters = path, built.output_shape, built.parameters
        self.label = f"{path} ({model_kind(built)})" if built is model_copy.root else built.label
        self.dtype = np.dtype(np.float16) if built.rounds else self.context.dtype
        rounded = (built.handwritten and not built.derived) or built.context.rounds_inputs
        self.input_dtype = self.dtype if rounded else self.context.dtype
        self.ids: dict[int, np.ndarray] = {}
        self.optional: Collection[int] = ()  # These of several inputs may get None as a gradient.
        self.dloss: Any = None
        self.derived, tree = built.derived, built.reach()
        users = [part for part in tree if part.handwritten]
        self.states = [(s, s.value.copy()) for part in tree for s in part.states.values()]
        self.users_states = [state for part in users for state in part.states.values()]
        handles = {
            wrt_name(p.name.removeprefix(f"{path}.")): model_copy.handles[p]
            for p in built.parameters
            if p in model_copy.trainable and p in model_copy.handles
        }
        layers = [[part.layer for part in some] for some in (tree, users)]
        super().__init__(layers[0], layers[1], model_copy.backend, handles)

    def packed(self, x: Any) -> np.ndarray:
        """The layer's input as one array. It also settles which of several inputs are ids."""
        packed, self.ids = _packed(x)
        if isinstance(x, tuple):
            self.columns, self.moving, start = {}, np.ones(packed.shape[1]), 0
            for i, array in enumerate(x):
                if i not in self.ids:
                    self.columns[self.input_name(i)] = slice(start, start := start + array[0].size)
        return packed

    def input_name(self, i: int) -> str:
        names = sources(self.built)
        return f"x[{i}] ({names[i][0]!r})" if names and names[i][0] != str(i) else f"x[{i}]"

    def unpacked(self, point: Point) -> Any:
        if not is_several(shapes := self.built.input_shape):
            return point.x
        x, arrays, start = point.x, [], 0
        for i, shape in enumerate(shapes):
            if (ids := (point.ids or self.ids).get(i)) is not None:
                array = ids[np.arange(len(x)) % len(ids)]
            else:
                array = x[:, start : start + math.prod(shape)].reshape(len(x), *shape).copy()
                start += math.prod(shape)
            array.flags.writeable = x.flags.writeable
            arrays.append(array)
        return tuple(arrays)

    def fprop(self, x: np.ndarray) -> Any:
        context, self.x = self.context, self.unpacked(self.point.with_values({INPUT: x}))
        context.begin(self.differentiates, len(x))
        context.input_grad = self.input_grad
        self.call = (self.built.call_type or HandwrittenCall)(self.built, context)
        y = self.call.fprop(self.x, self.point.train)
        self.added = sum(cost.values for cost in context.added)
        if context.added and self.dloss is None and self.point.train:
            y = np.array(y, np.result_type(y, context.dtype), order="C")
            y.reshape(len(y), -1)[:, 0] += self.added
        return y

    def bprop(self, dy: np.ndarray) -> Any:
        self.context.dloss = dy.reshape(len(dy), -1)[:, 0] if self.dloss is None else self.dloss
        dx = self.call.bprop(dy, self.input_grad)
        if dx is None or not isinstance(self.x, tuple):
            return dx
        if not isinstance(dx, tuple | list) or len(dx) != len(self.x):
            raise BadResult(f"must return a tuple of {len(self.x)} gradients, one for each input")
        floats = []
        for i, (x, gradient) in enumerate(zip(self.x, dx, strict=True)):
            if gradient is not None and np.shape(gradient) != x.shape:
                wanted = f"an array of shape {x.shape} for {self.input_name(i)}"
                raise BadResult(f"must return {wanted}, but {_returned(gradient)}")
            if i not in self.ids:
                if gradient is None and i in self.optional:
                    self.moving[self.columns[self.input_name(i)]] = 0
                floats.append(np.zeros(x.shape) if gradient is None else np.asarray(gradient))
        return _packed(tuple(g.astype(float) for g in floats))[0] if floats else None


def sources(built: BuiltLayer) -> list[tuple[str, BuiltLayer | None]]:
    """For a layer with several inputs in a graph: each one's name, and its node if it is one."""
    while (parent := built.parent) and is_several(built.input_shape) and not parent.handwritten:
        if isinstance(graph := parent.layer, Nodes):
            name = next(name for name, node in graph.built_nodes.items() if node is built)
            return [(name, graph.built_nodes.get(name)) for name in inputs_of(graph.nodes[name])]
        built = parent
    return []


def model_kind(root: BuiltLayer) -> str:
    return "MLP" if isinstance(root.layer, Sequential) else "Graph"


def wrt_name(parameter: str) -> str:
    return f"{INPUT} (parameter)" if parameter == INPUT else parameter


def cost_path(name: str) -> str:
    return f"costs.{name}" if name else "cost"


def cost_targets(heads: Heads, targets: Any, backend: CPU) -> "dict[str, CostTarget]":
    """A target for each head that has a cost."""
    space = Workspace(NumpyOps(), float)
    return {
        name: CostTarget(head.cost, targets_of(name, targets, space), backend, name)
        for name, head in heads.items()
        if head.cost
    }


class CostTarget(CheckTarget):
    """Runs a copy of a cost. Its targets are repeated to fill a batch of any size."""

    output_shape = ()
    shape_rules = {"fprop": "one loss for each row", "bprop": "like the outputs"}

    def __init__(self, cost: Cost, targets: np.ndarray, backend: CPU, name: str = "") -> None:
        """`name` is that of a graph's output."""
        self.where = cost_path(name)
        self.cost, self.label = copy_of(cost), f"{self.where} ({type(cost).__name__})"
        self.derived = is_derived(cost)
        self.backward: Callable[[np.ndarray], np.ndarray] = self.cost.bprop
        self.dtype = self.input_dtype = work_dtype(backend.dtype)
        self.space = Workspace(Device(backend).ops, self.dtype)
        self.targets = targets.astype(self.dtype) if targets.dtype.kind == "f" else targets
        super().__init__([self.cost], [self.cost] if is_handwritten(cost) else [], backend, {})

    def fprop(self, x: np.ndarray) -> Any:
        targets = read_only(self.targets[np.arange(len(x)) % len(self.targets)])
        if self.handwritten:
            losses, self.backward = users_losses(self.cost, x, targets, self.differentiates)
            return losses
        self.space.used = 0
        losses, self.backward = call_cost(self.cost, self.space.floats(x), targets, self.space)
        return losses

    def bprop(self, dy: np.ndarray) -> Any:
        return self.backward(dy)
