"""Convolution and pooling, over images of shape (rows, height, width, channels).

A `window` is six int64: a patch's height and width, the strides down and across, and the padding
at the top and on the left. The padding on the other sides is what the output's shape calls for.
A convolution's may have two more: the dilation down and across.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnframe.backends.numpy_ops.dense import DenseOps
from nnframe.backends.numpy_ops.norms import NormOps

Array = np.ndarray


def unfold(x: Array, window: Array, out: tuple[int, ...], fill: float = 0) -> tuple[Array, Array]:
    """Two views of a padded copy of x: a patch for each pixel of the output, and x itself.

    The first has the shape (rows, out height, out width, window height, window width, channels).
    """
    down, across, top, left = window[2:6]
    dilation = window[6:] if len(window) > 6 else (1, 1)
    height, width = (window[:2] - 1) * dilation + 1
    bottom, right = top + x.shape[1], left + x.shape[2]
    size = max((out[1] - 1) * down + height, bottom), max((out[2] - 1) * across + width, right)
    padded = np.full((len(x), *size, x.shape[3]), fill, x.dtype)
    inside = padded[:, top:bottom, left:right]
    inside[...] = x
    view = sliding_window_view(padded, (height, width), (1, 2), writeable=True)
    view = view[..., :: dilation[0], :: dilation[1]]
    return np.moveaxis(view[:, ::down, ::across][:, : out[1], : out[2]], 3, 5), inside


def fold(dpatches: Array, window: Array, dx: Array) -> None:
    """The gradient of `unfold`: each pixel gets the sum over the patches that it lies in."""
    sums, inside = unfold(np.zeros_like(dx), window, dpatches.shape)
    for i, j in np.ndindex(*window[:2]):  # Patches overlap, so not all at once.
        sums[:, :, :, i, j] += dpatches[:, :, :, i, j]
    dx[...] = inside


def pixel_counts(x: Array, window: Array, out: tuple[int, ...]) -> Array:
    """How many pixels of each patch are not padding."""
    return unfold(np.ones((1, *x.shape[1:3], 1), x.dtype), window, out)[0].sum(axis=(3, 4))


def groups_of(w: Array, channels: int) -> list[tuple[slice, slice]]:
    """Each group's input channels and output channels."""
    size, width = w.shape[2], w.shape[3] * w.shape[2] // channels
    groups = range(channels // size)
    return [(slice(i * size, (i + 1) * size), slice(i * width, (i + 1) * width)) for i in groups]


class ImageOps(DenseOps, NormOps):
    def convolve(
        self,
        x: Array,
        w: Array,
        b: Array | None,
        window: Array,
        activation: int,
        z: Array | None,
        y: Array,
        /,
    ) -> None:
        """`dense` on each patch, image by image. w is (height, width, channels, outputs).

        If w has fewer channels than x, each group of so many gives its share of the outputs.
        """
        for inputs, outputs in groups_of(w, x.shape[3]):
            matrix = w[..., outputs].reshape(np.prod(w.shape[:3]), -1)
            bias = None if b is None else b[outputs]
            for i, image in enumerate(unfold(x[..., inputs], window, y.shape)[0]):
                patches = np.ascontiguousarray(image).reshape(*y.shape[1:3], len(matrix))
                sums, results = np.empty((2, *y.shape[1:3], matrix.shape[1]), y.dtype)
                self.dense(patches, matrix, bias, activation, 1.0, sums, results)
                y[i, ..., outputs] = results
                if z is not None:
                    z[i, ..., outputs] = sums

    def convolve_norm(
        self,
        x: Array,
        w: Array,
        b: Array | None,
        window: Array,
        mean: Array,
        variance: Array,
        gain: Array,
        bias: Array,
        epsilon: float,
        residual: Array | None,
        activation: int,
        y: Array,
        /,
    ) -> None:
        """y = activation(batch_norm(convolve(x)) + residual), keeping nothing for a gradient."""
        self.convolve(x, w, b, window, 0, None, z := np.empty_like(y))
        self.batch_norm(z, mean, variance, gain, bias, epsilon, y)
        self.activate(y.copy() if residual is None else y + residual, activation, y)

    def convolve_grad(
        self,
        x: Array | None,
        w: Array,
        saved: Array,
        dy: Array,
        window: Array,
        activation: int,
        dw: Array | None,
        db: Array | None,
        dx: Array | None,
        /,
    ) -> None:
        """The gradients of `convolve`. `saved` is as for `activate_grad`. Only dw needs x."""
        dz = np.empty_like(dy)
        self.activate_grad(saved, dy, activation, dz)
        if db is not None:
            db[...] = dz.sum(axis=(0, 1, 2), dtype=np.float64)
        if dw is not None:
            assert x is not None
            dw[...] = 0
            for inputs, outputs in groups_of(w, x.shape[3]):
                for i, image in enumerate(unfold(x[..., inputs], window, dy.shape)[0]):
                    dw[..., outputs] += np.tensordot(image, dz[i, ..., outputs], ((0, 1), (0, 1)))
        if dx is not None:
            for inputs, outputs in groups_of(w, dx.shape[3]):
                for i in range(len(dx)):
                    dpatches = np.tensordot(dz[i : i + 1, ..., outputs], w[..., outputs], (3, 3))
                    fold(dpatches, window, dx[i : i + 1, ..., inputs])

    def add_bias(self, b: Array, z: Array, /) -> None:
        z += b

    def add_bias_grad(self, dz: Array, db: Array, /) -> None:
        db[...] = dz.sum(axis=tuple(range(dz.ndim - 1)), dtype=np.float64)

    def max_pool(self, x: Array, window: Array, y: Array, /) -> None:
        unfold(x, window, y.shape, -np.inf)[0].max(axis=(3, 4), out=y)

    def max_pool_grad(self, x: Array, dy: Array, window: Array, dx: Array, /) -> None:
        """Of equal pixels in a patch, the first gets the gradient."""
        patches = unfold(x, window, dy.shape, -np.inf)[0]
        offsets = np.arange(window[:2].prod())
        argmax = patches.reshape(*dy.shape[:3], len(offsets), dy.shape[3]).argmax(3, keepdims=True)
        fold(((argmax == offsets[:, None]) * dy[:, :, :, None]).reshape(patches.shape), window, dx)

    def average_pool(self, x: Array, window: Array, y: Array, /) -> None:
        """Padding does not count."""
        unfold(x, window, y.shape)[0].sum(axis=(3, 4), out=y)
        y /= pixel_counts(x, window, y.shape)

    def average_pool_grad(self, dy: Array, window: Array, dx: Array, /) -> None:
        each = (dy / pixel_counts(dx, window, dy.shape))[:, :, :, None, None]
        fold(np.broadcast_to(each, (*dy.shape[:3], *window[:2], dy.shape[3])), window, dx)
