"""A layer or a cost on its own, as a repeatable function of its input and its parameters."""

import functools
import random
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnframe.backends import CPU
from nnframe.backends.memory import Shape
from nnframe.component import is_builtin
from nnframe.costs import Cost
from nnframe.gradcheck.slots import Slot
from nnframe.gradcheck.twin import Twin, clone, seed_globals
from nnframe.layers.guard import read_only

INPUT = "input"

Arrays = dict[str, np.ndarray]  # By what a gradient is for: INPUT, or a parameter's name.
Gradients = dict[str, np.ndarray | None]


@dataclass(frozen=True)
class Point:
    """An input, a value for each trainable parameter, and the seed of what the layer draws."""

    values: Arrays
    seed: int = 0
    name: str = ""  # How a finding says where the fault shows.
    gain: float = 1.0  # The size of what bprop is given.
    drawn: bool = False  # Whether the parameters are made up, and not near the model's own.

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

    def but(self, values: Arrays) -> "Point":
        return replace(self, values=self.values | values)

    def moved(self, direction: Arrays, step: float) -> "Point":
        return self.but({wrt: step * u + self.values[wrt] for wrt, u in direction.items()})


class Raised(Exception):
    """The subject's `method` raised `error`."""

    def __init__(self, method: str, error: Exception) -> None:
        self.method, self.error = method, error


class BadResult(Exception):
    """A method returned something other than an array of the right shape."""


class Subject:
    """What is checked. `parts` are the objects whose code runs, the outermost first."""

    where: str
    label: str
    output_shape: Shape
    dtype: np.dtype  # Of its input and its output.
    shape_rules: Mapping[str, str]  # Why each method's result must have the shape that it must.

    def __init__(self, parts: list[Any], backend: CPU, slots: Mapping[str, Slot]) -> None:
        self.parts, self.backend, self.slots = parts, backend, slots
        self.builtin = all(is_builtin(type(part)) for part in parts)
        self.writable: Collection[str] = ()  # "x" or "dy", to find out which is written to.
        self.saw_float32 = False
        states = [state for part in parts for state in vars(part).get("_states", {}).values()]
        self.states = [(state, state.value.copy()) for state in states]
        self.attributes = [vars(part) for part in parts if not is_builtin(type(part))]
        self.counted: list[tuple[dict[str, Any], str, float]] = []  # To undo: `self.step += 1`.
        self.generators = [
            value
            for part in parts
            for value in vars(part).values()
            if isinstance(value, np.random.Generator | np.random.RandomState | random.Random)
        ]

    def outputs(self, point: Point) -> np.ndarray:
        """Runs fprop as if nothing had run before."""
        for wrt, slot in self.slots.items():
            slot.put(point.values[wrt], point.drawn)
        for state, value in self.states:
            state.value = value
        for attributes, name, number in self.counted:
            attributes[name] = number
        numbers = [
            (a, k, n) for a in self.attributes for k, n in a.items() if type(n) in (int, float)
        ]
        self.seed(point.seed)
        x = point.x.astype(self.dtype if point.x.dtype.kind == "f" else point.x.dtype, order="C")
        y = self._call("fprop", "x", x, (len(x), *self.output_shape))
        self.counted = [(a, k, n) for a, k, n in numbers if a.get(k) is not n]
        return np.array(y, y.dtype if y.dtype.kind in "iu" else self.dtype)

    def run(
        self, point: Point, dy: np.ndarray, between: Callable[[], object] | None = None
    ) -> tuple[np.ndarray, Gradients]:
        """Runs fprop, then `between`, then bprop."""
        y = self.outputs(point)
        for slot in self.slots.values():
            slot.parameter.grad = None
        if between:
            between()
        dx = self._call(
            "bprop", "dy", dy.astype(self.backend._work_dtype, order="C"), point.x.shape
        )
        gradients = {wrt: slot.gradient() for wrt, slot in self.slots.items()}
        return y, {
            INPUT: None if dx is None else np.array(dx, self.backend._work_dtype)
        } | gradients

    def seed(self, seed: int) -> None:
        if not self.builtin:
            seed_globals(seed)
        for i, generator in enumerate(self.generators, seed + 1):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = _seeded(type(generator.bit_generator), i)
            else:
                generator.seed(i)

    def _call(self, method: str, name: str, array: np.ndarray, shape: Shape) -> Any:
        try:
            result = getattr(self, method)(array if name in self.writable else read_only(array))
            if result is None and method == "bprop":
                return None
            got = np.asarray(result)
            if got.shape != shape or got.dtype.kind not in "biuf":
                wanted = f"an array of shape {shape}, {self.shape_rules[method]}"
                raise BadResult(f"must return {wanted}, but {_returned(result)}")
        except Exception as error:
            raise Raised(method, error) from error
        self.saw_float32 |= got.dtype == np.float32
        return got


def _returned(result: object) -> str:
    if isinstance(result, np.ndarray | np.generic):
        return f"returned {result.dtype} of shape {result.shape}"
    return "has no return value" if result is None else f"returned a {type(result).__name__}"


@functools.lru_cache(256)
def _seeded(kind: type, seed: int) -> Any:
    return kind(seed).state


class LayerSubject(Subject):
    shape_rules = {"fprop": "by what build returned", "bprop": "like its input"}

    def __init__(self, twin: Twin, path: str) -> None:
        layer = self.layer = twin.layers[path]
        self.where, self.output_shape = path, layer.output_shape
        self.label = f"{path} (MLP)" if layer is twin.root else layer._label
        self.dtype = np.dtype(twin.backend.dtype)
        slots = {
            wrt_name(p.name.removeprefix(f"{path}.")): twin.slots[p]
            for p in layer.parameters()
            if p in twin.trainable
        }
        super().__init__(list(layer._walk()), twin.backend, slots)

    def fprop(self, x: np.ndarray) -> Any:
        return type(self.layer).fprop(self.layer, x, True)

    def bprop(self, dy: np.ndarray) -> Any:
        return type(self.layer).bprop(self.layer, dy)


def wrt_name(parameter: str) -> str:
    return f"{INPUT} (parameter)" if parameter == INPUT else parameter


class CostSubject(Subject):
    """A cost with its targets, which are repeated to fill a batch of any size."""

    where, output_shape = "cost", ()
    shape_rules = {"fprop": "one loss for each row", "bprop": "like the outputs"}

    def __init__(self, cost: Cost, targets: np.ndarray, backend: CPU) -> None:
        self.cost, self.label = clone(cost), f"cost ({type(cost).__name__})"
        self.cost._ops, self.dtype = backend._ops, backend._work_dtype
        self.targets = targets.astype(self.dtype) if targets.dtype.kind == "f" else targets
        super().__init__([self.cost], backend, {})

    def fprop(self, x: np.ndarray) -> Any:
        return self.cost.fprop(x, read_only(self.targets[np.arange(len(x)) % len(self.targets)]))

    def bprop(self, dy: np.ndarray) -> Any:
        return self.cost.bprop(dy)
