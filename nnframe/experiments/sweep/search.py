"""Chooses a sweep's next trial, hands it to a worker, and records how it ends."""

import logging
import math
import time
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from nnframe.errors import NNFrameError, warn
from nnframe.experiments.records import FINAL, read_record
from nnframe.experiments.sweep.axes import Axis
from nnframe.experiments.sweep.plan import Plan, Point, Trial
from nnframe.experiments.sweep.worker import Ended, Epoch, Job, Pool
from nnframe.reports import plots
from nnframe.reports.groups import Group, Record
from nnframe.storage.run_directory import RunDirectory
from nnframe.text import metric_name, number, shortened

log = logging.getLogger("nnframe")

SAVE_INTERVAL = 2.0  # Seconds. A sweep that is killed loses no more than this from its time.


class Tuner:
    """Optuna's TPE and its median pruner, through ask and tell. The study lives in memory only.

    Points are numbered from 1, in the order in which they were asked for.
    """

    def __init__(self, axes: list[Axis], higher_is_better: bool, seed: int) -> None:
        import optuna

        self.optuna, self.axes = optuna, axes
        self.trials: dict[int, Any] = {}
        self.space = {axis.path: self._distribution(axis) for axis in axes}
        self.reported: dict[int, int] = {}
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with warnings.catch_warnings(action="ignore"):  # Optuna 4 calls the liar experimental.
            self.study = optuna.create_study(
                direction="maximize" if higher_is_better else "minimize",
                # The liar keeps new points away from those that other workers are still on.
                sampler=optuna.samplers.TPESampler(seed=seed % 2**32, constant_liar=True),
                pruner=optuna.pruners.MedianPruner(),
            )
        optuna.logging.set_verbosity(verbosity)

    def _distribution(self, axis: Axis) -> Any:
        kinds = self.optuna.distributions
        if not axis.range:
            return kinds.CategoricalDistribution(axis.samples())
        kind = kinds.IntDistribution if axis.integer else kinds.FloatDistribution
        return kind(axis.range.low, axis.range.high, log=axis.range.log)

    def ask(self, earlier: Point | None = None) -> Point:
        """A new point, or else the `earlier` one, which was asked for before a resume."""
        if earlier is not None:
            self.study.enqueue_trial(dict(zip(self.space, earlier, strict=True)))
        trial = self.trials[len(self.trials) + 1] = self.study.ask(self.space)
        return [axis.rounded(trial.params[axis.path]) for axis in self.axes]

    def report(self, number: int, epoch: int, score: float) -> None:
        if epoch > self.reported.get(number, 0):  # A resumed trial may repeat some epochs.
            self.reported[number] = epoch
            self.trials[number].report(score, epoch)

    def should_prune(self, number: int) -> bool:
        return bool(self.trials[number].should_prune())

    def tell(self, number: int, score: float) -> None:
        """A point without a score counts as pruned: TPE would not learn to avoid a failed one."""
        if math.isnan(score):
            self.study.tell(self.trials[number], state=self.optuna.trial.TrialState.PRUNED)
        else:
            self.study.tell(self.trials[number], score)


class Search:
    """The trials' own directories say which are finished. Only TPE's points need saving."""

    def __init__(
        self, plan: Plan, folder: Path, points: list[Point], save: Callable[[], None]
    ) -> None:
        """New points are appended to `points`. `save` is called then, and at intervals."""
        self.plan, self.metric, self.folder = plan, plan.metric, folder
        self.points, self.save = points, save
        self.records: dict[str, Record] = {}
        self.waiting: deque[Trial] = deque()
        self.warned: set[str] = set()
        self.tuner = None
        if plan.search == "tpe":  # With the same seed, a resumed search would draw the same again.
            self.tuner = Tuner(plan.axes, plan.higher_is_better, plan.seed + len(points))
        for n, point in enumerate(points, 1):
            if self.tuner:
                self.tuner.ask(point)
            self._begin(n)

    def groups(self) -> list[Group]:
        return [self._group(n) for n in range(1, len(self.points) + 1)]

    def lost(self) -> list[Record]:
        """The trials that a resume would try again."""
        return [record for record in self.records.values() if record.status not in FINAL]

    def refit(self, n: int, pool: Pool) -> Trial:
        """Runs the point's trial with the median best epoch again, and then on every row."""
        trials = sorted(self.candidates(n), key=lambda t: self.records[t.name].result["best_epoch"])
        trial = trials[len(trials) // 2]._replace(refit=True)
        self._queue([trial])
        self.run(pool)
        return trial

    def candidates(self, n: int) -> list[Trial]:
        """The trials whose model may stand for a point: of rolling folds, only the latest."""
        trials = self._trials(n)
        by_time = "dataset.split.time" in self.records[trials[0].name].settings
        return [trial for trial in trials if not by_time or trial.fold == trials[-1].fold]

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
                    prune_on = self.metric if self._is_prunable(trial) else ""
                    worker.send(Job(trial, self.path(trial).absolute(), prune_on))
            if not busy:
                return
            if time.monotonic() > saved + SAVE_INTERVAL:
                saved = time.monotonic()
                with suppress(NNFrameError):  # The trials may yet fit on a disk that is full now.
                    self.save()
            plots.available()  # This imports matplotlib for the report while the trials run.
            for worker, message in pool.messages():
                if isinstance(message, str):
                    if message not in self.warned:
                        warn(message)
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

    def _is_prunable(self, trial: Trial) -> bool:
        """Under TPE a point's first trial runs alone. The others run only if it completes."""
        return bool(self.tuner) and trial.name == self._trials(trial.number)[0].name

    def _begin(self, n: int) -> None:
        self._queue(self._trials(n)[:1] if self.tuner else self._trials(n))

    def _queue(self, trials: list[Trial]) -> None:
        for trial in trials:
            if (record := self._read(trial)).status in FINAL:
                self._record(trial, record)
            else:
                self.waiting.append(trial)

    def _read(self, trial: Trial) -> Record:
        with suppress(NNFrameError):
            return read_record(self.path(trial), trial.name)
        return Record(trial.name, {"status": "unknown"})

    def _end(self, trial: Trial, ended: Ended) -> None:
        record = self._read(trial)
        if ended.status == "pruned" or record.status not in FINAL:
            if not ended.status:
                raise NNFrameError(
                    f"{self.path(trial)} was run, but cannot be read from here. Every rank "
                    "must see the sweep's directory at the same path."
                )
            record.result |= {"status": ended.status, "error": ended.error}
            with suppress(NNFrameError), RunDirectory(self.path(trial)) as directory:
                directory.write_result(record.result)
        self._record(trial, record)
        self._log(trial, record)

    def _record(self, trial: Trial, record: Record) -> None:
        self.records[trial.name] = record
        if not self.tuner or trial.refit:
            return
        n, trials = trial.number, self._trials(trial.number)
        prunable, group = self._is_prunable(trial), self._group(n)
        if prunable:
            for epoch, row in enumerate(record.history, 1):
                self.tuner.report(n, epoch, row.get(f"validation_{self.metric}", math.nan))
        if len(group.runs) == len(trials) or (prunable and group.failures()):
            score = math.nan if group.failures() else group.mean("validation", self.metric)
            self.tuner.tell(n, score)
        elif prunable:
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
