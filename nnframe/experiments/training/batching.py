"""The arrays of a batch."""

import numpy as np

from nnframe.backends.cache import prefetcher
from nnframe.backends.memory import aligned_zeros
from nnframe.datasets.data import Data
from nnframe.model.base import Model
from nnframe.rules.updater import Feed


class Batcher:
    """Gathers rows into arrays that stay in place, as a tape needs them to."""

    def __init__(
        self, model: Model, data: Data, targets: np.ndarray, weights: np.ndarray | None
    ) -> None:
        device = model.root.context.device
        self.data, self.targets, self.weights = data, targets, weights
        self.ops, self.dtype = device.ops, device.work_dtype
        self.x_dtype = data.x.dtype if data.x.dtype.kind in "iuV" and not data.scale else self.dtype
        # The kernels gather from a C-ordered array whose dtype needs no conversion.
        plain = isinstance(data.x, np.ndarray) and data.x.flags.c_contiguous
        self.plain = plain and (data.scale or data.x.dtype == self.x_dtype)
        self.prefetch = prefetcher(data.x)
        self.arrays: dict[tuple[int, float], list[np.ndarray]] = {}

    def take(self, rows: np.ndarray, share: float) -> list[np.ndarray]:
        """The inputs, the targets, and each row's weight in the cost: `share` times its own."""
        ops, data, targets = self.ops, self.data, self.targets
        index, x, y, dloss = self._arrays(len(rows), share)
        index[...] = rows
        if self.weights is not None:
            np.multiply(self.weights[rows], share, out=dloss)
        if self.prefetch:
            ops.call(self.prefetch, index)
        if not self.plain:
            ops.call(lambda: ops.convert(data.inputs(index), x))
        elif data.scale:
            ops.gather_scaled(data.x, index, data.scale, x)
        else:
            ops.gather(data.x, index, x)
        if targets.size and targets.flags.c_contiguous:
            ops.gather(targets, index, y)
        elif targets.size:
            ops.call(lambda: ops.convert(targets[index], y))
        return [x, y, dloss]

    def feeds(self, batches: np.ndarray) -> list[Feed]:
        """What a tape of `take` needs, to gather these whole batches of rows in turn."""
        share = 1 / batches.shape[1]
        index, *_, dloss = self._arrays(batches.shape[1], share)
        feeds = [(index, np.ascontiguousarray(batches, index.dtype))]
        if self.weights is not None:
            feeds.append((dloss, (self.weights[batches] * share).astype(self.dtype)))
        return feeds

    def _arrays(self, rows: int, share: float) -> list[np.ndarray]:
        if (rows, share) not in self.arrays:
            self.arrays[rows, share] = [
                np.zeros(rows, np.int64),
                aligned_zeros((rows, *self.data.x.shape[1:]), self.x_dtype),
                aligned_zeros((rows, *self.targets.shape[1:]), self.targets.dtype),
                np.full(rows, share, self.dtype),
            ]
        return self.arrays[rows, share]
