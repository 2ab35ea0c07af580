"""A linear model that is solved for directly, as a layer."""

from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends.memory import Shape, first_not_finite
from nnframe.component import Count, Natural
from nnframe.errors import NNFrameError, warn
from nnframe.layers.base import OpLayer
from nnframe.layers.calls import Context, Forward
from nnframe.layers.columns import REACH, chosen_columns

__all__ = ["Ridge"]

PENALTIES = 10.0 ** np.arange(-7, 2.5, 0.5)  # They are for inputs with a variance of 1.
MAX_INPUTS = 1000  # A linear model that nobody asked for sees at most this many, evenly spread.
SPANS = 2.5  # A number this many spans from the centre is wild. A span holds 98% of the rows.
OUTLYING = 25  # A row with so many times the mean squared error is an outlier.
MIN_GAP = 1e-4  # Nearer to the limit, float32 cannot tell what a squashed number was.


@dataclass
class Ridge(OpLayer, builtin=True):
    """Ridge regression (Hoerl and Kennard, 1970). It is solved for, and no rule moves it.

        z = x[:, columns], where a squashed number s becomes s / sqrt(1 - (s / 3)**2)
        y = tame(z - centre) @ weights + bias

    `Train` solves it for the targets of each member's training rows, with the penalty that has the
    least leave-one-out error, and without outliers if they cause most of that. Elsewhere it gives
    zeros until you call `solve`. As the `shortcut` of a `Residual` it follows a trend past the
    training range, and the other layers learn the rest.

    `tame` takes a squashed number that lies two ranges outside its training range as missing, so a
    wild cell does no harm. That range leaves out the outer 2% of the rows, unless their targets
    follow the line. An output that lies as far outside the targets' range is their mean, with a
    warning.

    Attributes:
        columns: Counting from 0. By default, all.
        nout: The number of outputs. By default, as many as the targets need.
        squashed: Those of the `columns` that hold a `Table`'s numbers.
    """

    columns: list[Natural] | None = None
    nout: Count | None = None
    _: KW_ONLY
    squashed: list[Natural] = field(default_factory=list)

    def build(self, shape: Shape) -> Shape:
        self.column_indices = chosen_columns(self.columns, shape)
        if not (nout := self.nout or self.built_layer.context.nout):
            raise NNFrameError("needs nout, since there are no targets to tell it from.")
        if others := set(self.squashed) - set(self.column_indices.tolist()):
            raise NNFrameError(f"has {min(others)} in squashed, but not among its columns.")
        self.is_squashed = np.isin(self.column_indices, self.squashed)
        count = len(self.column_indices)
        shapes = (count,), (count,), (count, nout), (nout,), (nout,)
        self.states = [
            self.state(name, np.zeros(own)) for name, own in zip(Line._fields, shapes, strict=True)
        ]
        return (nout,)

    def solve(self, x: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> None:
        """Once built: fits these rows, each of which may have a weight."""
        if not self.built_layer:
            raise NNFrameError("Ridge.solve needs a built layer. Initialize the model.")
        x, y = np.asarray(x, float), np.asarray(y, float)
        shapes = (len(x), *self.input_shape), (len(x), *self.output_shape)
        if (x.shape, y.shape) != shapes or not x.size or first_not_finite(x) or first_not_finite(y):
            raise NNFrameError(
                f"{self.built_layer.label}: solve needs finite inputs of shape {shapes[0]} and "
                f"targets of shape {shapes[1]}, got {x.shape} and {y.shape}."
            )
        line, _ = fit_line(
            unsquash(x[:, self.column_indices], self.is_squashed), y, self.is_squashed, weights
        )
        for state, value in zip(self.states, line, strict=True):
            state.value = value

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        x, y = context.floats(x), context.empty((len(x), *self.output_shape))
        line = Line(*(state.value for state in self.states))
        z = context.empty((len(x), len(self.column_indices)))

        def predict() -> None:
            z[...] = unsquash(x[:, self.column_indices], self.is_squashed)
            rise = line.rise(z)
            y[...] = _tame(rise, line.output_reach) + line.bias
            if not train and (abs(rise) > line.output_reach).any():
                warn(
                    "Some rows take the linear path far past the range of the targets, so it gives "
                    "their mean instead. Those rows are unlike any in training: do not trust their "
                    "predictions."
                )

        def differentiate(dy: np.ndarray, dx: np.ndarray) -> None:
            dz = line.gradient(z, dy)
            gap = 1 - (x[:, self.column_indices] * self.is_squashed / REACH) ** 2
            dx[...] = 0
            dx[:, self.column_indices] = dz * np.where(gap > MIN_GAP, gap, MIN_GAP) ** -1.5

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            if not input_grad:
                return None
            context.ops.call(differentiate, dy, dx := context.empty(x.shape))
            return dx

        context.ops.call(predict)
        return y, backward


class Line(NamedTuple):
    """A linear model, with how far from their centres its inputs and its outputs may lie."""

    centre: np.ndarray
    reach: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    output_reach: np.ndarray

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return _tame(self.rise(z), self.output_reach) + self.bias

    def gradient(self, z: np.ndarray, dy: np.ndarray) -> np.ndarray:
        dy = dy * (abs(self.rise(z)) <= self.output_reach)
        return (dy @ self.weights.T) * (abs(z - self.centre) <= self.reach)

    def rise(self, z: np.ndarray) -> np.ndarray:
        return _tame(z - self.centre, self.reach) @ self.weights


def most_rows(width: int) -> int:
    """How many rows of this width are enough for a fit, and quick to fit."""
    return min(2**15, 4_000_000 // width + 1)


def unsquash(x: np.ndarray, squashed: np.ndarray) -> np.ndarray:
    """Undoes a `Table`'s squashing in the marked columns."""
    return x / np.sqrt(np.maximum(1 - (x * squashed / REACH) ** 2, MIN_GAP))


def fit_line(
    z: np.ndarray, y: np.ndarray, tamed: np.ndarray, weights: ArrayLike | None = None
) -> tuple[Line, float]:
    """Also returns the share of the targets' variance that it leaves, out of sample.

    `tamed` marks the columns that may hold a wild cell.
    """
    shares = np.ones(len(z)) if weights is None else np.asarray(weights, float)
    middle, reach = np.zeros(z.shape[1]), np.full(z.shape[1], np.finfo(np.float32).max)
    middle[tamed], reach[tamed] = _middle_and_reach(z[:, tamed])
    line, left = _fit_robustly(z, y, shares, middle, reach)
    # A long tail is not wild if the targets follow it.
    distances = abs(z - middle)
    wider = np.maximum(reach, SPANS * (distances * _telling_cells(line, z, y)).max(axis=0))
    if ((reach < distances) & (distances <= wider)).any():
        line, left = _fit_robustly(z, y, shares, middle, wider)
    return line._replace(reach=wider), left


def _telling_cells(line: Line, z: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Marks the cells without which the line, however far it reached, would miss twice as far."""
    offsets = z - line.centre
    misses = y - line.bias - offsets @ line.weights
    rises = 2 * offsets * (misses @ line.weights.T) + offsets**2 * (line.weights**2).sum(axis=1)
    return rises > 3 * (misses**2).sum(axis=1, keepdims=True)


def _fit_robustly(
    z: np.ndarray, y: np.ndarray, shares: np.ndarray, middle: np.ndarray, reach: np.ndarray
) -> tuple[Line, float]:
    """Outliers still count in what is left, since other layers may have to learn them."""
    line, left, errors = _fit(z, y, shares, middle, reach)
    # A row whose telling cell is wild or missing lies far off the line, and would bend it.
    usual = errors <= OUTLYING * np.average(errors, weights=shares)
    if 0.95 < usual.mean() < 1:
        other, other_left, _ = _fit(z[usual], y[usual], shares[usual], middle, reach)
        if other_left < left / 2:
            return other._replace(output_reach=line.output_reach), left
    return line, left


def _fit(
    z: np.ndarray, y: np.ndarray, shares: np.ndarray, middle: np.ndarray, reach: np.ndarray
) -> tuple[Line, float, np.ndarray]:
    """The last result holds each row's squared leave-one-out error."""
    shares = shares / shares.sum()
    usual = abs(z - middle) <= reach
    centre = shares @ np.where(usual, z, middle)
    z, bias = _tame(z - centre, reach), shares @ y
    spread = np.sqrt(shares @ z**2)
    spread[spread < 1e-9] = np.inf
    # With each row times the root of its share, z.T @ z is the weighted correlation.
    roots = np.sqrt(shares)[:, None]
    z, wanted = z * roots / spread, (y - bias) * roots
    variances, axes = np.linalg.eigh(z.T @ z)
    z = z @ axes
    shrunk, products = 1 / (variances.clip(0)[:, None] + PENALTIES), z.T @ wanted
    leverages = np.minimum(z**2 @ shrunk + shares[:, None], 1 - 1e-9)
    errors = [
        ((wanted - z @ (products * shrunk[:, [i]])) ** 2).sum(axis=1) / (1 - leverages[:, i]) ** 2
        for i in range(len(PENALTIES))
    ]
    best = int(np.argmin(np.sum(errors, axis=1)))
    slopes = axes @ (products * shrunk[:, [best]]) / spread[:, None]
    line = Line(centre, reach, slopes, bias, SPANS * np.ptp(y, axis=0))
    left = errors[best].sum() / variance if (variance := (wanted**2).sum()) else 1.0
    return line, float(left), errors[best] / np.where(shares > 0, shares, 1)


def _middle_and_reach(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A column that is nearly always the same has its whole range as its span."""
    ordered, left_out = np.sort(z, axis=0), -(-len(z) // 100) if len(z) > 10 else 0
    span = ordered[-1 - left_out] - ordered[left_out]
    return ordered[len(z) // 2], SPANS * np.where(span > 0, span, ordered[-1] - ordered[0])


def _tame(offsets: np.ndarray, reach: np.ndarray) -> np.ndarray:
    return offsets * (abs(offsets) <= reach)
