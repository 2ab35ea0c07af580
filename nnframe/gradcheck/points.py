"""The points at which a target is probed, and the directions."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from nnframe.backends.memory import Shape, first_not_finite
from nnframe.gradcheck.model_copy import PERIOD, TiledHandle
from nnframe.gradcheck.targets import INPUT, Arrays, CallFailed, CheckTarget, Point

ALL_POINTS = 5
ROWS = 8
FEWEST_ROWS = 3  # With two, whatever normalises over the batch gives only -1 and 1.
VALUES = 2**15  # Inputs and outputs in a batch, beyond which it gets fewer rows.

Rng = np.random.Generator


def noise(rng: Rng, shape: Shape, scale: float = 1.0) -> np.ndarray:
    return np.resize(rng.normal(0, scale, min(math.prod(shape), PERIOD)), shape)


def rms(array: np.ndarray) -> float:
    return float(np.linalg.norm(array.ravel())) / math.sqrt(array.size or 1)


def direction(rng: Rng, point: Point, group: Iterable[str]) -> Arrays:
    """A move of some of a point's arrays, each entry by ±U(0.5, 1) times its array's rms.

    In the input, equal values move together and zeros stay: ties, padding and dead units are then
    still there after the move, so what a layer does with them has a derivative.
    """
    moves = {}
    for wrt in group:
        value = point.values[wrt]
        steps = rng.uniform(-0.5, 0.5, min(value.size, PERIOD))
        steps = (steps + np.copysign(0.5, steps)) * (rms(value) or 1.0)
        if wrt == INPUT:
            hashes = np.ascontiguousarray(value).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
            moves[wrt] = steps[(hashes >> np.uint64(32)) % np.uint64(len(steps))] * (value != 0)
        else:
            moves[wrt] = np.resize(steps, value.shape)
    return moves


def candidate_batches(rng: Rng, shape: Shape) -> Iterator[np.ndarray]:
    """Batches for a layer of which only the shape is known: any numbers, positive ones, ids."""
    yield rng.standard_normal((ROWS, *shape))
    yield rng.uniform(0.1, 0.9, (ROWS, *shape))
    yield rng.integers(2, size=(ROWS, *shape))


def accepts(target: CheckTarget, point: Point) -> bool:
    try:
        return first_not_finite(target.outputs(point)) is None
    except CallFailed:
        return False


class Points:
    """The points for one target: the recorded one, and others drawn from its shapes."""

    def __init__(self, target: CheckTarget, x: np.ndarray, rng: Rng) -> None:
        self.target, self.rng, self.shape = target, rng, x.shape[1:]
        self.x = x.astype(float) if x.dtype.kind == "f" else x
        self.row_values = sum(math.prod(shape) for shape in [self.shape, target.output_shape])
        self.rows = min(max(VALUES // self.row_values, FEWEST_ROWS), ROWS)
        self.parameters = {wrt: handle.original_value() for wrt, handle in target.handles.items()}
        self.recorded = Point({INPUT: self.x[: self.rows]} | self.parameters)

    def __iter__(self) -> Iterator[tuple[Point, np.ndarray]]:
        """Up to five points at which the target is defined, each with its outputs."""
        for candidates in self.ordinary, self._near_recorded, self._many, self._wide, self._whole:
            if found := self.first_defined(candidates()):
                yield found

    def first_defined(self, candidates: Iterable[Point]) -> tuple[Point, np.ndarray] | None:
        for point in candidates:
            try:
                y = self.target.outputs(point)
            except CallFailed:
                continue
            if first_not_finite(y) is None:
                return point, y
        return None

    def ordinary(self) -> Iterator[Point]:
        return self._within_domain(noise(self.rng, (self.rows, *self.shape)), "")

    def _near_recorded(self) -> Iterator[Point]:
        # Parameters that start at zero put units exactly on their kinks.
        nudged = {wrt: value + self._draw(wrt, 1e-2) for wrt, value in self.parameters.items()}
        for parameters in nudged, self.parameters:
            values = self.recorded.values | self._constrained(parameters)
            yield Point(values, self._seed(), "the first batch")

    def _many(self) -> Iterator[Point]:
        rows = min(2048 // math.prod(self.shape), VALUES // 4 // self.row_values, 256)
        rows = rows if rows > self.rows else self.rows - 1
        x = noise(self.rng, (rows, *self.shape), 3)
        return self._within_domain(x, f"a batch of {rows} rows with values up to about 10")

    def _wide(self) -> Iterator[Point]:
        shape = (self.rows, *self.shape)
        sizes = np.geomspace(100, 0.01, min(math.prod(shape), PERIOD))
        # Signs take turns, so that both ends of the range are always there.
        sizes[1::2] = -0.99 * sizes[: len(sizes) // 2 * 2 : 2]
        x = np.resize(self.rng.permutation(sizes), shape)
        return self._within_domain(x, "inputs and gradients of sizes up to 100", dy_scale=100)

    def _whole(self) -> Iterator[Point]:
        x = self.rng.integers(-1, 3, (self.rows, *self.shape)).astype(float)
        x[-1] = x[0]
        if x.ndim > 2:
            x[1, (x.shape[1] + 1) // 2 :] = 0  # As a short sequence is padded.
        return self._within_domain(x, "whole numbers, with zeros and equal values among them")

    def _within_domain(self, x: np.ndarray, name: str, dy_scale: float = 1.0) -> Iterator[Point]:
        """The input with random parameters, and then substitutes from ever smaller domains."""
        seed = self._seed()
        drawn = self._constrained({wrt: self._draw(wrt) for wrt in self.parameters})

        def point(x: np.ndarray, parameters: Arrays) -> Point:
            return Point(
                {INPUT: x} | parameters, seed, name, dy_scale, parameters is not self.parameters
            )

        if self.x.dtype.kind == "f":
            yield point(x, drawn)
            yield point(abs(x), drawn)
            positive = {wrt: np.asarray(abs(value)) for wrt, value in drawn.items()}
            yield point(abs(x), positive)
            yield point(abs(x) / (1 + abs(x)), positive)
        name = "rows of the first batch, some twice"
        rows = self.rng.integers(len(self.x), size=len(x))
        rows[-1] = rows[0]
        yield point(self.x[rows], drawn)
        yield point(self.x[rows], self.parameters)

    def _draw(self, wrt: str, scale: float = 1.0) -> np.ndarray:
        """Values that keep a signal's size, whatever the initializer was."""
        handle, shape = self.target.handles[wrt], self.parameters[wrt].shape
        fan_in = math.prod((handle.array.shape if isinstance(handle, TiledHandle) else shape)[:-1])
        return noise(self.rng, shape, scale / math.sqrt(max(fan_in, 4)))

    def _constrained(self, parameters: Arrays) -> Arrays:
        """Training never leaves a constraint, so a gradient need not be right outside it."""
        allowed = {}
        for wrt, value in parameters.items():
            handle = self.target.handles[wrt]
            constraint = None if isinstance(handle, TiledHandle) else handle.parameter.constraint
            allowed[wrt] = np.asarray(constraint(np.array(value)) if constraint else value, float)
        return allowed

    def _seed(self) -> int:
        return int(self.rng.integers(2**31))
