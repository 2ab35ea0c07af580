"""Data-parallel training: one single-threaded rank beside two, and the bytes that a step sends.

Usage: python benchmarks/ranks.py
"""

import statistics
import subprocess
import sys
import time

from harness import print_table

SIZES, BATCH, STEPS, ROUNDS = (784, 1024, 1024, 10), 1024, 12, 5


def one_rank() -> None:
    import nnframe as nn
    from nnframe.experiments.ranks import current_ranks

    times = []

    class Clock(nn.Callback):
        def on_step(self, run) -> None:
            times.append(time.perf_counter())

    model = nn.MLP([*(nn.Dense(n, "relu") for n in SIZES[1:-1]), nn.Dense()])
    data = nn.UniformRandom(BATCH * STEPS, 0, SIZES[0], SIZES[-1])
    options = {"backend": nn.CPU(threads=1), "gradient_check": False, "callbacks": [Clock()]}
    nn.Train(data, model, 1, batch_size=BATCH, **options).run()

    ranks, sums = current_ranks(), []
    for _ in range(5):
        began = time.perf_counter()
        ranks.sum_gradients(model.parameters(), 0)
        sums.append(time.perf_counter() - began)
    if ranks.rank == 0:
        step = (times[-1] - times[1]) / (STEPS - 2)
        print(step, statistics.median(sums), 4 * sum(p.size for p in model.parameters()))


def launch(ranks: int) -> list[float]:
    command = ["mpiexec", "-n", str(ranks), sys.executable, __file__, "rank"]
    return list(map(float, subprocess.check_output(command).split()))


if __name__ == "__main__" and sys.argv[1:]:
    one_rank()
elif __name__ == "__main__":
    rounds = [[launch(1), launch(2)] for _ in range(ROUNDS)]
    one, two = ([statistics.median(r[n][i] for r in rounds) for i in range(3)] for n in range(2))
    print_table(
        ["one rank, ms", "two ranks, ms", "speed-up", "all-reduce, ms", "MB a step"],
        [
            [
                f"{one[0] * 1e3:.1f}",
                f"{two[0] * 1e3:.1f}",
                f"{one[0] / two[0]:.2f}",
                f"{two[1] * 1e3:.1f}",
                f"{two[2] / 1e6:.2f}",
            ]
        ],
    )
