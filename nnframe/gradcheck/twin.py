"""Copies of a tree of layers on another backend, so that a check cannot change the original."""

import contextlib
import copy
import dataclasses
import math
import random
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nnframe.backends import CPU
from nnframe.backends.memory import Shape
from nnframe.component import is_builtin
from nnframe.gradcheck.slots import TILED_ABOVE, Slot, TiledSlot
from nnframe.initializers import Initializer
from nnframe.layers.base import Layer
from nnframe.layers.guard import read_only
from nnframe.layers.site import Site
from nnframe.parameter import Parameter, Store

LARGE = 2**18  # A parameter with more values is neither drawn again nor, if sparse, copied whole.

T = TypeVar("T")


@contextlib.contextmanager
def no_trace() -> Iterator[None]:
    """Puts the global generators back afterwards, and mutes what odd inputs make NumPy say."""
    numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def in_float64(backend: CPU) -> CPU:
    return dataclasses.replace(backend, dtype="float64", kernels="numpy")


def seed_globals(seed: int) -> None:
    np.random.seed(seed)
    random.seed(seed)


def clone(original: T) -> T:
    """A deep copy of a cost, or of a layer without what building it makes again."""
    parts: list[Any] = list(original._walk()) if isinstance(original, Layer) else [original]
    memo: dict[int, Any] = {id(part): object.__new__(type(part)) for part in parts}
    for layer in parts if isinstance(original, Layer) else ():
        # Nothing is stepped, and a rule's slots are large.
        memo[id(layer.learning_rule)] = layer.learning_rule
        for name in "_site", "_ops", "_parent":
            memo.setdefault(id(getattr(layer, name, None)), None)
        memo.update(dict.fromkeys(map(id, layer._params.values())))
    for part in parts:
        for name, value in vars(part).items():
            # A module, a lock or an open file cannot be copied, and is shared.
            with contextlib.suppress(TypeError, copy.Error):
                value = copy.deepcopy(value, memo)
            vars(memo[id(part)])[name] = value
    return memo[id(original)]


class Twin:
    """A tree of layers built again on a backend, with the state of the original.

    Args:
        tables: For each large parameter with a sparse gradient, the rows to copy. With None nothing
            is copied: the layers read the original's parameters, and there are no `slots`.
        tiled: Whether other large parameters get a `TiledSlot`.
    """

    def __init__(
        self,
        root: Layer,
        backend: CPU,
        tables: Mapping[str, np.ndarray] | None,
        tiled: bool = False,
    ) -> None:
        self.root, self.backend = clone(root), backend
        fresh: dict[str, Any] = {"backend": backend, "budget": None, "reserved": 0, "paths": {}}
        seed_globals(0)
        self.root._build(TwinSite(**vars(root._site) | fresh), root.path, root.input_shape, None)
        self.layers = {layer.path: layer for layer in self.root._walk()}
        self.slots: dict[Parameter, Slot] = {}
        for source in root._walk():
            layer = self.layers[source.path]
            for name, state in source._states.items():
                layer._states[name].value = state.value
            for name, original in source._params.items():
                parameter = layer._params[name]
                parameter.trainable = original.trainable
                parameter._place(Store(parameter.size, backend.dtype, backend._ops), 0)
                if tables is None:
                    parameter._data = parameter._master = read_only(original._data)
                    continue
                rows = tables.get(parameter.name)
                if tiled and rows is None and can_tile(source, original):
                    self.slots[parameter] = TiledSlot(parameter, original)
                else:
                    self.slots[parameter] = Slot(parameter, original, rows)
        for slot in self.slots.values():
            slot.put(slot.first_value())
        self.trainable = set(self.root._trainable())

    def release(self) -> None:
        """Frees the parameters now. Layers refer to each other, so the collector would be late."""
        for parameter in self.root.parameters():
            vars(parameter).clear()


def can_tile(layer: Layer, parameter: Parameter) -> bool:
    """A constraint needs the whole array, and only our own layers are right outside theirs."""
    return parameter.size > TILED_ABOVE and (is_builtin(type(layer)) or not parameter.constraint)


class TwinSite(Site):
    """Spares the layers the drawing of large parameters, whose values are about to be replaced."""

    def enter(self, layer: Layer, path: str) -> None:
        super().enter(layer, path)
        vars(layer)["_draw"] = partial(self.draw, layer)

    def draw(self, layer: Layer, name: str, initializer: Initializer, shape: Shape) -> Parameter:
        if math.prod(shape) <= LARGE:
            return layer.param(name, initializer(shape, layer.rng))
        parameter = layer.param(name, ())
        parameter.shape, parameter.size = shape, math.prod(shape)
        parameter._place(Store(parameter.size, layer._dtype, layer._ops), 0)
        return parameter
