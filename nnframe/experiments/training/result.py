"""What a training run comes to."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nnframe.datasets.data import Data, among
from nnframe.datasets.splits import SplitPlan
from nnframe.datasets.targets import Scores
from nnframe.experiments.training.baselines import baselines
from nnframe.experiments.training.calibration import calibrated
from nnframe.experiments.training.callbacks import restore_best
from nnframe.experiments.training.run import Run
from nnframe.predictor import Predictor


@dataclass
class Result:
    """What `Train.run` returns.

    Attributes:
        predictor: The best epoch's model, with its preprocessing and labels.
        metrics: The cost and the metrics, for `validation` and `test` if they have rows.
        history: A dict for each epoch.
        best_epoch: Counting from 1.
        rows: The number of rows in each split.
        refit: Whether the predictor was trained again on every row, after the scores were taken.
    """

    predictor: Predictor = field(repr=False)
    metrics: dict[str, Scores]
    history: list[dict[str, float]] = field(repr=False)
    best_epoch: int
    rows: dict[str, int]
    _data: Data = field(repr=False)
    _plan: SplitPlan = field(repr=False)
    _outputs: dict[str, tuple[np.ndarray, np.ndarray]] = field(repr=False)  # And their rows.
    refit: bool = False

    @cached_property
    def baselines(self) -> dict[str, Scores]:
        """How a constant and a linear model score on the test rows, or else the validation's."""
        return baselines(self._data, self._plan.scored("test") or self._plan.scored("validation"))

    def _record(self) -> dict[str, Any]:
        """Its part of result.json."""
        return {
            "epochs_done": len(self.history),
            "best_epoch": self.best_epoch,
            "rows": self.rows,
            "scored": {split: len(rows) for split, (_, rows) in self._outputs.items()},
            "refit": self.refit,
            "metrics": self.metrics,
            "baselines": self.baselines,
        }


def row_counts(run: Run) -> dict[str, int]:
    """Where an ensemble is scored out of fold, these are the first member's."""
    rows = run._plan.rows
    if run._plan.out_of_fold:
        rows = rows | dict(zip(["train", "validation"], run._plan.members[0], strict=True))
    return {split: len(own) for split, own in rows.items()}


def conclude(run: Run, calibrate: bool) -> Result:
    """Puts the best epoch back, and scores it."""
    restore_best(run)
    data, plan, outputs = run._data, run._plan, {}
    if run._validates():
        held_out, rows = own = run._validation_outputs()
        if calibrate:
            weights = among(run._cost_weights, rows)
            data.target = calibrated(data.target, held_out, data.y[rows], weights)
        if plan.out_of_fold:
            outputs["validation"] = own
    for split in "validation", "test":
        if split not in outputs and plan.scored(split):
            outputs[split] = run._mean_outputs(plan.rows[split])
    metrics = {split: run._score(*pair, [""]) for split, pair in outputs.items()}
    predictor = Predictor(run.models, data.encoder, data.target)
    counts = row_counts(run)
    return Result(predictor, metrics, run.history, run.best_epoch, counts, data, plan, outputs)
