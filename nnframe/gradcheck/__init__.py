"""The numerical checks of gradients.

`check_model` copies a model twice (`model_copy`), and takes each layer alone (`targets`). A
`target_check` looks for `faults` in its contract, compares its gradients with `differences` at
several `points` and their `variations`, and its `kernels` with float64. A gradient that fails gets
a `diagnosis`, and a layer that is odd at `inference` a warning.
"""

from nnframe.gradcheck.check import check_model as check_model
from nnframe.gradcheck.methods import check_gradients
from nnframe.gradcheck.report import Finding as Finding
from nnframe.gradcheck.report import Report as Report

__all__ = ["check_gradients"]
