"""Scores of predictions. Each takes the truth first, and agrees with scikit-learn's."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nnframe.component import Component, internal
from nnframe.errors import NNFrameError

__all__ = [
    "accuracy",
    "average_precision",
    "balanced_accuracy",
    "f1",
    "log_loss",
    "mae",
    "precision",
    "r2",
    "recall",
    "rmse",
    "roc_auc",
]

Weights = np.ndarray | Sequence[float] | None

OF_POSITIVE = ("f1", "precision", "recall", "average_precision")  # These speak of one class.
HIGHER_IS_BETTER = {"accuracy", "balanced_accuracy", "roc_auc", "r2", *OF_POSITIVE}


@dataclass
class Metric(Component, abstract=True):
    """A score of your own. A subclass defines `__call__` and `higher_is_better`.

    Results, `monitor` and sweeps know a class such as `TopThree` as `top_three`.

    Attributes:
        output: Of a `Graph` whose targets have names, the output to score, which then goes before
            the name, as in `digit.top_three`. Without it, the truth and the predictions are dicts.
    """

    _: KW_ONLY
    output: str | None = None

    higher_is_better: ClassVar[bool]

    def __call__(self, truth: Any, predicted: Any, weights: np.ndarray) -> float:
        """Scores all the rows of a split at once.

        Args:
            truth: Class indices, without padding, or values in their own units.
            predicted: The classes' probabilities, or values in their own units. Outputs that are
                neither, such as the parameters of a mixture, come as they are.
            weights: One for each row.
        """
        raise NNFrameError(f"{type(self).__name__} must define __call__.")

    @property
    @internal
    def key(self) -> str:
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", type(self).__name__)
        return f"{self.output}.{name.lower()}" if self.output else name.lower()


def higher_is_better(name: str, own: Sequence[Metric] = ()) -> bool:
    """For a metric's name, which may start with that of a graph's output."""
    directions = {metric.key: metric.higher_is_better for metric in own}
    return directions.get(name, name.rpartition(".")[2] in HIGHER_IS_BETTER)


def accuracy(labels: ArrayLike, predicted: ArrayLike, weights: Weights = None) -> float:
    """The share of rows that are right."""
    labels, predicted = _columns(labels, predicted)
    return float(np.average((labels == predicted).mean(axis=1), weights=weights))


def balanced_accuracy(labels: ArrayLike, predicted: ArrayLike, weights: Weights = None) -> float:
    """The mean recall of the classes that occur."""
    _, hits, actual, _ = _class_counts(labels, predicted, weights)
    return float(np.mean(hits[actual > 0] / actual[actual > 0]))


def f1(labels: ArrayLike, predicted: ArrayLike, weights: Weights = None) -> float:
    """F1 of class 1 when the classes are 0 and 1; otherwise the mean over the classes."""
    classes, hits, actual, guessed = _class_counts(labels, predicted, weights)
    return _class_ratio(classes, 2 * hits, actual + guessed)


def precision(labels: ArrayLike, predicted: ArrayLike, weights: Weights = None) -> float:
    """The share of the rows given class 1 that have it; with other classes, the mean over all."""
    classes, hits, _, guessed = _class_counts(labels, predicted, weights)
    return _class_ratio(classes, hits, guessed)


def recall(labels: ArrayLike, predicted: ArrayLike, weights: Weights = None) -> float:
    """The share of the rows of class 1 that are found; with other classes, the mean over all."""
    classes, hits, actual, _ = _class_counts(labels, predicted, weights)
    return _class_ratio(classes, hits, actual)


def average_precision(labels: ArrayLike, scores: ArrayLike, weights: Weights = None) -> float:
    """The area under the precision-recall curve of class 1, which `scores` are for."""
    positive, scores = np.ravel(labels) == 1, _by_class(scores)[:, 1]
    positives, negatives = (each[::-1] for each in _by_score(positive, scores, weights))
    precisions = positives.cumsum() / np.maximum((positives + negatives).cumsum(), 1e-300)
    return float((precisions * positives).sum() / max(positives.sum(), 1e-300))


def roc_auc(labels: ArrayLike, scores: ArrayLike, weights: Weights = None) -> float:
    """The chance that a positive row outscores a negative one; NaN if either is absent.

    `scores` has a column per class, or is class 1's alone. With more than two classes the result is
    the mean of each that occurs against the rest.
    """
    labels, scores = np.ravel(labels), _by_class(scores)
    classes = [1] if scores.shape[1] == 2 else np.unique(labels)
    return float(np.mean([_area(labels == c, scores[:, c], weights) for c in classes]))


def log_loss(labels: ArrayLike, probabilities: ArrayLike, weights: Weights = None) -> float:
    """The mean of -log(the probability given to the true class)."""
    given = np.take_along_axis(_by_class(probabilities), np.reshape(labels, (-1, 1)), axis=1)[:, 0]
    return float(np.average(-np.log(np.maximum(given, np.finfo(float).eps)), weights=weights))


def rmse(values: ArrayLike, predicted: ArrayLike, weights: Weights = None) -> float:
    """The root mean squared error, averaged over the targets."""
    return float(np.sqrt(_mean(_errors(values, predicted) ** 2, weights)).mean())


def mae(values: ArrayLike, predicted: ArrayLike, weights: Weights = None) -> float:
    """The mean absolute error, averaged over the targets."""
    return float(_mean(np.abs(_errors(values, predicted)), weights).mean())


def r2(values: ArrayLike, predicted: ArrayLike, weights: Weights = None) -> float:
    """The share of the variance that is explained, averaged over the targets."""
    values, predicted = _columns(values, predicted)
    residual = _mean(_errors(values, predicted) ** 2, weights)
    total = _mean((values - _mean(values, weights)) ** 2, weights)
    return float(
        np.where(total > 0, 1 - residual / np.maximum(total, 1e-300), residual == 0).mean()
    )


def _columns(truth: ArrayLike, predicted: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    a, b = (np.reshape(each, (np.shape(each)[0], -1)) for each in (truth, predicted))
    if a.shape != b.shape:
        raise NNFrameError(f"The truth has shape {a.shape}, but the predictions {b.shape}.")
    return a, b


def _errors(values: ArrayLike, predicted: ArrayLike) -> np.ndarray:
    return np.subtract(*_columns(values, predicted), dtype=float)


def _mean(columns: np.ndarray, weights: Weights) -> np.ndarray:
    return np.average(columns.astype(float), axis=0, weights=weights)


def _by_class(scores: ArrayLike) -> np.ndarray:
    scores = np.asarray(scores, float)
    return np.column_stack([1 - scores, scores]) if scores.size == len(scores) else scores


def _class_counts(
    labels: ArrayLike, predicted: ArrayLike, weights: Weights
) -> tuple[np.ndarray, ...]:
    """The classes, with each one's true positives, actual rows and predicted rows."""
    both = _columns(labels, predicted)
    classes = np.union1d(*map(np.unique, both))
    actual, guessed = (np.searchsorted(classes, column.ravel()) for column in both)
    each = np.ones(len(actual)) if weights is None else np.asarray(weights)
    tallies = (actual, each * (actual == guessed)), (actual, each), (guessed, each)
    return classes, *(np.bincount(code, weight, len(classes)) for code, weight in tallies)


def _class_ratio(classes: np.ndarray, counts: np.ndarray, totals: np.ndarray) -> float:
    ratios = counts / np.maximum(totals, 1e-300)
    return float(ratios[classes == 1].sum() if set(classes) <= {0, 1} else ratios.mean())


def _by_score(positive: np.ndarray, scores: np.ndarray, weights: Weights) -> tuple[np.ndarray, ...]:
    """The weight of the positive and of the negative rows at each distinct score, lowest first."""
    each = 1.0 if weights is None else np.asarray(weights)
    rank = _ranks(scores)
    return np.bincount(rank, positive * each), np.bincount(rank, ~positive * each)


def _area(positive: np.ndarray, scores: np.ndarray, weights: Weights) -> float:
    positives, negatives = _by_score(positive, scores, weights)
    pairs = positives.sum() * negatives.sum()
    return (positives * (negatives.cumsum() - negatives / 2)).sum() / pairs if pairs else np.nan


def _ranks(scores: np.ndarray) -> np.ndarray:
    """The inverse that np.unique gives, in less memory."""
    order, rank = np.argsort(scores), np.zeros(len(scores), np.intp)
    rank[order[1:]] = (scores[order[1:]] != scores[order[:-1]]).cumsum()
    return rank
