"""The dataset, the cost and the metric that mixture.yaml names."""

from dataclasses import dataclass

import numpy as np

import nnframe as nn


@dataclass
class TwoBranches(nn.Dataset):
    """y = sin(3x) ± 1, with normal noise of 0.1. The upper branch has the probability (1 + x) / 2.

    The least expected cost is the entropy of y given x: 1/2 for the branch, and
    log(0.1 * sqrt(2 pi e)) for the noise, which makes -0.384.
    """

    rows: int = 50_000

    def read(self):
        rng = np.random.default_rng(0)
        x = rng.uniform(-1, 1, self.rows)
        branch = np.where(rng.uniform(-1, 1, self.rows) < x, 1, -1)
        return x, np.sin(3 * x) + branch + rng.normal(0, 0.1, self.rows)


class MixtureLikelihood(nn.Cost):
    """The negative log-likelihood under a mixture of normal distributions."""

    def fprop(self, outputs, targets):
        logits, means, spreads = np.split(outputs, 3, axis=1)
        scales = 1e-3 + np.logaddexp(0, spreads)  # The floor keeps the densities finite.
        log_densities = -(((targets - means) / scales) ** 2 + np.log(2 * np.pi * scales**2)) / 2
        log_shares = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        return -np.logaddexp.reduce(log_shares + log_densities, axis=1)


class NearMode(nn.Metric):
    """The share of targets within 0.2 of the mean of the likeliest component."""

    higher_is_better = True

    def __call__(self, truth, predicted, weights):
        logits, means, _ = np.split(predicted, 3, axis=1)
        mode = means[np.arange(len(means)), logits.argmax(axis=1)]
        return np.average(abs(truth - mode) < 0.2, weights=weights)
