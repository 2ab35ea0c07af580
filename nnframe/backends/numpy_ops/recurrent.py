"""Recurrence over sequences of shape (rows, steps, features): the cells, and the loop over time.

A cell's `step` takes zx = x @ w + b and zh = h @ u + ub, and the state: h, and c, which the LSTM
alone uses. It returns the next h and c, and what it keeps for `step_grad`. That takes the gradients
of the next h and c, and returns those of zx, zh, h (without the part through zh) and c.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnframe.backends.numpy_ops.activations import FORMULAS, Formula, sigmoid

Array = np.ndarray
Results = tuple[Any, ...]


class Cell(NamedTuple):
    step: Callable[[Array, Array, Array, Array], Results]
    step_grad: Callable[[list[Array], Array, Array, Array], Results]
    gates: int  # zx is this many times as wide as h, and what is kept is `kept` times as wide.
    kept: int


def elman(activation: Formula) -> Cell:
    def step(zx: Array, zh: Array, h: Array, c: Array) -> Results:
        h = activation.function(zx + zh)
        return h, c, [h]

    def step_grad(kept: list[Array], h: Array, dh: Array, dc: Array) -> Results:
        dz = dh * activation.slope(kept[0])
        return dz, dz, 0, dc

    return Cell(step, step_grad, gates=1, kept=1)


def lstm(zx: Array, zh: Array, h: Array, c: Array) -> Results:
    i, f, g, o = np.hsplit(zx + zh, 4)
    i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
    next_c = f * c + i * g
    return o * np.tanh(next_c), next_c, [i, f, g, o, c]


def lstm_grad(kept: list[Array], h: Array, dh: Array, dc: Array) -> Results:
    i, f, g, o, c = kept
    tanh_c = np.tanh(f * c + i * g)
    dc = dc + dh * o * (1 - tanh_c * tanh_c)
    di, df, do = dc * g * i * (1 - i), dc * c * f * (1 - f), dh * tanh_c * o * (1 - o)
    dz = np.hstack([di, df, dc * i * (1 - g * g), do])
    return dz, dz, 0, dc * f


def gru(zx: Array, zh: Array, h: Array, c: Array) -> Results:
    (xr, xz, xn), (hr, hz, hn) = np.hsplit(zx, 3), np.hsplit(zh, 3)
    r, z = sigmoid(xr + hr), sigmoid(xz + hz)
    n = np.tanh(xn + r * hn)
    return n + z * (h - n), c, [r, z, n, hn]


def gru_grad(kept: list[Array], h: Array, dh: Array, dc: Array) -> Results:
    r, z, n, hn = kept
    dn = dh * (1 - z) * (1 - n * n)
    dr, dz = dn * hn * r * (1 - r), dh * (h - n) * z * (1 - z)
    return np.hstack([dr, dz, dn]), np.hstack([dr, dz, dn * r]), dh * z, dc


# Ops take a cell by its position here; the native kernels number them alike.
CELLS = {
    "tanh": elman(FORMULAS["tanh"]),
    "relu": elman(FORMULAS["relu"]),
    "lstm": Cell(lstm, lstm_grad, gates=4, kept=5),
    "gru": Cell(gru, gru_grad, gates=3, kept=4),
}
CODES = {name: code for code, name in enumerate(CELLS)}
BY_CODE = list(CELLS.values())


class RecurrentOps:
    def nonzero_steps(self, x: Array, real: Array, /) -> None:
        """`real`, as `recur` takes it, is 1 for each step that is not all zeros."""
        real[...] = np.any(x, axis=2)

    def recur(
        self,
        x: Array,
        w: Array,
        b: Array,
        u: Array,
        ub: Array | None,
        real: Array,
        cell: int,
        h_prev: Array | None,
        kept: Array | None,
        y: Array,
        /,
    ) -> None:
        """Runs a cell from a state of zeros. y is the last h or, if it has three axes, every h.

        Where `real`, uint8 of shape (rows, steps), is 0, the state stays as it is and y is zero.
        For `recur_grad`, `h_prev` gets the h that each step began with, and `kept` the rest.
        """
        h = c = np.zeros((len(x), len(u)), x.dtype)
        for t in range(x.shape[1]):
            zx, zh = x[:, t] @ w + b, h @ u if ub is None else h @ u + ub
            next_h, next_c, parts = BY_CODE[cell].step(zx, zh, h, c)
            mask = real[:, t, None]
            if h_prev is not None and kept is not None:
                h_prev[:, t], kept[:, t] = h, np.where(mask, np.hstack(parts), 0)
            h, c = np.where(mask, next_h, h), np.where(mask, next_c, c)
            if y.ndim == 3:
                y[:, t] = np.where(mask, h, 0)
        if y.ndim == 2:
            y[...] = h

    def recur_grad(
        self,
        u: Array,
        real: Array,
        h_prev: Array,
        kept: Array,
        dy: Array,
        cell: int,
        dzx: Array,
        dzh: Array | None,
        /,
    ) -> None:
        """The gradients of each step's zx and zh. They are equal in all cells but the GRU."""
        dc = np.zeros((len(dy), len(u)), dy.dtype)
        dh = dy if dy.ndim == 2 else dc
        for t in reversed(range(h_prev.shape[1])):
            parts, mask = np.hsplit(kept[:, t], BY_CODE[cell].kept), real[:, t, None]
            dh_total = dh + dy[:, t] if dy.ndim == 3 else dh
            dzx_t, dzh_t, dh_direct, dc_prev = BY_CODE[cell].step_grad(
                parts, h_prev[:, t], dh_total, dc
            )
            dh, dc = np.where(mask, dh_direct + dzh_t @ u.T, dh), np.where(mask, dc_prev, dc)
            dzx[:, t] = np.where(mask, dzx_t, 0)
            if dzh is not None:
                dzh[:, t] = np.where(mask, dzh_t, 0)
