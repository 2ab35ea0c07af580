"""The dataset and the layer that fashion_mnist_siamese.yaml names."""

import numpy as np

import nnframe as nn


class Pairs(nn.Arrays):
    """Pairs of images, and whether the two are of one class.

    Each image is in one pair only, so no test image is seen in training.
    """

    def read(self):
        images, labels = super().read()
        alike, others = np.array_split(np.random.default_rng(0).permutation(len(images)), 2)
        alike = alike[np.argsort(labels[alike], kind="stable")]  # Neighbours now share a class.
        order = np.concatenate([alike, others])
        left, right = order[:-1:2], order[1::2]
        pixels = images.reshape(len(images), -1) / np.float32(255)
        return {"left": pixels[left], "right": pixels[right]}, labels[left] == labels[right]


class Closeness(nn.Layer):
    """The log-odds that two codes are of one class: a learned margin, less their distance."""

    def build(self, shapes):
        self.margin = self.param("margin", np.full(1, 3.0))

    def fprop(self, x, train):
        a, b = x
        return self.margin.value - np.linalg.norm(a - b, axis=1, keepdims=True)
