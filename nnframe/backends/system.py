"""The cores and the memory that this process may use, BLAS's threads, and fork-safe locks."""

import functools
import math
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_locks: "weakref.WeakSet[threading.Lock]" = weakref.WeakSet()


@functools.cache
def cpu_quotas(root: Path) -> list[int]:
    """The quota, in cores, of each Linux control group (version 1 or 2) that has one."""
    limits = _limits(root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return [math.ceil(quota / period) for quota, period in limits]


def memory_limits(root: Path) -> list[int]:
    """The limit, in bytes, of each control group that has one."""
    return [limit for (limit,) in _limits(root, "memory", ["memory.limit_in_bytes"])]


def process_limits() -> list[int]:
    """The limit, in bytes, that `ulimit -d` sets, if there is one."""
    if sys.platform != "linux":  # Elsewhere it does not cover large arrays.
        return []
    import resource

    limit = resource.getrlimit(resource.RLIMIT_DATA)[0]
    return [] if limit == resource.RLIM_INFINITY else [limit]


def _limits(root: Path, controller: str, version_1_files: list[str]) -> Iterator[list[int]]:
    """The numbers in the controller's files, for this process's group and those above it."""
    groups = {Path("/")}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                groups |= {Path(name), *Path(name).parents}
    for group in groups:
        for mount, names in (".", [f"{controller}.max"]), (controller, version_1_files):
            folder = Path(root, "sys/fs/cgroup", mount, *group.parts[1:])
            with suppress(OSError):
                words = " ".join((folder / name).read_text() for name in names).split()
                if words and words[0].isdecimal():  # No limit is "max" in version 2, and -1 in 1.
                    yield [int(word) for word in words]


def fork_safe_lock() -> threading.Lock:
    """A lock that is free in a forked child, where the thread that held it does not exist."""
    lock = threading.Lock()
    _locks.add(lock)
    return lock


def _release_locks() -> None:
    for lock in _locks:
        if lock.locked():
            lock.release()


def _renew_cached_properties() -> None:
    """Before Python 3.12, each cached_property has one lock for all instances of its class."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("nnframe.")]
    classes = {
        item for module in modules for item in vars(module).values() if isinstance(item, type)
    }
    for cls in classes:
        for member in vars(cls).values():
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_locks)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_renew_cached_properties)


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
        self.own: list[int] = []  # These are the settings from before the first limit.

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
