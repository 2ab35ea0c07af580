"""The one place that settles an experiment's defaults, loads its data and builds its model."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, TypeVar

from nnframe.backends import CPU
from nnframe.component import field_types
from nnframe.component.convert import Changes
from nnframe.costs import Cost, is_handwritten
from nnframe.datasets import Dataset, Images, Table
from nnframe.datasets.data import Data, spread
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.roles import listed
from nnframe.datasets.targets import Classes
from nnframe.errors import SettingError, within
from nnframe.experiments import default_images, default_outputs, defaults
from nnframe.experiments.base import ModelExperiment, given_in_backend, own_model
from nnframe.experiments.outputs import check_columns_are_inputs, parts_for
from nnframe.experiments.ranks import current_ranks
from nnframe.layers.base import copy_of
from nnframe.layers.built import BuildContext
from nnframe.model import Graph
from nnframe.model.base import Model
from nnframe.transforms import Transform

E = TypeVar("E", bound=ModelExperiment)


def backend_of(experiment: ModelExperiment) -> CPU:
    """Its backend, or else its built model's, with the experiment's own seed and batch size."""
    model = own_model(experiment)
    base = experiment.backend or (model.backend if model and model.initialized else CPU())
    seed = base.rng_seed if experiment.seed is None else experiment.seed
    batch_size = experiment.batch_size or base.batch_size
    return dataclasses.replace(base, rng_seed=seed, batch_size=batch_size)


def resolve(
    experiment: E, preset: str | None = None, transformed: bool = False, **loading: Any
) -> E:
    """A copy with the dataset loaded, the model built, and nothing left to a default.

    `transformed` says that it stands in for an experiment that has transforms.
    """
    if (given := experiment.dataset) is None:
        raise SettingError(f"{type(experiment).__name__} needs the field 'dataset'.")
    resolved, model = copy.copy(experiment), own_model(experiment)
    if own_preset := preset_of(experiment):
        # The settings that it stands for take its place, so that config.yaml can be run again.
        preset, vars(resolved)["preset"] = preset or own_preset, None
    dataset = given if model else defaults.adapt(given)
    if isinstance(dataset, Images):
        transformed = transformed or bool(transforms_of(experiment))
        dataset = default_images.adapt(dataset, model, transformed)
    resolved.dataset = dataset
    dataset.backend = backend = backend_of(experiment)
    costs = _given_costs(experiment.model, dataset)
    with within("dataset"):
        whole_rows = any(cost and is_handwritten(cost) for cost in costs.values())
        dataset.load_for_training(_task(costs), whole_rows=whole_rows, **loading)
    for name in "backend", "data", "inputs", "targets":  # The user's own object is loaded too.
        setattr(given, name, getattr(dataset, name))

    values = {"seed": backend.rng_seed, "batch_size": backend.batch_size}
    epochs = getattr(experiment, "epochs", None)
    values |= default_outputs.settings(dataset, bool(model), preset, epochs)
    if preset == "best" and vars(experiment).get("ensemble"):
        raise SettingError("sets the ensemble, which is given too. Leave one out.", ("preset",))
    values |= given_in_backend(experiment)
    for name in values.keys() & field_types(type(experiment)).keys():
        if getattr(resolved, name) is None:
            setattr(resolved, name, values[name])
    if isinstance(experiment.model, Changes):
        default, changes = values["model"], experiment.model
        if isinstance(default, Graph):
            steps = default_outputs.for_graph(changes, default, dataset.data, costs.get(""))
        else:
            steps = default_outputs.past_linear_path(changes, default)
        resolved.model = functools.reduce(changed, steps, default)
    assert resolved.model and resolved.batch_size
    resolved.backend = dataclasses.replace(backend, batch_size=resolved.batch_size)
    if not resolved.model.initialized:
        build_for(resolved.model, dataset.data, resolved.backend)
    return resolved


def preset_of(experiment: ModelExperiment) -> str | None:
    """That of a `Train`, unless a subclass of the user's has another use for the name."""
    ours = field_types(type(experiment)).get("preset") == defaults.Preset | None
    return vars(experiment)["preset"] if ours else None


def transforms_of(experiment: ModelExperiment) -> list[Transform]:
    """Those of a `Train`, unless a subclass of the user's has another use for the name."""
    ours = field_types(type(experiment)).get("transforms") == list[Transform]
    return vars(experiment)["transforms"] if ours else []


def changed(model: Model, changes: Changes) -> Model:
    """A default or a saved model, with the user's changes. Their objects stay as they are."""
    return copy_of(changes.applied_to(model, Model, ("model",)))


def _given_costs(model: Any, dataset: Dataset) -> dict[str, Cost | None]:
    """By output. They are known before the default model is, and tell what the targets are."""
    if not isinstance(model, Changes):
        return model.named_costs() if model else {}

    def read(cost: Any, *key: str) -> Cost | None:
        whole = cost and not (isinstance(cost, Mapping) and "type" not in cost)
        return model.reader.convert(cost, Cost, ("model", *key)) if whole else None

    costs = {"": read(model.get("cost"), "cost")}
    targets = listed(dataset.target) if isinstance(dataset, Table) else []
    if targets[1:] and model.keys() & {"nodes", "costs", "cost_weights"}:  # It is to be a Graph.
        own = model.reader.convert(model.get("costs", {}), dict, ("model", "costs"))
        costs |= dict.fromkeys(map(str, targets))
        costs |= {name: read(cost, "costs", name) for name, cost in own.items()}
    return costs


def _task(costs: dict[str, Cost | None]) -> Any:
    """What the costs say that the targets are. For several outputs it is a dict."""
    tasks = {name: cost and cost.task for name, cost in costs.items()}
    return tasks if len(tasks) > 1 else next(iter(tasks.values()), None)


def derived_fields(experiment: ModelExperiment) -> list[str]:
    """The fields that are left to the default model, which suits them to the training rows."""
    if own_model(experiment) or getattr(experiment, "init_from", None):
        return []
    given = vars(experiment) | given_in_backend(experiment)
    return [name for name in ("model", "epochs", "patience", "batch_size") if given[name] is None]


def build_for(model: Model, data: Data, backend: CPU) -> None:
    """Initializes a model for this data. A last Dense gets as many outputs as its target needs."""
    ranks, nouts = current_ranks(), {}
    for name, part in parts_for(model, data).items():
        cost, width = model.named_costs()[name], part.target.width()
        lone_output = isinstance(part.target, Classes) and width == 2
        nouts[name] = 1 if lone_output and cost and cost.task == "binary" else width
    nouts = {name: width for name, width in nouts.items() if width}
    context = BuildContext(ranks.share_cores(backend), nouts.get("", nouts or None), ranks.rank)
    if isinstance(model, Graph) and isinstance(data.encoder, TableEncoder):
        check_columns_are_inputs(model, data.columns, data.encoder)
        context.columns = {name: (s.start, s.stop) for name, s in data.encoder.slices.items()}
    with within("model"):
        model.build(context, data.input_shape)
    if len(rows := data.rows["train"]):
        model.root.layer.adapt_to_data(lambda count: data.inputs(spread(rows, count)))
