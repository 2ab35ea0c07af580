"""Llama (Touvron and others, 2023), and the models that share its layout, such as SmolLM2."""

import numpy as np

from nnframe.component import Count, PositiveFloat
from nnframe.layers import Layer, Transformer
from nnframe.pretrained.decoder import Decoder
from nnframe.pretrained.family import ACTIVATIONS, Tensors
from nnframe.pretrained.weights import Weights

# For the start of each of our names in a block, the projections that stand side by side in it.
PROJECTIONS = {
    "attention.": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attention.output_": ["self_attn.o_proj"],
    "up.": ["mlp.gate_proj", "mlp.up_proj"],
    "down.": ["mlp.down_proj"],
}
NORMS = {"attention_norm": "input_layernorm", "feed_forward_norm": "post_attention_layernorm"}


class Llama(Decoder):
    model_type, title, prefix, tied_by_default = "llama", "Llama", "model.", False

    def layers(self) -> list[Layer]:
        self.architectures("LlamaForCausalLM", "LlamaModel")
        self.require(rope_interleaved=False, partial_rotary_factor=1.0, sliding_window=None)
        self.use_bias = self.option("attention_bias", bool, False)
        if self.option("mlp_bias", bool, False) != self.use_bias:
            key, other = "attention_bias", "mlp_bias"
            key, other = (key, other) if self.use_bias else (other, key)
            raise self.unsupported(key, f"together with {other}")
        if self.dropout is None:
            self.require(attention_dropout=0.0)
        transformer = Transformer(
            self.option("num_hidden_layers", Count, 32),
            self.option("num_attention_heads", Count, 32),
            self.option("intermediate_size", Count, 11008),
            causal=True,
            dropout=self.dropout or 0.0,
            norm="rms",
            epsilon=self.option("rms_norm_eps", PositiveFloat, 1e-6),
            activation=self.choice("hidden_act", ACTIVATIONS, "silu"),
            gated=True,
            key_value_heads=self.option("num_key_value_heads", Count | None),
            head_size=self.option("head_dim", Count | None),
            use_bias=self.use_bias,
            rotary_base=self._rotary_base(),
            max_steps=self.option("max_position_embeddings", Count, 2048),
        )
        size, width = (
            self.option("vocab_size", Count, 32000),
            self.option("hidden_size", Count, 4096),
        )
        return self.around(transformer, size, width)

    def _rotary_base(self) -> float:
        """transformers has kept it at the top level, and later within `rope_parameters`."""
        base = self.option("rope_theta", PositiveFloat, 10000.0)
        plain = {"rope_type": "default", "type": "default", "partial_rotary_factor": 1.0}
        if self.config.get("rope_parameters"):
            self.require(rope_scaling=self.config["rope_parameters"])
        for key in "rope_parameters", "rope_scaling":
            options = dict(self.option(key, dict, {}))
            base = options.pop("rope_theta", base)
            if any((name, value) not in plain.items() for name, value in options.items()):
                raise self.unsupported(key, "the default rope_type")
        return base

    def tensors(self, weights: Weights) -> Tensors:
        yield from self.ends(weights, "embed_tokens.weight")
        yield "1.norm.gain", weights["norm.weight"]
        for i in range(self.depth):
            for ours, theirs in NORMS.items():
                yield f"1.blocks.{i}.{ours}.gain", weights[f"layers.{i}.{theirs}.weight"]
            for ours, parts in PROJECTIONS.items():
                matrices = [weights[f"layers.{i}.{part}.weight"] for part in parts]
                yield f"1.blocks.{i}.{ours}weights", np.concatenate(matrices).T
                if self.use_bias:
                    biases = [weights[f"layers.{i}.{part}.bias"] for part in parts]
                    yield f"1.blocks.{i}.{ours}bias", np.concatenate(biases)
