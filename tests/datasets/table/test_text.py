import math
import shutil
from collections import Counter

import numpy as np
import pytest

import nnframe as nn
from nnframe.datasets.table import columns, ngrams
from nnframe.datasets.table.text_model import TextModel
from tests.pretrained.checkpoints import write_bert, write_gpt2

pytestmark = pytest.mark.filterwarnings("ignore:.*repeat a training row", "ignore:.*cells unlike")

ROWS = 200
ENGLISH = "the a film plot was is very".split()  # noqa: SIM905
NAMES = "Ann Bo Cyril Dana Eve Fox Gray Hill Ito Jones Khan Lee".split()  # noqa: SIM905
CHINESE = list("这家酒店的房间服务位置早餐很也都")


def cells(words, count, joint=" ", seed=0):
    return [joint.join(row) for row in np.random.default_rng(seed).choice(words, (ROWS, count))]


def reviews(words=ENGLISH, verdicts=("bad", "good"), joint=" ", seed=0):
    y = np.random.default_rng(seed).integers(2, size=ROWS)
    pairs = zip(cells(words, 9, joint, seed), y, strict=True)
    return {"review": [f"{text}{joint}{verdicts[k]}" for text, k in pairs], "y": y}


def fit(table, **settings):
    return nn.Train(table, **{"ensemble": 2, "gradient_check": False} | settings).run()


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("review", cells(ENGLISH, 8), "text"),
        ("query", cells([name.lower() for name in NAMES], 3), "text"),
        ("headline", cells(NAMES, 7), "text"),
        ("评论", cells(CHINESE, 12, ""), "text"),
        ("thai", cells(["อาหาร", "อร่อย", "มาก", "ร้าน", "บริการ"], 6, ""), "text"),
        ("russian", cells(["очень", "хороший", "фильм", "но", "длинный"], 6), "text"),
        ("mostly empty", cells(ENGLISH, 8)[:20] + ["", "NA"] * 90, "text"),
        ("passenger", [f"Mr. {name}" for name in cells(NAMES, 3)], "id"),
        ("full_name", cells(NAMES, 5), "ignored"),
        ("姓名", cells(CHINESE, 3, ""), "id"),
        ("place", [f"{i} {street} Road" for i, street in enumerate(cells(NAMES, 2))], "id"),
        ("ticket", cells(["AB1", "7X", "9", "C-3", "q8"], 6), "ignored"),
        ("token", cells(list("abcdef0123"), 32, ""), "id"),
        ("link", [f"https://example.org/{path}" for path in cells(ENGLISH, 6, "/")], "id"),
        ("answer", cells(ENGLISH, 8)[:10] * 20, "category"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_prose_is_text_and_names_ids_and_codes_are_not(name, values, kind, kinds):
    assert kinds({name: values}, infer_text=True)[name] == kind


def test_a_model_of_your_own_gets_text_only_if_asked(kinds):
    table = {"review": cells(ENGLISH, 8), "who": cells(NAMES, 2)}
    found = kinds(table, columns={"who": "text"})
    assert (found["review"], found["who"]) == ("ignored", "text")


def test_more_different_texts_than_ids_may_have_are_still_text(kinds, monkeypatch):
    monkeypatch.setattr(columns, "MAX_TEXTS", 50)
    found = kinds({"review": cells(ENGLISH, 8), "who": cells(NAMES, 3)}, infer_text=True)
    assert (found["review"], found["who"]) == ("text", "id")


def test_a_target_cannot_be_text(load):
    with pytest.raises(nn.NNFrameError, match="columns: names 'y', which is already the target"):
        load(reviews(), columns={"y": "text"})


def family(text, which):
    hashes, _, counts = ngrams.count_ngrams([text])
    return {h: n for h, n in zip(hashes, counts, strict=True) if h % ngrams.FAMILIES == which}


def test_ngrams_are_counted_as_python_counts_them():
    text = "to be, or not to be"
    padded, words = f" {text} ", ["to", "be", ",", "or", "not", "to", "be"]
    for which, items in (ngrams.CHARACTERS, padded), (ngrams.WORDS, tuple(words)):
        sizes = range(1, ngrams.LONGEST[which] + 1)
        runs = Counter(items[i : i + n] for n in sizes for i in range(len(items) - n + 1))
        assert sorted(family(text, which).values()) == sorted(runs.values())


def test_hashes_follow_the_formula_that_model_files_rely_on():
    prime = 2**31 - 1
    word = (ord("h") * 950_706_376 + ord("i") * 950_706_376**2) % prime
    assert family("hi", ngrams.WORDS) == {4 * ((1_103_515_245 + word) % prime) + 1: 1}
    assert 4 * (1_103_515_245 + ord("h")) in family("hi", ngrams.CHARACTERS)


def test_case_width_and_spacing_change_only_the_shapes():
    for which in ngrams.CHARACTERS, ngrams.WORDS:
        assert family("Ｃafé \t STRASSE", which) == family("cafe\u0301 straße", which)
    assert family("Call 0800", ngrams.SHAPES) == family("Text 1234", ngrams.SHAPES)
    assert family("Call 0800", ngrams.SHAPES) != family("call 0800", ngrams.SHAPES)


def test_weights_are_the_tf_idf_of_the_training_rows(load, encode):
    table = {"note": ["red", "red", "blue", "blue", "blue", "once"], "y": [0, 1] * 3}
    data = load(table, columns={"note": "text"}, embed=True)
    (feature,) = data.encoder.features
    x = encode(data, {"note": ["red red once"]})[0][0, : feature.entries]
    weights = {feature.hashes[int(entry) // 128]: entry % 128 for entry in x if entry}
    ((red, _),), ((once, _),) = (family(word, ngrams.WORDS).items() for word in ("red", "once"))
    assert weights[red] == round(round(7 * (1 + math.log(7 / 3))) * (1 + math.log(2)))
    assert once not in weights


def test_a_text_is_encoded_alike_whatever_its_neighbours_and_file(load, encode, monkeypatch):
    data = load(table := reviews(), infer_text=True, embed=True)
    monkeypatch.setattr(ngrams, "BLOCK_CHARACTERS", 100)
    file = "review\n" + "".join(f'" {text}\n"\n' for text in table["review"][::-1])
    np.testing.assert_array_equal(encode(data, file)[0], data.x[::-1])


@pytest.mark.parametrize(
    "script", [(), (CHINESE, ("很差", "很好"), "")], ids=["spaced", "unspaced"]
)
def test_the_default_model_learns_from_text_alone(script):
    result, new = fit(nn.Table(reviews(*script), "y")), reviews(*script, seed=1)
    assert (result.predictor.predict(new) == new["y"]).mean() > 0.9
    assert result.baselines["linear"]["accuracy"] > 0.9


def test_the_default_model_adds_up_two_texts_a_category_and_a_number():
    first, second, rng = reviews(), reviews(seed=1), np.random.default_rng(2)
    n, town = rng.normal(size=ROWS), rng.integers(40, size=ROWS)
    table = {"n": n, "town": [f"t{i}" for i in town], "title": second["review"]} | first
    table["y"] = n + 2 * first["y"] - 2 * second["y"]  # Each part is a third of the variance.
    result = fit(nn.Table(table, "y"))
    assert result.metrics["test"]["r2"] > 0.75

    with pytest.warns(UserWarning, match="lacks the column 'title', so its texts count as empty"):
        absent = result.predictor.predict({k: v for k, v in table.items() if k != "title"})
    np.testing.assert_array_equal(absent, result.predictor.predict(table | {"title": [""] * ROWS}))


RUSSIAN = "Этот фильм был очень хорош, но длинен"


@pytest.mark.parametrize(("class_weights", "share"), [(None, 0.2), ("balanced", 0.5)])
def test_an_empty_or_unknown_text_gets_the_classes_shares(class_weights, share):
    y = np.arange(ROWS) % 5 == 0  # Only the length tells these rows from the others.
    table = {"review": np.where(y, cells(ENGLISH, 6), cells(ENGLISH, 9)), "y": y}
    table = nn.Table(table, "y", class_weights=class_weights)
    predictor = fit(table, epochs=15, calibrate=False).predictor
    with pytest.warns(match="'review' has 1 with almost no known n-grams .*'review' has 1 missing"):
        chances = predictor.predict_proba({"review": ["", RUSSIAN]})
    np.testing.assert_allclose(chances[:, 1], share, atol=0.01)


@pytest.mark.filterwarnings("error:.*cells unlike")
def test_being_empty_is_learned_where_training_has_empty_texts():
    y = np.arange(ROWS) % 5 == 0
    predictor = fit(nn.Table({"review": np.where(y, "", cells(ENGLISH, 9)), "y": y}, "y")).predictor
    assert predictor.predict({"review": ["", "a very new film"]}).tolist() == [True, False]
    with pytest.warns(match="almost no known n-grams"):
        assert not predictor.predict({"review": [RUSSIAN]})[0]


def test_a_column_of_text_in_which_nothing_repeats_trains():
    table = nn.Table(
        {"note": ["", "one"] + [""] * 30, "y": [0, 1] * 16}, "y", columns={"note": "text"}
    )
    assert fit(table, epochs=1).metrics["test"]["log_loss"] == pytest.approx(math.log(2), abs=0.1)


def test_blending_rows_of_bags_is_refused():
    with pytest.raises(nn.NNFrameError, match="Mixup cannot blend the ids"):
        fit(nn.Table(reviews(), "y"), transforms=[nn.Mixup()])


def test_an_embedding_is_the_scaled_mean_of_a_texts_own_steps(tmp_path):
    folder, texts = str(write_bert(tmp_path / "bert")), ["good", "", "the plot was very dull ."]
    vectors = TextModel.fetch(folder, nn.CPU()).embed(texts)
    model = nn.MLP([layer := nn.Pretrained(folder)])
    model.initialize(nn.CPU(), 3)
    for text, vector in zip(texts, vectors, strict=True):
        mean = model.predict(layer.tokenize([text]))[0].mean(axis=0)
        np.testing.assert_allclose(vector, bool(text) * mean / np.sqrt(np.mean(mean**2)), 0, 1e-5)


def test_a_text_model_runs_once_for_a_row_and_travels_in_the_file(tmp_path, monkeypatch):
    seen, embed = [], TextModel.embed
    monkeypatch.setattr(TextModel, "embed", lambda *given: seen.extend(given[1]) or embed(*given))
    folder, table = write_bert(tmp_path / "bert"), reviews()
    predictor = fit(nn.Table(table, "y", text_model=str(folder)), epochs=2, refit=True).predictor
    assert sorted(seen) == sorted(table["review"])

    predictor.save(path := tmp_path / "model.safetensors")
    shutil.rmtree(folder)
    np.testing.assert_array_equal(
        nn.load(path).predict_proba(table), predictor.predict_proba(table)
    )
    more = fit(nn.Table(reviews(seed=1), "y"), init_from=path, epochs=1).predictor
    assert more.encoder.get_config()["features"] == predictor.encoder.get_config()["features"]
    with pytest.raises(nn.NNFrameError, match="text_model: differs from init_from's"):
        fit(nn.Table(table, "y", text_model="other/model"), init_from=path)


def test_a_text_model_needs_an_encoder_and_a_text(load, tmp_path):
    with pytest.raises(nn.NNFrameError, match=r"text_model: .* is no text encoder"):
        load(reviews(), text_model=str(write_gpt2(tmp_path / "gpt2")))
    with pytest.raises(nn.NNFrameError, match="text_model: needs a column of text"):
        load({"n": [1, 5, 2], "y": [0, 1, 0]}, text_model=str(tmp_path / "gpt2"))


@pytest.mark.filterwarnings("ignore:1 had different data")
def test_a_sweep_compares_a_table_with_and_without_its_text(tmp_path):
    table = reviews() | {"n": np.arange(ROWS) % 7}
    train = nn.Train(nn.Table(table, "y"), epochs=3, ensemble=2, gradient_check=False)
    nn.Sweep(train, {"dataset.infer_text": [False, True]}, workers=1).run(tmp_path / "sweep")
    assert [text.column for text in nn.load(tmp_path / "sweep").encoder.texts()] == ["review"]


def test_a_run_that_began_without_its_text_resumes_without_it(tmp_path):
    table, settings = (
        reviews() | {"n": np.arange(ROWS) % 7},
        {"ensemble": 1, "gradient_check": False},
    )
    nn.Train(nn.Table(table, "y", infer_text=False), epochs=1, **settings).run(tmp_path / "run")
    result = nn.Train(nn.Table(table, "y"), epochs=2, **settings).resume(tmp_path / "run")
    assert len(result.history) == 2 and not result.predictor.encoder.texts()


def test_the_hash_has_a_text_models_weights_but_not_its_place_or_last_bits(load, tmp_path):
    folder = write_bert(tmp_path / "bert")
    data = load(reviews(), text_model=str(folder))
    moved = load(reviews(), text_model=str(shutil.move(folder, tmp_path / "moved")))
    moved.x[:, -1] += 1e-6
    assert moved.fingerprint() == data.fingerprint()
    next(iter(moved.encoder.weights().values()))[...] = 0
    assert moved.fingerprint() != data.fingerprint()
