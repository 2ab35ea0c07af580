"""The batch that a check runs on, and the input that it gives to each layer."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnframe.backends import CPU
from nnframe.backends.memory import Shape, first_not_finite
from nnframe.costs import Cost, Task
from nnframe.datasets import UniformRandom
from nnframe.errors import NNFrameError
from nnframe.gradcheck.model_copy import LARGE, ModelCopy, isolated
from nnframe.gradcheck.points import ROWS, accepts
from nnframe.gradcheck.targets import INPUT, CostTarget, LayerTarget, Point
from nnframe.layers.built import BuiltLayer
from nnframe.layers.calls import Forward, each, parts
from nnframe.model.base import Model
from nnframe.model.heads import check_all_targets
from nnframe.model.passes import Pass
from nnframe.parameter import SparseRows


def random_batch(model: Model, seed: int) -> tuple[Any, Any]:
    """Random rows of the model's shapes. An input holds ids if the model takes nothing else."""

    def drawn(nin: Shape, cost: Cost | None, nout: Shape, seed: int) -> tuple[Any, Any]:
        dataset = UniformRandom(ROWS, 0, nin, nout or 1)
        dataset.backend = CPU(seed, batch_size=ROWS)
        dataset.load(_task(cost, nout) if cost else None)
        return dataset.data.x, dataset.data.y if nout else dataset.data.y.reshape(ROWS)

    named = isinstance(model.input_shape, dict)
    shapes = model.input_shape if named else {"": model.input_shape}
    with isolated():
        inputs = {n: drawn(shapes[n], None, (), seed + i)[0] for i, n in enumerate(shapes)}
        targets = {
            name: drawn(next(iter(shapes.values())), head.cost, head.layers.output_shape, seed)[1]
            for name, head in model.heads().items()
            if head.cost
        }
        batches = [
            {name: x.round().astype(int) if name in ids else x for name, x in inputs.items()}
            for ids in [(), *([name] for name in inputs), inputs]
        ]
        checked = [model.checked_inputs(batch if named else batch[""]) for batch in batches]
        x = next((x for x in checked if "cost" in Recording(model.root, x).inputs), checked[0])
    return x, targets.get("", targets or None)


def _task(cost: Cost, shape: Shape) -> Task:
    """A cost that names no task gets values if it takes them, and else class indices."""
    if cost.task:
        return cost.task
    halves = np.full((ROWS, *shape), 0.5)
    takes_values = accepts(CostTarget(cost, halves, CPU(dtype="float64")), Point({INPUT: halves}))
    return "regression" if takes_values or not shape else "classification"


def first_rows(model: Model, x: Any, y: Any) -> tuple[Any, Any]:
    """The start of a batch, in the form that the layers and the costs take."""

    def start(rows: Any) -> Any:
        if isinstance(rows, Mapping):
            return {name: start(own) for name, own in rows.items()}
        return None if rows is None else np.atleast_1d(rows)[:ROWS]

    x, y = None if x is None else model.checked_inputs(start(x)), start(y)
    if x is None and isinstance(model.input_shape, dict):
        x = random_batch(model, 0)[0]
    if x is not None and not len(x):
        raise NNFrameError("The gradient check needs at least one row.")
    if x is not None:
        built = model.input_shape
        got = {name: x[name].shape[1:] for name in built} if x.dtype.names else x.shape[1:]
        if got != built:
            raise NNFrameError(
                f"The gradient check needs samples of the shape that the model was built for, "
                f"{built}, got {got}. Pad or cut them, or build the model for this shape."
            )
    rows = next((len(each) for each in (x, y) if isinstance(each, np.ndarray)), ROWS)
    return x, check_all_targets(model.heads(), y, rows, np.dtype(float))


class Recording:
    """One forward pass of a model's copy, which notes what each layer is given.

    Attributes:
        inputs: By the layer's path, and the model's outputs under `cost`. A layer has none if one
            before it failed.
        tables: The rows that the batch uses of each large parameter with a sparse gradient.
        refusal: The error with which a layer made of ops refused its input, if one did.
    """

    def __init__(self, root: BuiltLayer, x: np.ndarray) -> None:
        self.inputs: dict[str, Any] = {}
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

    def _note(self, path: str, x: Any) -> None:
        if all(len(array) and first_not_finite(array) is None for array in parts(x)):
            self.inputs.setdefault(path, each(np.array, x))

    def _find_tables(self, target: LayerTarget, x: Any) -> None:
        x = target.packed(x)
        target.run(Point({INPUT: x}), np.ones((len(x), *target.output_shape)))
        for p in target.built.params.values():
            if p.size > LARGE and isinstance(p.grad, SparseRows):
                # The ids count too, since a faulty gradient may leave some of them out.
                ids = x[(x >= 0) & (x < p.shape[0])].astype(np.int64)
                self.tables[p.name] = np.union1d(p.grad.indices, ids)
