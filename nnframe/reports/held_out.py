"""Reads a run's held_out.csv, and scores some of its rows."""

import csv
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnframe import metrics
from nnframe.storage.cells import as_text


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
            [as_text(name.removeprefix("probability_")) for name in head[last:]],
        )

    def only(self, rows: np.ndarray) -> "HeldOut":
        kept = np.isin(self.rows, rows)
        return HeldOut(
            self.rows[kept],
            self.weights[kept],
            self.targets[kept],
            self.predictions[kept],
            self.probabilities[kept],
            self.labels,
        )

    def has_truth_of(self, other: "HeldOut") -> bool:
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
        called = np.array([index[label] for label in self.predictions[real]])
        arguments: dict[str, tuple[np.ndarray, ...]] = {}
        for name in "accuracy", "balanced_accuracy", "f1":
            arguments[name] = truth, called, weights
        for name in "roc_auc", "log_loss":
            arguments[name] = truth, self.probabilities[real[:, 0]], weights
        return arguments
