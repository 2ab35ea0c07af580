"""What a model has to beat: a constant, a linear model, and in a series the last value."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.splits import Fold
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.targets import Classes, LogValues, Scores, Tokens, Values, has_target
from nnframe.layers.ridge import MAX_INPUTS, fit_line, unsquash
from nnframe.metrics import accuracy

MAX_VALUES = 4_000_000  # The linear model is fitted on as many rows as hold this many inputs.
RIDGE = 1e-3

Predict = Callable[[np.ndarray], np.ndarray]  # From row numbers to outputs.


def baselines(data: Data, folds: list[Fold]) -> dict[str, Scores]:
    """The score of each baseline that suits the task, on the folds' held-out rows together."""
    if folds and isinstance(data.target, Tokens):
        return {"constant": _unigram(data, folds[0])}
    classes = isinstance(data.target, Classes) and data.y.ndim == 1
    if not folds or not (classes or (isinstance(data.target, Values) and data.y.ndim == 2)):
        return {}
    rows = np.concatenate([fold.held_out for fold in folds])
    plain = replace(data.target, temperature=1.0) if classes else data.target  # type: ignore[call-arg]
    outputs = np.empty((len(rows), plain.width()), np.float32 if classes else float)
    piece = MAX_VALUES // max(_flat_inputs(data, rows[:1]).size, plain.width()) + 1
    scores = {}
    for name, fit in ("constant", _constant), ("linear", _linear):
        filled = 0
        for train, held_out in folds:
            predict = fit(data, train)
            for part in np.split(held_out, range(piece, len(held_out), piece)):
                outputs[filled : filled + len(part)] = predict(part)
                filled += len(part)
        scores[name] = plain.score(outputs, data.y[rows], data.weights_of(rows))
    if (earlier := _earlier_rows(data, rows)) is not None:
        last = data.y[earlier]
        y, weights = data.y[rows], data.weights_of(rows)
        if classes:  # A label has no probability to score or to cut off.
            counts = weights is None or weights.any()
            scores["last_value"] = {"accuracy": accuracy(y, last, weights) if counts else np.nan}
        else:
            scores["last_value"] = plain.score(last, y, weights)
    return scores


def _earlier_rows(data: Data, rows: np.ndarray) -> np.ndarray | None:
    """Under a time split: for each row, the latest earlier one with a target, beyond the gap."""
    times = data.splitter.times
    if times is None or rows.max() >= len(times):  # The rows of a test file have no times.
        return None
    order = np.argsort(times, kind="stable")
    order = order[has_target(data.y[order])]
    return order[np.maximum(np.searchsorted(times[order], times[rows]) - 1 - data.splitter.gap, 0)]


def _unigram(data: Data, fold: Fold) -> Scores:
    """Gives each token its share of the training text, with one added to every count."""
    counts = np.bincount(data.y[fold.train].ravel(), minlength=data.target.width()) + 1
    y = data.y[fold.held_out]
    return {
        "accuracy": float(np.mean(y == counts.argmax())),
        "log_loss": float(-np.log(counts / counts.sum())[y].mean()),
    }


def _flat_inputs(data: Data, rows: np.ndarray) -> np.ndarray:
    x = data.inputs(rows)
    if isinstance(data.encoder, TableEncoder):
        for text in data.encoder.texts():
            text.make_dense(x[:, data.encoder.slices[text.column]])
    arrays = [x[name] for name in x.dtype.names] if x.dtype.names else [x]
    return np.hstack([array.reshape(len(x), -1) for array in arrays])


def _constant(data: Data, train: np.ndarray) -> Predict:
    """The log of each class's share, or the mean."""
    y, weights = data.y[train], data.weights_of(train)
    if isinstance(data.target, Classes):
        totals = np.bincount(y, weights, data.target.width())
        constant = np.log(totals / totals.sum() + 1e-9 / len(y))
    elif isinstance(target := data.target, LogValues):  # The logarithms' mean is a lower one.
        constant = target.encode(np.atleast_1d(np.average(target.decode(y), 0, weights)))
    else:
        constant = np.average(y, axis=0, weights=weights)
    return lambda rows: constant


def _linear(data: Data, train: np.ndarray) -> Predict:
    """Ridge regression, or for classes linear discriminant analysis."""
    width = _flat_inputs(data, train[:1]).size
    stride = -(-width // MAX_INPUTS)

    def inputs(rows: np.ndarray) -> np.ndarray:
        return _flat_inputs(data, rows)[:, ::stride]

    train = data.informative(train)
    sample = np.sort(train[:: -(-len(train) * width // MAX_VALUES)])
    x, y, weights = inputs(sample), data.y[sample], data.weights_of(sample)
    if not isinstance(data.target, Classes):
        numbers = data.encoder.scaled_inputs() if isinstance(data.encoder, TableEncoder) else []
        squashed = np.isin(range(0, width, stride), numbers)
        line, _ = fit_line(unsquash(x.astype(float), squashed), y, squashed, weights)
        return lambda rows: line(unsquash(inputs(rows).astype(float), squashed))
    dtype = np.promote_types(x.dtype, np.float32)
    shares = np.ones(len(x)) if weights is None else weights.astype(float)
    shares /= shares.sum()
    # With each row times the root of its share, x.T @ x is the weighted covariance.
    roots = np.sqrt(shares).astype(dtype)[:, None]
    centre = np.einsum("i,ij->j", shares, x).astype(dtype)
    x = (x - centre) * roots
    spread = np.sqrt(np.einsum("ij,ij->j", x, x))
    spread[spread < 1e-12] = np.inf
    x /= spread
    slopes, offsets = _discriminant(x, y, roots, _constant(data, train)(sample))
    slopes = (slopes / spread[:, None]).astype(dtype)
    return lambda rows: (inputs(rows) - centre) @ slopes + offsets


def _discriminant(
    x: np.ndarray, y: np.ndarray, roots: np.ndarray, log_priors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Takes the classes as normal distributions with one covariance."""
    means = np.zeros((len(log_priors), x.shape[1]), x.dtype)
    for label in np.unique(y):
        own = roots[y == label, 0]
        means[label] = own @ x[y == label] / (own @ own or 1)
    slopes = _solve(x - means[y] * roots, means.T)
    return slopes, log_priors - (means.T * slopes).sum(axis=0) / 2


def _solve(x: np.ndarray, right: np.ndarray) -> np.ndarray:
    ridge = RIDGE + x.shape[1] / len(x) / 10  # More where there are few rows for each input.
    return np.linalg.solve(x.T @ x + ridge * np.eye(x.shape[1]), right)
