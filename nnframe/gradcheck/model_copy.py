"""Copies of a model on another backend, so that a check cannot change the original."""

import contextlib
import dataclasses
import mmap
import random
from collections.abc import Iterator, Mapping

import numpy as np

from nnframe.backends import CPU
from nnframe.backends.memory import aligned_zeros
from nnframe.errors import ignore_warnings
from nnframe.layers.base import build_layer, copy_of
from nnframe.layers.built import BuildContext, BuiltLayer
from nnframe.layers.calls import Context, read_only
from nnframe.parameter import Parameter, SparseRows, Store

PERIOD = 8191  # Noise repeats, since drawing is slow. A prime never lines up with the rows.
TILED_ABOVE = 4 * PERIOD
LARGE = 2**18  # A parameter with more values is neither drawn again nor, if sparse, copied whole.


class ParameterHandle:
    """Sets a copy's parameter, which its layer can only read, and reads its gradient.

    With `rows`, the parameter is a large table: only those rows are seen, and take memory.
    """

    def __init__(
        self, parameter: Parameter, original: Parameter, rows: np.ndarray | None = None
    ) -> None:
        self.parameter, self.original, self.rows = parameter, original, rows
        self.array, self.held = parameter.array, np.empty(0)
        if rows is not None:
            # NumPy asks for huge pages, so each row of its zeros would cost 2 MB.
            pages = mmap.mmap(-1, self.array.nbytes)
            self.array = np.frombuffer(pages, self.array.dtype).reshape(parameter.shape)
        parameter.array = parameter.master = read_only(self.array)

    def original_value(self) -> np.ndarray:
        return self.original.array[... if self.rows is None else self.rows].astype(float)

    def put(self, value: np.ndarray, drawn: bool = False) -> None:
        """`drawn` says that the value is random, and not at or near the first one."""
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


class TiledHandle(ParameterHandle):
    """Shows a large parameter as PERIOD numbers, which repeat to fill it.

    The check's points and directions repeat in this way in any case. So every entry is still moved
    and every entry's gradient still counts, but no array of the parameter's size is kept for them.
    """

    def __init__(self, parameter: Parameter, original: Parameter) -> None:
        super().__init__(parameter, original)
        self.drop_gradient()

    def original_value(self) -> np.ndarray:
        return self.original.array.reshape(-1)[:PERIOD].astype(float)

    def put(self, value: np.ndarray, drawn: bool = False) -> None:
        if value is self.held:
            return
        self.held = value
        tiles, rest = _tiles(self.array)
        if drawn:
            tiles[...], rest[...] = value, value[: len(rest)]
        else:
            shift = value - self.original_value()
            first_tiles, first_rest = _tiles(self.original.array)
            np.add(first_tiles, shift, out=tiles)
            np.add(first_rest, shift[: len(rest)], out=rest)

    def gradient(self) -> np.ndarray | None:
        grad = self.parameter.grad
        if grad is None:
            return None
        tiles, rest = _tiles(
            grad.to_dense(len(self.array)) if isinstance(grad, SparseRows) else grad
        )
        total = tiles.sum(axis=0, dtype=float)
        total[: len(rest)] += rest
        self.drop_gradient()
        return total

    def drop_gradient(self) -> None:
        """Untouched zeros take no memory, so two copies never hold their gradients at once."""
        self.parameter.grad = None
        self.parameter.grad_buffer = aligned_zeros(self.array.shape, self.array.dtype)


def _tiles(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Views of an array's whole periods, one in each row, and of the entries that are left."""
    flat, end = array.reshape(-1), array.size - array.size % PERIOD
    return flat[:end].reshape(-1, PERIOD), flat[end:]


class ModelCopy:
    """A model's layers, built again on a backend, with the state of the original.

    Args:
        tables: For each large parameter with a sparse gradient, the rows to copy. With None nothing
            is copied: the layers read the original's parameters, and there are no `handles`.
        tiled: Whether other large parameters get a `TiledHandle`.
    """

    def __init__(
        self,
        root: BuiltLayer,
        backend: CPU,
        tables: Mapping[str, np.ndarray] | None,
        tiled: bool = False,
    ) -> None:
        building = BuildContext(backend, root.context.nout, root.context.rank, draw_limit=LARGE)
        building.columns, building.max_depth = root.context.columns, root.context.max_depth
        building.blueprints = root.context.blueprints
        if backend is root.context.backend:  # The check must run the very ops that will train.
            building.device = root.context.device
        seed_globals(0)
        self.root = build_layer(copy_of(root.layer), building, root.path, root.input_shape)
        self.layers = {built.path: built for built in self.root.walk()}
        self.backend, self.context = backend, Context(building.device)
        self.handles: dict[Parameter, ParameterHandle] = {}
        for source in root.walk():
            built = self.layers[source.path]
            for name, state in source.states.items():
                built.states[name].value = state.value
            for name, original in source.params.items():
                parameter = built.params[name]
                parameter.trainable = original.trainable
                parameter.place(Store(parameter.size, backend.dtype, self.context.ops), 0)
                # Tiling ignores a constraint, on which a handwritten gradient may rely.
                can_tile = parameter.size > TILED_ABOVE and not (
                    source.handwritten and original.constraint
                )
                if tables is None:
                    parameter.array = parameter.master = read_only(original.array)
                elif tiled and can_tile and parameter.name not in tables:
                    self.handles[parameter] = TiledHandle(parameter, original)
                else:
                    self.handles[parameter] = ParameterHandle(
                        parameter, original, tables.get(parameter.name)
                    )
        for handle in self.handles.values():
            handle.put(handle.original_value())
        self.trainable = self.context.wanted = set(self.root.trainable())

    def release(self) -> None:
        """Frees the parameters now. Layers refer to each other, so the collector would be late."""
        self.context.begin(differentiates=False)
        for parameter in self.root.parameters:
            vars(parameter).clear()


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Restores the global generators afterwards, and silences the warnings of odd inputs."""
    numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()
    try:
        with np.errstate(all="ignore"), ignore_warnings():
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def in_float64(backend: CPU) -> CPU:
    return dataclasses.replace(backend, dtype="float64", kernels="numpy")


def seed_globals(seed: int) -> None:
    np.random.seed(seed)
    random.seed(seed)
