"""Which steps of a batch are padding, and how that passes from layer to layer.

A mask is uint8 of shape (rows, steps), with 1 for a real step. None says that there is no padding.
"""

from typing import Any, NamedTuple

import numpy as np

from nnframe.backends.memory import Workspace
from nnframe.errors import NNFrameError, warn


class LostMask(NamedTuple):
    """Stands for a mask that could not follow the steps. A layer that needs it gives the reason."""

    reason: str

    def error(self) -> NNFrameError:
        return NNFrameError(
            f"{self.reason}, so a later layer cannot tell which steps are padding. Make those "
            "steps zeros and set masked on that layer, or remove padding_id."
        )


def warn_of_padding(who: str, mask: Any, remedy: str) -> None:
    """For a layer or a cost that treats every step as real."""
    if isinstance(mask, np.ndarray) and not mask.all():
        warn(f"{who} counts padding as real steps, so its result depends on the padding. {remedy}")


def is_sequence(x: Any) -> bool:
    return np.ndim(x) > 2


def fits(mask: Any, x: Any) -> bool:
    return isinstance(mask, LostMask) or mask.shape == np.shape(x)[:2]


def carried(mask: Any, y: np.ndarray, label: str) -> Any:
    """The mask of a layer's output. Of several inputs' masks, it is the first that fits."""
    if not is_sequence(y):
        return None
    masks = [each for each in (mask if type(mask) is tuple else [mask]) if each is not None]
    lost = LostMask(f"{label} changes the number of steps") if masks else None
    return next((each for each in masks if fits(each, y)), lost)


def merged(space: Workspace, masks: Any) -> Any:
    """The mask of sequences that are joined step by step: a step is real if it is in any."""
    if type(masks) is not tuple:
        return masks
    distinct = list({id(mask): mask for mask in masks if mask is not None}.values())
    if lost := [mask for mask in distinct if isinstance(mask, LostMask)]:
        return lost[0]
    result, *others = distinct or [None]
    for mask in others:
        space.ops.call(np.maximum.reduce, (result, mask), 0, None, result := like(space, mask))
    return result


def like(space: Workspace, x: np.ndarray) -> np.ndarray:
    """Room for the mask of x."""
    return space.empty(x.shape[:2], np.uint8)


class KnownMasks:
    """The masks of the arrays that a user's `fprop` was given, or got from its children."""

    def __init__(self) -> None:
        self.known: list[tuple[Any, Any]] = []

    def note(self, x: Any, mask: Any) -> None:
        if isinstance(x, tuple):
            self.known += zip(x, mask or [None] * len(x), strict=True)
        else:
            self.known.append((x, mask))

    def of_input(self, x: Any, label: str) -> Any:
        """For a child. An array that the user computed has the one mask that fits it."""
        found = self._candidates(x)
        if len(found) > 1:
            return LostMask(f"{label} has several padded sequences of this length")
        return found[0] if found and is_sequence(x) else None

    def of_output(self, y: Any) -> tuple[Any, ...]:
        return tuple(self._candidates(y) or [mask for _, mask in self.known])

    def _candidates(self, x: Any) -> list[Any]:
        if same := [mask for array, mask in self.known if array is x]:
            return same[:1]
        masks = (mask for _, mask in self.known if mask is not None and fits(mask, x))
        return list({id(mask): mask for mask in masks}.values())
