"""Fashion-MNIST to a test accuracy of 0.88, from the shell: seconds and peak memory.

nnframe runs experiments/fashion_mnist.yaml, with its gradient check, baselines and run directory.
It does so as installed by default, and with the extra `plot`, whose report takes matplotlib's time.
Each peer trains the same network on the same schedule, and only prints its accuracy.
"""

import argparse
import gzip
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import trainers
from harness import print_table

DATA = Path("/usr/share/datasets/fashion-mnist")
EXPERIMENT = Path(__file__).parents[1] / "experiments/fashion_mnist.yaml"
TASK = trainers.TASKS["medium"]._replace(steps=60_000 // 128)
EPOCHS = 3  # The fewest with which every contender gets there.
RATE, WARMUP = 3e-3, 0.05


def read(split: str) -> tuple[np.ndarray, np.ndarray]:
    def array(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((DATA / name).read_bytes()), np.uint8, offset=header)

    x, y = array(f"{split}-images-idx3-ubyte.gz", 16), array(f"{split}-labels-idx1-ubyte.gz", 8)
    return x.reshape(-1, 784).copy(), y.astype(np.int64)


def rates() -> np.ndarray:
    done = np.linspace(0, 1, EPOCHS * TASK.steps, dtype=np.float32)
    decay = (1 + np.cos(math.pi * (done - WARMUP) / (1 - WARMUP))) / 2
    return RATE * np.where(done < WARMUP, done / WARMUP, decay)


def batches() -> np.ndarray:
    rng = np.random.default_rng(0)
    epochs = [rng.permutation(60_000)[: TASK.steps * TASK.batch] for _ in range(EPOCHS)]
    return np.reshape(epochs, (-1, TASK.batch))


def pytorch() -> float:
    import torch

    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    x, y, test_x, test_y = map(torch.from_numpy, (*read("train"), *read("t10k")))
    model = trainers.torch_model(TASK)
    for weights in (p for p in model.parameters() if p.ndim == 2):
        torch.nn.init.kaiming_normal_(weights)
    adam = torch.optim.Adam(model.parameters(), fused=True)
    for rows, rate in zip(torch.from_numpy(batches()), rates().tolist(), strict=True):
        adam.param_groups[0]["lr"] = rate
        adam.zero_grad()
        torch.nn.functional.cross_entropy(model(x.index_select(0, rows) / 255), y[rows]).backward()
        adam.step()
    with torch.no_grad():
        return (model(test_x / 255).argmax(1) == test_y).float().mean().item()


def jax_scan() -> float:
    import jax
    import optax

    (parameters, forward), adam = trainers.jax_model(TASK), optax.scale_by_adam(nesterov=True)
    parameters = [(w * 2**0.5, b) for w, b in parameters]  # He's initializer, as the others have.

    def cost(parameters: Any, x: Any, y: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(
            forward(parameters, x / 255), y
        ).mean()

    @jax.jit
    def train_and_test(parameters: Any, x: Any, y: Any, test_x: Any, test_y: Any, plan: Any) -> Any:
        def step(state: Any, turn: Any) -> Any:
            (parameters, moments), (rows, rate) = state, turn
            steps, moments = adam.update(jax.grad(cost)(parameters, x[rows], y[rows]), moments)
            return (jax.tree.map(lambda p, s: p - rate * s, parameters, steps), moments), None

        (parameters, _), _ = jax.lax.scan(step, (parameters, adam.init(parameters)), plan)
        return (forward(parameters, test_x / 255).argmax(1) == test_y).mean()

    return float(train_and_test(parameters, *read("train"), *read("t10k"), (batches(), rates())))


PEERS = {"PyTorch": pytorch, "JAX": jax_scan}
NO_PLOTS = "import sys; sys.modules['matplotlib'] = None; from nnframe.cli import main; main()"
OURS = {"nnframe": ["-c", NO_PLOTS, "run"], "nnframe with plots": ["-m", "nnframe.run"]}


def from_the_shell(name: str, overrides: list[str]) -> tuple[float, float, float]:
    """Seconds, peak megabytes and test accuracy."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        settings = [f"epochs={EPOCHS}", f"model.learning_rule.learning_rate.rate={RATE}"]
        settings += ["dataset.validation_pct=0", *overrides]
        if name in PEERS:
            command = [sys.executable, __file__, "--peer", name]
        else:
            command = [sys.executable, *OURS[name], EXPERIMENT, "--out", out, "--quiet", *settings]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            printed = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"{name} failed.")
        if name not in PEERS:
            printed = json.loads((out / "result.json").read_text())["metrics"]["test"]["accuracy"]
        return (
            seconds,
            usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6,
            float(printed),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for nnframe, such as backend.matmul=bfloat16")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", choices=PEERS, help="run this one, here")
    args = parser.parse_args()
    if args.peer:
        return print(PEERS[args.peer]())
    # A first round, which does not count, leaves every library's bytecode in its cache.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    names, count = [*OURS, *PEERS], 1 + args.rounds
    rounds = [[from_the_shell(name, args.overrides) for name in names] for _ in range(count)][1:]
    rows = []
    for name, runs in zip(names, zip(*rounds, strict=True), strict=True):
        seconds, megabytes, accuracy = map(statistics.median, zip(*runs, strict=True))
        rows.append([name, f"{seconds:.2f}", f"{megabytes:.0f}", f"{accuracy:.4f}"])
    return print_table(["", "seconds", "peak MB", "test accuracy"], rows)


if __name__ == "__main__":
    main()
