"""Constraints: what a parameter's value is mapped to after each step."""

from dataclasses import dataclass

import numpy as np

from nnframe.component import Component, PositiveFloat
from nnframe.errors import NNFrameError, SettingError

__all__ = ["Clip", "Constraint", "MaxNorm", "NonNegative"]


class Constraint(Component, abstract=True):
    """Maps a value to an allowed one. In Python any function of an array serves as well."""

    def __call__(self, value: np.ndarray) -> np.ndarray:
        raise NNFrameError(f"{type(self).__name__} must define __call__(value).")

    def by_row(self) -> bool:
        """Whether each row is treated alone, so that a sparse step may pass only its own."""
        return False


@dataclass
class Clip(Constraint, builtin=True):
    """Keeps every entry within a range.

    Attributes:
        low: The least value.
        high: The greatest.
    """

    low: float = -1.0
    high: float = 1.0

    def __post_init__(self) -> None:
        if self.low > self.high:
            raise SettingError(f"must be at most high ({self.high}), got {self.low}.", ("low",))

    def __call__(self, value: np.ndarray) -> np.ndarray:
        return np.clip(value, self.low, self.high)

    def by_row(self) -> bool:
        return True


class NonNegative(Constraint, builtin=True):
    """Sets negative entries to zero."""

    def __call__(self, value: np.ndarray) -> np.ndarray:
        return np.maximum(value, 0)

    def by_row(self) -> bool:
        return True


@dataclass
class MaxNorm(Constraint, builtin=True):
    """Shrinks vectors that are longer than a limit (Srivastava and others, 2014).

    Attributes:
        limit: The greatest length.
        axis: The axis that the vectors lie along: 0 for each Dense unit's weights, 1 for each
            row of an Embedding.
    """

    limit: PositiveFloat = 2.0
    axis: int = 0

    def __call__(self, value: np.ndarray) -> np.ndarray:
        if not -value.ndim <= self.axis < value.ndim:
            raise NNFrameError(
                f"MaxNorm: a parameter of shape {value.shape} has no axis {self.axis}."
            )
        lengths = np.linalg.norm(value, axis=self.axis, keepdims=True)
        return value * (self.limit / np.maximum(lengths, self.limit))

    def by_row(self) -> bool:
        return self.axis > 0
