"""What a sweep's trials are, and the `Train` of each."""

import copy
import itertools
import math
from pathlib import Path
from typing import Any, NamedTuple

from nnframe.backends.cpu import random_stream
from nnframe.component import field_types
from nnframe.component.convert import components, plain_config, to_config
from nnframe.component.fields import later_field
from nnframe.component.user_classes import FILE_PREFIX
from nnframe.config.document import Document, Origin, assign, flatten
from nnframe.errors import SettingError, dotted, within
from nnframe.experiments.base import (
    given_in_backend,
    own_model,
    placeholder,
    without_top_level_keys,
)
from nnframe.experiments.default_outputs import path_past_linear_path
from nnframe.experiments.default_tables import FIRST_RELEASE
from nnframe.experiments.settings import backend_of, resolve
from nnframe.experiments.sweep.axes import Axis, as_written, read_axes
from nnframe.experiments.training.setup import TrainSettings
from nnframe.experiments.training.train import Train
from nnframe.text import as_yaml

MAX_TRIALS = 10_000
DEFAULT_POINTS = 20

Point = list[float]  # It has a position on each axis.


class Trial(NamedTuple):
    number: int  # The number of the point, counting from 1.
    point: Point
    repeat: int = 0
    fold: tuple[int, int] | None = None  # As `dataset.fold`.
    refit: bool = False  # Whether it goes on to train on every labelled row, as the winner may.

    @property
    def name(self) -> str:
        name = f"point{self.number}-seed{self.repeat}"
        name += f"-fold{self.fold[0]}" if self.fold else ""
        return f"refit-{name}" if self.refit else name


class Plan:
    """Takes a `Sweep`, and checks every value that is to be tried."""

    def __init__(self, sweep: Any) -> None:
        experiment: Train = sweep.experiment
        self.axes, self.seeds, self.folds = read_axes(sweep.vary), sweep.seeds, sweep.folds
        self.folder, self.workers = sweep.folder, sweep.workers
        self.threads = experiment.backend.threads if experiment.backend else None
        self.metric = sweep.metric or experiment.monitor or ""  # If empty, the dry run sets it.
        self.threshold = later_field(experiment, TrainSettings, "threshold")
        self.higher_is_better = False  # The dry run sets it.
        ranged = [axis for axis in self.axes if axis.range]
        self.search = sweep.search or ("random" if ranged or sweep.points else "grid")
        self.size = self._size(sweep.points, ranged)
        self.seed = backend_of(experiment).rng_seed
        self.refit = _wanted_refit(sweep.refit, experiment.refit, self.axes)
        self.seed_per_fold = True  # Otherwise one lucky seed would win on every fold.
        self.preset: str | None = None  # If set, it takes the place of the experiment's.
        # A class from a file is found by its file. Others may be known nowhere but here.
        kinds = map(type, components([experiment, sweep.vary]))
        self.classes = {k.__name__: k for k in kinds if not k.__module__.startswith(FILE_PREFIX)}

        self.given = _file_settings(experiment)
        self._fill_in(experiment)
        self._check_axes()

        # This is config.yaml. The experiment's defaults stay out, because they may be varied.
        fields = {name: getattr(sweep, name) for name in field_types(type(sweep)) if name != "out"}
        fields["experiment"] = self.given
        fields["vary"] = {axis.path: axis.range or axis.choices for axis in self.axes}
        self.config = to_config({"type": "Sweep"} | fields, placeholder)

    def _fill_in(self, experiment: Train) -> None:
        """Writes the default model out if a part of it is varied, and finds each axis's place."""
        self.paths = [axis.path for axis in self.axes]
        inside = any(path.startswith("model.") for path in self.paths)
        whole = {"model", "model.layers", "model.nodes"} & {*self.paths}
        if inside and not own_model(experiment) and not whole:
            experiment = copy.copy(experiment)
            if "epochs" in self.paths:  # The default model then does not stop early.
                experiment.epochs = 1
            with within("experiment"):
                experiment = resolve(experiment, self.preset)
            self.refit = experiment.refit if self.refit is None else self.refit
            self.paths = [path_past_linear_path(path, experiment.model) for path in self.paths]
        self.settings = _file_settings(experiment)

    def follow_first_release(self) -> None:
        """Makes the trials that are left like those that it ran: their seeds, and their model."""
        self.seed_per_fold, self.preset = False, FIRST_RELEASE
        self._fill_in(self._read(as_written(self.given)))

    def _read(self, settings: dict[str, Any]) -> Train:
        document = Document(settings, {(): Origin("", self.folder or Path())})
        document.classes = self.classes
        return document.component(settings, Train, ())

    def _size(self, points: int | None, ranged: list[Axis]) -> int:
        if self.search == "grid" and ranged:
            problem = "is a range, which a grid cannot cover. List values, or set search: random."
            raise SettingError(problem, ranged[0].key)
        if self.search == "grid" and points:
            raise SettingError("is for a random or TPE search: a grid tries all.", ("points",))
        combinations = math.inf if ranged else math.prod(len(axis.choices) for axis in self.axes)
        wanted = math.inf if self.search == "grid" else points or DEFAULT_POINTS
        size = min(wanted, combinations)
        if (trials := size * self.seeds * (self.folds or 1)) > MAX_TRIALS:
            raise SettingError(
                f"comes to {trials:,} trials, and the limit is {MAX_TRIALS:,}. Try fewer values, "
                "or some of them with `points:`.",
                ("vary",),
            )
        return int(size)

    def _check_axes(self) -> None:
        for i, axis in enumerate(self.axes):
            for position in axis.samples():
                train = self.train(Trial(0, [*self.first()[:i], position, *self.first()[i + 1 :]]))
            if axis.range:
                taken = flatten(plain_config(train)).get(self.paths[i])
                axis.integer = isinstance(taken, int) and isinstance(axis.range.low, int)

    def first(self) -> Point:
        return [axis.samples()[0] for axis in self.axes]

    def points(self) -> list[Point]:
        """The distinct points of a grid or a random search. A longer search starts alike."""
        if self.search == "grid":
            return list(map(list, itertools.product(*map(Axis.samples, self.axes))))
        rng, points = random_stream(self.seed, "sweep"), dict[tuple[float, ...], None]()
        for _ in range(20 * self.size + 99):
            points[tuple(axis.draw(rng) for axis in self.axes)] = None
            if len(points) == self.size:
                break
        self.size = len(points)  # Narrow ranges of integers may not hold as many.
        return list(map(list, points))

    def trials(self, number: int, point: Point) -> list[Trial]:
        folds = [(i, self.folds) for i in range(self.folds)] if self.folds else [None]
        return [Trial(number, point, i, fold) for i in range(self.seeds) for fold in folds]

    def labels(self, point: Point) -> dict[str, str]:
        return {axis.path: axis.label(at) for axis, at in zip(self.axes, point, strict=True)}

    def train(self, trial: Trial) -> Train:
        settings = as_written(self.settings)  # This copies everything but arrays.
        for axis, path, position in zip(self.axes, self.paths, trial.point, strict=True):
            try:
                assign(settings, path, as_written(axis.value(position)))
            except SettingError as error:
                raise SettingError(str(error), axis.key) from None
        try:
            train = self._read(settings)
        except SettingError as error:
            raise self.locate(error, trial.point) from None
        if not train.dataset:
            raise SettingError("Train needs the field 'dataset'.", ("experiment",))
        # All trials share one split, or a lucky one could win.
        train.dataset.seed = self.seed if train.dataset.seed is None else train.dataset.seed
        index, count = trial.fold if trial.fold and self.seed_per_fold else (0, 1)
        train.seed = (train.seed or 0) + trial.repeat * count + index
        train.refit = trial.refit
        if self.folds:
            train.dataset.fold = trial.fold
        return train

    def locate(self, error: SettingError, point: Point) -> SettingError:
        """Points a `Train`'s error at the varied setting that is nearest to it, if there is one."""
        at = dotted((*error.key, error.entry) if error.entry else error.key)

        def shared(axis: Axis) -> int:
            short, long = sorted([axis.path, at], key=len)
            return len(short) if f"{long}.".startswith(f"{short}.") else 0

        if not any(map(shared, self.axes)):
            return SettingError(error.problem, ("experiment", *error.key), error.entry)
        axis, position = max(zip(self.axes, point, strict=True), key=lambda pair: shared(pair[0]))
        problem = error.problem if dotted(error.key) == axis.path or error.entry else str(error)
        return SettingError(problem, axis.key if axis.range else (*axis.key, int(position)))


def _wanted_refit(ours: bool | None, theirs: bool | None, axes: list[Axis]) -> bool | None:
    """The experiment's `refit` applies to the winner alone. The dry run resolves None."""
    for axis in axes:
        if axis.path == "refit":
            problem = "cannot be varied, as scores are taken before a refit. Set it on the sweep."
            raise SettingError(problem, axis.key)
    if None not in (ours, theirs) and ours != theirs:
        problem = f"is {as_yaml(ours)}, but experiment.refit is {as_yaml(theirs)}. Give one."
        raise SettingError(problem, ("refit",))
    return theirs if ours is None else ours


def _file_settings(experiment: Train) -> dict[str, Any]:
    """The experiment as a file would have it."""
    settings = without_top_level_keys(as_written(experiment))
    settings.pop("out", None)
    return settings | given_in_backend(experiment)
