"""A dataset once it is read: arrays, the rows of each split, and batches of them."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.datasets.encoders import Encoder
from nnframe.datasets.splits import Splitter
from nnframe.datasets.targets import Target

SPLITS = ("train", "validation", "test")


@dataclass
class Data:
    """Splits are row numbers, so that x is never copied and may be a memory map."""

    x: np.ndarray
    y: np.ndarray
    rows: dict[str, np.ndarray]  # For each of SPLITS.
    encoder: Encoder  # Makes x from new rows.
    target: Target
    splitter: Splitter
    weights: np.ndarray | None = None  # How much each row counts in the metrics.
    cost_weights: np.ndarray | None = None  # And in the cost, where its class's weight counts too.
    scale: float | None = None  # If set, x holds bytes, and a model sees x * scale.
    columns: list[dict[str, str]] = field(default_factory=list)  # A table's: column, kind, reason.

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        return self.x[rows] if self.scale is None else self.x[rows] * np.float32(self.scale)

    def weights_of(self, rows: np.ndarray, in_cost: bool = False) -> np.ndarray | None:
        """None if the rows count alike, or if none of them counts."""
        weights = self.cost_weights if in_cost else self.weights
        return None if weights is None or not weights[rows].any() else weights[rows]

    def folds(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """The training and validation rows, divided anew in `count` ways."""
        return self.splitter.folds(pooled(self.rows), count)

    def fingerprint(self) -> dict[str, str]:
        """Hashes that tell whether two runs had the same data, and the same splits."""
        arrays = [self.x, self.y] + ([] if self.cost_weights is None else [self.cost_weights])
        meaning = [self.encoder.get_config(), self.target.get_config()]
        splits = [np.sort(self.rows[split]) for split in SPLITS]
        return {"data": _digest(arrays, meaning), "splits": _digest(splits, None)}


def pooled(rows: dict[str, np.ndarray]) -> np.ndarray:
    """The rows that folds divide: the training and the validation rows, in order."""
    return np.sort(np.concatenate([rows["train"], rows["validation"]]))


def spread(rows: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the rows, evenly spaced."""
    return np.ascontiguousarray(rows[:: math.ceil(len(rows) / count)])


def blocks(array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """An array in pieces of about a million values, each with the number of its first row."""
    step = max(1, 2**20 // max(1, math.prod(array.shape[1:])))
    for start in range(0, len(array), step):
        yield start, array[start : start + step]


def _digest(arrays: list[np.ndarray], more: object) -> str:
    digest = hashlib.sha256(repr(([(a.dtype.str, a.shape) for a in arrays], more)).encode())
    for array in arrays:
        for _, block in blocks(array):
            digest.update(np.ascontiguousarray(block).data)
    return digest.hexdigest()[:16]


@dataclass
class Batches(Sequence[np.ndarray]):
    """Some rows in batches, each made when it is asked for. The last may be short."""

    take: Any  # From row numbers to an array.
    rows: np.ndarray
    size: int

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / self.size)

    def __getitem__(self, index: Any) -> Any:
        starts = range(0, len(self.rows), self.size)
        if isinstance(index, slice):
            return [self[start // self.size] for start in starts[index]]
        return self.take(self.rows[starts[index] :][: self.size])
