"""A small model around a layer, and a batch for it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from nnframe import CPU, MLP, Conv2D, Cost, CrossEntropy, Dense, Flatten, Layer

ROWS = 8
STEPS, IMAGE = (6, 3), (6, 6, 2)


@dataclass
class Case:
    """`where` is the path of the faulty layer, if there is one. `inputs` reshapes N(0, 1) rows."""

    layers: list[Layer]
    shape: tuple[int, ...] = (5,)
    where: str | None = None
    cost: Cost = field(default_factory=CrossEntropy)
    inputs: Callable[[np.ndarray], np.ndarray] = np.asarray
    backend: dict[str, str] = field(default_factory=dict)

    def make(self, seed: int) -> tuple[MLP, np.ndarray, np.ndarray]:
        model, rng = copy.deepcopy(MLP(self.layers, self.cost)), np.random.default_rng(seed)
        model.initialize(CPU(seed, **self.backend), self.shape)
        x, shape = self.inputs(rng.standard_normal((ROWS, *self.shape))), model.output_shape
        if self.cost.task == "classification":
            return model, x, rng.integers(shape[-1], size=(ROWS, *shape[:-1]))
        return model, x, rng.random((ROWS, *shape))


def among(layer: Layer, shape: tuple[int, ...] = (5,), where: str | None = None) -> Case:
    """The layer as `layers.1`, between correct neighbours."""
    first = Conv2D(2, 1) if len(shape) == 3 else Dense(6, "tanh")
    return Case([first, layer, Flatten(), Dense(3)], shape, where)


def ids(x: np.ndarray) -> np.ndarray:
    """From 0 to 19."""
    return (abs(x) * 1000).astype(int) % 20
