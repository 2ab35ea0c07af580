"""Normalisation. The last axis holds the features, and all others count as rows."""

import numpy as np

from nnframe.backends.numpy_ops.dense import dropped

Array = np.ndarray


def mean_of_rows(x: Array) -> Array:
    # Across rows NumPy adds one at a time, and float32 would lose digits over a batch of images.
    return x.mean(axis=tuple(range(x.ndim - 1)), dtype=np.float64).astype(x.dtype)


def affine_grad(xhat: Array, dy: Array, dgain: Array | None, dbias: Array | None) -> None:
    """The gradients of y = xhat * gain + bias."""
    for out, terms in (dgain, dy * xhat), (dbias, dy):
        if out is not None:
            out[...] = terms.reshape(-1, len(out)).sum(axis=0, dtype=np.float64)


def standardized(x: Array, epsilon: float, centred: bool) -> tuple[Array, Array]:
    """Each row over its root mean square, and that divisor."""
    x = x - x.mean(axis=-1, keepdims=True) if centred else x
    std = np.sqrt(np.square(x).mean(axis=-1, keepdims=True) + epsilon)
    return x / std, std


class NormOps:
    def moments(self, x: Array, mean: Array, variance: Array, /) -> None:
        """Computes each feature's mean and biased variance over the rows."""
        mean[...] = mean_of_rows(x)
        variance[...] = mean_of_rows(np.square(x - mean))

    def update_moments(
        self,
        mean: Array,
        variance: Array,
        count: int,
        decay: float,
        running_mean: Array,
        running_variance: Array,
        /,
    ) -> None:
        """Moves the running averages towards the mean and the unbiased variance of `count` rows."""
        running_mean += (1 - decay) * (mean - running_mean)
        running_variance += (1 - decay) * (variance * (count / (count - 1)) - running_variance)

    def batch_norm(
        self,
        x: Array,
        mean: Array,
        variance: Array,
        gain: Array,
        bias: Array,
        epsilon: float,
        y: Array,
        /,
    ) -> None:
        y[...] = (x - mean) * (gain / np.sqrt(variance + epsilon)) + bias

    def batch_norm_grad(
        self,
        x: Array,
        mean: Array,
        variance: Array,
        gain: Array,
        dy: Array,
        epsilon: float,
        batch_moments: bool,
        dgain: Array | None,
        dbias: Array | None,
        dx: Array | None,
        /,
    ) -> None:
        """With `batch_moments`, the mean and the variance are those of x, and so depend on it."""
        std = np.sqrt(variance + epsilon)
        xhat = (x - mean) / std
        affine_grad(xhat, dy, dgain, dbias)
        if dx is not None:
            if batch_moments:
                dy = dy - mean_of_rows(dy) - xhat * mean_of_rows(dy * xhat)
            dx[...] = dy * (gain / std)

    def layer_norm(
        self, x: Array, gain: Array, bias: Array | None, epsilon: float, centred: bool, y: Array, /
    ) -> None:
        """Unless `centred`, the mean counts as zero, which is RMS normalisation."""
        y[...] = standardized(x, epsilon, centred)[0] * gain + (0 if bias is None else bias)

    def layer_norm_grad(
        self,
        x: Array,
        gain: Array,
        dy: Array,
        epsilon: float,
        centred: bool,
        dgain: Array | None,
        dbias: Array | None,
        dx: Array | None,
        /,
    ) -> None:
        xhat, std = standardized(x, epsilon, centred)
        affine_grad(xhat, dy, dgain, dbias)
        if dx is not None:
            dxhat = dy * gain
            shift = dxhat.mean(axis=-1, keepdims=True) if centred else 0
            dx[...] = (dxhat - shift - xhat * (dxhat * xhat).mean(axis=-1, keepdims=True)) / std

    def add_norm(
        self,
        total: Array,
        x: Array,
        gain: Array,
        bias: Array | None,
        epsilon: float,
        centred: bool,
        rate: float,
        seed: Array,
        y: Array,
        /,
    ) -> None:
        """total = x + dropout(total), and y = layer_norm(total)."""
        np.add(x, dropped(total, rate, seed), out=total)
        NormOps.layer_norm(self, total, gain, bias, epsilon, centred, y)

    def add_norm_grad(
        self,
        total: Array,
        gain: Array,
        dy: Array,
        dskip: Array | None,
        skips_norm: bool,
        epsilon: float,
        centred: bool,
        rate: float,
        seed: Array,
        dgain: Array | None,
        dbias: Array | None,
        dx: Array,
        dbranch: Array | None,
        /,
    ) -> None:
        """`dskip` is a further gradient: for `total` if `skips_norm`, and otherwise for y.

        `dbranch` is the gradient for what `total` held at first.
        """
        if dskip is not None and not skips_norm:
            dy = dy + dskip
        NormOps.layer_norm_grad(self, total, gain, dy, epsilon, centred, dgain, dbias, dx)
        if dskip is not None and skips_norm:
            dx += dskip
        if dbranch is not None:
            dbranch[...] = dropped(dx, rate, seed)
