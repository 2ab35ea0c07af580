"""Costs: one loss for each row, and its gradient. The model takes the mean."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from nnframe.autodiff import Trace, Traced, TraceError, alias, current_trace, value_of
from nnframe.backends.memory import Workspace
from nnframe.backends.numpy_ops import NumpyOps
from nnframe.backends.numpy_ops.rows import LOSSES
from nnframe.component import Component, Fraction, NonNegativeFloat, PositiveFloat, internal
from nnframe.errors import NNFrameError, SettingError
from nnframe.layers.calls import Context, read_only, run_as, shaped

__all__ = [
    "BinaryCrossEntropy",
    "Cost",
    "CrossEntropy",
    "Huber",
    "MeanAbsoluteError",
    "MeanSquaredError",
]

Array = np.ndarray
Task = Literal["classification", "binary", "regression"]

# Each row's loss, and the function from a weight for each row to d cost / d outputs.
Losses = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]

PADDING = -1  # The label of a time step that is not there.


class Cost(Component, abstract=True):
    """Scores a model's outputs against the targets. A subclass defines `fprop`.

    Without a `bprop`, the gradient is derived from the NumPy code of `fprop`.

    `task` says what the targets are: class indices of shape `outputs.shape[:-1]`
    ("classification"), or in the outputs' shape zeros and ones ("binary") or values ("regression").
    Left as None, the targets may have any shape. If there are none, `fprop` gets None for them, or
    may leave that parameter out.
    """

    task: ClassVar[Task | None] = None

    def fprop(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Returns one loss for each row."""
        raise NNFrameError(f"{type(self).__name__} must define fprop(outputs, targets).")

    def bprop(self, dloss: np.ndarray) -> np.ndarray:
        """Takes one weight for each row's loss, and returns d cost / d outputs."""
        raise NNFrameError(f"{type(self).__name__} must define bprop(dloss), or have none.")


def is_handwritten(cost: Cost) -> bool:
    return (type(cost).fprop, type(cost).bprop) != (OpCost.fprop, OpCost.bprop)


def is_derived(cost: Cost) -> bool:
    return type(cost).bprop is Cost.bprop


def takes_targets(cost: Cost) -> bool:
    return _takes_targets(type(cost).fprop)


@functools.cache
def _takes_targets(fprop: Callable[..., Any]) -> bool:
    parameters = inspect.signature(fprop).parameters.values()
    return len(parameters) > 2 or any(p.kind is p.VAR_POSITIONAL for p in parameters)


def no_targets(rows: int) -> np.ndarray:
    """What stands for the targets where there are none, so that rows of it can be taken."""
    return np.empty((rows, 0), np.float32)


def users_losses(
    cost: Cost, outputs: Any, targets: np.ndarray, differentiates: bool, context: Any = None
) -> Losses:
    """Calls a user's cost, and checks nothing. Within a model's pass, it needs the `context`."""
    given: list[Any] = (
        [None if targets.shape[1:] == (0,) else targets] if takes_targets(cost) else []
    )
    if not is_derived(cost):
        return cost.fprop(outputs, *given), cost.bprop
    if not differentiates:
        return cost.fprop(np.array(outputs), *given), cost.bprop
    name = f"cost ({type(cost).__name__})"

    def traced() -> tuple[Trace, Any, Any]:
        with Trace() as trace:
            watched = trace.watch(outputs)
            return trace, watched, alias(cost.fprop(alias(watched), *given))

    try:
        within = (context.foreign_value, context.this_pass) if context else (None, None)
        trace, watched, losses = run_as(None, *within, traced)
    except TraceError as error:
        raise error.within(name) from None

    def backward(dloss: np.ndarray) -> np.ndarray:
        try:
            trace.backward([(losses, dloss)])
        except TraceError as error:
            raise error.within(name) from None
        gradient = trace.gradient(watched)
        return np.zeros_like(outputs) if gradient is None else gradient

    return value_of(losses), backward


def call_cost(cost: Cost, outputs: np.ndarray, targets: np.ndarray, space: Workspace) -> Losses:
    """Calls a cost. A user's gets read-only arrays, and what it returns is checked and copied."""
    if isinstance(cost, OpCost) and not is_handwritten(cost):
        return cost.forward(outputs, targets, space)
    name = f"cost ({type(cost).__name__})"
    arrays = outputs if is_derived(cost) else read_only(outputs), read_only(targets)
    context = space if isinstance(space, Context) else None
    losses, bprop = users_losses(cost, *arrays, space.differentiates, context)

    def backward(dloss: np.ndarray) -> np.ndarray:
        return space.copy(shaped(bprop(read_only(dloss)), outputs.shape, f"{name}: bprop"))

    return space.copy(shaped(losses, (len(outputs),), f"{name}: fprop")), backward


def check_targets(cost: Cost, targets: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The targets as `cost` takes them beside outputs of this shape. Nothing broadcasts."""
    y, name = np.asarray(targets), type(cost).__name__
    if targets is None or y.shape[1:] == (0,) or not takes_targets(cost):
        if cost.task and takes_targets(cost):
            raise NNFrameError(f"Targets go with a cost: {name} needs them, but there are none.")
        return no_targets(shape[0])
    if y.dtype.kind not in "biuf":
        raise NNFrameError(f"{name} needs numbers as targets, got {y.dtype}.")
    labels = y.dtype.kind != "f" and y.shape == shape[:-1] and shape[-1] > 1
    if cost.task is None and (labels or shape not in (y.shape, (*y.shape, 1))):
        if y.shape[:1] != shape[:1]:
            raise NNFrameError(f"{name} needs targets for {shape[0]} rows, got shape {y.shape}.")
        if y.dtype.kind != "f":
            return np.ascontiguousarray(y, np.int64)
        return np.ascontiguousarray(y[:, None] if y.ndim == 1 else y, dtype)
    if cost.task == "classification":
        if isinstance(cost, CrossEntropy) and y.shape == shape and y.dtype.kind == "f":
            if (row := first_not_probabilities(y)) is not None:
                raise NNFrameError(
                    f"{name} takes probabilities that are 0 or more and add up to 1, but those of "
                    f"row {row} do not. Divide them by their sum, or give integer labels."
                )
            return np.ascontiguousarray(y, dtype)
        if y.dtype.kind == "f" or y.shape != shape[:-1]:
            remedy = " For one-hot rows, pass y.argmax(axis=-1)." if y.shape == shape else ""
            raise NNFrameError(
                f"{name} needs integer labels of shape {shape[:-1]} for outputs of shape {shape}, "
                f"got {y.dtype} of shape {y.shape}.{remedy}"
            )
        _check_range(name, y, 0 if y.ndim == 1 else PADDING, shape[-1] - 1)
        return np.ascontiguousarray(y, np.int64)
    if shape not in (y.shape, (*y.shape, 1)):
        raise NNFrameError(
            f"{name} needs targets of the outputs' shape, {shape}, got {y.shape}. "
            "Change the last layer's nout, or the targets."
        )
    if not is_handwritten(cost) and np.isnan(y).any():  # The kernels would take it for unknown.
        raise NNFrameError(f"{name} got a target of NaN. Remove or fill it.")
    if cost.task == "binary":
        _check_range(name, y, 0, 1)
    return np.ascontiguousarray(y, dtype).reshape(shape)


def first_not_probabilities(y: np.ndarray) -> int | None:
    """The first row whose last axis is no distribution. A step of zeros is padding."""
    sums = y.sum(axis=-1, dtype=float)
    valid = (y >= 0).all(axis=-1) & ((abs(sums - 1) < 1e-3) | ((sums == 0) & (y.ndim > 2)))
    return None if valid.all() else int(np.argwhere(~valid)[0, 0])


def _check_range(name: str, y: np.ndarray, low: int, high: int) -> None:
    if y.size and not low <= y.min() <= y.max() <= high:
        place = tuple(np.argwhere(~((y >= low) & (y <= high)))[0])
        raise NNFrameError(
            f"The label of row {place[0]} is {y[place]}, out of the range 0 to {high} that {name} "
            "takes here. Number the classes from 0, and give the last layer an output for each. "
            "For counts, use floats or a cost for values, such as MeanSquaredError."
        )


class OpCost(Cost, abstract=True):
    """A cost that computes through the ops alone, and keeps nothing on `self` in a model."""

    @internal
    def forward(self, outputs: np.ndarray, targets: np.ndarray, space: Workspace) -> Losses:
        losses, slopes = space.empty(outputs.shape[:1]), space.empty(outputs.shape)
        self._fill(outputs, targets, losses, slopes, space)

        def backward(dloss: np.ndarray) -> np.ndarray:
            space.ops.scale_rows(slopes, dloss, dy := space.empty(slopes.shape))
            return dy

        return losses, backward

    def _fill(self, y: Array, t: Array, losses: Array, slopes: Array, space: Workspace) -> None:
        """Finds each row's loss, and its derivative by that row's outputs."""
        raise NotImplementedError

    def fprop(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Returns one loss for each row."""
        if isinstance(outputs, Traced) and (trace := current_trace()):  # A derived cost calls it.
            losses, slopes = OpCost.fprop(self, value_of(outputs), targets), self._slopes
            return trace.custom([losses], [outputs], lambda dloss: [(slopes.T * dloss[0]).T])[0]
        space = Workspace(NumpyOps(), np.promote_types(outputs.dtype, np.float32))
        targets = check_targets(self, targets, outputs.shape, space.dtype)
        losses, self._slopes = space.empty(outputs.shape[:1]), space.empty(outputs.shape)
        self._fill(space.floats(outputs), targets, losses, self._slopes, space)
        return losses

    def bprop(self, dloss: np.ndarray) -> np.ndarray:
        """Takes one weight for each row's loss, and returns d cost / d outputs."""
        if "_slopes" not in vars(self):
            raise NNFrameError(f"Call {type(self).__name__}'s own fprop before its bprop.")
        return (self._slopes.T * dloss).T.astype(self._slopes.dtype, order="C")


@dataclass
class CrossEntropy(OpCost, builtin=True):
    """Softmax and the negative log-likelihood of the true class, from logits.

    The targets are class indices, or floats in the outputs' shape that give each class's
    probability. Over sequences, a row's loss is the mean over its steps. Those labelled -1, or
    whose probabilities are all 0, are padding.

    Attributes:
        label_smoothing: The share of each label that is spread evenly over all classes.
        class_weights: A factor for each class's term of the loss.
    """

    label_smoothing: Fraction = 0.0
    class_weights: list[NonNegativeFloat] | None = None

    task = "classification"

    def _fill(self, y: Array, t: Array, losses: Array, slopes: Array, space: Workspace) -> None:
        classes, ops = y.shape[-1], space.ops
        weights = None if self.class_weights is None else np.array(self.class_weights, y.dtype)
        if weights is not None and len(weights) != classes:
            problem = f"has {len(weights)} entries, but there are {classes} classes."
            raise SettingError(problem, ("cost", "class_weights"))
        if t.dtype.kind == "f":
            ops.soft_cross_entropy(y, t, weights, self.label_smoothing, losses, slopes)
            return
        each = losses if y.ndim == 2 else space.empty((t.size,))
        flat_y, flat_slopes = y.reshape(-1, classes), slopes.reshape(-1, classes)
        ops.softmax_cross_entropy(
            flat_y, t.ravel(), weights, self.label_smoothing, each, flat_slopes
        )
        if y.ndim > 2:
            steps = len(y), math.prod(t.shape[1:])
            ops.average_steps(
                t.reshape(steps), each.reshape(steps), losses, slopes.reshape(*steps, classes)
            )


class Elementwise(OpCost, abstract=True):
    """A cost whose row loss is the mean of a formula over the row's outputs."""

    task: ClassVar[Task] = "regression"
    _formula: ClassVar[str]

    def _fill(self, y: Array, t: Array, losses: Array, slopes: Array, space: Workspace) -> None:
        delta = self.delta if isinstance(self, Huber) else 0.0
        space.ops.elementwise_loss(y, t, LOSSES[self._formula], delta, losses, slopes)


class BinaryCrossEntropy(Elementwise, builtin=True):
    """The sigmoid and the negative log-likelihood of targets in [0, 1], from logits."""

    task = "binary"
    _formula = "logistic"


class MeanSquaredError(Elementwise, builtin=True):
    """(output - target)²."""

    _formula = "squared"


class MeanAbsoluteError(Elementwise, builtin=True):
    """|output - target|."""

    _formula = "absolute"


@dataclass
class Huber(Elementwise, builtin=True):
    """Half the squared error up to `delta`, and linear beyond (Huber, 1964).

    Attributes:
        delta: The error at which the loss turns linear.
    """

    delta: PositiveFloat = 1.0

    _formula = "huber"
