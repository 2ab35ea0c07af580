"""How long imports take, each in a new interpreter, beside NumPy's.

Usage: python benchmarks/start_up.py
"""

import statistics
import subprocess
import sys

from harness import print_table

IMPORTS = ["import numpy", "import nnframe", "from nnframe import MLP", "from nnframe import Train"]


def seconds(statement: str) -> float:
    timed = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", timed]))


if __name__ == "__main__":
    rounds = [list(map(seconds, IMPORTS)) for _ in range(11)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print_table(
        ["statement", "ms", "over NumPy"],
        [
            [f"`{s}`", f"{t * 1e3:.0f}", f"{t / times[0]:.2f}"]
            for s, t in zip(IMPORTS, times, strict=True)
        ],
    )
