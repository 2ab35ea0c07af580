"""Initializers: how a parameter's first value is drawn."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.component import Component, NonNegativeFloat
from nnframe.errors import NNFrameError, SettingError

__all__ = ["Constant", "Glorot", "He", "Initializer", "LeCun", "Normal", "Orthogonal", "Uniform"]


class Initializer(Component, abstract=True):
    """Called with a shape and a generator, it returns an array. The last axis is the outputs'."""

    def __call__(self, shape: Shape, rng: "np.random.Generator") -> np.ndarray:
        raise NNFrameError(f"{type(self).__name__} must define __call__(shape, rng).")


@dataclass
class FanScaled(Initializer, abstract=True):
    """Draws around zero, with a variance set by how many inputs and outputs a unit has.

    Attributes:
        distribution: The shape of the draw.
    """

    distribution: Literal["uniform", "normal"] = "uniform"

    def _variance(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def __call__(self, shape: Shape, rng: "np.random.Generator") -> np.ndarray:
        std = math.sqrt(self._variance(math.prod(shape[:-1]), math.prod(shape[:-2]) * shape[-1]))
        if self.distribution == "normal":
            return rng.normal(0, std, shape)
        return rng.uniform(-math.sqrt(3) * std, math.sqrt(3) * std, shape)


class Glorot(FanScaled, builtin=True):
    """Variance 2 / (fan_in + fan_out) (Glorot and Bengio, 2010)."""

    def _variance(self, fan_in: int, fan_out: int) -> float:
        return 2 / (fan_in + fan_out)


class He(FanScaled, builtin=True):
    """Variance 2 / fan_in, for ReLU and its relatives (He and others, 2015)."""

    def _variance(self, fan_in: int, fan_out: int) -> float:
        return 2 / fan_in


class LeCun(FanScaled, builtin=True):
    """Variance 1 / fan_in, which SELU needs (LeCun and others, 1998)."""

    def _variance(self, fan_in: int, fan_out: int) -> float:
        return 1 / fan_in


@dataclass
class Uniform(Initializer, builtin=True):
    """Draws evenly from a range.

    Attributes:
        low: The least value.
        high: The greatest.
    """

    low: float = -0.05
    high: float = 0.05

    def __post_init__(self) -> None:
        if not 0 <= self.high - self.low < math.inf:
            raise SettingError(f"needs finite low <= high, got {self.low} and {self.high}.")

    def __call__(self, shape: Shape, rng: "np.random.Generator") -> np.ndarray:
        return rng.uniform(self.low, self.high, shape)


@dataclass
class Normal(Initializer, builtin=True):
    """Draws from a normal distribution.

    Attributes:
        mean: Its mean.
        std: Its standard deviation.
    """

    mean: float = 0.0
    std: NonNegativeFloat = 0.05

    def __call__(self, shape: Shape, rng: "np.random.Generator") -> np.ndarray:
        return rng.normal(self.mean, self.std, shape)


@dataclass
class Constant(Initializer, builtin=True):
    """The same value everywhere.

    Attributes:
        value: That value, or a list with one for each output.
    """

    value: float | list[float] = 0.0

    def __call__(self, shape: Shape, rng: "np.random.Generator") -> np.ndarray:
        if isinstance(self.value, list) and (len(self.value),) != shape[-1:]:
            raise NNFrameError(
                f"Constant has {len(self.value)} values, for a parameter of shape {shape}. "
                "Give one number, or one for each output."
            )
        return np.full(shape, self.value)


@dataclass
class Orthogonal(Initializer, builtin=True):
    """A random matrix with orthonormal rows or columns (Saxe and others, 2014).

    Attributes:
        gain: A factor for the whole matrix.
    """

    gain: float = 1.0

    def __call__(self, shape: Shape, rng: "np.random.Generator") -> np.ndarray:
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(rng.normal(size=(max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diag(r))  # QR's own choice of signs would bias the draw.
        return self.gain * (q if rows >= columns else q.T).reshape(shape)


def default_for(activation: str | None) -> Initializer:
    """The initializer that keeps the signal's size through this activation."""
    if activation == "selu":
        return LeCun()
    return Glorot() if activation in (None, "linear", "tanh", "sigmoid") else He()
