"""How many threads to use, locks between them, and keeping BLAS's own to a limit meanwhile."""

import functools
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnframe.backends.cgroups import cpu_quotas


def available_cores() -> int:
    """The cores that this process may use, within its CPU quota and OMP_NUM_THREADS."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1, *cpu_quotas(Path("/"))]
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        limits.append(int(asked))
    return min(limits)


_locks: "weakref.WeakSet[threading.Lock]" = weakref.WeakSet()


def fork_safe_lock() -> threading.Lock:
    """A lock that is free in a forked child, where the thread that held it does not exist."""
    lock = threading.Lock()
    _locks.add(lock)
    return lock


def _release_locks() -> None:
    for lock in _locks:
        if lock.locked():
            lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_locks)


@functools.cache  # Python 3.11's cached_property holds a lock, which a fork would leave held.
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


class BlasLimit:
    """Holds BLAS to the least of the limits in force. BLAS has one setting for all threads."""

    def __init__(self) -> None:
        self.lock = fork_safe_lock()
        self.limits: list[int] = []
        self.own: list[int] = []  # Each library's setting from before the first limit.

    @contextmanager
    def __call__(self, limit: int) -> Iterator[None]:
        with self.lock:
            if not self.limits:
                self.own = [library.num_threads for library in _blas_libraries()]
            self.limits.append(limit)
            self.apply()
        try:
            yield
        finally:
            with self.lock:
                self.limits.remove(limit)
                self.apply()

    def apply(self) -> None:
        for library, own in zip(_blas_libraries(), self.own, strict=True):
            library.set_num_threads(min(self.limits, default=own))


limit_blas = BlasLimit()
