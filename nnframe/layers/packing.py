"""The real steps of a batch as one matrix, so that nothing is computed for padding."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.errors import NNFrameError
from nnframe.layers.built import BuiltLayer
from nnframe.layers.calls import Context


@dataclass
class History:
    """What a layer keeps in `context.cache`, so that its next call continues each sequence.

    Attributes:
        lengths: How many real steps each sequence has had.
        capacity: How many there is room for.
        memories: For each attention, keys and values of shape (rows, capacity, columns).
    """

    lengths: np.ndarray
    capacity: int = 0
    memories: dict[Any, np.ndarray] = field(default_factory=dict)


class Packing:
    """Where the steps of a batch lie once they are packed.

    Attributes:
        spans: Each sequence's first row and number of rows.
        with_memory: Those two, and the same for its keys and values, which may lie in `history`.
        sequences: For each packed step, the row of the batch that it comes from.
        positions: For each packed step, how many real steps of its sequence came before it.
        longest: The most real steps that a sequence has, with those in the `history`.
    """

    def __init__(
        self,
        context: Context,
        x: np.ndarray,
        mask: np.ndarray | None,
        history: History | None = None,
    ) -> None:
        self.context, self.shape, self.history = context, x.shape[:2], history
        if mask is not None:
            context.replayable = False  # The shapes of the ops depend on the data.
        real = np.ones(self.shape, bool) if mask is None else mask != 0
        lengths = real.sum(axis=1, dtype=np.int64)
        starts = lengths.cumsum() - lengths
        self.index = None if real.all() else np.flatnonzero(real)
        self.spans = np.stack([starts, lengths], axis=1)
        self.with_memory = np.tile(self.spans, 2)
        self.sequences = np.arange(len(x)).repeat(lengths)
        self.positions = np.arange(len(self.sequences)) - starts[self.sequences]
        self.longest = int((lengths + history.lengths if history else lengths).max(initial=0))
        if history:
            if history.capacity < self.longest:
                history.capacity = 2 * self.longest
            self.with_memory[:, 2] = np.arange(len(x)) * history.capacity
            context.ops.call(self._follow, history, self.positions.copy())

    def _follow(self, history: History, positions: np.ndarray) -> None:
        """Places the steps after those before. A tape may repeat it while `capacity` lasts."""
        self.positions[...] = positions + history.lengths[self.sequences]
        self.with_memory[:, 3] = history.lengths = history.lengths + self.spans[:, 1]

    def pack(self, x: np.ndarray) -> np.ndarray:
        """From (rows, steps, width) to (real steps, width)."""
        matrix = self.context.floats(x).reshape(-1, x.shape[-1])
        if self.index is None:
            return matrix
        packed = self.context.empty((len(self.index), x.shape[-1]))
        self.context.ops.gather(matrix, self.index, packed)
        return packed

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        """Undoes `pack`, with zeros at the padding."""
        shape = (*self.shape, packed.shape[-1])
        if self.index is None:
            return packed.reshape(shape)
        x = self.context.empty(shape)
        x[...] = 0
        x.reshape(-1, shape[-1])[self.index] = packed
        return x

    def remember(self, owner: object, new: np.ndarray) -> np.ndarray:
        """Appends packed keys and values to the history, and returns all so far."""
        assert self.history
        shape = self.shape[0], self.history.capacity, new.shape[1]
        memory = old = self.history.memories.get(owner)
        if memory is None or memory.shape != shape:
            memory = self.history.memories[owner] = np.zeros(shape, new.dtype)
            if old is not None:
                memory[:, : old.shape[1]] = old
        self.context.ops.call(memory.__setitem__, (self.sequences, self.positions), new)
        return memory.reshape(-1, shape[2])


def history_of(built: BuiltLayer, context: Context, rows: int) -> History | None:
    """The layer's entry in the key-value cache, if the pass has a cache."""
    if context.cache is None:
        return None
    if not built.layer.causal or built.is_shared or context.differentiates:
        raise NNFrameError(
            f"{built.label} can use a key-value cache only if it is causal, is not shared, and "
            "needs no gradient. Run it without the cache."
        )
    history = context.cache.setdefault(built, History(np.zeros(rows, np.int64)))
    if len(history.lengths) != rows:
        raise NNFrameError(
            f"{built.label} has {len(history.lengths)} sequences in the key-value cache, but is "
            f"given {rows}. Start a new cache."
        )
    return history
