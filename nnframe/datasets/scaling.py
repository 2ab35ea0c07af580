"""Standardises arrays of inputs, and standardises or transforms targets that are values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnframe.backends.cache import cache
from nnframe.backends.memory import blocks, structured
from nnframe.component import PositiveFloat
from nnframe.datasets.data import Batches
from nnframe.datasets.encoders import Chunk, Encoder
from nnframe.datasets.targets import Target, Values, joined_y, y_of
from nnframe.errors import NNFrameError, SettingError, warn

MAX_Z = 1e15  # The squares of standardised targets stay finite.
MIN_ROWS = 30
SKEW = 4  # In a skewed target, the 95th percentile is over this many times the median.
MIN_TAIL = 0.65  # Its logarithm's upper tail is at least this share of the lower one.


@dataclass
class Standardizer(Encoder, builtin=True):
    """Gives (x - mean) / scale for the inputs of another encoder, along their last axis.

    `mean` and `scale` go by each input's name, which is empty for a plain array.
    """

    encoder: Encoder
    mean: dict[str, list[float]]
    scale: dict[str, list[PositiveFloat]]

    @classmethod
    def fit(
        cls, encoder: Encoder, inputs: dict[str, np.ndarray], rows: np.ndarray
    ) -> "Standardizer":
        mean, scale = {}, {}
        for name, x in inputs.items():
            batches = Batches(x.__getitem__, np.sort(rows), 2**20 // x[0].size + 1)
            axes, count = tuple(range(x.ndim - 1)), len(rows) * x[0].size // x.shape[-1]
            first = x[rows[0]].reshape(-1, x.shape[-1])[0].astype(float)  # Constants stay exact.
            centre = first + sum((batch - first).sum(axes) for batch in batches) / count
            spread = np.sqrt(sum(np.square(batch - centre).sum(axes) for batch in batches) / count)
            mean[name], scale[name] = centre.tolist(), np.where(spread > 0, spread, 1).tolist()
        return cls(encoder, mean, scale)

    def scaled(self, name: str, x: np.ndarray, dtype: DTypeLike = float) -> np.ndarray:
        mean, scale = np.array(self.mean[name]), np.array(self.scale[name])
        if x.shape[-1] != len(mean) and (x.ndim, len(mean)) != (1, 1):
            raise NNFrameError(
                f"The model takes {len(mean):,} numbers along the last axis of "
                f"{repr(name) if name else 'its inputs'}, but got the shape {x.shape}."
            )
        out = cache.zeros(x.shape, dtype)
        for start, block in blocks(x):
            out[start : start + len(block)] = (block - mean) / scale
        return out

    def chunks(self, rows: Any, target: Target) -> Iterator[Chunk]:
        for chunk in self.encoder.chunks(rows, target):
            each = {name: self.scaled(name, y_of(chunk.x, name)) for name in self.mean}
            yield chunk._replace(x=each[""] if "" in each else structured(each))


def standardised(y: np.ndarray, target: Target, dtype: DTypeLike) -> tuple[np.ndarray, Any]:
    """`y` with its values standardised, and those values as they were, if there are any."""
    parts = {name: y_of(y, name) for name in target.named_parts()}
    values = {}
    for name, part in target.named_parts().items():
        if isinstance(part, Values):
            values[name] = parts[name]
            with np.errstate(over="ignore"):
                parts[name] = part.encode(parts[name]).clip(-MAX_Z, MAX_Z).astype(dtype)
    return cache.keep(joined_y(parts)), cache.keep(joined_y(values)) if values else None


def check_positive(values: np.ndarray, where: Callable[[int], str], what: str) -> None:
    if len(bad := np.argwhere(values <= 0)):
        raise NNFrameError(
            f"{where(bad[0][0])}: {what} is {values[*bad[0]]:g}, but target_transform: log needs "
            f"values above 0, and {len(bad):,} of {values.size:,} are not. Remove that setting, or "
            "those rows, or add a constant to the target."
        )


def check_has_values(target: Target) -> None:
    if not any(isinstance(part, Values) for part in target.named_parts().values()):
        problem = "is for a target that holds values, and there is none. Remove it."
        raise SettingError(problem, ("target_transform",))


def check_same_transform(own: Target, saved: Target | None) -> None:
    """The weights of `init_from` give either the target or its logarithm."""
    if isinstance(own, Values) and isinstance(saved, Values) and type(own) is not type(saved):
        theirs = "null" if type(saved) is Values else "log"
        problem = f"must be {theirs}, as it was for the model in init_from."
        raise SettingError(problem, ("target_transform",))


def hint_at_logarithm(values: np.ndarray, what: str) -> None:
    """Warns of a target whose few large values would decide the cost, as a lognormal one's do."""
    if len(values) < MIN_ROWS or values.min() <= 0:
        return
    low, median, high = np.percentile(values, [5, 50, 95])
    if high > SKEW * median and np.log(high / median) > MIN_TAIL * np.log(median / low):
        warn(
            f"{what} is skewed: its median is {median:.4g}, and its largest value "
            f"{values.max():.4g}. Its large values will decide the fit, and predictions may be "
            "negative. If relative errors matter more, set dataset.target_transform=log."
        )
