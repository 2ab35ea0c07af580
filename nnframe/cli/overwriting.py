"""The one rule for what a command's output may replace."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nnframe.errors import NNFrameError
from nnframe.storage.run_directory import CONFIG, OWN_FILES, RunDirectory


def refuse_overwriting(arguments: Namespace) -> None:
    """The argument named `out` is what a command writes. Every other path is an input."""
    if arguments.command == "experiments:resume":
        _refuse_resuming_over_inputs(RunDirectory(arguments.file))
    others = dict(vars(arguments))
    if (out := others.pop("out", None)) is None:
        return
    values = [value if isinstance(value, list) else [value] for value in others.values()]
    inputs = [path for value in values for path in value if isinstance(path, Path)]
    if lost := _would_overwrite(Path(os.path.realpath(out)), inputs):
        raise NNFrameError(f"Writing {out} would overwrite {lost}. Choose another name.")


def _refuse_resuming_over_inputs(run: RunDirectory) -> None:
    """A new run starts without its own files, but data may lie under such a name by now."""
    own = set(map(os.path.realpath, run.own_files()))
    for path in _named_paths(run.path / CONFIG):
        if os.path.realpath(path) in own:
            raise NNFrameError(
                f"Resuming would overwrite {path}, which the run reads. Rename that file, and "
                f"change its path in {CONFIG}."
            )


def _would_overwrite(out: Path, inputs: list[Path]) -> str | None:
    """Describes what would be lost, if `out` may not be written."""
    for pattern in OWN_FILES:
        if out.match(pattern):
            folder = out.parents[pattern.count("/")]
            if RunDirectory(folder).holds_run():
                return f"a file of the run in {folder}"
    if not os.path.isfile(out):
        return None
    if out.suffix == ".py":  # A class of the user's may import any such file.
        return "Python code"
    for path, description in _protected(inputs):
        if os.path.exists(path) and os.path.samefile(path, out):
            return description
    return None


def _protected(inputs: list[Path]) -> Iterator[tuple[Path, str]]:
    """The inputs, the files of the runs that they are or lie in, and what those runs read."""
    for path in inputs:
        yield path, "an input"
        real = Path(os.path.realpath(path))
        run = RunDirectory(real if os.path.isdir(real) else real.parent)
        if run.holds_run():
            for file in run.own_files():
                yield file, f"a file of the run in {file.parent}"
                if file.name == CONFIG:
                    for named in _named_paths(file):
                        yield named, f"an input of the run in {file.parent}"


def _named_paths(config: Path) -> Iterator[Path]:
    """A run records each path that it read as an absolute one."""
    from nnframe.config.document import Document, flatten

    with suppress(NNFrameError):  # A model stays usable beside a damaged config.yaml.
        for value in flatten(Document.read(config).data).values():
            if isinstance(value, str) and os.path.isabs(value):
                yield Path(value)
