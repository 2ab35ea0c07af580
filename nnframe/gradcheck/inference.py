"""Looks at `fprop(train=False)`, which has no gradient to check but gives every prediction."""

import contextlib
import operator

import numpy as np

from nnframe.gradcheck.differences import norm
from nnframe.gradcheck.points import Points
from nnframe.gradcheck.targets import CallFailed
from nnframe.gradcheck.variations import reseeded

RANDOM = (
    "fprop is random when train is false, so predictions and validation scores change from one "
    "call to the next. Unless that is meant, draw only if train is true."
)
MIXES_ROWS = (
    "fprop mixes rows when train is false, so a row's prediction depends on the others in its "
    "batch. Unless that is meant, look for a sum, a mean or a maximum over axis 0 or over all axes."
)


def inference_warning(points: Points) -> str:
    target = points.target
    if not (found := points.first_defined(points.ordinary())):
        return ""
    point = found[0].varied("", train=False)
    with contextlib.suppress(CallFailed):
        y = target.outputs(point)
        for other in [point, *reseeded(target, point)]:
            if _differ(y, target.outputs(other.varied("")), y):
                return RANDOM
        for rows in slice(1), slice(-1, None):
            alone = target.with_inputs(point, operator.itemgetter(rows))
            if _differ(y[rows], target.outputs(alone), y):
                return MIXES_ROWS
    return ""


def _differ(a: np.ndarray, b: np.ndarray, whole: np.ndarray) -> bool:
    """The margin is for a layer that computes in float32. NaN in only one is a difference."""
    return norm(a - b) > 1e-4 * norm(whole) or np.isnan(a).any() != np.isnan(b).any()
