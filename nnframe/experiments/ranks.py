"""The processes that train together: one, or those that `mpiexec` started."""

import dataclasses
import functools
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from nnframe.backends import CPU
from nnframe.backends.cache import cache
from nnframe.errors import NNFrameError, require
from nnframe.model.passes import Pass
from nnframe.parameter import Parameter, SparseRows, contiguous_runs

T = TypeVar("T")

PATIENCE = 2.0  # A failed rank waits this many seconds to learn whether the others failed too.

# Each launcher puts a process's rank, and the number of processes, into these variables.
LAUNCHERS = {
    "PMI_RANK": "PMI_SIZE",  # MPICH, Intel MPI, and srun --mpi=pmi2
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",  # Open MPI
    "PMI_ID": None,  # MPICH with -pmi-port
    "PMIX_RANK": "SLURM_STEP_NUM_TASKS",  # srun --mpi=pmix
}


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

    def require_same(self, value: object, what: str) -> None:
        """Refuses, on every rank, plain data that differs between them."""
        first, *others = self.gather(repr(value))  # As text, NaN equals NaN.
        for rank, theirs in enumerate(others, 1):
            if theirs != first:
                raise NNFrameError(
                    f"Ranks 0 and {rank} differ in {what}. The ranks of mpiexec train one model "
                    "together, so give them all the same, or start them without mpiexec."
                )

    def share(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """This rank's part of a batch, and the share of the batch's cost that each row has."""
        return rows, 1 / len(rows)

    def combine(self, run: Pass, parameters: Sequence[Parameter], cost: float) -> float:
        """Adds up the ranks' gradients in place, and returns the sum of their costs."""
        return cost

    def all_failed(self) -> bool:
        """For a rank that has failed: whether the others have too, so that none is left waiting."""
        return True

    def abort(self, status: int) -> None:
        """Ends every rank."""


class MPIRanks(Ranks):
    def __init__(self, rank: int, size: int | None) -> None:
        """The arguments are what the launcher told this process."""
        self.mpi = require("mpi4py.MPI", "mpi4py", "A run under mpiexec")
        from mpi4py.util import pkl5

        self.world = self.mpi.COMM_WORLD
        self.rank, self.size = self.world.rank, self.world.size
        if self.size == 1 and (rank or size):
            library = self.mpi.get_vendor()[0]
            raise NNFrameError(
                f"A launcher started this process among others, but mpi4py's library, {library}, "
                f"finds none. Use the mpiexec that belongs to {library}, or the --mpi of srun "
                "that it supports."
            )
        # Unlike the plain communicator, this one sends an object of more than 2 GiB.
        self.objects = pkl5.Intracomm(self.world)
        self.failures = self.world.Dup()
        host = self.world.Split_type(self.mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        self.sharing = sum(bool(cores & theirs) for theirs in host.allgather(cores))
        cache.processes = host.size
        report = sys.excepthook

        def report_and_abort(*error: Any) -> None:
            report(*error)
            self.abort(1)

        sys.excepthook = report_and_abort

    def share_cores(self, backend: CPU) -> CPU:
        threads = backend.threads or max(backend.thread_count // self.sharing, 1)
        return dataclasses.replace(backend, threads=threads)

    def broadcast(self, value: T) -> T:
        return self.objects.bcast(value)

    def gather(self, value: T) -> list[T]:
        return self.objects.allgather(value)

    def any(self, flag: bool) -> bool:
        return self._sum(flag) > 0

    def share(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        own = np.array_split(rows, self.size)[self.rank]
        # A rank left without rows takes one that counts for nothing: no layer sees an empty batch.
        return (own, 1 / len(rows)) if len(own) else (rows[:1], 0.0)

    def combine(self, run: Pass, parameters: Sequence[Parameter], cost: float) -> float:
        if any(built.handwritten for built in run.root.walk()):
            self._agree(run, parameters)
        # Ranks see different rows, and a checkpoint holds only rank 0's running statistics.
        for built in run.root.walk():
            for state in built.states.values():
                state.value = self.broadcast(state.value)
        dense = [p for p in parameters if p.current_grad is p.grad_buffer]
        for first, span in contiguous_runs(dense, lambda a, b: True):
            self.world.Allreduce(self.mpi.IN_PLACE, first.store.grads[span])
        for p in parameters:
            if isinstance(p.grad, SparseRows):
                indices, values = zip(*self.gather((p.grad.indices, p.grad.values)), strict=True)
                p.grad = SparseRows(np.concatenate(indices), np.concatenate(values))
        return self._sum(cost)

    def _agree(self, run: Pass, parameters: Sequence[Parameter]) -> None:
        """A user's layer may branch on its rows, and so reach other parameters on each rank."""
        kinds = [type(p.grad) for p in parameters]
        generators = [built.layer.rng.bit_generator for built in run.root.walk()]
        own = kinds, run.added_costs, [generator.state for generator in generators]
        all_kinds, all_added, all_states = zip(*self.gather(own), strict=True)
        # A larger share of the rows draws more, and a checkpoint holds only rank 0's generators.
        for generator, state in zip(generators, all_states[0], strict=True):
            generator.state = state
        run.added_costs = Counter()
        for added in all_added:
            run.added_costs.update(added)
        for p, *theirs in zip(parameters, *all_kinds, strict=True):
            if p.grad is None and SparseRows in theirs:
                p.grad = SparseRows([], np.zeros((0, *p.shape[1:])))
            if np.ndarray in theirs and not isinstance(p.grad, np.ndarray):
                p.grad = np.zeros(p.shape) if p.grad is None else p.grad.to_dense(p.shape[0])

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


def launched_as() -> tuple[int, int | None] | None:
    """This process's rank and the number of ranks, unless it is known to be on its own."""
    for rank, size in LAUNCHERS.items():
        if rank in os.environ:
            count = int(os.environ[size]) if size and size in os.environ else None
            return None if count == 1 else (int(os.environ[rank]), count)
    return None


@functools.cache
def _launched() -> Ranks:
    launch = launched_as()
    return MPIRanks(*launch) if launch else Ranks()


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
