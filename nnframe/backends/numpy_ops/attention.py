"""Attention on packed steps: the real steps of all sequences stand in one matrix, row after row.

The first columns of `queries` hold the query heads. The last columns of `memory` hold the key heads
and then the value heads. So one matrix can be both, and the same goes for their gradients.

`spans` has four numbers for each sequence: its first row in `queries`, how many rows it has there,
and the same two for `memory`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnframe.backends.numpy_ops.dense import is_kept

Array = np.ndarray

QUERY_BLOCK = 128  # The scores of this many queries exist at once, so memory grows linearly.


class Heads(NamedTuple):
    queries: int  # The number of query heads.
    key_values: int
    size: int

    def of_queries(self, matrix: Array) -> Array:
        """A view of shape (key-value heads, query heads for each, rows, size)."""
        shape = len(matrix), self.key_values, self.queries // self.key_values, self.size
        return matrix[:, : self.queries * self.size].reshape(shape).transpose(1, 2, 0, 3)

    def of_memory(self, matrix: Array) -> Array:
        """Views of the keys and the values, each of shape (key-value heads, 1, rows, size)."""
        shape = len(matrix), 2, self.key_values, 1, self.size
        return matrix[:, -2 * self.key_values * self.size :].reshape(shape).transpose(1, 2, 3, 0, 4)


def blocks_of_weights(
    queries: Array, memory: Array, spans: Array, heads: Heads, causal: bool
) -> Iterator[tuple[slice, slice, Array]]:
    """Yields some rows of `queries`, the rows of `memory` that they see, and their softmax."""
    for start, count, first_key, keys in spans[spans[:, 3] > 0].tolist():
        for done in range(0, count, QUERY_BLOCK):
            size = min(QUERY_BLOCK, count - done)
            seen = keys - (count - done - size) if causal else keys
            rows = slice(start + done, start + done + size)
            columns = slice(first_key, first_key + seen)
            q, k = heads.of_queries(queries[rows]), heads.of_memory(memory[columns])[0]
            scores = q @ k.swapaxes(-1, -2) * heads.size**-0.5
            if causal:
                scores[..., ~np.tri(size, seen, seen - size, bool)] = -np.inf
            weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
            yield rows, columns, weights / weights.sum(axis=-1, keepdims=True)


def dropout_factors(
    rows: slice, columns: slice, memory: Array, heads: Heads, rate: float, seed: Array
) -> Array | float:
    """A weight's position, for the hash, is that in an array (queries, heads, rows of memory)."""
    if not rate:
        return 1.0
    head = np.arange(heads.queries).reshape(heads.key_values, -1, 1, 1)
    positions = (np.r_[rows][:, None] * heads.queries + head) * len(memory) + np.r_[columns]
    return is_kept(positions.astype(np.uint32), rate, seed) / memory.dtype.type(1 - rate)


class AttentionOps:
    def attend(
        self,
        queries: Array,
        memory: Array,
        spans: Array,
        head_size: int,
        key_value_heads: int,
        causal: bool,
        rate: float,
        seed: Array,
        y: Array,
        /,
    ) -> None:
        """y = dropout(softmax(q @ k.T / sqrt(head_size))) @ v, for each sequence and head.

        If `causal`, a sequence's last query sees all of its keys, and each before it one fewer. A
        query that has no keys gives zeros.
        """
        heads = Heads(y.shape[1] // head_size, key_value_heads, head_size)
        y[...] = 0
        for rows, columns, weights in blocks_of_weights(queries, memory, spans, heads, causal):
            weights *= dropout_factors(rows, columns, memory, heads, rate, seed)
            heads.of_queries(y[rows])[...] = weights @ heads.of_memory(memory[columns])[1]

    def attend_grad(
        self,
        queries: Array,
        memory: Array,
        spans: Array,
        dy: Array,
        head_size: int,
        key_value_heads: int,
        causal: bool,
        rate: float,
        seed: Array,
        dqueries: Array,
        dmemory: Array,
        /,
    ) -> None:
        """The weights are computed again. The spans must cover each row of both matrices once."""
        heads = Heads(dy.shape[1] // head_size, key_value_heads, head_size)
        heads.of_queries(dqueries)[...] = heads.of_memory(dmemory)[...] = 0
        for rows, columns, weights in blocks_of_weights(queries, memory, spans, heads, causal):
            q, dout = heads.of_queries(queries[rows]), heads.of_queries(dy[rows])
            (k, v), (dk, dv) = heads.of_memory(memory[columns]), heads.of_memory(dmemory[columns])
            kept = weights * dropout_factors(rows, columns, memory, heads, rate, seed)
            dscores = kept * (dout @ v.swapaxes(-1, -2))
            dscores -= weights * dscores.sum(axis=-1, keepdims=True)
            dscores *= head_size**-0.5
            heads.of_queries(dqueries[rows])[...] = dscores @ k
            dk += (dscores.swapaxes(-1, -2) @ q).sum(axis=1, keepdims=True)
            dv += (kept.swapaxes(-1, -2) @ dout).sum(axis=1, keepdims=True)

    def rotate(self, positions: Array, table: Array, heads: int, undo: bool, x: Array, /) -> None:
        """Turns the first `heads` heads of each row of x in place, by the angles of its position.

        A row of `table` holds cosines and then sines. An angle turns one value of a head's first
        half together with the matching one of its second half.
        """
        half = table.shape[1] // 2
        cos, sin = table[positions, None, :half], table[positions, None, half:]
        if undo:
            sin = -sin
        halves = x[:, : heads * 2 * half].reshape(len(x), heads, 2, half)
        a, b = halves[:, :, 0], halves[:, :, 1]
        a[...], b[...] = a * cos - b * sin, b * cos + a * sin
