"""Every op in plain NumPy: the specification of the native ones, and the float64 path.

An op takes its inputs, then its settings, then the arrays that it fills. Arrays are C-contiguous,
and floating-point ones share a dtype. An output given as None is not wanted, and is not computed.
"""

from collections.abc import Callable
from typing import Any

from nnframe.backends.numpy_ops.attention import AttentionOps
from nnframe.backends.numpy_ops.columns import ColumnOps
from nnframe.backends.numpy_ops.dense import DenseOps
from nnframe.backends.numpy_ops.images import ImageOps
from nnframe.backends.numpy_ops.norms import NormOps
from nnframe.backends.numpy_ops.recurrent import RecurrentOps
from nnframe.backends.numpy_ops.rows import RowOps
from nnframe.backends.numpy_ops.rules import RuleOps
from nnframe.backends.numpy_ops.steps import StepOps


class NumpyOps(
    AttentionOps, ColumnOps, ImageOps, DenseOps, NormOps, RecurrentOps, RowOps, RuleOps, StepOps
):
    native = bfloat16 = False  # The latter says whether products round their factors.

    def call(self, function: Callable[..., Any], /, *args: Any) -> Any:
        """Returns function(*args). A tape that is recording keeps the call, and repeats it."""
        return function(*args)

    def record(self, work: Callable[[], None]) -> Any:
        """Calls `work`. The native ops also return a tape, whose `play()` repeats its ops."""
        work()
