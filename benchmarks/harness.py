"""What the benchmarks share: contenders take turns, each in a process of its own.

A contender is a function of no arguments (a module-level one, or a `functools.partial` of one) that
imports its library, sets up, and returns the work to time. The work may return the seconds that it
measured itself, to leave something out or to report the time of one step.
"""

import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

Work = Callable[[], float | None]
Contender = Callable[[], Work]


class Score(NamedTuple):
    seconds: float  # The median of the rounds.
    megabytes: float  # The process's peak resident memory.


def race(contenders: dict[str, Contender], rounds: int = 7) -> dict[str, Score]:
    """Times each contender's work once a round, after one round to warm up."""
    context = multiprocessing.get_context("spawn")
    pipes, processes = {}, []
    try:
        for name, contender in contenders.items():
            pipes[name], theirs = context.Pipe()
            processes.append(context.Process(target=_serve, args=(contender, theirs)))
            processes[-1].start()
            theirs.close()
        for pipe in pipes.values():
            pipe.recv()
        turns: dict[str, list[Score]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, pipe in pipes.items():
                pipe.send(None)
                turns[name].append(pipe.recv())
    finally:
        for process in processes:
            process.kill()
            process.join()
    return {
        name: Score(statistics.median(turn.seconds for turn in scores), scores[-1].megabytes)
        for name, scores in turns.items()
    }


def _serve(contender: Contender, pipe: Connection) -> None:
    work = contender()
    while True:
        start = time.perf_counter()
        own = work()
        seconds = own if type(own) is float else time.perf_counter() - start
        _come_to_rest()
        pipe.send(Score(seconds, peak_megabytes()))
        pipe.recv()


def _come_to_rest() -> None:
    """A library's threads spin for a while after their work, and would slow the next contender."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.002:
            return


def peak_megabytes() -> float:
    """This process's peak resident memory."""
    if (status := Path("/proc/self/status")).exists():  # Linux's ru_maxrss counts the parent's.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints Markdown, as docs/benchmarks.md has it."""
    for row in header, ["---"] * len(header), *rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
