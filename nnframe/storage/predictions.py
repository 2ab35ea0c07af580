"""Predictions as the columns of a table: those of `nnframe predict`, and held_out.csv."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.splits import SplitPlan
from nnframe.datasets.targets import (
    Classes,
    Flags,
    NamedTargets,
    RawOutputs,
    Target,
    Tokens,
    Values,
    as_given,
)
from nnframe.storage.table_writers import Columns, write_table

MAX_CELLS = 5_000_000  # Past this, held_out.csv has every n-th row.
BLOCK_CELLS = 100_000
EXACT = 10**15  # A spreadsheet or a reader of JSON may round a whole number from here up.

Scored = dict[str, tuple[np.ndarray, np.ndarray]]  # Each split's outputs, and their rows.


def with_ids(ids: dict[str, list[str]], columns: Columns, place: int = 0) -> Columns:
    """The columns with the ids among them, from `place` on, and each with a name of its own."""
    taken = {name for name, _ in columns}
    own = [(f"id_{name}" if name in taken else name, cells) for name, cells in ids.items()]
    columns = [*columns[:place], *own, *columns[place:]]
    given, distinct = {name for name, _ in columns}, dict[str, list]()
    for name, cells in columns:
        if name in distinct:
            name = next(n for i in itertools.count(2) if (n := f"{name}_{i}") not in given)
            given.add(name)
        distinct[name] = cells
    return list(distinct.items())


def prediction_columns(target: Target, outputs: np.ndarray, suffix: str = "") -> Columns:
    """The columns that follow the ids. A sequence gets a set of them for each step."""
    prediction, probability = f"prediction{suffix}", f"probability{suffix}"
    if isinstance(target, NamedTargets):
        pieces = target.split(outputs).items()
        return [c for n, own in pieces for c in prediction_columns(target.parts[n], own, f"_{n}")]
    if isinstance(target, Classes):
        columns = _columns(prediction, _labels(target)[target.indices(outputs)])
        return columns + _columns(probability, target.probabilities(outputs), target.labels)
    if isinstance(target, Flags):
        columns = _columns(prediction, target.decode(outputs))
        return columns + _columns(probability, target.probabilities(outputs))
    if isinstance(target, Tokens):
        return _columns(prediction, target.decode(outputs))
    if isinstance(target, Values):
        return _value_columns(prediction, target, target.decode(outputs))
    return _columns(prediction, outputs[:, 0] if outputs.shape[1:] == (1,) else outputs)


def interval_columns(target: Target, bounds: dict[str, np.ndarray]) -> Columns:
    """`bounds` has an array for each output of values, whose last axis is lower and upper."""
    return [
        column
        for name, own in bounds.items()
        for i, stem in enumerate(["lower", "upper"])
        for column in _of_output(stem, target, name, own[..., i])
    ]


def effect_columns(target: Target, columns: Iterable[str], terms: dict[str, np.ndarray]) -> Columns:
    """`terms` has for each output the baseline, and then the effect of each of the `columns`."""
    stems = ["baseline", *(f"effect_{column}" for column in columns)]
    return [
        column
        for name, own in terms.items()
        for stem, cells in zip(stems, own, strict=True)
        for column in _of_output(stem, target, name, cells)
    ]


def _of_output(stem: str, target: Target, name: str, cells: np.ndarray) -> Columns:
    stem, part = f"{stem}_{name}" if name else stem, target.named_parts()[name]
    return _value_columns(stem, part, cells) if isinstance(part, Values) else _columns(stem, cells)


class HeldOutFile:
    """Has a line for each scored row. It is made before training, while the ids can be read."""

    def __init__(self, data: Data, plan: SplitPlan, outputs: int) -> None:
        """`outputs` is the number that the model gives for a row."""
        self.data = data
        parts = [fold.held_out for split in ("validation", "test") for fold in plan.scored(split)]
        rows = np.sort(np.concatenate([np.arange(0), *parts]))
        self.width = 3
        for part in data.parts().values():
            each = part.target.width() + 2 if isinstance(part.target, Classes) else 3
            self.width += outputs if isinstance(part.target, RawOutputs) else part.y[0].size * each
        # Runs that thin out their rows by the file's own numbers still have rows in common.
        self.step = math.ceil(len(rows) * self.width / MAX_CELLS) or 1
        self.rows = rows[data.numbers_of(rows) % self.step == 0]
        ids = data.read_ids(self.rows) if data.read_ids else {}
        self.ids = {name: np.array(cells, object) for name, cells in ids.items()}

    def cells(self, rows: np.ndarray, names: list[str]) -> dict[str, list[str]]:
        """As `Data.read_cells`, but only for the ids, which need no reading."""
        if not np.isin(rows, self.rows).all():
            return {}
        positions = np.searchsorted(self.rows, rows)
        return {name: self.ids[name][positions].tolist() for name in names if name in self.ids}

    def write(self, path: Path, target: Target, scored: Scored) -> None:
        names = "row", "split", "target", "weight", "prediction"
        write_table(path, self._blocks(target, scored) if scored else [[(n, []) for n in names]])

    def _blocks(self, target: Target, scored: Scored) -> Iterator[Columns]:
        for split, (outputs, rows) in scored.items():
            weights = self.data.weights_of(rows)
            weights = np.ones(len(rows)) if weights is None else weights
            positions = np.flatnonzero(np.isin(rows, self.rows))
            positions = positions[np.argsort(rows[positions])]
            for part in np.array_split(positions, len(positions) * self.width // BLOCK_CELLS + 1):
                yield self._columns(split, rows[part], weights[part], target, outputs[part])

    def _columns(
        self, split: str, rows: np.ndarray, weights: np.ndarray, target: Target, outputs: np.ndarray
    ) -> Columns:
        before = [("row", self.data.numbers_of(rows).tolist()), ("split", [split] * len(rows))]
        for name, part in self.data.parts().items():
            before += _truth(f"target_{name}" if name else "target", part, rows)
        before += [("weight", weights.tolist())]
        if isinstance(target, Tokens):
            return before + list(zip(target.scores, outputs.T.tolist(), strict=True))
        positions = np.searchsorted(self.rows, rows)
        ids = {name: cells[positions].tolist() for name, cells in self.ids.items()}
        return with_ids(ids, before + prediction_columns(target, outputs), len(before))


def _truth(stem: str, data: Data, rows: np.ndarray) -> Columns:
    target, y = as_given(data.target), data.y[rows]
    if isinstance(target, Classes):
        return _columns(stem, np.append(_labels(target), "")[y])  # Padding is -1.
    if isinstance(target, Tokens):  # As JSON, each text keeps to one line.
        texts = map(target.tokenizer.decode, y.tolist())
        return [(stem, [json.dumps(text, ensure_ascii=False) for text in texts])]
    if isinstance(target, Values):
        values = y if data.values is None else data.values[rows]
        if np.isnan(values).any():
            values = np.where(np.isnan(values), "", values.astype(object))
        return _value_columns(stem, target, values[..., 0] if y.shape[-1] == 1 else values)
    return _columns(stem, (y > 0.5).astype(int))


def _labels(target: Classes) -> np.ndarray:
    """They keep their type if every format can hold them all in it. Otherwise they are texts."""
    labels = target.labels
    long = any(isinstance(label, int) and abs(label) >= EXACT for label in labels)
    alike = len(set(map(type, labels))) == 1 and not long
    return np.array(labels if alike else list(map(str, labels)), object)


def _value_columns(stem: str, target: Values, values: np.ndarray) -> Columns:
    return _columns(stem, values, target.names if len(target.names) > 1 else ())


def _columns(stem: str, cells: np.ndarray, last_axis: Sequence[object] = ()) -> Columns:
    columns = []
    index: Any
    for index in itertools.product(*map(range, cells.shape[1:])):
        parts = [*index[:-1], last_axis[index[-1]]] if last_axis else index
        columns.append(("_".join(map(str, [stem, *parts])), cells[:, *index].tolist()))
    return columns
