"""Tokens a second of greedy generation at batch 1, with a key-value cache, in float32."""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Work, cores, print_table, race

MODELS = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPT = list(range(20, 36))
# It takes a number of tokens, and yields that many new ids.
Generate = Callable[[int], Iterator[int]]


def nnframe(name: str, length: int, matmul: str = "float32") -> Generate:
    import nnframe as nn
    from nnframe.generation import Sampling, continue_ids

    model = nn.MLP([nn.Pretrained(name)])
    model.initialize(nn.CPU(matmul=matmul), 1)
    return lambda count: continue_ids([model], PROMPT, Sampling(count, 0, None, None, 0))


def peer(name: str) -> tuple[Any, Any]:
    import torch
    import transformers

    warnings.simplefilter("ignore", FutureWarning)
    torch.set_grad_enabled(False)
    torch.set_num_threads(cores())
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return torch, transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def loop(first: Callable[[list[int]], Any], later: Callable[[list[int]], Any], count: int) -> Any:
    """The peers run in this bare loop, which is faster than transformers' own `generate`."""
    ids = PROMPT
    for i in range(count):
        ids = [int((later if i else first)(ids)[0, -1].argmax())]
        yield ids[0]


def pytorch(name: str, length: int, compiled: bool = False) -> Generate:
    from transformers import DynamicCache, StaticCache

    torch, model = peer(name)
    static = StaticCache(model.config, len(PROMPT) + length)
    step = torch.compile(model, dynamic=False, options={"freezing": True}) if compiled else model

    def generate(count: int) -> Iterator[int]:
        static.reset()
        cache, seen = static if compiled else DynamicCache(), 0

        def forward(function: Any, ids: list[int]) -> Any:
            nonlocal seen
            positions, seen = torch.arange(seen, seen + len(ids))[None], seen + len(ids)
            options = {"past_key_values": cache, "position_ids": positions, "logits_to_keep": 1}
            return function(torch.tensor([ids]), **options).logits

        return loop(partial(forward, model), partial(forward, step), count)

    return generate


def onnxruntime(name: str, length: int) -> Generate:
    """It runs a trace of one step, whose keys and values are inputs and outputs."""
    import onnxruntime
    from transformers import DynamicCache

    torch, model = peer(name)

    def flat(result: Any) -> list[Any]:
        layers = result.past_key_values.layers
        return [result.logits, *(each for layer in layers for each in (layer.keys, layer.values))]

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any, positions: Any, *past: Any) -> list[Any]:
            cache = DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
            mask = torch.zeros(1, 1, 1, 1)  # One new token sees all.
            return flat(
                model(ids, position_ids=positions, past_key_values=cache, attention_mask=mask)
            )

    past = flat(model(torch.tensor([PROMPT])))[1:]
    names = ["ids", "positions", *(f"past{i}" for i in range(len(past)))]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path, one = str(Path(folder) / "step.onnx"), torch.tensor([[1]])
        axes = {each: {2: "steps"} for each in names[2:]}
        arguments = one, one.clone(), *past
        torch.onnx.export(
            Step().eval(), arguments, path, input_names=names, dynamic_axes=axes, dynamo=False
        )
        session = onnxruntime.InferenceSession(path, options)
    state: list[np.ndarray] = []

    def first(ids: list[int]) -> np.ndarray:
        logits, *state[:] = (t.numpy() for t in flat(model(torch.tensor([ids]), logits_to_keep=1)))
        return logits

    def later(ids: list[int]) -> np.ndarray:
        feed = np.array([ids]), np.array([[state[0].shape[2]]]), *state
        logits, *state[:] = session.run(None, dict(zip(names, feed, strict=True)))
        return logits

    return partial(loop, first, later)


LIBRARIES = {
    "nnframe": nnframe,
    "nnframe, bfloat16": partial(nnframe, matmul="bfloat16"),
    "transformers": pytorch,
    "torch.compile": partial(pytorch, compiled=True),
    "onnxruntime": onnxruntime,
}


def contender(library: str, name: str, length: int, expected: list[int]) -> Work:
    generate = LIBRARIES[library](name, length)
    if list(generate(len(expected))) != expected and "bfloat16" not in library:
        raise SystemExit(f"{library} gives other tokens than nnframe for {name}.")

    def work() -> float:
        """The seconds of a token, without those of reading the prompt."""
        next(tokens := generate(length))
        start = time.perf_counter()
        count = len(list(tokens))
        return (time.perf_counter() - start) / count

    return work


def main() -> None:
    import nnframe as nn

    names = list(LIBRARIES)
    if "bfloat16" not in nn.CPU(matmul="bfloat16").describe():
        names.remove("nnframe, bfloat16")  # This processor has no such products.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--only", nargs="+", choices=LIBRARIES, default=names)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    table = []
    for name in args.models:
        settings = name, args.length, list(nnframe(name, args.length)(min(args.length, 8)))
        scores = race(
            {each: partial(contender, each, *settings) for each in args.only}, args.rounds
        )
        rates = {each: 1 / score.seconds for each, score in scores.items()}
        speedup = rates["nnframe"] / max(rates[each] for each in rates if "nnframe" not in each)
        table.append([name, *(f"{rate:.1f}" for rate in rates.values()), f"{speedup:.2f}"])
    print_table(["tokens a second", *args.only, "speed-up"], table)


if __name__ == "__main__":
    main()
