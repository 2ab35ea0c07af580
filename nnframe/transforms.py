"""Transforms: random changes to the training batches, for data augmentation."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nnframe.component import Component, Count, PositiveFloat
from nnframe.errors import NNFrameError

__all__ = ["Mixup", "RandomCrop", "RandomFlip", "Transform"]


class Transform(Component, abstract=True):
    """Changes each training batch. A subclass defines `__call__`.

    One that blends rows sets `mixes_rows`. It then gets labels as one-hot rows, and is refused
    where blending would be wrong: for rows with weights, and for inputs that are ids.
    """

    mixes_rows: ClassVar[bool] = False

    def __call__(self, x: Any, y: Any, rng: "np.random.Generator") -> tuple[Any, Any]:
        """Returns the batch's new inputs and targets. A run resumes exactly if it draws from `rng`.

        It may change them in place. The inputs keep their shape, the rows keep their order, which
        their weights follow, and labels may become probabilities. Inputs or targets that have
        names are a dict, and absent targets are None.
        """
        raise NNFrameError(f"{type(self).__name__} must define __call__(x, y, rng).")


@dataclass
class RandomFlip(Transform, builtin=True):
    """Mirrors each image with a chance of one half. Targets for each pixel move with it.

    Attributes:
        vertical: Whether it swaps top and bottom, and not left and right.
    """

    vertical: bool = False

    def __call__(self, x: Any, y: Any, rng: "np.random.Generator") -> tuple[Any, Any]:
        rows, columns = _pixel_indices(x)
        flipped = rng.random((len(x), 1)) < 0.5
        if self.vertical:
            return _moved(x, y, np.where(flipped, rows[:, ::-1], rows), columns)
        return _moved(x, y, rows, np.where(flipped, columns[:, ::-1], columns))


@dataclass
class RandomCrop(Transform, builtin=True):
    """Pads each image by reflection, and cuts a window of the old size from it at random.

    Targets for each pixel move with it.

    Attributes:
        padding: Pixels added on each side. By default, an eighth of the shorter side.
    """

    padding: Count | None = None

    def __call__(self, x: Any, y: Any, rng: "np.random.Generator") -> tuple[Any, Any]:
        indices, side = _pixel_indices(x), min(x.shape[1:3])
        if (padding := self.padding or max(side // 8, 1)) >= side:
            raise NNFrameError(f"needs a padding below the images' {side} pixels. Lower it.")
        windows = [
            np.pad(each[0], padding, "reflect")[
                each + rng.integers(2 * padding + 1, size=(len(x), 1))
            ]
            for each in indices
        ]
        return _moved(x, y, *windows)


@dataclass
class Mixup(Transform, builtin=True):
    """Blends each row, and its target, with another of its batch (Zhang and others, 2018).

        x = share * x + (1 - share) * other

    Attributes:
        alpha: Each row's share is drawn from Beta(alpha, alpha). A higher value blends more.
    """

    alpha: PositiveFloat = 0.2

    mixes_rows = True

    def __call__(self, x: Any, y: Any, rng: "np.random.Generator") -> tuple[Any, Any]:
        count = len(next(iter(x.values())) if isinstance(x, dict) else x)
        share, others = rng.beta(self.alpha, self.alpha, count), rng.permutation(count)

        def blend(array: Any) -> Any:
            if isinstance(array, dict):
                return {name: blend(each) for name, each in array.items()}
            own = share.astype(np.result_type(array, np.float32))
            return (own * array.T + (1 - own) * array[others].T).T

        if isinstance(y, np.ndarray) and y.dtype.kind != "f":
            y = np.eye(y.max() + 1)[y]
        return blend(x), None if y is None else blend(y)


def _pixel_indices(x: Any) -> tuple[np.ndarray, ...]:
    """For each image, the numbers of its rows and those of its columns."""
    if isinstance(x, dict) or x.ndim not in (3, 4):
        got = f"the named inputs {list(x)}" if isinstance(x, dict) else f"shape {x.shape[1:]}"
        raise NNFrameError(
            f"takes images of shape (height, width) or (height, width, channels), got {got}. "
            "Leave it out."
        )
    return tuple(np.tile(np.arange(size), (len(x), 1)) for size in x.shape[1:3])


def _moved(x: np.ndarray, y: Any, rows: np.ndarray, columns: np.ndarray) -> tuple[Any, Any]:
    """Each image's pixels at its own rows and columns."""

    def move(images: np.ndarray) -> np.ndarray:
        each = zip(images, rows, columns, strict=True)
        return np.stack([image.take(down, 0).take(across, 1) for image, down, across in each])

    def target(y: Any) -> Any:
        if isinstance(y, dict):
            return {name: target(each) for name, each in y.items()}
        if y is None or y.ndim < 3:
            return y
        if y.shape[1:3] != x.shape[1:3]:
            raise NNFrameError(
                f"cannot move targets of shape {y.shape[1:]} with images of shape {x.shape[1:]}. "
                "Leave it out, or write a Transform of your own."
            )
        return move(y)

    return move(x), target(y)
