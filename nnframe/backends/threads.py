"""How many threads to use, and keeping BLAS's own to a limit meanwhile."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnframe.backends.cgroups import cpu_quotas
from nnframe.backends.locks import fork_safe_lock


def available_cores() -> int:
    """The cores that this process may use, within its CPU quota and OMP_NUM_THREADS."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1, *cpu_quotas(Path("/"))]
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        limits.append(int(asked))
    return min(limits)


class BlasLimit:
    """Holds BLAS to the least of the limits in force. BLAS has one setting for all threads."""

    def __init__(self) -> None:
        self.lock = fork_safe_lock()
        self.limits: list[int] = []
        self.own: list[int] = []  # Each library's setting from before the first limit.

    @functools.cached_property
    def libraries(self) -> list[Any]:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas").lib_controllers

    @contextmanager
    def __call__(self, limit: int) -> Iterator[None]:
        with self.lock:
            if not self.limits:
                self.own = [library.num_threads for library in self.libraries]
            self.limits.append(limit)
            self.apply()
        try:
            yield
        finally:
            with self.lock:
                self.limits.remove(limit)
                self.apply()

    def apply(self) -> None:
        for library, own in zip(self.libraries, self.own, strict=True):
            library.set_num_threads(min(self.limits, default=own))


limit_blas = BlasLimit()
