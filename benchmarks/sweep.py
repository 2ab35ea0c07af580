"""A sweep of 8 small trials from the shell, start-up and report included: one core beside two.

Usage: python benchmarks/sweep.py [NAME ...]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import print_table

ROUNDS = 3
PENGUINS = str(Path(__file__).parents[1] / "datasets/penguins.csv")


def network(epochs: int) -> dict:
    return {
        "dataset": {"type": "UniformRandom", "ntrain": 20000, "ntest": 1000, "nin": 32, "nout": 4}
        | {"validation_pct": 10},
        "model": {"layers": [{"type": "Dense", "nout": 64, "activation": "relu"}] * 2 + ["Dense"]},
        "batch_size": 32,
        "epochs": epochs,
    }


EXPERIMENTS = {
    "penguins": {"dataset": {"type": "Table", "path": PENGUINS, "target": "species"}},
    "50-epochs": network(50),
    "10-epochs": network(10),
}


def seconds(experiment: dict, cores: int) -> float:
    vary = {"batch_size": [experiment.get("batch_size", 256) + more for more in (0, 1)]}
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    with tempfile.TemporaryDirectory() as folder:
        sweep = {"type": "Sweep", "experiment": experiment, "vary": vary, "seeds": 4}
        Path(folder, "sweep.yaml").write_text(json.dumps(sweep))
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "nnframe.run", "sweep.yaml", "--quiet"],
            cwd=folder,
            check=True,
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        return time.perf_counter() - began


def row(name: str) -> list[str]:
    rounds = [[seconds(EXPERIMENTS[name], cores) for cores in (1, 2)] for _ in range(ROUNDS)]
    one, two = map(statistics.median, zip(*rounds, strict=True))
    return [name, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}"]


if __name__ == "__main__":
    header = ["trials", "one core, s", "two cores, s", "speed-up"]
    print_table(header, [row(name) for name in sys.argv[1:] or EXPERIMENTS])
