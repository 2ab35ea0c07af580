"""An Adam step on an embedding table, with 256 ids that change each step.

Usage: python benchmarks/sparse.py
"""

import time
from functools import partial

import numpy as np
from harness import Work, print_table, race

WIDTH, IDS, STEPS = 64, 256, 300


def batches(rows: int) -> np.ndarray:
    return np.random.default_rng().integers(rows, size=(STEPS, IDS))


def timed(step, rows: int) -> Work:
    def work() -> float:
        ids, start = batches(rows), time.perf_counter()
        for batch in ids:
            step(batch)
        return (time.perf_counter() - start) / STEPS

    step(np.arange(rows)[::8])  # Touches every page of the slots, as a long run would have.
    return work


def ours(rows: int) -> Work:
    import nnframe as nn

    model = nn.MLP([nn.Embedding(rows, WIDTH)], learning_rule=nn.Adam())
    model.initialize(nn.CPU(), ())
    return timed(model.minimize, rows)


def pytorch(rows: int) -> Work:
    import torch

    table = torch.nn.Embedding(rows, WIDTH, sparse=True)
    optimizer = torch.optim.SparseAdam(table.parameters())

    def step(ids: np.ndarray) -> None:
        optimizer.zero_grad()
        table(torch.from_numpy(ids)).sum().backward()
        optimizer.step()

    return timed(step, rows)


if __name__ == "__main__":
    sizes = 10_000, 1_000_000
    scores = race({f"{f.__name__} {n}": partial(f, n) for f in (ours, pytorch) for n in sizes})
    us = {name: score.seconds * 1e6 for name, score in scores.items()}
    print_table(
        ["table", "nnframe, µs", "SparseAdam, µs", "speed-up", "over our smallest"],
        [
            [
                f"{n:,} × {WIDTH}",
                f"{mine:.0f}",
                f"{theirs:.0f}",
                f"{theirs / mine:.2f}",
                f"{mine / us[f'ours {sizes[0]}']:.2f}",
            ]
            for n in sizes
            for mine, theirs in [(us[f"ours {n}"], us[f"pytorch {n}"])]
        ],
    )
