"""Runs the rows of requests that arrive together through the model as one batch."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.datasets.encoders import Chunk
from nnframe.errors import collected_warnings

QUICK_SECONDS = 0.02  # A quicker batch runs on the event loop, which spares it a change of thread.

Answer = Callable[[Chunk], list[Any]]  # It gives an item for each row.


@dataclass(eq=False, slots=True)
class Job:
    chunk: Chunk
    answer: Answer
    result: list[Any] | Exception | None = None
    warnings: list[str] = field(default_factory=list)

    def kind(self) -> tuple[Any, ...]:
        return self.answer, self.chunk.x.dtype, self.chunk.x.shape[1:], *self.chunk.ids


class Batches:
    """No request waits for company: a batch takes those that came while the last one ran.

    Rows are joined only once they are encoded, because a reader infers such things as the decimal
    sign from all the rows that it is given.
    """

    def __init__(self, max_rows: int) -> None:
        self.max_rows = max_rows
        self.waiting: list[Job] = []
        self.turn = asyncio.Lock()
        self.seconds_per_byte = 1.0

    async def run(self, answer: Answer, chunk: Chunk) -> tuple[list[Any], list[str]]:
        """The answers for the rows, and what the model warned of for them."""
        self.waiting.append(job := Job(chunk, answer))
        await asyncio.sleep(0)  # The other requests that the event loop has read now join.
        while job.result is None:
            async with self.turn:
                if job.result is None:
                    await self._run_next()
        if isinstance(job.result, Exception):
            raise job.result
        return job.result, job.warnings

    async def _run_next(self) -> None:
        batch, left, rows, kind = list[Job](), [], 0, self.waiting[0].kind()
        for job in self.waiting:
            if rows < self.max_rows and job.kind() == kind:
                batch.append(job)
                rows += len(job.chunk.x)
            else:
                left.append(job)
        self.waiting, size = left, sum(job.chunk.x.nbytes for job in batch) + 1
        if size * self.seconds_per_byte < QUICK_SECONDS:
            self.seconds_per_byte = _timed(batch) / size
        else:
            self.seconds_per_byte = await asyncio.to_thread(_timed, batch) / size


def joined(chunks: list[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    ids = {name: [cell for each in chunks for cell in each.ids[name]] for name in chunks[0].ids}
    return Chunk(np.concatenate([each.x for each in chunks]), ids, None)


def _timed(batch: list[Job]) -> float:
    start = time.thread_time()
    _answer(batch)
    return time.thread_time() - start


def _answer(batch: list[Job]) -> None:
    """If the model refuses a batch or warns of it, each job runs alone, to find the cause."""
    items: list[Any] | Exception
    with collected_warnings() as warnings:
        try:
            items = batch[0].answer(joined([job.chunk for job in batch]))
        except Exception as error:
            items = error
    if len(batch) == 1:
        batch[0].warnings, batch[0].result = warnings, items
    elif warnings or isinstance(items, Exception):
        for job in batch:
            _answer([job])
    else:
        start = 0
        for job in batch:
            job.result = items[start : (start := start + len(job.chunk.x))]
