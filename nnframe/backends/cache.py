"""Holds the arrays that grow with a dataset: in memory while they are small, then in mapped files.

The files have no name. So the system removes them however the process ends, and no later run can
find a stale one.
"""

import errno
import gc
import logging
import math
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnframe.backends.memory import ALIGNMENT, Shape, capacity, physical_memory, readable
from nnframe.errors import NNFrameError

MEMORY_SHARE = 0.125  # The rest is for temporaries, the model and its outputs.
LARGE_FILES = "/var/tmp"  # Unlike /tmp, it is not itself held in memory.
REMEDIES = {
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f).",
    errno.ENOMEM: "Raise the limit on the address space (ulimit -v), which mapped files count in.",
}

log = logging.getLogger("nnframe")


class Cache:
    """A process has one, `cache`. A file lasts until the last array in it is freed.

    Attributes:
        processes: How many processes share this machine's memory, as ranks or a sweep's workers.
    """

    def __init__(self) -> None:
        self.processes = 1
        self.in_memory = self.on_disk = 0  # These count the bytes that are still in use.
        self._counted: set[int] = set()
        self._detach()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._detach)

    def _detach(self) -> None:
        """A forked process shares its parent's files, so it must not fill the rest of one."""
        self._newest: Callable[[], mmap.mmap | None] = lambda: None
        self._filled, self._lock = 0, threading.Lock()

    def zeros(self, shape: Shape, dtype: DTypeLike) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if self._has_room(size):
            return self._count(np.zeros(shape, dtype))
        with self._lock:
            # Arrays share a file, since a wide table has more columns than a process has files.
            if (file := self._newest()) is None or self._filled + size > len(file):
                file = self._new_file(max(size, self.on_disk // 8))
                self._newest, self._filled = weakref.ref(file), 0
            start, self._filled = self._filled, self._filled + size + -size % ALIGNMENT
        return np.ndarray(shape, dtype, file, start)

    def keep(self, array: np.ndarray) -> np.ndarray:
        """The array itself if memory has room for it, or else a copy on disk."""
        if is_mapped(array) or id(_owner(array)) in self._counted or array.dtype.hasobject:
            return array
        return self._count(array) if self._has_room(array.nbytes) else self.concatenate([array])

    def concatenate(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        shape = sum(map(len, arrays)), *arrays[0].shape[1:]
        dtype = np.result_type(*{array.dtype for array in arrays})
        return np.concatenate(arrays, out=self.zeros(shape, dtype))

    def collect(self) -> None:
        """Frees the data of earlier runs, which is in cycles whose size Python does not see."""
        if self.on_disk or self.in_memory > MEMORY_SHARE * capacity() / self.processes / 4:
            gc.collect()

    def _has_room(self, size: int) -> bool:
        return not size or self.in_memory + size <= MEMORY_SHARE * capacity() / self.processes

    def _count(self, array: np.ndarray) -> np.ndarray:
        if array.nbytes and isinstance(owner := _owner(array), np.ndarray):
            self.in_memory += owner.nbytes
            self._counted.add(id(owner))
            weakref.finalize(owner, self._forget, id(owner), owner.nbytes, 0)
        return array

    def _forget(self, key: int, in_memory: int, on_disk: int) -> None:
        self._counted.discard(key)
        self.in_memory -= in_memory
        self.on_disk -= on_disk

    def _new_file(self, size: int) -> mmap.mmap:
        folder = cache_folder()
        if not self.on_disk:
            log.info(f"The data is large for this machine's memory, so it is cached in {folder}.")
        try:
            if size > shutil.disk_usage(folder).free:  # The attempt would fill the disk for others.
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            with tempfile.TemporaryFile(dir=folder) as file:
                _allocate(file.fileno(), size)
                mapped = mmap.mmap(file.fileno(), size)
        except OSError as error:
            remedy = "Free some space there, or set TMPDIR to a folder on another disk."
            raise NNFrameError(
                f"The data is too large to hold in memory, and its cache in {folder} cannot grow "
                f"from {readable(self.on_disk)} by {readable(size)}: {error.strerror}. "
                + REMEDIES.get(error.errno or 0, remedy)
            ) from None
        self.on_disk += size
        weakref.finalize(mapped, self._forget, id(mapped), 0, size)
        return mapped


cache = Cache()


def is_mapped(array: Any) -> bool:
    """Whether its values are in a file, whose pages the system drops when it needs the room."""
    return isinstance(_owner(array), mmap.mmap)


def prefetcher(array: Any) -> Callable[[np.ndarray], None] | None:
    """Makes a function that asks the disk for some rows at once, if they may not be in memory.

    Otherwise each shuffled row would wait for the disk in turn, and drag its neighbours in.
    """
    file = _owner(array)
    if not (is_mapped(array) and hasattr(file, "madvise") and array.flags.c_contiguous):
        return None
    if array.nbytes < physical_memory() / 2:
        return None
    first, size = array.ctypes.data - np.frombuffer(file, np.uint8).ctypes.data, array[:1].nbytes

    def prefetch(rows: np.ndarray) -> None:
        for start in (first + rows * size).tolist():
            before = start % mmap.PAGESIZE
            file.madvise(mmap.MADV_WILLNEED, start - before, before + size)

    return prefetch


def _owner(array: Any) -> Any:
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


def cache_folder() -> str:
    usual = LARGE_FILES if os.access(LARGE_FILES, os.W_OK) else None
    return os.environ.get("TMPDIR") or usual or tempfile.gettempdir()


def _allocate(file: int, size: int) -> None:
    """Takes the disk's blocks now. A write through a map to a full disk would kill the process."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file, 0, size)
        return
    while size:
        size -= os.write(file, bytes(min(size, 2**20)))
