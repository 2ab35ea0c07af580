"""Optuna's TPE and its median pruner, through ask and tell. The study lives in memory only."""

import math
import warnings
from typing import Any

from nnframe.errors import require
from nnframe.experiments.sweep.axes import Axis
from nnframe.experiments.sweep.plan import Point
from nnframe.metrics import HIGHER_IS_BETTER


def import_optuna() -> Any:
    return require("optuna", "optuna", "search: tpe")


class Tuner:
    """Points are numbered from 1, in the order in which they were asked for or recalled."""

    def __init__(self, axes: list[Axis], metric: str, seed: int) -> None:
        self.optuna = optuna = import_optuna()
        self.axes = axes
        self.trials: dict[int, Any] = {}
        self.space = {axis.path: self._distribution(axis) for axis in axes}
        self.reported: dict[int, int] = {}
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with warnings.catch_warnings(action="ignore"):  # Optuna 4 calls the liar experimental.
            self.study = optuna.create_study(
                direction="maximize" if metric in HIGHER_IS_BETTER else "minimize",
                # The liar keeps new points away from those that other workers are still on.
                sampler=optuna.samplers.TPESampler(seed=seed % 2**32, constant_liar=True),
                pruner=optuna.pruners.MedianPruner(),
            )
        optuna.logging.set_verbosity(verbosity)

    def _distribution(self, axis: Axis) -> Any:
        kinds = self.optuna.distributions
        if not axis.range:
            return kinds.CategoricalDistribution(axis.samples())
        kind = kinds.IntDistribution if axis.whole else kinds.FloatDistribution
        return kind(axis.range.low, axis.range.high, log=axis.range.log)

    def ask(self) -> Point:
        trial = self.trials[len(self.trials) + 1] = self.study.ask(self.space)
        return [axis.tidy(trial.params[axis.path]) for axis in self.axes]

    def recall(self, point: Point) -> None:
        """Takes up a point that was asked for before a resume."""
        self.study.enqueue_trial(dict(zip(self.space, point, strict=True)))
        self.ask()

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
