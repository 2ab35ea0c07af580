"""The base of every layer, and the chain that runs layers in turn."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends import CPU
from nnframe.backends.memory import Buffer, Shape
from nnframe.component import Component, NonNegativeFloat, is_builtin
from nnframe.component.user_classes import explain
from nnframe.constraints import Constraint
from nnframe.errors import NNFrameError, SettingError, suggest
from nnframe.initializers import Initializer
from nnframe.layers.guard import Guard
from nnframe.layers.site import Site
from nnframe.layers.update import Update
from nnframe.parameter import Parameter, pack
from nnframe.rules import LearningRule


class State:
    """An array that is saved with a layer but not trained. Assigning `value` copies in."""

    def __init__(self, name: str, array: np.ndarray) -> None:
        self.name, self._array = name, array

    @property
    def value(self) -> np.ndarray:
        return self._array

    @value.setter
    def value(self, value: ArrayLike) -> None:
        if np.shape(value) != self._array.shape:
            raise NNFrameError(
                f"{self.name} must have shape {self._array.shape}, got {np.shape(value)}."
            )
        self._array[...] = value


@dataclass
class Layer(Component, abstract=True):
    """A function with a hand-written gradient. A subclass defines `fprop`, `bprop`, often `build`.

    Once built, it has `path` (such as `layers.1`), `input_shape` and `output_shape` (of one
    sample), and `rng`, a NumPy generator of its own.

    Attributes:
        name: Shown beside the path in summaries and messages.
        trainable: With false, the parameters of this layer and those within it do not move.
        learning_rule: A rule for this layer and those within it, in place of the model's.
        constraints: A constraint for a parameter, by the parameter's name.
        learning_rate_factors: A factor of the rate for a parameter, by the parameter's name.
    """

    _: KW_ONLY
    name: str | None = None
    trainable: bool = True
    learning_rule: LearningRule | None = None
    constraints: dict[str, Constraint | Callable[[Any], Any]] = field(default_factory=dict)
    learning_rate_factors: dict[str, NonNegativeFloat] = field(default_factory=dict)

    exact_gradient: ClassVar[bool] = True  # False if bprop is not meant to give the true gradient.
    needs_input_grad = True  # While False, nothing reads what bprop returns.
    path = ""

    # For `Replay`: whether a training pass does nothing but `_redraw` and call ops on arrays that
    # stay in place; and the fields that it hands to those ops.
    _only_ops = False
    _op_settings: ClassVar[tuple[str, ...]] = ()

    def build(self, shape: Shape) -> Shape:
        """Makes the parameters, given the shape of one sample. Returns that of one output."""
        return shape

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        """Returns the outputs for a batch, and keeps what `bprop` will need."""
        raise NNFrameError(f"{self._label} must define fprop(x, train).")

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        """Sets each parameter's `grad` and returns d cost / d x, or None to stop the gradient."""
        raise NNFrameError(f"{self._label} must define bprop(dy).")

    def update(self) -> None:
        """Steps this layer's parameters. Override it to move them in some other way."""
        Update(self, self._trainable(), self._rule()).step()

    def param(self, name: str, value: ArrayLike, **options: Any) -> Parameter:
        """In `build`: adds a parameter. The options are those of `Parameter`."""
        if name in self.constraints:
            options["constraint"] = self.constraints[name]
        if name in self.learning_rate_factors:
            options["learning_rate_factor"] = self.learning_rate_factors[name]
        value = np.asarray(value, self._dtype)
        self._params[name] = Parameter(value, self._claim(name), **options)
        return self._params[name]

    def state(self, name: str, array: ArrayLike) -> State:
        """In `build`: adds an array that is saved but not trained. Use the result's `value`."""
        array = np.array(array)
        array = array.astype(self._dtype) if array.dtype.kind == "f" else array
        self._states[name] = State(self._claim(name), array)
        return self._states[name]

    def child(self, name: str, layer: "Layer | Sequence[Layer]", shape: Shape) -> "Layer":
        """In `build`: builds and returns a sub-layer. A list becomes one that runs them in turn."""
        layer = layer if isinstance(layer, Layer) else Chain(list(layer))
        layer._build(self._site, self._claim(name), shape, self)
        self._children[name] = layer
        return layer

    def parameters(self) -> list[Parameter]:
        """This layer's parameters, and those of the layers within it."""
        return [p for layer in self._walk() for p in layer._params.values()]

    # What follows is private to nnframe.

    @cached_property
    def _params(self) -> dict[str, Parameter]:
        return {}

    @cached_property
    def _states(self) -> dict[str, State]:
        return {}

    @cached_property
    def _children(self) -> dict[str, "Layer"]:
        return {}

    @property
    def _label(self) -> str:
        what = " ".join(filter(None, [type(self).__name__, self.name and repr(self.name)]))
        return f"{self.path} ({what})" if self.path else what

    def _initialize(self, site: Site, path: str, shape: Shape) -> None:
        """Builds this layer as the root of a tree, and puts the tree's parameters in one store."""
        self._build(site, path, shape, None)
        pack(self.parameters(), site.backend.dtype, site.backend._ops)

    def _build(self, site: Site, path: str, shape: Shape, parent: "Layer | None") -> None:
        site.enter(self, path)
        backend: CPU = site.backend
        self._site, self._parent, self.path, self.input_shape = site, parent, path, tuple(shape)
        self._ops, self._dtype, self.rng = (
            backend._ops,
            backend._work_dtype,
            backend._generator(path),
        )
        self._params, self._states, self._children = {}, {}, {}
        try:
            output_shape = self.build(self.input_shape)
            self.output_shape: Shape = (
                self.input_shape if output_shape is None else _shape(output_shape)
            )
        except SettingError:
            raise
        except Exception as error:
            ours = isinstance(error, NNFrameError)
            raise self._problem(
                str(error) if ours else f"build failed: {explain(error)}"
            ) from error
        for setting in "constraints", "learning_rate_factors":
            for name in getattr(self, setting).keys() - self._params.keys():
                hint = suggest(name, self._params)
                raise self._problem(f"has no parameter {name!r}, which {setting} names. {hint}")
        trusted = is_builtin(type(self)) and (parent is None or is_builtin(type(parent)))
        Guard.install(self, needed=not trusted or backend.dtype == "float16")

    def _lead(self, sample: Callable[[int], np.ndarray]) -> None:
        """An experiment's first layer may look at up to `sample(count)` training inputs."""

    def _redraw(self) -> None:
        """Draws the random numbers for a training pass, into arrays that stay in place."""

    def _problem(self, problem: str) -> SettingError:
        """An error in how this layer is set up or placed."""
        key = tuple(int(part) if part.isdigit() else part for part in self.path.split("."))
        return SettingError(f"{type(self).__name__} {problem}", key)

    def _claim(self, name: str) -> str:
        if name in self._params or name in self._states or name in self._children:
            raise NNFrameError(f"uses the name {name!r} twice. Give each part its own.")
        return f"{self.path}.{name}"

    def _draw(self, name: str, initializer: Initializer, shape: Shape) -> Parameter:
        """Adds a parameter, but first makes sure that there is room for it."""
        self._site.reserve(math.prod(shape))
        return self.param(name, initializer(shape, self.rng))

    def _buffer(self, shape: Shape) -> Buffer:
        return Buffer(shape, self._dtype)

    def _walk(self) -> Iterator["Layer"]:
        yield self
        for child in self._children.values():
            yield from child._walk()

    def _trainable(self) -> list[Parameter]:
        if not self.trainable:
            return []
        own = [p for p in self._params.values() if p.trainable]
        return own + [p for child in self._children.values() for p in child._trainable()]

    def _rule(self) -> LearningRule | None:
        return self.learning_rule or (self._parent._rule() if self._parent else None)

    def _plan(self, input_grad: bool, wanted: Collection[Parameter]) -> None:
        """Says which gradients the coming backward passes must find."""
        self.needs_input_grad = input_grad
        for parameter in self._params.values():
            parameter._wanted = parameter in wanted
        for child in self._children.values():
            child._plan(True, wanted)


def _shape(shape: Any) -> Shape:
    return tuple(int(size) for size in np.atleast_1d(shape))


@dataclass
class Chain(Layer, abstract=True):
    """Layers in turn, named by their position. The backward pass goes no deeper than it must."""

    layers: list[Layer]

    _only_ops = True

    def build(self, shape: Shape) -> Shape:
        for i, layer in enumerate(self.layers):
            shape = self.child(str(i), layer, shape).output_shape
        self._backward = self.layers[::-1]
        return shape

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        for layer in self.layers:
            x = layer.fprop(x, train)
        return x

    def bprop(self, dy: Any) -> np.ndarray | None:
        for layer in self._backward:
            dy = layer.bprop(dy)
            if dy is None:
                break
        return dy if self.needs_input_grad else None

    def _plan(self, input_grad: bool, wanted: Collection[Parameter]) -> None:
        self.needs_input_grad, self._backward = input_grad, []
        for layer in self.layers:
            layer._plan(input_grad, wanted)
            input_grad = input_grad or any(p in wanted for p in layer.parameters())
            if input_grad:
                self._backward.insert(0, layer)
