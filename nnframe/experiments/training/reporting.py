"""Gathers what a run's report shows."""

from pathlib import PurePath
from typing import Any

import numpy as np

from nnframe.backends.cpu import random_stream
from nnframe.config import yaml_text
from nnframe.datasets.data import Data
from nnframe.datasets.targets import Classes, Values
from nnframe.experiments.training.result import Result
from nnframe.experiments.training.run import Run
from nnframe.model import MLP
from nnframe.model.mlp import outline
from nnframe.reports.run_page import Importance, Predictions, RunReport
from nnframe.text import count, some

# The budget for importances counts passes of a row, and not seconds, so that a run is repeatable.
SHARE = 0.1  # Of those made in training, each of which costs about three times as much.
FREE_PRODUCTS = 5e8  # Multiplications that even the shortest run can spare.
REPEATS = 10
MIN_ROWS, MAX_ROWS = 30, 5000
MAX_VALUES = 4_000_000


def run_report(
    run: Run, settings: dict[str, Any], record: dict[str, Any], result: Result | None
) -> RunReport:
    """`record` is what result.json will hold. A run that failed has no `result`."""
    data, model = run.data, run.model
    training = (
        f"{type(model.learning_rule).__name__} minimizes {type(model.cost).__name__}, "
        f"in batches of {settings['batch_size']:,}."
    )
    if len(run.models) > 1:
        training += f" {len(run.models)} such models are averaged; each validates on other rows."
    return RunReport(
        title(settings["dataset"]),
        _task(data),
        data.target.headline,
        {"best_epoch": run.best_epoch} | record,
        run.history,
        yaml_text.dump(settings),
        outline(model.root),
        training,
        data.columns,
        _predictions(result) if result else None,
        _importance(run, result.evaluation.models) if result else None,
        len(run.models),
    )


def title(dataset: dict[str, Any]) -> str:
    """What is predicted from what, as far as a dataset's settings tell."""
    files = (dataset.get(name) for name in ("path", "images", "x"))
    file = next((f for f in files if isinstance(f, str) and not f.startswith("<")), None)
    source = PurePath(file).name if file else dataset["type"].rpartition(":")[2]
    if (target := dataset.get("target")) is None:
        return f"Learning from {source}"
    targets = target if isinstance(target, list) else [target]
    names = [name if isinstance(name, str) else f"column {name}" for name in targets]
    return f"Predicting {some(names)} from {source}" if file else f"Predicting {some(names)}"


def _task(data: Data) -> str:
    width = data.target.width()
    if isinstance(data.target, Classes):
        return f"Classification into {width:,} classes"
    if isinstance(data.target, Values):
        return f"Regression on {width:,} targets" if width > 1 else "Regression"
    return count(width, "yes-or-no answer")


def _predictions(result: Result) -> Predictions | None:
    split = "test" if "test" in result.evaluation.outputs else "validation"
    if split not in result.evaluation.outputs:
        return None
    outputs, rows = result.evaluation.outputs[split]
    target, y = result.evaluation.data.target, result.evaluation.data.y[rows]
    if isinstance(target, Classes):
        labels = list(map(str, target.labels))
        return Predictions(split, y[y >= 0], target.indices(outputs)[y >= 0], labels)
    if isinstance(target, Values):
        actual, predicted = (target.decode(v).reshape(-1, target.width()) for v in (y, outputs))
        return Predictions(split, actual, predicted, names=target.names)
    return None


def _importance(run: Run, models: list[MLP]) -> Importance | None:
    """Permutation importance (Breiman, 2001). All inputs of a table's column move together."""
    data = run.data
    if not (slices := getattr(data.encoder, "slices", None)):
        return None
    split, rows = "test", data.rows["test"]
    if not len(rows):  # The other members have trained on these rows.
        split, rows, models = "validation", run.plan.members[0].held_out, models[:1]
    if len(rows) < 2:
        return None
    metric = "log_loss" if isinstance(data.target, Classes) else "rmse"
    affordable = min(_budget(run) // (len(slices) + 1), MAX_ROWS * len(models))
    if affordable < MIN_ROWS:
        return Importance({}, metric, split, 0)
    models = models[: affordable // MIN_ROWS]
    width = max(data.x.shape[1], data.target.width())
    size = min(affordable // len(models), REPEATS * len(rows), MAX_VALUES // width + 2)

    rng = random_stream(run.model.backend.rng_seed, "importance")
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
    trained = run.epoch * sum(len(fold.train) for fold in run.plan.members)
    parameters = sum(parameter.size for parameter in run.model.parameters())
    return int(SHARE * trained + FREE_PRODUCTS / max(parameters, 10_000))
