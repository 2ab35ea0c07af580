"""Normalisation. The last axis holds the features, and all others count as rows."""

import numpy as np

Array = np.ndarray


def mean_of_rows(x: Array) -> Array:
    # Across rows NumPy adds one at a time, and float32 would lose digits over a batch of images.
    return x.mean(axis=tuple(range(x.ndim - 1)), dtype=np.float64).astype(x.dtype)


def affine_grad(xhat: Array, dy: Array, dgain: Array | None, dbias: Array | None) -> None:
    """The gradients of y = xhat * gain + bias."""
    for out, terms in (dgain, dy * xhat), (dbias, dy):
        if out is not None:
            out[...] = terms.reshape(-1, len(out)).sum(axis=0, dtype=np.float64)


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

    def layer_norm(self, x: Array, gain: Array, bias: Array, epsilon: float, y: Array, /) -> None:
        std = np.sqrt(x.var(axis=-1, keepdims=True) + epsilon)
        y[...] = (x - x.mean(axis=-1, keepdims=True)) / std * gain + bias

    def layer_norm_grad(
        self,
        x: Array,
        gain: Array,
        dy: Array,
        epsilon: float,
        dgain: Array | None,
        dbias: Array | None,
        dx: Array | None,
        /,
    ) -> None:
        std = np.sqrt(x.var(axis=-1, keepdims=True) + epsilon)
        xhat = (x - x.mean(axis=-1, keepdims=True)) / std
        affine_grad(xhat, dy, dgain, dbias)
        if dx is not None:
            dxhat = dy * gain
            projection = (dxhat * xhat).mean(axis=-1, keepdims=True)
            dx[...] = (dxhat - dxhat.mean(axis=-1, keepdims=True) - xhat * projection) / std
