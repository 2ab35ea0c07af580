"""Aligned arrays, reused buffers, and a refusal for what cannot fit."""

import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from nnframe.backends.numpy_ops import NumpyOps
from nnframe.backends.system import memory_limits, process_limits
from nnframe.errors import NNFrameError

ALIGNMENT = 64  # A cache line, and the widest vector.
MAX_VIEWS = 4096  # A workspace forgets its views beyond these, as shapes may vary without end.

Tensors = dict[str, np.ndarray]
Shape = tuple[int, ...]
T = TypeVar("T")


@functools.cache
def physical_memory() -> int:
    """The machine's bytes, or its container's if less. The pages of mapped files count in it."""
    try:
        sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    except (AttributeError, OSError, ValueError):
        sizes = [2**40]
    return min(sizes + memory_limits(Path("/")))


@functools.cache
def capacity() -> int:
    """The bytes that this process could ever allocate."""
    return min([physical_memory(), *process_limits()])


def readable(size: float) -> str:
    from tqdm import tqdm

    return tqdm.format_sizeof(min(size, 10**40), "B")  # A larger integer may overflow a float.


def check_fits(size: int, what: str, remedy: str) -> None:
    if size > capacity():
        raise NNFrameError(
            f"{what} needs {readable(size)} of memory, and this machine has "
            f"{readable(capacity())}. {remedy}"
        )


def aligned_zeros(shape: Shape, dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line. Pages that are never touched cost no memory."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    check_fits(size, "An array", "Lower batch_size, or use smaller layers.")
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def blocks(array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """An array in pieces of about a million values, each with the number of its first row."""
    size = array.dtype.itemsize // 4 if array.dtype.names else math.prod(array.shape[1:])
    step = max(1, 2**20 // max(1, size))
    for start in range(0, len(array), step):
        yield start, array[start : start + step]


def by_blocks(
    function: Callable[..., np.ndarray], array: np.ndarray, *more: np.ndarray
) -> np.ndarray:
    """`function` of some arrays' rows, a block at a time, so that its temporaries stay small."""
    results = [
        function(block, *(other[start : start + len(block)] for other in more))
        for start, block in blocks(array)
    ]
    return np.concatenate(results) if results else function(array, *more)


def first_not_finite(array: np.ndarray) -> tuple[int, ...] | None:
    """The index of the first NaN or infinity, if there is one."""
    if array.dtype.kind == "f":
        for start, block in blocks(np.atleast_1d(array)):
            if not (finite := np.isfinite(block)).all():
                row, *rest = np.argwhere(~finite)[0].tolist()
                return (start + row, *rest)[: array.ndim]
    return None


def structured(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """Copies arrays into one with a field for each, so that their rows can be taken together."""
    if len(counts := {len(array) for array in arrays.values()}) > 1:
        found = ", ".join(f"{name!r} has {len(array):,}" for name, array in arrays.items())
        raise NNFrameError(f"The arrays need the same number of rows, but {found}.")
    whole = np.empty(counts.pop(), [(name, a.dtype, a.shape[1:]) for name, a in arrays.items()])
    for name, array in arrays.items():
        whole[name] = array
    return whole


def split_outputs(outputs: np.ndarray, shapes: Mapping[str, Shape]) -> dict[str, np.ndarray]:
    """A graph's outputs by name, from the array in which they stand flattened and side by side.

    Outputs with other numbers of steps than `shapes` has come as a structured array instead.
    """
    if outputs.dtype.names:
        return {name: outputs[name] for name in shapes}
    if len(shapes) == 1 and outputs.ndim > 2:
        return dict.fromkeys(shapes, outputs)
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    pieces = np.split(outputs.reshape(len(outputs), ends[-1]), ends[:-1], axis=1)
    return {n: p.reshape(len(p), *shapes[n]) for n, p in zip(shapes, pieces, strict=True)}


class Workspace:
    """Hands out the arrays of one pass. The next pass gets the same memory, in the same order."""

    def __init__(self, ops: NumpyOps, dtype: DTypeLike) -> None:
        self.ops, self.dtype, self.used = ops, np.dtype(dtype), 0
        self.differentiates = True  # Whether a backward pass may follow.
        self._memory: dict[int, np.ndarray] = {}
        self._arrays: dict[tuple[int, Shape, Any], np.ndarray] = {}

    def empty(self, shape: Shape, dtype: Any = None) -> np.ndarray:
        self.used += 1
        key = self.used, shape, dtype
        if key not in self._arrays:
            size = math.prod(shape) * np.dtype(dtype or self.dtype).itemsize
            if self.used not in self._memory or len(self._memory[self.used]) < size:
                self._arrays.clear()
                self._memory[self.used] = aligned_zeros((size,), np.uint8)
            if len(self._arrays) > MAX_VIEWS + self.used:
                self._arrays.clear()
            raw = self._memory[self.used][:size]
            self._arrays[key] = raw.view(dtype or self.dtype).reshape(shape)
        return self._arrays[key]

    def reusing(self, items: Iterable[T]) -> Iterator[T]:
        """Gives each turn of a loop the arrays of the turn before, in the same order."""
        start = self.used
        for item in items:
            self.used = start
            yield item

    def floats(self, x: np.ndarray) -> np.ndarray:
        """x in the dtype that the ops take."""
        return x if x.dtype == self.dtype else self.copy(x)

    def copy(self, x: np.ndarray) -> np.ndarray:
        self.ops.convert(x, out := self.empty(x.shape))
        return out
