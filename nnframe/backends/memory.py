"""Aligned arrays, reused buffers, and a refusal for what cannot fit."""

import functools
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnframe.backends.cgroups import memory_limits
from nnframe.errors import NNFrameError

ALIGNMENT = 64  # A cache line, and the widest vector.

Shape = tuple[int, ...]


@functools.cache
def capacity() -> int:
    """The bytes that this process could ever hold: the machine's, or its container's if less."""
    try:
        sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    except (AttributeError, OSError, ValueError):
        sizes = [2**40]
    return min(sizes + memory_limits(Path("/")))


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
    check_fits(size, f"An array of shape {shape}", "Lower batch_size, or use smaller layers.")
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def blocks(array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """An array in pieces of about a million values, each with the number of its first row."""
    step = max(1, 2**20 // max(1, math.prod(array.shape[1:])))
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


class Buffer(dict[int, np.ndarray]):
    """Room for a batch: `buffer[n]` is an array of n samples, and every size shares its memory.

    It is a dict so that the usual case, a size seen before, runs no Python code.
    """

    def __init__(self, shape: Shape, dtype: DTypeLike) -> None:
        self.shape = shape
        self.dtype = dtype

    def __missing__(self, rows: int) -> np.ndarray:
        if rows > max(self, default=-1):
            self.clear()
            self[rows] = aligned_zeros((rows, *self.shape), self.dtype)
        return self.setdefault(rows, self[max(self)][:rows])

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffer, (self.shape, self.dtype)
