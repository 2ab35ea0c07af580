"""Matrix products, and the element-wise ops of layers and learning rules."""

import math

import numpy as np

from nnframe.backends.numpy_ops.activations import BY_CODE

Array = np.ndarray

PAIRS = 32  # This many bfloat16 pairs lie side by side in a panel of `narrow`.


def as_matrix(array: Array) -> Array:
    if array.ndim == 2:
        return array
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def is_kept(positions: Array, rate: float, seed: Array) -> Array:
    """Dropout's mask: a hash of the 32-bit seed[0] and each uint32 position.

    So the backward pass makes it again, and threads need no shared generator. The mixer is
    MurmurHash3's finaliser.
    """
    bits = positions * np.uint32(0x9E3779B9) + np.uint32(seed[0])
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits >= int(rate * 2**32)


def dropped(x: Array, rate: float, seed: Array) -> Array:
    if not rate:
        return x
    kept = is_kept(np.arange(x.size, dtype=np.uint32), rate, seed).reshape(x.shape)
    return x * kept * (1 / (1 - rate))


class DenseOps:
    def dense(
        self,
        x: Array,
        w: Array,
        b: Array | None,
        activation: int,
        scale: float,
        z: Array | None,
        y: Array,
        /,
    ) -> None:
        """z = scale * x @ w + b and y = activation(z), over the last axis of x."""
        np.matmul(as_matrix(x), w, out=as_matrix(y))
        if scale != 1:
            y *= scale
        if b is not None:
            y += b
        if z is not None:
            z[...] = y
        if activation:
            y[...] = BY_CODE[activation].function(y)

    def dense_grad(
        self,
        x: Array,
        w: Array,
        dz: Array,
        scale: float,
        dw: Array | None,
        db: Array | None,
        dx: Array | None,
        /,
    ) -> None:
        """The gradients of z = scale * x @ w + b."""
        dz = as_matrix(dz)
        if db is not None:
            dz.sum(axis=0, out=db)
        if scale != 1:
            dz = dz * scale
        if dw is not None:
            np.matmul(as_matrix(x).T, dz, out=dw)
        if dx is not None:
            np.matmul(dz, w.T, out=as_matrix(dx))

    def narrow(self, w: Array, transposed: bool, pairs: Array, /) -> float:
        """Copies w or w.T as bfloat16. Returns 1 if that changes no product, and otherwise 0.

        The float32 `pairs[i, row, j]` holds column 2 * PAIRS * i + j in its high half, and the
        column PAIRS further on in its low half.
        """
        bits = np.asarray(w.T if transposed else w, np.float32).view(np.uint32)
        bits = np.pad(bits, [(0, 0), (0, 2 * PAIRS * len(pairs) - bits.shape[1])])
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        first, second = rounded.reshape(len(bits), len(pairs), 2, PAIRS).transpose(2, 1, 0, 3)
        pairs[...] = (first << 16 | second).view(np.float32)
        return float(np.array_equal(bits, rounded << 16))

    def narrow_dense(
        self, x: Array, pairs: Array, b: Array | None, activation: int, scale: float, y: Array, /
    ) -> None:
        """`dense` for one row, with weights from `narrow`."""
        bits = pairs.astype(np.float32).view(np.uint32)
        w = np.stack([bits >> 16 << 16, bits << 16]).view(np.float32).transpose(2, 1, 0, 3)
        w = w.reshape(len(w), 2 * PAIRS * len(pairs))[:, : y.shape[-1]]
        DenseOps.dense(self, x, w, b, activation, scale, None, y)

    def add(self, a: Array, b: Array, out: Array, /) -> None:
        """out = a + b, and `out` may be either."""
        np.add(a, b, out=out)

    def convert(self, x: Array, out: Array, /) -> None:
        """out = x, in any dtypes and layouts."""
        out[...] = x

    def round_to_half(self, x: Array, out: Array, /) -> None:
        """Rounds to the nearest float16, which may be infinite. `out` may be x."""
        with np.errstate(over="ignore"):
            out[...] = x.astype(np.float16)

    def activate(self, z: Array, activation: int, y: Array, /) -> None:
        y[...] = BY_CODE[activation].function(z)

    def activate_grad(self, saved: Array, dy: Array, activation: int, dz: Array, /) -> None:
        """`saved` is z for an activation that needs its input, and y for the others."""
        np.multiply(dy, BY_CODE[activation].slope(saved), out=dz, casting="same_kind")

    def gate(self, z: Array, activation: int, y: Array, /) -> None:
        """y = activation(a) * b, where a and b are the halves of each row of z."""
        a, b = np.split(z, 2, axis=-1)
        y[...] = BY_CODE[activation].function(a) * b

    def gate_grad(self, z: Array, dy: Array, activation: int, dz: Array, /) -> None:
        formula, (a, b), (da, db) = BY_CODE[activation], np.split(z, 2, -1), np.split(dz, 2, -1)
        gate = formula.function(a)
        da[...] = dy * b * formula.slope(a if formula.needs_input else gate)
        db[...] = dy * gate

    def dropout(self, x: Array, rate: float, seed: Array, y: Array, /) -> None:
        """Zeroes a share `rate` of x, and scales up the rest."""
        y[...] = dropped(x, rate, seed)
