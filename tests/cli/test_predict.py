"""The file that `nnframe predict` writes. Other libraries read it back."""

import csv
import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from nnframe.datasets.table.files import delimited
from nnframe.datasets.targets import Classes, NamedTargets
from nnframe.storage import table_writers
from nnframe.storage.predictions import prediction_columns, with_ids

pd = pytest.importorskip("pandas")
sk = pytest.importorskip("sklearn.metrics")
openpyxl = pytest.importorskip("openpyxl")
calamine = pytest.importorskip("python_calamine")
pytest.importorskip("pyarrow")
pytest.importorskip("xlsxwriter")

IDS = ["=1+1", "12345678901234567890", "007", 'c\t"d",\ne', "<r>&</r>", "_x0041_\x01é😀"]
NAMES = ["id_prediction", "day", "prediction", "probability_=no", "probability_yes"]
ROWS = 120


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, ROWS)).round(3)
    return pd.DataFrame(
        {
            "prediction": [*IDS, *(f"r{i}" for i in range(len(IDS), ROWS))],
            "day": pd.date_range("2024-01-01", periods=ROWS).strftime("%Y-%m-%d"),
            "a": a,
            "b": b,
            "w": rng.choice([0, 1, 5], ROWS),
            "y": np.where(a + rng.normal(size=ROWS) > 0, "yes", "=no"),
        }
    )


@pytest.fixture(scope="module")
def model(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    dataset = nn.Table(table, "y", columns={"prediction": "id"}, split={"time": "day"}, weight="w")
    train = nn.Train(dataset, nn.MLP([nn.Dense()]), 1, gradient_check=False)
    train.run().predictor.save(path)
    return path


@pytest.fixture
def predict(cli, model, table, monkeypatch):
    """Predicts for a file that is read in several blocks."""
    monkeypatch.setattr(delimited, "FIRST_CHARACTERS", 1000)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1000)
    monkeypatch.setattr(delimited, "ROOM_PER_COLUMN", 0)

    def run(*options, rows=table):
        rows.to_csv("new.csv", index=False)
        return cli("predict", model, "new.csv", *options)

    return run


def read(name):
    """The header, and then each row."""
    if name.endswith(".xlsx"):
        return calamine.CalamineWorkbook.from_path(name).get_sheet_by_index(0).to_python()
    if name.endswith(".parquet"):
        frame = pd.read_parquet(name)
        return [list(frame), *frame.to_numpy().tolist()]
    with open(name, encoding="utf-8", newline="") as file:
        if name.endswith(".jsonl"):
            rows = list(map(json.loads, file))
            return [list(rows[0]), *(list(row.values()) for row in rows)]
        return list(csv.reader(file, delimiter="\t" if name.endswith(".TSV") else ","))


@pytest.mark.parametrize("name", ["o.csv", "o.TSV", "o.txt", "o", "o.jsonl", "o.parquet", "o.xlsx"])
def test_each_format_holds_the_answers_and_keeps_text_as_text(name, predict, model, table):
    assert predict("--out", name).status == 0
    header, *rows = read(name)
    typed = name.endswith((".jsonl", ".parquet", ".xlsx"))
    ids, days, labels, _, chances = map(list, zip(*rows, strict=True))

    def written(texts):
        return [text if typed or text[0] != "=" else f"'{text}" for text in texts]

    assert header == NAMES and ids == written(table.prediction) and days == list(table.day)
    assert labels == written(nn.load(model).predict(table))
    assert {*map(type, chances)} == {float if typed else str}
    assert list(map(float, chances)) == pytest.approx(nn.load(model).predict_proba(table)[:, 1])


def test_a_carriage_return_starts_no_new_row(tmp_path):
    table_writers.write_table(tmp_path / "o.csv", [[("id", ["a\r=1+1"]), ("n", [2])]])
    assert (tmp_path / "o.csv").read_bytes() == b'id,n\n"a\r=1+1",2\n'


def test_a_workbook_has_no_formula(predict):
    predict("--out", "o.xlsx")
    sheet = openpyxl.load_workbook("o.xlsx").active
    assert {cell.data_type for column in "ABC" for cell in sheet[column]} == {"s"}


@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "o.xlsx"])
def test_no_rows_give_the_header_alone(name, predict, table):
    assert predict("--out", name, rows=table[:0]).status == 0 and read(name) == [NAMES]


@pytest.mark.parametrize("name", ["o.json", "o.xls", "o.csv.gz"])
def test_the_suffix_of_another_format_is_refused(name, predict):
    done = predict("--out", name)
    assert done.status == 2 and "End the name in .csv" in done.err and not Path(name).exists()


def test_a_format_names_the_library_that_it_lacks(predict, monkeypatch):
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    assert "pip install xlsxwriter" in predict("--out", "o.xlsx").err


def test_a_workbook_past_a_limit_is_refused_and_the_old_file_stays(predict, table, monkeypatch):
    monkeypatch.setattr(table_writers, "SHEET_ROWS", ROWS)
    assert predict("--out", "o.xlsx", rows=table[1:]).status == 0
    before = Path("o.xlsx").read_bytes()
    assert "at most 119 rows" in predict("--out", "o.xlsx").err
    done = predict("--out", "o.xlsx", rows=table[:1].assign(prediction="x" * 32_768))
    assert "32,767 characters in a cell, and 'id_prediction' has more in row 2" in done.err
    with pytest.raises(nn.NNFrameError, match="at most 16,384 columns"):
        table_writers.write_table(Path("o.xlsx"), [[(str(i), []) for i in range(16_385)]])
    assert Path("o.xlsx").read_bytes() == before
    assert sorted(path.name for path in Path().iterdir()) == ["new.csv", "o.xlsx"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("name", ["o.tsv", "o.jsonl", "o.parquet", "o.xlsx"])
def test_a_full_disk_gets_one_message(name, predict):
    Path(name).symlink_to("/dev/full")
    done = predict("--out", name)
    assert done.status == 2 and "Free some space" in done.err and "Traceback" not in done.err


@pytest.mark.parametrize("name", ["o.jsonl", "o.xlsx"])
def test_a_number_that_the_format_lacks_is_left_empty(name, tmp_path):
    table_writers.write_table(tmp_path / name, [[("n", [1, 2]), ("x", [np.nan, np.inf])]])
    assert [x or None for _, x in read(str(tmp_path / name))[1:]] == [None, None]


def test_bad_cells_stop_it_unless_they_are_to_be_skipped(predict, table):
    bad = table.astype({"a": object, "b": object})
    empty = bad.copy()
    for row, columns in (10, ["a"]), (100, ["a", "b"]):
        bad.loc[row, columns], empty.loc[row, columns] = "call us", ""
    done = predict("--out", "o.parquet", rows=bad)
    assert done.status == 2 and "add --skip-bad-cells" in done.err
    assert not Path("o.parquet").exists()

    done = predict("--skip-bad-cells", "--out", "o.parquet", rows=bad)
    assert "column 'a' has bad cells, which count as missing: 'call us'" in done.err
    predict("--out", "empty.parquet", rows=empty)
    skipped = pd.read_parquet("o.parquet")
    named = skipped.pop("bad_cells")
    assert named[named != ""].to_dict() == {10: "a", 100: "a, b"}
    pd.testing.assert_frame_equal(skipped, pd.read_parquet("empty.parquet"))


def test_arrays_have_no_cells_to_skip(cli, root):
    done = cli("predict", root / "tests/formats/1/layers.safetensors", "x.npy", "--skip-bad-cells")
    assert done.status == 2 and "is for a model of a table" in done.err


def test_the_scores_follow_the_weights_where_the_file_has_them(predict, table):
    def check(rows, label, weights):
        done = predict(rows=rows)
        chances = pd.read_csv(io.StringIO(done.out)).probability_yes
        loss = sk.log_loss(table.y, chances, sample_weight=weights)
        assert label in done.err and f"{loss:.4f}" in done.err
        return done.err

    check(table, "120 rows, weighted", table.w)
    assert "weighted" not in check(table.drop(columns="w"), "120 rows", None)
    flawed = table.assign(w=["", -1, "many", *table.w[3:]])
    assert "leave out 3 rows" in check(flawed, "117 rows, weighted", [0, 0, 0, *table.w[3:]])


def test_every_column_gets_a_name_of_its_own():
    parts = {"a": Classes(["b_c", "d"]), "a_b": Classes(["c", "c_2"])}
    outputs = np.zeros(1, [(name, float, 2) for name in parts])
    columns = prediction_columns(NamedTargets(parts, dict.fromkeys(parts, (2,))), outputs)
    named = with_ids({"prediction_a": ["1"], "id_prediction_a": ["2"]}, columns)
    assert len(dict(named)) == 8 and named[2] == ("prediction_a", ["b_c"])
    assert dict(named)["probability_a_b_c_3"] == [0.5]


@pytest.mark.parametrize(
    "labels, cell", [([3, 4], 3), ([False, True], False), ([1, 2.5], "1"), ([1, 10**15], "1")]
)
def test_labels_keep_their_type_unless_a_format_could_change_them(labels, cell):
    (first,) = dict(prediction_columns(Classes(labels), np.zeros((1, 2))))["prediction"]
    assert (type(first), first) == (type(cell), cell)
