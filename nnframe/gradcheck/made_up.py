"""A batch for a model that comes without data."""

import numpy as np

from nnframe.backends import CPU
from nnframe.backends.memory import Shape
from nnframe.costs import Cost, Task
from nnframe.datasets import UniformRandom
from nnframe.gradcheck.points import ROWS, accepts
from nnframe.gradcheck.recording import Recording
from nnframe.gradcheck.subject import INPUT, CostSubject, Point
from nnframe.gradcheck.twin import no_trace
from nnframe.model import MLP


def made_up_batch(model: MLP, seed: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Rows of a `UniformRandom` dataset of the model's shapes; as ids, if it takes nothing else."""
    dataset = UniformRandom(ROWS, 0, model.input_shape, model.output_shape or 1)
    dataset.backend = CPU(seed, batch_size=ROWS)
    with no_trace():
        dataset.load(_task(model.cost, model.output_shape) if model.cost else None)
        x, y = dataset.data.x, dataset.data.y
        taken = (
            batch
            for batch in (x, x.round().astype(int))
            if "cost" in Recording(model._root, model._inputs(batch)).inputs
        )
        x = next(taken, x)
    return x, None if model.cost is None else y if model.output_shape else y.reshape(len(y))


def _task(cost: Cost, shape: Shape) -> Task:
    """For a cost that does not say: values if it takes them, and else class indices."""
    if cost.task:
        return cost.task
    halves = np.full((ROWS, *shape), 0.5)
    takes_values = accepts(CostSubject(cost, halves, CPU(dtype="float64")), Point({INPUT: halves}))
    return "regression" if takes_values or not shape else "classification"
