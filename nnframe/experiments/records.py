"""Reads run directories back, for comparing. It never imports a user's class."""

import dataclasses
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from nnframe.component import Component, builtin_types
from nnframe.component.convert import to_config
from nnframe.config.document import Document, flatten
from nnframe.errors import NNFrameError
from nnframe.reports.groups import Record
from nnframe.storage.run_directory import CONFIG, HISTORY, RESULT, TRIALS, RunDirectory

# A resume tries all others again: a trial may have failed of a full disk, or died with its sweep.
FINAL = ("completed", "diverged", "pruned")


def read_records(path: Path) -> list[Record]:
    """The run in a directory, or a sweep's trials that got as far as training."""
    RunDirectory(path).refuse_if_no_run()
    records = _trials(path) if (path / TRIALS).is_dir() else [read_record(path, str(path))]
    if not (trained := [record for record in records if "hashes" in record.result]):
        raise NNFrameError(f"{path} holds no training run, so it has nothing to compare.")
    return trained


def has_trials_to_run(path: Path) -> bool:
    """Whether this is a sweep with trials that a resume would run again, whatever its status."""
    try:
        trials = [RunDirectory(trial) for trial in (path / TRIALS).glob("point*")]
        lost = any(trial.read_result().get("status") not in FINAL for trial in trials)
        return lost or has_wrong_folds(path)
    except NNFrameError:
        return True


def has_wrong_folds(path: Path) -> bool:
    """The first release, which had no `refit`, made some kinds of folds alike and some empty."""
    settings = RunDirectory(path).read_result().get("settings", {})
    if "refit" in settings or not settings.get("folds"):
        return False
    return any(
        (run.settings.get("ensemble") or 1) > 1
        or "dataset.split.time" in run.settings
        or run.result.get("rows", {}).get("validation") == 0
        for run in _trials(path)
    )


def _trials(path: Path) -> list[Record]:
    folders = [file.parent for file in sorted((path / TRIALS).glob(f"*/{RESULT}"))]
    return [read_record(folder, str(folder)) for folder in folders]


def read_record(path: Path, name: str) -> Record:
    directory = RunDirectory(path)
    record = Record(name, directory.read_result(), path=path)
    if (path / HISTORY).exists():
        record.history = directory.read_history()
    if (path / CONFIG).exists():
        config = _with_newer_fields(Document.read(path / CONFIG).data)
        settings = flatten(config)
        record.settings = {key.removesuffix(".type"): value for key, value in settings.items()}
        record.defaults = {key.removesuffix(".type") for key in _default_paths(config, "")}
    if "hashes" in record.result:
        record.rows_key = _rows_key(record)
    return record


def _with_newer_fields(config: dict[str, Any]) -> dict[str, Any]:
    """A field that was added after a run was made must not set it apart from its repeats."""
    if not isinstance(dataset := config.get("dataset"), dict):
        return config
    cls = builtin_types(Component).get(str(dataset.get("type")))
    defaults = default_settings(cls) if cls else {}
    added = {name: value for name, value in defaults.items() if name not in dataset}
    newer = {"refit": bool(config.get("refit")), "metrics": config.get("metrics", [])}
    newer["transforms"] = config.get("transforms", [])
    newer |= {name: config.get(name) for name in ("threshold", "tolerance", "preset")}
    newer["average_weights"] = bool(config.get("average_weights"))
    if "model" in config:
        newer["model"] = _with_later_fields(config["model"])
    return config | {"dataset": dataset | added} | newer


def _with_later_fields(config: Any) -> Any:
    """Gives each built-in component within, such as a layer, the `later_fields` that it lacks."""
    if isinstance(config, list):
        return [_with_later_fields(item) for item in config]
    if not isinstance(config, dict):
        return config
    filled = {name: _with_later_fields(value) for name, value in config.items()}
    if cls := builtin_types(Component).get(str(config.get("type"))):
        for name in cls.later_fields:
            filled.setdefault(name, default_settings(cls)[name])
    return filled


def _rows_key(record: Record) -> Hashable:
    """Without a fold, an ensemble validates on the rows of all its members."""
    members = record.settings.get("ensemble") or 1
    if "dataset.fold.0" not in record.settings:
        return record.splits, members
    rows, scored = record.result["rows"], record.result.get("scored", {})
    if members > 1 and scored.get("validation") != rows["validation"]:
        return record.split_seed, rows["test"], members  # The first release ignored its fold.
    return record.splits, 1


def _default_paths(config: Any, prefix: str) -> set[str]:
    if not isinstance(config, dict | list):
        return set()
    items = config.items() if isinstance(config, dict) else enumerate(config)
    cls = isinstance(config, dict) and builtin_types(Component).get(str(config.get("type")))
    known = default_settings(cls) if cls else {}
    paths: set[str] = set()
    for name, value in items:
        if name in known and value == known[name]:
            paths |= flatten({f"{prefix}{name}": value}).keys()
        else:
            paths |= _default_paths(value, f"{prefix}{name}.")
    return paths


def default_settings(cls: type[Component]) -> dict[Any, Any]:
    """The default of each field that has one, as plain data."""
    missing = dataclasses.MISSING
    values = {
        each.name: each.default if each.default_factory is missing else each.default_factory()
        for each in dataclasses.fields(cls)
    }
    return to_config(
        {k: v for k, v in values.items() if v is not missing}, lambda value, key: value
    )
