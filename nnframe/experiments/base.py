"""The base of every experiment, and of those on one model and one dataset."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from nnframe.backends import CPU
from nnframe.component import Component, Count, Natural
from nnframe.component.convert import Changes, refuse, to_config
from nnframe.config.document import TOP_LEVEL_KEYS
from nnframe.datasets import Dataset
from nnframe.errors import Key, NNFrameError, SettingError
from nnframe.model.base import Model

Folder = str | os.PathLike[str]

CHANGEABLE = {"layers", "nodes", "cost", "costs", "cost_weights", "learning_rule"}


def _changes_the_default(model: Any) -> bool:
    """Whether it names some fields of a model, and gives no layers as a list."""
    if not (model and isinstance(model, Mapping) and model.keys() <= CHANGEABLE):
        return False
    if not isinstance(nodes := model.get("nodes", {}), Mapping):
        return False
    layers = [node.get("layers") if isinstance(node, Mapping) else node for node in nodes.values()]
    return all(isinstance(each, Mapping) for each in [model.get("layers", {}), *layers])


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


@dataclass
class ModelExperiment(Experiment, abstract=True):
    """An experiment on a model and a dataset.

    Attributes:
        dataset: The examples.
        model: An `MLP` or, with `type: Graph`, a graph. By default, one that suits the dataset.
            Some fields alone, such as `{cost: Huber}` or `{layers: {2: {nout: 64}}}`, change that.
        seed: Seeds everything that is random; 0 by default.
        batch_size: Rows in a step; 128 by default.
        backend: Precision, threads and kernels. A model that is already initialized keeps its own.
    """

    dataset: Dataset | None = None
    model: Annotated[Model, _changes_the_default] | None = None
    _: KW_ONLY
    seed: Natural | None = None
    batch_size: Count | None = None
    backend: CPU | None = None

    def __post_init__(self) -> None:
        for name, value in given_in_backend(self).items():
            if (own := getattr(self, name)) not in (None, value):
                its = next(its for its, ours in TOP_LEVEL_KEYS.items() if ours == name)
                problem = f"is {own}, but the backend's {its} is {value}. Give one."
                raise SettingError(problem, (name,))
        model = own_model(self)
        built = model.backend if model and model.initialized else None
        if built and self.backend and self.backend.dtype != built.dtype:
            raise SettingError(
                f"is {self.backend.dtype}, but the model is built in {built.dtype}. Give one.",
                ("backend", "dtype"),
            )


def own_model(experiment: ModelExperiment) -> Model | None:
    """Its model, unless that is left to the default, with changes or without."""
    return None if isinstance(experiment.model, Changes) else experiment.model


def given_in_backend(experiment: ModelExperiment) -> dict[str, int]:
    """The `seed` and the `batch_size` that its backend was given, by those names."""
    backend = experiment.backend or CPU()
    return {
        name: getattr(backend, its)
        for its, name in TOP_LEVEL_KEYS.items()
        if its in backend.given_fields or getattr(backend, its) != getattr(CPU, its)
    }


def saved_settings(experiment: Experiment) -> dict[str, Any]:
    """What config.yaml holds."""
    settings = to_config(experiment, placeholder)
    del settings["out"]
    return without_top_level_keys(settings)


def placeholder(value: Any, key: Key) -> Any:
    """Data that lives in memory is left out: such a run is resumed from Python."""
    if "dataset" not in key:
        return refuse(value, key)
    return f"<{type(value).__name__} of shape {np.shape(value)}, given in Python>"


def without_top_level_keys(settings: Any) -> Any:
    """In a file, the seed and the batch size stand beside `backend`, never within it."""
    if not isinstance(settings, dict):
        return settings
    if settings.get("type") == "CPU":
        return {k: v for k, v in settings.items() if k not in TOP_LEVEL_KEYS}
    return {key: without_top_level_keys(value) for key, value in settings.items()}
