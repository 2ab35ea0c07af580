"""Rescores groups of runs, from their held_out.csv, on the rows that all of them scored."""

import csv
import math
from collections.abc import Collection
from dataclasses import replace
from functools import reduce

import numpy as np

from nnframe import metrics
from nnframe.datasets.targets import Tokens
from nnframe.reports.groups import Group, Record
from nnframe.storage.run_directory import HELD_OUT
from nnframe.text import count, escape_formula, metric_name

MIN_SHARE = 0.5  # Runs must have in common this share of the rows of the one that scored fewest.
DAMAGE = OSError, ValueError, LookupError, csv.Error


class NotComparable(Exception):
    """Says why the runs cannot be scored on common rows."""


class HeldOut:
    """The lines of one split, by row. Targets and predictions are text, a column for each."""

    def __init__(self, head: list[str], cells: np.ndarray) -> None:
        # An id column may have any name, so the predictions are looked for from the end.
        weight = head.index("weight")
        self.of_text = head[weight + 1 :] == list(Tokens.scores)  # It has scores, not predictions.
        first = last = weight + 1
        if not self.of_text:
            first = len(head) - 1 - head[::-1].index(head[2].replace("target", "prediction", 1))
            last = first + weight - 2
        self.head, self.cells = head, cells
        self.rows, self.weights = cells[:, 0].astype(int), cells[:, weight].astype(float)
        self.targets, self.predictions = cells[:, 2:weight], cells[:, first:last]
        self.probabilities = cells[:, last:].astype(float)
        self.labels = [escape_formula(name.removeprefix("probability_")) for name in head[last:]]

    @classmethod
    def read(cls, run: Record, split: str) -> "HeldOut":
        if not (run.path / HELD_OUT).exists():
            raise NotComparable(f"{run.name} has no {HELD_OUT} to match their rows by")
        with open(run.path / HELD_OUT, encoding="utf-8-sig", newline="") as file:
            head, *lines = filter(None, csv.reader(file))
        lines = sorted((line for line in lines if line[1] == split), key=lambda line: int(line[0]))
        if run.result["held_out_step"] == 1 and len(lines) != run.result["scored"][split]:
            raise ValueError(f"that of {run.name} does not have a line for each {split} row")
        return cls(head, np.array(lines, object).reshape(-1, len(head)))

    def only(self, rows: np.ndarray) -> "HeldOut":
        return HeldOut(self.head, self.cells[np.isin(self.rows, rows)])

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
        if self.of_text:
            means = self.probabilities.mean(axis=0).tolist()
            return dict.fromkeys(names) | dict(zip(Tokens.scores, means, strict=True))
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
        chosen = np.array([index[label] for label in self.predictions[real]])
        likely = self.probabilities[real[:, 0]]
        by_label = dict.fromkeys(["accuracy", "balanced_accuracy", "f1"], (truth, chosen, weights))
        return by_label | dict.fromkeys(["roc_auc", "log_loss"], (truth, likely, weights))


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
    groups = [  # They hold copies of the runs, for `_align` to change.
        replace(g, runs=[replace(run) for run in g.runs if not shared or run.split_id in shared])
        for g in groups
    ]
    kept = [run for group in groups for run in group.runs]
    blocks = [[run for run in kept if run.split_id == each] for each in shared] or [kept]
    rescored = sum(_align(block, split, metric) for block in blocks)

    notes = []
    if rescored:
        notes.append(
            f"The runs scored different rows, so their {split} scores are recomputed from "
            f"{HELD_OUT} on the {count(rescored, 'row')} that they have in common."
        )
    if left_out := len(runs) - len(kept):
        notes.append(f"This leaves out {count(left_out, 'run')} on splits that others lack.")
    return groups, " ".join(notes)


def _align(runs: list[Record], split: str, metric: str) -> int:
    """Scores the runs on their common rows. It returns their number, if any score changed."""
    if len({(run.rows_key, run.result["hashes"]["data"]) for run in runs}) == 1:
        return 0
    try:
        tables = [HeldOut.read(run, split) for run in runs]
        rows = reduce(np.intersect1d, [table.rows for table in tables])
        if not len(rows):
            raise NotComparable("no row was scored by every run")
        steps = [run.result.get("held_out_step", 1) for run in runs]  # A file may be thinned out.
        fewest = min(len(table.rows) * step for table, step in zip(tables, steps, strict=True))
        if (shared := len(rows) * math.lcm(*steps)) < MIN_SHARE * fewest:
            raise NotComparable(f"each scored {fewest:,} or more, and they share only {shared:,}")
        common = [table.only(rows) for table in tables]
        if not all(table.has_same_targets(common[0]) for table in common):
            raise NotComparable("their rows have other targets or weights")
        for run in runs:
            run.rows_key = runs[0].rows_key
        if all(len(table.rows) == len(rows) for table in tables):
            return 0
        for run, table in zip(runs, common, strict=True):
            scores = run.result["metrics"] | {split: table.scores(run.result["metrics"][split])}
            run.result = run.result | {"metrics": scores}
    except DAMAGE as error:
        raise NotComparable(f"a {HELD_OUT} is damaged ({error})") from error
    if any(run.score(split, metric) is None for run in runs):
        raise NotComparable(f"the {metric_name(metric)} cannot be recomputed on their common rows")
    return len(rows)


def have_same_test_rows(groups: list[Group]) -> bool:
    """It is false too if that cannot be told."""
    if len({frozenset(run.splits for run in group.runs) for group in groups}) < 2:
        return True
    try:
        rows = {frozenset(HeldOut.read(r, "test").rows.tobytes() for r in g.runs) for g in groups}
    except (NotComparable, *DAMAGE):
        return False
    return len(rows) == 1
