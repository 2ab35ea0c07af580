"""Gathers what a run's report shows."""

from pathlib import PurePath
from typing import Any

from nnframe.config import yaml_text
from nnframe.datasets.data import Data
from nnframe.datasets.targets import Classes, Values
from nnframe.experiments.training.importance import permutation_importance
from nnframe.experiments.training.result import Result
from nnframe.experiments.training.run import Run
from nnframe.reports.run_page import Predictions, RunReport
from nnframe.text import count, some


def run_report(
    run: Run, settings: dict[str, Any], record: dict[str, Any], result: Result | None
) -> RunReport:
    """`record` is what result.json will hold. A run that failed has no `result`."""
    data, model = run._data, run.model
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
        model._outline(),
        training,
        data.columns,
        _predictions(result) if result else None,
        permutation_importance(run) if result else None,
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
    return f"Predicting {some(names)}" + f" from {source}" * bool(file)


def _task(data: Data) -> str:
    width = data.target.width()
    if isinstance(data.target, Classes):
        return f"Classification into {width:,} classes"
    if isinstance(data.target, Values):
        return "Regression" + f" on {width:,} targets" * (width > 1)
    return count(width, "yes-or-no answer")


def _predictions(result: Result) -> Predictions | None:
    split = "test" if "test" in result._outputs else "validation"
    if split not in result._outputs:
        return None
    outputs, rows = result._outputs[split]
    target, y = result._data.target, result._data.y[rows]
    if isinstance(target, Classes):
        labels = list(map(str, target.labels))
        return Predictions(split, y[y >= 0], target.indices(outputs)[y >= 0], labels)
    if isinstance(target, Values):
        actual, predicted = (target.decode(v).reshape(-1, target.width()) for v in (y, outputs))
        return Predictions(split, actual, predicted, names=target.names)
    return None
