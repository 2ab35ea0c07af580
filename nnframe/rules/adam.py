"""Adam and its relatives, in TensorFlow 1's form: epsilon is added to the uncorrected root."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

from nnframe.component import Fraction, NonNegativeFloat, PositiveFloat
from nnframe.rules.base import LearningRule


@dataclass
class Adam(LearningRule, builtin=True):
    """Steps by the mean of the gradient over its root mean square (Kingma and Ba, 2015).

        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g**2
        alpha = learning_rate * sqrt(1 - beta2**t) / (1 - beta1**t)
        w -= alpha * m / (sqrt(v) + epsilon)

    Attributes:
        beta1: How slowly the mean forgets.
        beta2: How slowly the mean square forgets.
        epsilon: Keeps the division finite.
    """

    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    epsilon: PositiveFloat = 1e-8

    slots = ("m", "v")
    _elementwise = True
    _nesterov = False

    @property
    def beta_powers(self) -> tuple[float, float]:
        """(beta1**t, beta2**t) for the step about to be taken."""
        t = self.global_step + 1
        return self.beta1**t, self.beta2**t

    def step(self, w: np.ndarray, g: np.ndarray, rate: float, m: np.ndarray, v: np.ndarray) -> None:
        power1, power2 = self.beta_powers
        alpha = rate * math.sqrt(1 - power2) / (1 - power1)
        kept = 1 - rate * self.weight_decay if self._decoupled_decay else 1.0
        self._ops.adam(
            w, g, m, v, kept, alpha, self.beta1, self.beta2, self.epsilon, self._nesterov
        )


class Nadam(Adam, builtin=True):
    """Adam with Nesterov's look-ahead (Dozat, 2016).

    w -= alpha * (beta1 * m + (1 - beta1) * g) / (sqrt(v) + epsilon)
    """

    _nesterov = True


@dataclass
class AdamW(Adam, builtin=True):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    w -= learning_rate * weight_decay * w, and then Adam's step
    """

    _: KW_ONLY
    weight_decay: NonNegativeFloat = 0.01

    _decoupled_decay = True
