"""A training step's two passes without Python, whose share of a small step is half.

Most built-in layers do nothing but call ops on buffers that stay in place. So when the batch comes
in the same arrays each time, the native ops that one step calls can be recorded, and played again.
"""

from typing import Any

import numpy as np

from nnframe.component import is_builtin
from nnframe.layers import Layer
from nnframe.model.step import Step


class Replay:
    """Finds a step's gradients for one batch after another. The bits are those of `Step` alone."""

    def __init__(self, step: Step) -> None:
        self.step = step
        layers = list(step.root._walk())
        self.parts: list[Any] = [*layers, step.model.cost]
        self.redraws = [
            layer._redraw for layer in layers if type(layer)._redraw is not Layer._redraw
        ]
        self.batch: tuple[Any, Any, Any] = None, None, None
        self.tape: Any = None
        self.settings: list[tuple[Any, str, Any]] = []

    def gradients(self, x: np.ndarray, targets: np.ndarray, dloss: np.ndarray) -> float:
        """Returns the cost, as `Step.backward` does."""
        last = self.batch
        if x is not last[0] or targets is not last[1] or dloss is not last[2] or self._changed():
            self.batch = x, targets, dloss
            self._record()
        elif self.tape:
            for redraw in self.redraws:
                redraw()
            for parameter, grad in self.grads:
                parameter._current = grad
            self.cost = self.tape.play()
        else:
            self._passes()
        return self.cost

    def _passes(self) -> None:
        x, targets, dloss = self.batch
        self.cost = self.step.backward(self.step.root.fprop(x, True), targets, dloss)

    def _record(self) -> None:
        tape = self.step.ops.record(self._passes)
        self.tape = tape if self._only_ops() else None
        self.grads = [(parameter, parameter._current) for parameter in self.step.all_parameters]
        self.settings = [
            (part, name, getattr(part, name)) for part in self.parts for name in part._op_settings
        ]

    def _only_ops(self) -> bool:
        """Whether the passes that have just run left nothing to NumPy, such as a conversion."""
        plain = self.step.model.backend.dtype == self.batch[0].dtype == "float32"
        return plain and all(is_builtin(type(part)) and part._only_ops for part in self.parts)

    def _changed(self) -> bool:
        """Whether a callback has changed a setting that is on the tape, such as a dropout rate."""
        for part, name, value in self.settings:  # noqa: SIM110, since a generator takes longer.
            if getattr(part, name) != value:
                return True
        return False
