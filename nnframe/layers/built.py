"""What building adds to a layer's settings: its place in a model, its weights, its children."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnframe.autodiff import CURRENT_PASS, Traced, current_trace, value_of
from nnframe.backends import CPU
from nnframe.backends.cpu import Device
from nnframe.backends.memory import Shape, check_fits
from nnframe.component.base import declares
from nnframe.errors import Key, NNFrameError, SettingError, suggest
from nnframe.parameter import Parameter
from nnframe.rules import LearningRule
from nnframe.rules.updater import Updater

# Each of these fields of a layer sets an attribute of its parameters, which has this default.
PARAMETER_OPTIONS = {
    "constraints": ("constraint", None),
    "learning_rate_factors": ("learning_rate_factor", 1.0),
}


class State:
    """An array that is saved with a layer but not trained. Assigning `value` copies in."""

    def __init__(self, name: str, array: np.ndarray) -> None:
        self.name, self.array = name, array
        self.traced: tuple[Any, Any] | None = None  # A pass, and what was assigned within it.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"traced": None}

    @property
    def value(self) -> np.ndarray:
        # The rest of the fprop that assigned it may use it, and the gradient must then pass.
        if self.traced and current_trace() and self.traced[0] is CURRENT_PASS.get():
            return self.traced[1]
        return self.array

    @value.setter
    def value(self, value: ArrayLike) -> None:
        if np.shape(value) != self.array.shape:
            raise NNFrameError(
                f"{self.name} must have shape {self.array.shape}, got {np.shape(value)}."
            )
        self.array[...] = value_of(value)
        self.traced = None
        if isinstance(value, Traced) and current_trace() and self.array.dtype.kind == "f":
            self.traced = CURRENT_PASS.get(), value.astype(self.array.dtype)


@dataclass
class BuildContext:
    """What the layers of one model share while they are built.

    Attributes:
        nout: How many outputs the targets need, if that is known. For a graph it may be by name.
        rank: This process's place among those that train the model together.
        budget: When loading, how many numbers the file holds.
        draw_limit: A parameter with more values starts at zero, as it is about to be replaced.
        owner: What `owning_model` is set to in the model's layers, rules and schedules.
        columns: For a graph on a table, the range of a row that each column fills.
        blueprints: That of each `Pretrained` layer, by its path. A model file gives them.
        max_depth: A `Transformer` has no more blocks than this, in a stand-in for the check.
    """

    backend: CPU
    nout: Any = None
    rank: int = 0
    budget: int | None = None
    draw_limit: float = math.inf
    owner: object = None
    columns: dict[str, tuple[int, int]] | None = None
    blueprints: dict[str, Any] = field(default_factory=dict)
    max_depth: int | None = None
    reserved: int = field(default=0, init=False)
    paths: dict[Any, str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.device = Device(self.backend)
        self.version = 0  # It counts the changes to the layers' settings, which outdate a tape.
        self.rounds_inputs = self.device.dtype == np.float16
        self.assumed_shapes: list[str] = []  # A sentence for each layer that could not be tried.

    @property
    def restores(self) -> bool:
        """Whether the weights are about to be replaced, from a file or from another model."""
        return self.budget is not None or self.draw_limit < math.inf

    def reserve(self, count: int) -> None:
        """Refuses parameters for which there is no room, before they are allocated."""
        self.reserved += count
        if self.budget is not None and self.reserved > self.budget:
            raise NNFrameError(f"declares more weights than the file holds ({self.budget:,}).")
        copies = 3  # They are the value, and the float64 array that it is drawn in.
        check_fits(
            self.reserved * copies * self.device.work_dtype.itemsize,
            f"brings the model to {self.reserved:,} parameters; building it",
            "Make the layer smaller.",
        )


@dataclass(eq=False, repr=False)
class BuiltLayer:
    """A `Layer` in its place in a model.

    Attributes:
        input_shape: That of one sample. A layer with several inputs has a tuple of shapes.
        call_type: The class that runs a call of its own `fprop`, or None for an `OpLayer`'s
            `forward`.
        forward: That function, if it is an `OpLayer`.
        updates_itself: Whether it overrides `update`.
        rounds: Whether its outputs are rounded to float16.
        implicit: Whether it stands for a plain list of layers, and so is left out of summaries.
    """

    layer: Any
    path: str
    parent: "BuiltLayer | None"
    context: BuildContext
    input_shape: Any
    call_type: Any
    forward: Any
    updates_itself: bool
    rounds: bool
    implicit: bool = False

    def __post_init__(self) -> None:
        self.handwritten = self.call_type is not None  # Whether a user wrote its `fprop`.
        self.derived = self.handwritten and self.call_type.derives
        self.traced_once = False
        self.refusal: Exception | None = None  # It says why its `fprop` could not be traced.
        self.output_shape: Shape = ()
        self.finished = False
        self.direct_calls: Any = None  # Its calls from outside a model's pass.
        self.params: dict[str, Parameter] = {}
        self.states: dict[str, State] = {}
        self.children: dict[str, BuiltLayer] = {}
        self.options_set: dict[str, dict[str, Any]] = {field: {} for field in PARAMETER_OPTIONS}
        self.parameters: list[Parameter] = []  # Those of every layer in `reach`.
        self.upstream: list[BuiltLayer] = []  # The siblings whose outputs lead to its input.
        self.source: BuiltLayer | None = None  # For a `Shared` layer, the one that it calls.
        self.sharers: list[BuiltLayer] = []  # The `Shared` layers that call this one.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"direct_calls": None}

    @property
    def label(self) -> str:
        name = f" {self.layer.name!r}" if self.layer.name else ""
        return f"{self.path} ({type(self.layer).__name__}{name})"

    @property
    def frozen(self) -> bool:
        return not self.layer.trainable or (self.parent is not None and self.parent.frozen)

    @property
    def rule(self) -> LearningRule | None:
        return self.layer.learning_rule or (self.parent.rule if self.parent else None)

    @property
    def any_length(self) -> bool:
        """A user's `fprop` does not inherit it from a built-in layer."""
        if self.handwritten and "any_length" not in vars(self.layer):
            return declares(self.layer, "any_length")
        return self.layer.any_length

    @property
    def takes_ids(self) -> bool:
        """Whether it or a layer that it runs looks ids up, whose last axis then counts steps."""
        shared = self.source and not self.layer.transposed and self.source.takes_ids
        within = (child.takes_ids for child in self.children.values())
        return bool(self.layer.looks_up_ids or shared or any(within))

    @property
    def takes_any_number_of_ids(self) -> bool:
        """Whether no weights of its own tie it to the length of a row of ids."""
        return self.takes_ids or not self.params

    def check_length(self, x: Any) -> None:
        """Refuses a number of steps or an image size for which it was not built, and cannot run."""
        several = isinstance(x, tuple)
        pairs = zip(x, self.input_shape, strict=False) if several else [(x, self.input_shape)]
        for array, shape in pairs:
            got = array.shape[1:]
            if got == shape or len(got) != len(shape):
                continue
            ids = array.dtype.kind in "iu" and self.takes_any_number_of_ids
            if not (self.any_length and differs_in_length(got, shape, ids)):
                remedy = "Pad, cut or resize the inputs to the shape that the model was built for"
                if self.handwritten and not self.any_length:
                    remedy += " or, if its code allows, set any_length = True in its class"
                raise NNFrameError(
                    f"{self.label} takes only samples of shape {shape}, got {got}. {remedy}."
                )

    def walk(self) -> Iterator["BuiltLayer"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def reach(self) -> list["BuiltLayer"]:
        """The layers that a call of this one runs: those within it, and those that they share."""
        own = list(self.walk())
        shared = [each for built in own if built.source for each in built.source.reach()]
        return list(dict.fromkeys(own + shared))

    @property
    def is_shared(self) -> bool:
        return bool(self.sharers) or (self.parent is not None and self.parent.is_shared)

    def needs_input_grad(self, wanted: Collection[Parameter], of_model: bool) -> bool:
        """Whether a backward pass reads its gradient for the input. `of_model` is the root's."""
        if self.parent is None or self.parent.handwritten:
            return of_model or self.parent is not None
        return any(p in wanted for built in self.upstream for p in built.parameters) or any(
            caller.needs_input_grad(wanted, of_model) for caller in (self.parent, *self.sharers)
        )

    def trainable(self) -> list[Parameter]:
        unfrozen = [built for built in self.walk() if not built.frozen]
        return [p for built in unfrozen for p in built.params.values() if p.trainable]

    def set_parameter_options(self) -> None:
        """Gives the parameters what has changed in the layer's fields since the last call."""
        for setting, (option, default) in PARAMETER_OPTIONS.items():
            before, now = self.options_set[setting], getattr(self.layer, setting)
            for name in {**before, **now}:
                if name not in self.params:
                    hint = suggest(name, self.params)
                    raise self.problem(f"has no parameter {name!r}, which {setting} names. {hint}")
                if now.get(name) is not before.get(name):
                    setattr(self.params[name], option, now.get(name, default))
            self.options_set[setting] = dict(now)

    def claim(self, name: str) -> str:
        """The path of a new part."""
        if name in self.params or name in self.states or name in self.children:
            raise NNFrameError(f"uses the name {name!r} twice. Give each part its own.")
        return f"{self.path}.{name}"

    @property
    def key(self) -> Key:
        return tuple(int(part) if part.isdigit() else part for part in self.path.split("."))

    def problem(self, problem: str) -> SettingError:
        """An error in how this layer is set up or placed."""
        notes = "".join(f" {note}" for note in self.context.assumed_shapes[-1:])
        return SettingError(f"{type(self.layer).__name__} {problem}{notes}", self.key)


def is_several(shape: Any) -> bool:
    """Whether it is a tuple of shapes, as a layer with several inputs gets."""
    return bool(shape) and isinstance(shape[0], tuple)


def length_axes(shape: Shape, ids: bool) -> int:
    """How many of a sample's first axes count steps or pixels. Only a row of ids has no other."""
    return 1 if ids and len(shape) == 1 else max(len(shape) - 1, 0)


def differs_in_length(shape: Shape, built_for: Shape, ids: bool) -> bool:
    """Whether the shapes differ in nothing but their steps or pixels."""
    free = length_axes(built_for, ids)
    return len(shape) == len(built_for) and shape[free:] == built_for[free:] and 0 not in shape


class Update:
    """Moves some parameters under `root`: each rule once, then each layer that updates itself."""

    def __init__(self, root: BuiltLayer, parameters: Sequence[Parameter]) -> None:
        self.wanted = set(parameters)
        self.by_rule: dict[Any, list[Parameter]] = {}
        self.self_updating: list[Any] = []
        self._collect(root)
        self.updaters = [Updater(*pair) for pair in self.by_rule.items()]

    def _collect(self, built: BuiltLayer) -> None:
        built.set_parameter_options()
        if own := [p for p in built.params.values() if p in self.wanted]:
            self.by_rule.setdefault(built.rule, []).extend(own)
        for child in built.children.values():
            if not child.updates_itself:
                self._collect(child)
            elif not child.frozen and (not child.parameters or self.wanted & {*child.parameters}):
                self.self_updating.append(child.layer)

    def step(self) -> bool:
        """Returns whether anything had a gradient to move by."""
        moved = bool(self.self_updating)
        for updater in self.updaters:
            moved |= updater.step()
        for layer in self.self_updating:
            layer.update()
        return moved
