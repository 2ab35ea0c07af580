"""Whether a difference between two sets of scores could be chance."""

import math
from collections.abc import Sequence

import numpy as np

LEVEL = 0.05

WELCH = (
    "Welch's t-test over the runs. Runs that share a split show the noise of training, "
    "but not that of the choice of rows"
)
PAIRED = "a t-test paired by split, with Nadeau and Bengio's correction for training rows in common"


def welch(a: Sequence[float], b: Sequence[float]) -> float:
    """The two-sided p-value for two independent samples."""
    parts = [float(np.var(each, ddof=1)) / len(each) for each in (a, b)]
    spread = parts[0] ** 2 / (len(a) - 1) + parts[1] ** 2 / (len(b) - 1)
    freedom = sum(parts) ** 2 / spread if spread else 1
    return _p_value(float(np.mean(a) - np.mean(b)), sum(parts), freedom)


def paired(differences: Sequence[float], held_out: float) -> float:
    """The same for one difference per split. `held_out` is scored rows over training rows."""
    variance = float(np.var(differences, ddof=1)) * (1 / len(differences) + held_out)
    return _p_value(float(np.mean(differences)), variance, len(differences) - 1)


def _p_value(difference: float, variance: float, freedom: float) -> float:
    if abs(difference) < 1e-12 or not variance:
        return float(abs(difference) < 1e-12)

    # With t = sqrt(freedom) * tan(angle), Student's density is cos(angle) ** (freedom - 1).
    def beyond(angle: float) -> float:
        angles = np.linspace(angle, math.pi / 2, 2001)
        return float(np.trapezoid(np.cos(angles) ** (freedom - 1), angles))

    return beyond(math.atan(abs(difference) / math.sqrt(variance * freedom))) / beyond(0)
