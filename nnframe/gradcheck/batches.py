"""The batch that a check runs on, and the input that it gives to each layer."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from nnframe.backends import CPU
from nnframe.backends.memory import Shape, first_not_finite
from nnframe.costs import Cost, Task, check_targets
from nnframe.datasets import UniformRandom
from nnframe.errors import NNFrameError
from nnframe.gradcheck.model_copy import LARGE, ModelCopy, isolated
from nnframe.gradcheck.points import ROWS, accepts
from nnframe.gradcheck.targets import INPUT, CostTarget, LayerTarget, Point
from nnframe.layers.built import BuiltLayer
from nnframe.layers.calls import Forward
from nnframe.model import MLP
from nnframe.model.passes import Pass
from nnframe.parameter import SparseRows


def random_batch(model: MLP, seed: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Random rows of the model's shapes. They are ids if the model takes nothing else."""
    dataset = UniformRandom(ROWS, 0, model.input_shape, model.output_shape or 1)
    dataset.backend = CPU(seed, batch_size=ROWS)
    with isolated():
        dataset.load(_task(model.cost, model.output_shape) if model.cost else None)
        x, y = dataset.data.x, dataset.data.y
        taken = (
            batch
            for batch in (x, x.round().astype(int))
            if "cost" in Recording(model.root, model.checked_inputs(batch)).inputs
        )
        x = next(taken, x)
    if model.cost is None:
        return x, None
    return x, y if model.output_shape else y.reshape(len(y))


def _task(cost: Cost, shape: Shape) -> Task:
    """A cost that names no task gets values if it takes them, and else class indices."""
    if cost.task:
        return cost.task
    halves = np.full((ROWS, *shape), 0.5)
    takes_values = accepts(CostTarget(cost, halves, CPU(dtype="float64")), Point({INPUT: halves}))
    return "regression" if takes_values or not shape else "classification"


def first_rows(model: MLP, x: Any, y: Any) -> tuple[Any, Any]:
    """The start of a batch, in the form that the layers and the cost take."""
    if (y is None) != (model.cost is None):
        raise NNFrameError("Targets go with a cost: give both, or neither.")
    x = None if x is None else model.checked_inputs(np.atleast_1d(x)[:ROWS])
    if x is not None and not len(x):
        raise NNFrameError("The gradient check needs at least one row.")
    if model.cost is not None:
        y = np.atleast_1d(y)[:ROWS]
        shape = (len(y if x is None else x), *model.output_shape)
        y = check_targets(model.cost, y, shape, np.dtype(float))
    return x, y


class Recording:
    """One forward pass of a model's copy, which notes what each layer is given.

    Attributes:
        inputs: By the layer's path, and the model's outputs under `cost`. A layer has none if one
            before it failed.
        tables: The rows that the batch uses of each large parameter with a sparse gradient.
        refusal: The error with which a layer made of ops refused its input, if one did.
    """

    def __init__(self, root: BuiltLayer, x: np.ndarray) -> None:
        self.inputs: dict[str, np.ndarray] = {}
        self.tables: dict[str, np.ndarray] = {}
        self.refusal: NNFrameError | None = None
        self._failed = False
        model_copy = ModelCopy(root, root.context.backend, tables=None)
        # What goes wrong here goes wrong again when that layer is checked, and is reported then.
        with contextlib.suppress(Exception):
            self._note("cost", Pass(model_copy.root, self._hook).forward(x, True))
        model_copy.context.wanted = model_copy.root.parameters  # Frozen tables count too.
        for path, built in model_copy.layers.items():
            if path in self.inputs and any(p.size > LARGE for p in built.params.values()):
                with contextlib.suppress(Exception):
                    self._find_tables(
                        LayerTarget(model_copy, path, input_grad=False), self.inputs[path]
                    )
        model_copy.release()

    def _hook(self, built: BuiltLayer, x: np.ndarray, call: Callable[[], Forward]) -> Forward:
        self._note(built.path, x)
        try:
            return call()
        except Exception as error:
            if not self._failed and isinstance(error, NNFrameError) and not built.handwritten:
                self.refusal = error
            self._failed = True
            raise

    def _note(self, path: str, x: np.ndarray) -> None:
        if len(x) and first_not_finite(x) is None:
            self.inputs.setdefault(path, np.array(x))

    def _find_tables(self, target: LayerTarget, x: np.ndarray) -> None:
        target.run(Point({INPUT: x}), np.ones((len(x), *target.output_shape)))
        for p in target.built.params.values():
            if p.size > LARGE and isinstance(p.grad, SparseRows):
                # The ids count too, since a faulty gradient may leave some of them out.
                ids = x[(x >= 0) & (x < p.shape[0])].astype(np.int64)
                self.tables[p.name] = np.union1d(p.grad.indices, ids)
