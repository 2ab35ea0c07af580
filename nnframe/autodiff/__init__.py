"""Derives the gradient of plain NumPy code, by recording what it does to `Traced` arrays."""

from nnframe.autodiff import elementwise, linalg, reductions, shapes  # noqa: F401 (They add rules.)
from nnframe.autodiff.refusal import TraceError
from nnframe.autodiff.tape import CURRENT_PASS
from nnframe.autodiff.trace import Trace, current_trace, held_constants, out_of_reach, stop_gradient
from nnframe.autodiff.traced import Traced, alias, supported, value_of

__all__ = [
    "CURRENT_PASS",
    "Trace",
    "alias",
    "out_of_reach",
    "TraceError",
    "Traced",
    "current_trace",
    "held_constants",
    "stop_gradient",
    "supported",
    "value_of",
]
