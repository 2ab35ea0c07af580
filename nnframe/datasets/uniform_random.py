"""Made-up data, for gradient checks and timing."""

import warnings
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction

import numpy as np

from nnframe.backends.memory import check_fits
from nnframe.component import Count, Natural, Percent
from nnframe.costs import Task
from nnframe.datasets.base import Dataset
from nnframe.datasets.data import Data
from nnframe.datasets.encoders import ArrayEncoder
from nnframe.datasets.splits import Splitter
from nnframe.datasets.targets import Classes, Flags, Target, Values


@dataclass
class UniformRandom(Dataset):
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
        rng, count = self._generator("data"), self.ntrain + self.ntest
        nin, nout = (n if isinstance(n, tuple) else (n,) for n in (self.nin, self.nout))
        size = 8 * count * int(np.prod(nin, dtype=object) + np.prod(nout, dtype=object))
        check_fits(size, "UniformRandom", "Lower ntrain, nin or nout.")
        x = rng.random((count, *nin), self.backend._work_dtype)
        y: np.ndarray
        target: Target
        if task == "regression":
            y, target = rng.random((count, *nout)), Values([str(i) for i in range(nout[-1])])
        elif task == "binary":
            y, target = rng.integers(2, size=(count, *nout)), Flags(nout[-1])
        else:
            y = rng.integers(nout[-1], size=(count, *nout[:-1]))
            target = Classes(list(range(nout[-1])))
        return Data(x, y, self._whole_batches(), ArrayEncoder(), target, Splitter(rng))

    def _whole_batches(self) -> dict[str, np.ndarray]:
        size = self.backend.batch_size
        batches, share = self.ntrain // size, Fraction(str(self.validation_pct)) / 100
        train, validation = int((1 - share) * batches) * size, int(share * batches) * size
        if share and not validation:
            warnings.warn(
                f"UniformRandom: {self.validation_pct:g}% of {batches} batches rounds to no "
                "validation data. Raise ntrain or validation_pct, or lower batch_size.",
                stacklevel=4,
            )
        return {
            "train": np.arange(train),
            "validation": np.arange(train, train + validation),
            "test": np.arange(self.ntrain, self.ntrain + self.ntest),
        }
