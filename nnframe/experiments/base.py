"""The base of every experiment."""

import os
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnframe.component import Component
from nnframe.component.writer import refuse, to_config
from nnframe.config.document import HANDED_DOWN
from nnframe.errors import Key, NNFrameError

Folder = str | os.PathLike[str]


@dataclass
class Experiment(Component, abstract=True):
    """Something to run.

    Attributes:
        out: The run directory. In Python, no files are written without one.
    """

    _: KW_ONLY
    out: Path | None = None

    def run(self, out: Folder | None = None) -> Any:
        """Runs it, and returns what it found. `out` stands in for the field of that name."""
        raise NNFrameError(f"{type(self).__name__} must define run(out).")

    def resume(self, out: Folder | None = None) -> Any:
        """Continues what `run` began in that directory."""
        raise NNFrameError(f"A {type(self).__name__} cannot be resumed. Run it again.")

    def _settings(self) -> dict[str, Any]:
        """What config.yaml holds."""
        settings = to_config(self, _placeholder)
        del settings["out"]
        return _without_handed_down(settings)


def _placeholder(value: Any, key: Key) -> Any:
    """Data that lives in memory is left out: such a run is resumed from Python."""
    if "dataset" not in key:
        return refuse(value, key)
    return f"<{type(value).__name__} of shape {np.shape(value)}, given in Python>"


def _without_handed_down(settings: Any) -> Any:
    """In a file, the seed and the batch size stand beside `backend`, never within it."""
    if not isinstance(settings, dict):
        return settings
    if settings.get("type") == "CPU":
        return {k: v for k, v in settings.items() if k not in HANDED_DOWN}
    return {key: _without_handed_down(value) for key, value in settings.items()}
