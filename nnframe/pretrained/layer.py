"""The layer that holds a pretrained model."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.component import Count, FolderOrName, Fraction, internal
from nnframe.component.convert import Reader
from nnframe.errors import NNFrameError, brief, warn
from nnframe.layers import Shared
from nnframe.layers.base import OpLayer, copy_of
from nnframe.layers.built import BuiltLayer
from nnframe.layers.calls import Context, Forward
from nnframe.pretrained.source import Blueprint, Source
from nnframe.tokenizer import Subwords


@dataclass
class Pretrained(OpLayer, builtin=True):
    """A published model, as built-in layers with its weights. Only safetensors files are read.

    BERT takes token ids, and gives the last hidden state at each step. GPT-2 and Llama take token
    ids, and give logits at each step. A ResNet from timm takes RGB images of any size, with pixels
    from 0 to 255, and gives the pooled features.

    Attributes:
        model: A name on the Hugging Face hub, or a folder.
        revision: A branch, a tag or a commit on the hub. Once the model is found, it is the commit.
        dropout: Its rate in training. By default, the model's own.
    """

    model: FolderOrName
    revision: str | None = None
    _: KW_ONLY
    dropout: Fraction | None = None

    any_length = True

    def tokenize(self, texts: Iterable[str], steps: int | None = None) -> np.ndarray:
        """Token ids of shape (texts, steps), with padding at the end of each row.

        Longer texts are cut to `steps`. By default it is the longest text's number of tokens, or
        the most that the model takes.
        """
        if isinstance(texts, str | bytes):
            raise NNFrameError("tokenize takes a list of texts. Put the one text in a list.")
        texts, steps = list(texts), Reader().convert(steps, Count | None, ("steps",))
        for i, text in enumerate(texts):
            if not isinstance(text, str):
                raise NNFrameError(f"tokenize takes texts, but row {i} is {brief(text)}. Fill it.")
        tokenizer, limit = self.tokenizer(), self.most_steps()
        if steps and limit and steps > limit:
            raise NNFrameError(f"{self.model} takes at most {limit} steps. Lower steps ({steps}).")
        rows, cut = tokenizer.encode_rows(texts, steps or limit)
        if cut and not steps:
            warn(f"{self.model} takes at most {limit} tokens, so {cut} of the texts were cut.")
        filler = getattr(self.blueprint().layers[0], "padding_id", None)
        if marked := [i for i, row in enumerate(rows) if filler in row]:
            warn(f"Row {marked[0]} spells out the token for padding, which {self.model} skips.")
        fillers = [filler, tokenizer.padding_id, *tokenizer.end_ids, 0]
        shape = len(rows), steps or max([1, *map(len, rows)])
        ids = np.full(shape, next(each for each in fillers if each is not None), np.int64)
        for padded, row in zip(ids, rows, strict=True):
            padded[: len(row)] = row
        return ids

    def build(self, shape: Shape) -> Shape:
        context = self.built_layer.context
        if self.path in context.blueprints:
            self._found = self._settings(), context.blueprints[self.path]
        elif context.budget is not None:  # Opening a file never goes to the network.
            raise NNFrameError("has no blueprint in the file.")
        source = None if context.restores else self._fetch()
        context.blueprints[self.path] = self.blueprint()
        layers = copy_of(self.blueprint().layers)
        self._check_steps(shape)
        if source:
            source.family.check_shape(shape)
        for layer in layers:  # Another layer of the model may have the same name.
            layer.name = layer.name and f"{self.path}.{layer.name}"
            if isinstance(layer, Shared):
                layer.layer = f"{self.path}.{layer.layer}"
        limit, context.draw_limit = context.draw_limit, 0
        try:
            self.inner: BuiltLayer = self.child("layers", layers, shape).built_layer
        finally:
            context.draw_limit = limit
        if source:
            source.fill(self.inner)
        return self.inner.output_shape

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        return context.call(self.inner, x, train)

    @internal
    def blueprint(self) -> Blueprint:
        if vars(self).get("_found", [None])[0] != self._settings():
            self._fetch()
        return self._found[1]

    @internal
    def tokenizer(self) -> Subwords:
        if not (tokenizer := self.blueprint().tokenizer):
            raise NNFrameError(f"{self.model} has no tokenizer.json, so it takes no text.")
        return tokenizer

    @internal
    def most_steps(self) -> int | None:
        limits = (getattr(layer, "max_steps", None) for layer in self.blueprint().layers)
        return next(filter(None, limits), None)

    @internal
    def gives_logits(self) -> bool:
        return any(getattr(layer, "causal", False) for layer in self.blueprint().layers)

    def _check_steps(self, shape: Shape) -> None:
        if not (limit := self.most_steps()):
            return
        if len(shape) != 1:
            raise NNFrameError(f"needs token ids of shape (steps,), got {shape}. Use its tokenize.")
        if shape[0] > limit:
            raise NNFrameError(f"takes at most {limit} steps, got {shape[0]}. Shorten the rows.")

    def _settings(self) -> tuple[Any, ...]:
        return self.model, self.revision, self.dropout

    def _fetch(self) -> Source:
        source = Source(*self._settings())
        self.revision = source.repository.revision
        self._found = self._settings(), source.blueprint
        return source


def pretrained_within(root: BuiltLayer) -> list[Pretrained]:
    return [built.layer for built in root.walk() if isinstance(built.layer, Pretrained)]
