"""The float32 ops in C. Importing this raises ImportError if the extension was not built."""

import os
from collections.abc import Callable
from typing import Any

from nnframe.backends.native._kernels import Ops, Tape, can_run
from nnframe.backends.numpy_ops import NumpyOps
from nnframe.errors import NNFrameError

INSTRUCTION_SETS = [isa for isa in ("avx512", "avx2", "portable") if can_run(isa)]


def instruction_set() -> str:
    """Returns the widest instruction set that this processor runs, unless NNFRAME_ISA is set."""
    isa = os.environ.get("NNFRAME_ISA", "").strip().lower() or INSTRUCTION_SETS[0]
    if isa not in INSTRUCTION_SETS:
        raise NNFrameError(
            f"NNFRAME_ISA is {isa!r}, but this processor runs {', '.join(INSTRUCTION_SETS)}. "
            "Name one of those, or unset it."
        )
    return isa


class NativeOps(Ops, NumpyOps):
    """Each op is one call into C; those that have no kernel are NumPy's."""

    native = True

    def __init__(self, isa: str, threads: int, bfloat16: bool, /) -> None:
        self.isa, self.threads, self.bfloat16 = isa, threads, bfloat16

    def record(self, work: Callable[[], None]) -> Tape:
        return Tape(work)

    def __reduce__(self) -> tuple[Any, ...]:
        return best_ops, (self.threads, self.bfloat16)


def through_call(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda ops, *args: ops.call(op, ops, *args)


# An op that has no kernel reaches the tape as a Python call, so that a tape misses none.
for name in set(dir(NumpyOps)) - set(dir(Ops)) - set(vars(NativeOps)):
    if not name.startswith("_") and callable(getattr(NumpyOps, name)):
        setattr(NativeOps, name, through_call(getattr(NumpyOps, name)))


def best_ops(threads: int, bfloat16: bool) -> NativeOps:
    """The ops for this processor, which need not be the one on which a model was pickled."""
    isa = instruction_set()
    return NativeOps(isa, threads, bfloat16 and can_run(isa, True))
