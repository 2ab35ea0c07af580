"""The choice among the default check and the classic ones, and the check of a plain function."""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends import CPU
from nnframe.backends.memory import Shape
from nnframe.component import Component, Count, PositiveFloat, internal
from nnframe.errors import NNFrameError, brief
from nnframe.gradcheck import classic
from nnframe.gradcheck.batches import first_rows
from nnframe.gradcheck.check import check_model
from nnframe.gradcheck.model_copy import isolated
from nnframe.gradcheck.report import Report
from nnframe.gradcheck.targets import INPUT
from nnframe.layers.base import Layer
from nnframe.model import MLP
from nnframe.model.base import Model


@dataclass
class Method(Component, abstract=True):
    """A way to check gradients.

    Attributes:
        method: `default` checks each layer alone. The others are the classic checks of the whole
            model: `sampled` takes some entries of each parameter, `full` takes all, and `layerwise`
            goes from the last layer to the first that fails.
        num_checks: For `sampled`: the entries of each parameter.
        delta: For `sampled` and `full`: the step.
        limit: For `full`: the relative error below which it passes.
        eps: For `layerwise`: the step.
    """

    _: KW_ONLY
    method: Literal["default", "sampled", "full", "layerwise"] = "default"
    num_checks: Count = 10
    delta: PositiveFloat = 1e-5
    limit: PositiveFloat = 1e-6
    eps: PositiveFloat = 1e-4

    @internal
    def check(self, model: Model, x: Any, y: Any, seed: int) -> Report:
        if self.method == "default":
            return check_model(model, x, y, seed=seed)
        with isolated():
            objective = classic.Objective(model, *first_rows(model, x, y), seed % 2**31)
            if self.method == "sampled":
                rng = np.random.default_rng(seed)
                return classic.sampled(objective, rng, self.num_checks, self.delta)
            if self.method == "full":
                return classic.full(objective, self.delta, self.limit)
            return classic.layerwise(objective, np.random.default_rng(seed), self.eps)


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
    with isolated():
        _check_result(cost_function({name: v.copy() for name, v in values.items()}), values)

    class Function(Layer):
        """Gives the cost for each row of an input that it does not read."""

        def build(self, shape: Shape) -> Shape:
            for name, value in values.items():
                self.param(name, value).name = name
            return ()

        def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
            # A traced array refuses `np.array`, so the user's function never gets one.
            values = {p.name: np.array(p.value) for p in self.parameters()}
            cost, self.grads = cost_function(values)
            return np.full(len(x), float(np.sum(cost)))

        def bprop(self, dy: np.ndarray) -> None:
            for parameter in self.parameters():
                parameter.grad = dy.sum() * np.asarray(self.grads[parameter.name], float)

    model = MLP([Function()])
    model.initialize(CPU(dtype="float64"), 1)
    report = chosen.check(model, np.zeros((1, 1), int), None, seed)
    return _reworded(report, model.layers[0].built_layer.label)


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


def _reworded(report: Report, label: str) -> Report:
    """Takes the layer, which the user never saw, out of a report."""
    report.rows = [
        replace(row, where=WHERE, type="") for row in report.rows if row.note != "integers"
    ]
    for i, finding in enumerate(report.findings):
        message = re.split(" This shows on| Draw random| See ", finding.message)[0]
        message = message.replace(label, WHERE).replace("bprop's", "the").replace("fprop", "it")
        wrt = "" if finding.wrt == INPUT and report.method == "default" else finding.wrt
        report.findings[i] = replace(finding, where=WHERE, wrt=wrt, message=message)
    return report
