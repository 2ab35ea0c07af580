"""From a `Train` to a `Run`: the members, their rows, and their first weights."""

import copy
import dataclasses
import logging
from typing import TYPE_CHECKING

import numpy as np

from nnframe.backends import CPU
from nnframe.component.writer import components, has_users_code
from nnframe.datasets.data import Data
from nnframe.datasets.encoders import Encoder
from nnframe.datasets.targets import Classes, Target
from nnframe.errors import SettingError, suggest
from nnframe.experiments.checkpoint import Checkpoint
from nnframe.experiments.member import Member
from nnframe.experiments.model_experiment import build_for, targets_for
from nnframe.experiments.ranks import current_ranks
from nnframe.experiments.run import Run
from nnframe.model import MLP
from nnframe.model.state import blank_copy, get_weights, holders
from nnframe.predictor import load

if TYPE_CHECKING:
    from nnframe.experiments.train import Train

log = logging.getLogger("nnframe")

MIN_FOLDS = 5  # So that the members of a small ensemble still train on most of the rows.


def set_up(train: "Train", checkpoint: Checkpoint | None) -> tuple["Train", Run]:
    """The experiment with every default filled in, and its run before the first step."""
    train = copy.copy(train)
    sources = _inherit(train, checkpoint)
    fresh = not (train.model and train.model.initialized)
    train = train._ready()
    assert train.dataset and train.model and train.backend
    assert train.ensemble and train.epochs and train.monitor
    data, model, backend = train.dataset.data, train.model, train.backend
    if not len(data.rows["train"]):
        raise SettingError("has no training rows. Add rows, or lower batch_size.", ("dataset",))
    y = targets_for(model, data)
    check_metric(train.monitor, data, "monitor")

    own_cores = current_ranks().share_cores(backend if fresh else model.backend)
    if train.ensemble == 1:
        rows = data.rows["train"], data.rows["validation"]
        members = [Member(model, data, y, rows, backend, current_ranks())]
        advance = members[0].take_step
    else:
        from nnframe.experiments.crew import Crew

        members, threads = _ensemble(train.ensemble, model, data, y, backend, fresh)
        advance = Crew(members, threads).advance
    run = Run(members, data, train.epochs, train.monitor, advance, own_cores.thread_count)
    if train.patience and not run._validates():
        raise SettingError("needs validation rows. Set dataset.validation_pct.", ("patience",))
    if sources:
        _take_weights(run.models, sources)
    log.info(model.summary() + (f", in each of {len(members)} members" if members[1:] else ""))
    log.info(own_cores.describe())
    return train, run


def _ensemble(
    count: int, model: MLP, data: Data, y: np.ndarray, backend: CPU, fresh: bool
) -> tuple[list[Member], int]:
    """The members, and how many train at once. A `fresh` model is built anew for each."""
    ranks, threads = current_ranks(), 1
    # Users' code may share state, and MPI's calls must come in one order: then members take turns.
    if fresh and ranks.size == 1 and not has_users_code(model):
        threads = min(backend.thread_count, count)
        backend = dataclasses.replace(backend, threads=backend.thread_count // threads)
    members = []
    for i, rows in enumerate(data.folds(max(count, MIN_FOLDS))[:count]):
        own, twin = backend, model
        if i:
            seed = backend._generator(f"member {i}").integers(2**32)
            own = dataclasses.replace(backend, rng_seed=int(seed))
            twin = blank_copy(model) if fresh else copy.deepcopy(model)
        if fresh:
            build_for(twin, data, own)
        members.append(Member(twin, data, y, rows, own, ranks))
    return members, threads


def check_metric(metric: str, data: Data, setting: str) -> None:
    known = ["cost", *data.target.metrics()]
    if metric not in known:
        problem = f"this task has no metric {metric!r}. {suggest(metric, known)}"
        raise SettingError(problem, (setting,))


def _inherit(train: "Train", checkpoint: Checkpoint | None) -> list[MLP]:
    """Gives `train` what it keeps of its `init_from`, and returns the models to take weights from.

    Weights only make sense behind the preprocessing that they were trained with, so that is kept.
    """
    if not train.init_from or not train.dataset:
        return []
    train.dataset = copy.copy(train.dataset)
    if checkpoint and train.model:
        encoder, target = checkpoint.content["inherited"]
        train.dataset._inherited = Encoder.from_config(encoder), Target.from_config(target)
        return []
    source = load(train.init_from, map(type, components(train.model)))
    train.dataset._inherited = source._encoder, source._target
    train.model = train.model or blank_copy(source.models[0])
    train.ensemble = train.ensemble or len(source.models)
    if train.calibrate is None:
        train.calibrate = isinstance(source._target, Classes) and source._target.temperature != 1
    return source.models


def _take_weights(models: list[MLP], sources: list[MLP]) -> None:
    """Starts the models from saved ones, wherever a name and a shape agree."""
    for i, model in enumerate(models):
        saved, own = get_weights(sources[i % len(sources)]), holders(model)
        fitting = [n for n in own if n in saved and saved[n].shape == own[n].value.shape]
        if not fitting:
            problem = "none of that model's weights fits this one. Use the same layers."
            raise SettingError(problem, ("init_from",))
        for name in fitting:
            own[name].value = saved[name]
    if left := [name for name in own if name not in fitting]:
        log.info(f"init_from has nothing that fits {', '.join(left)}: these start afresh.")
