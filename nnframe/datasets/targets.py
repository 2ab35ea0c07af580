"""What a model predicts: how its outputs become answers, and how those are scored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from nnframe import metrics
from nnframe.component import Component, Count, PositiveFloat
from nnframe.errors import SettingError

Scores = dict[str, float]
Answers = Callable[[np.ndarray], np.ndarray]
Rows = tuple[np.ndarray, np.ndarray, np.ndarray | None]


def has_target(y: np.ndarray) -> np.ndarray:
    """Which of a table's rows do. Where one is unknown, a class is -1 and a value NaN."""
    return y >= 0 if y.ndim == 1 else ~np.isnan(y).any(axis=1)


class Target(Component, abstract=True):
    headline: ClassVar[str]  # The metric that progress and the history show.

    def width(self) -> int:
        """How many outputs a model needs."""
        raise NotImplementedError

    def suits(self, width: int) -> bool:
        """Whether this many outputs can stand for it."""
        return width == self.width()

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Raw outputs as the user's own labels or units."""
        raise NotImplementedError

    def score(
        self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray | None, only: str = ""
    ) -> Scores:
        """Every metric that suits, or `only` that one. `y` is as the dataset holds it."""
        truth, outputs, weights = self._scored(y, outputs, weights)
        return {
            name: getattr(metrics, name)(truth, answers(outputs), weights)
            for name, answers in self.metrics().items()
            if only in ("", name)
        }

    def metrics(self) -> dict[str, Answers]:
        """The metrics that suit, each with what turns outputs into the answers that it takes."""
        raise NotImplementedError

    def _scored(self, y: np.ndarray, outputs: np.ndarray, weights: np.ndarray | None) -> Rows:
        """The truth as the metrics take it, with the outputs and weights that go with it."""
        raise NotImplementedError


@dataclass
class Classes(Target):
    """One of `labels` for each row or time step. Datasets hold its index, and -1 for padding."""

    labels: list[bool | int | float | str]
    temperature: PositiveFloat = 1.0  # Divides the outputs, to calibrate the probabilities.

    headline = "accuracy"

    def width(self) -> int:
        return len(self.labels)

    def suits(self, width: int) -> bool:
        return 0 < len(self.labels) <= max(width, 2)

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        logits = self._logits(outputs).astype(float) / self.temperature
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def indices(self, outputs: np.ndarray) -> np.ndarray:
        return self._logits(outputs).argmax(axis=-1)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return np.array(self.labels)[self.indices(outputs)]

    def _logits(self, outputs: np.ndarray) -> np.ndarray:
        if outputs.shape[-1] < len(self.labels):  # A lone output is the second class's log-odds.
            return np.concatenate([np.zeros_like(outputs), outputs], axis=-1)
        return outputs[..., : len(self.labels)]

    def metrics(self) -> dict[str, Answers]:
        called = dict.fromkeys(["accuracy", "balanced_accuracy", "f1"], self.indices)
        return {**called, "roc_auc": self.probabilities, "log_loss": self.probabilities}

    def _scored(self, y: np.ndarray, outputs: np.ndarray, weights: np.ndarray | None) -> Rows:
        real = y >= 0
        return y[real], outputs[real], None if weights is None else weights[np.nonzero(real)[0]]


@dataclass
class Flags(Target):
    """Several yes-or-no answers for each row, with an output's log-odds for each."""

    count: Count

    headline = "accuracy"

    def width(self) -> int:
        return self.count

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return (1 + np.tanh(outputs.astype(float) / 2)) / 2

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs > 0).astype(int)

    def metrics(self) -> dict[str, Answers]:
        return {"accuracy": lambda outputs: outputs > 0}

    def _scored(self, y: np.ndarray, outputs: np.ndarray, weights: np.ndarray | None) -> Rows:
        return y > 0.5, outputs, weights


@dataclass
class Values(Target):
    """Numbers. Datasets hold (value - mean) / scale, with the last axis running over `names`."""

    names: list[str]
    mean: list[float] = field(default_factory=lambda: [0.0])
    scale: list[float] = field(default_factory=lambda: [1.0])

    headline = "rmse"

    def __post_init__(self) -> None:
        if not {len(self.mean), len(self.scale)} <= {1, len(self.names)}:
            raise SettingError("mean and scale must have one entry, or one for each name.")

    def width(self) -> int:
        return len(self.names)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        values = outputs * np.array(self.scale) + np.array(self.mean)
        return values[..., 0] if len(self.names) == 1 else values

    def metrics(self) -> dict[str, Answers]:
        return dict.fromkeys(["rmse", "mae", "r2"], self.decode)

    def _scored(self, y: np.ndarray, outputs: np.ndarray, weights: np.ndarray | None) -> Rows:
        return self.decode(y), outputs, weights
