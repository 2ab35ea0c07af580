"""What else training changes about a point: where the padding is, the state, and the draws."""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np

from nnframe.gradcheck.differences import norm
from nnframe.gradcheck.targets import CallFailed, CheckTarget, Point
from nnframe.layers.calls import parts

JUMPS = 10, 101, 1000, 10_001, 100_000, 1_000_001  # A counter goes on by these, odd and even.
SEEDS = 100  # A branch that one batch in ten takes is then missed once in 40,000 checks.
TRIED_SEEDS = 12
WIDE = 2**12  # With more input values, a rare branch stands out clearly, and a pass is slow.


def variations(target: CheckTarget, point: Point) -> Iterator[Point]:
    yield from padded(target, point)
    if target.handwritten:
        later = list(aged(target, point))
        yield from later
        for start in [point, *later[-1:]]:
            yield from redrawn(target, start)


def padded(target: CheckTarget, point: Point) -> Iterator[Point]:
    """A point of whole numbers has the padding on the right."""
    if any(x.ndim > (2 if x.dtype.kind == "f" else 1) for x in parts(target.unpacked(point))):
        for place, start in ("on the left", 0), ("in the middle", 1):
            changed = target.with_inputs(point, functools.partial(_pad, start=start))
            yield changed.varied(f"sequences with padding {place}")


def _pad(x: np.ndarray, start: int) -> np.ndarray:
    x = x.copy()
    if x.ndim > 1 and x.shape[1] > start + 1:
        stop = (x.shape[1] + start + 1) // 2
        # The roll brings the batch's own padding here, whatever id marks it.
        x[:, start:] = np.roll(x[:, start:], stop - start, axis=1)
        x[::3, start:stop] = 0
    return x


def aged(target: CheckTarget, point: Point) -> Iterator[Point]:
    """The state after each of three passes, and then with its counters far ahead.

    Random state would not do, as a gradient may rely on its being, say, a permutation.
    """

    def after_pass(state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        target.run(point.varied("", state=state), np.ones((len(point.x), *target.output_shape)))
        return target.state()

    with contextlib.suppress(CallFailed):
        if not target.state():
            return
        passes: list[dict[str, np.ndarray]] = []
        for _ in range(3):
            passes.append(after_pass(passes[-1] if passes else {}))
            yield point.varied("the state that a few steps leave", state=passes[-1])
        names = [name for name in passes[0] if all(name in state for state in passes)]
        steps = {name: _step(*(state[name] for state in passes)) for name in names}
        steps = {name: step for name, step in steps.items() if step.any()}
        for jump in JUMPS if steps else ():
            state = passes[-1] | {name: passes[-1][name] + jump * steps[name] for name in steps}
            with contextlib.suppress(CallFailed):  # A pass lets the layer apply its own limits.
                state |= after_pass(state)
            shown = (f"{name.rpartition('.')[2]} is {state[name].max():.7g}" for name in steps)
            yield point.varied(f"a later state, where {' and '.join(shown)}", state=state)


def _step(*values: np.ndarray) -> np.ndarray:
    """How far each pass moves a counter. For other state it is 0."""
    first, second = np.diff(np.array(values, float), axis=0)
    if first.size == 1 and not np.any(values):  # A callback, or `update`, may raise this one.
        return np.array(0.01 if values[0].dtype.kind == "f" else 1)
    return second * np.allclose(first, second, 1e-6, 0)


def reseeded(target: CheckTarget, point: Point) -> Iterator[Point]:
    """The point with many seeds, if a user's code draws there."""
    for seed in range(1, SEEDS + 1 if target.draws(point) else 0):
        yield point.varied("some of its random draws", seed=(point.seed + 1000 * seed) % 2**31)


def redrawn(target: CheckTarget, point: Point) -> Iterator[Point]:
    """The draws most likely to have taken a rare branch: outputs that recur, or that stand out."""
    count, alike = TRIED_SEEDS, dict[tuple[float, float], list[Point]]()
    if point.x.size > WIDE:
        point, count = target.with_inputs(point, lambda x: x[:2]), TRIED_SEEDS // 3
    with contextlib.suppress(CallFailed):
        usual = target.outputs(point)
        for other in reseeded(target, point):
            y = target.outputs(other)
            alike.setdefault((norm(y), norm(y - usual)), []).append(other)
    if alike:
        gaps = abs(np.array(list(alike)) - np.median(list(alike), axis=0))
        oddness = (gaps / (np.median(gaps, axis=0) + 1e-9)).max(axis=1)
        groups = list(alike.values())
        for i in np.lexsort((-oddness, [len(group) == 1 for group in groups]))[:count]:
            yield groups[i][0]
