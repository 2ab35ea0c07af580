"""The built-in datasets of plain arrays: given by the user, in MNIST's format, or random."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nnframe.backends.cpu import work_dtype
from nnframe.backends.memory import check_fits
from nnframe.component import Count, Natural, Percent
from nnframe.component.fields import later_field
from nnframe.costs import Task
from nnframe.datasets import scaling
from nnframe.datasets.base import Dataset
from nnframe.datasets.data import Data
from nnframe.datasets.encoders import ArrayEncoder, Encoder, read_array
from nnframe.datasets.named import NamedArrays
from nnframe.datasets.targets import Classes, Flags, Target, Values, joined_target, values_type
from nnframe.errors import NNFrameError, SettingError, warn
from nnframe.text import as_yaml

__all__ = ["IDX", "Arrays", "UniformRandom"]


@dataclass
class Arrays(Dataset, builtin=True):
    """Inputs and targets as they are, unless they are to be standardised.

    Integer targets are class indices from 0, text targets are labels, and floats are values. An
    .npy file is mapped, not read, so it may be larger than memory.

    Attributes:
        x: The inputs: an array, an .npy file, or an .npz file that holds `x`. For a `Graph`, it
            may be a mapping with one of those for each input's name.
        y: The targets, likewise. By default they are the `y` of x's .npz file, or there are none.
        standardize: Whether to give each feature on the inputs' last axis, and each target that is
            a value, a mean of 0 and a standard deviation of 1 in the training rows.
        target_transform: `log` trains on the logarithm of values, which must be above 0.
    """

    x: Path | dict[str, Path | Any] | Any
    y: Path | dict[str, Path | Any] | Any = None
    _: KW_ONLY
    test_pct: Percent = 0
    standardize: bool = False
    target_transform: Literal["log"] | None = None

    later_fields = (*Dataset.later_fields, "standardize", "target_transform")

    def read(self) -> tuple[Any, Any]:
        in_one_file = self.y is None and isinstance(self.x, Path) and self.x.suffix == ".npz"
        return _arrays(self.x, "x"), _arrays(self.x if in_one_file else self.y, "y")

    def _prepare(self, task: Task | None) -> Data:
        standardize = later_field(self, Arrays, "standardize")
        transform = later_field(self, Arrays, "target_transform")
        data = super()._prepare("regression" if transform and task is None else task)
        encoder, saved = self._inherited or (None, None)
        if encoder and isinstance(encoder, scaling.Standardizer) != standardize:
            problem = f"must be {as_yaml(not standardize)}, as it was for the model in init_from."
            raise SettingError(problem, ("standardize",))
        dtype, theirs = work_dtype(self.backend.dtype), saved.named_parts() if saved else {}
        if standardize:
            _standardise_inputs(data, encoder, dtype)
        if transform:
            scaling.check_has_values(data.target)
        parts = data.parts().items()
        fitted = {n: _fitted(part, standardize, transform, theirs.get(n)) for n, part in parts}
        if standardize or transform:
            data.target = joined_target(fitted)
            data.y, data.values = scaling.standardised(data.y, data.target, dtype)
        return data


def _standardise_inputs(data: Data, saved: Encoder | None, dtype: np.dtype) -> None:
    inputs = data.x.arrays if isinstance(data.x, NamedArrays) else {"": data.x}
    data.encoder = own = scaling.Standardizer.fit(data.encoder, inputs, data.rows["train"])
    if isinstance(saved, scaling.Standardizer):  # Its weights expect its own scales.
        for name in inputs.keys() & saved.mean.keys():
            own.mean[name], own.scale[name] = saved.mean[name], saved.scale[name]
    inputs = {name: own.scaled(name, x, dtype) for name, x in inputs.items()}
    data.x = inputs[""] if "" in inputs else NamedArrays("Arrays", inputs)


def _fitted(part: Data, standardize: bool, transform: str | None, saved: Target | None) -> Target:
    """One output's target. Values get their transform, and their own scale or the `saved` one."""
    if not isinstance(part.target, Values):
        return part.target
    own, train = values_type(transform)(part.target.names), part.rows["train"]
    if transform:
        scaling.check_positive(part.y, lambda row: f"Arrays, row {row}", "the target")
    elif part.y[0].size == 1:
        scaling.hint_at_logarithm(part.y[train], "The target")
    scaling.check_same_transform(own, saved)
    if not standardize:
        return own
    if isinstance(saved, Values) and saved.names == own.names:
        return saved
    return own.fit(own.names, part.y[train])


def _arrays(source: Any, name: str) -> Any:
    if isinstance(source, dict):
        return {key: _arrays(each, key) for key, each in source.items()}
    return read_array(source, name) if isinstance(source, Path) else source


@dataclass
class IDX(Dataset, builtin=True):
    """Images and labels in IDX files, gzipped or not. Bytes are scaled to [0, 1].

    Attributes:
        images: The training images. A sample has the file's shape, such as (28, 28).
        labels: Their labels.
        test_images: The test images. Without them, `test_pct` of the others are held out.
        test_labels: Their labels.
    """

    images: Path
    labels: Path
    test_images: Path | None = None
    test_labels: Path | None = None

    def __post_init__(self) -> None:
        if (self.test_images is None) != (self.test_labels is None):
            raise SettingError("IDX needs both test_images and test_labels, or neither.")

    def _prepare(self, task: Task | None) -> Data:
        x, y = _read_pair(self.images, self.labels)
        test_rows = None
        if self.test_images and self.test_labels:
            more_x, more_y = _read_pair(self.test_images, self.test_labels)
            if (more_x.shape[1:], more_y.shape[1:]) != (x.shape[1:], y.shape[1:]):
                raise NNFrameError(
                    f"{self.test_images} holds samples of shape {more_x.shape[1:]}, but "
                    f"{self.images} of {x.shape[1:]}. Use files of one dataset."
                )
            x, y, test_rows = np.concatenate([x, more_x]), np.concatenate([y, more_y]), len(more_x)
        return self._from_arrays(x, y, task, test_rows, 1 / 255 if x.dtype == np.uint8 else None)


def _read_pair(images: Path, labels: Path) -> tuple[np.ndarray, np.ndarray]:
    for path in images, labels:
        if not path.exists():
            raise NNFrameError(
                f"{path}: there is no such file. Check the path. Fashion-MNIST comes with "
                "`apt install dataset-fashion-mnist` on Debian and Ubuntu, and is at "
                "https://github.com/zalandoresearch/fashion-mnist."
            )
    x, y = read_array(images, "x"), read_array(labels, "y")
    if len(x) != len(y):
        raise NNFrameError(
            f"{images} holds {len(x):,} images, but {labels} {len(y):,} labels. "
            "Use files that belong together."
        )
    return x, y


@dataclass
class UniformRandom(Dataset, builtin=True):
    """Inputs drawn from [0, 1), with random targets of the kind that the cost takes.

    The training and validation splits are rounded down to whole batches.

    Attributes:
        ntrain: Rows for training and validation together.
        ntest: Test rows. `test_pct` plays no part.
        nin: The number of inputs, or the shape of a sample.
        nout: The number of classes or values, or the shape of a model's output.
    """

    ntrain: Count
    ntest: Natural
    nin: Count | tuple[Count, ...]
    nout: Count | tuple[Count, ...]
    _: KW_ONLY
    validation_pct: Percent = 0

    def _prepare(self, task: Task | None) -> Data:
        if isinstance(task, dict):
            raise SettingError(f"UniformRandom has one target, not {list(task)}. Use Arrays.")
        rng, count = self._random_stream("data"), self.ntrain + self.ntest
        nin, nout = (n if isinstance(n, tuple) else (n,) for n in (self.nin, self.nout))
        size = 8 * count * int(np.prod(nin, dtype=object) + np.prod(nout, dtype=object))
        check_fits(size, "UniformRandom", "Lower ntrain, nin or nout.")
        x = rng.random((count, *nin), work_dtype(self.backend.dtype))
        y: np.ndarray
        target: Target
        if task == "regression":
            y, target = rng.random((count, *nout)), Values([str(i) for i in range(nout[-1])])
        elif task == "binary":
            y, target = rng.integers(2, size=(count, *nout)), Flags(nout[-1])
        else:
            y = rng.integers(nout[-1], size=(count, *nout[:-1]))
            target = Classes(list(range(nout[-1])))
        splitter = self._splitter(self.ntrain, self.ntest, None)
        splitter.rng = rng
        if splitter.groups is None and splitter.times is None:
            splitter.batch_size = self.backend.batch_size
        plan = splitter.plan()
        while plan.notes:  # This dataset is often loaded outside an experiment.
            warn(f"UniformRandom: {plan.notes.pop(0)}")
        return Data(x, y, ArrayEncoder(), target, splitter, plan)
