"""Temperature scaling (Guo and others, 2017)."""

import dataclasses

import numpy as np

from nnframe.backends.memory import by_blocks
from nnframe.datasets.targets import Classes, Target

TEMPERATURES = 0.1, 10.0


def calibrated(
    target: Target, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> Target:
    """The target with the temperature that gives these held-out outputs the least cost."""
    if not isinstance(target, Classes):
        return target
    y, outputs, weights = target.metric_inputs(y, outputs, weights)
    logits = target.logits(outputs)
    # As Platt (1999) did, count one row as wrong: without errors the best temperature would be 0.
    doubt = 1 / (len(y) + 2)
    true = logits[np.arange(len(y)), y].astype(float)
    wanted = np.average((1 - doubt) * true + doubt * logits.mean(1, float), weights=weights)
    low, high = np.log(TEMPERATURES)
    for _ in range(16):  # The log loss is least where the expected logit equals the true class's.
        target = dataclasses.replace(target, temperature=float(np.exp((low + high) / 2)))
        expected = np.average(_expected_logits(target, logits), weights=weights)
        low, high = ((low + high) / 2, high) if expected > wanted else (low, (low + high) / 2)
    return target


def _expected_logits(target: Classes, logits: np.ndarray) -> np.ndarray:
    return by_blocks(lambda block: (target.probabilities(block) * block).sum(axis=1), logits)
