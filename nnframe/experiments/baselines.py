"""What a model has to beat: a constant, and a linear model. Both are solved for directly."""

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.splits import Fold
from nnframe.datasets.targets import Classes, Scores, Values

MAX_VALUES = 4_000_000  # The linear model is fitted on as many rows as hold this many inputs.
MAX_INPUTS = 1000  # It sees at most this many, evenly spread.
RIDGE = 1e-3


def baselines(data: Data, folds: list[Fold]) -> dict[str, Scores]:
    """The score of each baseline that suits the task, on the folds' held-out rows together."""
    classes = isinstance(data.target, Classes) and data.y.ndim == 1
    if not folds or not (classes or (isinstance(data.target, Values) and data.y.ndim == 2)):
        return {}
    rows = np.concatenate([fold.held_out for fold in folds])
    outputs = zip(*(_outputs(data, *fold, classes) for fold in folds), strict=True)
    plain = Classes(list(range(data.target.width()))) if classes else data.target  # Uncalibrated.
    return {
        name: plain.score(np.concatenate(parts), data.y[rows], data.weights_of(rows))
        for name, parts in zip(["constant", "linear"], outputs, strict=True)
    }


def _outputs(
    data: Data, train: np.ndarray, rows: np.ndarray, classes: bool
) -> tuple[np.ndarray, np.ndarray]:
    """What the constant and the linear model give for `rows`, once fitted on `train`."""
    stride = -(-data.x[0].size // MAX_INPUTS)

    def inputs(rows: np.ndarray) -> np.ndarray:
        return data.inputs(rows).reshape(len(rows), -1)[:, ::stride]

    sample = np.sort(train[:: -(-len(train) * data.x[0].size // MAX_VALUES)])
    x = inputs(sample)
    centre = x.mean(axis=0, dtype=float).astype(np.promote_types(x.dtype, np.float32))
    x = x - centre
    spread = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
    spread[spread < 1e-12] = np.inf
    x /= spread
    if classes:
        constant = np.log(
            (np.bincount(data.y[train], minlength=data.target.width()) + 1e-9) / len(train)
        )
        slopes, offsets = _discriminant(x, data.y[sample], constant)
    else:
        constant = offsets = data.y[train].mean(axis=0)
        slopes = _solve(x, x.T @ (data.y[sample] - constant) / len(x))
    pieces = np.array_split(rows, -(-len(rows) * data.x[0].size // MAX_VALUES))
    slopes = (slopes / spread[:, None]).astype(x.dtype)
    linear = np.concatenate([(inputs(p) - centre) @ slopes for p in pieces if len(p)]) + offsets
    return np.broadcast_to(constant, linear.shape), linear


def _discriminant(x: np.ndarray, y: np.ndarray, log_priors: np.ndarray) -> tuple[np.ndarray, ...]:
    """Linear discriminant analysis: classes as normal distributions with one covariance."""
    means = np.zeros((len(log_priors), x.shape[1]), x.dtype)
    for label in np.unique(y):
        means[label] = x[y == label].mean(axis=0)
    slopes = _solve(x - means[y], means.T)
    return slopes, log_priors - (means.T * slopes).sum(axis=0) / 2


def _solve(x: np.ndarray, right: np.ndarray) -> np.ndarray:
    ridge = RIDGE + x.shape[1] / len(x) / 10  # More where there are few rows for each input.
    return np.linalg.solve(x.T @ x / len(x) + ridge * np.eye(x.shape[1]), right)
