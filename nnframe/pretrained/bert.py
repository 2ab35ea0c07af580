"""BERT (Devlin and others, 2019), and the encoders that share its layout: MiniLM, e5."""

import numpy as np

from nnframe.component import Count, Natural, PositiveFloat
from nnframe.layers import Embedding, Layer, Transformer
from nnframe.pretrained.family import ACTIVATIONS, Family, Tensors
from nnframe.pretrained.weights import Weights


class Bert(Family):
    """It gives the last hidden states, so a checkpoint's pooler and heads are left out."""

    model_type, title, prefix = "bert", "BERT", "bert."

    def layers(self) -> list[Layer]:
        self.require(
            position_embedding_type="absolute",
            is_decoder=False,
            add_cross_attention=False,
            is_causal=False,
        )
        padding_id = self.tokenizer.padding_id if self.tokenizer else None
        if padding_id is None:
            padding_id = self.option("pad_token_id", Natural, 0)
        self.depth = self.option("num_hidden_layers", Count, 12)
        size, width = (
            self.option("vocab_size", Count, 30522),
            self.option("hidden_size", Count, 768),
        )
        transformer = Transformer(
            self.depth,
            self.option("num_attention_heads", Count, 12),
            self.option("intermediate_size", Count, 3072),
            dropout=self.one_dropout(hidden_dropout_prob=0.1, attention_probs_dropout_prob=0.1),
            positions="learned",
            norm_first=False,
            epsilon=self.option("layer_norm_eps", PositiveFloat, 1e-12),
            activation=self.choice("hidden_act", ACTIVATIONS, "gelu"),
            max_steps=self.option("max_position_embeddings", Count, 512),
        )
        return [Embedding(size, width, padding_id=padding_id), transformer]

    def tensors(self, weights: Weights) -> Tensors:
        def norm(ours: str, theirs: str) -> Tensors:
            old = f"{theirs}.LayerNorm.gamma" in weights  # The first checkpoints have these names.
            yield f"{ours}.gain", weights[f"{theirs}.LayerNorm.{'gamma' if old else 'weight'}"]
            yield f"{ours}.bias", weights[f"{theirs}.LayerNorm.{'beta' if old else 'bias'}"]

        def dense(ours: str, *theirs: str) -> Tensors:
            yield f"{ours}weights", np.concatenate([weights[f"{n}.weight"] for n in theirs]).T
            yield f"{ours}bias", np.concatenate([weights[f"{n}.bias"] for n in theirs])

        yield "0.weights", weights["embeddings.word_embeddings.weight"]
        # Every token is of the first type, whose vector is therefore a part of each position's.
        first_type = weights["embeddings.token_type_embeddings.weight"][0].astype(float)
        yield "1.positions", weights["embeddings.position_embeddings.weight"] + first_type
        yield from norm("1.norm", "embeddings")
        for i in range(self.depth):
            ours, theirs = f"1.blocks.{i}", f"encoder.layer.{i}"
            projections = [f"{theirs}.attention.self.{name}" for name in ("query", "key", "value")]
            yield from dense(f"{ours}.attention.", *projections)
            yield from dense(f"{ours}.attention.output_", f"{theirs}.attention.output.dense")
            yield from norm(f"{ours}.attention_norm", f"{theirs}.attention.output")
            yield from dense(f"{ours}.up.", f"{theirs}.intermediate.dense")
            yield from dense(f"{ours}.down.", f"{theirs}.output.dense")
            yield from norm(f"{ours}.feed_forward_norm", f"{theirs}.output")
