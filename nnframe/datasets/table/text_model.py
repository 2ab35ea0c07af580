"""The frozen pretrained model that embeds a table's texts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nnframe.backends import CPU
from nnframe.component import Component, Count
from nnframe.errors import NNFrameError, SettingError
from nnframe.pretrained.frozen import FrozenModel
from nnframe.pretrained.layer import Pretrained

MAX_TOKENS = 256  # The rest of a longer text is not read.
MAX_CHARACTERS = 16 * MAX_TOKENS
BATCH_TOKENS = 1024
TOKENIZED = 1024  # This many texts are tokenized at a time.


@dataclass
class TextModel(Component, builtin=True):
    """Gives the mean of a text's last hidden states, scaled to a root mean square of 1.

    Attributes:
        size: The length of an embedding.
    """

    frozen: FrozenModel
    size: Count

    @classmethod
    def fetch(cls, name: str, backend: CPU) -> Self:
        layer = Pretrained(name)
        try:
            if layer.gives_logits() or not layer.blueprint().tokenizer:
                raise NNFrameError(
                    f"{name} is no text encoder with a tokenizer.json. Name one, such as "
                    "sentence-transformers/all-MiniLM-L6-v2."
                )
            frozen = FrozenModel.of(layer, (1,), backend)
        except NNFrameError as error:
            problem = getattr(error, "problem", str(error)).removeprefix("Pretrained ")
            raise SettingError(problem, ("text_model",)) from error
        return cls(frozen, frozen.root.output_shape[-1])

    def restore(self, weights: dict[str, np.ndarray]) -> None:
        self.frozen.restore(weights)
        if self.frozen.root.output_shape != (1, self.size):
            raise NNFrameError(f"its text model does not give {self.size} numbers for a token.")

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """The model sees each different text once. An empty text gives zeros."""
        distinct = sorted(set(texts) - {""}, key=lambda text: (len(text), text))
        vectors, run = np.zeros((len(distinct) + 1, self.size), np.float32), self.frozen.runner()
        for start in range(0, len(distinct), TOKENIZED):
            self._fill(distinct[start : start + TOKENIZED], vectors[start:], run)
        places = {text: i for i, text in enumerate(distinct)}
        return vectors[[places.get(text, -1) for text in texts]]

    def _fill(self, texts: list[str], out: np.ndarray, run: Callable[..., np.ndarray]) -> None:
        layer = self.frozen.root.layer
        texts = [text[:MAX_CHARACTERS].encode(errors="replace").decode() for text in texts]
        ids = layer.tokenize(texts, min(layer.most_steps() or MAX_TOKENS, MAX_TOKENS))
        real = ids != getattr(self.frozen.blueprint.layers[0], "padding_id", None)
        lengths = ids.shape[1] - real[:, ::-1].argmax(axis=1)
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            steps = lengths[order[0]]
            rows, order = np.split(order, [BATCH_TOKENS // steps])
            sums = run(ids[rows, :steps]).sum(axis=1, where=real[rows, :steps, None])
            out[rows] = sums / np.sqrt(np.mean(sums**2, axis=1, keepdims=True) + 1e-12)
