"""Whether a difference between two sets of scores could be chance."""

import math
from collections.abc import Sequence
from statistics import variance

import numpy as np

LEVEL = 0.05

WELCH = (
    "Welch's t-test over the runs. Runs that share a split show the noise of training, "
    "but not that of the choice of rows"
)
PAIRED = "a t-test paired by split, with Nadeau and Bengio's correction for training rows in common"


def welch(a: Sequence[float], b: Sequence[float], step: float = 0) -> float:
    """The two-sided p-value for two independent samples.

    Scores that move by a `step` often tie by chance. Their noise is then taken as half a step.
    """
    parts = [((variance(each) or step**2 / 4) / len(each), len(each) - 1) for each in (a, b)]
    return _p_value(float(np.mean(a) - np.mean(b)), *_total(parts))


def paired(
    differences: Sequence[float],
    held_out: float,
    step: float = 0,
    seeds: Sequence[Sequence[float]] = (),
) -> float:
    """The same for one difference per split. `held_out` is scored rows over training rows.

    A seed that serves every split moves all the differences alike, so they cannot show its noise.
    For each side that has such seeds, `seeds` holds their mean scores.
    """
    splits = len(differences)
    parts = [(max(variance(differences), step**2 / 4) * (1 / splits + held_out), splits - 1)]
    parts += [(variance(each) / len(each), len(each) - 1) for each in seeds]
    return _p_value(float(np.mean(differences)), *_total(parts))


def _total(parts: list[tuple[float, int]]) -> tuple[float, float]:
    """The sum of variances with these degrees of freedom, and its own (Satterthwaite, 1946)."""
    total = sum(part for part, _ in parts)
    spread = sum(part**2 / freedom for part, freedom in parts)
    return total, total**2 / spread if spread else 1


def _p_value(difference: float, squared_error: float, freedom: float) -> float:
    if abs(difference) < 1e-12 or not squared_error:
        return float(abs(difference) < 1e-12)

    # With t = sqrt(freedom) * tan(angle), Student's density is cos(angle) ** (freedom - 1).
    def beyond(angle: float) -> float:
        angles = np.linspace(angle, math.pi / 2, 2001)
        return float(np.trapezoid(np.cos(angles) ** (freedom - 1), angles))

    return beyond(math.atan(abs(difference) / math.sqrt(squared_error * freedom))) / beyond(0)
