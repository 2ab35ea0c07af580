"""What experiments on one model and one dataset share: getting the two ready."""

import copy
import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from nnframe.backends import CPU
from nnframe.component import Count, Natural, field_types
from nnframe.config.document import HANDED_DOWN
from nnframe.costs import check_targets
from nnframe.datasets import Dataset
from nnframe.datasets.data import Data, spread
from nnframe.datasets.targets import Classes
from nnframe.errors import NNFrameError, SettingError, within
from nnframe.experiments import defaults
from nnframe.experiments.base import Experiment
from nnframe.experiments.ranks import current_ranks
from nnframe.layers.site import Site
from nnframe.model import MLP


@dataclass
class ModelExperiment(Experiment, abstract=True):
    """An experiment on a model and a dataset.

    Attributes:
        dataset: The examples.
        model: By default, one that suits the dataset.
        seed: Seeds everything that is random; 0 by default.
        batch_size: Rows in a step; 128 by default.
        backend: Precision, threads and kernels. A model that is already initialized keeps its own.
    """

    dataset: Dataset | None = None
    model: MLP | None = None
    _: KW_ONLY
    seed: Natural | None = None
    batch_size: Count | None = None
    backend: CPU | None = None

    def __post_init__(self) -> None:
        for its, mine in HANDED_DOWN.items():
            ours, theirs = getattr(self, mine), self._from_backend(its)
            if None not in (ours, theirs) and ours != theirs:
                raise SettingError(
                    f"is {ours}, but the backend's {its} is {theirs}. Give one.", (mine,)
                )
        built = self.model.backend if self.model and self.model.initialized else None
        if built and self.backend and self.backend.dtype != built.dtype:
            raise SettingError(
                f"is {self.backend.dtype}, but the model is built in {built.dtype}. Give one.",
                ("backend", "dtype"),
            )

    def _from_backend(self, name: str) -> Any:
        """A field of `backend`, unless it was left to its default."""
        value = getattr(self.backend, name, None)
        chosen = self.backend and (name in self.backend.given_fields or value != getattr(CPU, name))
        return value if chosen else None

    def _ready(self) -> Self:
        """A copy with the dataset loaded, the model built, and nothing left to a default."""
        if self.dataset is None:
            raise SettingError(f"{type(self).__name__} needs the field 'dataset'.")
        ready, built = copy.copy(self), self.model and self.model.initialized and self.model.backend
        ready.batch_size = self.batch_size or self._from_backend("batch_size")
        base = self.backend or built or CPU()
        ready.seed = base.rng_seed if self.seed is None else self.seed
        ready.dataset = dataset = self.dataset if self.model else defaults.adapt(self.dataset)
        dataset.backend = dataclasses.replace(
            base, rng_seed=ready.seed, batch_size=ready.batch_size or base.batch_size
        )
        with within("dataset"):
            dataset.load(self.model.cost.task if self.model and self.model.cost else None)
        for name in "backend", "data", "inputs", "targets":  # The user's own object is loaded too.
            setattr(self.dataset, name, getattr(dataset, name))
        for name, value in defaults.settings(dataset, own_model=bool(self.model)).items():
            if name in field_types(type(self)) and getattr(ready, name) is None:
                setattr(ready, name, value)
        ready.batch_size = ready.batch_size or base.batch_size
        ready.backend = dataclasses.replace(dataset.backend, batch_size=ready.batch_size)
        assert ready.model
        if not ready.model.initialized:
            build_for(ready.model, dataset.data, ready.backend)
        return ready


def build_for(model: MLP, data: Data, backend: CPU) -> None:
    """Initializes a model for this data, with the cost that suits if it has none."""
    ranks = current_ranks()
    two_classes = isinstance(data.target, Classes) and data.target.width() == 2
    lone_output = two_classes and model.cost is not None and model.cost.task == "binary"
    site = Site(
        ranks.share_cores(backend), 1 if lone_output else data.target.width(), rank=ranks.rank
    )
    with within("model"):
        model._build(site, data.x.shape[1:])
    if len(rows := data.rows["train"]):
        model.layers[0]._lead(lambda count: data.inputs(spread(rows, count)))


def targets_for(model: MLP, data: Data) -> np.ndarray:
    """All the targets, as the model's cost takes them. Gives a model without a cost one."""
    target, y, shape = data.target, data.y, (len(data.y), *model.output_shape)
    model.cost = model.cost or defaults.cost(target, model.output_shape)
    if data.x.shape[1:] != model.input_shape:
        raise SettingError(
            f"takes samples of shape {model.input_shape}, but the data's are {data.x.shape[1:]}.",
            ("model",),
        )
    classes = isinstance(target, Classes)
    needed = (*y.shape[1:], target.width()) if classes else y.shape[1:]
    if len(model.output_shape) != len(needed):
        remedy = "Add Flatten before the last Dense." if len(shape) > len(needed) + 1 else ""
        raise SettingError(
            f"gives outputs of shape {model.output_shape}, but the targets need {needed}. {remedy}",
            ("model", "layers", len(model.layers) - 1),
        )
    if classes and model.cost.task in ("binary", "regression"):
        y = y[..., None] if (shape[-1], target.width()) == (1, 2) else np.eye(target.width())[y]
    try:
        return check_targets(model.cost, y, shape, model.backend._work_dtype)
    except NNFrameError as error:
        raise SettingError(str(error), ("model",)) from error
