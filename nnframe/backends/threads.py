"""How many threads to use, and keeping BLAS's own to a limit meanwhile."""

import functools
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


def available_cores() -> int:
    """The cores that this process may use, within its CPU quota and OMP_NUM_THREADS."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1, *cpu_quotas(Path("/"))]
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        limits.append(int(asked))
    return min(limits)


@functools.cache
def cpu_quotas(root: Path) -> list[int]:
    """The quota, in cores, of each control group that holds this process and has one."""
    groups = {Path("/")}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                groups |= {Path(name), *Path(name).parents}
    quotas = []
    for group in groups:
        for mount, names in (".", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            folder = Path(root, "sys/fs/cgroup", mount, *group.parts[1:])
            with suppress(OSError, ValueError):  # No quota is "max" in version 2, and -1 in 1.
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                if int(quota) > 0:
                    quotas.append(math.ceil(int(quota) / int(period)))
    return quotas


class BlasLimit:
    """Holds BLAS to the least of the limits in force. BLAS has one setting for all threads."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.limits: list[int] = []
        self.own: list[int] = []  # Each library's setting from before the first limit.
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "lock", threading.Lock()))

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
