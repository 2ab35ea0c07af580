"""What a sweep's trials are, and the `Train` of each."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nnframe.backends.cpu import random_stream
from nnframe.component.convert import components, to_config
from nnframe.component.user_classes import FILE_PREFIX
from nnframe.config.document import Document, Origin, assign, flatten
from nnframe.errors import SettingError, dotted, within
from nnframe.experiments.base import given_in_backend, without_handed_down
from nnframe.experiments.settings import backend_of, resolve
from nnframe.experiments.sweep.axes import Axis, as_written, read_axes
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
    seed: int = 0  # It is added to the experiment's.
    refit: bool = False  # Whether it is the winner's run on every labelled row.

    @property
    def name(self) -> str:
        if self.refit:
            return f"refit-point{self.number}"
        name = f"point{self.number}-seed{self.repeat}"
        return name if self.fold is None else f"{name}-fold{self.fold[0]}"


class Plan:
    """Takes the fields of a `Sweep`, and checks every value that is to be tried."""

    def __init__(
        self,
        experiment: Train,
        vary: dict[str, Any],
        search: str | None = None,
        points: int | None = None,
        seeds: int = 1,
        folds: int | None = None,
        refit: bool | None = None,
        metric: str | None = None,
        workers: int | None = None,
        folder: Path = Path(),
    ) -> None:
        self.axes, self.seeds, self.folds = read_axes(vary), seeds, folds
        self.folder, self.workers = folder, workers
        self.threads = experiment.backend.threads if experiment.backend else None
        self.metric = metric or experiment.monitor or ""  # If empty, the dry run sets it.
        ranged = [axis for axis in self.axes if axis.range]
        self.search = search or ("random" if ranged or points else "grid")
        self.size = self._size(points, ranged)
        self.seed = backend_of(experiment).rng_seed
        self.refit = _wanted_refit(refit, experiment.refit, self.axes)  # The dry run resolves None.
        self.seed_per_fold = True  # Otherwise one lucky seed would win on every fold.
        # A class from a file is found by its file. Others may be known nowhere but here.
        kinds = map(type, components([experiment, vary]))
        self.classes = {k.__name__: k for k in kinds if not k.__module__.startswith(FILE_PREFIX)}

        paths = [axis.path for axis in self.axes]
        inside = any(path.startswith("model.") for path in paths)
        if inside and not experiment.model and not {"model", "model.layers"} & {*paths}:
            with within("experiment"):
                experiment = resolve(experiment)  # This fills in the default model.
            self.refit = experiment.refit if self.refit is None else self.refit
        self.settings = file_settings(experiment)
        self._check_axes()

    def _size(self, points: int | None, ranged: list[Axis]) -> int:
        if self.search == "grid" and ranged:
            problem = "is a range, which a grid cannot cover. List values, or set search: random."
            raise SettingError(problem, ranged[0].key)
        if self.search == "grid" and points:
            raise SettingError("is for a random or TPE search: a grid tries all.", ("points",))
        combinations = math.inf if ranged else math.prod(len(axis.choices) for axis in self.axes)
        size = (
            combinations if self.search == "grid" else min(points or DEFAULT_POINTS, combinations)
        )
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
                taken = flatten(to_config(train, lambda value, key: None)).get(axis.path)
                axis.integer = isinstance(taken, int) and isinstance(axis.range.low, int)

    def first(self) -> Point:
        return [axis.samples()[0] for axis in self.axes]

    def points(self) -> list[Point]:
        """The distinct points of a grid or a random search. A longer search starts alike."""
        if self.search == "grid":
            found: Iterator[tuple[float, ...]] = itertools.product(*map(Axis.samples, self.axes))
        else:
            rng = random_stream(self.seed, "sweep")
            found = (
                tuple(axis.draw(rng) for axis in self.axes) for _ in range(20 * self.size + 99)
            )
        points: dict[tuple[float, ...], None] = {}
        while len(points) < self.size and (point := next(found, None)) is not None:
            points[point] = None
        self.size = len(points)  # Narrow ranges of integers may not hold as many.
        return list(map(list, points))

    def trials(self, number: int, point: Point) -> list[Trial]:
        folds = [(i, self.folds) for i in range(self.folds)] if self.folds else [None]
        repeats = itertools.product(range(self.seeds), folds)
        return [
            Trial(number, point, repeat, fold, i if self.seed_per_fold else repeat)
            for i, (repeat, fold) in enumerate(repeats)
        ]

    def labels(self, point: Point) -> dict[str, str]:
        return {
            axis.path: axis.label(position) for axis, position in zip(self.axes, point, strict=True)
        }

    def train(self, trial: Trial) -> Train:
        settings = as_written(self.settings)  # This copies everything but arrays.
        for axis, position in zip(self.axes, trial.point, strict=True):
            try:
                assign(settings, axis.path, as_written(axis.value(position)))
            except SettingError as error:
                raise SettingError(str(error), axis.key) from None
        document = Document(settings, {(): Origin("", self.folder or Path())})
        document.classes = self.classes
        try:
            train = document.component(settings, Train, ())
        except SettingError as error:
            raise self.locate(error, trial.point) from None
        if not train.dataset:
            raise SettingError("Train needs the field 'dataset'.", ("experiment",))
        # All trials share one split, or a lucky one could win.
        train.dataset.seed = self.seed if train.dataset.seed is None else train.dataset.seed
        train.seed = (train.seed or 0) + trial.seed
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
    """Trials never refit, so the experiment's `refit` applies to the winner."""
    for axis in axes:
        if axis.path == "refit":
            problem = "cannot be varied, as scores are taken before a refit. Set it on the sweep."
            raise SettingError(problem, axis.key)
    if None not in (ours, theirs) and ours != theirs:
        problem = f"is {as_yaml(ours)}, but experiment.refit is {as_yaml(theirs)}. Give one."
        raise SettingError(problem, ("refit",))
    return theirs if ours is None else ours


def file_settings(experiment: Train) -> dict[str, Any]:
    """The experiment as a file would have it."""
    settings = without_handed_down(as_written(experiment))
    settings.pop("out", None)
    return settings | given_in_backend(experiment)
