from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nn
from nnframe.config.document import Document, flatten

TEXT = """\
epochs: 2  # café
dataset: {type: Arrays, x: data/x.npz}
model:
  layers:
    - {type: Dense, nout: 4}
    - Dense
"""


def build(path, text=TEXT, *overrides):
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    document = Document.read(path)
    document.override(overrides)
    return document.build(nn.Experiment, "Train")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "exp.yaml"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_file_as_people_save_it(path, encoding, line_end):
    saved = TEXT.replace("\n", line_end).encode(encoding)
    assert build(path, saved).get_config() == build(path).get_config()


def test_paths_are_relative_to_where_they_are_written(path):
    assert build(path).dataset.x == path.parent / "data/x.npz"
    assert build(path, TEXT, "dataset.x=other.npz").dataset.x == Path("other.npz")


def test_overrides_reach_lists_bare_names_and_defaults(path):
    train = build(
        path, TEXT, "model.layers.0.nout=9", "layers.1.activation=tanh", "backend.threads=1",
        "model.learning_rule.learning_rate=1e-2", "model.cost={type: Huber, delta: 2}",
    )  # fmt: skip
    model = train.model
    assert (model.layers[0].nout, model.layers[1].activation, train.backend.threads) == (
        9,
        "tanh",
        1,
    )
    assert (model.learning_rule.learning_rate, model.cost.delta) == (0.01, 2)


def test_own_class_from_a_file_or_a_module(path, monkeypatch):
    (path.parent / "own_things.py").write_text("import nnframe\nclass Mine(nnframe.Layer): pass")
    monkeypatch.syspath_prepend(path.parent)
    for name in "own_things.py:Mine", "own_things:Mine":
        layer = build(path, TEXT.replace("- Dense", f"- {name}")).model.layers[1]
        assert type(nn.Layer.from_config(layer.get_config())) is type(layer)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("nout", "nuot", "5: model.layers.0: Dense has no field 'nuot'. Did you mean 'nout'?"),
        ("epochs", "epoch", "1: Train has no field 'epoch'. Did you mean 'epochs'?"),
        (
            "- Dense",
            "- Dnese",
            "6: model.layers.1: there is no Layer called 'Dnese'. Did you mean 'Dense'?",
        ),
        ("- Dense", "- Adam", "6: model.layers.1: there is no Layer called 'Adam'"),
        (
            "nout: 4",
            "nout: four",
            "5: model.layers.0.nout: must be a whole number in [1, inf) or null, got 'four'",
        ),
        ("nout: 4", "nout: 0", "5: model.layers.0.nout: must be in [1, inf), got 0"),
        (
            "nout: 4",
            "activation: rleu",
            "5: model.layers.0.activation: 'rleu' is not a known choice. Did you mean 'relu'?",
        ),
        ("epochs: 2", "epochs: true", "1: epochs: must be a whole number"),
        (
            "epochs: 2",
            "backend: {batch_size: 2}",
            "1: backend.batch_size: in a file this stands at the top level",
        ),
        (", x: data/x.npz", "", "2: dataset: Arrays needs the field 'x'"),
        ("type: Arrays, ", "", "2: dataset: needs a type"),
        ("- Dense", "- absent.py:Mine", "6: model.layers.1: there is no file"),
        (TEXT, "", "1: the file is empty"),
        (TEXT, "- a", "1: the file holds ['a']"),
    ],
)
def test_mistake_gets_file_line_key_and_remedy(path, old, new, message):
    with pytest.raises(nn.NNFrameError) as error:
        build(path, TEXT.replace(old, new))
    assert str(error.value).startswith(f"{path}:{message}")


@pytest.mark.parametrize(
    "override, message",
    [
        ("epochs", "write it as key.path=value"),
        ("epochs=-1", "epochs: must be in"),
        ("model.layers.2.nout=1", "choose an entry from 0 to 1"),
        ("epochs.x=1", "epochs: is 2, which has no 'x'"),
    ],
)
def test_mistake_in_an_override_quotes_it(path, override, message):
    with pytest.raises(nn.NNFrameError, match=f"^override '{override}': .*{message}"):
        build(path, TEXT, override)


def test_file_past_the_size_limit(path):
    with pytest.raises(nn.NNFrameError, match="larger than the limit of 1,000,000 bytes"):
        build(path, TEXT + "#" * 1_000_000)


PIECES = [*"[]{}:,-&*!|>'\"#%@?\n\t ", "a", "1", "type", "Dense", "null", "1e999", ".nan", "9" * 99]
KEYS = list(
    flatten(
        nn.Train(nn.Arrays("x.npz"), nn.MLP([nn.Dense(1)], "Huber"), backend="CPU").get_config()
    )
)


@settings(max_examples=300)
@given(
    st.integers(0, len(TEXT)),
    st.lists(st.sampled_from(PIECES), max_size=6).map("".join),
    st.sampled_from(KEYS),
)
def test_no_text_gives_a_traceback(path, place, noise, key):
    with suppress(nn.NNFrameError):
        assert isinstance(build(path, TEXT[:place] + noise + TEXT[place:]), nn.Train)
    with suppress(nn.NNFrameError):
        assert isinstance(build(path, TEXT, f"{key}={noise}"), nn.Train)


@pytest.mark.parametrize(
    ("setting", "dataset"),
    [
        ("dataset.columns.Soil.Type=category", {"columns": {"Soil.Type": "category"}}),
        ("dataset.extra_missing.No.=[x]", {"extra_missing": {"No.": ["x"]}}),
        ("dataset.test_path=batch #2.csv", {"test_path": "batch #2.csv"}),
        ("dataset.drop=#", {"drop": "#"}),
        ("dataset.drop=['a #1', b]", {"drop": ["a #1", "b"]}),
    ],
)
def test_an_override_takes_dots_and_hashes_in_names(setting, dataset):
    document = Document({})
    document.override([setting])
    assert document.data == {"dataset": dataset}


def test_types_and_choices_are_read_in_any_case():
    config = {"layers": [{"type": "dense", "nout": 1, "activation": "ReLU"}], "cost": "HUBER"}
    model = Document(config).build(nn.MLP, "MLP")
    assert type(model.cost) is nn.Huber and model.layers[0].activation == "relu"
