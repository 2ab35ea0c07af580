"""Made-up data, for gradient checks and timing."""

import warnings
from dataclasses import KW_ONLY, dataclass

import numpy as np

from nnframe.backends.memory import check_fits
from nnframe.component import Count, Natural, Percent
from nnframe.costs import Task
from nnframe.datasets.base import Dataset
from nnframe.datasets.data import Data
from nnframe.datasets.encoders import ArrayEncoder
from nnframe.datasets.targets import Classes, Flags, Target, Values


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
        splitter = self._splitter(self.ntrain, self.ntest, None, **self._split_columns(self.ntrain))
        splitter.rng = rng
        if splitter.groups is None and splitter.times is None:
            splitter.batch_size = self.backend.batch_size
        plan = splitter.plan()
        while plan.notes:  # This dataset is often loaded outside an experiment.
            warnings.warn(f"UniformRandom: {plan.notes.pop(0)}", stacklevel=3)
        return Data(x, y, ArrayEncoder(), target, splitter, plan)
