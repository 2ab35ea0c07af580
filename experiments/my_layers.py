"""The layer that own_layer.yaml names."""

from dataclasses import dataclass

import numpy as np

from nnframe import Layer


@dataclass
class Gain(Layer):
    """Multiplies each feature by a learned factor.

    Attributes:
        start: The factors' first value.
    """

    start: float = 1.0

    def build(self, shape):
        self.gain = self.param("gain", np.full(shape, self.start))
        return shape

    def fprop(self, x, train):
        self.x = x
        return x * self.gain.value

    def bprop(self, dy):
        self.gain.grad = (dy * self.x).sum(axis=0)
        return dy * self.gain.value
