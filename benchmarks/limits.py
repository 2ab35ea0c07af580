"""Contenders that show how fast some work could be on this machine."""

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import Work, cores


def at_peak(multiply_adds: float) -> Work:
    """The time that so many multiply-adds would take at the processor's peak."""
    folder, source = tempfile.TemporaryDirectory(), Path(__file__).with_name("peak.c")
    flags = ["-O3", "-march=native", "-ffp-contract=fast", "-pthread"]
    flags += ["-mno-avx512f"] if os.environ.get("NNFRAME_ISA") == "avx2" else []
    subprocess.run(["cc", *flags, source, "-o", Path(folder.name, "peak")], check=True)

    def work() -> float:
        gflops = float(subprocess.check_output([Path(folder.name, "peak"), str(cores())]))
        return 2e-9 * float(multiply_adds) / gflops

    return work


def from_memory(size: int) -> Work:
    """The time that all cores take to read so many bytes once."""
    parts, pool = np.array_split(np.ones(size // 4, np.int32), cores()), ThreadPoolExecutor(cores())

    def work() -> float:
        start = time.perf_counter()
        list(pool.map(np.max, parts))
        return time.perf_counter() - start

    return work
