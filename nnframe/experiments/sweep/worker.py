"""The processes that run a sweep's trials: on this machine's cores, or one for each MPI rank.

Trials run outside the sweep's own process, so that one that crashes takes nothing with it.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from nnframe.backends import CPU
from nnframe.backends.cache import cache
from nnframe.component.user_classes import explain
from nnframe.errors import NNFrameError
from nnframe.experiments.ranks import alone, current_ranks
from nnframe.experiments.sweep.plan import Plan, Trial
from nnframe.experiments.training.callbacks import Callback
from nnframe.experiments.training.run import Run
from nnframe.experiments.training.train import run_training
from nnframe.storage.run_directory import CONFIG, REPORT

# A forked worker is ready at once, and knows the classes that a notebook defined.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
GRACE_PERIOD = 10.0  # Seconds in which an interrupted worker may save its trial.
WARM_UP = 0.25  # The share of its epochs that a trial gets before it may be pruned.
NO_START = (
    "The sweep's workers cannot start. On this system each imports your script anew, so run the "
    'sweep under `if __name__ == "__main__":`, and define your own classes in a file, outside it.'
)
T = TypeVar("T")

POLL = 0.005  # Seconds between polls of MPI, whose blocking calls would keep a core busy.
MAX_WAIT = 1.0  # Seconds, so that the sweep can keep its time up to date.


class Job(NamedTuple):
    trial: Trial
    path: Path
    prune_on: str  # The metric to report after each epoch, if the trial may be pruned.


class Epoch(NamedTuple):
    """A worker reports a score, and is told in reply whether to prune."""

    epoch: int
    score: float


class Ended(NamedTuple):
    """How a job ended. An empty status means that the trial's directory has the answer."""

    status: str = ""
    error: str = ""


Message = Epoch | Ended | str  # A str is a warning.


class Worker:
    """The sweep's handle on the process, which starts when there is something to send."""

    def __init__(self, plan: Plan, threads: int, processes: int) -> None:
        """`processes` is the number of workers on this machine."""
        self.plan, self.threads, self.processes = plan, threads, processes
        self.process: Any = None
        self.pipe: Any = None
        self.started = False  # Whether any of its processes got as far as taking jobs.

    def send(self, message: Job | Plan | bool) -> None:
        if self.process is None and isinstance(message, Job):
            context: Any = multiprocessing.get_context(START_METHOD)
            self.pipe, theirs = context.Pipe()
            # A large argument would block `start` for good, were a spawned process to die early.
            inherited = self.plan if START_METHOD == "fork" else None
            arguments = theirs, self.pipe, inherited, self.threads, self.processes
            process = context.Process(target=_serve, args=arguments)
            process.start()
            self.process = process
            theirs.close()
            if not inherited:
                self.send(self.plan)
        with suppress(OSError):  # If it is dead, `receive` will say so.
            self.pipe.send(message)

    def receive(self) -> Message | None:
        """The next message, if one is waiting."""
        try:
            if not (self.process and self.pipe.poll()):
                return None
            message = self.pipe.recv()
            self.started = True
            return message
        except (EOFError, OSError):
            code = self.join()
            if code >= 0 and not self.started:
                raise NNFrameError(NO_START) from None
            cause = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
            return Ended("died", f"Its process {cause}.")

    def stop(self) -> None:
        """Asks it to save its trial and end."""
        if self.process:
            self.process.terminate()
            self.pipe.close()

    def join(self) -> int:
        if not (process := self.process):
            return 0
        try:
            process.join(GRACE_PERIOD)
        finally:
            process.kill()
            process.join()
            self.pipe.close()
            self.process = None
        return process.exitcode


def _serve(pipe: Any, other_end: Any, inherited: Plan | None, threads: int, processes: int) -> None:
    other_end.close()
    if hasattr(signal, "pthread_sigmask"):  # Ctrl-C reaches the sweep too, which passes it on.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ["OMP_NUM_THREADS"] = str(threads)
    cache.processes = processes
    logging.getLogger("nnframe").setLevel(logging.ERROR)
    warnings.showwarning = lambda message, *place, **more: pipe.send(str(message))
    with suppress(KeyboardInterrupt, EOFError, ConnectionError), alone():
        plan = inherited or pipe.recv()
        pipe.send(None)  # It has started.
        while True:
            job = pipe.recv()
            pipe.send(_run_job(job, plan, Pruner(pipe, job.prune_on)))


def _end_with_parent() -> None:
    """An orphan would keep its trial locked against a resume."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_job(job: Job, plan: Plan, pruner: "Pruner") -> Ended:
    try:
        resume, callbacks = (job.path / CONFIG).exists(), [pruner] if job.prune_on else []
        sweep_page = f"../{REPORT}" if job.trial.refit else f"../../{REPORT}"
        run_training(plan.train(job.trial), job.path, resume, callbacks, sweep_page, plan.preset)
    except Exception as error:
        return Ended("failed", str(error) if isinstance(error, NNFrameError) else explain(error))
    return Ended("pruned" if pruner.pruned else "")


class Pruner(Callback, abstract=True):
    def __init__(self, pipe: Any, metric: str) -> None:
        self.pipe, self.metric, self.pruned = pipe, metric, False

    def on_epoch(self, run: Run) -> None:
        row, column = run.history[-1], f"validation_{self.metric}"
        if column not in row:
            row[column] = run.score(run.validation_outputs(), [self.metric])[self.metric]
        self.pipe.send(Epoch(run.epoch, row[column]))
        if self.pipe.recv() and WARM_UP * run.epochs <= run.epoch < run.epochs:
            self.pruned = True
            run.stop()


class Remote:
    """Rank 0's handle on the worker of another rank, or that rank's on rank 0."""

    def __init__(self, rank: int) -> None:
        ranks: Any = current_ranks()
        self.world, self.rank = ranks.world, rank

    def send(self, message: object) -> None:
        self.world.send(message, self.rank)

    def receive(self) -> Any:
        return self.world.recv(source=self.rank) if self.world.iprobe(self.rank) else None


class Pool:
    """All the workers. As a context manager, it leaves no process behind."""

    def __init__(self, plan: Plan) -> None:
        ranks, trials = current_ranks(), plan.size * plan.seeds * (plan.folds or 1)
        cores = ranks.share_cores(CPU()).thread_count
        wanted = plan.workers or max(cores // (plan.threads or 1), 1)
        count = min(wanted, trials) if ranks.size == 1 else 1
        processes = count * cache.processes
        self.local = [Worker(plan, max(cores // count, 1), processes) for _ in range(count)]
        self.remote = [Remote(rank) for rank in range(ranks.size) if rank != ranks.rank]
        self.workers: list[Worker | Remote] = [*self.local, *self.remote]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with ExitStack() as stack:
            for worker in self.local:
                stack.callback(worker.join)
                worker.stop()

    def messages(self) -> Iterator[tuple[Worker | Remote, Any]]:
        """Sleeps until a message may have come, and yields those that have."""
        wait([w.pipe for w in self.local if w.process], POLL if self.remote else MAX_WAIT)
        for worker in self.workers:
            if (message := worker.receive()) is not None:
                yield worker, message


def on_every_rank(plan: Plan, coordinate: Callable[[], T]) -> T:
    """Rank 0 coordinates, and the others run its jobs. All return or raise the same thing."""
    ranks = current_ranks()
    if ranks.rank:
        outcome = _relay(plan)
    else:
        try:
            outcome = coordinate()
        except NNFrameError as error:
            outcome = error
        for rank in range(1, ranks.size):
            Remote(rank).send(outcome)
    if isinstance(outcome, NNFrameError):
        raise outcome
    return outcome


def _relay(plan: Plan) -> Any:
    """Passes messages between rank 0 and this rank's worker, until rank 0 sends the outcome."""
    with Pool(plan) as pool:
        worker, coordinator = pool.local[0], pool.remote[0]
        while True:
            for sender, message in pool.messages():
                if sender is worker:
                    coordinator.send(message)
                elif isinstance(message, Job | bool):
                    worker.send(message)
                else:
                    return message
