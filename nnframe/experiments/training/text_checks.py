"""What a run on a `Text` refuses, because it would fail or score what cannot be predicted."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.targets import Tokens
from nnframe.errors import SettingError
from nnframe.gradcheck.model_copy import isolated
from nnframe.layers import Embedding
from nnframe.model.base import Model
from nnframe.pretrained.layer import pretrained_within


def check_text_run(train: Any, data: Data) -> None:
    if not isinstance(data.target, Tokens):
        return
    for name in "calibrate", "metrics":
        if getattr(train, name):
            problem = "needs the outputs of all held-out rows at once, and a Text keeps none."
            raise SettingError(f"{problem} Leave it out.", (name,))
    for layer in pretrained_within(train.model.root):
        own = layer.blueprint().tokenizer
        if own and own.definition != getattr(data.target.tokenizer, "definition", None):
            problem = f"must give the ids that {layer.built_layer.label} knows."
            raise SettingError(f"{problem} Set it to {layer.model}.", ("dataset", "tokenizer"))
    for built in (b for b in train.model.root.walk() if isinstance(b.layer, Embedding)):
        if built.layer.size <= data.x.max():
            raise built.problem(f"is too small for the text. Set size to {data.target.width()}.")
        if (padding_id := built.layer.padding_id) is not None and padding_id in data.x:
            problem = f"would hide the token {padding_id}, and a Text has no padding."
            raise built.problem(f"{problem} Remove padding_id.")
    by_step = train.model.root.output_shape[:-1] == data.x.shape[1:]
    if by_step and _looks_ahead(train.model, data.x[:1], data.target.width()):
        raise SettingError(
            "gives outputs that depend on later steps, so it would copy the next token and not "
            "predict it. Set causal on its attention, and use no layer that looks ahead.",
            ("model",),
        )


def _looks_ahead(model: Model, row: np.ndarray, tokens: int) -> bool:
    """Whether the first half of a row's outputs changes with the second half of its ids."""
    half, other = (row.shape[1] + 1) // 2, row.copy()
    other[:, half:] = (other[:, half:] + 1) % tokens
    with isolated(), _without_zero_parameters(model):
        first, again, changed = (model.infer(x)[0][:, :half] for x in (row, row, other))
        # A user's layer may draw random numbers, and sums may round differently.
        noise = 10 * abs(again - first).max() + 10 * np.finfo(first.dtype).eps * abs(first).max()
        return bool(abs(changed - first).max() > noise)


@contextmanager
def _without_zero_parameters(model: Model) -> Iterator[None]:
    """A parameter that starts at zero would hide the path through it until it is trained."""
    zeros = {p: p.master.copy() for p in model.root.parameters if not p.master.any()}
    rng = np.random.default_rng(0)
    try:
        for parameter in zeros:
            parameter.value = rng.normal(0, 0.1, parameter.shape)
        yield
    finally:
        for parameter, value in zeros.items():
            parameter.value = value
