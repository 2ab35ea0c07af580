"""JSON, JSON Lines and ARFF, saved in many ways, give the result of the same table as CSV."""

import gzip
import json
import os
import threading

import pytest

from nnframe.datasets.table.files import arff, json_files
from nnframe.errors import NNFrameError, collected_warnings

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

NAMES = ["size", "home.town", "count", "y"]
ROWS = [
    [
        None if i == 5 else i * 37 % 101 / 4,
        ["Köln", "John's, NB", "Oslo"][i % 3],
        i % 7,
        "ab"[i % 2],
    ]
    for i in range(60)
]
CSV = "".join(
    ",".join("" if cell is None else f'"{cell}"' for cell in row) + "\n" for row in [NAMES, *ROWS]
)
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
NESTED = [{"size": s, "home": {"town": town}, "count": n, "y": y} for s, town, n, y in ROWS]
COLUMNS = {name: [row[name] for row in RECORDS] for name in NAMES}
HEADER = """@relation towns
@attribute size numeric
@attribute 'home.town' {Köln, 'John\\'s, NB', Oslo}
@attribute count integer
@attribute y {a,b}
@data
"""


def lines(records, **options):
    return "".join(json.dumps(record, **options) + "\n" for record in records)


def arff_cells(row):
    size, town, count, y = row
    town = "'John\\'s, NB'" if "'" in town else town
    return ["?" if size is None else str(size), town, str(count), y]


def dense(separator=","):
    return HEADER + "".join(separator.join(arff_cells(row)) + "\n" for row in ROWS)


def sparse_row(row):
    cells = enumerate(arff_cells(row))
    return ", ".join(f"{i} {cell}" for i, cell in cells if cell not in ("0", "0.0", "Köln", "a"))


SHAPES = {
    "records": json.dumps(RECORDS),
    "nested": json.dumps(NESTED),
    "numbers as text": json.dumps([row | {"count": str(row["count"])} for row in RECORDS]),
    "NaN": json.dumps(RECORDS).replace("null", "NaN"),
    "columns": json.dumps(COLUMNS),
    "by column": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "by row": json.dumps(dict(enumerate(RECORDS))),
    "split": json.dumps({"columns": NAMES, "index": list(range(60)), "data": ROWS}),
    "in an envelope": json.dumps({"page": 1, "links": [{}], "result": {"items": NESTED}}),
    "arrays": json.dumps([NAMES, *ROWS]),
    "lines of arrays": lines([NAMES, *ROWS]),
    "indented objects": lines(NESTED, indent=1),
    "absent keys": lines({k: v for k, v in row.items() if v is not None} for row in RECORDS),
    "keys in any order": lines(RECORDS[:9]) + lines(RECORDS[9:], sort_keys=True),
    "ARFF with spaces": dense(" , "),
    "ARFF with tabs": dense("\t"),
    "ARFF with comments": "% It's\n%\n" + dense().replace("a\n", "a % it's, so\n% more\n"),
    "ARFF in capitals": dense().replace("@attribute ", "@ATTRIBUTE\t").replace("@data", "@DATA"),
    "ARFF with double quotes": dense().replace("'John\\'s, NB'", '"John\'s, NB"'),
    "sparse ARFF": HEADER + "".join(f"{{{sparse_row(row)}}}\n" for row in ROWS),
}
FORMATS = {
    "JSON": json.dumps(RECORDS, indent=1, ensure_ascii=False),
    "JSON Lines": lines(RECORDS, ensure_ascii=False),
    "ARFF": dense(),
}
SAVINGS = {
    "plain": str,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", " \n\n"),
    "no final newline": str.rstrip,
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
}
FORMS = SHAPES | {f"{a}, {b}": SAVINGS[b](FORMATS[a]) for a in FORMATS for b in SAVINGS}


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(json_files, "BLOCK_CELLS", 100)
    monkeypatch.setattr(arff, "BLOCK_CELLS", 100)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_csv_files_result(form, load, encode):
    clean, data = load(CSV), load(FORMS[form])
    assert data.x.shape == (60, 6) and data.target.labels == ["a", "b"]
    assert (data.x == clean.x).all() and (data.y == clean.y).all()
    x, _, y = encode(clean, FORMS[form])
    assert (x == clean.x).all() and (y == clean.y).all()


def test_one_row_may_hold_anything_that_is_not_used(load, encode):
    data, others = load(CSV), {"meta": {"a": [1]}, "tags": [{"b": 1}, 2], "none": []}
    for row in RECORDS[1] | others, NESTED[1] | others:
        for form in row, [row], json.dumps(row), json.dumps([row]):
            assert (encode(data, form)[0] == data.x[1:2]).all()


def test_a_key_may_first_appear_in_the_last_line(load):
    late = {"late": 5, "tags": None}
    data = load(lines([*({"tags": [1, 2]} | row for row in RECORDS[:-1]), RECORDS[-1] | late]))
    reasons = {row["column"]: row["reason"] for row in data.columns}
    assert (reasons["late"], reasons["tags"]) == ("5 to 5, 59 missing", "it holds lists")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_json_lines_may_come_from_a_pipe(load, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[lines(RECORDS)], daemon=True).start()
    assert (load(pipe).x == load(CSV).x).all()


def test_a_decimal_comma_in_a_text_does_not_change_a_number(load):
    rows = [{"a": i + 1.125 if i else None, "b": f"{i % 4},5", "y": i % 2} for i in range(9)]
    assert [feature.high for feature in load(json.dumps(rows)).encoder.features] == [9.125, 3.5]


def test_half_of_a_surrogate_pair_is_replaced(load):
    data = load(lines({"x": i % 3, "y": ["\ud83d", "😀", "\\ud83d"][i % 3]} for i in range(9)))
    assert data.target.labels == ["\\ud83d", "\ufffd", "😀"]


def test_labels_that_arff_declares_are_categories(load):
    text = dense().replace("count integer", "count {0,1,2,3,4,5,6}")
    assert load(text).columns[2]["kind"] == "category"
    assert load(text, "count").target.labels == list("0123456")
    assert load(text, columns={"count": "number"}).columns[2]["kind"] == "number"


def test_a_setting_that_the_format_cannot_use_is_named(load):
    with pytest.warns(match="has no use for separator, skip_rows"):
        load(lines(RECORDS), separator=";", skip_rows=1)


BAD = {
    "table.csv:61: this is not valid JSON at character 9": lines(RECORDS) + '{"size":',
    "table.csv:61: each row must be an object": lines(RECORDS) + "7",
    "table.csv, row 60: each row must be an object": json.dumps([*RECORDS, 7]),
    "table.csv:61: column 'size' is numeric": lines([*RECORDS, RECORDS[0] | {"size": "big"}]),
    "table.csv:61: an object has the key 'y' twice": lines(RECORDS) + '{"y": 1, "y": 2}',
    "a row has 'home.town' twice": json.dumps([NESTED[0] | RECORDS[0]]),
    "table.csv:1: this is not valid JSON": f"```json\n{lines(RECORDS)}```",
    "holds no table": "[]",
    "limit of 32 levels": '[{"y":' + "[" * 40 + "]" * 40 + "}]",
    "nested deeper": "[" * 100_000,
    "a key is longer than the limit": json.dumps([{"k" * 201: {"y": 1}}]),
    "100,001 columns": json.dumps([dict.fromkeys(range(100_001))]),
    "the limit of 200 times its size": lines({i: 1} for i in range(10_000)),
    "table.csv:67: the ARFF header has 4 attributes": dense() + "1,Oslo,a\n",
    "this row does not fit them: '{4 1}'": dense() + "{4 1}\n",
    "A row's weight needs an attribute": dense() + "1,Oslo,1,a,{5}\n",
    "table.csv:4: this line of the ARFF header": dense().replace("integer", "relational"),
    "has no @data line": HEADER.removesuffix("@data\n"),
    "has a header, but no rows": HEADER,
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_gets_a_message(message, load):
    with pytest.raises(NNFrameError) as error:
        load(BAD[message])
    assert message in str(error.value)


def test_json_that_is_too_large_to_read_whole_is_refused(load, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_BYTES", 1000)
    with pytest.raises(NNFrameError, match="larger than the limit .* Save it as JSON Lines"):
        load(json.dumps(RECORDS))
    assert len(load(lines(RECORDS)).x) == 60


@pytest.mark.parametrize(
    "odd", [[None, "Oslo", None, None], ["", "Oslo", 1, "y"], [None, None, None, None]]
)
def test_every_list_is_a_row(odd, load, encode):
    data, rows = load(CSV), [odd, *ROWS[:9], odd]
    records = [dict(zip(NAMES, row, strict=True)) for row in rows]
    with collected_warnings():
        expected = encode(data, records)[0].tolist()
        for lists in rows, [NAMES, *rows]:
            assert encode(data, json.dumps(lists))[0].tolist() == expected


def test_a_number_in_a_list_keeps_its_point_beside_a_decimal_comma(load, encode):
    data = load("a;b;y\n" + "".join(f"{i},5;{i % 4},25;{i % 2}\n" for i in range(9)))
    assert (encode(data, '[[1.234, "1,5"]]')[0] == encode(data, {"a": 1.234, "b": 1.5})[0]).all()
