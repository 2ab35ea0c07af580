"""Continues a text with a language model, one token after another."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

import nnframe.layers as nn
from nnframe.component import Component, Count, Natural, NonNegativeFloat, Range
from nnframe.errors import NNFrameError
from nnframe.layers.built import BuiltLayer
from nnframe.layers.calls import Forward
from nnframe.layers.nodes import Nodes
from nnframe.layers.packing import History
from nnframe.model.base import Model
from nnframe.model.passes import Pass
from nnframe.pretrained.layer import Pretrained, pretrained_within
from nnframe.tokenizer import Tokenizer

PROMPT_STEPS = 256  # A prompt is read in pieces of this length, so that its memory is bounded.
CHAINS = nn.Sequential, Pretrained
# A step's output depends on that step alone, but for what the layers within them do.
STEPWISE = (
    *(*CHAINS, Nodes, nn.Residual, nn.Parallel, nn.Add, nn.Concat, nn.Multiply, nn.Shared),
    *(nn.Embedding, nn.Dense, nn.Activation, nn.Dropout, nn.LayerNorm, nn.RMSNorm, nn.BatchNorm),
)


@dataclass
class Sampling(Component):
    """The settings of `Predictor.generate`."""

    length: Count
    temperature: NonNegativeFloat
    top_k: Count | None
    top_p: Annotated[float, Range(0, 1, "(]")] | None
    seed: Natural

    def weights(self, logits: np.ndarray) -> np.ndarray:
        """Each token's chance, up to a factor. Tokens that tie are kept or dropped together."""
        with np.errstate(over="ignore"):
            weights = np.exp((logits.astype(float) - logits.max()) / self.temperature)
        if self.top_k and self.top_k < len(logits):
            weights[logits < np.partition(logits, -self.top_k)[-self.top_k]] = 0
        if self.top_p and self.top_p < 1:
            ranked = np.sort(weights[weights > 0])[::-1]
            totals = ranked.cumsum()
            weights[weights < ranked[np.searchsorted(totals, self.top_p * totals[-1])]] = 0
        return weights

    def choose(self, logits: np.ndarray, rng: "np.random.Generator") -> int:
        if not np.isfinite(logits[best := logits.argmax()]):
            raise NNFrameError("The model's logits are not finite. Check how it was trained.")
        if not self.temperature:
            return int(best)
        totals = self.weights(logits).cumsum()
        return int(np.searchsorted(totals, rng.random() * totals[-1], side="right"))


def continue_text(
    models: Sequence[Model], tokenizer: Tokenizer, prompt: str, sampling: Sampling
) -> Iterator[str]:
    """The prompt and then the new text, in pieces. Bad input is refused before the first."""
    if not isinstance(prompt, str):
        raise NNFrameError(f"The prompt must be one text, got a {type(prompt).__name__}.")
    special = bool(pretrained_within(models[0].root))  # A Text gives a model no special tokens.
    ids = tokenizer.encode(prompt, special).tolist() or tokenizer.start_ids()
    if not ids:
        raise NNFrameError("This model has no token that starts a text. Give it a prompt.")
    new = itertools.takewhile(
        lambda token: token not in tokenizer.end_ids,
        continue_ids(models, ids, sampling, tokenizer.size()),
    )
    return itertools.chain([prompt], decode_stream(tokenizer, ids, new))


def continue_ids(
    models: Sequence[Model], ids: Sequence[int], sampling: Sampling, size: int | None = None
) -> Iterator[int]:
    """Yields new ids below `size`: a model may have more outputs than its tokenizer has tokens."""
    ids, rng = list(ids), np.random.default_rng(sampling.seed)
    readers = [CachedReader(m) if _can_cache(m) else WindowReader(m) for m in models]
    for _ in range(sampling.length):
        logits, *others = (reader.next_logits(ids)[:size] for reader in readers)
        if others:
            logits = np.mean([logits, *others], axis=0)
        ids.append(sampling.choose(logits, rng))
        yield ids[-1]


def decode_stream(tokenizer: Tokenizer, prompt: list[int], new: Iterator[int]) -> Iterator[str]:
    """A token's text depends on those before it, and a character may take several tokens."""
    before, waiting = prompt, list[int]()

    def text() -> str:
        return tokenizer.decode(before + waiting)[len(tokenizer.decode(before)) :]

    for token in new:
        waiting.append(token)
        if (piece := text()) and not piece.endswith("\N{REPLACEMENT CHARACTER}"):
            yield piece
            before, waiting = waiting, []
    if waiting:
        yield text()


def _steps(model: Model) -> int:
    """The number of steps that it was built for."""
    shape = model.input_shape
    return (next(iter(shape.values())) if isinstance(shape, dict) else shape)[0]


def _can_cache(model: Model) -> bool:
    def fits(built: BuiltLayer) -> bool:
        if isinstance(built.layer, nn.Attention | nn.Transformer):
            return built.layer.causal and not built.is_shared
        return isinstance(built.layer, STEPWISE)

    return all(fits(built) and not built.handwritten for built in model.root.walk())


class WindowReader:
    """Runs any model on the latest tokens, for each new one."""

    def __init__(self, model: Model) -> None:
        self.model, self.steps = model, _steps(model)

    def next_logits(self, ids: list[int]) -> np.ndarray:
        window, x = ids[-self.steps :], np.zeros((1, self.steps), np.int64)
        x[0, : len(window)] = window  # A model of the next token never looks at those that follow.
        return self.model.infer(x)[0].reshape(self.steps, -1)[len(window) - 1]


class CachedReader:
    """Runs a model on the new tokens alone. Its attention keeps the keys and values of the others.

    It sees as many tokens as `max_steps` allows, or else as many as it was built for. When there
    are more, it starts again from the later half of them.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.run, self.last = model, Pass(model.root, self._hook), model.root
        while isinstance(self.last.layer, CHAINS) and self.last.children:
            self.last = list(self.last.children.values())[-1]
        stacks = [b.layer for b in model.root.walk() if isinstance(b.layer, nn.Transformer)]
        self.window = min(filter(None, (s.step_limit() for s in stacks)), default=_steps(model))
        self._start(0)

    def next_logits(self, ids: list[int]) -> np.ndarray:
        if len(ids) - self.first > self.window:
            self._start(len(ids) - ((self.window + 1) // 2 if self.read else self.window))
        for start in range(self.read, len(ids), PROMPT_STEPS):
            self._read(ids[start : start + PROMPT_STEPS])
        return self.logits

    def _start(self, first: int) -> None:
        self.first = self.read = first  # The cache holds the tokens between these two.
        self.replay_until = 0
        self.recorded: tuple[Any, Any] = None, None  # The last pass's input, and its tape.
        self.cache: dict[BuiltLayer, History] = {}
        self.run.context.cache = self.cache

    def _read(self, ids: list[int]) -> None:
        """One token after another is replayed from a tape, until the cache must grow."""
        x, steps = self.model.checked_inputs(np.array([ids])), len(ids)
        self.read += steps
        if steps == 1 and self.read <= self.replay_until:
            inputs, tape = self.recorded
            inputs[...] = x
            tape.play()
            return

        def forward() -> None:
            self.logits = self.run.forward(x, False)[0, -1]

        tape = self.run.context.ops.record(forward)
        self.recorded, self.replay_until = (x, tape), 0
        if steps == 1 and tape and self.run.context.replayable:
            room = min((history.capacity for history in self.cache.values()), default=self.window)
            self.replay_until = self.first + room

    def _hook(self, built: BuiltLayer, x: Any, call: Callable[[], Forward]) -> Forward:
        """Of a prompt, only the last step's logits are needed."""
        is_product = isinstance(built.layer, nn.Dense) or getattr(built.layer, "transposed", False)
        if built is self.last and is_product:
            return self.run.context.run(built, x[:, -1:], False, None)
        return call()
