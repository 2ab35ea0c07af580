"""A table of learned vectors."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.component import Count, Natural
from nnframe.errors import NNFrameError, SettingError
from nnframe.initializers import Initializer, Normal
from nnframe.layers.base import Layer
from nnframe.parameter import SparseRows


@dataclass
class Embedding(Layer, builtin=True):
    """Looks up a row of `weights` for each id. Ids may have any shape. The gradient is sparse.

    Attributes:
        size: The number of rows: ids run from 0 to size - 1.
        nout: The length of a row.
        padding_id: An id that stands for padding. It gives zeros, and its row is not learned.
        initializer: For `weights`.
    """

    size: Count
    nout: Count
    _: KW_ONLY
    padding_id: Natural | None = None
    initializer: Initializer = field(default_factory=Normal)

    def __post_init__(self) -> None:
        if (self.padding_id or 0) >= self.size:
            raise SettingError(
                f"must be less than size ({self.size}), got {self.padding_id}.", ("padding_id",)
            )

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
        if self.padding_id is not None:
            y[x == self.padding_id] = 0
        return y

    def bprop(self, dy: np.ndarray) -> None:
        if self.weights._wanted:
            real = slice(None) if self.padding_id is None else self._ids != self.padding_id
            self.weights.grad = SparseRows(self._ids[real], dy.reshape(-1, self.nout)[real])
