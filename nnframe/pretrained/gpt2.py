"""GPT-2 (Radford and others, 2019)."""

from nnframe.component import Count, PositiveFloat
from nnframe.layers import Layer, Transformer
from nnframe.pretrained.decoder import Decoder
from nnframe.pretrained.family import ACTIVATIONS, Tensors
from nnframe.pretrained.weights import Weights

# A block's names for each `weight` and its `bias`. GPT-2 stores matrices as nnframe does.
BLOCK = {
    "ln_1": ("attention_norm.gain", "attention_norm.bias"),
    "attn.c_attn": ("attention.weights", "attention.bias"),
    "attn.c_proj": ("attention.output_weights", "attention.output_bias"),
    "ln_2": ("feed_forward_norm.gain", "feed_forward_norm.bias"),
    "mlp.c_fc": ("up.weights", "up.bias"),
    "mlp.c_proj": ("down.weights", "down.bias"),
}
# transformers lets each of these names replace GPT-2's own.
ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}


class GPT2(Decoder):
    model_type, title, prefix, tied_by_default = "gpt2", "GPT-2", "transformer.", True

    def layers(self) -> list[Layer]:
        self.architectures("GPT2LMHeadModel", "GPT2Model")
        self.require(
            scale_attn_weights=True,
            scale_attn_by_inverse_layer_idx=False,
            add_cross_attention=False,
        )
        self.require(**{alias: self.config.get(key) for alias, key in ALIASES.items()})
        width = self.option("n_embd", Count, 768)
        transformer = Transformer(
            self.option("n_layer", Count, 12),
            self.option("n_head", Count, 12),
            self.option("n_inner", Count, 4 * width),
            causal=True,
            dropout=self.one_dropout(embd_pdrop=0.1, attn_pdrop=0.1, resid_pdrop=0.1),
            positions="learned",
            epsilon=self.option("layer_norm_epsilon", PositiveFloat, 1e-5),
            activation=self.choice("activation_function", ACTIVATIONS, "gelu_new"),
            max_steps=self.option("n_positions", Count, 1024),
        )
        return self.around(transformer, self.option("vocab_size", Count, 50257), width)

    def tensors(self, weights: Weights) -> Tensors:
        yield from self.ends(weights, "wte.weight")
        yield "1.positions", weights["wpe.weight"]
        yield "1.norm.gain", weights["ln_f.weight"]
        yield "1.norm.bias", weights["ln_f.bias"]
        for i in range(self.depth):
            for theirs, (weight, bias) in BLOCK.items():
                yield f"1.blocks.{i}.{weight}", weights[f"h.{i}.{theirs}.weight"]
                yield f"1.blocks.{i}.{bias}", weights[f"h.{i}.{theirs}.bias"]
