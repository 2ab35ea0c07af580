"""Ops on the steps of padded sequences, of shape (rows, steps, features).

`real` is uint8 of shape (rows, steps), with 0 for padding. An `index` is int64, and names for each
row some of its steps, none twice. An entry of -1 names none.
"""

import numpy as np

Array = np.ndarray


class StepOps:
    def other_ids(self, ids: Array, padding_id: int, real: Array, /) -> None:
        """`real` is 1 for each step that holds an id other than `padding_id`."""
        real[...] = np.any(ids != padding_id, axis=tuple(range(2, ids.ndim)))

    def average_real_steps(self, x: Array, real: Array, y: Array, /) -> None:
        """Each row's mean over its real steps, or zeros if it has none."""
        counts = np.maximum(real.sum(axis=1, keepdims=True), 1)
        y[...] = np.where(real[..., None], x, 0).sum(axis=1) / counts

    def average_real_steps_grad(self, dy: Array, real: Array, dx: Array, /) -> None:
        counts = np.maximum(real.sum(axis=1, keepdims=True), 1)
        dx[...] = np.where(real[..., None], (dy / counts)[:, None], 0)

    def take_steps(self, x: Array, index: Array, y: Array, /) -> None:
        """y[row, i] = x[row, index[row, i]], or zeros."""
        y[...] = np.where(index[..., None] < 0, 0, np.take_along_axis(x, index[..., None], 1))

    def put_steps(self, x: Array, index: Array, y: Array, /) -> None:
        """The gradient of `take_steps`: y[row, index[row, i]] = x[row, i], and zeros elsewhere."""
        y[...] = 0
        y[np.nonzero(index >= 0)[0], index[index >= 0]] = x[index >= 0]
