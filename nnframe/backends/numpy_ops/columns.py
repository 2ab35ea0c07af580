"""Ops that treat each column of a table on its own."""

import numpy as np

from nnframe.backends.numpy_ops.dense import as_matrix

Array = np.ndarray

BAG_LEVELS = 128  # An entry of a bag is id * BAG_LEVELS + weight.
MAX_BAG_IDS = 2**24 // BAG_LEVELS  # With more, float32 could not hold every entry.


def unpacked(bags: Array, size: int) -> tuple[Array, Array]:
    """Each entry's id and weight. Both are 0 unless the id is one of `size`."""
    entries = np.rint(bags)
    valid = (entries > 0) & (entries < size * BAG_LEVELS)
    return np.divmod(np.where(valid, entries, 0).astype(np.int64), BAG_LEVELS)


def pieces_at(places: Array, count: int) -> tuple[Array, Array]:
    """The piece that each place lies in, and the fraction of that piece that lies before it."""
    pieces = places.astype(np.int64).clip(0, count - 1)
    return pieces, places - pieces.astype(places.dtype)


class ColumnOps:
    def scale_columns(self, x: Array, factors: Array, y: Array, /) -> None:
        """y[..., j] = factors[j] * x[..., j]."""
        np.multiply(x, factors, out=y)

    def copy_columns(self, x: Array, start: int, count: int, out_start: int, out: Array, /) -> None:
        out[..., out_start : out_start + count] = x[..., start : start + count]

    def dot_columns(self, a: Array, b: Array, out: Array, /) -> None:
        """out[j] = the sum of a[..., j] * b[..., j]."""
        np.einsum("ij,ij->j", as_matrix(a), as_matrix(b), out=out)

    def unpack_bags(self, x: Array, size: int, ids: Array, shares: Array, /) -> None:
        """A row of `shares` holds its entries' weights, scaled to a length of 1."""
        ids[...], weights = unpacked(x, size)
        shares[...] = weights / np.sqrt(np.maximum((weights**2).sum(axis=1, keepdims=True), 1))

    def embed_bags(self, ids: Array, shares: Array, w: Array, y: Array, /) -> None:
        """y[i] = the sum over j of shares[i, j] * w[ids[i, j]]."""
        np.matmul(shares[:, None], w.take(ids, axis=0), out=y[:, None])

    def embed_bags_grad(self, ids: Array, shares: Array, dy: Array, dw: Array, /) -> None:
        rows, places = np.nonzero(shares)
        ids, shares = ids[rows, places], shares[rows, places]
        for k in range(dw.shape[1]):
            dw[:, k] = np.bincount(ids, shares * dy[rows, k], len(dw))

    def embed_columns(
        self,
        x: Array,
        others: Array,
        columns: Array,
        sizes: Array,
        w: Array,
        rows: Array,
        y: Array,
        /,
    ) -> None:
        """y is x[:, others] and then w[rows]. A code picks one of its column's sizes[c] rows."""
        codes = np.fmin(np.fmax(np.rint(x[:, columns]), 0), sizes - 1)
        rows[...] = codes.astype(np.int64) + np.cumsum(sizes) - sizes
        vectors = w[rows].reshape(len(x), y.shape[1] - len(others))
        np.concatenate([x[:, others], vectors], axis=1, out=y)

    def embed_columns_grad(
        self, dy: Array, others: Array, dvectors: Array, dx: Array | None, /
    ) -> None:
        """`dvectors` has the shape of w[rows]. The codes get no gradient."""
        dvectors[...] = dy[:, len(others) :].reshape(dvectors.shape)
        if dx is not None:
            dx[...] = 0
            dx[:, others] = dy[:, : len(others)]

    def piecewise_linear(
        self, x: Array, columns: Array, knots: Array, w: Array, places: Array, y: Array, /
    ) -> None:
        """y is x and then, for each c, the sum over j of clip(places[:, c] - j, 0, 1) * w[c, j].

        places[:, c] is where x[:, columns[c]] lies in knots[c]: 2.5 is halfway from knot 2 to 3.
        """
        for c, column in enumerate(columns):
            places[:, c] = np.interp(x[:, column], knots[c], np.arange(knots.shape[1]))
        places[np.isnan(places)] = 0
        pieces, fractions = pieces_at(places, w.shape[1])
        at = np.arange(len(columns)), pieces
        vectors = w.cumsum(axis=1)[at] - (1 - fractions[..., None]) * w[at]
        np.concatenate([x, vectors.reshape(len(x), y.shape[1] - x.shape[1])], axis=1, out=y)

    def piecewise_linear_grad(self, places: Array, dy: Array, nin: int, dw: Array, /) -> None:
        """`nin` is the width of x."""
        columns, count, nout = dw.shape
        pieces, fractions = pieces_at(places, count)
        at = np.arange(columns), pieces
        dvectors = dy[:, nin:].reshape(len(dy), columns, nout)
        dw[...] = 0
        np.add.at(dw, at, dvectors)
        dw[:, ::-1] = dw[:, ::-1].cumsum(axis=1)
        np.add.at(dw, at, (fractions[..., None] - 1) * dvectors)

    def piecewise_linear_input_grad(
        self,
        x: Array,
        columns: Array,
        knots: Array,
        w: Array,
        places: Array,
        dy: Array,
        dx: Array,
        /,
    ) -> None:
        nin, x = x.shape[1], x[:, columns]
        each, pieces = np.arange(len(knots)), pieces_at(places, w.shape[1])[0]
        at = each, pieces - (x < knots[each, pieces])  # A place may have been rounded up to a knot.
        rises = (dy[:, nin:].reshape(*x.shape, w.shape[2]) * w[at]).sum(axis=2)
        dx[...] = dy[:, :nin]
        dx[:, columns] += rises / np.diff(knots)[at] * (knots[:, 0] < x) * (x < knots[:, -1])
