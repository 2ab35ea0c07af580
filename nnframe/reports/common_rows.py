"""Rescores groups of runs, from their held_out.csv, on the rows that all of them scored."""

import csv
import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property, reduce
from itertools import takewhile

import numpy as np

from nnframe import metrics
from nnframe.datasets.targets import Tokens, dotted_name
from nnframe.reports.groups import Group, Record
from nnframe.storage.run_directory import HELD_OUT
from nnframe.text import count, escape_formula, metric_name

MIN_SHARE = 0.5  # Runs must have in common this share of the rows of the one that scored fewest.
DAMAGE = OSError, ValueError, LookupError, csv.Error

Arguments = dict[str, tuple[np.ndarray, ...]]


class NotComparable(Exception):
    """Says why the runs cannot be scored on common rows."""


class HeldOut:
    """The lines of one split, by row, as text. `outputs` are the names that targets may have."""

    def __init__(self, head: list[str], cells: np.ndarray, outputs: Collection[str]) -> None:
        weight = head.index("weight")
        self.head, self.cells, self.outputs = head, cells, outputs
        self.rows, self.weights = cells[:, 0].astype(int), cells[:, weight].astype(float)
        self.of_text = head[weight + 1 :] == list(Tokens.scores)  # It has scores, not predictions.

    @cached_property
    def targets(self) -> dict[str, "Answers"]:
        head, columns = self.head, defaultdict(list)
        for column in head[2 : head.index("weight")]:
            owners = (name for name in self.outputs if f"{column}_".startswith(f"target_{name}_"))
            columns[max(owners, key=len, default="")].append(column)
        return {name: Answers(head, self.cells, own) for name, own in columns.items()}

    @classmethod
    def read(cls, run: Record, split: str) -> "HeldOut":
        if not (run.path / HELD_OUT).exists():
            raise NotComparable(f"{run.name} has no {HELD_OUT} to match their rows by")
        with open(run.path / HELD_OUT, encoding="utf-8-sig", newline="") as file:
            head, *lines = filter(None, csv.reader(file))
        lines = sorted((line for line in lines if line[1] == split), key=lambda line: int(line[0]))
        if run.result["held_out_step"] == 1 and len(lines) != run.result["scored"][split]:
            raise ValueError(f"that of {run.name} does not have a line for each {split} row")
        outputs = {name.rpartition(".")[0] for name in run.result["metrics"][split]}
        return cls(head, np.array(lines, object).reshape(-1, len(head)), outputs)

    def only(self, rows: np.ndarray) -> "HeldOut":
        return HeldOut(self.head, self.cells[np.isin(self.rows, rows)], self.outputs)

    def has_same_targets(self, other: "HeldOut") -> bool:
        """Whether the targets and the weights agree."""
        if not np.allclose(self.weights * other.weights.sum(), other.weights * self.weights.sum()):
            return False
        return self.targets.keys() == other.targets.keys() and all(
            own.has_same_targets(other.targets[name]) for name, own in self.targets.items()
        )

    def scores(self, run: Record, split: str) -> dict[str, float | None]:
        """The run's metrics. These lines cannot give a cost or the user's own, which are None."""
        names, own = run.result["metrics"][split], run.own_metrics
        weights = self.weights if self.weights.any() else np.ones(len(self.rows))
        scores: dict[str, float | None] = dict.fromkeys(names)
        if self.of_text:
            means = self.cells[:, -len(Tokens.scores) :].astype(float).mean(axis=0).tolist()
            return scores | dict(zip(Tokens.scores, means, strict=True))
        for output, answers in self.targets.items():
            keys = {name: dotted_name(output, name) for name in metrics.__all__}
            keys = {name: key for name, key in keys.items() if key in names and key not in own}
            for name, arguments in answers.arguments(keys, weights, _positive(run, output)).items():
                if name in keys and np.isfinite(score := getattr(metrics, name)(*arguments)):
                    scores[keys[name]] = score
        for name in set(names).intersection(metrics.__all__).difference(own):
            each = [scores.get(f"{output}.{name}") for output in self.targets if output]
            if known := [score for score in each if score is not None]:
                scores[name] = float(np.mean(known))  # It is pooled over several targets.
        return scores


class Answers:
    """One output's targets, predictions and probabilities. `columns` name the targets."""

    def __init__(self, head: list[str], cells: np.ndarray, columns: list[str]) -> None:
        # An id column may have any name, so the predictions are looked for from the end.
        places = {name: i for i, name in enumerate(head)}
        names = (column.replace("target", "prediction", 1) for column in columns)
        predicted = [places[name] for name in names if name in places]  # Raw outputs may lack them.
        first = predicted[-1] + 1 if predicted else len(head)
        stem = columns[0].replace("target", "probability", 1)
        likely = list(takewhile(lambda name: name.startswith("probability"), head[first:]))
        self.targets = cells[:, [head.index(column) for column in columns]]
        self.predictions = cells[:, predicted]
        self.probabilities = cells[:, first : first + len(likely)].astype(float)
        self.labels = [escape_formula(name.removeprefix(f"{stem}_")) for name in likely]

    def has_same_targets(self, other: "Answers") -> bool:
        """Scaling rounds values in the last digits."""
        if np.array_equal(self.targets, other.targets):
            return True
        if self.labels or other.labels or self.targets.shape != other.targets.shape:
            return False
        try:
            ours, theirs = self.targets.astype(float), other.targets.astype(float)
        except ValueError:  # They are the labels that go with raw outputs.
            return False
        return np.allclose(ours, theirs, rtol=0, atol=1e-5 * np.ptp(ours))

    def arguments(
        self, names: Collection[str], weights: np.ndarray, positive: str | None
    ) -> Arguments:
        """What each metric takes. The `names` of those that the run had tell the task."""
        known = (self.targets != "").any(axis=1)
        if not weights[known].any():
            return {}
        if "rmse" in names:
            pair = self.targets[known], self.predictions[known]
            values = *(cells.astype(float) for cells in pair), weights[known]
            return dict.fromkeys(["rmse", "mae", "r2"], values)
        if "f1" in names:
            return self._class_arguments(weights, positive)
        if "accuracy" in names:  # There are several yes-or-no answers for each row.
            flags = self.targets.astype(float) > 0.5, self.predictions.astype(float) > 0.5
            return {"accuracy": (*flags, weights)}
        return {}

    def _class_arguments(self, weights: np.ndarray, positive: str | None) -> Arguments:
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
        if positive is not None:
            i = index[escape_formula(positive)]
            by_label |= dict.fromkeys(metrics.OF_POSITIVE, (truth == i, chosen == i, weights))
            by_label["average_precision"] = truth == i, likely[:, i], weights
        return by_label | dict.fromkeys(["roc_auc", "log_loss"], (truth, likely, weights))


def _positive(run: Record, output: str) -> str | None:
    """An output's positive class as text, if the run records one. Without a name, those of all."""
    positive = run.result.get("positive")
    positive = positive.get(output) if output and isinstance(positive, dict) else positive
    return None if positive is None else str(positive)


def _names_positive(run: Record) -> bool:
    return any(k.startswith("dataset.positive") for k, v in run.settings.items() if v is not None)


def on_common_rows(groups: list[Group], split: str, metric: str) -> tuple[list[Group], str]:
    """Returns the groups with comparable scores, and a note on any rescoring.

    Each fold or split that all the groups have is taken by itself, so that they stay paired.
    """
    runs = [run for group in groups for run in group.runs]
    output, _, name = metric.rpartition(".")
    positives = {_positive(run, output) for run in runs}
    if not any(map(_names_positive, runs)):
        positives.discard(None)  # The first release took the same class, but did not record it.
    if name in metrics.OF_POSITIVE and len(positives) > 1:
        raise NotComparable(f"their {metric_name(metric)} is of different classes")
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
        if not common[0].targets and len({run.result["hashes"]["data"] for run in runs}) > 1:
            raise NotComparable("they have other data, and no targets to match their rows by")
        for run in runs:
            run.rows_key = runs[0].rows_key
        if all(len(table.rows) == len(rows) for table in tables):
            return 0
        for run, table in zip(runs, common, strict=True):
            scores = table.scores(run, split)
            run.result = run.result | {"metrics": run.result["metrics"] | {split: scores}}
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
