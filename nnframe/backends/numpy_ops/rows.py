"""Ops that treat each row of a batch on its own."""

import math

import numpy as np

Array = np.ndarray


class RowOps:
    def gather(self, source: Array, index: Array, out: Array, /) -> None:
        """out = source[index]. The index is int64; the rows may have any dtype."""
        out[...] = source[index]

    def gather_scaled(self, source: Array, index: Array, scale: float, out: Array, /) -> None:
        """out = scale * source[index], from uint8."""
        np.multiply(source[index], scale, out=out, dtype=out.dtype)

    def softmax_cross_entropy(
        self,
        logits: Array,
        labels: Array,
        class_weights: Array | None,
        smoothing: float,
        losses: Array,
        slopes: Array,
        /,
    ) -> None:
        """Each row's loss, and its derivative by that row's logits. A label of -1 gives zeros."""
        classes = logits.shape[1]
        wanted = (labels[:, None] == np.arange(classes)) * (1 - smoothing) + smoothing / classes
        wanted[labels < 0] = 0
        if class_weights is not None:
            wanted *= class_weights
        shifted = logits - logits.max(axis=1, keepdims=True)
        log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        losses[...] = -(wanted * log_p).sum(axis=1)
        slopes[...] = np.exp(log_p) * wanted.sum(axis=1, keepdims=True) - wanted

    def squared_error(self, y: Array, t: Array, losses: Array, slopes: Array, /) -> None:
        """Each row's mean of (y - t)**2, and its derivative by that row's y."""
        width = math.prod(y.shape[1:])
        losses[...] = np.square(y - t).reshape(len(y), width).sum(axis=1) / width
        slopes[...] = 2 * (y - t) / width

    def scale_rows(self, x: Array, factors: Array, out: Array, /) -> None:
        """out[i] = factors[i] * x[i]."""
        np.multiply(x.T, factors, out=out.T)

    def dot(self, a: Array, b: Array, /) -> float:
        """The inner product of two vectors, summed in float64."""
        return float(np.multiply(a, b, dtype=np.float64).sum())
