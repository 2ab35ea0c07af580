"""One step of each built-in rule, in place. The rules' docstrings name the symbols."""

import math

import numpy as np

Array = np.ndarray
Variable = float | Array  # A tape reads a 0-d array anew each time that it is played.


class RuleOps:
    def sum_squares(self, x: Array, out: Array, /) -> None:
        """`out` is one float64."""
        out[...] = np.multiply(x, x, dtype=np.float64).sum()

    def adjust(
        self,
        g: Array,
        w: Array,
        clip_value: float,
        squares: Array | None,
        clip_norm: float,
        weight_decay: float,
        out: Array,
        /,
    ) -> None:
        """Clips a gradient and adds decay. `squares` add up to the square of the joint norm."""
        np.clip(g, -clip_value, clip_value, out=out)
        if squares is not None and (norm := math.sqrt(sum(squares.tolist()))) > clip_norm:
            out *= clip_norm / norm
        if weight_decay:
            out += weight_decay * w

    def sgd(
        self,
        w: Array,
        g: Array,
        s: Array | None,
        rate: Variable,
        momentum: Variable,
        nesterov: bool,
        /,
    ) -> None:
        momentum = float(momentum)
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
        rate: Variable,
        weight_decay: float,
        beta1: float,
        beta2: float,
        power1: Variable,
        power2: Variable,
        epsilon: float,
        nesterov: bool,
        /,
    ) -> None:
        """The powers are beta1**t and beta2**t. The decay is decoupled."""
        alpha = rate * math.sqrt(1 - power2) / float(1 - power1)
        if weight_decay:
            w *= 1 - rate * weight_decay
        m *= beta1
        m += (1 - beta1) * g
        v *= beta2
        v += (1 - beta2) * g * g
        w -= alpha * (beta1 * m + (1 - beta1) * g if nesterov else m) / (np.sqrt(v) + epsilon)

    def rms_prop(
        self,
        w: Array,
        g: Array,
        r: Array,
        rate: Variable,
        decay: float,
        gain: float,
        epsilon: float,
        /,
    ) -> None:
        """With a decay and a gain of 1, this is AdaGrad."""
        r *= decay
        r += gain * g * g
        w -= rate * g / (np.sqrt(r) + epsilon)

    def adadelta(
        self,
        w: Array,
        g: Array,
        r: Array,
        s: Array,
        rate: Variable,
        decay: float,
        epsilon: float,
        /,
    ) -> None:
        r += (1 - decay) * (g * g - r)
        d = g * np.sqrt((s + epsilon) / (r + epsilon))
        s += (1 - decay) * (d * d - s)
        w -= rate * d

    def lion(
        self,
        w: Array,
        g: Array,
        m: Array,
        rate: Variable,
        weight_decay: float,
        beta1: float,
        beta2: float,
        /,
    ) -> None:
        w *= 1 - rate * weight_decay
        w -= rate * np.sign(beta1 * m + (1 - beta1) * g)
        m += (1 - beta2) * (g - m)
