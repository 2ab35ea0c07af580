"""Microseconds per training step of the default model for tables, alone and as its ensemble.

The peers get the same network with its members as one batched model. They are spared some of our
work: each number's piece is found beforehand, and all parameters have the same learning rate.
"""

import argparse
import itertools
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import Work, cores, print_table, race
from trainers import Task, per_step, through_train

NUMBERS, PIECES, FEW, MANY = 12, 128, (5, 5, 5), 200  # FEW and MANY count categories' values.
WIDTH = NUMBERS + sum(FEW) + 4 * NUMBERS + 8
TASK = Task((WIDTH, 256, 256, 3), 256, 64)


class Variant(NamedTuple):
    target: str  # "classes" or "values".
    members: int

    @property
    def sizes(self) -> tuple[int, ...]:
        return TASK.sizes if self.target == "classes" else (*TASK.sizes[:-1], 1)


def nnframe(variant: Variant) -> Work:
    from nnframe import Table

    rng, rows = np.random.default_rng(0), TASK.steps * TASK.batch * 5 // 4
    columns = [rng.standard_normal(rows) for _ in range(NUMBERS)]
    columns += [np.char.add("v", rng.integers(0, n, rows).astype(str)) for n in (*FEW, MANY, 3)]
    if variant.target == "values":
        columns[-1] = rng.standard_normal(rows)
    folder, names = tempfile.TemporaryDirectory(), [f"c{i}" for i in range(len(columns))]
    path = Path(folder.name, "table.csv")
    np.savetxt(path, np.column_stack(columns), "%s", ",", header=",".join(names), comments="")
    table = Table(path, target=names[-1], validation_pct=20, test_pct=0)
    work = through_train(table, None, TASK.batch, ensemble=variant.members)
    return lambda: folder and work()  # The folder lasts as long as the work does.


def arrays(variant: Variant) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The encoded rows and their targets; and the parameters, with a first axis of members."""
    rng, rows = np.random.default_rng(0), TASK.steps * TASK.batch
    normal = partial(rng.standard_normal, dtype=np.float32)
    y = rng.integers(0, 3, rows) if variant.target == "classes" else normal(rows)
    pieces = rng.integers(0, PIECES, (rows, NUMBERS)) + PIECES * np.arange(NUMBERS)
    ramps, codes = rng.random((rows, NUMBERS), np.float32), rng.integers(0, MANY, rows)
    shapes = [(NUMBERS, PIECES, 4), (MANY, 8), (1, WIDTH)]
    for nin, nout in itertools.pairwise(variant.sizes):
        shapes += [(nin, nout), (1, nout)]
    data = [normal((rows, NUMBERS + sum(FEW))), pieces, ramps, codes, y]
    return data, [normal((variant.members, *shape)) / 3 for shape in shapes]


def batches(variant: Variant) -> np.ndarray:
    orders = [np.random.permutation(TASK.steps * TASK.batch) for _ in range(variant.members)]
    return np.reshape(orders, (variant.members, TASK.steps, TASK.batch)).swapaxes(0, 1).copy()


def pytorch(variant: Variant, compiled: bool = False) -> Work:
    import torch
    import torch.nn.functional as F

    torch.set_flush_denormal(True)
    torch.set_num_threads(cores())
    data, parameters = ([torch.from_numpy(a) for a in part] for part in arrays(variant))
    rises, vectors, scale, *layers = (p.requires_grad_() for p in parameters)
    adam = torch.optim.AdamW(parameters, 0.01, (0.9, 0.95), weight_decay=0.01, fused=True)
    member = torch.arange(variant.members)[:, None]

    def cost(rows: Any) -> Any:
        plain, pieces, ramps, codes, y = (
            F.embedding(rows, a) if a.ndim > 1 else a[rows] for a in data
        )
        table = torch.cat([rises.cumsum(2), rises], 3).view(-1, 8)
        at = (pieces + member[..., None] * NUMBERS * PIECES).ravel()
        top, rise = table.index_select(0, at).view(*pieces.shape, 8).chunk(2, 3)
        embedded = F.embedding(codes + member * MANY, vectors.view(-1, 8))
        x = torch.cat([plain, (top - ramps[..., None] * rise).flatten(2), embedded], 2) * scale
        for w, b in zip(layers[::2], layers[1::2], strict=True):
            x = torch.baddbmm(b, x, w, alpha=w.shape[1] ** -0.5)
            x = x if b is layers[-1] else F.dropout(F.mish(x), 0.1)
        if variant.target == "values":
            return F.mse_loss(x[..., 0], y)
        return F.cross_entropy(x.flatten(0, 1), y.ravel(), label_smoothing=0.05)

    forward = torch.compile(cost, dynamic=False) if compiled else cost

    def epoch() -> None:
        for rows in torch.from_numpy(batches(variant)):
            adam.zero_grad()
            forward(rows).backward()
            adam.step()

    return per_step(TASK, epoch)


def jax_scan(variant: Variant) -> Work:
    import jax
    import jax.numpy as jnp
    import optax

    data, parameters = jax.device_put(arrays(variant))
    adam = optax.adamw(0.01, 0.9, 0.95, weight_decay=0.01)
    state = parameters, adam.init(parameters), jax.random.key(0, impl="rbg")

    def cost(parameters: Any, batch: Any, keeps: Any) -> Any:
        (rises, vectors, scale, *layers), (plain, pieces, ramps, codes, y) = parameters, batch
        top, rise = rises.cumsum(1).reshape(-1, 4)[pieces], rises.reshape(-1, 4)[pieces]
        curves = (top - ramps[..., None] * rise).reshape(TASK.batch, -1)
        x = jnp.concatenate([plain, curves, vectors[codes]], 1) * scale
        for i, (w, b) in enumerate(zip(layers[::2], layers[1::2], strict=True)):
            x = x @ w * len(w) ** -0.5 + b
            x = jax.nn.mish(x) * keeps[i] / 0.9 if i < len(keeps) else x
        if variant.target == "values":
            return ((x[:, 0] - y) ** 2).mean()
        wanted = optax.smooth_labels(jax.nn.one_hot(y, 3), 0.05)
        return optax.softmax_cross_entropy(x, wanted).mean()

    def scan(state: Any, data: Any, batches: Any) -> Any:
        def step(state: Any, rows: Any) -> Any:
            parameters, moments, (key, own) = *state[:2], jax.random.split(state[2])
            keeps = jax.random.bits(own, (variant.members, 2, TASK.batch, 256), "uint8") > 25
            grads = jax.vmap(jax.grad(cost))(parameters, [a[rows] for a in data], keeps)
            updates, moments = adam.update(grads, moments, parameters)
            return (optax.apply_updates(parameters, updates), moments, key), None

        return jax.lax.scan(step, state, batches)[0]

    compiled = jax.jit(scan, donate_argnums=0)

    def epoch() -> None:
        nonlocal state
        state = jax.block_until_ready(compiled(state, data, batches(variant)))

    return per_step(TASK, epoch)


CONTENDERS = {
    "nnframe": nnframe,
    "JAX": jax_scan,
    "PyTorch": pytorch,
    "torch.compile": partial(pytorch, compiled=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["classes", "values"])
    parser.add_argument("--members", nargs="+", type=int, default=[1, 5])
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--rounds", type=int, default=7)
    args, rows = parser.parse_args(), []
    for variant in itertools.starmap(Variant, itertools.product(args.targets, args.members)):
        scores = race({name: partial(CONTENDERS[name], variant) for name in args.only}, args.rounds)
        us = {name: score.seconds * 1e6 for name, score in scores.items()}
        speedup = min(us[name] for name in us if name != "nnframe") / us["nnframe"]
        rows.append([*variant, *(f"{t:,.0f}" for t in us.values()), f"{speedup:.2f}"])
    print_table(["µs per step", "members", *args.only, "speed-up"], rows)


if __name__ == "__main__":
    main()
