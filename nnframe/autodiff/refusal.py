"""The error for code that would lose a gradient, which points at the user's line."""

import linecache
import sys
from collections.abc import Iterable
from types import FrameType

from nnframe.errors import NNFrameError

LIBRARIES = {"nnframe", "numpy", "pandas", "scipy", "sklearn", "torch", *sys.stdlib_module_names}


class TraceError(NNFrameError):
    """Code whose gradient cannot be derived."""

    where = ""

    def within(self, where: str) -> "TraceError":
        """Puts the layer or the cost in front of the message, unless one is there already."""
        if not self.where:
            self.where, self.args = where, (f"{where}: {self}",)
        return self


def refusal(problem: str, remedy: str, stack: Iterable[tuple[FrameType, int]]) -> TraceError:
    """Words the error. `stack` gives frames and their lines, from the innermost outwards."""
    place = called = ""
    for frame, line in stack:
        module, file = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
        package = module.partition(".")[0]
        if package not in LIBRARIES:
            place = f"{file}:{line}: "
            if source := linecache.getline(file, line, frame.f_globals).strip():
                place += f"in `{source}`, "
            break
        if not module.startswith(("nnframe.autodiff", "numpy.lib.mixins")):
            called = f" (within {package}'s {frame.f_code.co_qualname})"
    return TraceError(
        f"{place}{problem}{called}. {remedy} If no gradient should pass here, use "
        "nn.stop_gradient(x). Otherwise, write a bprop by hand."
    )
