"""A table of learned vectors."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.component import Count
from nnframe.errors import NNFrameError
from nnframe.initializers import Initializer, Normal
from nnframe.layers.base import Layer
from nnframe.parameter import SparseRows


@dataclass
class Embedding(Layer):
    """Looks up a row of `weights` for each id. Ids may have any shape. The gradient is sparse.

    Attributes:
        size: The number of rows: ids run from 0 to size - 1.
        nout: The length of a row.
        initializer: For `weights`.
    """

    size: Count
    nout: Count
    _: KW_ONLY
    initializer: Initializer = field(default_factory=Normal)

    def build(self, shape: Shape) -> Shape:
        self.weights = self._draw("weights", self.initializer, (self.size, self.nout))
        self._y = self._buffer((*shape, self.nout))
        return (*shape, self.nout)

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        if x.dtype.kind not in "biu":
            raise NNFrameError(f"{self._label} needs integer ids, got {x.dtype}. Convert them.")
        if x.size and not 0 <= x.min() <= x.max() < self.size:
            raise NNFrameError(
                f"{self._label}: ids must be in [0, {self.size}), got "
                f"{x.min() if x.min() < 0 else x.max()}. Number them from 0, or raise size."
            )
        self._ids, y = x.astype(np.int64).ravel(), self._y[len(x)]
        self._ops.gather(self.weights._data, self._ids, y.reshape(-1, self.nout))
        return y

    def bprop(self, dy: np.ndarray) -> None:
        if self.weights._wanted:
            self.weights.grad = SparseRows(self._ids, dy.reshape(-1, self.nout))
