"""Hands a sweep's trials to its workers, and takes in how they end."""

import logging
import math
import time
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nnframe.errors import NNFrameError
from nnframe.experiments.records import FINAL, read_record
from nnframe.experiments.sweep.plan import Plan, Point, Trial
from nnframe.experiments.sweep.pool import Pool
from nnframe.experiments.sweep.tuner import Tuner
from nnframe.experiments.sweep.worker import Ended, Epoch, Job
from nnframe.reports import plots
from nnframe.reports.groups import Group, Record
from nnframe.reports.wording import metric_name, number, shortened
from nnframe.storage.run_directory import RunDirectory

log = logging.getLogger("nnframe")

SAVE_INTERVAL = 2.0  # Seconds. A sweep that is killed loses no more than this from its time.


class Search:
    """The trials' own directories say which are finished. Only TPE's points need saving."""

    def __init__(
        self, plan: Plan, metric: str, folder: Path, points: list[Point], save: Callable[[], None]
    ) -> None:
        """New points are appended to `points`. `save` is called then, and by the clock."""
        self.plan, self.metric, self.folder = plan, metric, folder
        self.points, self.save = points, save
        self.records: dict[str, Record] = {}
        self.waiting: deque[Trial] = deque()
        self.warned: set[str] = set()
        self.tuner = None
        if plan.search == "tpe":  # With the same seed, a resumed search would draw the same again.
            self.tuner = Tuner(plan.axes, metric, plan.seed + len(points))
        for n, point in enumerate(points, 1):
            if self.tuner:
                self.tuner.recall(point)
            self._begin(n)

    def groups(self) -> list[Group]:
        return [self._group(n) for n in range(1, len(self.points) + 1)]

    def lost(self) -> list[Record]:
        """The trials that a resume would try again."""
        return [record for record in self.records.values() if record.status not in FINAL]

    def refit(self, n: int, pool: Pool) -> Record:
        """Trains a point on every labelled row, unless that was done before."""
        trial = Trial(n, self.points[n - 1], refit=True)
        self._queue([trial])
        self.run(pool)
        return self.records[trial.name]

    def path(self, trial: Trial) -> Path:
        """A refit stands beside the folder of trials, as it is not to be compared with them."""
        return (self.folder.parent if trial.refit else self.folder) / trial.name

    def run(self, pool: Pool) -> None:
        busy: dict[object, Trial] = {}
        saved = time.monotonic()
        while True:
            for worker in pool.workers:
                if worker not in busy and (trial := self._next()):
                    busy[worker] = trial
                    watched = self.metric if self._is_scout(trial) else ""
                    worker.send(Job(trial, self.path(trial).absolute(), watched))
            if not busy:
                return
            if time.monotonic() > saved + SAVE_INTERVAL:
                saved = time.monotonic()
                with suppress(NNFrameError):  # The trials may yet fit on a disk that is full now.
                    self.save()
            plots.available()  # Its import for the report now runs beside trials, not after them.
            for worker, message in pool.messages():
                if isinstance(message, str):
                    if message not in self.warned:
                        warnings.warn(message, stacklevel=1)
                    self.warned.add(message)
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
        return bool(self.tuner) and trial.name == self._trials(trial.number)[0].name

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
            return read_record(self.path(trial), trial.name)
        return None

    def _end(self, trial: Trial, ended: Ended) -> None:
        record = self._read(trial) or Record(trial.name, {"status": "unknown"})
        if ended.status == "pruned" or record.status not in FINAL:
            if not ended.status:
                raise NNFrameError(
                    f"{self.path(trial)} was run, but cannot be read from here. Every rank "
                    "must see the sweep's directory at the same path."
                )
            record.result |= {"status": ended.status, "error": ended.error}
            with suppress(NNFrameError), RunDirectory(self.path(trial)) as directory:
                directory.write_result(record.result)
        self._take(trial, record)
        self._log(trial, record)

    def _take(self, trial: Trial, record: Record) -> None:
        self.records[trial.name] = record
        if not self.tuner or trial.refit:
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
        if record.status == "completed" and not trial.refit:
            score = record.score("validation", self.metric)
            outcome = f"{metric_name(self.metric)} {number(score)}"
        values = shortened(", ".join(self.plan.labels(trial.point).values()), 60)
        log.info(f"{trial.name} ({values}): {outcome}")
