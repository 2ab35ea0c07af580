import numpy as np
import pytest

import nnframe as nn
from tests.pretrained.checkpoints import write_bert, write_gpt2

# Each character occurs once, so an id is also a place in the text.
DISTINCT = "".join(map(chr, range(200, 603)))


@pytest.fixture
def book(tmp_path):
    (tmp_path / "book.txt").write_text(DISTINCT, "utf-8")
    return tmp_path / "book.txt"


def model_of(*middle):
    return nn.MLP([nn.Embedding(len(DISTINCT), 8), *middle, nn.Dense()])


def test_targets_are_one_token_later_and_the_end_is_held_out(book):
    (text := nn.Text(book, 4, validation_pct=25, test_pct=20)).load()
    starts = {}
    for split in "train", "validation", "test":
        x, y = np.concatenate(text.inputs[split]), np.concatenate(text.targets[split])
        assert (y == x + 1).all() and (np.diff(x) == 1).all()
        starts[split] = sorted(x[:, 0])
    assert starts == {
        "train": [*range(2, 242, 4)],
        "validation": [*range(242, 322, 4)],
        "test": [*range(322, 402, 4)],
    }


def test_training_cuts_the_text_anew_and_never_reaches_a_held_out_target(book):
    class Witness(nn.Layer):
        def fprop(self, x, train):
            seen.extend(x[:, 0].tolist() if train else [])
            return x

    seen, text = [], nn.Text(book, 4, validation_pct=25, test_pct=20, epoch_rows=100)
    model = nn.MLP([Witness(), *model_of().layers])
    nn.Train(text, model, 9, gradient_check=False).run()
    assert len(seen) == 900 and max(seen) == 238 and len(set(seen)) > 200


def test_the_cost_is_in_nats_for_each_token(book, monkeypatch):
    monkeypatch.setattr("nnframe.experiments.training.scoring.MAX_LOGITS", 5000)
    result = nn.Train(text := nn.Text(book, 4), model_of(nn.GRU(4, sequence=True)), 1).run()
    x, y = np.concatenate(text.inputs["validation"]), np.concatenate(text.targets["validation"])
    chances = np.take_along_axis(result.predictor.predict_proba(x), y[..., None], -1)
    scores = result.metrics["validation"]
    assert scores["cost"] == pytest.approx(-np.log(chances).mean(), rel=1e-5)
    assert scores["log_loss"] == pytest.approx(scores["cost"], rel=1e-5)
    assert scores["accuracy"] == np.mean(result.predictor.predict(x) == y)


def test_a_pretrained_model_is_fine_tuned_with_its_own_tokenizer(book, tmp_path):
    folder = write_gpt2(tmp_path / "gpt2")
    book.write_text("the film was good . " * 40)

    def run(**options):
        model = nn.MLP([nn.Pretrained(folder)], learning_rule=nn.Adam(0.03))
        return nn.Train(nn.Text(book, 8, **options), model, 2, batch_size=8).run()

    first, second = run(tokenizer=folder).history
    assert second["train_cost"] < first["train_cost"]
    for options in {}, {"tokenizer": write_bert(tmp_path / "bert")}:
        with pytest.raises(nn.NNFrameError, match=f"dataset.tokenizer: .* Set it to {folder}"):
            run(**options)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "middle",
    [
        lambda: [nn.Transformer(1, 2)],
        lambda: [nn.Flatten(), nn.Dense(32), nn.Reshape([4, 8])],
    ],
)
def test_a_model_that_sees_the_next_token_is_refused(book, middle, dtype):
    with pytest.raises(nn.NNFrameError, match="depend on later steps"):
        nn.Train(nn.Text(book, 4), model_of(*middle()), backend=nn.CPU(dtype=dtype)).run()


def test_a_head_that_starts_at_zero_does_not_hide_a_look_ahead(book):
    model = model_of(nn.Attention(2), nn.Dense(8, initializer=nn.Constant()))
    with pytest.raises(nn.NNFrameError, match="depend on later steps"):
        nn.Train(nn.Text(book, 4), model).run()
    assert not model.layers[2].weights.value.any()


def test_a_padding_id_that_is_a_token_of_the_text_is_refused(book):
    model = nn.MLP([nn.Embedding(len(DISTINCT), 8, padding_id=9), nn.Dense()])
    with pytest.raises(nn.NNFrameError, match="would hide the token 9"):
        nn.Train(nn.Text(book, 4), model).run()


def test_a_prompt_is_encoded_as_the_text_was(book, tmp_path):
    book.write_text("the film was good . " * 200)
    text = nn.Text(book, 4, tokenizer=write_bert(tmp_path / "bert"))
    model = nn.MLP([nn.Embedding(17, 8), nn.Dense()], learning_rule=nn.Adam(0.1))
    predictor = nn.Train(text, model, 3, batch_size=16).run().predictor
    for prompt, following in ("the", "film"), ("the film", "was"):
        assert predictor.generate(prompt, 1, temperature=0).split()[-1] == following


@pytest.mark.parametrize(
    "options, words",
    [
        ({"model": None}, "model: must be given"),
        ({"model": {"layers": [{"type": "Embedding", "size": 403, "nout": 2}]}}, "the text needs"),
        ({"model": model_of().get_config() | {"cost": "Huber"}}, "Use the cost CrossEntropy"),
        ({"model": nn.MLP([nn.Embedding(9, 2), nn.Dense()])}, "Set size to 403"),
        ({"model": model_of(nn.GRU(2))}, "set sequence"),
        ({"calibrate": True}, "calibrate: needs the outputs"),
    ],
)
def test_what_does_not_suit_a_text_is_refused(book, options, words):
    with pytest.raises(nn.NNFrameError, match=words):
        nn.Train(nn.Text(book, 4), **{"model": model_of()} | options).run()


@pytest.mark.parametrize(
    "content, words",
    [(None, "no such file"), (b"", "not enough for two rows"), (b"ab\xff" * 99, "see byte 2")],
)
def test_a_bad_file_is_refused(content, words, tmp_path):
    if content is not None:
        (tmp_path / "book.txt").write_bytes(content)
    with pytest.raises(nn.NNFrameError, match=words):
        nn.Text(tmp_path / "book.txt").load()
