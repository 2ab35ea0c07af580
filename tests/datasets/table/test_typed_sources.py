"""Frames, Parquet files and workbooks have types of their own, whose meaning is kept."""

import datetime
import uuid

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

N = np.arange(40)
BASE = {"x": N * 7 % 11, "y": np.sin(N**2)}


def notes(data):
    return {row["column"]: f"{row['kind']}: {row['reason']}" for row in data.columns}


@pytest.fixture
def workbook(tmp_path):
    """Saves columns below a title, from column B. `change` may alter the sheet first."""
    pytest.importorskip("python_calamine")

    def workbook(table, change):
        book = pytest.importorskip("openpyxl").Workbook()
        for row in ["Title"], table, *zip(*table.values(), strict=True):
            book.active.append([None, *row])
        change(book.active)
        book.save(tmp_path / "table.xlsx")
        return tmp_path / "table.xlsx"

    return workbook


@pytest.mark.parametrize("kind", ["string", "string_view"])
def test_a_dictionary_column_keeps_its_missing_cells(kind, load):
    labels = pa.array(["gold", "iron"], getattr(pa, kind)())
    metal = pa.DictionaryArray.from_arrays([0, None, 1, None] * 10, labels)
    found = notes(load(pa.table(BASE | {"metal": metal})))["metal"]
    assert found == "category: 2 values ('gold', 'iron'), 20 missing"


@pytest.mark.parametrize("form", ["arrow", "parquet", "pandas", "polars"])
def test_long_integers_stay_exact_beside_a_missing_one(form, load, encode, tmp_path):
    ids = [None, *(109_007_199_254_741_001 + i for i in range(39))]
    rows = table = pa.table(BASE | {"user_id": ids})
    if form == "parquet":
        pq.write_table(table, rows := tmp_path / "table.parquet")
    elif form == "pandas":
        rows = pd.DataFrame(BASE | {"user_id": pd.array(ids, "Int64")})
    elif form == "polars":
        rows = pytest.importorskip("polars").from_arrow(table)
    assert encode(load(rows), rows)[1]["user_id"] == ["", *map(str, ids[1:])]


def test_uuids_and_bytes_are_read_as_people_write_them(load, encode, tmp_path):
    keys = [uuid.UUID(int=i) for i in range(40)]
    table = {
        "uuid": pa.array([key.bytes for key in keys], pa.uuid()),
        "name_id": [f"é{i}".encode() for i in N],
        "hash_id": [bytes([255, i]) for i in N],
    }
    pq.write_table(pa.table(BASE | table), path := tmp_path / "table.parquet")
    assert encode(load(path), path)[1] == {
        "uuid": list(map(str, keys)),
        "name_id": [f"é{i}" for i in N],
        "hash_id": [f"ff{i:02x}" for i in N],
    }


@pytest.mark.parametrize("save", ["to_parquet", "to_feather"])
def test_a_saved_frame_is_read_as_the_frame(save, load, tmp_path):
    frame = pd.DataFrame(BASE, index=pd.Index(N * 3 % 17, name="place"))
    frame["column_names"] = pd.Categorical(N % 3 * 10)
    frame["month"] = pd.period_range("2020-01", periods=40, freq="M")
    frame["band"] = pd.arrays.IntervalArray.from_arrays(N % 2, N % 2 + 1)
    getattr(frame, save)(path := tmp_path / "table")
    data = load(path)
    assert [row["kind"] for row in data.columns[2:]] == ["category", "date", "category", "id"]
    assert (data.x == load(frame).x).all()
    assert load(path, "place", task="regression").encoder.targets == ["place"]


def test_a_folder_of_parts_is_one_table(load, encode, tmp_path):
    frame = pd.DataFrame(BASE | {"site": ["a"] * 20 + ["b"] * 20})
    frame.to_parquet(folder := tmp_path / "parts", partition_cols=["site"])
    (folder / "_SUCCESS").touch()
    data = load(folder)
    assert (data.x == load(frame).x).all() and (encode(data, folder)[0] == data.x).all()


def test_a_sheet_is_read_as_it_is_shown(load, workbook):
    table = {"x": BASE["x"].tolist(), "y": BASE["y"].tolist(), "region": ["north"] * 40}
    table["region"][20] = "south"
    table["took"] = [datetime.timedelta(hours=i + 1) for i in range(40)]

    def change(sheet):
        for cells in "B1:E1", "D3:D22", "D23:D42":
            sheet.merge_cells(cells)
        hidden = sheet.parent.create_sheet("Old")
        hidden.sheet_state = "hidden"
        for row in ["x", "y"], *([i, i] for i in range(200)):
            hidden.append(row)

    found = notes(load(workbook(table, change)))
    assert found["region"] == "category: 2 values ('north', 'south')"
    assert found["took"] == "number: 3600 to 144000"


@pytest.mark.parametrize("style", ["0%", "0.0%"])
def test_a_workbook_and_its_csv_agree_on_percentages(style, load, encode, workbook):
    def change(sheet):
        for cell in sheet["B"]:
            cell.number_format = style

    path = workbook({"rate": ((N + 5) / 100).tolist(), "y": BASE["y"].tolist()}, change)
    text = "rate,y\n" + "".join(f"{i + 5}%,{y}\n" for i, y in enumerate(BASE["y"]))
    for trained in load(path), load(text):
        for rows in path, text:
            np.testing.assert_allclose(encode(trained, rows)[0], trained.x, atol=1e-6)


def test_floats_beside_words_never_get_a_decimal_comma(load, workbook):
    ratio = ["n/a", *((1001 + 2 * N[1:] % 37) / 1000).tolist()]
    table = {"ratio": ratio, "depth": [f"{i % 9},5" for i in N]}
    table |= {name: cells.tolist() for name, cells in BASE.items()}
    for rows in table, workbook(table | {"y": (N * 5 % 17).tolist()}, lambda sheet: None):
        found = notes(load(rows))
        assert found["ratio"] == "number: 1.001 to 1.037, 1 missing"
        assert found["depth"] == "number: 0.5 to 8.5, decimal comma"


def test_columns_that_are_dicts_are_matched_by_their_rows_labels(load):
    table = pd.DataFrame(BASE).to_dict()
    table["y"] = dict(reversed(table["y"].items()))
    assert load(table).values.ravel().tolist() == BASE["y"].tolist()
