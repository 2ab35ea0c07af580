"""Tiny random models in Hugging Face's format, written without transformers."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

WIDTH, HIDDEN, STEPS = 8, 12, 24
WORDS = "[PAD] [UNK] [CLS] [SEP] the a film plot was is good fine bad dull ##s very .".split()  # noqa: SIM905


def write_tokenizer(folder, words):
    """It is BERT's kind if `words`, and otherwise GPT-2's, with a token for each byte."""
    library = pytest.importorskip("tokenizers")
    if words:
        tokenizer = library.Tokenizer(
            library.models.WordPiece({word: i for i, word in enumerate(WORDS)}, unk_token="[UNK]")
        )
        tokenizer.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = library.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        (folder / "tokenizer_config.json").write_text('{"pad_token": "[PAD]"}')
    else:
        alphabet = sorted(library.pre_tokenizers.ByteLevel.alphabet())
        tokenizer = library.Tokenizer(
            library.models.BPE({c: i for i, c in enumerate(alphabet)}, [])
        )
        tokenizer.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = library.decoders.ByteLevel()
        tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))


def write(folder, config, shapes, words):
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    tensors = {name: rng.normal(0, 0.5, shape).astype("f") for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder, words)
    return folder


def with_biases(shapes, axis):
    weights = {f"{name}.weight": shape for name, shape in shapes.items()}
    return weights | {f"{name}.bias": (shape[axis],) for name, shape in shapes.items()}


def write_bert(folder):
    config = {"model_type": "bert", "vocab_size": len(WORDS), "hidden_size": WIDTH}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": HIDDEN}
    block = {f"attention.self.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")}
    block |= {"attention.output.dense": (WIDTH, WIDTH), "attention.output.LayerNorm": (WIDTH,)}
    block |= {"intermediate.dense": (HIDDEN, WIDTH), "output.dense": (WIDTH, HIDDEN)}
    layers = {f"encoder.layer.0.{name}": shape for name, shape in block.items()}
    layers |= {"encoder.layer.0.output.LayerNorm": (WIDTH,), "embeddings.LayerNorm": (WIDTH,)}
    tables = {"word": len(WORDS), "position": STEPS, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (n, WIDTH) for name, n in tables.items()}
    config["max_position_embeddings"] = STEPS
    return write(folder, config, shapes | with_biases(layers, 0), words=True)


def write_gpt2(folder):
    config = {"model_type": "gpt2", "vocab_size": 257, "n_embd": WIDTH, "n_layer": 1, "n_head": 2}
    config |= {"n_inner": HIDDEN, "n_positions": STEPS}
    layers = {"h.0.attn.c_attn": (WIDTH, 3 * WIDTH), "h.0.attn.c_proj": (WIDTH, WIDTH)}
    layers |= {"h.0.mlp.c_fc": (WIDTH, HIDDEN), "h.0.mlp.c_proj": (HIDDEN, WIDTH)}
    layers |= dict.fromkeys(["h.0.ln_1", "h.0.ln_2", "ln_f"], (WIDTH,))
    shapes = {"wte.weight": (257, WIDTH), "wpe.weight": (STEPS, WIDTH)}
    return write(folder, config, shapes | with_biases(layers, -1), words=False)


def configure(folder, **options):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | options))
