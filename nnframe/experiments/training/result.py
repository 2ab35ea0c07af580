"""Scores a finished run, and holds what it came to."""

import dataclasses
from dataclasses import InitVar, dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnframe.backends.memory import by_blocks
from nnframe.datasets.data import Data, select_weights
from nnframe.datasets.splits import Fold, SplitPlan
from nnframe.datasets.targets import (
    Classes,
    Scores,
    Values,
    Weights,
    dotted_name,
    has_target,
    mean_score,
    with_parts,
)
from nnframe.experiments.training.baselines import baselines
from nnframe.experiments.training.evidence import fit_intervals, pick_background
from nnframe.experiments.training.run import Run
from nnframe.experiments.training.thresholds import Threshold, advice_on_classes, set_threshold
from nnframe.layers.base import copy_of
from nnframe.model.base import Model
from nnframe.predictor import Predictor

TEMPERATURES = 0.1, 10.0


class Evaluation(NamedTuple):
    """What the scores came from. `models` are those that were scored, before any refit."""

    data: Data
    plan: SplitPlan
    outputs: dict[str, tuple[np.ndarray, np.ndarray]]  # Each split has its outputs and their rows.
    models: list[Model]
    advice: list[str]  # It says where the answers may mislead, and what to set.


@dataclass
class Result:
    """What `Train.run` returns. Its models are copies, which later training does not change.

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
    source: InitVar[Evaluation]
    refit: bool = False

    def __post_init__(self, source: Evaluation) -> None:
        self.evaluation = source

    @cached_property
    def baselines(self) -> dict[str, Scores]:
        """How `constant`, `linear` and `last_value` score on the test rows, or else validation."""
        data, plan, *_ = self.evaluation
        folds, scores = plan.scored("test") or plan.scored("validation"), dict[str, Scores]()
        for name, part in _apart(data).items():
            known = has_target(part.y)
            own_folds = [Fold(*(rows[known[rows]] for rows in fold)) for fold in folds]
            own_folds = [fold for fold in own_folds if all(map(len, fold))]
            for kind, own in baselines(part, own_folds).items():
                scores.setdefault(kind, {}).update({dotted_name(name, m): own[m] for m in own})
        for own in scores.values():  # Pooled metrics are the mean of the targets' own.
            for metric in [metric for metric in data.target.metrics() if metric not in own]:
                if each := [own[key] for key in own if key.endswith(f".{metric}")]:
                    own[metric] = mean_score(each)
        return scores


def _apart(data: Data) -> dict[str, Data]:
    """The data of each output, or of each of several values if some rows lack one."""
    if not isinstance(target := data.target, Values) or has_target(data.y).all():
        return data.parts()
    return {
        name: dataclasses.replace(data, y=data.y[:, [i]], target=target.column(i), values=None)
        for i, name in enumerate(target.names)
    }


def row_counts(plan: SplitPlan) -> dict[str, int]:
    """Where an ensemble is scored out of fold, these are the first member's."""
    rows = plan.rows
    if plan.out_of_fold:
        rows = rows | dict(zip(["train", "validation"], plan.members[0], strict=True))
    return {split: len(own) for split, own in rows.items()}


def predictor_of(run: Run) -> Predictor:
    models = [copy_of(model, weights=True) for model in run.models]
    return Predictor(models, run.data.encoder, run.data.target)


def evaluate(run: Run, calibrate: bool, threshold: Threshold | None) -> Result:
    """Puts the best epoch back, and scores it."""
    run.restore_best()
    data, plan, outputs = run.data, run.plan, {}
    own = None
    if run.validates:
        own = run.validation_outputs()
        if calibrate:
            _calibrate(data, own.values, own.rows, select_weights(run.cost_weights, own.rows))
        if plan.out_of_fold:
            outputs["validation"] = own
    set_threshold(data, threshold, own)
    for split in "validation", "test":
        if split not in outputs and plan.scored(split):
            outputs[split] = run.mean_outputs(plan.rows[split])
    metrics = {split: run.score(scored, [""]) for split, scored in outputs.items()}
    predictor = predictor_of(run)
    predictor.intervals = fit_intervals(predictor, data, own) if own else []
    predictor.background = pick_background(predictor, data)
    held_out = own or outputs.get("test")
    advice = advice_on_classes(data, held_out, calibrate) if held_out else []
    scored = {split: each[:2] for split, each in outputs.items()}
    evaluation = Evaluation(data, plan, scored, predictor.models, advice)
    return Result(predictor, metrics, run.history, run.best_epoch, row_counts(plan), evaluation)


def _calibrate(data: Data, outputs: np.ndarray, rows: np.ndarray, weights: Weights) -> None:
    pieces, targets = data.target.split(outputs), {}
    for name, part in data.parts().items():
        if isinstance(part.target, Classes):
            targets[name] = _calibrated(part.target, pieces[name], part.y[rows], weights)
    data.target = with_parts(data.target, targets)


def _calibrated(
    target: Classes, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> Classes:
    """Fits the temperature that gives held-out outputs the least cost (Guo and others, 2017)."""
    y, outputs, weights = target.metric_inputs(y, outputs, weights)
    if not len(y) or (weights is not None and not weights.any()):
        return target
    logits = target.logits(outputs)
    # As Platt (1999) did, count one row as wrong: without errors the best temperature would be 0.
    smoothing = 1 / (len(y) + 2)
    true = logits[np.arange(len(y)), y].astype(float)
    wanted = np.average((1 - smoothing) * true + smoothing * logits.mean(1, float), weights=weights)

    def expected_logits(block: np.ndarray) -> np.ndarray:
        return (target.probabilities(block) * block).sum(axis=1)

    low, high = np.log(TEMPERATURES)
    for _ in range(16):  # The log loss is least where the expected logit equals the true class's.
        middle = (low + high) / 2
        target = dataclasses.replace(target, temperature=float(np.exp(middle)))
        expected = np.average(by_blocks(expected_logits, logits), weights=weights)
        low, high = (middle, high) if expected > wanted else (low, middle)
    return target
