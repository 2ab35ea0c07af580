"""Reads run directories back, for comparing. It never imports a user's class."""

import dataclasses
from pathlib import Path
from typing import Any

from nnframe.component import Component, builtin_types
from nnframe.component.writer import to_config
from nnframe.config.document import Document
from nnframe.config.paths import flatten
from nnframe.errors import NNFrameError
from nnframe.reports.groups import Record
from nnframe.storage.run_directory import CONFIG, HISTORY, RESULT, RunDirectory

TRIALS = "trials"  # The folder in which a sweep keeps its runs.


def read_records(path: Path) -> list[Record]:
    """The run in a directory, or a sweep's trials that got as far as training."""
    RunDirectory(path).refuse_if_no_run()
    if (path / TRIALS).is_dir():
        trials = [file.parent for file in sorted((path / TRIALS).glob(f"*/{RESULT}"))]
        records = [read_record(trial, str(trial)) for trial in trials]
    else:
        records = [read_record(path, str(path))]
    if not (trained := [record for record in records if "hashes" in record.result]):
        raise NNFrameError(f"{path} holds no training run, so it has nothing to compare.")
    return trained


def read_record(path: Path, name: str) -> Record:
    directory = RunDirectory(path)
    record = Record(name, directory.read_result())
    if (path / HISTORY).exists():
        record.history = directory.read_history()
    if (path / CONFIG).exists():
        config = Document.read(path / CONFIG).data
        settings = flatten(config)
        record.settings = {key.removesuffix(".type"): value for key, value in settings.items()}
        record.defaults = {key.removesuffix(".type") for key in _default_paths(config, "")}
    return record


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
