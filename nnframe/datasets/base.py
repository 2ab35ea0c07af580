"""The base of every dataset."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, date
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Literal, cast

import numpy as np

from nnframe.backends.cpu import CPU, random_stream
from nnframe.backends.memory import structured
from nnframe.component import Component, Count, Natural, Percent
from nnframe.component.base import internal
from nnframe.component.fields import later_field
from nnframe.costs import PADDING, Task, no_targets
from nnframe.datasets import encoders
from nnframe.datasets.data import SPLITS, Batches, Data
from nnframe.datasets.encoders import ArrayEncoder, Encoder, is_missing, read_array
from nnframe.datasets.named import NamedArrays, NamedEncoder, check_names
from nnframe.datasets.splits import Splitter
from nnframe.datasets.targets import Classes, NamedTargets, RawOutputs, Target, strata
from nnframe.errors import NNFrameError, SettingError

Label = bool | int | float | str
SplitKind = Literal["stratified", "random"]
Preprocessing = tuple[Encoder, Target]


@dataclass
class Dataset(Component, abstract=True):
    """Examples, divided into training, validation and test rows. A subclass defines `read`.

    After `load()`, `inputs[split]` and `targets[split]` are sequences of batches.

    Attributes:
        validation_pct: The share of the rows other than test rows that chooses the best epoch.
        test_pct: The share of all rows that is scored once, at the end.
        seed: Seeds the splits. By default the run's seed does.
        fold: `[i, k]` validates on the i-th of k parts, counting from 0, for cross-validation.
        split: `stratified` gives each split its share of every class, and `random` does not.
            `{time: order}` says that the rows are in time order, and holds out the latest.
            `{group: FILE}` keeps each group in one split. Either takes an array or an .npy file
            with an entry for each row, and both may be given.
        gap: Under a time split, the number of rows to leave out before each scored stretch.
        positive: The class that F1, precision, recall, average precision and `threshold` speak of,
            or a mapping with one for each target. Of two classes, it is by default the second in
            sorted order.
    """

    _: KW_ONLY
    validation_pct: Percent = 20
    test_pct: Percent = 20
    seed: Natural | None = None
    fold: tuple[Natural, Count] | None = None
    split: SplitKind | dict[Literal["group", "time"], Literal["order"] | Path | Any] = "stratified"
    gap: Natural = 0
    positive: Label | dict[str, Label] | None = None

    later_fields: ClassVar[tuple[str, ...]] = ("split", "gap", "positive")

    # `load_for_training` sets these while it runs.
    _inherited = cast(Preprocessing | None, None)
    _plan_version = Splitter.version
    _whole_rows = False

    @cached_property
    def backend(self) -> CPU:
        """Gives the seed and the batch size. An experiment assigns its own."""
        return CPU()

    def read(self) -> tuple[Any, Any]:
        """Returns the inputs and the targets, a row for each example.

        For a `Graph`, either may be a dict of arrays by name. The targets may be None.
        """
        raise NNFrameError(f"{type(self).__name__} must define read(), which returns (x, y).")

    def load(self, task: Task | None = None) -> None:
        """Reads and splits the data. `task` settles what the targets leave open."""
        self.data = data = self._prepare(task)
        rows, size = data.rows, self.backend.batch_size
        self.inputs = {split: Batches(data.inputs, rows[split], size) for split in SPLITS}
        self.targets = {split: Batches(data.y.__getitem__, rows[split], size) for split in SPLITS}

    @internal
    def load_for_training(
        self,
        task: Any = None,
        *,
        preprocessing: Preprocessing | None = None,
        plan_version: int = Splitter.version,
        whole_rows: bool = False,
    ) -> None:
        """Calls `load` with a saved model's preprocessing, or a checkpoint's version of the splits.

        With `whole_rows`, and in the first version, a row needs every one of its targets.
        They are passed as attributes, because a subclass may override `load(task)`.
        """
        self._inherited, self._plan_version = preprocessing, plan_version
        self._whole_rows = whole_rows or plan_version == 1
        try:
            self.load(task)
        finally:
            del self._inherited, self._plan_version, self._whole_rows

    def _prepare(self, task: Task | None) -> Data:
        result: Any = self.read()
        pair = list(islice(result, 3)) if isinstance(result, Iterable) else []
        if len(pair) != 2 or (isinstance(result, Iterator) and isinstance(pair[0], tuple)):
            raise NNFrameError(
                f"{type(self).__name__}.read() must return (x, y), two arrays with a row for each "
                f"example, got {type(result).__name__}. It cannot yield batches: concatenate them, "
                'or return np.load(path, mmap_mode="r") for data that is larger than memory.'
            )
        return self._from_arrays(pair[0], pair[1], task)

    def _from_arrays(
        self,
        x: Any,
        y: Any,
        task: Any,
        test_rows: int | None = None,
        scale: float | None = None,
    ) -> Data:
        source, encoder = type(self).__name__, cast(Encoder, ArrayEncoder(scale))
        if isinstance(x, Mapping):
            x, encoder = NamedArrays(source, x), NamedEncoder(list(x))
        else:
            x = encoders.check_inputs(source, x)
            x = x[:, None] if x.ndim == 1 else x
        y, target, values = _encoded(source, x, y, task)
        count = len(x) - (test_rows or 0)
        splitter = self._splitter(count, test_rows, strata(target, y))
        data = Data(x, y, encoder, target, splitter, splitter.plan(), scale=scale)
        data.probabilities = values
        return data

    def _splitter(
        self, count: int, test_rows: int | None, classes: np.ndarray | None, **by: np.ndarray
    ) -> Splitter:
        """The settings for dividing `count` rows, after which `test_rows` may follow.

        `by` holds each row's `group` and `time`. Without it, they are read as `split` says.
        """
        split, gap = later_field(self, Dataset, "split"), later_field(self, Dataset, "gap")
        if "split" in self.given_fields and split == {}:
            raise SettingError("must have the key group, or time, or both.", ("split",))
        if isinstance(split, dict) and not by:
            by = {k: _split_column(k, split[k], count) for k in ("group", "time") if k in split}
        for key, column in by.items():
            if column.min() == column.max():
                problem = "has one value only, so it cannot divide the rows. Split by another."
                raise SettingError(problem, ("split", key))
        if "time" not in by and "gap" in self.given_fields and gap:
            raise SettingError("is for a split by time. Set split: {time: ...}.", ("gap",))
        return Splitter(
            self._random_stream("splits"),
            count,
            test_pct=self.test_pct,
            validation_pct=self.validation_pct,
            fold=self.fold,
            given_test=test_rows,
            classes=None if by or split == "random" else classes,
            groups=by.get("group"),
            times=by.get("time"),
            gap=gap if "time" in by else 0,
            version=self._plan_version,
        )

    def _random_stream(self, purpose: str) -> "np.random.Generator":
        return random_stream(self.backend.rng_seed if self.seed is None else self.seed, purpose)


def _encoded(source: str, x: Any, y: Any, task: Any) -> tuple[np.ndarray, Target, Any]:
    """The targets as `Data` holds them, what they are, and the classes' probabilities if given.

    For targets by name, `task` may be a dict too.
    """
    if y is None:
        if not x.size:
            raise NNFrameError(f"{source}: the inputs have shape {x.shape}, and cannot be empty.")
        return no_targets(len(x)), RawOutputs(), None
    if not isinstance(y, Mapping):
        task = None if isinstance(task, dict) else task
        y, target = encoders.encode_targets(source, encoders.check_targets_of(source, x, y), task)
        if isinstance(target, Classes) and y.dtype.kind == "f":
            return np.where(y.any(axis=-1), y.argmax(axis=-1), PADDING), target, y
        return y, target, None
    check_names(source, "targets", y)
    tasks = task if isinstance(task, dict) else dict.fromkeys(y, task)
    each = {name: _encoded(f"{source}: {name}", x, y[name], tasks.get(name)) for name in y}
    soft = {name: given for name, (_, _, given) in each.items() if given is not None}
    return (
        structured({name: own for name, (own, _, _) in each.items()}),
        NamedTargets({name: target for name, (_, target, _) in each.items()}),
        structured(soft) if soft else None,
    )


def _split_column(key: str, source: Any, count: int) -> np.ndarray:
    """Encodes each row's group as an integer, or its time as a rank."""
    if key == "time" and isinstance(source, str) and source == "order":
        return np.arange(count)
    source = read_array(Path(source), key) if isinstance(source, str | Path) else source
    column = np.asarray(source)
    if key == "time" and column.dtype == object:
        column = np.array(np.frompyfunc(_as_datetime64, 1, 1)(column).tolist())
    problem = ""
    if column.shape != (count,):
        problem = f"must have an entry for each of the {count:,} rows, got shape {column.shape}."
    elif np.ma.is_masked(source) or any(map(is_missing, column.tolist())):
        problem = f"lacks the {key} of some rows. Fill them in."
    elif key == "time" and column.dtype.kind not in "iufmM":
        problem = f"must be `order`, or hold numbers or dates, got {column.dtype}."
    if problem:
        raise SettingError(problem, ("split", key))
    column = column.astype(str) if column.dtype == object else column
    return np.unique(column, return_inverse=True)[1]


def _as_datetime64(cell: Any) -> Any:
    if getattr(cell, "tzinfo", None):  # NumPy has no time zones.
        cell = cell.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64(cell) if isinstance(cell, date) and not is_missing(cell) else cell
