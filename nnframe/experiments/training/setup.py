"""From the settings of a `Train` to a `Run`: the members, their rows, and their first weights."""

import copy
import dataclasses
import gc
import logging
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any

from nnframe.backends.cpu import random_stream
from nnframe.backends.memory import readable
from nnframe.component import Count, Fraction, Range, self_contained
from nnframe.component.convert import Changes, plain_config
from nnframe.component.fields import later_field
from nnframe.config.document import flatten
from nnframe.datasets import Table
from nnframe.datasets.base import Dataset
from nnframe.datasets.data import Data
from nnframe.datasets.encoders import Encoder
from nnframe.datasets.splits import NO_VALIDATION, SplitPlan
from nnframe.datasets.targets import Target, has_target
from nnframe.errors import SettingError, warn, within
from nnframe.experiments.base import ModelExperiment, own_model
from nnframe.experiments.default_tables import FIRST_RELEASE
from nnframe.experiments.defaults import Preset
from nnframe.experiments.outputs import targets_for, warn_of_unsuited_outputs
from nnframe.experiments.ranks import current_ranks
from nnframe.experiments.settings import build_for, changed, resolve, transforms_of
from nnframe.experiments.training.averaging import WeightAverage
from nnframe.experiments.training.callbacks import Callback
from nnframe.experiments.training.capacity import check_labels_fit, check_run_fits
from nnframe.experiments.training.checkpoint import Checkpoint
from nnframe.experiments.training.linear_path import solve_ridges
from nnframe.experiments.training.run import Run, apply_settings
from nnframe.experiments.training.scoring import check_metrics, metric_named
from nnframe.experiments.training.step import Member
from nnframe.experiments.training.text_checks import check_text_run
from nnframe.experiments.training.thresholds import Threshold, check_threshold, set_positive
from nnframe.experiments.training.transfer import SavedModel
from nnframe.layers.base import copy_of
from nnframe.metrics import Metric
from nnframe.model.base import Model
from nnframe.model.state import prefixed, rules_of, under
from nnframe.transforms import Transform

log = logging.getLogger("nnframe")

LARGE_MODEL = 2**20  # With more weights, a run takes long enough to collect garbage first.


@dataclass
class TrainSettings(ModelExperiment, abstract=True):
    """The fields of `Train`.

    Attributes:
        epochs: Passes over the training rows; 20 by default.
        patience: Stops after this many epochs without a better one. By default, never, unless the
            default model for a table also chooses `epochs`.
        monitor: What makes an epoch the best: the validation `cost` (the default), or a metric.
        ensemble: How many models to train and average, each validated on another part of the rows.
        calibrate: Whether to fit the probabilities' temperature on the validation rows.
        gradient_check: Whether to check the gradients first. A failure stops the run.
        init_from: A model file or run directory whose weights to start from. Without `model`, its
            layers are taken too.
        callbacks: Your own hooks.
        tensorboard: Whether to write event files too, in the run directory's `tensorboard`.
        refit: Whether to train the model again on every row, test rows too, once it is scored. It
            is the default for the default model under a time split.
        metrics: Your own, which are reported beside the built-in ones.
        transforms: They change each training batch, in turn. Rows are scored as they are.
        threshold: The probability from which the positive class is predicted: a number, or `f1` or
            `balanced_accuracy` for the one that does best on the validation rows. By default the
            likeliest class is predicted.
        average_weights: Whether a running average of the weights is scored and kept, in place of
            the last step's.
        tolerance: A later epoch is kept in place of the best one if its score is worse by less than
            this share. That suits an ensemble, which overfits later than its members do.
        preset: `best` asks for the most accurate default model of a table, which takes longer.
    """

    epochs: Count | None = None
    _: KW_ONLY
    patience: Count | None = None
    monitor: str | None = None
    ensemble: Annotated[int, Range(1, 1000, "[]")] | None = None
    calibrate: bool | None = None
    gradient_check: bool = True
    init_from: Path | None = None
    callbacks: list[Callback] = field(default_factory=list)
    tensorboard: bool = False
    refit: bool | None = None
    metrics: list[Metric] = field(default_factory=list)
    transforms: list[Transform] = field(default_factory=list)
    threshold: Threshold | None = None
    average_weights: bool | None = None
    tolerance: Fraction | None = None
    preset: Preset | None = None

    later_fields = (
        "refit",
        "metrics",
        "transforms",
        "threshold",
        "average_weights",
        "tolerance",
        "preset",
    )


def set_up(
    given: TrainSettings, checkpoint: Checkpoint | None, preset: str | None = None
) -> tuple[Any, Run]:
    """The experiment with every default filled in, and its run before the first step."""
    train, loading, source = copy.copy(given), dict[str, Any](preset=preset), None
    if checkpoint:
        loading |= _follow_checkpoint(train, checkpoint.content)
    if train.init_from and not (checkpoint and own_model(train)):
        # Weights only make sense behind the preprocessing that they were trained with.
        source = SavedModel(train.init_from)
        loading["preprocessing"] = source.content.encoder, source.content.target
        if isinstance(train.model, Changes):
            train.model = changed(source.model(), train.model)
        train.model = train.model or source.model()
        train.ensemble = train.ensemble or len(source.content.seeds)
        if train.calibrate is None:
            parts = source.content.target.named_parts().values()
            train.calibrate = any(getattr(part, "temperature", 1) != 1 for part in parts)
    own = own_model(train)
    fresh, default_model = not (own and own.initialized), own is None
    train = resolve(train, **loading)
    assert train.dataset and train.model and train.ensemble and train.monitor
    data = train.dataset.data
    _require_same_on_every_rank(train, data)
    check_text_run(train, data)
    check_labels_fit(data)
    with within("dataset"):
        set_positive(data, later_field(train.dataset, Dataset, "positive"))
    if transforms_of(train) and not has_target(data.y).all():
        raise SettingError("need every target in each row. Remove the other rows.", ("transforms",))
    if sum(p.size for p in train.model.parameters()) > LARGE_MODEL:
        gc.collect()  # Earlier runs' models are in cycles, whose size Python does not see.
    memory = check_run_fits(train, resumed=checkpoint is not None)
    with within("dataset"):
        plan = data.plan if train.ensemble == 1 else data.splitter.plan(train.ensemble)
        _check_plan(plan, data, default_model)

    run = _make_run(train, [train.model], data, plan, fresh)
    run.start.fresh = fresh
    warn_of_unsuited_outputs(train.model, data, len(run.models))
    if train.patience and not run.validates:
        raise SettingError("needs validation rows. Set dataset.validation_pct.", ("patience",))
    check_threshold(threshold_of(train), data, plan)
    if source:
        source.start(run.models)
        source.warn_of_seen_rows(data, plan)
    if plan.out_of_fold and not checkpoint and any(r.global_step for r in rules_of(run.model.root)):
        warn(
            "Every member starts from one model that is already trained. If it trained on these "
            "rows, the validation scores are too good. Start from a new model, or use ensemble=1."
        )
    if train.refit and (source or not fresh):
        for i, model in enumerate(run.models):
            run.first_weights |= prefixed(f"{i}/", model.state_dict())
    if log.isEnabledFor(logging.INFO):
        members = f", in each of {train.ensemble} members" if train.ensemble > 1 else ""
        log.info(train.model.summary() + members)
        backend = dataclasses.replace(train.model.backend, threads=run.threads)
        log.info(f"{backend.describe()}; needs about {readable(memory)}")
    return train, run


def threshold_of(train: TrainSettings) -> Threshold | None:
    return later_field(train, TrainSettings, "threshold")


def set_up_refit(train: TrainSettings, scored: Run) -> Run:
    """A run of the same models on every row, from where the scored run began."""
    # Weights that were trained before expect the target's scale to stay as it is.
    data = scored.data.for_refit(rescale=not scored.first_weights)
    constraints = [p.constraint for p in scored.model.parameters()]
    scored.members.clear()  # They hold on to the rules' slots.
    for model in scored.models:
        apply_settings(model, scored.start.settings)
    train = copy.copy(train)
    assert train.backend
    train.backend = dataclasses.replace(train.backend, dtype=scored.model.backend.dtype)
    build_for(scored.model, data, train.backend)
    plan = data.splitter.plan(len(scored.models), refit=True)
    run = _make_run(train, scored.models, data, plan, fresh=True)
    run.scored_history = scored.history
    for i, model in enumerate(run.models):
        model.load_state_dict(under(f"{i}/", scored.first_weights), strict=False)
        for p, constraint in zip(model.parameters(), constraints, strict=True):
            p.trainable, p.learning_rate_factor = scored.start.parameters[p.name]
            p.constraint = constraint
    return run


def _follow_checkpoint(train: TrainSettings, saved: dict[str, Any]) -> dict[str, Any]:
    """Takes up what a resumed run began with. Returns the options for `resolve`."""
    if train.refit is None:
        train.refit = saved["settings"].get("refit", False)
    table = train.dataset
    if isinstance(table, Table) and table.infer_text is None and not own_model(train):
        train.dataset = table = copy.copy(table)  # The first release's default model ignored text.
        table.infer_text = saved["settings"]["dataset"].get("infer_text", False)
    if isinstance(table, Table) and (kinds := saved.get("kept_kinds")):
        train.dataset = table = copy.copy(table)
        table.columns = kinds | table.columns
    start, model = saved["run"].get("start"), own_model(train)
    if start and model and model.initialized:  # The interrupted run may have trained this object.
        if plain_config(model) == saved["run"]["members"][0].get("settings"):
            apply_settings(model, saved["settings"]["model"])
        model.initialized = not start["fresh"]
    loading = {"plan_version": saved.get("plan_version", 1)}
    if loading["plan_version"] == 1:
        loading["preset"] = FIRST_RELEASE
    if train.init_from and "inherited" in saved:
        encoder, target = saved["inherited"]
        loading["preprocessing"] = Encoder.from_config(encoder), Target.from_config(target)
    return loading


def _require_same_on_every_rank(train: TrainSettings, data: Data) -> None:
    if (ranks := current_ranks()).size > 1:
        ranks.require_same(data.fingerprint(), "their data")
        # Paths and threads may differ from host to host.
        settings = {
            key: Path(value).name if isinstance(value, str) else value
            for key, value in flatten(plain_config(train)).items()
            if not key.startswith(("dataset.", "backend.threads", "out"))
        }
        ranks.require_same(settings, "their settings")


def _check_plan(plan: SplitPlan, data: Data, default_model: bool) -> None:
    splitter, notes = data.splitter, plan.notes
    if splitter.batch_size and not len(plan.rows["train"]):
        raise SettingError(
            f"rounds its splits down to whole batches, and its {splitter.count:,} rows leave no "
            f"batch of {splitter.batch_size:,} to train on. Lower batch_size, or raise ntrain."
        )
    synthetic = splitter.batch_size is not None
    if default_model and not (notes or synthetic or len(plan.members[0].held_out)):
        notes = [
            f"validation_pct is 0. {NO_VALIDATION} On noisy data that one is overfitted: to "
            "choose the epoch and still train on every row, set refit=true instead."
        ]
    for note in notes:
        warn(note)


def _make_run(
    train: TrainSettings, models: list[Model], data: Data, plan: SplitPlan, fresh: bool
) -> Run:
    """A run with a member for each fold. The first model is built, and is copied as needed.

    `fresh` members each draw their own weights.
    """
    assert train.backend and train.epochs and train.monitor
    first, count, ranks, backend = models[0], len(plan.members), current_ranks(), train.backend
    targets = targets_for(first, data)
    check_metrics(train.metrics, data)
    monitor = metric_named(train.monitor, first, data, train.metrics, "monitor")
    threads, at_once = ranks.share_cores(backend if fresh else first.backend).thread_count, 1
    transforms = transforms_of(train)
    # Users' code may share state, and MPI's calls must come in one order: then members take turns.
    if fresh and count > 1 and ranks.size == 1 and self_contained([first, transforms]):
        at_once = min(threads, count)
        backend = dataclasses.replace(backend, threads=threads // at_once)
    models = models + [copy_of(first, not fresh, not fresh) for _ in range(count - len(models))]
    members = []
    for i, (model, fold) in enumerate(zip(models, plan.members, strict=True)):
        seed = backend.rng_seed
        if i:
            seed = int(random_stream(seed, f"member {i}").integers(2**32))
        if fresh and count > 1:
            build_for(model, data, dataclasses.replace(backend, rng_seed=seed))
        members.append(Member(model, data, targets, fold, seed, backend.batch_size, transforms))
        solve_ridges(members[-1])
        if later_field(train, TrainSettings, "average_weights"):
            members[-1].average = WeightAverage(model, members[-1].epoch_steps)
    tolerance = later_field(train, TrainSettings, "tolerance") or 0.0
    return Run(members, plan, train.epochs, monitor, tolerance, train.metrics, threads, at_once)
