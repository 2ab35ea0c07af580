"""Copies of a tree of layers on another backend, so that a check cannot change the original."""

import contextlib
import copy
import dataclasses
import math
import mmap
import random
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nnframe.backends import CPU
from nnframe.backends.memory import Shape
from nnframe.initializers import Initializer
from nnframe.layers.base import Layer
from nnframe.layers.guard import read_only
from nnframe.layers.site import Site
from nnframe.parameter import Parameter, SparseRows, Store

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


class Slot:
    """The way in to a twin's parameter, which its layer can only read.

    With `rows`, the parameter is a large table: only those rows are seen, and take memory.
    """

    def __init__(self, parameter: Parameter, original: Parameter, rows: np.ndarray | None) -> None:
        self.parameter, self.original, self.rows = parameter, original, rows
        self.array, self.held = parameter._data, np.empty(0)
        if rows is not None:
            # NumPy asks for huge pages, so each row of its zeros would cost 2 MB.
            pages = mmap.mmap(-1, self.array.nbytes)
            self.array = np.frombuffer(pages, self.array.dtype).reshape(parameter.shape)
        parameter._data = parameter._master = read_only(self.array)

    def first_value(self) -> np.ndarray:
        return self.original._data[... if self.rows is None else self.rows].astype(float)

    def put(self, value: np.ndarray) -> None:
        if value is not self.held:
            self.array[... if self.rows is None else self.rows] = self.held = value

    def gradient(self) -> np.ndarray | None:
        grad = self.parameter.grad
        if not isinstance(grad, SparseRows):
            return None if grad is None else grad[... if self.rows is None else self.rows].copy()
        if self.rows is None:
            return grad.to_dense(len(self.array))
        seen = np.isin(grad.indices, self.rows)
        places = np.searchsorted(self.rows, grad.indices[seen])
        return SparseRows(places, grad.values[seen]).to_dense(len(self.rows))


class Twin:
    """A tree of layers built again on a backend, with the state of the original.

    Args:
        tables: For each large parameter with a sparse gradient, the rows to copy. With None nothing
            is copied: the layers read the original's parameters, and there are no `slots`.
    """

    def __init__(self, root: Layer, backend: CPU, tables: Mapping[str, np.ndarray] | None) -> None:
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
                else:
                    slot = Slot(parameter, original, tables.get(parameter.name))
                    slot.put(slot.first_value())
                    self.slots[parameter] = slot
        self.trainable = set(self.root._trainable())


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
