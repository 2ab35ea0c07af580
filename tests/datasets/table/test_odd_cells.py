"""A few odd cells never change a column in silence, and the remedy works when it is pasted."""

import re
import shlex

import numpy as np
import pytest

from nnframe import Dataset
from nnframe.config.document import Document
from nnframe.datasets.table import columns
from nnframe.errors import NNFrameError, SettingError

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

N = np.arange(120)
NOISE = np.random.default_rng(0).uniform(20, 90, size=(3, 120)).round(1)


def text_of(**table):
    table = {"y": NOISE[2]} | table
    rows = [table, *zip(*table.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def spoiled(cells, odd):
    """The odd cells stand on lines 12, 21, 30 and so on."""
    cells = list(cells)
    cells[10 : 10 + 9 * len(odd) : 9] = odd
    return cells


@pytest.fixture
def pasted(write):
    """Loads a table with the override that a message offers, as a shell would hand it over."""

    def pasted(text, message, setting="extra_missing", **settings):
        offered = re.search(rf"'?dataset\.{setting}.*?(?= to count|$)", str(message), re.MULTILINE)
        table = {"type": "Table", "path": str(write(text)), "target": "y", **settings}
        document = Document({"dataset": table | {"validation_pct": 0, "test_pct": 0}})
        document.override(shlex.split(offered[0]))
        dataset = Dataset.from_config(document.data["dataset"])
        dataset.load(None)
        return dataset.data

    return pasted


def notes(data):
    return {row["column"]: f"{row['kind']}: {row['reason']}" for row in data.columns}


@pytest.mark.parametrize("large", [False, True])
def test_one_message_lists_all_bad_cells_and_its_remedies_work(large, load, pasted, request):
    if large:
        request.getfixturevalue("small_blocks")
    awkward = ["diesel", "it's #1: [x]", "true", "zero\u200bwidth", "diesel"]
    days = [f"2024-03-{i % 28 + 1:02}" for i in N]
    text = text_of(
        **{"hours.run": spoiled(NOISE[0], awkward)},
        day=spoiled(days, [*days[:8], "soon"]),
        power=["gas", "diesel", "?"] * 40,
        y=spoiled(NOISE[2], ["ask"]),
    )
    with pytest.raises(NNFrameError) as error:
        load(text)
    for part in (
        "table.csv:12: column 'hours.run' is numeric, but it holds 'diesel' (line 12 and 1 more)",
        "'true' (line 30)",
        "table.csv:84: column 'day' holds dates, but it holds 'soon' (line 84).",
        "table.csv:12: column 'y' is numeric, but it holds 'ask' (line 12).",
    ):
        assert part in str(error.value)
    with pytest.warns(match="left out 1 of 120 rows"):
        found = notes(pasted(text, error.value))
    assert re.fullmatch("number: .*, 5 missing", found["hours.run"])
    assert re.fullmatch("date: .*, 1 missing", found["day"])
    assert found["power"] == "category: 2 values ('gas', 'diesel'), 40 missing"


def test_a_remedy_keeps_the_markers_that_are_set(load, pasted):
    text = text_of(a=spoiled(NOISE[0], ["soon", "shut"]), b=spoiled(NOISE[1], ["off"]))
    settings = {"extra_missing": {"A": "soon", "b": ["off"]}}
    with pytest.raises(NNFrameError, match=r"holds 'shut' \(line 21\)\.\n") as error:
        load(text, **settings)
    assert "2 missing" in notes(pasted(text, error.value, **settings))["a"]
    assert notes(pasted(text, error.value, "columns", **settings))["a"].startswith("category")
    with pytest.raises(SettingError, match="extra_missing: .* has no column 'c'"):
        load(text, extra_missing={"c": ["off"]})


def test_bad_cells_are_listed_in_a_column_too_large_to_hold_as_text(
    load, small_blocks, monkeypatch
):
    monkeypatch.setattr(columns, "MAX_TEXTS", 30)
    with pytest.raises(NNFrameError, match=r"'soon' \(line 12\), 'shut' \(line 121\)\."):
        load(text_of(x=[*spoiled(NOISE[0], ["soon"])[:-1], "shut"]))


def test_new_rows_have_the_same_markers_and_one_message(load, encode, small_blocks):
    data = load(text_of(a=NOISE[0], b=spoiled(NOISE[1], [-9])), extra_missing={"b": [-9, "off"]})
    x, _, _ = encode(data, "a,B\n-9,-9\n50,off\n50,NA\n50,50\n".replace("-9,", "30,"))
    assert x[:, 2].tolist() == [1, 1, 1, 0]
    with pytest.raises(NNFrameError, match=r"(?s)'off' \(line 12\).*'late' \(line 121\)"):
        encode(data, text_of(a=spoiled(NOISE[0], ["off"]), b=[*NOISE[1, 1:], "late"]))


@pytest.mark.parametrize(
    ("cells", "odd"),
    [
        (1985 + N % 35, ["tbc", "ask", "old", "see ad", "unsure", "new", "tbc", "ask"]),
        ([f"{x} l/min" for x in NOISE[0]], ["2.5 gal/min", "7.1 gal/min"]),
    ],
)
def test_words_among_many_numbers_stop_the_run(cells, odd, load, pasted):
    text = text_of(x=spoiled(cells, odd))
    with pytest.raises(NNFrameError) as error:
        load(text)
    assert all(repr(cell) in str(error.value) for cell in odd)
    assert re.fullmatch(f"number: .*, {len(odd)} missing", notes(pasted(text, error.value))["x"])


@pytest.mark.parametrize(
    "cells",
    [
        spoiled(N % 3 + 1, ["ask", "tbc", "old", "new", "odd"]),
        spoiled(NOISE[0], [f"<{i}" for i in range(12)]),
        [f"{x} {'kg' if i % 3 else 'lb'}" for i, x in enumerate(NOISE[0])],
        [f"{x} {['kg', 'g', 'lb'][i % 3]}" for i, x in enumerate(NOISE[0])],
    ],
)
def test_a_column_that_may_be_either_gets_a_warning(cells, load, pasted):
    text = text_of(x=cells, other=NOISE[1])
    with pytest.warns(match="column 'x' is not read as numbers, because it also holds") as caught:
        load(text)
    assert notes(pasted(text, caught[0].message))["x"].startswith("number")
    assert notes(pasted(text, caught[0].message, "columns"))["x"].startswith("category")


def test_a_few_leading_zeros_make_codes_only_with_a_warning(load, pasted):
    text = text_of(**{"a=b": spoiled(1000 + N * 37 % 900, ["0123"])}, other=NOISE[1])
    with pytest.warns(match="read as codes, because of zeros as in '0123'") as caught:
        load(text)
    assert notes(pasted(text, caught[0].message, "columns"))["a=b"].startswith("number: 123 to")


@pytest.mark.parametrize("name", ["number of visits", "dose"])
def test_a_stray_zero_is_named_unless_the_header_ends_like_a_codes(name, load):
    cells = spoiled(100 + N % 8 * 100, ["000"])
    with pytest.warns(match=f"column '{name}' is read as codes") as caught:
        load(text_of(**{name: cells, "part number": cells}))
    assert not any("part number" in str(each.message) for each in caught)


def test_mixed_currencies_get_a_warning(load):
    with pytest.warns(match="column 'x' mixes currencies, as in .*'€12'"):
        load(text_of(x=spoiled([f"${x}" for x in NOISE[0]], ["€12"])))


def test_a_percent_among_fractions_gets_a_warning(load):
    with pytest.warns(match=r"column 'x' mixes percents and fractions. 0.45 is read as 0.45%"):
        load(text_of(x=spoiled([0.45, *NOISE[0, 1:] / 100], ["45%"])))
    load(text_of(x=spoiled([f"{x}%" for x in NOISE[0]], ["0.45%"])))


@pytest.mark.parametrize("cell", ["1,500", "1.500"])
def test_an_ambiguous_sign_after_the_first_block_gets_a_warning(load, cell, monkeypatch):
    monkeypatch.setattr("nnframe.datasets.table.files.delimited.BLOCK_CHARACTERS", 2000)
    text = "y;x\n" + "".join(f"{i % 7};{i % 900}\n" for i in range(20_000)) + f"1;{cell}\n"
    with pytest.warns(match=f"'{cell}' in column 'x' is read as"):
        load(text)


def test_codes_are_told_from_amounts(kinds):
    table = {
        "masked": (["606xx", "021xx", "981xx"] * 40, "category"),
        "masked_too": (["606XX", "100XX", "981XX"] * 40, "category"),
        "zip": (spoiled([str(10_000 + i % 9 * 701) for i in N], ["02134"]), "category"),
        "amount": (spoiled([str(i * 37 % 1000) for i in N], ["007"]), "number"),
        "seat": ([f"{i % 7 + 1}{'BKMC'[i % 4]}" for i in N], "category"),
    }
    found = kinds({name: cells for name, (cells, _) in table.items()})
    assert {name: found[name] for name in table} == {name: k for name, (_, k) in table.items()}


@pytest.mark.parametrize(
    ("suffix", "others", "low", "high"),
    [
        ("K", ["2.5M", "950"], 950, 2.5e6),
        ("M", ["$1.2B", "250.5k"], 250_500, 1.2e9),
        ("k", ["950", "95k"], 950, 95_000),
        (" K", ["10 K", "300 K"], 10, 300),
    ],
)
def test_letters_for_thousands_and_millions_multiply(suffix, others, low, high, load, encode):
    data = load(text_of(x=spoiled([f"{x}{suffix}" for x in NOISE[0]], others)))
    assert (data.encoder.features[0].low, data.encoder.features[0].high) == (low, high)
    assert encode(data, f"x\n{NOISE[0, 0]}{suffix}\n")[0] == data.x[0]


def test_a_number_that_seems_to_stand_for_no_value_is_named(load, pasted):
    text = text_of(
        damp=spoiled(NOISE[0], [-200] * 3),
        light=spoiled(NOISE[1] * 10, [-200] * 3),
        age=spoiled(N % 60, [999] * 2),
        tip=spoiled(NOISE[0] + 500, [0] * 9),
        frost=spoiled(N % 30, [-1] * 3),
        stars=spoiled(N % 5, [-999, -888, -888]),
        depth=spoiled(NOISE[1], [-99.9]),
    )
    with pytest.warns(match="-200 in 'damp', -200 in 'light'.* 999 in 'age'") as caught:
        load(text)
    found = notes(pasted(text, caught[0].message))
    emptied = [name for name in found if "missing" in found[name]]
    assert emptied == ["damp", "light", "age", "stars", "depth"] and "0 to 4," in found["stars"]


@pytest.mark.parametrize("trained", ["False True", "no yes", "N Y", "0 1"])
def test_a_flag_may_be_respelled(trained, load, encode):
    data = load(text_of(x=trained.split() * 60))
    assert (encode(data, "x\n0\n1\nFALSE\nYes\nn\n1.0\n")[0] == data.x[:6]).all()


def test_times_alone_are_shown_without_a_day(load):
    data = load(text_of(clock=[f"{i % 24:02}:00:00" for i in N]))
    assert notes(data)["clock"] == "date: 00:00:00 to 23:00:00"


def test_odd_cells_among_the_test_rows_get_a_remedy_too(load, pasted, write):
    text = text_of(a=NOISE[0])
    path = str(write("a,y\n50,30\nsoon,40\n", "test.csv"))
    with pytest.raises(NNFrameError, match="test.csv:3: column 'a' is numeric") as error:
        load(text, test_path=path)
    with pytest.warns(match="'a' has 1 missing"):
        assert len(pasted(text, error.value, test_path=path).rows["test"]) == 2


@pytest.mark.parametrize("large", [False, True])
def test_a_date_may_stand_for_no_value(large, load, encode, request):
    if large:
        request.getfixturevalue("small_blocks")
    days = [f"2024-03-{i % 28 + 1:02}" for i in N]
    text = text_of(day=["9999-12-31", *days[2:], "9999-12-31"])
    data = load(text, extra_missing={"day": "9999-12-31"})
    assert notes(data)["day"] == "date: 2024-03-01 to 2024-03-28, 2 missing"
    assert (encode(data, {"day": ["9999-12-31", None]})[0] == data.x[0]).all()


def test_the_remedy_for_a_sentinel_suits_a_decimal_comma(load, pasted, encode):
    text = text_of(depth=spoiled(NOISE[1], [-99.9])).replace(",", ";").replace(".", ",")
    with pytest.warns(match="-99.9 in 'depth'") as caught:
        load(text)
    data = pasted(text, caught[0].message)
    assert notes(data)["depth"].endswith("1 missing")
    assert (encode(data, {"depth": [-99.9]})[0] == data.x[10]).all()


def test_a_footnote_is_no_digit(load):
    with pytest.raises(NNFrameError, match="is numeric, but it holds '70²'"):
        load(text_of(x=spoiled(NOISE[0], ["70²"])))


def test_a_stray_list_among_numbers_is_an_odd_cell(load):
    with pytest.raises(NNFrameError, match=r"is numeric, but it holds '\[1, 2\]' \(row 10\)"):
        load({"x": spoiled(NOISE[0], [[1, 2]]), "y": NOISE[2]})


def test_the_test_rows_targets_have_the_unit_of_training(load, write):
    text = text_of(a=NOISE[0], y=[f"{y}{'KM'[i % 2]}" for i, y in enumerate(NOISE[2])])
    data = load(text, test_path=write("a,y\n50,250K\n60,300K\n70,2.5M\n", "test.csv"))
    assert data.values[data.rows["test"]].ravel().tolist() == [250e3, 300e3, 2.5e6]


def test_new_rows_keep_the_decimal_comma_of_training(load, encode):
    data = load(text_of(a=NOISE[0], b=NOISE[1]).replace(",", ";").replace(".", ","))
    x = encode(data, "a;b\n31,234;50\n42,345;50\n55;50\n57;50\n")[0]
    assert (x == encode(data, {"a": [31.234, 42.345, 55, 57], "b": [50] * 4})[0]).all()


def test_a_true_among_fractions_is_an_odd_cell(load):
    with pytest.raises(NNFrameError, match="column 'x' is numeric, but it holds 'True'"):
        load({"x": spoiled(NOISE[0].tolist(), [True]), "y": NOISE[2]})


def test_a_label_that_an_arff_header_does_not_declare_is_refused(load):
    header = "@relation r\n@attribute x real\n@attribute y {a,b}\n@data\n"
    with pytest.raises(NNFrameError, match=":7: the header does not declare 'c' for 'y'"):
        load(header + "1,a\n2,?\n3,c\n4,b\n")


@pytest.mark.parametrize("word, encoding", [("привет", "cp1251"), ("東京都渋谷区", "shift_jis")])
def test_another_script_in_an_unnamed_encoding_gets_a_warning(load, word, encoding):
    content = text_of(x=[word, "a"] * 60).encode(encoding)
    with pytest.warns(match="is read as Windows-1252, but"):
        load(content)
    load(content, encoding=encoding)
