"""The choice among the default check and the three classic ones."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from nnframe.component import Component, Count, PositiveFloat
from nnframe.gradcheck import classic
from nnframe.gradcheck.check import check_model, first_rows
from nnframe.gradcheck.report import Report
from nnframe.gradcheck.twin import no_trace
from nnframe.model import MLP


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

    def _check(self, model: MLP, x: Any, y: Any, seed: int) -> Report:
        if self.method == "default":
            return check_model(model, x, y, seed=seed)
        with no_trace():
            objective = classic.Objective(model, *first_rows(model, x, y), seed % 2**31)
            if self.method == "sampled":
                rng = np.random.default_rng(seed)
                return classic.sampled(objective, rng, self.num_checks, self.delta)
            if self.method == "full":
                return classic.full(objective, self.delta, self.limit)
            return classic.layerwise(objective, np.random.default_rng(seed), self.eps)
