"""Temperature scaling (Guo and others, 2017)."""

import dataclasses

import numpy as np

from nnframe.datasets.targets import Classes, Target

TEMPERATURES = 0.1, 10.0


def calibrated(
    target: Target, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> Target:
    """The target with the temperature that gives these held-out outputs the least cost."""
    if not isinstance(target, Classes):
        return target
    if weights is not None:
        weights = weights[np.nonzero(y >= 0)[0]]
    outputs, y = outputs[y >= 0], y[y >= 0]
    logits = target._logits(outputs).astype(float)
    # As Platt (1999) did, count one row as wrong: without errors the best temperature would be 0.
    doubt = 1 / (len(y) + 2)
    true = (1 - doubt) * logits[np.arange(len(y)), y] + doubt * logits.mean(axis=1)
    wanted = np.average(true, weights=weights)
    low, high = np.log(TEMPERATURES)
    for _ in range(16):  # The log loss is least where the expected logit equals the true class's.
        target = dataclasses.replace(target, temperature=float(np.exp((low + high) / 2)))
        expected = np.average((target.probabilities(logits) * logits).sum(axis=1), weights=weights)
        low, high = ((low + high) / 2, high) if expected > wanted else (low, (low + high) / 2)
    return target
