"""Gives a predictor what its intervals and explanations need: held-out errors, and typical rows."""

import numpy as np

from nnframe import explanations, intervals
from nnframe.datasets.data import Data, spread
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.features import Code
from nnframe.datasets.table.text import FreeText
from nnframe.experiments.training.scoring import Outputs
from nnframe.intervals import Intervals, unscaled, value_targets
from nnframe.predictor import Predictor

MAX_ERRORS = 5000  # With this many, the coverage of 90% intervals varies by 0.4%.
MAX_CANDIDATES = 1000  # The background is picked from this many training rows.
MAX_VALUES = 2**20


def fit_intervals(predictor: Predictor, data: Data, held_out: Outputs) -> list[Intervals]:
    """One for each value that is predicted, or none if any of them cannot have one."""
    values, parts, fitted = value_targets(data.target), data.parts(), []
    if len(values) > intervals.MAX_TARGETS or any(parts[n].y.ndim != 2 for n, *_ in values):
        return []
    inputs = _inputs_to_read(predictor, data)
    weights = data.weights_of(held_out.rows)
    weights = np.ones(len(held_out.rows)) if weights is None else weights.astype(float)
    for name, target, column in values:
        y, outputs = parts[name].y[held_out.rows], data.target.split(held_out.values)[name]
        predicted = unscaled(target, outputs)[:, column]
        errors = unscaled(target, y)[:, column] - predicted
        if not len(used := np.flatnonzero(np.isfinite(errors) & (weights > 0))):
            return []
        used = spread(used, MAX_ERRORS)
        cells = _cells(data, held_out.rows[used], inputs)
        fitted.append(Intervals.fit(cells, inputs, predicted[used], errors[used], weights[used]))
    return fitted


def _inputs_to_read(predictor: Predictor, data: Data) -> np.ndarray:
    """Some of the inputs that are quantities. Codes, n-grams, pixels and steps are not read."""
    if isinstance(encoder := data.encoder, TableEncoder):
        plain = [f.column for f in encoder.features if not isinstance(f, Code | FreeText)]
        inputs = np.r_[:0, *(encoder.slices[column] for column in plain)]
        return spread(inputs, intervals.MAX_RAMPS) if plain else inputs
    ids = data.x.dtype.kind in "iu" and predictor.models[0].root.takes_ids
    if ids or data.x.dtype.names or data.x.ndim != 2:
        return np.arange(0)
    return spread(np.arange(data.x.shape[1]), intervals.MAX_RAMPS)


def _cells(data: Data, rows: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    if not len(inputs):
        return np.empty((len(rows), 0))
    pieces = np.array_split(rows, len(rows) * data.x.shape[1] // MAX_VALUES + 1)
    return np.concatenate([data.inputs(piece)[:, inputs] for piece in pieces])


def pick_background(predictor: Predictor, data: Data) -> np.ndarray | None:
    """Typical training rows, as inputs, if the model can be explained."""
    if explanations.why_not_explained(data.encoder, data.target):
        return None
    rows, size = data.rows["train"], max(data.x.shape[1], data.target.width())
    if (weights := data.weights_of(rows)) is not None:
        rows = rows[weights > 0]
    count = min(MAX_VALUES // size + explanations.BACKGROUND_ROWS, MAX_CANDIDATES)
    rows = spread(rows, count)
    x = data.inputs(rows)
    answers = explanations.answers_of(data.target, predictor.raw_outputs(x))
    cells = x[:, _inputs_to_read(predictor, data)]
    return x[explanations.typical_rows(cells, answers, data.weights_of(rows))]
