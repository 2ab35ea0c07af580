"""Gradient descent, with and without momentum."""

from dataclasses import dataclass

import numpy as np

from nnframe.rules.base import LearningRule, Rate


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

    _elementwise = True

    def get_slot_names(self) -> list[str]:
        return ["momentum"] if isinstance(self.momentum, np.ndarray) or self.momentum else []

    def _begin_step(self) -> None:
        self._momentum = 0.0 if self.momentum is None else self._read("momentum")

    def step(self, w: np.ndarray, g: np.ndarray, rate: float, s: np.ndarray | None = None) -> None:
        self._ops.sgd(w, g, s, rate, self._momentum, self.nesterov)


@dataclass
class Momentum(SGD, builtin=True):
    """SGD with a momentum of 0.9 by default (Polyak, 1964)."""

    momentum: Rate | None = 0.9
