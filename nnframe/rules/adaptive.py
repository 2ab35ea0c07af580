"""Rules that are a few lines of NumPy each."""

from dataclasses import dataclass

import numpy as np

from nnframe.component import Fraction, PositiveFloat
from nnframe.rules.base import LearningRule, Rate

Array = np.ndarray


@dataclass
class RMSProp(LearningRule, builtin=True):
    """Divides each step by a running root mean square of the gradient (Tieleman and Hinton, 2012).

        r = decay * r + (1 - decay) * g**2
        w -= learning_rate * g / (sqrt(r) + epsilon)

    Attributes:
        decay: How slowly the mean square forgets.
        epsilon: Keeps the division finite.
    """

    decay: Fraction = 0.9
    epsilon: PositiveFloat = 1e-8

    slots = ("mean_square",)
    _elementwise = True

    def step(self, w: Array, g: Array, rate: float, r: Array) -> None:
        r += (1 - self.decay) * (g * g - r)
        w -= rate * g / (np.sqrt(r) + self.epsilon)


@dataclass
class AdaGrad(LearningRule, builtin=True):
    """Divides each step by the root of all squared gradients so far (Duchi and others, 2011).

        r += g**2
        w -= learning_rate * g / (sqrt(r) + epsilon)

    Attributes:
        epsilon: Keeps the division finite.
    """

    learning_rate: Rate = 0.01
    epsilon: PositiveFloat = 1e-10

    slots = ("sum_of_squares",)
    _elementwise = True

    def step(self, w: Array, g: Array, rate: float, r: Array) -> None:
        r += g * g
        w -= rate * g / (np.sqrt(r) + self.epsilon)


@dataclass
class AdaDelta(LearningRule, builtin=True):
    """Scales each step by the size of past steps over that of past gradients (Zeiler, 2012).

        r = decay * r + (1 - decay) * g**2
        d = g * sqrt((s + epsilon) / (r + epsilon))
        s = decay * s + (1 - decay) * d**2
        w -= learning_rate * d

    Attributes:
        decay: How slowly both mean squares forget.
        epsilon: Sets the size of the first steps.
    """

    learning_rate: Rate = 1.0
    decay: Fraction = 0.9
    epsilon: PositiveFloat = 1e-6

    slots = ("mean_square", "mean_square_step")
    _elementwise = True

    def step(self, w: Array, g: Array, rate: float, r: Array, s: Array) -> None:
        r += (1 - self.decay) * (g * g - r)
        d = g * np.sqrt((s + self.epsilon) / (r + self.epsilon))
        s += (1 - self.decay) * (d * d - s)
        w -= rate * d


@dataclass
class Lion(LearningRule, builtin=True):
    """Steps by the sign of a running mean (Chen and others, 2023). Weight decay is decoupled.

        w -= learning_rate * sign(beta1 * m + (1 - beta1) * g)
        m = beta2 * m + (1 - beta2) * g

    Attributes:
        beta1: The mean's share in the sign.
        beta2: How slowly the mean forgets.
    """

    learning_rate: Rate = 0.0001
    beta1: Fraction = 0.9
    beta2: Fraction = 0.99

    slots = ("m",)
    _elementwise = True
    _decoupled_decay = True

    def step(self, w: Array, g: Array, rate: float, m: Array) -> None:
        w *= 1 - rate * self.weight_decay
        w -= rate * np.sign(self.beta1 * m + (1 - self.beta1) * g)
        m += (1 - self.beta2) * (g - m)
