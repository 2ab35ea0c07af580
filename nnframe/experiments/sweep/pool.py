"""The workers of a sweep: on this machine's cores, or one for each rank of `mpiexec`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from multiprocessing.connection import wait
from typing import Any, NamedTuple, Self, TypeVar

from nnframe.backends import CPU
from nnframe.errors import NNFrameError
from nnframe.experiments.ranks import current_ranks
from nnframe.experiments.sweep.plan import Plan
from nnframe.experiments.sweep.worker import Message, Worker

T = TypeVar("T")

POLL = 0.005  # Seconds between looks at MPI, whose own waiting would keep a core busy.
MAX_WAIT = 1.0  # Seconds, so that the sweep can keep its time up to date.


class Remote:
    """Rank 0's handle on the worker of another rank, or that rank's on rank 0."""

    def __init__(self, rank: int) -> None:
        ranks: Any = current_ranks()
        self.world, self.rank = ranks.world, rank

    def send(self, message: object) -> None:
        self.world.send(message, self.rank)

    def receive(self) -> Any:
        return self.world.recv(source=self.rank) if self.world.iprobe(self.rank) else None


class Outcome(NamedTuple):
    """Rank 0's last message."""

    result: Any = None
    error: NNFrameError | None = None


class Pool:
    """As a context, it leaves no process behind."""

    def __init__(self, plan: Plan, workers: int | None, threads: int | None) -> None:
        """`threads` is what each trial asks for, if it does."""
        ranks, trials = current_ranks(), plan.size * plan.seeds * (plan.folds or 1)
        cores = ranks.share_cores(CPU()).thread_count
        count = min(workers or max(cores // (threads or 1), 1), trials) if ranks.size == 1 else 1
        self.local = [Worker(plan, max(cores // count, 1)) for _ in range(count)]
        self.remote = [Remote(rank) for rank in range(ranks.size) if rank != ranks.rank]
        self.workers: list[Worker | Remote] = [*self.local, *self.remote]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with ExitStack() as stack:
            for worker in self.local:
                stack.callback(worker.join)
                worker.stop()

    def wait(self) -> None:
        """Sleeps until a message may have come."""
        wait([w.pipe for w in self.local if w.process], POLL if self.remote else MAX_WAIT)

    def messages(self) -> Iterator[tuple[Worker | Remote, Message]]:
        self.wait()
        for worker in self.workers:
            if (message := worker.receive()) is not None:
                yield worker, message


def on_every_rank(plan: Plan, lead: Callable[[], T]) -> T:
    """Rank 0 leads the sweep, and the others run its jobs. All come to the same end."""
    ranks = current_ranks()
    if ranks.rank:
        outcome = _relay(plan)
    else:
        try:
            outcome = Outcome(lead())
        except NNFrameError as error:
            outcome = Outcome(error=error)
        for rank in range(1, ranks.size):
            Remote(rank).send(outcome)
    if outcome.error:
        raise outcome.error
    return outcome.result


def _relay(plan: Plan) -> Outcome:
    with Pool(plan, None, None) as pool:
        worker, leader = pool.local[0], pool.remote[0]
        while not isinstance(order := leader.receive(), Outcome):
            if order is not None:
                worker.send(order)
            pool.wait()
            if (message := worker.receive()) is not None:
                leader.send(message)
    return order
