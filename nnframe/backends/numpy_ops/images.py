"""Convolution and pooling, over images of shape (rows, height, width, channels).

A `window` is six int64: a patch's height and width, the strides down and across, and the padding
at the top and on the left. The padding on the other sides is what the output's shape calls for.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnframe.backends.numpy_ops.dense import DenseOps

Array = np.ndarray


def unfold(x: Array, window: Array, out: tuple[int, ...], fill: float = 0) -> tuple[Array, Array]:
    """Two views of a padded copy of x: a patch for each pixel of the output, and x itself.

    The first has the shape (rows, out height, out width, window height, window width, channels).
    """
    height, width, down, across, top, left = window
    bottom, right = top + x.shape[1], left + x.shape[2]
    size = max((out[1] - 1) * down + height, bottom), max((out[2] - 1) * across + width, right)
    padded = np.full((len(x), *size, x.shape[3]), fill, x.dtype)
    inside = padded[:, top:bottom, left:right]
    inside[...] = x
    view = sliding_window_view(padded, (height, width), (1, 2), writeable=True)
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


class ImageOps(DenseOps):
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
        """`dense` on each patch, image by image. w is (height, width, channels, outputs)."""
        w = w.reshape(-1, w.shape[3])
        for i, image in enumerate(unfold(x, window, y.shape)[0]):
            patches = np.ascontiguousarray(image).reshape(*y.shape[1:3], len(w))
            self.dense(patches, w, b, activation, 1.0, None if z is None else z[i], y[i])

    def convolve_grad(
        self,
        x: Array,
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
        """The gradients of `convolve`. `saved` is as for `activate_grad`."""
        dz = np.empty_like(dy)
        self.activate_grad(saved, dy, activation, dz)
        if db is not None:
            db[...] = dz.sum(axis=(0, 1, 2), dtype=np.float64)
        if dw is not None:
            dw[...] = 0
            for i, image in enumerate(unfold(x, window, dy.shape)[0]):
                dw += np.tensordot(image, dz[i], ((0, 1), (0, 1)))
        if dx is not None:
            for i in range(len(x)):
                fold(np.tensordot(dz[i : i + 1], w, (3, 3)), window, dx[i : i + 1])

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
