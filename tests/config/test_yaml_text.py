import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnframe import NNFrameError
from nnframe.config import yaml_text


def parse(text):
    return yaml_text.parse(text, lambda line: f"line {line}")[0]


@pytest.mark.parametrize(
    "text, value",
    [
        ("1e-3", 0.001), ("no", "no"), ("on", "on"), ("010", 10), ("0o10", 8), ("0x1F", 31),
        ("1:30", "1:30"), ("2024-01-02", "2024-01-02"), ("~", None), ("True", True),
        ("'1'", "1"), ("-.inf", -math.inf), ("1_000", "1_000"),
    ],
)  # fmt: skip
def test_scalars_follow_the_core_schema_of_yaml_1_2(text, value):
    got = parse(f"a: {text}")["a"]
    assert (got, type(got)) == (value, type(value))


def test_alias_is_a_copy_and_can_be_merged():
    data = parse("a: &x {b: [1], c: 2}\nd: *x\ne: {<<: *x, c: 3}")
    assert data["d"] == data["a"] and data["d"]["b"] is not data["a"]["b"]
    assert data["e"] == {"b": [1], "c": 3}


def test_of_several_merged_mappings_the_first_wins():
    data = parse("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}")
    assert data["c"] == {"x": 3, "y": 1, "z": 2}


def test_no_break_spaces_are_layout_unless_within_a_value():
    text = "a:~~# note\n~~b:~{~c:~1,~d:~[2,~3]~}~\n~~e:\n~~-~x~y\n~~-~'p,~q'".replace("~", "\xa0")
    assert parse(text) == {"a": {"b": {"c": 1, "d": [2, 3]}, "e": ["x\xa0y", "p,\xa0q"]}}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
LONG = "x" * 20_000


@pytest.mark.parametrize(
    "text, message",
    [
        ("a:\n  b: 1\n  b: 2", "line 3: a: duplicate key 'b', first on line 2"),
        ("a: !!python/object/apply:os.getcwd []", "line 1: a: tags .* are not allowed"),
        ("a:\n\tb: 1", "line 2: this line is indented with a tab"),
        ("```yaml\na: 1\n```", "line 1: this line is a Markdown fence"),
        ("a: 1\n```\n", "line 2: this line is a Markdown fence"),
        ("a: [1\nb: 2", "line 2: .* starts on line 1"),
        ("a: 1\n---\nb: 2", "line 2: a second document"),
        ("a: &x [*x]", "no complete &x"),
        ("a: 1\nb: \0", "line 2: this is not text"),
        pytest.param("[" * 100_000, "deeper than the limit of 50", id="deep"),
        pytest.param(BOMB, "limit of 100,000 values", id="aliases"),
        pytest.param(f"- &a {LONG}" + "\n- *a" * 500, "1,000,000 bytes", id="long text"),
        pytest.param(f"- &a {{? {LONG} : 1}}" + "\n- *a" * 500, "1,000,000 bytes", id="long key"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(NNFrameError, match=message):
        parse(text)


scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
    | st.sampled_from(["1e3", "0o7", "null", "no", "007", "", "<<"])
)  # fmt: skip


@given(
    st.recursive(
        scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
    )
)
def test_what_is_dumped_reads_back(data):
    assert parse(yaml_text.dump({"a": data})) == {"a": data}


def test_what_could_not_be_read_again_is_not_dumped(monkeypatch):
    with pytest.raises(NNFrameError, match="too large .* 1,000,000 bytes"):
        yaml_text.dump(["€" * 1000] * 400)  # Each character takes three bytes.
    monkeypatch.setattr(yaml_text, "MAX_VALUES", 100)
    with pytest.raises(NNFrameError, match="too large .* 100 values"):
        yaml_text.dump([1] * 100)
