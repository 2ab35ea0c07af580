"""The one place that settles an experiment's defaults, loads its data and builds its model."""

import copy
import dataclasses
import warnings
from typing import Any, TypeVar

import numpy as np

from nnframe.backends import CPU
from nnframe.component import field_types
from nnframe.costs import check_targets
from nnframe.datasets.data import Data, spread
from nnframe.datasets.targets import Classes, Values
from nnframe.errors import NNFrameError, SettingError, within
from nnframe.experiments import defaults
from nnframe.experiments.base import ModelExperiment, given_in_backend
from nnframe.experiments.ranks import current_ranks
from nnframe.layers.built import BuildContext
from nnframe.model import MLP
from nnframe.model.mlp import last_activation, warn_of_useless_settings

E = TypeVar("E", bound=ModelExperiment)


def backend_of(experiment: ModelExperiment) -> CPU:
    """Its backend, or else its built model's, with the experiment's own seed and batch size."""
    model = experiment.model
    base = experiment.backend or (model.backend if model and model.initialized else CPU())
    seed = base.rng_seed if experiment.seed is None else experiment.seed
    batch_size = experiment.batch_size or base.batch_size
    return dataclasses.replace(base, rng_seed=seed, batch_size=batch_size)


def resolve(experiment: E, **loading: Any) -> E:
    """A copy with the dataset loaded, the model built, and nothing left to a default."""
    if (given := experiment.dataset) is None:
        raise SettingError(f"{type(experiment).__name__} needs the field 'dataset'.")
    resolved, model = copy.copy(experiment), experiment.model
    resolved.dataset = dataset = given if model else defaults.adapt(given)
    dataset.backend = backend = backend_of(experiment)
    with within("dataset"):
        dataset.load_for_training(model.cost.task if model and model.cost else None, **loading)
    for name in "backend", "data", "inputs", "targets":  # The user's own object is loaded too.
        setattr(given, name, getattr(dataset, name))

    values = {"seed": backend.rng_seed, "batch_size": backend.batch_size}
    values |= defaults.settings(dataset, own_model=bool(model)) | given_in_backend(experiment)
    for name in values.keys() & field_types(type(experiment)).keys():
        if getattr(resolved, name) is None:
            setattr(resolved, name, values[name])
    assert resolved.model and resolved.batch_size
    resolved.backend = dataclasses.replace(backend, batch_size=resolved.batch_size)
    if not resolved.model.initialized:
        build_for(resolved.model, dataset.data, resolved.backend)
    return resolved


def derived_fields(experiment: ModelExperiment) -> list[str]:
    """The fields that are left to the default model, which suits them to the training rows."""
    if experiment.model or getattr(experiment, "init_from", None):
        return []
    given = vars(experiment) | given_in_backend(experiment)
    return [name for name in ("model", "epochs", "batch_size") if given[name] is None]


def build_for(model: MLP, data: Data, backend: CPU) -> None:
    """Initializes a model for this data, with the cost that suits if it has none."""
    ranks = current_ranks()
    two_classes = isinstance(data.target, Classes) and data.target.width() == 2
    lone_output = two_classes and model.cost is not None and model.cost.task == "binary"
    nout = 1 if lone_output else data.target.width()
    with within("model"):
        model.build(BuildContext(ranks.share_cores(backend), nout, ranks.rank), data.x.shape[1:])
    if len(rows := data.rows["train"]) and model.layers:
        model.layers[0].adapt_to_data(lambda count: data.inputs(spread(rows, count)))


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
        remedy = "Add Flatten before the last Dense."
        if len(model.output_shape) < len(needed):
            remedy = "For one-hot rows, pass y.argmax(axis=1). For counts, pass them as floats."
        raise SettingError(
            f"gives outputs of shape {model.output_shape}, but the targets need {needed}. {remedy}",
            ("model", "layers", len(model.layers) - 1),
        )
    if classes and model.cost.task in ("binary", "regression"):
        y = y[..., None] if (shape[-1], target.width()) == (1, 2) else np.eye(target.width())[y]
    try:
        return check_targets(model.cost, y, shape, model.root.context.device.work_dtype)
    except NNFrameError as error:
        raise SettingError(str(error), ("model",)) from error


def warn_of_unsuited_outputs(model: MLP, data: Data) -> None:
    warn_of_useless_settings(model)
    (label, activation), target = last_activation(model), data.target
    if isinstance(target, Classes) and (width := model.output_shape[-1]) > target.width():
        warnings.warn(
            f"{label} gives {width} outputs, but there are {target.width()} classes, so the rest "
            "are never predicted. Leave its nout out.",
            stacklevel=1,
        )
    bounded = activation in ("relu", "sigmoid", "softplus", "tanh")
    if isinstance(target, Values) and data.values is not None and bounded:
        warnings.warn(
            f"{label} ends in {activation}, but a table's target is standardised to a mean of 0, "
            "so part of its range is out of reach. Remove the activation.",
            stacklevel=1,
        )
