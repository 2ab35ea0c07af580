"""A user's layer and rule that keep every kind of state there is."""

import numpy as np

from nnframe import Layer, LearningRule


class Restless(Layer):
    def build(self, shape):
        self.gain = self.param("gain", np.ones(shape))
        self.calls = self.state("calls", 0)
        return shape

    def fprop(self, x, train):
        self.x, self.calls.value = x, self.calls.value + train
        noise = self.rng.normal(size=x.shape) + np.random.normal(size=x.shape) if train else 0
        return x * self.gain.value + 0.01 * (noise + np.sin(self.calls.value))

    def bprop(self, dy):
        self.gain.grad = (dy * self.x).sum(axis=0)
        return dy * self.gain.value


class Sluggish(LearningRule):
    slots = ("mean",)

    def step(self, w, g, rate, mean):
        mean += 0.1 * (g - mean)
        w -= rate * mean
