"""The gradient check as an assertion, for your own tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends import CPU
from nnframe.backends.memory import Shape
from nnframe.costs import Cost
from nnframe.errors import NNFrameError, brief
from nnframe.gradcheck import Report, check_model
from nnframe.gradcheck.batches import random_batch
from nnframe.gradcheck.model_copy import isolated
from nnframe.layers.base import Layer, copy_of
from nnframe.layers.nodes import Node
from nnframe.model import MLP, Graph
from nnframe.model.base import Model

__all__ = ["assert_gradients"]


def assert_gradients(
    layer: Layer | Cost,
    input_shape: Shape | int | Sequence[Shape],
    *,
    x: Any = None,
    targets: ArrayLike | None = None,
    backend: CPU | None = None,
    seed: int = 0,
) -> Report:
    """Raises AssertionError if a gradient is wrong, or could not be measured.

    Args:
        layer: A layer or a cost. A copy of it is built and checked.
        input_shape: Of one sample; for a cost, of one row of the model's outputs. A layer with
            several inputs takes a tuple of shapes.
        x: A few rows of inputs. By default any numbers, else positive ones, else the ids 0 and 1,
            whichever it takes. For several inputs, it is a tuple of arrays.
        targets: For a cost, one for each row of `x`. By default they are random.
        backend: The dtype and the kernels that it would train with.
        seed: Seeds the points and the directions that are tried.
    """
    __tracebackhide__ = True
    if not isinstance(layer, Layer | Cost):
        raise NNFrameError(
            f"assert_gradients takes an instance of Layer or Cost, got {brief(layer)}."
        )
    model: Model = MLP([], cost=layer) if isinstance(layer, Cost) else MLP([copy_of(layer)])
    shape: Any = input_shape
    if isinstance(shape, tuple | list) and any(isinstance(s, tuple | list) for s in shape):
        if isinstance(layer, Cost) or len(shape) < 2:
            raise NNFrameError(
                f"Only a layer with several inputs takes a tuple of shapes, got {brief(shape)}. "
                "Give one shape."
            )
        if x is not None and not (isinstance(x, tuple | list) and len(x) == len(shape)):
            raise NNFrameError(f"x must be a tuple of {len(shape)} arrays, one for each shape.")
        shape = {str(i): each for i, each in enumerate(shape)}
        x = None if x is None else dict(zip(shape, x, strict=True))
        model = Graph({"y": Node(list(shape), [copy_of(layer)])}, {"y": None})
    with isolated():
        model.initialize(backend or CPU(seed), shape)
    if isinstance(layer, Cost) and targets is None:
        targets = np.asarray(random_batch(model, seed)[1])
        targets = targets if x is None else targets[np.arange(len(np.asarray(x))) % len(targets)]
    report = check_model(model, x, targets, seed=seed, input_grad=True)
    if not report.passed or any(row.verdict == "inconclusive" for row in report.rows):
        lines = [finding.message for finding in report.findings] or [report.summary()]
        raise AssertionError("\n".join([*lines, "", report.table()]))
    return report
