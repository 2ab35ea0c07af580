"""Applies a run's transforms to its training batches, and checks what they return."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnframe.backends.memory import aligned_zeros, first_not_finite, structured
from nnframe.component.convert import components
from nnframe.component.user_classes import explain
from nnframe.costs import CrossEntropy
from nnframe.errors import NNFrameError, SettingError, brief
from nnframe.layers import BagEmbedding, ColumnEmbedding
from nnframe.model.base import Model
from nnframe.model.heads import check_all_targets
from nnframe.transforms import Transform


class Augmenter:
    """Holds one member's transformed batch, in arrays that stay in place as a tape needs."""

    def __init__(self, transforms: Sequence[Transform], model: Model, weighted: bool) -> None:
        self.transforms, self.model = transforms, model
        self.dtype = model.root.context.device.work_dtype
        self.arrays: dict[Any, np.ndarray] = {}
        codes = any(
            isinstance(built.layer, BagEmbedding | ColumnEmbedding) for built in model.root.walk()
        )
        self.takes_ids = codes or model.root.takes_ids
        self.mixer = next((i for i, each in enumerate(transforms) if _mixes_rows(each)), None)
        if self.mixer is not None and (weighted or self.takes_ids):
            what = "rows that have weights" if weighted else "the ids that this model looks up"
            raise self._error(self.mixer, f"cannot blend {what}. Leave it out.")

    def apply(
        self, batch: list[np.ndarray], own: np.ndarray, share: float, rng: "np.random.Generator"
    ) -> list[np.ndarray]:
        """Takes and gives what `Batcher.take` does, but gives only the rows at the places `own`."""
        x, y = _by_name(batch[0]), _by_name(batch[1])
        x = _each(x, lambda name, a: a.copy() if self.takes_ids else a.astype(self.dtype))
        shapes = _each(x, lambda name, a: a.shape)
        y = _each(y, self._target) if batch[1].size else None
        for i, transform in enumerate(self.transforms):
            try:
                result = transform(x, y, rng)
                if not (isinstance(result, tuple | list) and len(result) == 2):
                    raise NNFrameError(f"must return (x, y), got {brief(result)}.")
                x, y = _each(result[0], _check_finite), result[1]
                if (now := _each(x, lambda name, a: a.shape)) != shapes:
                    raise NNFrameError(f"must keep the inputs' shape, {shapes}, but gave {now}.")
            except Exception as error:
                problem = error if isinstance(error, NNFrameError) else f"failed: {explain(error)}"
                raise self._error(i, str(problem)) from error
        try:
            targets = check_all_targets(self.model.heads(), y, len(batch[0]), self.dtype)
        except NNFrameError as error:
            raise SettingError(f"gave targets that do not fit. {error}", ("transforms",)) from None
        x = _each(
            x, lambda name, a: a if a.dtype.kind in "iu" else a.astype(self.dtype, copy=False)
        )
        arrays = structured(x) if isinstance(x, dict) else x, targets, batch[2] * share
        return [self._in_place(i, array[own]) for i, array in enumerate(arrays)]

    def _target(self, name: str, y: np.ndarray) -> np.ndarray:
        """A copy. For a transform that blends rows, labels become one-hot rows."""
        if self.mixer is None or y.dtype.kind == "f":
            return y.copy()
        heads = self.model.heads()
        head = heads.get(name) or next(iter(heads.values()))
        if not isinstance(head.cost, CrossEntropy):
            problem = f"gives probabilities, and {type(head.cost).__name__} takes labels."
            raise self._error(self.mixer, f"{problem} Use CrossEntropy, or leave it out.")
        return (y[..., None] == np.arange(head.layers.output_shape[-1])).astype(self.dtype)

    def _in_place(self, slot: int, array: np.ndarray) -> np.ndarray:
        if (key := (slot, array.shape, array.dtype)) not in self.arrays:
            self.arrays[key] = aligned_zeros(array.shape, array.dtype)
        self.arrays[key][...] = array
        return self.arrays[key]

    def _error(self, index: int, problem: str) -> SettingError:
        name = type(self.transforms[index]).__name__
        return SettingError(f"{name} {problem.removeprefix(name + ' ')}", ("transforms", index))


def _mixes_rows(transform: Transform) -> bool:
    """A user's transform may hold others in its fields, to apply one of them at random."""
    return any(isinstance(part, Transform) and part.mixes_rows for part in components(transform))


def _check_finite(name: str, x: Any) -> np.ndarray:
    if place := first_not_finite(x := np.asarray(x)):
        raise NNFrameError(f"must give finite inputs, but gave {x[place]}.")
    return x


def _by_name(array: np.ndarray) -> Any:
    return {name: array[name] for name in array.dtype.names} if array.dtype.names else array


def _each(arrays: Any, function: Any) -> Any:
    """`function(name, array)` of an array, whose name is empty, or of each in a dict."""
    if isinstance(arrays, dict):
        return {name: function(name, array) for name, array in arrays.items()}
    return function("", arrays)
