"""Says when a run does no better than a baseline, and what the likely cause is."""

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.targets import Classes, LogValues, dotted_name
from nnframe.experiments.training.result import Result
from nnframe.text import metric_name, number

# A loss of more than so many times a baseline's falls short. Nearer than 2%, it may be chance.
MARGINS = {"constant": 0.995, "linear": 1.02, "last_value": 1.02}


def shortfalls(result: Result) -> list[str]:
    """A message for each output that falls short. It names the best baseline."""
    split, messages = "test" if "test" in result.metrics else "validation", []
    for name, part in result.evaluation.data.parts().items():
        metric = "log_loss" if isinstance(part.target, Classes) else "rmse"
        key, scores = dotted_name(name, metric), result.metrics.get(split, {})
        losses = {kind: own[key] for kind, own in result.baselines.items() if key in own}
        if better := [kind for kind in losses if scores[key] > MARGINS[kind] * losses[kind] > 0]:
            kind = min(better, key=losses.__getitem__)
            messages.append(
                f"The model does no better than the {kind.replace('_', '-')} baseline: its {split} "
                f"{metric_name(key)} is {number(scores[key])}, against {number(losses[kind])}. "
                + _cause(result, part, kind, split)
            )
    return messages


def _cause(result: Result, data: Data, baseline: str, split: str) -> str:
    y, train = data.y[data.rows[split]], data.y[data.rows["train"]]
    outside = (y < np.nanmin(train)) | (y > np.nanmax(train))
    if data.class_weights is not None:
        return "class_weights gives up some of that for the rare classes: judge by their scores."
    if isinstance(data.target, LogValues) and baseline == "constant":
        return "target_transform=log aims at the median, and not at the mean: judge by the MAE."
    if baseline == "last_value":
        return "The target stays near its last value. Add that as a column, or predict the change."
    if not isinstance(data.target, Classes) and outside.mean() > 0.1:
        return (
            "The target leaves the range of the training rows, which most layers cannot follow. "
            "Predict its change, or give the model a Ridge as the shortcut of a Residual."
        )
    if result.best_epoch == len(result.history) and result.rows["validation"]:
        return "The last epoch was the best, so raise epochs or the learning rate."
    if baseline == "linear":
        return "The relation may be nearly linear, or the rows too few. Try a smaller model."
    if data.splitter.times is not None:
        return "The inputs may say little about the target, or the later rows follow other rules."
    return "The inputs may say little about the target. Check the target, or add inputs."
