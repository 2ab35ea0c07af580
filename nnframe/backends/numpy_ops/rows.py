"""Ops that treat each row of a batch on its own."""

import math

import numpy as np

from nnframe.backends.numpy_ops.activations import sigmoid, softplus

Array = np.ndarray

LOSSES = {"squared": 0, "absolute": 1, "huber": 2, "logistic": 3}  # The kernels number them alike.


def _cross_entropy(
    logits: Array, targets: Array, class_weights: Array | None, losses: Array, slopes: Array
) -> None:
    if class_weights is not None:
        targets = targets * class_weights
    shifted = logits - logits.max(axis=-1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    losses[...] = -(targets * log_p).sum(axis=tuple(range(1, logits.ndim)))
    slopes[...] = np.exp(log_p) * targets.sum(axis=-1, keepdims=True) - targets


class RowOps:
    def gather(self, source: Array, index: Array, out: Array, /) -> None:
        """out = source[index]. The index is int64; the rows may have any dtype."""
        out[...] = source[index]

    def gather_scaled(self, source: Array, index: Array, scale: float, out: Array, /) -> None:
        """out = scale * source[index], from uint8."""
        np.multiply(source[index], scale, out=out, dtype=out.dtype)

    def embed(self, ids: Array, w: Array, padding_id: int | None, y: Array, /) -> None:
        """y = w[ids], or zeros for `padding_id`. The caller has checked that ids are in range."""
        np.take(w, ids.astype(np.intp, copy=False), axis=0, out=y, mode="clip")
        if padding_id is not None:
            y[ids == padding_id] = 0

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
        targets = labels[:, None] == np.arange(logits.shape[1])
        if smoothing:
            real = labels[:, None] != -1
            targets = (targets * (1 - smoothing) + smoothing / logits.shape[1]) * real
        _cross_entropy(logits, targets, class_weights, losses, slopes)

    def soft_cross_entropy(
        self,
        logits: Array,
        probabilities: Array,
        class_weights: Array | None,
        smoothing: float,
        losses: Array,
        slopes: Array,
        /,
    ) -> None:
        """The same against probabilities, as a mean over a row's steps that are not all zeros."""
        real = probabilities.any(axis=-1, keepdims=True)
        targets = (probabilities * (1 - smoothing) + smoothing / logits.shape[-1]) * real
        targets /= np.maximum(real.sum(axis=tuple(range(1, logits.ndim)), keepdims=True), 1)
        _cross_entropy(logits, targets, class_weights, losses, slopes)

    def average_steps(
        self, labels: Array, step_losses: Array, losses: Array, slopes: Array, /
    ) -> None:
        """Each row's mean loss over the steps not labelled -1. `slopes` is scaled to match."""
        share = (1 / np.maximum((labels != -1).sum(axis=1), 1)).astype(losses.dtype)
        losses[...] = step_losses.sum(axis=1) * share
        slopes *= share[:, None, None]

    def elementwise_loss(
        self, y: Array, t: Array, kind: int, delta: float, losses: Array, slopes: Array, /
    ) -> None:
        """Each row's mean loss, and its derivative by that row's y. Only Huber's has a `delta`.

        A target of NaN is unknown, and adds nothing to either.
        """
        error, width = y - t, math.prod(y.shape[1:])
        if kind == LOSSES["squared"]:
            loss, slope = np.square(error), 2 * error
        elif kind == LOSSES["absolute"]:
            loss, slope = np.abs(error), np.sign(error)
        elif kind == LOSSES["huber"]:
            slope = np.clip(error, -delta, delta)
            loss = slope * (error - slope / 2)
        else:
            loss, slope = t * softplus(-y) + (1 - t) * softplus(y), sigmoid(y) - t
        loss[np.isnan(t)] = slope[np.isnan(t)] = 0
        losses[...] = loss.reshape(len(y), width).sum(axis=1) / width
        slopes[...] = slope / width

    def scale_rows(self, x: Array, factors: Array, out: Array, /) -> None:
        """out[i] = factors[i] * x[i]."""
        np.multiply(x.T, factors, out=out.T)

    def dot(self, a: Array, b: Array, /) -> float:
        """The inner product of two vectors, summed in float64."""
        return float(np.multiply(a, b, dtype=np.float64).sum())
