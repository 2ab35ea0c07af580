"""Each activation as a function and its slope."""

import functools
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

Name = Literal[
    "linear", "relu", "leaky_relu", "tanh", "sigmoid", "elu", "selu", "gelu", "silu", "mish",
    "softplus", "gelu_tanh",
]  # fmt: skip

LEAK = 0.01
GELU_SCALE, GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715
SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


class Formula(NamedTuple):
    function: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]
    needs_input: bool = False  # Otherwise `slope` takes the output, and the input need not be kept.


def softplus(z: np.ndarray) -> np.ndarray:
    return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))


def sigmoid(z: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(z, 0)) / (1 + np.exp(-np.abs(z)))


def elu(z: np.ndarray, alpha: float = 1.0) -> np.ndarray:
    return np.maximum(z, 0) + alpha * np.expm1(np.minimum(z, 0))


@functools.cache
def tail_factor() -> Callable[[np.ndarray], np.ndarray]:
    """The normal tail beyond a, over t * exp(-a² / 2), as a polynomial in t = 5 / (5 + a).

    NumPy has no erfc, so this interpolates Python's. The tail is then right to 2e-15.
    """

    def exact(t: float) -> float:
        a = 5 / t - 5
        return math.erfc(a / math.sqrt(2)) * math.exp(a * a / 2) / (2 * t)

    series = np.polynomial.Chebyshev.interpolate(np.vectorize(exact), 18, [5 / 17, 1])
    return series.convert(series.domain, np.polynomial.Polynomial)


def normal_cdf(z: np.ndarray) -> np.ndarray:
    a = np.minimum(np.abs(z), 40, dtype=np.float64)
    t = 5 / (5 + a)
    tail = tail_factor()(t) * t * np.exp(-a * a / 2)
    return np.where(z < 0, tail, 1 - tail).astype(z.dtype)


def gelu_slope(z: np.ndarray) -> np.ndarray:
    clipped = np.clip(z, -40, 40)
    return normal_cdf(z) + clipped * np.exp(-clipped * clipped / 2) / math.sqrt(2 * math.pi)


def gelu_tanh_gate(z: np.ndarray) -> np.ndarray:
    """(1 + tanh(u)) / 2, as a sigmoid of 2u. It is 0 or 1 well before the clip."""
    z = np.clip(z, -40, 40)
    return sigmoid(GELU_SCALE * z * (1 + GELU_CUBIC * z * z))


def gelu_tanh_slope(z: np.ndarray) -> np.ndarray:
    gate, z = gelu_tanh_gate(z), np.clip(z, -40, 40)
    return gate + gate * (1 - gate) * GELU_SCALE * z * (1 + 3 * GELU_CUBIC * z * z)


def silu_slope(z: np.ndarray) -> np.ndarray:
    gate = sigmoid(z)
    return gate * (1 + z * (1 - gate))


def mish_slope(z: np.ndarray) -> np.ndarray:
    gate = np.tanh(softplus(z))
    return gate + z * (1 - gate * gate) * sigmoid(z)


# Ops take an activation by its position here; the native kernels number them alike.
FORMULAS: dict[Name, Formula] = {
    "linear": Formula(lambda z: z, np.ones_like),
    "relu": Formula(lambda z: np.maximum(z, 0), lambda y: y > 0),
    "leaky_relu": Formula(lambda z: np.maximum(z, LEAK * z), lambda y: np.where(y > 0, 1, LEAK)),
    "tanh": Formula(np.tanh, lambda y: 1 - y * y),
    "sigmoid": Formula(sigmoid, lambda y: y * (1 - y)),
    "elu": Formula(elu, lambda y: np.where(y > 0, 1, y + 1)),
    "selu": Formula(
        lambda z: SELU_SCALE * elu(z, SELU_ALPHA),
        lambda y: np.where(y > 0, SELU_SCALE, y + SELU_SCALE * SELU_ALPHA),
    ),
    "gelu": Formula(lambda z: z * normal_cdf(z), gelu_slope, needs_input=True),
    "silu": Formula(lambda z: z * sigmoid(z), silu_slope, needs_input=True),
    "mish": Formula(lambda z: z * np.tanh(softplus(z)), mish_slope, needs_input=True),
    "softplus": Formula(softplus, sigmoid, needs_input=True),
    "gelu_tanh": Formula(lambda z: z * gelu_tanh_gate(z), gelu_tanh_slope, needs_input=True),
}
CODES = {name: code for code, name in enumerate(FORMULAS)}
BY_CODE = list(FORMULAS.values())
