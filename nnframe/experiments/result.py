"""What a training run comes to."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.targets import Scores
from nnframe.experiments.baselines import baselines
from nnframe.experiments.calibration import calibrated
from nnframe.experiments.callbacks import restore_best
from nnframe.experiments.run import Run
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
    """

    predictor: Predictor = field(repr=False)
    metrics: dict[str, Scores]
    history: list[dict[str, float]] = field(repr=False)
    best_epoch: int
    rows: dict[str, int]
    _data: Data = field(repr=False)
    _outputs: dict[str, tuple[np.ndarray, np.ndarray]] = field(repr=False)  # And their rows.

    @cached_property
    def baselines(self) -> dict[str, Scores]:
        """How a constant and a linear model score on the test rows, or else the validation's."""
        return baselines(self._data, "test" if self.rows["test"] else "validation")

    def _record(self) -> dict[str, Any]:
        """Its part of result.json."""
        return {
            "epochs_done": len(self.history),
            "best_epoch": self.best_epoch,
            "rows": self.rows,
            "metrics": self.metrics,
            "baselines": self.baselines,
        }


def row_counts(run: Run) -> dict[str, int]:
    first = run._members[0]
    counts = len(first.train_rows), len(first.validation_rows), len(run._data.rows["test"])
    return dict(zip(run._data.rows, counts, strict=True))


def conclude(run: Run, calibrate: bool) -> Result:
    """Puts the best epoch back, and scores it."""
    restore_best(run)
    data, outputs = run._data, {}
    if run._validates():
        held_out, rows = outputs["validation"] = run._validation_outputs()
        if calibrate:
            data.target = calibrated(data.target, held_out, data.y[rows])
    if len(rows := data.rows["test"]):
        outputs["test"] = np.mean([member.outputs(rows) for member in run._members], axis=0), rows
    metrics = {split: run._score(*pair, [""]) for split, pair in outputs.items()}
    predictor = Predictor(run.models, data.encoder, data.target)
    return Result(predictor, metrics, run.history, run.best_epoch, row_counts(run), data, outputs)
