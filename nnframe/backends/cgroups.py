"""The limits that Linux's control groups, of version 1 or 2, put on this process."""

import functools
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


@functools.cache
def cpu_quotas(root: Path) -> list[int]:
    """The quota, in cores, of each group that has one."""
    limits = _limits(root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return [math.ceil(quota / period) for quota, period in limits]


def memory_limits(root: Path) -> list[int]:
    """The limit, in bytes, of each group that has one."""
    return [limit for (limit,) in _limits(root, "memory", ["memory.limit_in_bytes"])]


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
