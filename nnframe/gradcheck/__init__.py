"""The numerical checks of gradients.

`check_model` makes two copies of a model (`twin`), takes each layer alone (`subject`), and examines
it (`examination`): its `contract`, its gradients against `differences` at several `points`, and its
`kernels` against float64. A gradient that fails gets a `diagnosis`.
"""

from nnframe.gradcheck.check import check_model as check_model
from nnframe.gradcheck.function import check_gradients
from nnframe.gradcheck.report import Finding as Finding
from nnframe.gradcheck.report import Report as Report

__all__ = ["check_gradients"]
