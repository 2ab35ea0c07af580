"""From a `Train` to a `Run`: the members, their rows, and their first weights."""

import copy
import dataclasses
import logging
import os
import warnings
from typing import TYPE_CHECKING, Any

from nnframe.backends.memory import readable
from nnframe.component.writer import components, self_contained, to_config
from nnframe.config.paths import flatten
from nnframe.datasets.data import Data
from nnframe.datasets.encoders import Encoder
from nnframe.datasets.splits import NO_VALIDATION, SplitPlan
from nnframe.datasets.targets import Classes, Target
from nnframe.errors import SettingError, suggest, within
from nnframe.experiments.model_experiment import build_for, targets_for
from nnframe.experiments.ranks import current_ranks
from nnframe.experiments.training.capacity import check_labels_fit, check_run_fits
from nnframe.experiments.training.checkpoint import Checkpoint
from nnframe.experiments.training.member import Member
from nnframe.experiments.training.run import Run
from nnframe.model import MLP
from nnframe.model.state import blank_copy, get_weights, holders, prefixed, set_weights, under
from nnframe.predictor import load

if TYPE_CHECKING:
    from nnframe.experiments.training.train import Train

log = logging.getLogger("nnframe")


def set_up(train: "Train", checkpoint: Checkpoint | None) -> tuple["Train", Run]:
    """The experiment with every default filled in, and its run before the first step."""
    train = copy.copy(train)
    sources = _inherit(train, checkpoint)
    fresh, default_model = not (train.model and train.model.initialized), train.model is None
    if checkpoint and train.dataset:
        train.dataset._plan_version = checkpoint.content.get("plan_version", 1)
    try:
        train = train._ready()
    finally:
        vars(train.dataset or train).pop("_plan_version", None)
    assert train.dataset and train.model and train.ensemble and train.monitor
    data = train.dataset.data
    if (ranks := current_ranks()).size > 1:
        ranks.require_same(data.fingerprint(), "their data")
        ranks.require_same(_portable_settings(train), "their settings")
    check_labels_fit(data)
    memory = check_run_fits(train, resumed=checkpoint is not None)
    with within("dataset"):
        plan = data.plan if train.ensemble == 1 else data.splitter.plan(train.ensemble)
        _check_plan(plan, data, default_model)
    check_metric(train.monitor, data, "monitor")

    run = _start(train, train.model, data, plan, fresh)
    if train.patience and not run._validates():
        raise SettingError("needs validation rows. Set dataset.validation_pct.", ("patience",))
    if sources:
        _take_weights(run.models, sources)
    if train.refit and (sources or not fresh):
        for i, model in enumerate(run.models):
            run._first_weights |= copy.deepcopy(prefixed(f"{i}/", get_weights(model)))
    members = f", in each of {train.ensemble} members" if train.ensemble > 1 else ""
    log.info(train.model.summary() + members)
    backend = dataclasses.replace(train.model.backend, threads=run._threads)
    log.info(f"{backend.describe()}; needs about {readable(memory)}")
    return train, run


def set_up_refit(train: "Train", model: MLP, scored: Run) -> Run:
    """A run of `model` on every row, with the settings of the run that was scored."""
    assert train.ensemble and train.backend
    scored._release()
    # Weights that were trained before expect the target's scale to stay as it is.
    data = scored._data.for_refit(rescale=not scored._first_weights)
    build_for(model, data, dataclasses.replace(scored.model.backend, threads=train.backend.threads))
    run = _start(train, model, data, data.splitter.plan(train.ensemble, refit=True), fresh=True)
    run._first_history = scored.history
    if scored._first_weights:
        for i, member in enumerate(run.models):
            set_weights(member, under(f"{i}/", scored._first_weights))
    return run


def _portable_settings(train: "Train") -> dict[str, Any]:
    """The settings but for paths and threads, which may differ from host to host."""
    settings = flatten(to_config(train, lambda value, key: None))
    return {
        key: os.path.basename(value) if isinstance(value, str) else value
        for key, value in settings.items()
        if not key.startswith(("dataset.", "backend.threads", "out"))
    }


def _check_plan(plan: SplitPlan, data: Data, default_model: bool) -> None:
    splitter = data.splitter
    if splitter.batch_size and not len(plan.rows["train"]):
        raise SettingError(
            f"rounds its splits down to whole batches, and its {splitter.count:,} rows leave no "
            f"batch of {splitter.batch_size:,} to train on. Lower batch_size, or raise ntrain."
        )
    notes = plan.notes
    made_up = splitter.batch_size is not None
    if default_model and not (notes or made_up or len(plan.members[0].held_out)):
        notes = [
            f"validation_pct is 0. {NO_VALIDATION} On noisy data that one is overfitted: to "
            "choose the epoch and still train on every row, set refit=true instead."
        ]
    for note in notes:
        warnings.warn(note, stacklevel=1)


def _start(train: "Train", model: MLP, data: Data, plan: SplitPlan, fresh: bool) -> Run:
    """A run with a member for each fold of the plan. A `fresh` model is built anew for each."""
    assert train.backend and train.epochs and train.monitor
    ranks, backend, y = current_ranks(), train.backend, targets_for(model, data)
    threads = ranks.share_cores(backend if fresh else model.backend).thread_count
    if len(plan.members) == 1:
        member = Member(model, data, y, plan.members[0], backend, ranks)
        return Run([member], data, plan, train.epochs, train.monitor, member.take_step, threads)

    from nnframe.experiments.training.ensemble import Ensemble

    at_once = 1
    # Users' code may share state, and MPI's calls must come in one order: then members take turns.
    if fresh and ranks.size == 1 and self_contained(model):
        at_once = min(threads, len(plan.members))
        backend = dataclasses.replace(backend, threads=threads // at_once)
    members = []
    for i, fold in enumerate(plan.members):
        own, twin = backend, model
        if i:
            seed = backend._generator(f"member {i}").integers(2**32)
            own = dataclasses.replace(backend, rng_seed=int(seed))
            twin = blank_copy(model) if fresh else copy.deepcopy(model)
        if fresh:
            build_for(twin, data, own)
        members.append(Member(twin, data, y, fold, own, ranks))
    advance = Ensemble(members, at_once).advance
    return Run(members, data, plan, train.epochs, train.monitor, advance, threads)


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
    train.dataset._inherited = source.encoder, source.target
    train.model = train.model or blank_copy(source.models[0])
    train.ensemble = train.ensemble or len(source.models)
    if train.calibrate is None:
        train.calibrate = isinstance(source.target, Classes) and source.target.temperature != 1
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
