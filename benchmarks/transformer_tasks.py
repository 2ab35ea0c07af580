"""The models, weights and batches that all contenders of transformers_speed.py share."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

NEW_TOKENS = 64


class Model(NamedTuple):
    depth: int
    heads: int
    key_value_heads: int
    width: int
    hidden: int
    vocabulary: int
    max_steps: int
    family: str  # This is "bert", "gpt" or "llama".
    activation: str
    dropout: float = 0.0

    @property
    def head_size(self) -> int:
        return self.width // self.heads


SMALL_GPT = Model(4, 4, 4, 128, 512, 65, 64, "gpt", "gelu")
MINILM = Model(6, 12, 12, 384, 1536, 30522, 512, "bert", "gelu", dropout=0.1)
DISTILGPT2 = Model(6, 12, 12, 768, 3072, 50257, 1024, "gpt", "gelu_tanh")
SMOLLM2 = Model(30, 9, 3, 576, 1536, 49152, 8192, "llama", "silu")


class Task(NamedTuple):
    title: str
    kind: str  # This is "train", "encode" or "decode".
    model: Model
    rows: int = 1
    padded: bool = False

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        """Token ids, of which 0 is padding, and the labels for training."""
        rng, size = np.random.default_rng(0), self.model.vocabulary
        ids = rng.integers(1, size, (self.rows, 64))
        if self.padded:
            lengths = sentence_lengths()[: self.rows, None]
            ids = (ids * (np.arange(64) < lengths))[:, : lengths.max()]
        if self.model.family == "bert":
            return ids, rng.integers(2, size=self.rows)
        return ids, rng.integers(size, size=ids.shape)


TASKS = {
    "gpt": Task("GPT step, 12 x 64", "train", SMALL_GPT, 12),
    "finetune": Task("MiniLM fine-tuning step, 32 x 64", "train", MINILM, 32),
    "encode": Task("MiniLM inference, 32 x 64", "encode", MINILM, 32),
    "sentences": Task("MiniLM inference, 32 sentences", "encode", MINILM, 32, padded=True),
    "distilgpt2": Task("distilgpt2, a token", "decode", DISTILGPT2),
    "smollm2": Task("SmolLM2-135M, a token", "decode", SMOLLM2),
}


def sentence_lengths() -> np.ndarray:
    """The words and marks in each sentence of the design tour's prose, and two special tokens."""
    text = (Path(__file__).parents[1] / "docs" / "design.md").read_text()
    prose = " ".join(part for part in text.split("\n\n") if part[0].isalpha())
    counts = [len(re.findall(r"\w+|[^\w\s`]", each)) for each in re.split(r"(?<=\.)\s", prose)]
    return np.minimum(np.array(counts) + 2, 64)


def weights(task: Task) -> Iterator[tuple[str, np.ndarray]]:
    """Random ones in nnframe's layout, one at a time so that no contender holds them twice."""
    model, rng = task.model, np.random.default_rng(1)
    width, llama = model.width, model.family == "llama"
    shapes: dict[str, tuple[int, ...]] = {"tokens": (model.vocabulary, width)}
    block = {
        "attention.weights": (width, width + 2 * model.key_value_heads * model.head_size),
        "attention.output_weights": (width, width),
        "up.weights": (width, model.hidden * (2 if llama else 1)),
        "down.weights": (model.hidden, width),
        "attention_norm.gain": (width,),
        "feed_forward_norm.gain": (width,),
    }
    shapes |= {f"blocks.{i}.{name}": block[name] for i in range(model.depth) for name in block}
    shapes["norm.gain"] = (width,)
    if model.family == "bert" and task.kind == "train":
        shapes["head.weights"] = width, 2
    if not llama:
        biases = {re.sub("weights|gain", "bias", name): s[-1:] for name, s in shapes.items()}
        shapes = biases | shapes | {"positions": (model.max_steps, width)}
    for name, shape in shapes.items():
        value = rng.random(shape, np.float32)
        value *= 0.08
        value += 0.96 if name.endswith("gain") else -0.04
        if llama:  # SmolLM2's weights are stored in bfloat16.
            value.view(np.uint32)[...] &= 0xFFFF0000
        yield name, value


def rotary_tables(model: Model) -> tuple[np.ndarray, np.ndarray]:
    speeds = 1e4 ** -(np.arange(0, model.head_size, 2) / model.head_size)
    angles = np.outer(np.arange(NEW_TOKENS), speeds)
    return np.float32(np.cos(angles)), np.float32(np.sin(angles))


def by_block(model: Model, arrays: dict) -> list[dict]:
    prefixes = [f"blocks.{i}." for i in range(model.depth)]
    return [{k.removeprefix(p): v for k, v in arrays.items() if k.startswith(p)} for p in prefixes]
