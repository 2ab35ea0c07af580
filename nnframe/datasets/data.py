"""A dataset once it is read: arrays, the rows of each split, and batches of them."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nnframe.backends.cache import cache
from nnframe.backends.cpu import random_stream
from nnframe.backends.memory import blocks
from nnframe.costs import no_targets
from nnframe.datasets.encoders import Encoder
from nnframe.datasets.splits import SplitPlan, Splitter
from nnframe.datasets.targets import (
    NamedTargets,
    Target,
    Values,
    as_given,
    has_target,
    joined_target,
    y_of,
)
from nnframe.errors import NNFrameError, warn
from nnframe.text import some

SPLITS = ("train", "validation", "test")
CONSTANT_IN_TRAINING = "constant in the training rows"  # It is a reason to ignore a column.

ReadCells = Callable[[np.ndarray, list[str]], dict[str, list[str]]]


@dataclass
class Data:
    """A loaded dataset. Splits are row numbers, so that x is never copied and may be a memory map.

    Attributes:
        encoder: Makes x from new rows.
        plan: The split plan of a single model. `splitter` makes that of an ensemble.
        weights: How much each row counts, in the metrics and in the cost.
        class_weights: How much each class counts in the cost.
        balanced: Whether the classes' weights follow from a model's own training rows instead.
        scale: If set, x holds bytes, and a model sees x * scale.
        columns: For a table, each column with its kind and the reason for it.
        values: Where y is standardised or transformed, the targets as they were read.
        probabilities: Each class's, where the targets give them. y then holds the likeliest.
        row_numbers: For a table, each row's place in its file, where rows without a target count.
        read_ids: For a table, returns the id columns of some rows, which are given in order.
        read_cells: The same for the columns that are named.
        split_columns: For a table, the columns that hold the `group` and the `time` of its split.
    """

    x: Any
    y: np.ndarray
    encoder: Encoder
    target: Target
    splitter: Splitter
    plan: SplitPlan
    weights: np.ndarray | None = None
    class_weights: np.ndarray | None = None
    balanced: bool = False
    scale: float | None = None
    columns: list[dict[str, str]] = field(default_factory=list)
    values: np.ndarray | None = None
    row_numbers: np.ndarray | None = None
    read_ids: Callable[[np.ndarray], dict[str, list[str]]] | None = None
    probabilities: np.ndarray | None = None
    read_cells: ReadCells | None = None
    split_columns: dict[str, str] = field(default_factory=dict)

    @property
    def rows(self) -> dict[str, np.ndarray]:
        return self.plan.rows

    @property
    def input_shape(self) -> Any:
        """That of a sample. For inputs by name, it is a dict."""
        names = self.x.dtype.names
        return {name: self.x.dtype[name].shape for name in names} if names else self.x.shape[1:]

    def parts(self) -> "dict[str, Data]":
        """The data with the targets of one output alone, by that output's name."""
        if not isinstance(self.target, NamedTargets):
            return {"": self}

        def part(array: np.ndarray | None, name: str) -> Any:
            return array[name] if array is not None and name in (array.dtype.names or ()) else None

        return {
            name: replace(
                self,
                y=no_targets(len(self.y)) if part(self.y, name) is None else self.y[name],
                target=target,
                values=part(self.values, name),
                probabilities=part(self.probabilities, name),
            )
            for name, target in self.target.parts.items()
        }

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        return self.x[rows] if self.scale is None else self.x[rows] * np.float32(self.scale)

    def numbers_of(self, rows: Any) -> np.ndarray:
        """Each row's place in its file or array. Test rows that were given apart start from 0."""
        if self.row_numbers is not None:
            return self.row_numbers[rows]
        return rows - self.splitter.count * (rows >= self.splitter.count)

    def for_training(self) -> "Data":
        """The data whose rows `epoch_order` names."""
        return self

    def epoch_size(self, rows: np.ndarray) -> int:
        """How many rows an epoch takes, given those of the training split."""
        return len(rows)

    def epoch_order(self, rows: np.ndarray, seed: int, epoch: int) -> np.ndarray:
        """It follows from the seed and the epoch, so a checkpoint need not hold it."""
        return cache.keep(random_stream(seed, f"epoch {epoch}").permutation(rows))

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        """These rows' weights in the metrics."""
        return select_weights(self.weights, rows)

    def informative(self, rows: np.ndarray) -> np.ndarray:
        """Those of the rows that have every target, and a weight above 0."""
        rows = rows[has_target(self.y[rows])]
        return rows if (weights := self.weights_of(rows)) is None else rows[weights > 0]

    def cost_weights(self, train: np.ndarray) -> np.ndarray | None:
        """Every row's weight in the cost of a model that trains on `train`, from every source.

        Their mean over `train` is 1, so the mean of a batch's weighted losses estimates the
        weighted mean of all, whatever the size of the batch.
        """
        if self.weights is None and self.class_weights is None:
            return None
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        if self.balanced:
            totals = np.bincount(self.y[train], weights[train], self.target.width())
            weights = weights / np.where(totals > 0, totals, totals.max() or 1)[self.y]
        elif self.class_weights is not None:
            weights = weights * self.class_weights[self.y]
        if not weights[train].any():
            raise NNFrameError(
                "Every training row has the weight 0. Check weight and class_weights."
            )
        return cache.keep(weights / weights[train].mean())

    def for_refit(self, rescale: bool) -> "Data":
        """The same data with nothing held out. With `rescale`, y is standardised anew."""
        if names := [c["column"] for c in self.columns if c["reason"] == CONSTANT_IN_TRAINING]:
            warn(
                f"The refit keeps the first run's inputs, so it still ignores {some(names)}, which "
                "only the held-out rows vary. To learn from that, hold out fewer rows."
            )
        data = replace(self, plan=self.splitter.plan(refit=True))
        if rescale and self.values is not None:
            data.y, targets = self.y.copy(), dict(self.target.named_parts())
            for name, part in self.parts().items():
                if isinstance(part.target, Values) and part.values is not None:
                    if (part.target.mean, part.target.scale) == ([0], [1]):
                        continue  # It is only transformed, and the model may rely on that.
                    own = part.target.fit(part.target.names, part.values[data.rows["train"]])
                    targets[name], y_of(data.y, name)[...] = own, own.encode(part.values)
            data.target = joined_target(targets)
        return data

    def fingerprint(self) -> dict[str, str]:
        """Hashes that tell whether two runs had the same data, and the same splits."""
        arrays = [*self.encoder.hashed_inputs(self.x), self.y]
        splits = [np.sort(self.rows[split]) for split in SPLITS]
        # Stored runs hold this hash, so the form in which it takes the weights is fixed.
        factors = [self.weights, None if self.class_weights is None else self.class_weights[self.y]]
        if given := [factor for factor in factors if factor is not None]:
            weights = np.prod(given, axis=0)
            arrays.append((weights / weights[splits[0]].mean()).astype(self.x.dtype))
        if self.probabilities is not None:
            arrays.append(self.probabilities)
        # The hash must not depend on the model, which orders the outputs and may have more.
        targets = [as_given(p.target) for _, p in sorted(self.parts().items()) if p.y.size]
        preprocessing = [self.encoder.hashed_config(), *(each.hashed_config() for each in targets)]
        return {"data": _digest(arrays, preprocessing), "splits": _digest(splits, None)}


def select_weights(weights: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    """The weights of some rows. It is None if they count alike, or if none of them counts."""
    return None if weights is None or not weights[rows].any() else weights[rows]


def spread(rows: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the rows, evenly spaced."""
    return np.ascontiguousarray(rows[:: math.ceil(len(rows) / count)])


def _digest(arrays: list[np.ndarray], metadata: object) -> str:
    digest = hashlib.sha256(repr(([(a.dtype.str, a.shape) for a in arrays], metadata)).encode())
    for array in arrays:
        for _, block in blocks(array):
            digest.update(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]


@dataclass
class Batches(Sequence[np.ndarray]):
    """Some rows in batches, each made when it is asked for. The last may be short."""

    take: Callable[[np.ndarray], np.ndarray]  # It returns the rows with these numbers.
    rows: np.ndarray
    size: int

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / self.size)

    def __getitem__(self, index: Any) -> Any:
        starts = range(0, len(self.rows), self.size)
        if isinstance(index, slice):
            return [self[start // self.size] for start in starts[index]]
        return self.take(self.rows[starts[index] :][: self.size])
