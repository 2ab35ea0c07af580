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

    def fprop(self, x, train):
        return x * self.gain.value
