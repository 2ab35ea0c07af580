"""Compares the code that will train, in its own dtype and kernels, with the float64 copy."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nnframe.gradcheck.differences import norm
from nnframe.gradcheck.faults import (
    Fault,
    difference,
    gradient_for,
    not_finite,
    not_finite_word,
    percent,
)
from nnframe.gradcheck.points import Rng, noise
from nnframe.gradcheck.targets import INPUT, CallFailed, CheckTarget, Gradients, Point

OUTPUT = ""  # It stands for the outputs, among the names of gradients.


@dataclass
class Comparison:
    """Compares the outputs, and the `wanted` gradients, which are those that training takes."""

    exact: CheckTarget
    working: CheckTarget
    wanted: Sequence[str]
    rng: Rng

    def __post_init__(self) -> None:
        backend = self.working.backend
        self.epsilon = float(np.finfo(self.working.dtype).eps)
        if backend.matmul == "bfloat16":
            self.epsilon = max(self.epsilon, 2**-8)
        self.coarse = self.epsilon > 1e-6
        # Only the ops are known not to lose digits on the way.
        self.tolerance = 3e-2 if self.exact.handwritten or self.coarse else 1e-4

    def faults(self, point: Point, dy: np.ndarray, exact: Gradients) -> Iterator[Fault]:
        """`exact` is what the float64 copy gave for the point and `dy`, with its OUTPUT."""
        with contextlib.suppress(CallFailed):
            working = self.results(self.working, point, dy)
            y = working[OUTPUT]
            if not any(map(not_finite_word, working.values())):
                if gaps := self.gaps(point, dy, exact, working):
                    yield from self.confirmed(point, gaps)
            # Training reveals an overflow in a user's fprop, but not one in its bprop alone.
            elif self.within_range(exact) and not (self.exact.handwritten and not_finite_word(y)):
                place = f"{point.name or 'random inputs'}, in {self.working.dtype} but not float64"
                yield from not_finite(self.exact, y, working, place)

    def within_range(self, exact: Gradients) -> bool:
        """Whether an overflow is caused by the formula, and not by the dtype."""
        largest = max(norm(array) for array in exact.values() if array is not None)
        return not self.coarse and largest < 1e18

    def results(self, target: CheckTarget, point: Point, dy: np.ndarray) -> Gradients:
        if not self.wanted:
            return {OUTPUT: target.outputs(point)}
        y, gradients = target.run(point, dy)
        names = gradients if target is self.exact else self.wanted
        return {OUTPUT: y} | {wrt: gradients[wrt] for wrt in names}

    def gaps(
        self,
        point: Point,
        dy: np.ndarray,
        exact: Gradients,
        working: Gradients,
        perturbed: Gradients | None = None,
    ) -> dict[str, float]:
        """The relative differences that rounding does not explain, nor a perturbation."""
        sizes = {name: distance(array, None) for name, array in exact.items()}
        # A gradient that is truly zero is left with the rounding of the terms that cancel in it.
        terms = max([point.size * norm(dy), *(sizes[name] for name in sizes if name != OUTPUT)])
        gaps = {}
        for name, array in working.items():
            floor = point.size * math.sqrt(dy.size) if name == OUTPUT else terms
            gap, allowed = distance(exact[name], array), self.tolerance * (sizes[name] + floor / 50)
            allowed += 10 * distance(exact[name], perturbed[name]) if perturbed else 0
            if gap > allowed:
                gaps[name] = gap / (sizes[name] or gap)
        return gaps

    def confirmed(self, point: Point, gaps: dict[str, float]) -> Iterator[Fault]:
        """Rounding can put a unit on the other side of a kink, but not at three points nearby."""
        for _ in range(3):
            near = self.rounded(self.perturbed(point, 1e-2))
            y, rough = self.exact.outputs(near), self.working.outputs(near)
            dy = noise(self.rng, y.shape, point.dy_scale) * (np.sign(y) == np.sign(rough))
            exact, working = (self.results(s, near, dy) for s in (self.exact, self.working))
            perturbed = self.results(self.exact, self.perturbed(near, 4 * self.epsilon), dy)
            found = self.gaps(near, dy, exact, working, perturbed)
            # A user's layer may well draw other numbers, or take another epsilon, in each dtype.
            if OUTPUT in found and self.exact.handwritten:
                return
            if not (gaps := {name: gap for name, gap in gaps.items() if name in found}):
                return
        backend = self.working.backend
        native = backend.kernels_used == "native" and not self.exact.handwritten
        remedy = " Set backend.kernels: numpy." if native else ""
        for name in [OUTPUT] if OUTPUT in gaps else gaps:
            what = gradient_for(self.exact, name, difference(exact[name], working[name]))
            words = f"differs from the float64 one by {percent(gaps[name])}"
            if gaps[name] >= 100:
                words, gaps[name] = "is not zero, but the float64 one is, or nearly", 1.0
            what = "fprop's output" if name == OUTPUT else what
            yield Fault(
                name or INPUT,
                f"as it runs in training ({backend.kernels_used} kernels, {backend.dtype}), {what} "
                f"{words}.{remedy}",
                error=gaps[name],
            )

    def perturbed(self, point: Point, by: float) -> Point:
        return point.moved({k: v * noise(self.rng, v.shape) for k, v in point.floats.items()}, by)

    def rounded(self, point: Point) -> Point:
        dtype = self.working.dtype
        values = {wrt: value.astype(dtype).astype(float) for wrt, value in point.floats.items()}
        return point.with_values(values)


def distance(a: np.ndarray | None, b: np.ndarray | None) -> float:
    """None counts as zeros."""
    if a is None or b is None:
        return sum(norm(array) for array in (a, b) if array is not None)
    return norm(a - b)
