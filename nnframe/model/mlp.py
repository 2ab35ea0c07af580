"""Layers, a cost and a learning rule."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends import CPU
from nnframe.backends.memory import Shape, check_fits
from nnframe.component import Component
from nnframe.costs import Cost, check_targets
from nnframe.errors import NNFrameError, brief
from nnframe.layers.base import Chain, Layer
from nnframe.layers.site import Site
from nnframe.model.step import Step
from nnframe.parameter import Parameter
from nnframe.rules import Adam, LearningRule
from nnframe.rules.updater import check_parameters

PREDICT_VALUES = 2**20  # `predict` takes as many rows at once as give this many activations.
PREDICT_ROWS = 1024


@dataclass
class MLP(Component, builtin=True):
    """Layers in turn, a cost, and a rule that lowers it.

    Attributes:
        layers: The layers, first to last.
        cost: With None, `Train` picks the one that suits the targets. Outside it there are then no
            targets, and the cost is the sum of the outputs, each times its entry of `grad_loss`.
        learning_rule: For every layer that has none of its own.
    """

    layers: list[Layer]
    cost: Cost | None = None
    learning_rule: LearningRule = field(default_factory=Adam)

    initialized = False

    def initialize(
        self, backend: CPU | None, input_shape: Shape | int, nout: int | None = None
    ) -> None:
        """Builds the layers for samples of this shape. `nout` is for a Dense that has none."""
        self._build(Site(backend or CPU(), nout), input_shape)

    def parameters(self) -> list[Parameter]:
        """Every layer's parameters, first to last."""
        return self._root.parameters()

    def fprop(self, x: ArrayLike, train: bool = False) -> np.ndarray:
        """Returns the outputs for a batch. After one with `train=True`, `bprop` may follow."""
        return self._forward(x, train).copy()

    def bprop(
        self, targets: ArrayLike | None = None, *, weights: Any = None, grad_loss: Any = None
    ) -> float:
        """Sets the parameters' gradients for the last `fprop`, and returns the cost."""
        return self._backward(self._step(None), targets, weights, grad_loss)

    def update(self) -> None:
        """Steps each distinct rule once, over all of its parameters."""
        self._step(None).update()

    def minimize(
        self,
        x: ArrayLike,
        targets: ArrayLike | None = None,
        *,
        var_list: Iterable[Parameter] | None = None,
        weights: Any = None,
        grad_loss: Any = None,
    ) -> float:
        """`fprop`, `bprop` and `update`. Returns the cost before the step.

        Args:
            var_list: The parameters to move. By default, all that are trainable.
            weights: One for each row: the cost is then a weighted mean.
            grad_loss: A factor for the cost or for each row; without a cost, for each output.
        """
        step = self._step(var_list)
        with self.backend._running():
            self._forward(x, True)
            cost = self._backward(step, targets, weights, grad_loss)
            step.update()
        return cost

    def compute_gradients(
        self,
        x: ArrayLike,
        targets: ArrayLike | None = None,
        *,
        var_list: Iterable[Parameter] | None = None,
        weights: Any = None,
        grad_loss: Any = None,
    ) -> list[tuple[Any, Parameter]]:
        """Returns (gradient or None, parameter) pairs for `apply_gradients`; sets `input_grad`."""
        step = self._step(var_list, input_grad=True)
        with self.backend._running():
            self._forward(x, True)
            self._backward(step, targets, weights, grad_loss)
        self.input_grad: np.ndarray | None = copy.deepcopy(step.dx)
        return [(copy.deepcopy(p.grad), p) for p in step.parameters]

    def predict(self, x: ArrayLike) -> np.ndarray:
        """The raw outputs for any number of rows."""
        self._check_built()
        x, rows = np.atleast_1d(x), self._predict_rows
        if len(x) <= rows:
            return self._forward(x, False).copy()
        outputs = np.empty((len(x), *self.output_shape), self.backend.dtype)
        with self.backend._running():
            for start in range(0, len(x), rows):
                outputs[start : start + rows] = self._forward(x[start : start + rows], False)
        return outputs

    def summary(self) -> str:
        """A table of the layers, with their output shapes and numbers of parameters."""
        rows = [(label, str(shape), f"{size:,}") for label, shape, size in self._outline()]
        total = f"{sum(p.size for p in self.parameters()):,}"
        rows = [("layer", "output", "parameters"), *rows, ("total", "", total)]
        first, second = (max(len(row[i]) for row in rows) for i in range(2))
        return "\n".join(f"{a:{first}}  {b:{second}}  {c:>10}" for a, b, c in rows)

    # What follows is private to nnframe.

    def _outline(self) -> list[tuple[str, Shape, int]]:
        """Each layer's label, output shape, and number of parameters of its own."""
        return [
            (layer._label, layer.output_shape, sum(p.size for p in layer._params.values()))
            for layer in self._root._walk()
            if not isinstance(layer, Chain)
        ]

    def _check_built(self) -> None:
        if not self.initialized:
            raise NNFrameError("The model is not built yet. Call initialize(CPU(), input_shape).")

    @property
    def _root(self) -> Chain:
        self._check_built()
        return self._chain

    def _build(self, site: Site, input_shape: Shape | int) -> None:
        self.initialized = False
        self.input_grad = None  # d cost / d x, set by `compute_gradients`.
        self._outputs: np.ndarray | None = None  # Of a training fprop that no bprop has used yet.
        self._planned_for: object = None
        self.backend: CPU = site.backend
        self._chain = Chain(self.layers, learning_rule=self.learning_rule)
        self.input_shape: Shape = tuple(int(size) for size in np.atleast_1d(input_shape))
        self._chain._initialize(site, "layers", self.input_shape)
        self.output_shape = self._chain.output_shape
        self._row_values = sum(math.prod(layer.output_shape) for layer in self._chain._walk())
        self._predict_rows = min(PREDICT_VALUES // self._row_values + 1, PREDICT_ROWS)
        self.initialized = True

    def _check_batch_fits(self, rows: int) -> None:
        values = rows * (2 * self._row_values + math.prod(self.input_shape))
        size = values * self.backend._work_dtype.itemsize
        check_fits(size, f"A batch of {rows:,} rows", "Lower batch_size, or use smaller layers.")

    def _step(self, var_list: Iterable[Parameter] | None, input_grad: bool = False) -> Step:
        self._root.learning_rule = self.learning_rule
        parameters = self._root._trainable()
        if var_list is not None:
            frozen = set(self.parameters()) - set(parameters)
            parameters = [p for p in check_parameters(var_list) if p not in frozen]
        return Step(self, parameters, input_grad)

    def _inputs(self, x: ArrayLike) -> np.ndarray:
        x = np.asarray(x)
        if x.shape[1:] != self.input_shape or not x.ndim or x.dtype.kind not in "biuf":
            wanted = ", ".join(map(str, ["rows", *self.input_shape]))
            raise NNFrameError(
                f"The model takes numbers of shape ({wanted}), got {x.dtype} of shape {x.shape}."
            )
        return np.ascontiguousarray(x, None if x.dtype.kind in "iu" else self.backend.dtype)

    def _forward(self, x: ArrayLike, train: bool) -> np.ndarray:
        self._outputs = None
        outputs = self._root.fprop(self._inputs(x), train)
        self._outputs = outputs if train else None
        return outputs

    def _backward(self, step: Step, targets: Any, weights: Any, grad_loss: Any) -> float:
        if (outputs := self._outputs) is None:
            raise NNFrameError("bprop must follow its own fprop(x, train=True). Call that first.")
        if (targets is None) != (self.cost is None):
            raise NNFrameError("Targets go with a cost: give both, or neither.")
        if not len(outputs):
            raise NNFrameError("The batch has no rows, so it has no cost.")
        shares = np.ones(len(outputs)) if weights is None else _row_weights(weights, len(outputs))
        if self.cost is None:
            dloss = (np.ones(outputs.shape).T * shares).T
        else:
            targets = check_targets(self.cost, targets, outputs.shape, step.dtype)
            dloss = shares / shares.sum()
        if grad_loss is not None:
            if np.shape(grad_loss) not in ((), dloss.shape):
                raise NNFrameError(
                    f"grad_loss must be a number or have shape {dloss.shape}, "
                    f"got shape {np.shape(grad_loss)}."
                )
            dloss = dloss * grad_loss
        self._outputs = None
        return step.backward(outputs, targets, np.ascontiguousarray(dloss, step.dtype))


def _row_weights(weights: ArrayLike, rows: int) -> np.ndarray:
    weights = np.asarray(weights, float)
    if weights.shape != (rows,) or weights.min() < 0 or not 0 < weights.sum() < math.inf:
        raise NNFrameError(
            f"weights must be {rows} numbers in [0, inf), not all 0, got {brief(weights.tolist())}."
        )
    return weights
