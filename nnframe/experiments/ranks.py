"""The processes that train together: one, or those that `mpiexec` started."""

import dataclasses
import functools
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from nnframe.backends import CPU
from nnframe.errors import require
from nnframe.parameter import Parameter, SparseRows, stretches

T = TypeVar("T")

PATIENCE = 2.0  # Seconds for which a failed rank waits to learn whether the others failed too.


class Ranks:
    """A process on its own."""

    rank, size = 0, 1

    def share_cores(self, backend: CPU) -> CPU:
        return backend

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        return value

    def gather(self, value: T) -> list[T]:
        """Every rank's value, for every rank."""
        return [value]

    def any(self, flag: bool) -> bool:
        return flag

    def sum_gradients(self, parameters: Sequence[Parameter], cost: float) -> float:
        """Adds up the ranks' gradients in place, and returns the sum of their costs."""
        return cost

    def all_failed(self) -> bool:
        """For a rank that has failed: whether the others have too, so that none is left waiting."""
        return True

    def abort(self, status: int) -> None:
        """Ends every rank."""


class MPIRanks(Ranks):
    def __init__(self) -> None:
        self.mpi = require("mpi4py.MPI", "mpi4py", "A run under mpiexec")
        self.world = self.mpi.COMM_WORLD
        self.rank, self.size = self.world.rank, self.world.size
        self.failures = self.world.Dup()
        host = self.world.Split_type(self.mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        self.sharing = sum(bool(cores & theirs) for theirs in host.allgather(cores))
        report = sys.excepthook

        def report_and_abort(*error: Any) -> None:
            report(*error)
            self.abort(1)

        sys.excepthook = report_and_abort

    def share_cores(self, backend: CPU) -> CPU:
        threads = backend.threads or max(backend.thread_count // self.sharing, 1)
        return dataclasses.replace(backend, threads=threads)

    def broadcast(self, value: T) -> T:
        return self.world.bcast(value)

    def gather(self, value: T) -> list[T]:
        return self.world.allgather(value)

    def any(self, flag: bool) -> bool:
        return self._sum(flag) > 0

    def sum_gradients(self, parameters: Sequence[Parameter], cost: float) -> float:
        dense = [p for p in parameters if p._current is p._grad]
        for first, span in stretches(dense, lambda a, b: True):
            self.world.Allreduce(self.mpi.IN_PLACE, first._store.grads[span])
        for p in parameters:
            if isinstance(p.grad, SparseRows):
                indices, values = zip(*self.gather((p.grad.indices, p.grad.values)), strict=True)
                p.grad = SparseRows(np.concatenate(indices), np.concatenate(values))
        return self._sum(cost)

    def _sum(self, number: float) -> float:
        total = np.array([number], float)
        self.world.Allreduce(self.mpi.IN_PLACE, total)
        return float(total[0])

    def all_failed(self) -> bool:
        others, deadline = self.failures.Ibarrier(), time.monotonic() + PATIENCE
        while not (arrived := others.Test()) and time.monotonic() < deadline:
            time.sleep(0.01)
        return arrived

    def abort(self, status: int) -> None:
        sys.stderr.flush()
        time.sleep(0.2)  # The launcher drops output that it has not yet passed on.
        self.world.Abort(status)


_alone = ContextVar("alone", default=False)


def launcher_rank() -> int | None:
    """This process's rank, if MPICH's or Open MPI's launcher, or srun, started it among others."""
    env = os.environ
    sizes = [env[name] for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE") if name in env]
    ranks = [env[name] for name in ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK") if name in env]
    return int(ranks[0]) if ranks and sizes[:1] != ["1"] else None


@functools.cache
def _launched() -> Ranks:
    return Ranks() if launcher_rank() is None else MPIRanks()


def current_ranks() -> Ranks:
    return Ranks() if _alone.get() else _launched()


@contextmanager
def alone() -> Iterator[None]:
    """Within it, experiments run in this process only, even under `mpiexec`."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)
