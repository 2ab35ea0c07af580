"""How the check sets the parameters of a model's copy, and reads their gradients."""

import mmap

import numpy as np

from nnframe.backends.memory import aligned_zeros
from nnframe.layers.guard import read_only
from nnframe.parameter import Parameter, SparseRows

PERIOD = 8191  # Noise repeats, since drawing is slow. A prime, so that it never lines up with rows.
TILED_ABOVE = 4 * PERIOD


class Slot:
    """The way in to a twin's parameter, which its layer can only read.

    With `rows`, the parameter is a large table: only those rows are seen, and take memory.
    """

    def __init__(
        self, parameter: Parameter, original: Parameter, rows: np.ndarray | None = None
    ) -> None:
        self.parameter, self.original, self.rows = parameter, original, rows
        self.array, self.held = parameter._data, np.empty(0)
        if rows is not None:
            # NumPy asks for huge pages, so each row of its zeros would cost 2 MB.
            pages = mmap.mmap(-1, self.array.nbytes)
            self.array = np.frombuffer(pages, self.array.dtype).reshape(parameter.shape)
        parameter._data = parameter._master = read_only(self.array)

    def first_value(self) -> np.ndarray:
        return self.original._data[... if self.rows is None else self.rows].astype(float)

    def put(self, value: np.ndarray, drawn: bool = False) -> None:
        """`drawn` says that the value is made up, and not at or near the first one."""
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


class TiledSlot(Slot):
    """Shows a large parameter as PERIOD numbers, which repeat to fill it.

    The check's points and directions repeat in this way in any case. So every entry is still moved
    and every entry's gradient still counts, but no array of the parameter's size is kept for them.
    """

    def __init__(self, parameter: Parameter, original: Parameter) -> None:
        super().__init__(parameter, original)
        self.drop_gradient()

    def first_value(self) -> np.ndarray:
        return self.original._data.reshape(-1)[:PERIOD].astype(float)

    def put(self, value: np.ndarray, drawn: bool = False) -> None:
        if value is self.held:
            return
        self.held = value
        tiles, rest = _tiles(self.array)
        if drawn:
            tiles[...], rest[...] = value, value[: len(rest)]
        else:
            shift = value - self.first_value()
            first_tiles, first_rest = _tiles(self.original._data)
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
        """Untouched zeros take no memory, so two twins never hold their gradients at once."""
        self.parameter.grad = None
        self.parameter._grad = aligned_zeros(self.array.shape, self.array.dtype)


def _tiles(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Views of an array's whole periods, one in each row, and of the entries that are left."""
    flat, end = array.reshape(-1), array.size - array.size % PERIOD
    return flat[:end].reshape(-1, PERIOD), flat[end:]
