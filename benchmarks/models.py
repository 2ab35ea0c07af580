"""Microseconds per training step of models that are more than a stack of Dense layers.

residual   Dense(128), three blocks (LayerNorm, Dense(256), ReLU, dropout, Dense(128)), LayerNorm
towers     a Graph: two inputs of 32, each through Dense(128), ReLU and Dense(64); then Dense(64)
siamese    the same, with one tower for both inputs
own        32-64-64-4 with a user's Swish in place of the second ReLU, against eager PyTorch alone
"""

import argparse
from functools import partial
from typing import Any

import numpy as np
import trainers
from harness import Work, print_table, race
from limits import at_peak
from trainers import Task

TASKS = {
    "residual": Task((64, 10), 128, 150),
    "towers": Task((64, 10), 128, 500),
    "siamese": Task((64, 10), 128, 500),
    "own": Task((32, 4), 32, 1000),
}
BLOCKS, DROPOUT = 3, 0.1
# For a row: two products in a first layer, and three in each other.
MULTIPLY_ADDS = {
    "residual": 2 * 64 * 128 + 3 * (BLOCKS * 2 * 128 * 256 + 128 * 10),
    "towers": 2 * (2 * 32 * 128 + 3 * 128 * 64) + 3 * (128 * 64 + 64 * 10),
    "own": 2 * 32 * 64 + 3 * (64 * 64 + 64 * 4),
}
MULTIPLY_ADDS["siamese"] = MULTIPLY_ADDS["towers"]


def with_nnframe(name: str, task: Task) -> Work:
    import nnframe as nn

    class Swish(nn.Layer):
        def fprop(self, x, train):
            return x / (1 + np.exp(-x))

    def block() -> Any:
        inner = [nn.LayerNorm(), nn.Dense(256, "relu"), nn.Dropout(DROPOUT), nn.Dense(128)]
        return nn.Residual(inner)

    def tower(name: str) -> Any:
        return nn.Sequential([nn.Dense(128, "relu"), nn.Dense(64)], name=name)

    x, y = task.data()
    if name == "residual":
        layers = [nn.Dense(128), *(block() for _ in range(BLOCKS)), nn.LayerNorm(), nn.Dense()]
        model = nn.MLP(layers, nn.CrossEntropy(), nn.Adam())
    elif name == "own":
        layers = [nn.Dense(64, "relu"), nn.Dense(64), Swish(), nn.Dense()]
        model = nn.MLP(layers, nn.CrossEntropy(), nn.Adam())
    else:
        nodes = {
            "a": nn.Node("left", [tower("first")]),
            "b": nn.Node("right", [nn.Shared("first") if name == "siamese" else tower("second")]),
            "label": nn.Node(["a", "b"], [nn.Concat(), nn.Dense(64, "relu"), nn.Dense()]),
        }
        model = nn.Graph(nodes, {"label": nn.CrossEntropy()}, learning_rule=nn.Adam())
        x, y = {"left": x[:, :32], "right": x[:, 32:]}, {"label": y}
    return trainers.through_train(nn.Arrays(x, y, validation_pct=0), model, task.batch)


def torch_model(name: str, task: Task) -> Any:
    import torch
    from torch import nn

    def two_layers(nin: int, hidden: int, nout: int, *between: Any) -> Any:
        first = nn.Linear(nin, hidden), nn.ReLU(inplace=True)
        return nn.Sequential(*first, *between, nn.Linear(hidden, nout))

    class Swish(nn.Module):
        def forward(self, x):
            return x / (1 + torch.exp(-x))

    class Block(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    class Towers(nn.Sequential):
        def forward(self, x):
            return self[2](torch.cat([self[0](x[:, :32]), self[1](x[:, 32:])], 1))

    if name == "residual":
        blocks = [
            Block(nn.LayerNorm(128), two_layers(128, 256, 128, nn.Dropout(DROPOUT)))
            for _ in range(BLOCKS)
        ]
        return nn.Sequential(nn.Linear(64, 128), *blocks, nn.LayerNorm(128), nn.Linear(128, 10))
    if name == "own":
        return nn.Sequential(two_layers(32, 64, 64), Swish(), nn.Linear(64, 4))
    first, second = two_layers(32, 128, 64), two_layers(32, 128, 64)
    return Towers(first, first if name == "siamese" else second, two_layers(128, 64, 10))


def jax_model(name: str, task: Task) -> tuple[Any, Any]:
    import jax
    import jax.numpy as jnp

    def dense(*sizes: int) -> Any:
        return trainers.jax_model(Task(sizes, 0, 0))[0]

    def norm() -> Any:
        return jnp.ones(128), jnp.zeros(128)

    def normalize(p: Any, x: Any) -> Any:
        return jax.nn.standardize(x) * p[0] + p[1]

    def residual(p: Any, x: Any, seed: Any) -> Any:
        x, keys = mlp(p["first"], x), jax.random.split(jax.random.key(seed), BLOCKS)
        for key, (scales, layers) in zip(keys, p["blocks"], strict=True):
            h = jax.nn.relu(mlp(layers[:1], normalize(scales, x)))
            h = jnp.where(jax.random.bernoulli(key, 1 - DROPOUT, h.shape), h / (1 - DROPOUT), 0)
            x = x + mlp(layers[1:], h)
        return mlp(p["last"], normalize(p["norm"], x))

    def towers(p: Any, x: Any, seed: Any) -> Any:
        return mlp(p[0], jnp.hstack([mlp(p[1], x[:, :32]), mlp(p[-1], x[:, 32:])]))

    mlp = trainers.jax_model(task)[1]
    if name == "residual":
        blocks = [(norm(), dense(128, 256, 128)) for _ in range(BLOCKS)]
        ends = {"first": dense(64, 128), "norm": norm(), "last": dense(128, 10)}
        return ends | {"blocks": blocks}, residual
    own = [dense(32, 128, 64) for _ in range(1 if name == "siamese" else 2)]
    return [dense(128, 64, 10), *own], towers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=TASKS)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    names, rows = ["nnframe", "JAX", "PyTorch", "torch.compile", "limit"], []
    for name in args.models:
        task, make = TASKS[name], partial(torch_model, name)
        peers = {"PyTorch": partial(trainers.pytorch, task, make=make)}
        if name != "own":
            peers["torch.compile"] = partial(trainers.pytorch, task, compiled=True, make=make)
            peers["JAX"] = partial(trainers.jax_scan, task, partial(jax_model, name))
        limit = {"limit": partial(at_peak, task.batch * MULTIPLY_ADDS[name])}
        scores = race({"nnframe": partial(with_nnframe, name, task)} | peers | limit, args.rounds)
        times = [f"{scores[each].seconds * 1e6:,.0f}" if each in scores else "" for each in names]
        speedup = min(scores[peer].seconds for peer in peers) / scores["nnframe"].seconds
        rows.append([f"{name}, batch {task.batch}", *times, f"{speedup:.2f}"])
    print_table(["µs per step", *names, "speed-up"], rows)


if __name__ == "__main__":
    main()
