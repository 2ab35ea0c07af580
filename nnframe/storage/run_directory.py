"""The folder that holds a run, and the lock that keeps it to one process."""

import csv
import itertools
import json
import math
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from nnframe.backends.memory import Tensors
from nnframe.errors import NNFrameError, warn
from nnframe.storage import atomic, tensor_file

FORMAT = 1

CONFIG = "config.yaml"
RESULT = "result.json"
HISTORY = "history.csv"
HELD_OUT = "held_out.csv"
MODEL = "model.safetensors"
CHECKPOINT = "checkpoint.safetensors"
PREVIOUS = "checkpoint.previous.safetensors"
REPORT = "report.html"
RANKING = "ranking.csv"
EVENTS = "tensorboard/events.out.tfevents.*"
LOCK = ".lock"
OWN_FILES = CONFIG, RESULT, HISTORY, HELD_OUT, MODEL, CHECKPOINT, PREVIOUS, REPORT, RANKING, EVENTS

WINNER = "winner"  # This folder of a sweep holds the winning config and model.
TRIALS = "trials"  # This one holds its runs.


class RunDirectory:
    """Reads and writes a run's files. To write, enter it as a context: that takes the lock."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    def next_free(parent: Path, name: str) -> Path:
        """Creates `parent/name-n`. Creating it claims it, so no two callers get the same."""
        for number in itertools.count(1):
            path = parent / f"{name}-{number}"
            try:
                parent.mkdir(parents=True, exist_ok=True)
                path.mkdir()
                break
            except OSError as error:
                if not os.path.lexists(path):
                    raise atomic.cannot_write(path, error) from error
        return path

    def resume_command(self) -> str:
        return f"nnframe resume {shlex.quote(str(self.path))}"

    def holds_run(self) -> bool:
        """A config.yaml alone may be a user's own experiment file."""
        has = {name: os.path.isfile(self.path / name) for name in (CONFIG, RESULT, MODEL)}
        return has[CONFIG] and (has[RESULT] or has[MODEL])

    def own_files(self) -> Iterator[Path]:
        """The files here that a run or a sweep would write."""
        if not os.path.isdir(self.path):
            return
        for pattern in OWN_FILES:
            yield from self.path.glob(pattern)
        for inner in self.path / WINNER, *self.path.glob(f"{TRIALS}/*"):
            yield from RunDirectory(inner).own_files()

    def model_file(self) -> Path:
        """The run's model, or that of a sweep's winner."""
        if os.path.isdir(self.path / WINNER) and not os.path.exists(self.path / MODEL):
            return self.path / WINNER / MODEL
        return self.path / MODEL

    def refuse_if_used(self) -> None:
        """A new run replaces no file, so it cannot replace one that it reads."""
        if self.holds_run():
            raise NNFrameError(
                f"{self.path} already holds a run, which is never overwritten. Choose another "
                f"folder, or continue it with: {self.resume_command()}"
            )
        if file := next(self.own_files(), None):
            raise NNFrameError(
                f"A run in {self.path} would overwrite {file}. Choose another folder."
            )

    def refuse_if_no_run(self) -> None:
        if not (self.path / CONFIG).is_file():
            raise NNFrameError(f"{self.path} is not a run directory: it has no {CONFIG}.")

    def refuse_if_changed(self, changes: list[str], remedy: str) -> None:
        if changes:
            raise NNFrameError(
                f"{self.path} cannot be resumed, because something changed: "
                f"{'; '.join(changes[:5])}. Put it back, or {remedy}"
            )

    def __enter__(self) -> Self:
        """The system drops the lock when its holder dies, so that none is ever stale."""
        from filelock import FileLock, Timeout

        # A soft lock would mistake the .lock that an earlier run left behind for a held one.
        self._lock = FileLock(self.path / LOCK, thread_local=False, fallback_to_soft=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except Timeout:
            raise NNFrameError(
                f"{self.path} is in use: another process is running it. Wait for that, or stop it."
            ) from None
        except OSError as error:
            if error.filename:  # Without one, it is flock that the file system lacks.
                raise atomic.cannot_write(self.path, error) from error
            warn(f"{self.path / LOCK} cannot be locked ({error.strerror}).")
        atomic.remove_leftovers(self.path)
        return self

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def write(self, name: str, content: str | bytes) -> None:
        atomic.write(self.path / name, content)

    def write_result(self, result: dict[str, Any]) -> None:
        self.write(RESULT, json.dumps(json_safe({"format": FORMAT} | result), indent=1) + "\n")

    def read_result(self) -> dict[str, Any]:
        path = self.path / RESULT
        try:
            result = json.loads(path.read_bytes())
            newer = result["format"] > FORMAT
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise NNFrameError(f"{path} is missing or damaged. Is this a run directory?") from error
        if newer:
            raise NNFrameError(f"{path} was written by a newer nnframe. Upgrade nnframe.")
        return result

    def write_history(self, history: list[dict[str, float]]) -> None:
        columns = list(dict.fromkeys(["epoch", *(name for row in history for name in row)]))
        with atomic.writing(self.path / HISTORY, text=True) as file:
            writer = csv.DictWriter(file, columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(history)

    def read_history(self) -> list[dict[str, float]]:
        try:
            with open(self.path / HISTORY, encoding="utf-8-sig", newline="") as file:
                return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]
        except (OSError, TypeError, ValueError, csv.Error) as error:
            raise NNFrameError(f"{self.path / HISTORY} is missing or damaged: {error}.") from error

    def save_checkpoint(self, tensors: Tensors, content: Any) -> None:
        last, previous = self.path / CHECKPOINT, self.path / PREVIOUS
        tensor_file.save(last, "checkpoint", tensors, content, keep_as=previous)

    def load_checkpoint(self) -> tuple[Tensors, Any] | None:
        """The last good checkpoint, or None if the run never got as far as one."""
        last, previous = self.path / CHECKPOINT, self.path / PREVIOUS
        if not last.exists():  # A kill between the two renames leaves none.
            return tensor_file.load(previous, "checkpoint") if previous.exists() else None
        try:
            return tensor_file.load(last, "checkpoint")
        except NNFrameError as damage:
            try:
                saved = tensor_file.load(previous, "checkpoint")
            except NNFrameError:
                raise damage from None
            warn(f"{damage} Resuming from the checkpoint before it.")
            with suppress(OSError):  # The next save must not keep it in place of the good one.
                os.replace(last, last.with_suffix(".damaged"))
            return saved


def json_safe(value: Any) -> Any:
    """Replaces NaN and infinity with None, since JSON has neither. Tuples become lists."""
    if isinstance(value, dict):
        return {key: json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
