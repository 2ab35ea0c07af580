import numpy as np
import pytest

import nnframe as nn
from nnframe import generation
from nnframe.generation import Sampling, continue_ids
from nnframe.tokenizer import Subwords
from tests.pretrained.checkpoints import configure, write_bert, write_gpt2

SENTENCE = "the quick brown fox jumps over a lazy dog\n"
CHANCES = np.array([0.1, 0.4, 0.05, 0.25, 0.2])
STEPS = 12


def sampling(length=1, temperature=0, top_k=None, top_p=None):
    return Sampling(length, temperature, top_k, top_p, seed=0)


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"temperature": 1e-320}, [0, 1, 0, 0, 0]),
        ({"top_k": 2}, [0, 0.4, 0, 0.25, 0]),
        ({"top_k": 9, "top_p": 1}, CHANCES),
        ({"top_p": 0.7}, [0, 0.4, 0, 0.25, 0.2]),
        ({"top_p": 0.01}, [0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.7}, [0, 0.4, 0, 0.25, 0]),
    ],
)
def test_tokens_are_drawn_by_their_chances(options, expected):
    chooser, rng = sampling(**{"temperature": 1} | options), np.random.default_rng(0)
    draws = [chooser.choose(np.log(CHANCES, dtype="f") + 500, rng) for _ in range(2000)]
    shares = np.bincount(draws, minlength=5) / len(draws)
    np.testing.assert_allclose(shares, np.divide(expected, sum(expected)), atol=0.03)
    assert ((shares > 0) == (np.array(expected) > 0)).all()


def random_model(middle, dtype="float32"):
    model = nn.MLP([nn.Embedding(30, 8, initializer=nn.Normal(0, 1)), *middle, nn.Dense(30)])
    model.initialize(nn.CPU(dtype=dtype), STEPS)
    return model


@pytest.mark.parametrize(
    "middle, cached",
    [
        ([nn.Transformer(2, 2, causal=True)], True),
        ([nn.Transformer(1, 2, causal=True, positions="learned", norm_first=False)], True),
        ([nn.Residual([nn.LayerNorm(), nn.Attention(2, causal=True)])], True),
        ([nn.Attention(2, causal=True, name="a"), nn.Shared("a")], False),
        ([nn.LSTM(8, sequence=True), nn.Transformer(1, 2, causal=True)], False),
    ],
)
def test_greedy_tokens_are_those_of_running_the_model_on_the_whole_text(
    middle, cached, monkeypatch
):
    monkeypatch.setattr(generation, "PROMPT_STEPS", 3)
    monkeypatch.delattr(generation, "WindowReader" if cached else "CachedReader")
    model, prompt = random_model(middle), [5, 9, 2, 2, 7]
    ids = [*prompt, *continue_ids([model], prompt, sampling(STEPS + 1 - len(prompt)))]
    likeliest = model.predict([ids[:-1]])[0].argmax(axis=-1)
    assert ids[len(prompt) :] == likeliest[len(prompt) - 1 :].tolist()


@pytest.mark.parametrize(
    "dtype, tolerance", [("float16", 2e-2), ("float32", 1e-5), ("float64", 1e-12)]
)
@pytest.mark.parametrize("positions", ["rotary", "learned"])
def test_the_cache_gives_the_same_logits_while_it_grows(positions, dtype, tolerance):
    model = random_model(
        [nn.Transformer(2, 2, causal=True, positions=positions, max_steps=70)], dtype
    )
    reader, ids = generation.CachedReader(model), np.random.default_rng(0).integers(30, size=70)
    ours = [reader.next_logits(ids[: i + 1].tolist()).copy() for i in range(len(ids))]
    np.testing.assert_allclose(ours, model.predict([ids])[0], atol=tolerance)


def test_a_graph_generates():
    layers = [nn.Embedding(30, 8), nn.Transformer(1, 2, causal=True), nn.Dense(30)]
    graph = nn.Graph({"next": nn.Node("ids", layers)}, {"next": nn.CrossEntropy()})
    graph.initialize(None, {"ids": (STEPS,)})
    ids = [3, *continue_ids([graph], [3], sampling(STEPS))]
    assert ids[1:] == graph.predict({"ids": [ids[:-1]]})["next"][0].argmax(axis=-1).tolist()


def test_past_its_window_a_model_starts_again_from_the_later_half():
    model = random_model([nn.Transformer(1, 2, causal=True, positions="learned")])
    reader, ids = generation.CachedReader(model), [*range(20)]
    for seen in STEPS, STEPS // 2, STEPS // 2 + 1:
        np.testing.assert_allclose(
            reader.next_logits(ids), model.predict([ids[-seen:]])[0, -1], atol=1e-5
        )
        ids.append(len(ids))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    (folder / "book.txt").write_text(SENTENCE * 40)
    layers = [nn.Embedding(28, 32), nn.Transformer(1, 2, causal=True), nn.Dense()]
    model = nn.MLP(layers, learning_rule=nn.Adam(0.01))
    text, backend = nn.Text(folder / "book.txt", 16), nn.CPU(batch_size=8, threads=1)
    nn.Train(text, model, 12, gradient_check=False, backend=backend).run(folder / "run")
    return folder / "run"


def test_a_trained_model_continues_its_text(run, cli):
    options = "--length", 100, "--temperature", 0
    outcome = cli("generate", run, "--prompt", "the quick", *options)
    assert outcome == (0, (SENTENCE * 3)[:109] + "\n", "")
    assert len(cli("generate", run).out) == 200 + 1


def test_the_command_and_the_method_give_one_text_for_a_seed(run, cli):
    predictor, options = nn.load(run), {"temperature": 3, "top_k": 9, "top_p": 0.95}
    flags = "--prompt a --length 30 --temperature 3 --top-k 9 --top-p 0.95 --seed 4"
    text = predictor.generate("a", 30, **options, seed=4)
    assert cli("generate", run, *flags.split()).out == text + "\n"
    assert list(predictor.generate("a", 30, **options, seed=4, stream=True)) == list(text)
    assert predictor.generate("a", 30, **options, seed=5) != text


def test_a_model_of_a_text_is_described_and_exported_for_any_number_of_steps(run, cli):
    runtime = pytest.importorskip("onnxruntime")
    assert "Predicts the next token" in cli("info", run).out
    assert cli("export", run, "model.onnx").status == 0
    predictor, x = nn.load(run), np.arange(10).reshape(2, 5)
    label, probabilities = runtime.InferenceSession("model.onnx").run(None, {"x": x})
    np.testing.assert_array_equal(label, predictor.predict(x))
    np.testing.assert_allclose(probabilities, predictor.predict_proba(x), atol=1e-5)


def test_a_stream_computes_nothing_ahead(run):
    assert next(pieces := nn.load(run).generate("the", 10**15, temperature=0, stream=True)) == "the"
    assert next(pieces) == " "


def test_a_character_of_several_tokens_comes_whole_and_an_end_token_stops(tmp_path, monkeypatch):
    predictor = nn.Predictor.from_pretrained(write_gpt2(tmp_path / "gpt2"))
    ids = predictor.target.tokenizer.encode("é東!<|endoftext|>no").tolist()
    monkeypatch.setattr(generation, "continue_ids", lambda *arguments: iter(ids))
    assert list(predictor.generate("caf", stream=True)) == ["caf", "é", "東", "!"]


def test_bytes_that_stand_for_a_character_are_decoded_from_its_start():
    library = pytest.importorskip("tokenizers")
    model = library.models.BPE({f"<0x{i:02X}>": i for i in range(256)}, [], byte_fallback=True)
    (tokenizer := library.Tokenizer(model)).decoder = library.decoders.ByteFallback()
    prompt, new = list("漢字語".encode()), iter("龍鳳".encode())
    assert list(generation.decode_stream(Subwords(tokenizer.to_str()), prompt, new)) == ["龍", "鳳"]


def test_a_pretrained_model_generates_from_its_folder_and_once_it_is_saved(cli, tmp_path):
    model = nn.MLP([nn.Pretrained(write_gpt2(tmp_path / "gpt2"))])
    model.initialize(None, 3)
    model.save("model.safetensors")
    outcome = cli("generate", "gpt2", "--length", 40)
    assert outcome.status == 0 and outcome == cli("generate", "model.safetensors", "--length", 40)
    configure(tmp_path / "gpt2", n_layer=2)
    assert "no tensor h.1" in cli("generate", "gpt2").err


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--prompt THE", "no id for 'E', 'H', 'T'"),
        ("--length 0", "--length must be in [1, inf)"),
        ("--temperature -1", "--temperature must be in [0, inf)"),
        ("--temperature nan", "--temperature must be in [0, inf)"),
        ("--top-k 0", "--top-k must be in [1, inf)"),
        ("--top-p 1.5", "--top-p must be in (0, 1]"),
        ("--seed -1", "--seed must be in [0, inf)"),
    ],
)
def test_a_bad_option_gets_one_message(run, cli, flags, words):
    status, out, err = cli("generate", run, *flags.split())
    assert (status, out) == (2, "") and words in err and err.count("\n") == 1


def test_only_a_model_of_the_next_token_generates(cli, tmp_path):
    random_model([]).save("plain.safetensors")
    for model in "plain.safetensors", write_bert(tmp_path / "bert"):
        assert "does not predict the next token" in cli("generate", model).err
    for model in "missing.safetensors", "bert/missing":
        assert "no such file" in cli("generate", model).err
