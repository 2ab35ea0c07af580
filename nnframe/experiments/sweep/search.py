"""Hands a sweep's trials to its workers, and takes in how they end."""

import logging
import math
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nnframe.errors import NNFrameError
from nnframe.experiments.records import read_record
from nnframe.experiments.sweep.plan import Plan, Point, Trial
from nnframe.experiments.sweep.pool import Pool
from nnframe.experiments.sweep.tuner import Tuner
from nnframe.experiments.sweep.worker import Ended, Epoch, Job
from nnframe.reports import plots
from nnframe.reports.groups import Group, Record
from nnframe.reports.wording import metric_name, number, shortened
from nnframe.storage.run_directory import RunDirectory

log = logging.getLogger("nnframe")

# A resume tries all others again: a trial may have failed of a full disk, or died with its sweep.
FINAL = ("completed", "diverged", "pruned")


class Search:
    """The trials' own directories say which are finished. Only TPE's points need saving."""

    def __init__(
        self, plan: Plan, metric: str, folder: Path, points: list[Point], save: Callable[[], None]
    ) -> None:
        """New points are appended to `points`, and then `save` is called."""
        self.plan, self.metric, self.folder = plan, metric, folder
        self.points, self.save = points, save
        self.records: dict[str, Record] = {}
        self.waiting: deque[Trial] = deque()
        self.tuner = None
        if plan.search == "tpe":  # With the same seed, a resumed search would draw the same again.
            self.tuner = Tuner(plan.axes, metric, plan.seed + len(points))
        for n, point in enumerate(points, 1):
            if self.tuner:
                self.tuner.recall(point)
            self._begin(n)

    def groups(self) -> list[Group]:
        return [self._group(n) for n in range(1, len(self.points) + 1)]

    def run(self, pool: Pool) -> None:
        busy: dict[object, Trial] = {}
        warned: set[str] = set()
        while True:
            for worker in pool.workers:
                if worker not in busy and (trial := self._next()):
                    busy[worker] = trial
                    watched = self.metric if self._is_scout(trial) else ""
                    worker.send(Job(trial, (self.folder / trial.name).absolute(), watched))
            if not busy:
                return
            plots.available()  # Its import for the report now runs beside trials, not after them.
            for worker, message in pool.messages():
                if isinstance(message, str):
                    if message not in warned:
                        warnings.warn(message, stacklevel=1)
                    warned.add(message)
                elif isinstance(message, Epoch):
                    assert self.tuner
                    self.tuner.report(busy[worker].number, *message)
                    worker.send(self.tuner.should_prune(busy[worker].number))
                elif worker in busy:
                    self._end(busy.pop(worker), message)

    def _next(self) -> Trial | None:
        if self.tuner and not self.waiting and len(self.points) < self.plan.size:
            self.points.append(self.tuner.ask())
            self.save()
            self._begin(len(self.points))
        return self.waiting.popleft() if self.waiting else None

    def _trials(self, n: int) -> list[Trial]:
        return self.plan.trials(n, self.points[n - 1])

    def _is_scout(self, trial: Trial) -> bool:
        """Under TPE a point's first trial goes ahead, and only if it completes do the rest run."""
        return bool(self.tuner) and not trial.repeat and not trial.fold

    def _begin(self, n: int) -> None:
        self._queue(self._trials(n)[: 1 if self.tuner else None])

    def _queue(self, trials: list[Trial]) -> None:
        for trial in trials:
            record = self._read(trial)
            if record and record.status in FINAL:
                self._take(trial, record)
            else:
                self.waiting.append(trial)

    def _read(self, trial: Trial) -> Record | None:
        with suppress(NNFrameError):
            return read_record(self.folder / trial.name, trial.name)
        return None

    def _end(self, trial: Trial, ended: Ended) -> None:
        record = self._read(trial) or Record(trial.name, {"status": "unknown"})
        if ended.status == "pruned" or record.status not in FINAL:
            if not ended.status:
                raise NNFrameError(
                    f"{self.folder / trial.name} was run, but cannot be read from here. Every rank "
                    "must see the sweep's directory at the same path."
                )
            record.result |= {"status": ended.status, "error": ended.error}
            with RunDirectory(self.folder / trial.name) as directory:
                directory.write_result(record.result)
        self._take(trial, record)
        self._log(trial, record)

    def _take(self, trial: Trial, record: Record) -> None:
        self.records[trial.name] = record
        if not self.tuner:
            return
        n, trials = trial.number, self._trials(trial.number)
        scout, group = self._is_scout(trial), self._group(n)
        for epoch, row in enumerate(record.history if scout else (), 1):
            self.tuner.report(n, epoch, row.get(f"validation_{self.metric}", math.nan))
        if len(group.runs) == len(trials) or (scout and group.trouble()):
            score = math.nan if group.trouble() else group.mean("validation", self.metric)
            self.tuner.tell(n, score)
        elif scout:
            self._queue(trials[1:])

    def _group(self, n: int) -> Group:
        runs = [self.records[t.name] for t in self._trials(n) if t.name in self.records]
        return Group(str(n), self.plan.labels(self.points[n - 1]), runs)

    def _log(self, trial: Trial, record: Record) -> None:
        outcome = record.error or record.status
        if record.status == "completed":
            score = record.score("validation", self.metric)
            outcome = f"{metric_name(self.metric)} {number(score)}"
        values = shortened(", ".join(self.plan.labels(trial.point).values()), 60)
        log.info(f"{trial.name} ({values}): {outcome}")
