"""The steps of the common learning rules, in place."""

import numpy as np

Array = np.ndarray


class RuleOps:
    def sgd(
        self, w: Array, g: Array, s: Array | None, rate: float, momentum: float, nesterov: bool, /
    ) -> None:
        if s is None:
            w -= rate * g
        else:
            s *= momentum
            s += g
            w -= rate * (g + momentum * s if nesterov else s)

    def adam(
        self,
        w: Array,
        g: Array,
        m: Array,
        v: Array,
        kept: float,
        alpha: float,
        beta1: float,
        beta2: float,
        epsilon: float,
        nesterov: bool,
        /,
    ) -> None:
        """`kept` is the share of w that decay leaves."""
        if kept != 1:
            w *= kept
        m *= beta1
        m += (1 - beta1) * g
        v *= beta2
        v += (1 - beta2) * g * g
        w -= alpha * (beta1 * m + (1 - beta1) * g if nesterov else m) / (np.sqrt(v) + epsilon)
