"""Costs: one loss for each row, and its gradient. The model takes the mean."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends.numpy_ops import NumpyOps
from nnframe.backends.numpy_ops.activations import sigmoid, softplus
from nnframe.component import Component, Fraction, NonNegativeFloat, PositiveFloat
from nnframe.errors import NNFrameError, SettingError

__all__ = [
    "BinaryCrossEntropy",
    "Cost",
    "CrossEntropy",
    "Huber",
    "MeanAbsoluteError",
    "MeanSquaredError",
]

Task = Literal["classification", "binary", "regression"]

PADDING = -1  # The label of a time step that is not there.


class Cost(Component, abstract=True):
    """Scores a model's outputs against the targets. A subclass defines `fprop` and `bprop`.

    `task` says what the targets are: class indices of shape `outputs.shape[:-1]`
    ("classification"), or in the outputs' shape zeros and ones ("binary") or values ("regression").
    Left as None, it is told from the targets.
    """

    task: ClassVar[Task | None] = None
    _ops = NumpyOps()  # A model gives its backend's.
    _only_ops = False  # This and the next are as for a layer.
    _op_settings: ClassVar[tuple[str, ...]] = ()

    def fprop(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Returns one loss for each row."""
        raise NNFrameError(f"{type(self).__name__} must define fprop(outputs, targets).")

    def bprop(self, dloss: np.ndarray) -> np.ndarray:
        """Takes one weight for each row's loss, and returns d cost / d outputs."""
        raise NNFrameError(f"{type(self).__name__} must define bprop(dloss).")

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_ops"}


def check_targets(
    cost: Cost, targets: ArrayLike, shape: tuple[int, ...], dtype: np.dtype
) -> np.ndarray:
    """The targets as `cost` takes them beside outputs of this shape. Nothing broadcasts."""
    y, name = np.asarray(targets), type(cost).__name__
    if y.dtype.kind not in "biuf":
        raise NNFrameError(f"{name} needs numbers as targets, got {y.dtype}.")
    labels = y.dtype.kind != "f" and y.shape == shape[:-1]
    if cost.task == "classification" or (cost.task is None and labels and shape[-1] > 1):
        if not labels:
            raise NNFrameError(
                f"{name} needs integer labels of shape {shape[:-1]} for outputs of shape {shape}, "
                f"got {y.dtype} of shape {y.shape}."
            )
        _check_range(name, y, 0 if y.ndim == 1 else PADDING, shape[-1] - 1)
        return np.ascontiguousarray(y, np.int64)
    if shape not in (y.shape, (*y.shape, 1)):
        raise NNFrameError(
            f"{name} needs targets of the outputs' shape, {shape}, got {y.shape}. "
            "Change the last layer's nout, or the targets."
        )
    if cost.task == "binary":
        _check_range(name, y, 0, 1)
    return np.ascontiguousarray(y, dtype).reshape(shape)


def _check_range(name: str, y: np.ndarray, low: int, high: int) -> None:
    if y.size and not low <= y.min() <= y.max() <= high:
        place = tuple(np.argwhere(~((y >= low) & (y <= high)))[0])
        raise NNFrameError(
            f"The label of row {place[0]} is {y[place]}, out of the range 0 to {high} that {name} "
            "takes here. Number the classes from 0, and give the last layer an output for each."
        )


class Sloped(Cost, abstract=True):
    """A cost whose `fprop` also finds `_slopes`: each row's loss's derivative by its outputs."""

    _slopes = cast(np.ndarray, None)

    def bprop(self, dloss: np.ndarray) -> np.ndarray:
        dy = np.empty_like(self._slopes)
        self._ops.scale_rows(self._slopes, dloss, dy)
        return dy


@dataclass
class CrossEntropy(Sloped, builtin=True):
    """Softmax and the negative log-likelihood of the true class, from logits.

    Over sequences, a row's loss is the mean over its steps; those labelled -1 are padding.

    Attributes:
        label_smoothing: The share of each label that is spread evenly over all classes.
        class_weights: A factor for each class's term of the loss.
    """

    label_smoothing: Fraction = 0.0
    class_weights: list[NonNegativeFloat] | None = None

    task = "classification"
    _op_settings = ("label_smoothing", "class_weights")

    def fprop(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        if targets.shape != outputs.shape[:-1] or targets.dtype != np.int64:
            targets = check_targets(self, targets, outputs.shape, outputs.dtype)
        self._only_ops = outputs.ndim == 2
        if outputs.ndim == 2:
            return self._losses(outputs, targets)
        steps = math.prod(targets.shape[1:])
        losses = self._losses(outputs.reshape(-1, outputs.shape[-1]), targets.ravel())
        real = np.maximum((targets.reshape(-1, steps) != PADDING).sum(axis=1), 1)
        share = (1 / real).astype(outputs.dtype)
        self._slopes = self._slopes.reshape(outputs.shape)
        self._ops.scale_rows(self._slopes, share, self._slopes)
        return losses.reshape(-1, steps).sum(axis=1) * share

    def _losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        weights = None if self.class_weights is None else np.array(self.class_weights, logits.dtype)
        if weights is not None and len(weights) != logits.shape[1]:
            raise SettingError(
                f"has {len(weights)} entries, but there are {logits.shape[1]} classes.",
                ("cost", "class_weights"),
            )
        losses, self._slopes = np.empty(len(logits), logits.dtype), np.empty_like(logits)
        self._ops.softmax_cross_entropy(
            logits, labels, weights, self.label_smoothing, losses, self._slopes
        )
        return losses


class Elementwise(Sloped, abstract=True):
    """A cost whose row loss is the mean of a formula over the row's outputs."""

    task: ClassVar[Task] = "regression"

    def _formula(self, y: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss of each output y against its target t, and its slope."""
        raise NotImplementedError

    def fprop(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        if targets.shape != outputs.shape or targets.dtype != outputs.dtype:
            targets = check_targets(self, targets, outputs.shape, outputs.dtype)
        return self._losses(outputs, targets)

    def _losses(self, y: np.ndarray, t: np.ndarray) -> np.ndarray:
        (losses, slopes), width = self._formula(y, t), math.prod(y.shape[1:])
        self._slopes = slopes / width
        return losses.reshape(-1, width).sum(axis=1) / width


class BinaryCrossEntropy(Elementwise, builtin=True):
    """The sigmoid and the negative log-likelihood of targets in [0, 1], from logits."""

    task = "binary"

    def _formula(self, y: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return t * softplus(-y) + (1 - t) * softplus(y), sigmoid(y) - t


class MeanSquaredError(Elementwise, builtin=True):
    """(output - target)²."""

    _only_ops = True

    def _losses(self, y: np.ndarray, t: np.ndarray) -> np.ndarray:
        losses, self._slopes = np.empty(len(y), y.dtype), np.empty_like(y)
        self._ops.squared_error(y, t, losses, self._slopes)
        return losses


class MeanAbsoluteError(Elementwise, builtin=True):
    """|output - target|."""

    def _formula(self, y: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.abs(y - t), np.sign(y - t)


@dataclass
class Huber(Elementwise, builtin=True):
    """Half the squared error up to `delta`, and linear beyond (Huber, 1964).

    Attributes:
        delta: The error at which the loss turns linear.
    """

    delta: PositiveFloat = 1.0

    def _formula(self, y: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slope = np.clip(y - t, -self.delta, self.delta)
        return slope * (y - t - slope / 2), slope
