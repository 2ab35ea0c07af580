"""`Pretrained` is a layer like any other, and refuses what it would not compute exactly."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import nnframe as nn
from nnframe.export import save_onnx
from nnframe.gradcheck import check_model
from nnframe.testing import assert_gradients
from tests.pretrained.checkpoints import STEPS, WORDS, configure

TEXTS = [
    f"{thing} was {'very ' * very}{word} ."
    for thing in ("the film", "a plot", "the films", "plots")
    for very in range(4)
    for word in ("good", "fine", "bad", "dull")
]
LABELS = np.array(["good" in text or "fine" in text for text in TEXTS])


def built(*layers, steps=5, **backend):
    model = nn.MLP(list(layers))
    model.initialize(nn.CPU(**backend), steps)
    return model


def fine_tuning(encoder, **more):
    layers = [encoder, nn.GlobalAveragePool(masked=True), nn.Dense()]
    model = nn.MLP(layers, learning_rule=nn.Adam(0.03))
    return nn.Train(nn.Arrays(encoder.tokenize(TEXTS), LABELS), model, batch_size=16, **more)


def test_tokenize_adds_the_special_tokens_then_pads_or_cuts(bert):
    encoder, texts = nn.Pretrained(bert), ["the films", "", "a zebra is very good"]

    def words(ids):
        return [" ".join(WORDS[i] for i in row) for row in ids]

    assert words(encoder.tokenize(texts, steps=6)) == [
        "[CLS] the film ##s [SEP] [PAD]",
        "[CLS] [SEP] [PAD] [PAD] [PAD] [PAD]",
        "[CLS] a [UNK] is very [SEP]",
    ]
    assert encoder.tokenize(iter(texts)).shape == (3, 7) and not len(encoder.tokenize([]))
    with pytest.warns(UserWarning, match=f"at most {STEPS} tokens, so 1 of the texts"):
        assert words(encoder.tokenize(["a " * 99, "a"]))[0] == f"[CLS] {'a ' * (STEPS - 2)}[SEP]"


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["a film"], "a list of texts"),
        ([["a", float("nan")]], "row 1 is nan"),
        ([["\ud800"]], "not valid Unicode"),
        ([["a"], STEPS + 1], f"at most {STEPS} steps"),
        ([["a"], 2], "no room"),
        ([["a"], 0], "steps: must be in"),
    ],
)
def test_tokenize_refuses(bert, arguments, words):
    with pytest.raises(nn.NNFrameError, match=words):
        nn.Pretrained(bert).tokenize(*arguments)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_row_does_not_depend_on_its_padding_or_its_neighbours(family, request):
    model = built(layer := nn.Pretrained(request.getfixturevalue(family)))
    alone = model.predict(layer.tokenize(["a plot"]))[0]
    among = model.predict(layer.tokenize(["the film was dull", "a plot"], steps=20))[1]
    np.testing.assert_allclose(among[: len(alone)], alone, atol=1e-6)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_its_gradients_are_right(family, request):
    layer = nn.Pretrained(request.getfixturevalue(family))
    x = layer.tokenize(["a film", "a"])
    assert "passed" in {row.verdict for row in assert_gradients(layer, x.shape[1:], x=x).rows}


@pytest.mark.parametrize("trainable", [True, False])
def test_it_is_fine_tuned_unless_it_is_frozen(bert, trainable):
    train = fine_tuning(nn.Pretrained(bert, trainable=trainable, dropout=0), epochs=15)
    result, table = train.run(), train.model.state_dict()["layers.0.layers.0.weights"]
    published = load_file(bert / "model.safetensors")["embeddings.word_embeddings.weight"]
    assert (table == published).all() != trainable
    assert not trainable or result.metrics["validation"]["accuracy"] == 1


def test_dropout_is_the_configs_unless_it_is_given(bert):
    def drops(**options):
        model, x = built(nn.Pretrained(bert, **options)), np.arange(2, 12).reshape(2, 5)
        return not np.allclose(model.fprop(x, train=True), model.predict(x))

    assert drops() and not drops(dropout=0)
    configure(bert, hidden_dropout_prob=0.0)
    with pytest.raises(nn.NNFrameError, match="different rates of dropout.*the field dropout"):
        drops()
    assert drops(dropout=0.5)


def test_a_saved_model_needs_nothing_else(bert, tmp_path):
    train = fine_tuning(encoder := nn.Pretrained(bert), epochs=1)
    result, ids = train.run(tmp_path / "run"), encoder.tokenize(TEXTS)
    assert "[CLS]" not in (tmp_path / "run/config.yaml").read_text()
    shutil.rmtree(bert)
    opened = nn.load(tmp_path / "run")
    np.testing.assert_array_equal(opened.models[0].layers[0].tokenize(TEXTS), ids)
    np.testing.assert_array_equal(opened.predict_proba(ids), result.predictor.predict_proba(ids))
    assert check_model(opened.models[0], ids, LABELS.astype(int)).passed
    hidden = opened.models[0][:1].predict(ids)
    np.testing.assert_array_equal(hidden, train.model[:1].predict(ids))
    opened.save(tmp_path / "again.safetensors")
    assert (tmp_path / "again.safetensors").read_bytes() == Path(
        tmp_path / "run/model.safetensors"
    ).read_bytes()


def test_a_model_that_is_initialized_again_has_the_published_weights(bert, tmp_path):
    fine_tuning(nn.Pretrained(bert), epochs=1).run(tmp_path / "run")
    (model := nn.load(tmp_path / "run").models[0]).initialize(None, 5, 2)
    x = np.arange(2, 12).reshape(2, 5)
    np.testing.assert_array_equal(model[:1].predict(x), built(nn.Pretrained(bert)).predict(x))


def test_two_in_one_model_keep_their_own_tied_weights(gpt2):
    model = built(nn.Parallel([nn.Pretrained(gpt2), nn.Pretrained(gpt2)]))
    model.layers[0].branches[0].parameters()[0].value *= 0
    first, second = np.split(model.predict(x := np.arange(5)[None]), 2, axis=-1)
    assert not first.any() and (second == built(nn.Pretrained(gpt2)).predict(x)).all()


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_it_is_exported(family, request, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    layer = nn.Pretrained(request.getfixturevalue(family))
    x = layer.tokenize(["the film was dull", "a plot"])
    built(layer, steps=x.shape[1]).save(tmp_path / "model.safetensors")
    save_onnx(predictor := nn.load(tmp_path / "model.safetensors"), tmp_path / "model.onnx")
    (got,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x})
    np.testing.assert_allclose(got, predictor.predict(x), atol=1e-5)


def test_a_folder_in_an_experiment_file_starts_from_that_file(bert, cli):
    Path("deep").mkdir()
    np.savez("deep/rows.npz", x=nn.Pretrained(bert).tokenize(TEXTS), y=LABELS)
    layers = [{"type": "Pretrained", "model": "../bert"}, "GlobalAveragePool", "Dense"]
    experiment = {"dataset": {"type": "Arrays", "x": "rows.npz"}, "model": {"layers": layers}}
    Path("deep/exp.yaml").write_text(json.dumps(experiment))
    assert cli("run", "deep/exp.yaml", "epochs=1", "--out", "run").status == 0
    assert cli("resume", "run", "epochs=2").status == 0
    assert str(bert) in Path("run/config.yaml").read_text()


LLAMA = {"model_type": "llama"}


@pytest.mark.parametrize(
    "options, words",
    [
        ({"model_type": "t5"}, "architecture 't5', which is not supported.*BERT, GPT-2, Llama"),
        ({"architectures": ["GPT2ForSequenceClassification"]}, "GPT2ForSequenceClassification"),
        ({"activation_function": "quick_gelu"}, "activation_function to 'quick_gelu'"),
        ({"scale_attn_weights": False}, "scale_attn_weights"),
        ({"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ({"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ({"model_type": "bert", "position_embedding_type": "relative_key"}, "position_embedding"),
        ({"model_type": "bert", "is_decoder": True}, "is_decoder"),
        (LLAMA | {"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "rope_scaling.*llama3"),
        (LLAMA | {"rope_parameters": {"rope_type": "yarn"}}, "rope_parameters.*yarn"),
        (LLAMA | {"mlp_bias": True}, "mlp_bias.*together with attention_bias"),
        (LLAMA | {"attention_dropout": 0.1}, "attention_dropout"),
        ({"is_causal": False}, "is_causal"),
        ({"model_type": "bert", "is_causal": True}, "is_causal"),
        ({"num_attention_heads": 4}, r"num_attention_heads to 4 .*only 2"),
        (
            LLAMA | {"rope_parameters": {"rope_theta": 5}, "rope_scaling": {"type": "default"}},
            "rope",
        ),
        ({"n_head": "two"}, "bad config.json. n_head: must be a whole number"),
        ({"n_layer": 2}, "no tensor h.1.ln_1.weight"),
        ({"n_inner": 5}, r"shape \(8, 12\) for .*up.weights.*calls for \(8, 5\)"),
        ({"n_positions": 4}, "at most 4 steps, got 5"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(gpt2, options, words):
    configure(gpt2, **options)
    with pytest.raises(nn.NNFrameError, match=words):
        built(nn.Pretrained(gpt2))


def test_the_tokenizer_follows_the_models_other_files(gpt2):
    (gpt2 / "tokenizer_config.json").write_text('{"add_prefix_space": true}')
    configure(gpt2, eos_token_id=65)
    tokenizer = nn.Pretrained(gpt2).tokenizer()
    assert tokenizer.decode(tokenizer.encode("a")) == " a" and 65 in tokenizer.end_ids


def test_a_text_that_spells_out_padding_gets_a_warning(bert):
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(f"{bert}/tokenizer.json")
    tokenizer.add_special_tokens(["[PAD]"])
    tokenizer.save(f"{bert}/tokenizer.json")
    with pytest.warns(UserWarning, match="Row 1 spells out the token for padding"):
        nn.Pretrained(bert).tokenize(["a", "a [PAD] film"])


def change_tensors(folder, change):
    tensors = load_file(path := folder / "model.safetensors")
    save_file(tensors | change(tensors["wte.weight"]), path)


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


def lose_a_shard(folder):
    (folder / "model.safetensors").rename(folder / "a.safetensors")
    index = {"weight_map": {"wte.weight": "a.safetensors", "wpe.weight": "b.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


@pytest.mark.parametrize(
    "damage, words",
    [
        (lambda f: cut(f / "model.safetensors"), "model.safetensors is truncated or damaged"),
        (lambda f: cut(f / "config.json"), "config.json is truncated or damaged"),
        (lambda f: (f / "tokenizer.json").write_text('{"a": 1}'), "tokenizer.json cannot be read"),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: (f / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "only pickled"),
        (lose_a_shard, "has no file 'b.safetensors'"),
        (lambda f: change_tensors(f, lambda w: {"wte.weight": w.astype("i1")}), "as I8"),
        (lambda f: change_tensors(f, lambda w: {"lm_head.weight": -w}), "tie_word_embeddings"),
        (shutil.rmtree, "neither a folder nor a name"),
    ],
)
def test_a_faulty_folder_gets_one_message(gpt2, damage, words):
    damage(gpt2)
    with pytest.raises(nn.NNFrameError, match=words):
        built(nn.Pretrained(gpt2))


def test_a_folder_has_no_revision(gpt2):
    with pytest.raises(nn.NNFrameError, match="Leave revision out"):
        built(nn.Pretrained(gpt2, "main"))
