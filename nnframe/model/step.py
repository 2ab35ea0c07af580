"""A training step on arrays that are known to be in order: the path that must be fast."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnframe.component import is_builtin
from nnframe.costs import Cost
from nnframe.layers.guard import read_only, shaped
from nnframe.layers.update import Update
from nnframe.parameter import Parameter
from nnframe.rules.updater import no_gradients

if TYPE_CHECKING:
    from nnframe.model.mlp import MLP


class GuardedCost:
    """Holds a user's cost to its contract, as `Guard` does a layer."""

    def __init__(self, cost: Cost) -> None:
        self.cost, self.name = cost, f"cost ({type(cost).__name__})"

    def fprop(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        self.outputs = outputs
        losses = self.cost.fprop(read_only(outputs), read_only(targets))
        losses = shaped(losses, (len(outputs),), f"{self.name}: fprop")
        return np.ascontiguousarray(losses, outputs.dtype)

    def bprop(self, dloss: np.ndarray) -> np.ndarray:
        dy = shaped(self.cost.bprop(read_only(dloss)), self.outputs.shape, f"{self.name}: bprop")
        return np.ascontiguousarray(dy, self.outputs.dtype)


def bound_cost(model: "MLP") -> Any:
    """The model's cost, ready to run on its backend."""
    if model.cost is None:
        return None
    if not is_builtin(type(model.cost)):
        return GuardedCost(model.cost)
    model.cost._ops = model.backend._ops
    return model.cost


class Step:
    """Finds the gradients of some parameters, and moves them. Made once, run for many batches."""

    def __init__(self, model: "MLP", parameters: Sequence[Parameter], input_grad: bool) -> None:
        self.model, self.parameters, self.input_grad = model, parameters, input_grad
        self.root, self.cost = model._root, bound_cost(model)
        self.all_parameters = model.parameters()
        self.ops, self.dtype = model.backend._ops, model.backend._work_dtype
        self.updates = Update(self.root, parameters, model.learning_rule)

    def backward(self, outputs: np.ndarray, targets: Any, dloss: np.ndarray) -> float:
        """Returns the cost: the rows' losses, each times its `dloss`.

        Without a cost, the outputs are the losses.
        """
        model = self.model
        if model._planned_for is not self.parameters:
            self.root._plan(self.input_grad, set(self.parameters))
            model._planned_for = self.parameters
        outputs = np.ascontiguousarray(outputs, self.dtype)
        if self.cost is None:
            cost, dy = self.ops.dot(outputs.ravel(), dloss.ravel()), dloss
        else:
            cost = self.ops.dot(self.cost.fprop(outputs, targets), dloss)
            dy = self.cost.bprop(dloss)
        for parameter in self.all_parameters:
            parameter._current = None
        self.dx = self.root.bprop(dy)
        return cost

    def update(self) -> None:
        if not self.updates.step():
            raise no_gradients(self.parameters)
