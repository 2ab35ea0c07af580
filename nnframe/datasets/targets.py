"""What a model predicts: how its outputs become answers, and how those are scored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from nnframe import metrics
from nnframe.backends.cache import cache
from nnframe.backends.memory import by_blocks, split_outputs, structured
from nnframe.component import Component, Count, Fraction, Natural, PositiveFloat
from nnframe.errors import SettingError, brief
from nnframe.tokenizer import Tokenizer

Scores = dict[str, float]
Weights = np.ndarray | None
Scorer = Callable[[np.ndarray, np.ndarray, Weights], float]  # It takes y and the raw outputs.
Rows = tuple[np.ndarray, np.ndarray, Weights]

MAX_LOGARITHM = 345.0  # The square of its exponential is still finite.


def unknown(y: np.ndarray) -> np.ndarray:
    """Marks one output's unknown targets: a class of -1 in place of a row's own, or NaN."""
    return np.isnan(y) if y.dtype.kind == "f" else (y < 0) & (y.ndim == 1)


def has_target(y: np.ndarray, every: bool = True) -> np.ndarray:
    """Marks the rows that have `every` target, or else at least one."""
    combine = np.all if every else np.any
    if y.dtype.names:
        return combine([has_target(y[name], every) for name in y.dtype.names], axis=0)
    return combine(~unknown(y), axis=tuple(range(1, y.ndim)))


def filled(y: np.ndarray) -> np.ndarray:
    """`y` with 0 for each unknown target, for code that takes whole rows only."""
    if has_target(y).all():
        return y
    if y.dtype.names:
        return structured({name: filled(y[name]) for name in y.dtype.names})
    return np.where(unknown(y), 0, y)


def _known_rows(y: np.ndarray, outputs: np.ndarray, weights: Weights) -> Rows:
    if (known := has_target(y, every=False)).all():
        return y, outputs, weights
    return y[known], outputs[known], None if weights is None else weights[known]


def _mean_of(scorers: list[Scorer]) -> Scorer:
    """Over the targets for which the score is defined."""

    def mean(y: np.ndarray, outputs: np.ndarray, weights: Weights) -> float:
        return mean_score([scorer(y, outputs, weights) for scorer in scorers])

    return mean


def mean_score(scores: list[float]) -> float:
    return float(np.mean([score for score in scores if not np.isnan(score)] or np.nan))


def _scorers(names: list[str], answers: Callable[[np.ndarray], np.ndarray]) -> dict[str, Scorer]:
    """The named metrics, each given the answers that the outputs stand for."""

    def scorer(name: str) -> Scorer:
        return lambda truth, outputs, weights: getattr(metrics, name)(
            truth, answers(outputs), weights
        )

    return {name: scorer(name) for name in names}


class Target(Component, abstract=True):
    headline: ClassVar[str]  # The metric that progress and the history show.

    def hashed_config(self) -> dict[str, Any]:
        """The settings that count in the hash of a run's data."""
        return self.get_config()

    def width(self) -> int:
        """How many outputs a model needs."""
        raise NotImplementedError

    def suits(self, width: int) -> bool:
        """Whether a model with this many outputs can predict it."""
        return width == self.width()

    def decode(self, outputs: np.ndarray) -> Any:
        """Raw outputs as the user's own labels or units."""
        raise NotImplementedError

    def predicted(self, outputs: np.ndarray) -> Any:
        """What a user's `Metric` gets: probabilities, or values in their own units."""
        return getattr(self, "probabilities", self.decode)(outputs)

    def named_parts(self) -> "dict[str, Target]":
        """What each of the model's outputs stands for. An `MLP`'s one has an empty name."""
        return {"": self}

    def split(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """The outputs by the names of `named_parts`."""
        return {"": outputs}

    def score(self, outputs: np.ndarray, y: np.ndarray, weights: Weights, only: str = "") -> Scores:
        """Computes every metric, or `only` that one. `y` is as the dataset holds it."""
        truth, outputs, weights = self.metric_inputs(y, outputs, weights)
        counts = len(outputs) and (weights is None or weights.any())
        return {
            name: scorer(truth, outputs, weights) if counts else np.nan
            for name, scorer in self.metrics().items()
            if only in ("", name)
        }

    def metrics(self) -> dict[str, Scorer]:
        """The metrics that apply to this kind of target, by name."""
        raise NotImplementedError

    def metric_inputs(self, y: np.ndarray, outputs: np.ndarray, weights: Weights) -> Rows:
        """The truth as the metrics take it, with the outputs and weights that go with it."""
        raise NotImplementedError


@dataclass
class Classes(Target, builtin=True):
    """One of `labels` for each row or time step. Datasets hold its index, and -1 for padding."""

    labels: list[bool | int | float | str]
    temperature: PositiveFloat = 1.0  # Divides the outputs, to calibrate the probabilities.
    positive: Natural | None = None  # The index of the class that F1 and the threshold speak of.
    threshold: Fraction | None = None  # That class is predicted from this probability up.

    headline = "accuracy"

    def __post_init__(self) -> None:
        if self.positive is None and len(self.labels) == 2:
            self.positive = 1
        needed = self.positive is not None or self.threshold is not None
        if needed and self.positive not in range(self.width()):
            raise SettingError("positive must be the index of one of the labels.")

    def hashed_config(self) -> dict[str, Any]:
        return {k: v for k, v in self.get_config().items() if k not in ("positive", "threshold")}

    def width(self) -> int:
        return len(self.labels)

    def suits(self, width: int) -> bool:
        return 0 < len(self.labels) <= max(width, 2)

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        logits = self.logits(outputs).astype(float) / self.temperature
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def indices(self, outputs: np.ndarray) -> np.ndarray:
        if self.threshold is None:
            return by_blocks(lambda block: self.logits(block).argmax(axis=-1), outputs)
        reached = self.chances(outputs) >= self.threshold
        return np.where(reached, self.positive or 0, self.likeliest_other(outputs))

    def chances(self, outputs: np.ndarray) -> np.ndarray:
        """The probability of the positive class."""
        return by_blocks(
            lambda block: self.probabilities(block)[..., self.positive].copy(), outputs
        )

    def likeliest_other(self, outputs: np.ndarray) -> np.ndarray:
        """The likeliest class besides the positive one."""
        others = np.flatnonzero(np.arange(self.width()) != self.positive)
        return others[by_blocks(lambda block: self.logits(block)[..., others].argmax(-1), outputs)]

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return np.array(self.labels)[self.indices(outputs)]

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        if outputs.shape[-1] < len(self.labels):  # A lone output is the second class's log-odds.
            return np.concatenate([np.zeros_like(outputs), outputs], axis=-1)
        return outputs[..., : len(self.labels)]

    def metrics(self) -> dict[str, Scorer]:
        scorers = _scorers(["accuracy", "balanced_accuracy", "f1"], self.indices)
        if self.positive is not None:
            scorers |= {name: self._of_positive(name) for name in metrics.OF_POSITIVE}
        return scorers | {"roc_auc": self._roc_auc, "log_loss": self._log_loss}

    def _of_positive(self, name: str) -> Scorer:
        def scorer(y: np.ndarray, outputs: np.ndarray, weights: Weights) -> float:
            ranks = name == "average_precision"
            answers = self.chances(outputs) if ranks else self.indices(outputs) == self.positive
            return getattr(metrics, name)(y == self.positive, answers, weights)

        return scorer

    def _roc_auc(self, y: np.ndarray, outputs: np.ndarray, weights: Weights) -> float:
        """Scores one class at a time, since all the probabilities together can be very large."""
        if self.width() <= 2:
            return metrics.roc_auc(y, cache.keep(by_blocks(self.probabilities, outputs)), weights)
        logits = self.logits(outputs)
        top = logits.max(axis=1).astype(float) / self.temperature
        total = by_blocks(
            lambda block, top: self._odds(block, top[:, None]).sum(axis=1), logits, top
        )
        areas = [
            metrics.roc_auc(y == label, self._odds(logits[:, label], top) / total, weights)
            for label in np.unique(y)
        ]
        return float(np.mean(areas))

    def _log_loss(self, y: np.ndarray, outputs: np.ndarray, weights: Weights) -> float:
        def of_true_class(block: np.ndarray, y: np.ndarray) -> np.ndarray:
            return self.probabilities(block)[np.arange(len(y)), y]

        return metrics.log_loss(np.ones_like(y), by_blocks(of_true_class, outputs, y), weights)

    def _odds(self, logits: np.ndarray, top: np.ndarray) -> np.ndarray:
        return np.exp(logits.astype(float) / self.temperature - top)

    def metric_inputs(self, y: np.ndarray, outputs: np.ndarray, weights: Weights) -> Rows:
        real = y >= 0
        if y.ndim == 1 and real.all():
            return y, outputs, weights
        return y[real], outputs[real], None if weights is None else weights[np.nonzero(real)[0]]


@dataclass
class Tokens(Target, builtin=True):
    """The id of the next token of a text, at each step.

    The logits of all held-out rows would not fit in memory. So a run keeps only their
    `row_scores`, and those are what the metrics take.
    """

    tokenizer: Tokenizer

    headline = "accuracy"
    scores: ClassVar[tuple[str, ...]] = ("accuracy", "log_loss")

    def width(self) -> int:
        return self.tokenizer.size()

    def suits(self, width: int) -> bool:
        return True  # Finding the width may need a library that predicting from ids does not.

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        odds = np.exp(outputs - outputs.max(axis=-1, keepdims=True), dtype=float)
        return odds / odds.sum(axis=-1, keepdims=True)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(axis=-1)

    def row_scores(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Has a column for each of `scores`, with its mean over the row's steps."""
        logits = outputs - outputs.max(axis=-1, keepdims=True)
        true = np.take_along_axis(logits, y[..., None], axis=-1)[..., 0]
        losses = np.log(np.exp(logits).sum(axis=-1, dtype=float)) - true
        return np.stack([self.decode(outputs) == y, losses], axis=-1).mean(axis=1)

    def metrics(self) -> dict[str, Scorer]:
        def scorer(column: int) -> Scorer:
            return lambda y, row_scores, weights: float(row_scores[:, column].mean())

        return {name: scorer(i) for i, name in enumerate(self.scores)}

    def metric_inputs(self, y: np.ndarray, outputs: np.ndarray, weights: Weights) -> Rows:
        return y, outputs, weights


@dataclass
class Flags(Target, builtin=True):
    """Several yes-or-no answers for each row, with an output's log-odds for each."""

    count: Count

    headline = "accuracy"

    def width(self) -> int:
        return self.count

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return (1 + np.tanh(outputs.astype(float) / 2)) / 2

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs > 0).astype(int)

    def metrics(self) -> dict[str, Scorer]:
        return _scorers(["accuracy"], lambda outputs: outputs > 0)

    def metric_inputs(self, y: np.ndarray, outputs: np.ndarray, weights: Weights) -> Rows:
        return y > 0.5, outputs, weights


@dataclass
class Values(Target, builtin=True):
    """Numbers. Datasets hold (value - mean) / scale, with the last axis running over `names`."""

    names: list[str]
    mean: list[float] = field(default_factory=lambda: [0.0])
    scale: list[float] = field(default_factory=lambda: [1.0])

    headline = "rmse"

    def __post_init__(self) -> None:
        if not {len(self.mean), len(self.scale)} <= {1, len(self.names)}:
            raise SettingError("mean and scale must have one entry, or one for each name.")

    @classmethod
    def fit(cls, names: list[str], values: np.ndarray) -> Self:
        y = cls(names).encode(values.reshape(-1, len(names))).astype(float)
        scale = np.nanstd(y, axis=0)
        return cls(names, np.nanmean(y, axis=0).tolist(), np.where(scale > 0, scale, 1).tolist())

    def column(self, index: int) -> Self:
        """One of the targets, by itself."""
        mean, scale = (each[index % len(each)] for each in (self.mean, self.scale))
        return type(self)([self.names[index]], [mean], [scale])

    def width(self) -> int:
        return len(self.names)

    def encode(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean) / self.scale

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        values = outputs * np.array(self.scale) + np.array(self.mean)
        return values[..., 0] if len(self.names) == 1 else values

    def metrics(self) -> dict[str, Scorer]:
        """Several targets get the mean of their scores. Those with names also get their own."""
        names, count = ["rmse", "mae", "r2"], len(self.names)
        pooled = _scorers(names, self.decode)

        def of_one(index: int, metric: str) -> Scorer:
            def score(truth: np.ndarray, outputs: np.ndarray, weights: Weights) -> float:
                values = self.column(index).decode(outputs[..., [index]])[..., None]
                return Values([""]).score(values, truth[..., [index]], weights, metric)[metric]

            return score

        def of_all(metric: str) -> Scorer:
            return lambda truth, outputs, weights: (
                _mean_of([of_one(i, metric) for i in range(count)])
                if np.isnan(truth).any()
                else pooled[metric]
            )(truth, outputs, weights)

        scorers = {metric: of_all(metric) for metric in names}
        if count > 1 and self.names != list(map(str, range(count))):
            scorers |= {f"{n}.{m}": of_one(i, m) for i, n in enumerate(self.names) for m in names}
        return scorers

    def metric_inputs(self, y: np.ndarray, outputs: np.ndarray, weights: Weights) -> Rows:
        y, outputs, weights = _known_rows(y, outputs, weights)
        return self.decode(y), outputs, weights


class LogValues(Values, builtin=True):
    """Numbers above 0. Datasets hold (log(value) - mean) / scale."""

    def encode(self, values: np.ndarray) -> np.ndarray:
        return super().encode(np.log(values, dtype=float))

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(super().decode(outputs), MAX_LOGARITHM))


def values_type(transform: str | None) -> type[Values]:
    return LogValues if transform else Values


@dataclass
class RawOutputs(Target, builtin=True):
    """Outputs that are no predictions of the targets, such as the parameters of a distribution.

    Only a user's cost and metrics can score them. `of` says what the targets are, if there are any.
    """

    of: Target | None = None

    headline = "cost"

    def width(self) -> int:
        return self.of.width() if self.of else 0

    def suits(self, width: int) -> bool:
        return True

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def metrics(self) -> dict[str, Scorer]:
        return {}

    def metric_inputs(self, y: np.ndarray, outputs: np.ndarray, weights: Weights) -> Rows:
        truth: Any = self.of.decode(y) if isinstance(self.of, Values) else y
        return truth if self.of else None, outputs, weights  # type: ignore[return-value]


@dataclass
class NamedTargets(Target, builtin=True):
    """A target for each of a graph's outputs. A dataset holds them in a structured array.

    Attributes:
        parts: By name.
        shapes: Once the model is known, those of its outputs, in their order.
    """

    parts: dict[str, Target]
    shapes: dict[str, tuple[Natural, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.parts or (self.shapes and list(self.shapes) != list(self.parts)):
            raise SettingError("needs one part or more, and the shape of each.")

    @property
    def headline(self) -> str:  # type: ignore[override]
        return next(iter(headlines(self)), "cost")

    def width(self) -> int:
        return sum(part.width() for part in self.parts.values())

    def named_parts(self) -> dict[str, Target]:
        return self.parts

    def split(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        return split_outputs(outputs, self.shapes)

    def decode(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        return {name: self.parts[name].decode(own) for name, own in self.split(outputs).items()}

    def metrics(self) -> dict[str, Scorer]:
        def scorer(name: str, metric: str) -> Scorer:
            return lambda y, outputs, weights: self.parts[name].score(
                self.split(outputs)[name], y[name], weights, metric
            )[metric]

        return {f"{n}.{m}": scorer(n, m) for n, part in self.parts.items() for m in part.metrics()}

    def metric_inputs(self, y: np.ndarray, outputs: np.ndarray, weights: Weights) -> Rows:
        return y, outputs, weights


class MultiLabel(NamedTargets, builtin=True):
    """Targets of two classes each, for a model with one output: a log-odds for each target."""

    headline = "accuracy"

    def decode(self, outputs: np.ndarray) -> Any:
        columns = list(super().decode(outputs).values())
        alike = len({column.dtype.kind for column in columns}) == 1
        return np.stack(columns, axis=1, dtype=None if alike else object)

    def metrics(self) -> dict[str, Scorer]:
        own, first = super().metrics(), next(iter(self.parts.values()))
        return {m: _mean_of([own[f"{n}.{m}"] for n in self.parts]) for m in first.metrics()} | own


def joined_target(parts: dict[str, Target]) -> Target:
    """Undoes `named_parts`."""
    return parts.get("") or NamedTargets(parts)


def with_parts(target: Target, parts: Mapping[str, Target]) -> Target:
    """The same target, with some of its `named_parts` replaced."""
    if isinstance(target, NamedTargets):
        return replace(target, parts=target.parts | dict(parts))
    return parts.get("", target)


def with_positive(target: Target) -> dict[str, Classes]:
    """The `named_parts` that have a positive class."""
    parts = target.named_parts().items()
    return {n: part for n, part in parts if isinstance(part, Classes) and part.positive is not None}


def positive_notes(target: Target) -> list[str]:
    """For each output that has a positive class, says which it is and when it is predicted."""
    notes = []
    for name, part in with_positive(target).items():
        label = brief(part.labels[part.positive or 0])
        note = f"F1, precision and recall are of the class {label}"
        if part.threshold is not None:
            note += f", which is predicted from a probability of {part.threshold:.4g} up"
        notes.append(f"{name}: {note}." if name else f"{note}.")
    return notes


def joined_y(parts: dict[str, np.ndarray]) -> np.ndarray:
    """The targets as a dataset holds them, from an array for each of `named_parts`."""
    return parts[""] if "" in parts else structured(parts)


def y_of(y: np.ndarray, name: str) -> np.ndarray:
    """Undoes `joined_y`, for one name."""
    return y[name] if name else y


def as_given(target: Target) -> Target:
    """What the dataset's targets are, whatever a cost takes the outputs for."""
    return target.of if isinstance(target, RawOutputs) and target.of else target


def dotted_name(output: str, metric: str) -> str:
    return f"{output}.{metric}" if output else metric


def headlines(target: Target) -> list[str]:
    """The metric that the history shows for each output, where there is one besides the cost."""
    parts = {"": target}.items() if isinstance(target, MultiLabel) else target.named_parts().items()
    return [dotted_name(name, part.headline) for name, part in parts if part.metrics()]


def strata(target: Target, y: np.ndarray) -> np.ndarray | None:
    """Each row's class, in the first target that has one."""
    for name, part in target.named_parts().items():
        if isinstance(part, Classes) and (own := y_of(y, name)).ndim == 1:
            return own
    return None
