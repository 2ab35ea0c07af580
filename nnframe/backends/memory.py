"""Aligned arrays, reused buffers, and a refusal for what cannot fit."""

import functools
import math
import os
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
    power = min(max(int(math.log10(max(size, 1))) // 3, 0), 5)
    return f"{min(size, 10**40) / 1000**power:,.4g} {['B', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}"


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
