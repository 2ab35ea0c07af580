"""Outputs, tokens and greedy text, against transformers: of tiny models, and of published ones."""

import functools
import os

import numpy as np
import pytest

import nnframe as nn
from nnframe.generation import Sampling, continue_ids

TEXTS = [
    "A short one.",
    "Padding must not change a row, however long the others.",
    "Café 東京",
]
SIZES = {"vocab_size": 50, "hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
SPECIAL = {"bos_token_id": None, "eos_token_id": None}
# Each has a class, options for its config, and options for saving it.
TINY = {
    "bert": ("BertModel", {"intermediate_size": 20}, {}),
    "bert with a head": (
        "BertForMaskedLM",
        {"intermediate_size": 20, "hidden_act": "relu", "layer_norm_eps": 0.1, "pad_token_id": 7},
        {"dtype": "float16"},
    ),
    "gpt2": ("GPT2LMHeadModel", {}, {}),
    "gpt2 untied": (
        "GPT2LMHeadModel",
        {"n_inner": 20, "tie_word_embeddings": False, "layer_norm_epsilon": 0.1},
        {},
    ),
    "llama": ("LlamaForCausalLM", {"intermediate_size": 20}, {}),
    "llama in shards": (
        "LlamaForCausalLM",
        {
            "intermediate_size": 20,
            "num_key_value_heads": 2,
            "head_dim": 10,
            "tie_word_embeddings": True,
            "attention_bias": True,
            "mlp_bias": True,
            "rms_norm_eps": 0.1,
            "rope_parameters": {"rope_type": "default", "rope_theta": 50.0},
        },
        {"dtype": "bfloat16", "max_shard_size": "4kB"},
    ),
}


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers")


def built(name):
    model = nn.MLP([nn.Pretrained(name)])
    model.initialize(None, 4)
    return model


def assert_same_outputs(torch, model, peer, ids, real):
    with torch.no_grad():
        expected = peer(torch.tensor(ids), attention_mask=torch.tensor(real))[0].numpy()[real]
    assert abs(model.predict(ids)[real] - expected).max() < 1e-4 * abs(expected).max()


def greedy(torch, peer, ids, length):
    prompt = torch.tensor([ids])
    mask, options = torch.ones_like(prompt), {"max_new_tokens": length, "do_sample": False}
    return peer.generate(prompt, attention_mask=mask, **options)[0].tolist()


@pytest.mark.parametrize("case", TINY)
def test_a_random_model_of_each_family(case, torch, transformers, tmp_path):
    name, options, saving = TINY[case]
    kind, saving = getattr(transformers, name), dict(saving)
    torch.manual_seed(0)
    peer = kind(kind.config_class(**SIZES, **SPECIAL, **options))
    for parameter in peer.parameters():  # Fresh gains are all 1 and biases 0, which hides a swap.
        torch.nn.init.normal_(parameter, std=0.5)
    peer.to(getattr(torch, saving.pop("dtype", "float32"))).save_pretrained(tmp_path, **saving)
    assert (len(list(tmp_path.glob("*.safetensors"))) > 1) == bool(saving)
    peer, model = kind.from_pretrained(tmp_path, dtype=torch.float32), built(tmp_path)

    real = np.arange(11) < np.array([[11], [1], [6]])
    ids = np.where(real, np.random.default_rng(0).integers(8, 50, real.shape), 0)
    ids[~real] = options.get("pad_token_id", 0)
    assert_same_outputs(torch, model, getattr(peer, "bert", peer), ids, real)
    if "bert" not in case:
        prompt = ids[0].tolist()
        ours = continue_ids([model], prompt, Sampling(20, 0, None, None, 0))
        assert [*prompt, *ours] == greedy(torch, peer, prompt, 20)


@functools.cache
def hub_is_reachable():
    hub = pytest.importorskip("huggingface_hub")
    url = hub.hf_hub_url("distilbert/distilgpt2", "config.json")
    try:
        return not os.environ.get("HF_HUB_OFFLINE") and hub.get_hf_file_metadata(url, timeout=5)
    except Exception:
        return False


def published(name):
    """Its weights are downloaded, or else the test is skipped."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(name, "model.safetensors", local_files_only=not hub_is_reachable())
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {type(error).__name__}")
    return name


def assert_same_on_texts(torch, transformers, model, peer):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.layers[0].model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    expected = tokenizer(TEXTS, padding=True, padding_side="right", return_tensors="np")
    np.testing.assert_array_equal(ids := model.layers[0].tokenize(TEXTS), expected["input_ids"])
    assert_same_outputs(torch, model, peer, ids, expected["attention_mask"] == 1)
    return tokenizer


def test_a_published_encoder(torch, transformers):
    name = published("sentence-transformers/all-MiniLM-L6-v2")
    peer = transformers.AutoModel.from_pretrained(name)
    assert_same_on_texts(torch, transformers, built(name), peer)


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_published_language_model(name, torch, transformers):
    predictor, prompt = nn.Predictor.from_pretrained(published(name)), "The capital of France is"
    peer = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = assert_same_on_texts(torch, transformers, predictor.models[0], peer)
    ids = greedy(torch, peer, tokenizer(prompt)["input_ids"], 12)
    expected = tokenizer.decode(ids, skip_special_tokens=True)
    assert predictor.generate(prompt, 12, temperature=0) == expected
