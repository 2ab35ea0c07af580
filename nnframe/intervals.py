"""Conformal intervals around predicted values, from a model's errors on held-out rows.

Each error is divided by a guess of its size (Papadopoulos, Gammerman and Vovk, 2008), so that an
interval is wide where the model errs most. The guess is a ridge regression of the errors' logarithm
on the prediction and the inputs. Each held-out row's is made with that row left out.
"""

import math
import numbers
from dataclasses import dataclass

import numpy as np

from nnframe.datasets.targets import Target, Values
from nnframe.errors import NNFrameError

MAX_RAMPS = 256  # The guess sees about this many ramps of the inputs.
INPUT_RAMPS, PREDICTION_RAMPS = 4, 8
PREDICTION_GAIN = 3.0  # The prediction tells most, so the ridge holds it back least.
RIDGES = 10.0 ** np.arange(0, 5, 0.5)
FLOOR = 0.1  # This share of the mean error is added to each, so that none has a huge logarithm.
POWERS = 1.0, 0.75, 0.5, 0.25  # The guess gets the first of these that narrows the intervals.
LEVEL, NARROWER = 0.9, 0.99  # That is judged at this level, against this share of a constant width.
MAX_TARGETS = 32
MIN_ROWS = 50  # With fewer, all intervals have one width.


@dataclass
class Intervals:
    """What one target's intervals need. A model file holds each field as a tensor.

        size = exp(slopes @ clip((cell - start) / width, 0, 1)), with a term for each ramp
        interval = prediction ± size * the first of the scores whose level is high enough

    Attributes:
        inputs: The input that each ramp reads, or -1 for the prediction.
        scores: The held-out errors, each over its size, from the least up.
        levels: The share of new rows whose score is at most each of those.
    """

    inputs: np.ndarray
    starts: np.ndarray
    widths: np.ndarray
    slopes: np.ndarray
    scores: np.ndarray
    levels: np.ndarray

    def __post_init__(self) -> None:
        ramps = {each.shape for each in (self.inputs, self.starts, self.widths, self.slopes)}
        if len(ramps) > 1 or self.scores.shape != self.levels.shape or not len(self.scores):
            raise NNFrameError("the tensors of its intervals do not match.")

    @classmethod
    def fit(
        cls,
        cells: np.ndarray,
        inputs: np.ndarray,
        predicted: np.ndarray,
        errors: np.ndarray,
        weights: np.ndarray,
    ) -> "Intervals":
        """`cells` holds the held-out rows' `inputs`, which are at most MAX_RAMPS columns of x."""
        errors, cells = abs(errors), np.column_stack([cells, predicted])
        steps = min(MAX_RAMPS // max(len(inputs), 1), INPUT_RAMPS)
        columns, starts, widths = _ramps(cells, [steps] * len(inputs) + [PREDICTION_RAMPS])
        read = np.append(inputs, -1)[columns]
        slopes, guesses = np.zeros(len(columns)), np.zeros(len(errors))
        if len(errors) >= MIN_ROWS and errors.any() and len(columns):
            gains = np.where(read < 0, PREDICTION_GAIN, 1)
            ramps = _rise(cells[:, columns], starts, widths) * gains
            slopes, guesses = _ridge(ramps, np.log(errors + FLOOR * errors.mean()))
            slopes *= gains

        def with_power(power: float) -> "tuple[Intervals, float]":
            sizes = np.exp(power * guesses)
            scores, levels = _levels(errors / sizes, weights)
            own = cls(read, starts, widths, power * slopes, scores, levels)
            return own, own.score_at(min(LEVEL, levels[-1])) * np.average(sizes, weights=weights)

        constant, limit = with_power(0)
        narrower = (own for own, width in map(with_power, POWERS) if width < NARROWER * limit)
        return next(narrower, constant)

    def half_widths(self, x: np.ndarray, predicted: np.ndarray, level: float) -> np.ndarray:
        cells = np.repeat(predicted[:, None], len(self.inputs), axis=1)
        if (read := self.inputs >= 0).any():
            cells[:, read] = x[:, self.inputs[read]]
        sizes = np.exp((_rise(cells, self.starts, self.widths) * self.slopes).sum(axis=1))
        return self.score_at(level) * sizes

    def score_at(self, level: float) -> float:
        if level > self.levels[-1]:
            raise NNFrameError(
                f"The model's {len(self.scores):,} held-out errors allow a level of at most "
                f"{math.floor(self.levels[-1] * 1e4) / 1e4}, got {level}. Ask for less."
            )
        return float(self.scores[np.searchsorted(self.levels, level)])


def value_targets(target: Target) -> list[tuple[str, Values, int]]:
    """Each value that a model predicts: its output's name and target, and its place in that."""
    parts = target.named_parts().items()
    return [(n, p, i) for n, p in parts if isinstance(p, Values) for i in range(p.width())]


def unscaled(target: Values, outputs: np.ndarray) -> np.ndarray:
    """Errors are kept in these units, which a refit does not change. They may be logarithms."""
    return outputs * np.array(target.scale) + np.array(target.mean)


def check_level(intervals: list[Intervals], target: Target, level: float) -> None:
    """Says why a model cannot give intervals of this level, if it cannot."""
    if not (values := value_targets(target)):
        raise NNFrameError("Intervals are for values, and this model predicts none.")
    if not isinstance(level, numbers.Real) or not 0 < level < 1:
        raise NNFrameError(f"An interval's level must be in (0, 1), such as 0.9, got {level!r}.")
    if len(values) > MAX_TARGETS:
        raise NNFrameError(f"Intervals are for at most {MAX_TARGETS} values, got {len(values):,}.")
    if not intervals:
        raise NNFrameError(
            "This model lacks the held-out errors that intervals need. Since this release, Train "
            "keeps them if it has validation rows, and targets for whole rows rather than steps. "
            "Train the model again."
        )
    for each in intervals:
        each.score_at(level)


def bounds_of(
    intervals: list[Intervals], target: Target, x: np.ndarray, outputs: np.ndarray, level: float
) -> dict[str, np.ndarray]:
    """For each output of values, its predictions with a last axis for the lower and upper bound."""
    pieces, bounds, each = target.split(outputs), {}, iter(intervals)
    for name, part in target.named_parts().items():
        if isinstance(part, Values):
            columns = unscaled(part, own := pieces[name]).T
            halves = [next(each).half_widths(x, column, level) for column in columns]
            margin = np.column_stack(halves) / part.scale
            bounds[name] = np.stack([part.decode(own - margin), part.decode(own + margin)], axis=-1)
    return bounds


def _levels(scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A new row counts as one more, so with equal weights the k-th of n has k / (n + 1)."""
    order, weights = np.argsort(scores, kind="stable"), weights / weights.max()
    new_row = np.average(weights, weights=weights)
    return scores[order], weights[order].cumsum() / (weights.sum() + new_row)


def _ramps(cells: np.ndarray, counts: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each ramp's column, start and width. A column's ramps run from one quantile to the next."""
    ordered, last = np.sort(cells, axis=0), len(cells) - 1
    edges = [np.unique(ordered[np.arange(n + 1) * last // n, i]) for i, n in enumerate(counts)]
    columns = np.repeat(np.arange(len(edges)), [len(own) - 1 for own in edges])
    return columns, np.hstack([own[:-1] for own in edges]), np.hstack(list(map(np.diff, edges)))


def _rise(cells: np.ndarray, starts: np.ndarray, widths: np.ndarray) -> np.ndarray:
    return ((cells - starts) / widths).clip(0, 1)


def _ridge(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slopes whose leave-one-out error is least, and x @ slopes with each row left out."""
    centre, y = x.mean(axis=0), y - y.mean()
    x = x - centre
    eigenvalues, basis = np.linalg.eigh(x.T @ x)
    x = x @ basis
    inverses = 1 / (eigenvalues[:, None] + RIDGES)
    slopes = (x.T @ y)[:, None] * inverses
    leverages = 1 / len(y) + x**2 @ inverses
    misses = (y[:, None] - x @ slopes) / (1 - leverages)
    best = (misses**2).sum(axis=0).argmin()
    slopes = basis @ slopes[:, best]
    return slopes, y - misses[:, best] + centre @ slopes
