"""What the families of language models share: an embedding, and logits that may be tied to it."""

from typing import ClassVar

import numpy as np

from nnframe.errors import NNFrameError
from nnframe.layers import Dense, Embedding, Layer, Shared, Transformer
from nnframe.pretrained.family import Family, Tensors
from nnframe.pretrained.weights import Weights

HEAD = "lm_head.weight"


class Decoder(Family):
    """Padding follows the text, where no real step sees it. So no id stands for it."""

    tied_by_default: ClassVar[bool]

    def around(self, transformer: Transformer, size: int, width: int) -> list[Layer]:
        self.require(is_causal=True)
        self.depth = transformer.depth
        self.tied = self.option("tie_word_embeddings", bool, self.tied_by_default)
        head = Shared("embedding", transposed=True) if self.tied else Dense(size, use_bias=False)
        return [Embedding(size, width, name="embedding"), transformer, head]

    def ends(self, weights: Weights, embedding: str) -> Tensors:
        """The tensors of the first layer and the last."""
        if not self.tied:
            yield "0.weights", weights[embedding]
            yield "2.weights", weights[HEAD].T
            return
        table = weights[HEAD if HEAD in weights and embedding not in weights else embedding]
        if HEAD in weights and not np.array_equal(table, weights[HEAD]):
            raise NNFrameError(
                f"{self.name} ties its word embeddings, but its {HEAD} differs from its "
                f"{embedding}. Set tie_word_embeddings to false in its config.json."
            )
        yield "0.weights", table
