"""The base of every dataset."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends import CPU
from nnframe.component import Component, Count, Natural, Percent
from nnframe.costs import Task
from nnframe.datasets.data import SPLITS, Batches, Data
from nnframe.datasets.encoders import ArrayEncoder, Encoder
from nnframe.datasets.examples import check_examples, encode_targets
from nnframe.datasets.splits import Splitter
from nnframe.datasets.targets import Classes, Target
from nnframe.errors import NNFrameError, SettingError


@dataclass
class Dataset(Component, abstract=True):
    """Examples, divided into training, validation and test rows. A subclass defines `read`.

    After `load()`, `inputs[split]` and `targets[split]` are sequences of batches.

    Attributes:
        validation_pct: The share of the rows other than test rows that chooses the best epoch.
        test_pct: The share of all rows that is scored once, at the end.
        seed: Seeds the splits. By default the run's seed does.
        fold: `[i, k]` validates on the i-th of k parts, counting from 0, for cross-validation.
    """

    _: KW_ONLY
    validation_pct: Percent = 20
    test_pct: Percent = 20
    seed: Natural | None = None
    fold: tuple[Natural, Count] | None = None

    @cached_property
    def backend(self) -> CPU:
        """Gives the seed and the batch size. An experiment assigns its own."""
        return CPU()

    @cached_property
    def _inherited(self) -> tuple[Encoder, Target] | None:
        """A saved model's preprocessing, for a dataset that would otherwise fit its own."""
        return None

    def read(self) -> tuple[ArrayLike, ArrayLike]:
        """Returns the inputs and the targets, a row for each example."""
        raise NNFrameError(f"{type(self).__name__} must define read(), which returns (x, y).")

    def load(self, task: Task | None = None) -> None:
        """Reads and splits the data. `task` settles what the targets leave open."""
        self.data = data = self._prepare(task)
        if self.fold:
            index, count = self.fold
            if not index < count > 1:
                raise SettingError(
                    f"must be [i, k] with i < k and k > 1, got {self.fold}.", ("fold",)
                )
            data.rows["train"], data.rows["validation"] = data.folds(count)[index]
        size = self.backend.batch_size
        self.inputs: dict[str, Sequence[np.ndarray]] = {
            split: Batches(data.inputs, data.rows[split], size) for split in SPLITS
        }
        self.targets: dict[str, Sequence[np.ndarray]] = {
            split: Batches(data.y.__getitem__, data.rows[split], size) for split in SPLITS
        }

    def _prepare(self, task: Task | None) -> Data:
        return self._from_arrays(*self.read(), task)

    def _from_arrays(
        self,
        x: ArrayLike,
        y: ArrayLike,
        task: Task | None,
        test_rows: int | None = None,
        scale: float | None = None,
    ) -> Data:
        x, y = check_examples(type(self).__name__, x, y)
        y, target = encode_targets(type(self).__name__, y, task)
        stratify = isinstance(target, Classes) and y.ndim == 1
        splitter = Splitter(self._generator("splits"), y if stratify else None)
        rows = self._split(splitter, len(x), test_rows)
        return Data(x, y, rows, ArrayEncoder(scale), target, splitter, scale=scale)

    def _split(
        self, splitter: Splitter, count: int, test_rows: int | None = None
    ) -> dict[str, np.ndarray]:
        """The rows of each split. With `test_rows`, that many at the end are the test split."""
        rows = np.arange(count)
        if test_rows is None:
            rest, test = splitter.hold_out(rows, self.test_pct)
        else:
            rest, test = np.split(rows, [count - test_rows])
        train, validation = splitter.hold_out(rest, self.validation_pct)
        return {"train": train, "validation": validation, "test": test}

    def _generator(self, purpose: str) -> "np.random.Generator":
        return (self.backend if self.seed is None else CPU(self.seed))._generator(purpose)
