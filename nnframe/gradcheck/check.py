"""The default check of a model."""

import copy
import dataclasses
from typing import Any

import numpy as np

from nnframe.gradcheck.report import Finding, Report, Row
from nnframe.layers.site import Site
from nnframe.model import MLP
from nnframe.model.state import get_weights, set_weights
from nnframe.parameter import SparseRows


def check_model(model: MLP, x: Any, y: Any = None, *, seed: int = 0) -> Report:
    """Checks each gradient of an initialized model on a few rows. The model is left as it was."""
    twin, report, rng = copy.deepcopy(model), Report(), np.random.default_rng(seed)
    backend = dataclasses.replace(model.backend, dtype="float64", kernels="numpy")
    twin._build(Site(backend, model._root._site.nout), model.input_shape)
    set_weights(twin, get_weights(model))

    def run() -> tuple[float, list[Any]]:
        for layer in twin._root._walk():
            layer.rng = backend.generator(layer.path)
        twin.fprop(x, train=True)
        return twin.bprop(y), [copy.deepcopy(p.grad) for p in twin.parameters()]

    owners = [(layer, name) for layer in twin._root._walk() for name in layer._params]
    for (layer, name), grad in zip(owners, run()[1], strict=True):
        if grad is None:
            continue
        p = layer._params[name]
        grad = grad.to_dense(p.shape[0]) if isinstance(grad, SparseRows) else grad
        value, u, costs = p.value.copy(), rng.normal(size=p.shape), []
        for step in 1e-7, -1e-7:
            p.value = value + step * u
            costs.append(run()[0])
        p.value = value
        a, n = float((grad * u).sum()), (costs[0] - costs[1]) / 2e-7
        error = abs(a - n) / (abs(a) + abs(n) + 1e-3)
        verdict: Any = "passed" if error < 1e-3 else "failed"
        report.rows.append(Row(layer.path, type(layer).__name__, name, verdict, error))
        if verdict == "failed":
            message = f"{layer._label}: bprop's gradient for {name} is off by {error:.1e}."
            report.findings.append(Finding(layer.path, name, message))
    return report
