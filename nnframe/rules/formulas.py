"""The built-in rules. Adam's family has TensorFlow 1's form: epsilon joins the uncorrected root."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from nnframe.component import Fraction, NonNegativeFloat, PositiveFloat, internal
from nnframe.rules.base import LearningRule, Rate
from nnframe.rules.updater import Tables

__all__ = ["SGD", "AdaDelta", "AdaGrad", "Adam", "AdamW", "Lion", "Momentum", "Nadam", "RMSProp"]

Array = np.ndarray


@dataclass
class SGD(LearningRule, builtin=True):
    """Stochastic gradient descent (Robbins and Monro, 1951; Sutskever and others, 2013).

        s = momentum * s + g
        w -= learning_rate * s                       # or, with nesterov:
        w -= learning_rate * (g + momentum * s)

    Attributes:
        momentum: Takes the same forms as the rate. With None or 0 there is no slot.
        nesterov: Whether to look one step ahead.
    """

    learning_rate: Rate = 0.01
    momentum: Rate | None = None
    nesterov: bool = False

    elementwise = _one_op = True

    def get_slot_names(self) -> list[str]:
        return ["momentum"] if isinstance(self.momentum, np.ndarray) or self.momentum else []

    @internal
    def begin_step(self) -> float:
        self._momentum = 0.0 if self.momentum is None else self._read("momentum")
        return super().begin_step()

    @internal
    def upcoming(self, count: int) -> Tables:
        return super().upcoming(count) | {"momentum": self._read_ahead("momentum", count)}

    def step(self, w: Array, g: Array, rate: float, s: Array | None = None) -> None:
        momentum = self.rule_state.variable("momentum", self._momentum)
        self._ops(rate, w, g, s).sgd(w, g, s, rate, momentum, self.nesterov)


@dataclass
class Momentum(SGD, builtin=True):
    """SGD with a momentum of 0.9 by default (Polyak, 1964)."""

    momentum: Rate | None = 0.9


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
    elementwise = _one_op = True
    _nesterov = False

    @property
    def beta_powers(self) -> tuple[float, float]:
        """(beta1**t, beta2**t) for the step about to be taken."""
        t = self.global_step + 1
        return self.beta1**t, self.beta2**t

    @internal
    def upcoming(self, count: int) -> Tables:
        steps = range(self.global_step + 1, self.global_step + 1 + count)
        betas = {"power1": self.beta1, "power2": self.beta2}
        powers = {name: np.array([beta**t for t in steps], float) for name, beta in betas.items()}
        return super().upcoming(count) | powers

    def step(self, w: Array, g: Array, rate: float, m: Array, v: Array) -> None:
        power1, power2 = map(self.rule_state.variable, ("power1", "power2"), self.beta_powers)
        decay = self.weight_decay if self.decoupled_decay else 0.0
        settings = decay, self.beta1, self.beta2, power1, power2, self.epsilon, self._nesterov
        self._ops(rate, w, g, m, v).adam(w, g, m, v, rate, *settings)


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

    decoupled_decay = True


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
    elementwise = _one_op = True

    def step(self, w: Array, g: Array, rate: float, r: Array) -> None:
        self._ops(rate, w, g, r).rms_prop(w, g, r, rate, self.decay, 1 - self.decay, self.epsilon)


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
    elementwise = _one_op = True

    def step(self, w: Array, g: Array, rate: float, r: Array) -> None:
        self._ops(rate, w, g, r).rms_prop(w, g, r, rate, 1.0, 1.0, self.epsilon)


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
    elementwise = _one_op = True

    def step(self, w: Array, g: Array, rate: float, r: Array, s: Array) -> None:
        self._ops(rate, w, g, r, s).adadelta(w, g, r, s, rate, self.decay, self.epsilon)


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
    elementwise = _one_op = True
    decoupled_decay = True

    def step(self, w: Array, g: Array, rate: float, m: Array) -> None:
        self._ops(rate, w, g, m).lion(w, g, m, rate, self.weight_decay, self.beta1, self.beta2)
