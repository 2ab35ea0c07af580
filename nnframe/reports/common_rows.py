"""Rescores groups of runs, from their held_out.csv, on the rows that all of them scored."""

import csv
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np

from nnframe import metrics
from nnframe.reports.groups import Group, Record
from nnframe.storage.run_directory import HELD_OUT
from nnframe.text import count, escape_formula, metric_name


class NotComparable(Exception):
    """Says why the runs cannot be scored on common rows."""


@dataclass
class HeldOut:
    """The lines of one split, by row. Targets and predictions are text, a column for each."""

    rows: np.ndarray
    weights: np.ndarray
    targets: np.ndarray
    predictions: np.ndarray
    probabilities: np.ndarray
    labels: list[str]  # What each column of probabilities stands for.

    @classmethod
    def read(cls, path: Path, split: str) -> "HeldOut":
        with open(path, encoding="utf-8-sig", newline="") as file:
            head, *lines = csv.reader(file)
        cells = np.array([line for line in lines if line[1] == split], object)
        cells = cells.reshape(-1, len(head))
        cells = cells[np.argsort(cells[:, 0].astype(int))]
        # An id column may have any name, so the predictions are looked for from the end.
        weight = head.index("weight")
        first = len(head) - 1 - head[::-1].index(head[2].replace("target", "prediction", 1))
        last = first + weight - 2
        return cls(
            cells[:, 0].astype(int),
            cells[:, weight].astype(float),
            cells[:, 2:weight],
            cells[:, first:last],
            cells[:, last:].astype(float),
            [escape_formula(name.removeprefix("probability_")) for name in head[last:]],
        )

    def only(self, rows: np.ndarray) -> "HeldOut":
        kept = np.isin(self.rows, rows)
        arrays = self.rows, self.weights, self.targets, self.predictions, self.probabilities
        rows, weights, targets, predictions, probabilities = (array[kept] for array in arrays)
        return HeldOut(rows, weights, targets, predictions, probabilities, self.labels)

    def has_same_targets(self, other: "HeldOut") -> bool:
        """Whether the targets and the weights agree. Scaling rounds values in the last digits."""
        if self.targets.shape != other.targets.shape:
            return False
        if not np.allclose(self.weights * other.weights.sum(), other.weights * self.weights.sum()):
            return False
        if np.array_equal(self.targets, other.targets):
            return True
        if self.labels or other.labels:
            return False
        ours, theirs = self.targets.astype(float), other.targets.astype(float)
        return np.allclose(ours, theirs, rtol=0, atol=1e-5 * np.ptp(ours))

    def scores(self, names: Collection[str]) -> dict[str, float | None]:
        """The named metrics. One that these lines cannot give, such as the cost, is None."""
        weights = self.weights if self.weights.any() else np.ones(len(self.rows))
        arguments: dict[str, tuple[np.ndarray, ...]]
        if "rmse" in names:
            values = self.targets.astype(float), self.predictions.astype(float), weights
            arguments = dict.fromkeys(["rmse", "mae", "r2"], values)
        elif "f1" in names:
            arguments = self._class_arguments(weights)
        else:  # Several yes-or-no answers for each row.
            flags = self.targets.astype(float) > 0.5, self.predictions.astype(float) > 0.5
            arguments = {"accuracy": (*flags, weights)}
        found = {name: getattr(metrics, name)(*given) for name, given in arguments.items()}
        return dict.fromkeys(names) | {name: x for name, x in found.items() if np.isfinite(x)}

    def _class_arguments(self, weights: np.ndarray) -> dict[str, tuple[np.ndarray, ...]]:
        real = self.targets != ""  # The others are padding.
        weights = weights[np.nonzero(real)[0]]
        if self.targets.shape[1] > 1:
            steps = self.targets[real], self.predictions[real], weights
            return dict.fromkeys(["accuracy", "balanced_accuracy"], steps)
        index = {label: i for i, label in enumerate(self.labels)}
        truth = np.array([index[label] for label in self.targets[real]])
        predicted = np.array([index[label] for label in self.predictions[real]])
        arguments: dict[str, tuple[np.ndarray, ...]] = {}
        for name in "accuracy", "balanced_accuracy", "f1":
            arguments[name] = truth, predicted, weights
        for name in "roc_auc", "log_loss":
            arguments[name] = truth, self.probabilities[real[:, 0]], weights
        return arguments


def on_common_rows(groups: list[Group], split: str, metric: str) -> tuple[list[Group], str]:
    """Returns the groups with comparable scores, and a note on any rescoring.

    Each fold or split that all the groups have is taken by itself, so that they stay paired.
    """
    runs = [run for group in groups for run in group.runs]
    other_data = any(run.has_other_data_than(runs[0]) for run in runs)
    if not other_data and len({frozenset(g.by_rows(split, metric)) for g in groups}) < 2:
        return groups, ""
    if other_data and len({frozenset(run.splits for run in g.runs) for g in groups}) > 1:
        raise NotComparable("their rows cannot be matched")

    shared = set.intersection(*({run.split_id for run in group.runs} for group in groups))
    blocks = defaultdict(list)
    for run in runs:
        if not shared or run.split_id in shared:
            blocks[run.split_id if shared else None].append(run)
    aligned: dict[int, Record] = {}
    rescored = 0
    for block in blocks.values():
        records, rows = _align(block, split, metric)
        aligned |= zip(map(id, block), records, strict=True)
        rescored += rows

    notes = []
    if rescored:
        notes.append(
            f"The runs scored different rows, so their {split} scores are recomputed from "
            f"{HELD_OUT} on the {count(rescored, 'row')} that they have in common."
        )
    if left_out := len(runs) - len(aligned):
        notes.append(f"This leaves out {count(left_out, 'run')} on splits that others lack.")
    groups = [
        replace(group, runs=[aligned[id(run)] for run in group.runs if id(run) in aligned])
        for group in groups
    ]
    return groups, " ".join(notes)


def _align(runs: list[Record], split: str, metric: str) -> tuple[list[Record], int]:
    """The runs as scored on their common rows, and the number of those if any score changed."""
    if len({(run.scored_rows, run.result["hashes"]["data"]) for run in runs}) == 1:
        return runs, 0
    try:
        tables = [_read(run, split) for run in runs]
        rows = reduce(np.intersect1d, [table.rows for table in tables])
        if not len(rows):
            raise NotComparable("no row was scored by every run")
        common = [table.only(rows) for table in tables]
        if not all(table.has_same_targets(common[0]) for table in common):
            raise NotComparable("their rows have other targets or weights")
        same = [replace(run, scored_rows=runs[0].scored_rows) for run in runs]
        if all(len(table.rows) == len(rows) for table in tables):
            return same, 0
        for run, table in zip(same, common, strict=True):
            scores = run.result["metrics"] | {split: table.scores(run.result["metrics"][split])}
            run.result = run.result | {"metrics": scores}
    except (OSError, ValueError, LookupError, csv.Error) as error:
        raise NotComparable(f"a {HELD_OUT} is damaged ({error})") from error
    if any(run.score(split, metric) is None for run in same):
        raise NotComparable(f"the {metric_name(metric)} cannot be recomputed on their common rows")
    return same, len(rows)


def _read(run: Record, split: str) -> HeldOut:
    if not run.held_out:
        raise NotComparable(f"{run.name} has no {HELD_OUT} to match their rows by")
    return HeldOut.read(run.held_out, split)
