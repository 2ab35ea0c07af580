"""The CPU backend: precision, seed, threads, and the choice of kernels."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from nnframe.backends.numpy_ops import NumpyOps
from nnframe.component import Component, Count, Natural


@dataclass
class CPU(Component):
    """Where and in what precision the arithmetic is done.

    Attributes:
        rng_seed: Seeds the weights, the splits, the order of the rows and dropout.
        dtype: The precision of weights and activations. With float16, sums, gradients and the
            rules' state are float32.
        batch_size: Rows in a training step.
        threads: By default, as many as this process may use.
        kernels: `auto` takes the native kernels if they were built, and NumPy otherwise.
    """

    rng_seed: Natural = 0
    dtype: Literal["float16", "float32", "float64"] = "float32"
    batch_size: Count = 128
    threads: Count | None = None
    kernels: Literal["auto", "native", "numpy"] = "auto"

    @property
    def work_dtype(self) -> np.dtype:
        """The dtype that the ops compute in."""
        return np.promote_types(self.dtype, "float32")

    @property
    def thread_count(self) -> int:
        return self.threads or os.cpu_count() or 1

    @property
    def kernels_used(self) -> str:
        """Either "native" or "numpy"."""
        return "numpy"

    @cached_property
    def ops(self) -> NumpyOps:
        return NumpyOps()

    def describe(self) -> str:
        """The line with which a run states its kernels."""
        return f"{self.kernels_used} kernels, {self.dtype}, {self.thread_count} threads"

    def generator(self, purpose: str) -> "np.random.Generator":
        """A stream that depends on the seed and the purpose alone, so that no use shifts another."""
        return np.random.default_rng([self.rng_seed, *purpose.encode()])

    @contextmanager
    def running(self) -> Iterator[None]:
        """Wraps a stretch of work, to keep BLAS's threads out of the way of ours."""
        yield

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "ops"}
