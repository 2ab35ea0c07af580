"""Transformers against PyTorch, torch.compile, JAX and onnxruntime, and attention's memory.

    python benchmarks/transformers_speed.py [NAME ...]

The names are gpt, finetune, encode, sentences, distilgpt2, smollm2 and memory.

The models have the shapes of the published ones and random weights, so nothing is downloaded. Every
contender must give the same numbers as nnframe, or the run stops. A step moves every
weight by AdamW, as the peers' must, though by default nnframe would skip the unused embeddings.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from harness import Work, cores, print_table, race
from limits import at_peak, from_memory
from transformer_peers import with_jax, with_onnxruntime, with_torch
from transformer_tasks import NEW_TOKENS, TASKS, Task, weights

MIN_SECONDS = 0.3  # A turn repeats its work for at least this long.


def built_model(task: Task, threads: int, bfloat16: bool):
    import nnframe as nn

    model, bert, llama = task.model, task.model.family == "bert", task.model.family == "llama"
    blocks = nn.Transformer(
        *(model.depth, model.heads, model.hidden, not bert, model.dropout),
        positions="rotary" if llama else "learned",
        norm_first=not bert,
        norm="rms" if llama else "layer",
        activation=model.activation,
        gated=llama,
        key_value_heads=model.key_value_heads,
        use_bias=not llama,
        max_steps=model.max_steps,
    )
    padding_id = 0 if task.padded else None
    tokens = nn.Embedding(model.vocabulary, model.width, padding_id=padding_id, name="tokens")
    head = [nn.GlobalAveragePool(masked=True) if bert else nn.Shared("tokens", transposed=True)]
    head += [nn.Dense(2)] if bert and task.kind == "train" else []
    net = nn.MLP([tokens, blocks, *head], nn.CrossEntropy(), nn.AdamW(1e-4, lazy=False))
    net.initialize(nn.CPU(threads=threads, matmul="bfloat16" if bfloat16 else "float32"), 64)
    own = {p.name: p for p in net.parameters()}
    for name, value in weights(task):
        path = "0.weights" if name == "tokens" else f"1.{name}".replace("1.head", "3")
        own[f"layers.{path}"].value = value
    return net


def with_nnframe(task: Task, threads: int, bfloat16: bool = False) -> Callable:
    from nnframe.generation import CachedReader
    from nnframe.layers.built import Update
    from nnframe.model.passes import Pass
    from nnframe.model.replay import Replay

    net, (ids, labels) = built_model(task, threads, bfloat16), task.batch()
    run, trainable = Pass(net.root), net.root.trainable()

    # This is the step that Train takes.
    def forward_and_backward(x, targets, dloss):
        cost, dy = run.cost(net.heads(), run.forward(x, True, trainable), targets, dloss)
        run.backward(dy)
        return cost

    tape = Replay(forward_and_backward, run, trainable)
    update = Update(net.root, trainable)
    dloss = np.full(task.rows, 1 / task.rows, np.float32)

    def train_step():
        cost = tape(ids, labels, dloss)
        update.step()
        return cost

    def decode():
        reader, text = CachedReader(net), [int(ids[0, 0])]
        for _ in range(NEW_TOKENS):
            logits = reader.next_logits(text)
            text.append(int(logits.argmax()))
        return logits

    return {"train": train_step, "encode": partial(net.predict, ids), "decode": decode}[task.kind]


def timed(set_up: Callable, task: Task, result: Path) -> Work:
    once = set_up(task, cores())

    def work() -> float | None:
        if not result.exists():  # This is the turn that warms up.
            np.save(result, once())
            return None
        start, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < MIN_SECONDS:
            once()
            count += NEW_TOKENS if task.kind == "decode" else 1
        return seconds / count

    return work


def contenders(task: Task) -> dict[str, Callable]:
    from nnframe import CPU

    found = {"nnframe": with_nnframe, "PyTorch": with_torch}
    found |= {"torch.compile": partial(with_torch, compiled=True), "JAX": with_jax}
    if task.kind != "train":
        found["onnxruntime"] = with_onnxruntime
    if "bfloat16" in CPU(matmul="bfloat16").describe():
        found["nnframe, bfloat16"] = partial(with_nnframe, bfloat16=True)
        found["PyTorch, bfloat16"] = partial(with_torch, bfloat16=True)
    return found


def limit_of(task: Task) -> Work:
    """A token must read every matrix from memory. Other work is held to the peak of arithmetic."""
    model, (ids, _) = task.model, task.batch()
    used = ("weights",) if model.family == "bert" else ("weights", "tokens")
    size = sum(value.size for name, value in weights(task) if name.endswith(used))
    if task.kind == "decode":
        return from_memory(size * (2 if model.family == "llama" else 4))
    lengths = (ids != 0).sum(axis=1)
    attended = (lengths**2).sum() * model.depth * model.width * (2 if model.family == "bert" else 1)
    return at_peak((lengths.sum() * size + attended) * (3 if task.kind == "train" else 1))


def speed_rows(task: Task) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder, f"{name}.npy") for name in contenders(task)}
        works = {name: partial(timed, f, task, files[name]) for name, f in contenders(task).items()}
        works["limit"] = partial(limit_of, task)
        scores = race(works, rounds=7 if task is TASKS["gpt"] else 3)
        ours = np.load(files["nnframe"])
        # Each library draws its own dropout, and in bfloat16 greedy decoding may take another path.
        tolerance = 0.05 if task.kind == "train" and task.model.dropout else 1e-4
        for name in (name for name in files if "bfloat16" not in name):
            if abs(np.load(files[name]) - ours).max() > tolerance * abs(ours).max():
                sys.exit(f"{task.title}: {name} does not give the numbers that nnframe gives.")
    title = task.title + (f", {np.mean(task.batch()[0] == 0):.0%} padding" if task.padded else "")
    base = scores["nnframe"].seconds
    return [
        [title, name, f"{seconds * 1e3:.1f}", f"{seconds / base:.2f}", f"{megabytes:.0f}"]
        for name, (seconds, megabytes) in scores.items()
    ]


def attention_step(steps: int) -> Work:
    import nnframe as nn

    model = nn.MLP([nn.Attention(4, causal=True)])
    model.initialize(nn.CPU(threads=cores()), (steps, 256))
    x = np.random.default_rng(0).standard_normal((1, steps, 256), np.float32)
    return partial(model.compute_gradients, x, grad_loss=x)


def memory_rows() -> list[list[str]]:
    """The process that takes one step shows what the imports and the weights need."""
    scores = race({str(n): partial(attention_step, n) for n in (1, 512, 5120)}, rounds=3)
    floor = scores.pop("1").megabytes
    return [
        [
            steps,
            f"{seconds * 1e3:.1f}",
            f"{megabytes - floor:.1f}",
            f"{16e-6 * int(steps) ** 2:.1f}",
        ]
        for steps, (seconds, megabytes) in scores.items()
    ]


def main() -> None:
    from nnframe import CPU

    names = sys.argv[1:] or [*TASKS, "memory"]
    print(CPU(threads=cores()).describe())
    if "nnframe, bfloat16" not in contenders(TASKS["gpt"]):
        print("This processor has no AVX512-BF16, so there are no rows for bfloat16.")
    rows = [row for name in names if name != "memory" for row in speed_rows(TASKS[name])]
    print_table(["work", "library", "ms", "ratio", "peak MB"], rows)
    if "memory" in names:
        print("\nCausal attention with 4 heads of 64, forward and backward:\n")
        print_table(["steps", "ms", "MB", "MB that all scores would take"], memory_rows())


if __name__ == "__main__":
    main()
