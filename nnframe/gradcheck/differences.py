"""Finite differences with error bars, and the trial of a gradient against them."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnframe.gradcheck.points import Rng, direction, noise, rms
from nnframe.gradcheck.targets import INPUT, Arrays, CallFailed, CheckTarget, Gradients, Point


class Precision(NamedTuple):
    steps: tuple[float, ...]  # The first is usually enough.
    epsilon: float
    rough: tuple[float, float]  # An error bar over rough[0] * rms + rough[1] marks a kink.
    slack: float  # A relative error up to this passes.


# The slack lets a layer hold a constant, or compute its gradient, in float32.
DOUBLE = Precision((1e-5, 1e-3, 1e-7), 2.0**-52, (1e-5, 1e-7), 3e-7)
SINGLE = Precision((3e-3, 3e-2), 2.0**-23, (1e-2, 1e-3), 1e-5)


class Slope(NamedTuple):
    """The derivative of each output along a direction, and how far off it may be."""

    value: np.ndarray
    error: np.ndarray


class Trial(NamedTuple):
    """⟨gradient, direction⟩ from bprop(dy), against ⟨dy, slope⟩ from fprop alone."""

    analytic: float
    numerical: float
    tolerance: float
    scale: float
    direction: Arrays
    dy: np.ndarray
    gradients: Gradients

    def admits(self, analytic: float) -> bool:
        return abs(analytic - self.numerical) <= self.tolerance

    @property
    def wrong(self) -> bool:
        return not self.admits(self.analytic)

    @property
    def error(self) -> float:
        return abs(self.analytic - self.numerical) / (self.scale or 1.0)

    @property
    def significant(self) -> bool:
        """Whether the gradient stands out from the noise. It may also be zero, and rightly so."""
        return self.tolerance < 0.1 * self.scale


@dataclass
class Probe:
    """A target at a point, where its outputs are `y`."""

    target: CheckTarget
    point: Point
    y: np.ndarray
    rng: Rng
    precision: Precision = DOUBLE

    def __post_init__(self) -> None:
        self.y = self.y.astype(float, copy=False)
        self.size = max(self.point.size, float(abs(self.y).max(initial=0)))

    def judge(self, group: Sequence[str]) -> Trial | None:
        """A trial of some gradients together. It is wrong only if two of three more are, too."""
        quick = self.trial(self.direction(group), quick=True)
        if quick and not quick.wrong:
            return quick
        if self.precision is DOUBLE and self.target.handwritten and self.rounds():
            self.precision = SINGLE
        first = self.trial(self.direction(group))
        if first is None or not first.wrong:
            return first
        more = [trial for _ in range(3) if (trial := self.trial(self.direction(group)))]
        return first if sum(trial.wrong for trial in more) >= 2 else None

    def direction(self, group: Iterable[str]) -> Arrays:
        u = direction(self.rng, self.point, group)
        return u | {INPUT: u[INPUT] * self.target.moving} if INPUT in u else u

    def trial(self, u: Arrays, quick: bool = False, aligned: bool = True) -> Trial | None:
        """None if too many outputs are at a kink, or lost in rounding, to tell.

        `aligned` gives dy the signs of the slope, so that a tiny error common to all entries adds
        up instead of cancelling.
        """
        steps = self.precision.steps[: 1 if quick else None]
        slope, bar = best([self.slope(u, step) for step in steps])
        smooth = slope[bar <= 0.01 * abs(slope)]  # The slope across a jump would swamp the rms.
        usable = bar <= self.precision.rough[0] * rms(smooth) + self.precision.rough[1]
        if usable.mean() < (0.9 if quick else 0.5):
            return None
        slope, bar = np.where(usable, slope, 0), np.where(usable, bar, 0)
        dy = noise(self.rng, slope.shape, self.point.dy_scale) * usable
        dy = np.copysign(dy, slope, out=dy, where=slope != 0) if aligned else dy
        try:
            gradients = self.target.run(self.point, dy)[1]
        except CallFailed:
            return None
        terms = [g * u[wrt] for wrt, g in gradients.items() if wrt in u and g is not None]
        analytic, numerical = sum(float(t.sum()) for t in terms), float(np.vdot(dy, slope))
        scale = max(abs(numerical), *(norm(t) for t in [dy * slope, *terms]))
        bar *= abs(dy)
        tolerance = 10 * norm(bar) + float(bar.sum()) + self.precision.slack * scale
        if not np.isfinite(analytic + tolerance):
            return None
        return Trial(analytic, numerical, tolerance, scale, u, dy, gradients)

    def slope(self, u: Arrays, h: float) -> Slope:
        """Richardson's extrapolation of the central differences over h and 2h."""
        up, down, up2, down2 = (self.change(u, step) for step in (h, -h, 2 * h, -2 * h))
        near, far = (up - down) / (2 * h), (up2 - down2) / (4 * h)
        truncation = (near - far) / 3
        kink = abs(up2 + down2 - 4 * (up + down))  # The fourth difference.
        error = abs(truncation) + (kink + 4 * self.precision.epsilon * self.size) / h
        error[np.isnan(error)] = np.inf
        return Slope(near + truncation, error)

    def change(self, u: Arrays, step: float) -> np.ndarray:
        try:
            return self.target.outputs(self.point.moved(u, step)) - self.y
        except CallFailed:  # The step left the domain.
            return np.full_like(self.y, np.nan)

    def rounds(self) -> bool:
        """Whether the target computes in float32, whatever it is given."""
        kept = (value for part in self.target.parts for value in vars(part).values())
        if self.target.saw_float32 or any(getattr(a, "dtype", "") == np.float32 for a in kept):
            return True
        # What is rounded does not notice a step far below its resolution.
        u = self.direction(self.point.floats)
        fine, coarse = self.slope(u, 1e-10), self.slope(u, 1e-3)
        differ = abs(fine.value - coarse.value) > 10 * (fine.error + coarse.error)
        # Where the coarse step finds far less, it is the one at fault: it has stepped over a wave.
        return bool(np.mean(differ & (abs(coarse.value) > 0.3 * abs(fine.value))) > 0.05)

    def steep(self) -> bool:
        """Whether the true gradient is infinite or undefined here, as a root's is at 0."""
        u = {wrt: noise(self.rng, value.shape) for wrt, value in self.point.floats.items()}
        far, near = (
            np.max(np.abs([self.change(u, h), self.change(u, -h)])) / h for h in (1e-4, 1e-9)
        )
        return not near < min(10 * far + 1, 1e100)


def best(slopes: Sequence[Slope]) -> Slope:
    """For each output, the step with the least error, which is at least any gap between steps."""
    value, error = slopes[0]
    for other in slopes[1:]:
        better = other.error < error
        value, error = np.where(better, other.value, value), np.where(better, other.error, error)
    for a, b in itertools.combinations(slopes, 2):
        gap = abs(a.value - b.value)
        error = np.where(gap > 10 * (a.error + b.error), np.maximum(gap, error), error)
    return Slope(value, error)


def norm(array: np.ndarray) -> float:
    return float(np.linalg.norm(np.ravel(array).astype(float, copy=False)))
