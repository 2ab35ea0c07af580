"""The base of every layer, and the container that runs layers in turn."""

import copy
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends.cpu import random_stream
from nnframe.backends.memory import Shape
from nnframe.component import Component, NonNegativeFloat, internal
from nnframe.component.convert import components
from nnframe.component.user_classes import explain
from nnframe.constraints import Constraint
from nnframe.errors import NNFrameError, SettingError, brief
from nnframe.layers.built import BuildContext, BuiltLayer, State, Update, is_several
from nnframe.layers.calls import RUNNING, Backward, Context, Forward, HandwrittenCall, InnerCalls
from nnframe.layers.derived import DerivedCall, probe_shape
from nnframe.parameter import Parameter
from nnframe.rules import LearningRule

__all__ = ["Layer", "Sequential"]

T = TypeVar("T")

JOIN = "Start with Concat, Add or Multiply, or with a layer of your own."


@dataclass
class Layer(Component, abstract=True):
    """A function of a batch. A subclass defines `fprop`, and `build` if it has parameters.

    Without a `bprop`, the gradient is derived from the NumPy code of `fprop`. A layer with several
    inputs gets a tuple of shapes in `build` and of arrays in `fprop`, and its `bprop` returns one.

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
    any_length = False  # True if it also takes other numbers of steps, or other sizes of image.
    looks_up_ids: ClassVar[bool] = False
    built_layer: ClassVar[Any] = None  # Its `BuiltLayer`, once it is built.
    needs_input_grad = True  # While False, nothing reads what bprop returns.
    path = ""
    if TYPE_CHECKING:
        input_shape: Shape = field(init=False)
        output_shape: Shape = field(init=False)
        rng: np.random.Generator = field(init=False)

    def __init_subclass__(cls, **options: bool) -> None:
        super().__init_subclass__(**options)
        for name in "fprop", "bprop":
            if not hasattr(method := getattr(cls, name), "is_routed"):
                setattr(cls, name, _routed(name, method))

    def build(self, shape: Shape) -> Shape | None:
        """Makes the parameters, given the shape of one sample. Returns that of one output.

        None stands for the input's shape or, in a layer without a `bprop`, for what `fprop` gives.
        """
        return shape

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        """Returns the outputs for a batch, and keeps what a `bprop` of its own will need."""
        raise NNFrameError(f"{label(self)} must define fprop(x, train).")

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        """Sets each parameter's `grad` and returns d cost / d x, or None to stop the gradient."""
        raise NNFrameError(f"{label(self)} must define bprop(dy) in full, or have none.")

    def add_cost(self, name: str, values: ArrayLike) -> None:
        """In `fprop`: adds one value for each row to the cost. The history logs it by this name."""
        running = RUNNING.get()
        if running is None or running.built is not self.built_layer:
            raise NNFrameError(f"{label(self)} can call add_cost only in its own fprop.")
        running.add_cost(name, values)

    def update(self) -> None:
        """Steps this layer's parameters. Override it to move them in some other way."""
        if self.built_layer:
            Update(self.built_layer, self.built_layer.trainable()).step()

    def param(self, name: str, value: ArrayLike, **options: Any) -> Parameter:
        """In `build`: adds a parameter. The options are those of `Parameter`."""
        built = self.built_layer
        value = np.asarray(value, built.context.device.work_dtype)
        built.params[name] = Parameter(value, built.claim(name), **options)
        return built.params[name]

    def state(self, name: str, array: ArrayLike) -> State:
        """In `build`: adds an array that is saved but not trained. Use the result's `value`."""
        built, array = self.built_layer, np.array(array)
        if array.dtype.kind == "f":
            array = array.astype(built.context.device.work_dtype)
        built.states[name] = State(built.claim(name), array)
        return built.states[name]

    def child(self, name: str, layer: "Layer | Sequence[Layer]", shape: Any) -> "Layer":
        """In `build`: builds and returns a sub-layer. A list becomes one that runs them in turn."""
        built = self.built_layer
        child = build_layer(layer, built.context, built.claim(name), shape, built)
        built.children[name] = child
        return child.layer

    def parameters(self) -> list[Parameter]:
        """This layer's parameters, and those of the layers within it."""
        layers = self.built_layer.walk() if self.built_layer else ()
        return [p for built in layers for p in built.params.values()]

    @internal
    def adapt_to_data(self, sample: Callable[[int], np.ndarray]) -> None:
        """An experiment's first layer may look at up to `sample(count)` training inputs."""

    def __setattr__(self, name: str, value: Any) -> None:
        built, old = self.built_layer, vars(self).get(name)
        if built and built.finished and value is not old:
            if isinstance(old, Parameter) and old in built.params.values():
                raise NNFrameError(
                    f"{old.name} cannot be replaced. To change its numbers, assign to its value."
                )
            if isinstance(value, Parameter) and not built.handwritten:
                raise NNFrameError(f"{built.label} cannot take {value.name}. Use nn.Shared.")
            if name in self.__dataclass_fields__:
                built.context.version += 1
        super().__setattr__(name, value)


def _routed(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    """Sends a call that comes from another layer's code through `Context.call`, like any other."""

    @functools.wraps(method)
    def routed(self: Layer, *args: Any, **kwargs: Any) -> Any:
        built, running = self.built_layer, RUNNING.get()
        if not (built and built.finished) or (running and running.built is built):
            return method(self, *args, **kwargs)
        return getattr(_inner_calls(built, name), name)(built, *args, **kwargs)

    routed.is_routed = True  # type: ignore[attr-defined]
    return routed


def _inner_calls(built: BuiltLayer, method: str) -> InnerCalls:
    """Where a call is recorded: with the running layer or, outside a pass, with `built`."""
    running = RUNNING.get()
    if running and running.built.context is built.context:
        return running.inner
    if method == "fprop" or built.direct_calls is None:
        built.direct_calls = InnerCalls(Context(built.context.device))
        built.direct_calls.context.wanted = built.parameters
    return built.direct_calls


class OpLayer(Layer, abstract=True):
    """A layer that computes through the ops alone, as the built-in ones do.

    It defines `forward`, which keeps nothing on `self`. So it needs no guard, runs on many threads
    at once, and can be replayed from a tape. A subclass that overrides `fprop` or `bprop` cannot.
    """

    takes_several: ClassVar[bool] = False  # Whether its input may be a tuple of arrays.

    @internal
    def forward(self, x: Any, train: bool, context: Context) -> Forward:
        """Returns the outputs, in an array from `context`, and the backward pass as a function."""
        raise NotImplementedError

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        """Returns the outputs for a batch."""
        return self._calls("fprop").fprop(self.built_layer, x, train)

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        """Sets each parameter's `grad` and returns d cost / d x."""
        return self._calls("bprop").bprop(self.built_layer, dy)

    def _calls(self, method: str) -> InnerCalls:
        if not self.built_layer:
            raise NNFrameError(f"{label(self)} is not built yet. Initialize its model.")
        return _inner_calls(self.built_layer, method)

    def _draw(self, name: str, initializer: Callable[..., Any], shape: Shape) -> Parameter:
        """Adds a parameter, but first makes sure that there is room for it."""
        context = self.built_layer.context
        context.reserve(math.prod(shape))
        if math.prod(shape) > context.draw_limit:
            return self.param(name, np.broadcast_to(context.device.work_dtype.type(0), shape))
        return self.param(name, initializer(shape, self.rng))


@dataclass
class Sequential(OpLayer, builtin=True):
    """Layers in turn, as one: to name them, freeze them or give them a rule together.

    Attributes:
        layers: The layers, first to last.
    """

    layers: list[Layer]

    takes_several = True
    any_length = True

    def build(self, shape: Shape) -> Shape:
        prefix = "" if self.built_layer.implicit else "layers."
        self.built_steps: list[BuiltLayer] = []
        for i, layer in enumerate(self.layers):
            built = self.child(f"{prefix}{i}", layer, shape).built_layer
            built.upstream, shape = self.built_steps.copy(), built.output_shape
            self.built_steps.append(built)
        if is_several(shape):
            raise NNFrameError(f"has no layer to join its {len(shape)} inputs. {JOIN}")
        return shape

    def adapt_to_data(self, sample: Callable[[int], np.ndarray]) -> None:
        if self.built_layer.implicit and self.built_steps:
            self.built_steps[0].layer.adapt_to_data(sample)

    def forward(self, x: Any, train: bool, context: Context) -> Forward:
        x, backwards = in_turn(self.built_steps, x, train, context)

        def backward(dy: Any, input_grad: bool) -> Any:
            # It goes no deeper than the first layer that has a gradient to find.
            first = 0
            if not input_grad:
                wanted = (any(p in context.wanted for p in b.parameters) for b in self.built_steps)
                first = next((i for i, found in enumerate(wanted) if found), len(backwards))
            for i in reversed(range(first, len(backwards))):
                if (dy := backwards[i](dy, input_grad or i > first)) is None:
                    break
            return dy if input_grad else None

        return x, backward


def in_turn(
    steps: list[BuiltLayer], x: Any, train: bool, context: Context
) -> tuple[Any, list[Backward]]:
    """The last step's outputs, and each step's backward pass."""
    backwards: list[Backward] = []
    while rest := steps[len(backwards) :]:
        if fused := context.fuse and context.fuse(rest, x, train, context):
            x, own = fused
            backwards += own
        else:
            x, backward = context.call(rest[0], x, train)
            backwards.append(backward)
    return x, backwards


def label(layer: Layer) -> str:
    return layer.built_layer.label if layer.built_layer else type(layer).__name__


def as_shape(shape: Any) -> Shape:
    sizes = list(shape) if np.ndim(shape) == 1 else [shape]
    if not all(isinstance(n, Real) and float(n).is_integer() and float(n) >= 0 for n in sizes):
        raise NNFrameError(f"A shape must be one or more whole numbers, got {brief(shape)}.")
    return tuple(map(int, sizes))


def build_layer(
    layer: Layer | Sequence[Layer],
    context: BuildContext,
    path: str,
    shape: Any,
    parent: BuiltLayer | None = None,
) -> BuiltLayer:
    """Gives a layer, or a list of them, its place in a model, and calls its `build`."""
    implicit = parent is None or not isinstance(layer, Layer)
    if not isinstance(layer, Layer):
        layer = Sequential(list(layer))
    elif layer.owning_model not in (None, context.owner):
        original, layer, holder = layer, copy_of(layer), parent
        while holder:  # It may go on to call the layer by the attribute that it was given in.
            vars(holder.layer).update(with_copies(vars(holder.layer), {id(original): layer}))
            holder = holder.parent
    if layer in context.paths:
        raise NNFrameError(
            f"holds one {type(layer).__name__} twice, as {context.paths[layer]} and as {path}. "
            "Make a new layer for each place."
        )
    context.paths[layer], cls = path, type(layer)
    built = BuiltLayer(
        layer,
        path,
        parent,
        context,
        tuple(shape),
        _call_type(cls),
        _op_forward(cls),
        updates_itself=cls.update is not Layer.update,
        rounds=context.device.dtype == np.float16,
        implicit=implicit,
    )
    vars(layer).update(built_layer=built, owning_model=context.owner, path=path)
    layer.input_shape, layer.rng = built.input_shape, random_stream(context.backend.rng_seed, path)
    if not hasattr(layer, "constraints"):
        raise built.problem("has an __init__ that must call super().__init__(). Add that call.")
    if is_several(shape) and not (built.handwritten or cls.takes_several):  # type: ignore[attr-defined]
        raise built.problem(f"takes one input, but is given {len(shape)}. {JOIN}")
    try:
        given = layer.build(built.input_shape)
        built.parameters = [p for each in built.reach() for p in each.params.values()]
        if built.derived and (given is None or cls.build is Layer.build):
            given = probe_shape(built)
        if is_several(shape) and (given is None or given is built.input_shape):
            raise NNFrameError("has several inputs, so its build must return its output's shape.")
        built.output_shape = built.input_shape if given is None else as_shape(given)
    except SettingError:
        raise
    except NNFrameError as error:
        raise built.problem(str(error)) from error
    except Exception as error:
        raise built.problem(f"build failed: {explain(error)}") from error
    layer.output_shape = built.output_shape
    _check_parameters(built)
    built.finished = True
    return built


def _call_type(cls: type[Layer]) -> type[HandwrittenCall] | None:
    if (cls.fprop, cls.bprop) == (OpLayer.fprop, OpLayer.bprop):
        return None
    return DerivedCall if inspect.unwrap(cls.bprop) is Layer.bprop else HandwrittenCall


def _op_forward(cls: type[Layer]) -> Callable[..., Forward] | None:
    """The `forward` of an `OpLayer`. A subclass with its own `fprop` may reuse that name."""
    bases = [base for base in cls.__mro__ if issubclass(base, OpLayer) and not _call_type(base)]
    return bases[0].forward if bases else None


def _check_parameters(built: BuiltLayer) -> None:
    built.set_parameter_options()
    known = {p for layer in built.context.paths for p in layer.built_layer.params.values()}
    for name, value in vars(built.layer).items():
        items = value.values() if isinstance(value, dict) else value
        for item in items if isinstance(value, list | tuple | dict) else [value]:
            loose = isinstance(item, Parameter) and item.trainable and item not in known
            if loose and not built.updates_itself:
                raise built.problem(
                    f"keeps a Parameter in self.{name} that the model does not know, so it would "
                    "never be trained. Make it with self.param(name, value)."
                )


def with_copies(value: Any, copies: dict[int, Any]) -> Any:
    """`value` with the `copies`, by their originals' ids, at any depth of lists and dicts."""
    if type(value) not in (list, tuple, dict):
        return copies.get(id(value), value)
    old = value if isinstance(value, dict) else dict(enumerate(value))
    new = {key: with_copies(item, copies) for key, item in old.items()}
    if all(new[key] is item for key, item in old.items()):
        return value
    return new if isinstance(value, dict) else type(value)(new.values())


def copy_of(original: T, weights: bool = False, slots: bool = False) -> T:
    """The one way to copy a model or a part of one.

    By default the copy has the settings alone, and is yet to be built. It may keep the `weights`,
    and also the rules' `slots`. A rate that is a function or a 0-d array stays shared.
    """
    parts = list(components(original))
    roots = filter(None, [getattr(part, "built_layer", None) for part in parts])
    parts += components([built.layer for root in roots for built in root.walk()])
    memo: dict[int, Any] = {}
    for part in parts:
        if isinstance(part, LearningRule):
            for value in vars(part).values():
                if inspect.isroutine(value) or (isinstance(value, np.ndarray) and not value.ndim):
                    memo[id(value)] = value
            if not slots:
                memo[id(part.rule_state)] = None
        if not weights:
            memo[id(part.owning_model)] = None
            for value in vars(part).values():
                if isinstance(value, BuiltLayer):
                    memo |= dict.fromkeys(map(id, [*value.walk(), *value.parameters]))
    duplicate = copy.deepcopy(original, memo)
    for part in parts:
        if isinstance(part, LearningRule) and not slots and id(part) in memo:
            memo[id(part)].reset()
    return duplicate
