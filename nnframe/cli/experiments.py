"""nnframe run, fit, check, resume and schema."""

import json
import os
import shlex
import textwrap
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from nnframe.cli.terminal import score_table
from nnframe.component import field_types
from nnframe.config.document import Document
from nnframe.datasets import Table
from nnframe.datasets.targets import positive_notes
from nnframe.errors import NNFrameError, SettingError
from nnframe.experiments import Experiment, GradientChecker, Train
from nnframe.experiments.ranks import current_ranks
from nnframe.experiments.records import has_trials_to_run
from nnframe.experiments.released import changed_kinds, is_released_table
from nnframe.experiments.sweep.result import SweepResult
from nnframe.experiments.training.result import Result
from nnframe.experiments.training.shortfalls import shortfalls
from nnframe.gradcheck.report import Report
from nnframe.storage.run_directory import CONFIG, WINNER, RunDirectory

RUNS = Path("runs")
RANKED = 20  # The terminal shows this many of a sweep's points.


def run(arguments: Namespace) -> int:
    document = Document.read(arguments.file)
    if arguments.file.name == CONFIG and is_released_table(saved := document.data.get("dataset")):
        with suppress(NNFrameError):  # The run reports it, unless an override mends it.
            table = document.component(saved, Table, ("dataset",))
            kinds = changed_kinds(table, arguments.file.parent)
            document.data["dataset"]["columns"] = kinds | table.columns
    return _run(document, arguments)


def fit(arguments: Namespace) -> int:
    path, target = str(arguments.file), arguments.target
    if arguments.preset:
        arguments.overrides.insert(0, f"preset={arguments.preset}")
    if os.path.isdir(path) and not (target and any(Path(path).rglob("*.parquet"))):
        if target is not None:
            raise NNFrameError(f"{path} is a folder. For photos, leave --target out.")
        return _run(Document({"dataset": {"type": "Images", "path": path}}), arguments)
    if target is None:
        found = "is no folder of photos" if os.path.exists(path) else "does not exist"
        raise NNFrameError(f"{path} {found}. For a table, give --target COLUMN.")
    names = [int(name) if name.isdecimal() else name for name in target]
    dataset = {"type": "Table", "path": path, "target": names if names[1:] else names[0]}
    return _run(Document({"dataset": dataset}), arguments)


def check(arguments: Namespace) -> int:
    document = Document.read(arguments.file)
    document.override(arguments.overrides)
    if document.data.get("type", "Train") == "Train":
        # A file for training may carry the checker's own fields as overrides, such as method=full.
        own = field_types(GradientChecker).keys() - field_types(Train).keys()
        options = {name: document.data.pop(name) for name in own & document.data.keys()}
        train = document.build(Train, "Train")
        checker = Document(options, document.origins).build(GradientChecker, "GradientChecker")
        checker.transfer(train)
    else:
        _refuse_training_fields(document, arguments.file)
        checker = document.build(GradientChecker, "GradientChecker")
    with document.located():
        return show(checker.run(arguments.out))


def resume(arguments: Namespace) -> int:
    directory = RunDirectory(arguments.file)
    directory.refuse_if_no_run()
    document = Document.read(directory.path / CONFIG)
    document.override(arguments.overrides)
    with suppress(NNFrameError):
        result = directory.read_result()
        same_length = result.get("epochs") == document.data.get("epochs")
        others = [setting for setting in arguments.overrides if not setting.startswith("epochs=")]
        finished = result.get("status") == "completed" and not has_trials_to_run(directory.path)
        if finished and same_length and not others:
            more = " To train for longer, add epochs=N." if "epochs" in result else ""
            print(f"{directory.path} is finished already.{more}")
            return 0
    if "given in Python>" in str(document.data):
        raise NNFrameError(
            f"{directory.path} trained on data held in memory, so resume it from Python: make the "
            "same experiment, and call its resume(directory)."
        )
    experiment = document.build(Experiment, "Train")
    with document.located():
        return _show_run(experiment.resume(directory.path), directory.path)


def schema(arguments: Namespace) -> None:
    from nnframe.config.schema import json_schema

    print(json.dumps(json_schema(Experiment, Train), indent=2, allow_nan=False))


def _refuse_training_fields(document: Document, file: Path) -> None:
    """A file for training does not become a gradient check by a change of its type."""
    if document.data.get("type") != "GradientChecker":
        return
    for name in document.data:
        if name in field_types(Train) and name not in field_types(GradientChecker):
            problem = (
                f"GradientChecker has no field {name!r}, which is for training. To check the model "
                f"of a Train file, leave its type as it is: nnframe check {shlex.quote(str(file))}"
            )
            with document.located():
                raise SettingError(problem, entry=name)


def _run(document: Document, arguments: Namespace) -> int:
    document.override(arguments.overrides)
    _refuse_training_fields(document, arguments.file)
    experiment = document.build(Experiment, "Train")
    chosen, ranks = arguments.out or experiment.out, current_ranks()
    name = arguments.file.name.lstrip(".").split(".")[0] or "run"
    out = chosen or ranks.broadcast(RUNS if ranks.rank else RunDirectory.next_free(RUNS, name))
    try:
        with document.located():
            return _show_run(experiment.run(out), out)
    except BaseException:
        if not chosen:  # A new directory is removed again if it is still empty.
            with suppress(OSError):
                os.removedirs(out)
        raise


def _show_run(result: Any, out: Path) -> int:
    status = show(result)
    print(f"Saved in {out}")
    return status


def show(result: Any) -> int:
    """Prints what an experiment returned, and returns the exit status."""
    if isinstance(result, Report):
        messages = [finding.message for finding in result.findings]
        print(result.table(), *messages, result.summary(), sep="\n\n")
        return 0 if result.passed else 1
    if isinstance(result, Result):
        _show_training(result)
    elif isinstance(result, SweepResult):
        _show_sweep(result)
    elif result is not None:
        print(result)
    return 0


def _show_training(result: Result) -> None:
    split = "test" if "test" in result.metrics else "validation"
    baselines = {
        f"{split}, {name.replace('_', '-')} baseline": each
        for name, each in result.baselines.items()
    }
    scores = result.metrics | baselines
    if result.evaluation.plan.out_of_fold and "validation" in scores:
        scores = {"validation, out of fold": scores.pop("validation")} | scores
    rows = ", ".join(f"{count:,} {name}" for name, count in result.rows.items())
    print(f"Best epoch: {result.best_epoch} of {len(result.history)}. Rows: {rows}.")
    print(score_table(scores or {"train": {"cost": result.history[-1]["train_cost"]}}))
    for note in positive_notes(result.predictor.target) if scores else ():
        print(note)
    for message in shortfalls(result):
        print(textwrap.fill(message, 100))
    if result.refit:
        rows = f"{result.evaluation.data.splitter.count:,}"
        print(f"The scores are from before the refit: the saved model has seen all {rows} rows.")


def _show_sweep(result: SweepResult) -> None:
    from nnframe.cli.compare import ranking

    print(ranking(result.comparison(), "point", ["validation"], RANKED), end="\n\n")
    print(f"Point {result.ranking[0]['point']} wins. Its config.yaml and model are in {WINNER}/.")
    print(score_table(result.metrics), *result.notes, sep="\n")
