"""Permutation importance (Breiman, 2001), by the columns of the original table."""

import numpy as np

from nnframe.datasets.targets import Classes
from nnframe.experiments.training.run import Run
from nnframe.reports.run_page import Importance

# The budget counts passes of one row through one model, not seconds, so that a run is repeatable.
SHARE = 0.1  # Of those made in training, each of which costs about three times as much.
FREE_PRODUCTS = 5e8  # Multiplications that even the shortest run can spare.
REPEATS = 10
MIN_ROWS, MAX_ROWS = 30, 5000
MAX_VALUES = 4_000_000


def permutation_importance(run: Run) -> Importance | None:
    """Shuffles all the inputs that come from one column together. None unless it is a table."""
    data, models = run._data, run.models
    if not (slices := getattr(data.encoder, "slices", None)):
        return None
    split, rows = "test", data.rows["test"]
    if not len(rows):  # The other members have trained on these rows.
        split, rows, models = "validation", run._members[0].validation_rows, models[:1]
    if len(rows) < 2:
        return None
    metric = "log_loss" if isinstance(data.target, Classes) else "rmse"
    affordable = min(_budget(run) // (len(slices) + 1), MAX_ROWS * len(models))
    if affordable < MIN_ROWS:
        return Importance({}, metric, split, 0)
    models = models[: affordable // MIN_ROWS]
    width = max(data.x.shape[1], data.target.width())
    size = min(affordable // len(models), REPEATS * len(rows), MAX_VALUES // width + 2)

    rng = run.model.backend._generator("importance")
    sample = np.resize(rng.permutation(rows), size)  # Few rows are each shuffled several times.
    x, y, order = data.inputs(sample), data.y[sample], rng.permutation(size)

    def score() -> float:
        outputs = sum(model.predict(x) for model in models) / len(models)
        return data.target.score(np.asarray(outputs), y, data.weights_of(sample), metric)[metric]

    intact, rises = score(), {}
    for column, part in slices.items():
        original = x[:, part].copy()
        x[:, part] = original[order]
        rises[column] = score() - intact
        x[:, part] = original
    return Importance(rises, metric, split, min(size, len(rows)))


def _budget(run: Run) -> int:
    trained = run.epoch * sum(len(member.train_rows) for member in run._members)
    parameters = sum(parameter.size for parameter in run.model.parameters())
    return int(SHARE * trained + FREE_PRODUCTS / max(parameters, 10_000))
