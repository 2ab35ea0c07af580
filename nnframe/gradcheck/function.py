"""The check of a plain function, which is made into a layer for the purpose."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends import CPU
from nnframe.backends.memory import Shape
from nnframe.errors import NNFrameError, brief
from nnframe.gradcheck.methods import Method
from nnframe.gradcheck.report import Report
from nnframe.gradcheck.subject import INPUT
from nnframe.gradcheck.twin import no_trace
from nnframe.layers.base import Layer
from nnframe.model import MLP

CostFunction = Callable[[dict[str, np.ndarray]], tuple[Any, Mapping[str, ArrayLike]]]

WHERE = "cost_function"


def check_gradients(
    cost_function: CostFunction,
    parameters: Mapping[str, ArrayLike],
    method: str = "default",
    *,
    seed: int = 0,
    **options: Any,
) -> Report:
    """Checks the gradients that a function gives against its own values. It needs no model.

    Args:
        cost_function: Takes a dict like `parameters`; returns the cost and a dict of gradients.
        parameters: Arrays by name. The function gets copies in float64.
        method: `default`, `sampled`, `full` or `layerwise`.
        seed: Seeds the entries and the directions that are tried.
        options: Those of `GradientChecker`: `num_checks`, `delta`, `limit` and `eps`.
    """
    chosen = Method(method=method, **options)  # type: ignore[arg-type]
    values = {name: np.array(value, float) for name, value in parameters.items()}
    with no_trace():
        _check_result(cost_function({name: v.copy() for name, v in values.items()}), values)

    class Function(Layer):
        """Gives the cost for each row of an input that it does not read."""

        __module__ = _label = WHERE  # It runs a user's code, so it must not pass for a built-in.

        def build(self, shape: Shape) -> Shape:
            for name, value in values.items():
                self.param(name, value).name = name
            return ()

        def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
            cost, self.grads = cost_function({k: p.value.copy() for k, p in self._params.items()})
            return np.full(len(x), float(np.sum(cost)))

        def bprop(self, dy: np.ndarray) -> None:
            for name, parameter in self._params.items():
                parameter.grad = dy.sum() * np.asarray(self.grads[name], float)

    model = MLP([Function()])
    model.initialize(CPU(dtype="float64"), 1)
    return _reworded(chosen._check(model, np.zeros((1, 1), int), None, seed))


def _check_result(result: Any, values: Mapping[str, np.ndarray]) -> None:
    pair = isinstance(result, tuple | list) and len(result) == 2
    if not (pair and np.size(result[0]) == 1 and isinstance(result[1], Mapping)):
        raise NNFrameError(f"{WHERE} must return (cost, dict of gradients), got {brief(result)}.")
    for name, value in values.items():
        if result[1].get(name) is None:
            raise NNFrameError(f"{WHERE} returned no gradient for {name!r}.")
        if (shape := np.shape(result[1][name])) != value.shape:
            raise NNFrameError(
                f"{WHERE}: the gradient for {name!r} has shape {shape}, but the parameter has "
                f"shape {value.shape}."
            )


def _reworded(report: Report) -> Report:
    """Without the layer that the user never saw."""
    report.rows = [
        replace(row, where=WHERE, type="") for row in report.rows if row.note != "integers"
    ]
    for i, finding in enumerate(report.findings):
        message = re.split(" This shows on| Draw random| See ", finding.message)[0]
        message = message.replace("bprop's", "the").replace("fprop", "it")
        wrt = "" if finding.wrt == INPUT and report.method == "default" else finding.wrt
        report.findings[i] = replace(finding, where=WHERE, wrt=wrt, message=message)
    return report
