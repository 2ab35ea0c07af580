"""Holds users' code to the layer contract. Built-in layers run without it, and so pay nothing."""

from typing import TYPE_CHECKING, Any

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.errors import NNFrameError

if TYPE_CHECKING:
    from nnframe.layers.base import Layer


class Guard:
    """Stands in for a layer's `fprop` and `bprop`: read-only arrays go in, checked copies come out.

    It also does float16's rounding, and shields the children of a user's layer from their parent.
    """

    def __init__(self, layer: "Layer") -> None:
        self.layer = layer

    @classmethod
    def install(cls, layer: "Layer", needed: bool) -> None:
        guard = cls(layer)
        for method in "fprop", "bprop":
            vars(layer).pop(method, None)
            if needed:
                vars(layer)[method] = getattr(guard, method)

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        layer = self.layer
        y = type(layer).fprop(layer, read_only(x), train)
        y = shaped(y, (len(x), *layer.output_shape), f"{layer._label}: fprop")
        return np.array(
            y, y.dtype if y.dtype.kind in "iu" else layer._site.backend.dtype, order="C"
        )

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        layer = self.layer
        dx = type(layer).bprop(layer, read_only(np.ascontiguousarray(dy, layer._dtype)))
        if dx is None:
            return None
        dx = shaped(dx, (len(dy), *layer.input_shape), f"{layer._label}: bprop")
        return np.array(dx, layer._dtype, order="C")


def read_only(array: np.ndarray) -> np.ndarray:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def shaped(result: Any, shape: Shape, who: str) -> np.ndarray:
    """What a user's method returned, if it has the shape that it must."""
    if result is None or np.shape(result) != shape:
        got = "nothing" if result is None else f"shape {np.shape(result)}"
        raise NNFrameError(f"{who} must return an array of shape {shape}, but returned {got}.")
    return np.asarray(result)
