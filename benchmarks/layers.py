"""A training step of the Fashion-MNIST CNN and LSTM, against PyTorch and JAX.

    python benchmarks/layers.py [cnn] [lstm]

The models are those of experiments/fashion_mnist_*.yaml, in float32 with Adam, on a random batch.
"""

import importlib
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from harness import Work, cores, print_table, race
from limits import at_peak

BATCH, STEPS = 128, 10
# For a row: two products with the inputs, and three with anything else.
MULTIPLY_ADDS = {
    "cnn": 2 * 784 * 9 * 32 + 3 * (196 * 9 * 32 * 64 + 3136 * 128 + 128 * 10),
    "lstm": 28 * (2 * 28 + 3 * 128) * 512 + 3 * 128 * 10,
}
EXPERIMENTS = Path(__file__).parents[1] / "experiments"


def batch() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.random((BATCH, 28, 28), np.float32), rng.integers(10, size=BATCH)


def timed(step: Callable[[], float]) -> Work:
    """A step returns its cost, so that none is still running when the clock stops."""

    def work() -> float:
        start = time.perf_counter()
        for _ in range(STEPS):
            step()
        return (time.perf_counter() - start) / STEPS

    return work


def with_nnframe(name: str) -> Work:
    import yaml

    import nnframe as nn

    settings = yaml.safe_load((EXPERIMENTS / f"fashion_mnist_{name}.yaml").read_text())
    model = nn.MLP(settings["model"]["layers"], nn.CrossEntropy(), nn.Adam())
    model.initialize(nn.CPU(threads=cores()), (28, 28), nout=10)
    return timed(partial(model.minimize, *batch()))


def with_torch(name: str, compiled: bool = False) -> Work:
    import torch
    from torch import nn

    class LastStep(nn.LSTM):
        def forward(self, x):
            return super().forward(x)[1][0][0]

    torch.set_num_threads(cores())
    torch.set_flush_denormal(True)
    x, y = map(torch.from_numpy, batch())
    if name == "cnn":
        # Channels last, and ReLU after the pooling: the same function, and the fastest form of it.
        x = x[..., None].permute(0, 3, 1, 2)
        model = nn.Sequential(
            *(nn.Conv2d(1, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(inplace=True)),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(inplace=True)),
            *(nn.Flatten(), nn.Dropout(0.3), nn.Linear(3136, 128), nn.ReLU(inplace=True)),
            *(nn.Dropout(0.3), nn.Linear(128, 10)),
        ).to(memory_format=torch.channels_last)
    else:
        model = nn.Sequential(LastStep(28, 128, batch_first=True), nn.Linear(128, 10))
    rule = torch.optim.Adam(model.parameters(), fused=True)
    model = torch.compile(model) if compiled else model

    def step() -> float:
        rule.zero_grad()
        cost = nn.functional.cross_entropy(model(x), y)
        cost.backward()
        rule.step()
        return cost.item()

    return timed(step)


def with_jax(name: str) -> Work:
    import jax
    import jax.numpy as jnp
    import optax

    def cnn(layers, x, key):
        x = x[..., None]
        for w, b in layers[:2]:
            x = jax.lax.conv_general_dilated(
                x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            rows, height, width, channels = x.shape
            x = (x + b).reshape(rows, height // 2, 2, width // 2, 2, channels).max((2, 4))
            x = jax.nn.relu(x)
        x = x.reshape(len(x), -1)
        for i, (w, b) in enumerate(layers[2:]):
            keep = jax.random.bernoulli(jax.random.fold_in(key, i), 0.7, x.shape)
            x = jnp.where(keep, jax.nn.relu(x) if i else x, 0) / 0.7 @ w + b
        return x

    def lstm(layers, x, key):
        (w, b), (last_w, last_b) = layers

        def cell(state, x):
            h, c = state
            i, f, g, o = jnp.split(jnp.hstack([x, h]) @ w + b, 4, axis=1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        zeros = jnp.zeros((len(x), 128))
        (h, _), _ = jax.lax.scan(cell, (zeros, zeros), x.swapaxes(0, 1))
        return h @ last_w + last_b

    forward, shapes = {
        "cnn": (cnn, [(3, 3, 1, 32), (3, 3, 32, 64), (3136, 128), (128, 10)]),
        "lstm": (lstm, [(28 + 128, 4 * 128), (128, 10)]),
    }[name]
    key, rule, (x, y) = jax.random.key(0), optax.adam(1e-3), map(jnp.asarray, batch())
    draw = jax.nn.initializers.glorot_uniform()
    layers = [(draw(key, shape), jnp.zeros(shape[-1])) for shape in shapes]
    state = layers, rule.init(layers), key

    def cost_of(layers, x, y, key):
        return optax.softmax_cross_entropy_with_integer_labels(forward(layers, x, key), y).mean()

    @partial(jax.jit, donate_argnums=0)
    def advance(state, x, y):
        layers, slots, key = state
        key, now = jax.random.split(key)
        cost, gradients = jax.value_and_grad(cost_of)(layers, x, y, now)
        updates, slots = rule.update(gradients, slots)
        return (optax.apply_updates(layers, updates), slots, key), cost

    def step() -> float:
        nonlocal state
        state, cost = jax.block_until_ready(advance(state, x, y))
        return float(cost)

    return timed(step)


def with_imports_alone(modules: list[str]) -> Work:
    for module in modules:
        importlib.import_module(module)
    return lambda: None


LIBRARIES = {
    "nnframe": (with_nnframe, ["yaml", "nnframe.model"]),
    "PyTorch": (with_torch, ["torch._dynamo"]),  # Its optimizers import that.
    "torch.compile": (partial(with_torch, compiled=True), ["torch._dynamo"]),
    "JAX": (with_jax, ["jax", "optax"]),
}


def main() -> None:
    idle = race({key: partial(with_imports_alone, m) for key, (_, m) in LIBRARIES.items()}, 1)
    rows = []
    for name in sys.argv[1:] or ["cnn", "lstm"]:
        works = {key: partial(set_up, name) for key, (set_up, _) in LIBRARIES.items()}
        scores = race(works | {"limit": partial(at_peak, BATCH * MULTIPLY_ADDS[name])})
        limit = scores.pop("limit").seconds
        for key, (seconds, megabytes) in scores.items():
            times = f"{seconds * 1e3:.1f}", f"{seconds / scores['nnframe'].seconds:.2f}"
            sizes = f"{megabytes:.0f}", f"{megabytes - idle[key].megabytes:.0f}"
            rows.append([name.upper(), key, *times, *sizes])
        ratio = limit / scores["nnframe"].seconds
        rows.append([name.upper(), "limit", f"{limit * 1e3:.1f}", f"{ratio:.2f}", "", ""])
    print_table(["model", "library", "ms per step", "ratio", "peak MB", "less imports"], rows)


if __name__ == "__main__":
    main()
