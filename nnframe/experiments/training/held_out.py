"""One target's predictions for the rows of a split, and each row's error."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.targets import Classes, Flags, RawOutputs, Values, dotted_name
from nnframe.experiments.training.result import Evaluation
from nnframe.text import percent, score

MAX_TARGETS = 6  # A report goes into detail for this many.
Z = 1.959964  # A normal value lies within this many standard deviations in 95% of cases.


@dataclass
class HeldOut:
    """`data` has this target alone. `name` starts the keys of its metrics."""

    name: str
    split: str
    data: Data
    outputs: np.ndarray
    rows: np.ndarray

    def __post_init__(self) -> None:
        self.target, self.y = self.data.target, self.data.y[self.rows]
        self.metric = self.target.headline
        self.is_single = math.prod(self.y.shape[1:]) == 1  # A row has one answer.

    def titled(self, title: str) -> str:
        return f"{title}: {self.name}" if self.name else title

    @cached_property
    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean squared error or share of wrong answers, and how much the row counts."""
        target, y, outputs = self.target, self.y, self.outputs
        if isinstance(target, Values):
            truth = target.decode(y)
            errors, known = (target.decode(outputs) - truth) ** 2, ~np.isnan(truth)
        elif isinstance(target, Classes):
            errors, known = target.indices(outputs) != y, y >= 0
        elif isinstance(target, Flags):
            errors, known = target.decode(outputs) != (y > 0.5), ~np.isnan(y)
        else:  # A text's outputs are each row's scores, and the first is its accuracy.
            errors, known = 1 - outputs[:, 0], np.ones(len(y), bool)
        sums = np.where(known, errors, 0).reshape(len(y), -1).sum(axis=1)
        counts = known.reshape(len(y), -1).sum(axis=1)
        weights = self.data.weights_of(self.rows)
        return sums / np.maximum(counts, 1), counts * (1.0 if weights is None else weights)

    def shown(self, error: float) -> str:
        """A mean of `errors` as the accuracy or the RMSE."""
        return score("rmse", error**0.5) if self.metric == "rmse" else percent(1 - error)

    def interval(self) -> tuple[float, float] | None:
        """For the accuracy (Wilson, 1927) or the RMSE, at 95%, if the rows are independent."""
        errors, weights = self.errors
        if not self.is_single or np.count_nonzero(weights) < 2:
            return None
        shares = weights / weights.sum()
        mean, size = float(shares @ errors), 1 / float(shares @ shares)
        if self.metric == "rmse":
            # The mean of squares is skewed, so the normal interval is that of its logarithm.
            spread = Z * float(np.linalg.norm(shares * (errors - mean))) / (mean or 1)
            return (mean * math.exp(-spread)) ** 0.5, (mean * math.exp(spread)) ** 0.5
        middle = (1 - mean + Z**2 / 2 / size) / (1 + Z**2 / size)
        half = Z * (abs(mean * (1 - mean)) / size + (Z / 2 / size) ** 2) ** 0.5 / (1 + Z**2 / size)
        return max(min(middle - half, 1 - mean), 0), min(max(middle + half, 1 - mean), 1)


def held_out(evaluation: Evaluation, split: str) -> list[HeldOut]:
    """One for each output that predicts something, or for each of its values that has a name."""
    if split not in evaluation.outputs:
        return []
    data, (outputs, rows), found = evaluation.data, evaluation.outputs[split], []
    pieces = data.target.split(outputs)
    for name, part in data.parts().items():
        target = part.target
        if isinstance(target, Values) and f"{target.names[0]}.rmse" in target.metrics():
            for i, column in enumerate(target.names):
                values = None if part.values is None else part.values[..., i : i + 1]
                own = replace(
                    part, y=part.y[..., i : i + 1], target=target.column(i), values=values
                )
                piece = pieces[name][..., i : i + 1]
                found.append(HeldOut(dotted_name(name, column), split, own, piece, rows))
        elif not isinstance(target, RawOutputs):
            found.append(HeldOut(name, split, part, pieces[name], rows))
    return found
