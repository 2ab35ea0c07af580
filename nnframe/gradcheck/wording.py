"""How a fault is put to the user."""

import inspect
import math
from pathlib import Path
from typing import NamedTuple

from nnframe.component import is_builtin
from nnframe.gradcheck.report import Finding
from nnframe.gradcheck.subject import INPUT, Subject


class Fault(NamedTuple):
    wrt: str
    sentence: str
    method: str = "bprop"  # The one to look at.
    error: float | None = None

    def finding(self, subject: Subject) -> Finding:
        place = source(type(subject.parts[0]), self.method)
        return Finding(subject.where, self.wrt, f"{subject.label}: {self.sentence}{place}")


def gradient_for(wrt: str) -> str:
    return f"bprop's gradient for {'the input' if wrt == INPUT else wrt}"


def source(cls: type, method: str) -> str:
    """The sentence that leads to a user's method."""
    owner = next(base for base in cls.__mro__ if method in vars(base))
    code = getattr(inspect.unwrap(getattr(cls, method)), "__code__", None)
    if code is None or is_builtin(owner):
        return ""
    path = Path(code.co_filename)
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return f" See {path}:{code.co_firstlineno}."


def factor(ratio: float) -> str:
    """A ratio, with enough digits to tell it from 1."""
    digits = max(3, 2 - math.floor(math.log10(abs(ratio - 1) or 1)))
    return repr(float(f"{ratio:.{digits}g}"))


def share(error: float) -> str:
    return (
        f"{float(f'{100 * error:.2g}'):g}%" if 1e-4 <= error < 100 else f"{error:.0e} of its size"
    )


def roundest(low: float, high: float) -> str:
    """The number with the fewest digits from low to high."""
    if low <= 0 <= high:
        return "0"
    middles = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return f"{next(middle for middle in middles if low <= middle <= high):g}"
