"""The dataset, the layer and the cost that fashion_mnist_vae.yaml names."""

import numpy as np

import nnframe as nn


class Pixels(nn.Arrays):
    """Images in bytes, as rows of numbers from 0 to 1. Each row is its own target."""

    def read(self):
        images, _ = super().read()
        pixels = images.reshape(len(images), -1) / np.float32(255)
        return pixels, pixels


class Sample(nn.Layer):
    """Draws a code from a normal distribution, and adds its KL divergence from N(0, 1) to the cost.

    It draws outside training too, so that the validation cost is the negative ELBO.
    """

    def fprop(self, x, train):
        mean, log_variance = np.split(x, 2, axis=1)
        self.add_cost("kl", (mean**2 + np.exp(log_variance) - log_variance - 1).sum(axis=1) / 2)
        return mean + np.exp(log_variance / 2) * self.rng.normal(size=mean.shape)


class Bernoulli(nn.Cost):
    """The negative log-likelihood of all of an image's pixels, from their logits."""

    def fprop(self, logits, pixels):
        return (np.logaddexp(0, logits) - pixels * logits).sum(axis=1)
