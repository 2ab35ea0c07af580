"""The code that will train, in its own dtype and on its own kernels, against the float64 copy."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nnframe.gradcheck.contract import first_not_finite, not_finite
from nnframe.gradcheck.differences import norm
from nnframe.gradcheck.points import Rng, noise
from nnframe.gradcheck.subject import INPUT, Gradients, Point, Raised, Subject
from nnframe.gradcheck.wording import Fault, gradient_for, share

OUTPUT = ""  # Stands for the outputs, among the names of gradients.


@dataclass
class Comparison:
    """Of the outputs, and of the gradients that training takes: `wanted`."""

    exact: Subject
    working: Subject
    wanted: Sequence[str]
    rng: Rng

    def __post_init__(self) -> None:
        backend = self.working.backend
        self.epsilon = float(np.finfo(self.working.dtype).eps)
        if backend.matmul == "bfloat16":
            self.epsilon = max(self.epsilon, 2**-8)
        self.coarse = self.epsilon > 1e-6
        # Only our own formulas are known not to lose digits on the way.
        self.tolerance = 1e-4 if self.exact.builtin and not self.coarse else 3e-2

    def faults(self, point: Point, dy: np.ndarray, exact: Gradients) -> Iterator[Fault]:
        """`exact` is what the float64 copy gave for the point and `dy`, with its OUTPUT."""
        with contextlib.suppress(Raised):
            working = self.results(self.working, point, dy)
            y = working[OUTPUT]
            if not any(map(first_not_finite, working.values())):
                if gaps := self.gaps(point, dy, exact, working):
                    yield from self.confirmed(point, gaps)
            # Where a user's fprop overflows, training shows it. A bprop that does so alone hides.
            elif self.within_range(exact) and (self.exact.builtin or not first_not_finite(y)):
                place = f"{point.name or 'random inputs'}, in {self.working.dtype} but not float64"
                yield from not_finite(y, working, place)

    def within_range(self, exact: Gradients) -> bool:
        """Whether an overflow is the formula's doing, and not the dtype's."""
        largest = max(norm(array) for array in exact.values() if array is not None)
        return not self.coarse and largest < 1e18

    def results(self, subject: Subject, point: Point, dy: np.ndarray) -> Gradients:
        if not self.wanted:
            return {OUTPUT: subject.outputs(point)}
        y, gradients = subject.run(point, dy)
        names = gradients if subject is self.exact else self.wanted
        return {OUTPUT: y} | {wrt: gradients[wrt] for wrt in names}

    def gaps(
        self,
        point: Point,
        dy: np.ndarray,
        exact: Gradients,
        working: Gradients,
        shaken: Gradients | None = None,
    ) -> dict[str, float]:
        """The relative differences that rounding does not explain, nor what shaking does."""
        sizes = {name: distance(array, None) for name, array in exact.items()}
        # A gradient that is truly zero is left with the rounding of the terms that cancel in it.
        terms = max([point.size * norm(dy), *(sizes[name] for name in sizes if name != OUTPUT)])
        gaps = {}
        for name, array in working.items():
            floor = point.size * math.sqrt(dy.size) if name == OUTPUT else terms
            gap, allowed = distance(exact[name], array), self.tolerance * (sizes[name] + floor / 50)
            allowed += 10 * distance(exact[name], shaken[name]) if shaken else 0
            if gap > allowed:
                gaps[name] = gap / (sizes[name] or gap)
        return gaps

    def confirmed(self, point: Point, gaps: dict[str, float]) -> Iterator[Fault]:
        """Rounding can put a unit on the other side of a kink, but not at three points nearby."""
        for _ in range(3):
            near = self.rounded(self.shaken(point, 1e-2))
            y, rough = self.exact.outputs(near), self.working.outputs(near)
            dy = noise(self.rng, y.shape, point.gain) * (np.sign(y) == np.sign(rough))
            exact, working = (self.results(s, near, dy) for s in (self.exact, self.working))
            shaken = self.results(self.exact, self.shaken(near, 4 * self.epsilon), dy)
            found = self.gaps(near, dy, exact, working, shaken)
            # A user's layer may well draw other numbers, or take another epsilon, in each dtype.
            if OUTPUT in found and not self.exact.builtin:
                return
            if not (gaps := {name: gap for name, gap in gaps.items() if name in found}):
                return
        backend = self.working.backend
        remedy = " Set backend.kernels: numpy." if backend.kernels_used == "native" else ""
        for name in [OUTPUT] if OUTPUT in gaps else gaps:
            what = "fprop's output" if name == OUTPUT else gradient_for(name)
            yield Fault(
                name or INPUT,
                f"as it runs in training ({backend.kernels_used} kernels, {backend.dtype}), {what} "
                f"differs from the float64 one by {share(gaps[name])}."
                + (remedy if self.exact.builtin else ""),
                error=gaps[name],
            )

    def shaken(self, point: Point, by: float) -> Point:
        return point.moved({k: v * noise(self.rng, v.shape) for k, v in point.floats.items()}, by)

    def rounded(self, point: Point) -> Point:
        dtype = self.working.dtype
        return point.but({wrt: v.astype(dtype).astype(float) for wrt, v in point.floats.items()})


def distance(a: np.ndarray | None, b: np.ndarray | None) -> float:
    """None counts as zeros."""
    if a is None or b is None:
        return sum(norm(array) for array in (a, b) if array is not None)
    return norm(a - b)
