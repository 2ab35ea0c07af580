"""The CPU backend: precision, seed, threads, and the choice of kernels."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from nnframe.backends.numpy_ops import NumpyOps
from nnframe.backends.system import available_cores, limit_blas
from nnframe.component import Component, Count, Natural
from nnframe.errors import SettingError, warn
from nnframe.text import count

try:
    from nnframe.backends import native

    BUILT = True
except ImportError:
    BUILT = False


@dataclass
class CPU(Component, builtin=True):
    """Where and in what precision the arithmetic is done. It holds settings only.

    Attributes:
        rng_seed: In Python only; a file has `seed` at its top level. It seeds the weights, the
            splits, the order of the rows and dropout.
        dtype: The precision of weights and activations. With float16, sums, gradients and the
            rules' state are float32.
        batch_size: In Python only, like `rng_seed`: the rows in a training step.
        threads: By default, as many as the CPU affinity, the container's quota and
            OMP_NUM_THREADS allow. The native kernels give the same bits with any number.
        kernels: `auto` takes the native kernels if they were built, and NumPy otherwise.
            float64 always uses NumPy.
        matmul: With `bfloat16`, matrix products round their factors to bfloat16 and sum in
            float32. That needs the native kernels and AVX512-BF16; elsewhere it warns and uses
            float32.
    """

    rng_seed: Natural = 0
    dtype: Literal["float16", "float32", "float64"] = "float32"
    batch_size: Count = 128
    threads: Count | None = None
    kernels: Literal["auto", "native", "numpy"] = "auto"
    matmul: Literal["float32", "bfloat16"] = "float32"

    def __post_init__(self) -> None:
        if self.kernels == "native" and not BUILT:
            raise SettingError(
                "is native, but the native kernels were not built. Install a C compiler and then "
                "nnframe again, or set kernels to auto.",
                ("kernels",),
            )

    @property
    def thread_count(self) -> int:
        return self.threads or available_cores()

    @property
    def kernels_used(self) -> str:
        """Either "native" or "numpy"."""
        native = BUILT and self.kernels != "numpy" and self.dtype != "float64"
        return "native" if native else "numpy"

    def describe(self) -> str:
        """The line with which a run states its kernels."""
        kernels = f"{self.kernels_used} kernels"
        if self.kernels_used == "native":
            kernels += f" ({native.instruction_set()})"
        elif not BUILT:
            kernels += " (the native ones were not built: installing them needs a C compiler)"
        precision = self.dtype + (" with bfloat16 products" if _uses_bfloat16(self) else "")
        return f"{kernels}, {precision}, {count(self.thread_count, 'thread')}"


class Device:
    """What a model computes with: the ops and the precision that its backend asks for."""

    def __init__(self, backend: CPU) -> None:
        self.dtype, self.work_dtype = np.dtype(backend.dtype), work_dtype(backend.dtype)
        self.ops, self.blas_threads = NumpyOps(), backend.thread_count
        if backend.kernels_used == "native":
            self.ops = native.best_ops(backend.thread_count, _uses_bfloat16(backend))
            self.blas_threads = 1  # A second pool of threads would fight ours for the cores.
        if backend.matmul == "bfloat16" and not (_uses_bfloat16(backend) or self.dtype == float):
            warn(
                "matmul: bfloat16 needs the native kernels on a processor with AVX512-BF16. "
                "Using float32."
            )

    def running(self) -> AbstractContextManager[None]:
        """Wraps a stretch of work, and limits BLAS's threads meanwhile."""
        return limit_blas(self.blas_threads)


def _uses_bfloat16(backend: CPU) -> bool:
    wanted = backend.matmul == "bfloat16" and backend.kernels_used == "native"
    return wanted and native.can_run(native.instruction_set(), True)


def work_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype that the ops compute in, for a model of this precision."""
    return np.promote_types(dtype, "float32")


def random_stream(seed: int, purpose: str) -> "np.random.Generator":
    """A generator that depends on the seed and the purpose alone, so no use shifts another."""
    return np.random.default_rng([seed, *purpose.encode()])
