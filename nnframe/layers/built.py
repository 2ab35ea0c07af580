"""What building adds to a layer's settings: its place in a model, its weights, its children."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends import CPU
from nnframe.backends.cpu import Device
from nnframe.backends.memory import Shape, check_fits
from nnframe.errors import NNFrameError, SettingError, suggest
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

    @property
    def value(self) -> np.ndarray:
        return self.array

    @value.setter
    def value(self, value: ArrayLike) -> None:
        if np.shape(value) != self.array.shape:
            raise NNFrameError(
                f"{self.name} must have shape {self.array.shape}, got {np.shape(value)}."
            )
        self.array[...] = value


@dataclass
class BuildContext:
    """What the layers of one model share while they are built.

    Attributes:
        nout: How many outputs the targets need, if that is known.
        rank: This process's place among those that train the model together.
        budget: When loading, how many numbers the file holds.
        draw_limit: A parameter with more values starts at zero, as it is about to be replaced.
        owner: The token of the model.
    """

    backend: CPU
    nout: int | None = None
    rank: int = 0
    budget: int | None = None
    draw_limit: float = math.inf
    owner: object = None
    reserved: int = field(default=0, init=False)
    paths: dict[Any, str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.device = Device(self.backend)
        self.version = 0  # It counts the changes to the layers' settings, which outdate a tape.
        self.rounds_inputs = self.device.dtype == np.float16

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
        handwritten: Whether it runs through `fprop` and `bprop`, and not an `OpLayer`'s `forward`.
        updates_itself: Whether it overrides `update`.
        rounds: Whether its outputs are rounded to float16.
        implicit: Whether it stands for a plain list of layers, and so is left out of summaries.
    """

    layer: Any
    path: str
    parent: "BuiltLayer | None"
    context: BuildContext
    input_shape: Shape
    handwritten: bool
    updates_itself: bool
    rounds: bool
    implicit: bool = False

    def __post_init__(self) -> None:
        self.output_shape: Shape = ()
        self.finished = False
        self.loose_calls: Any = None  # Its calls from outside a model's pass.
        self.params: dict[str, Parameter] = {}
        self.states: dict[str, State] = {}
        self.children: dict[str, BuiltLayer] = {}
        self.options_set: dict[str, dict[str, Any]] = {field: {} for field in PARAMETER_OPTIONS}
        self.parameters: list[Parameter] = []  # Its own, and those of the layers within it.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"loose_calls": None}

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

    def walk(self) -> Iterator["BuiltLayer"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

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

    def problem(self, problem: str) -> SettingError:
        """An error in how this layer is set up or placed."""
        key = tuple(int(part) if part.isdigit() else part for part in self.path.split("."))
        return SettingError(f"{type(self.layer).__name__} {problem}", key)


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
