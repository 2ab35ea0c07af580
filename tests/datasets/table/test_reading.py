"""One table, saved in many ways, gives one result; what cannot be read is named by its line."""

import bz2
import csv
import gzip
import io
import lzma
import tarfile
import zipfile

import numpy as np
import pytest
from xopen import xopen

from nnframe.errors import NNFrameError, SettingError

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

HEADER = ["size", "town", "price", "y"]
ROWS = [
    [f"{(i * 37 % 101 - 30) / 4}", ["Köln", "St John, NB", "Oslo"][i % 3], f"{i**3}", "ab"[i % 2]]
    for i in range(120)
]


def saved(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def respelled(size=str, price=str, **dialect):
    rows = [[size(float(s)), town, price(int(p)), y] for s, town, p, y in ROWS]
    return saved([HEADER, *rows], **dialect)


def with_comma(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def quoted(row, quote='"'):
    return [f"{quote}{cell}{quote}" if " " in cell else cell for cell in row]


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(content, mode):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=mode) as archive:
        member = tarfile.TarInfo("./data/table.csv")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def zstd(content):
    with xopen(packed := io.BytesIO(), "wb", format="zst", threads=0) as file:
        file.write(content)
    return packed.getvalue()


def wrapped(text):
    return saved([line] for line in text.splitlines())


CLEAN = saved()
LINES = CLEAN.splitlines(keepends=True)
FORMS = {
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "comma and space": "".join(", ".join(quoted(row)) + "\n" for row in [HEADER, *ROWS]),
    "runs of spaces": "".join("  " + "   ".join(quoted(row)) + "\n" for row in [HEADER, *ROWS]),
    "single quotes": saved(quotechar="'", quoting=csv.QUOTE_ALL),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "crlf": saved(lineterminator="\r\n"),
    "cr": saved(lineterminator="\r"),
    "no final newline": CLEAN.rstrip(),
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "two encodings": "".join(LINES[:60]).encode() + "".join(LINES[60:]).encode("cp1252"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "bzip2 at level 1": bz2.compress(CLEAN.encode(), 1),
    "zstd": zstd(CLEAN.encode()),
    "zip": zipped({"a/": "", "a/t.csv": CLEAN, "README.txt": "", "__MACOSX/a/._t.csv": ""}),
    "tar": tarred(CLEAN.encode(), "w"),
    "tar.gz": tarred(CLEAN.encode("utf-16"), "w:gz"),
    "wrapped rows": wrapped(CLEAN),
    "wrapped semicolons": wrapped(saved(delimiter=";", quoting=csv.QUOTE_ALL)),
    "wrapped and padded": wrapped(CLEAN).replace("\n", ";;\n"),
    "wrapped where there are quotes": "".join(wrapped(s) if '"' in s else s for s in LINES),
    "blank lines": "\n" + CLEAN.replace("a\n", "a\n  \n") + ",,,\n\n",
    "title": "Sales, by town\n\n" + CLEAN,
    "padded title": "Sales,,,\n,,,\n" + CLEAN,
    "comments": "# Exported today\n# by a tool\n" + CLEAN,
    "group names": "Details,,Values,\n" + CLEAN,
    "excel's hint": "sep=;\n" + saved(delimiter=";"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": LINES[0] + saved(ROWS).replace("\n", ",\n"),
    "decimal commas": respelled(with_comma, with_comma, delimiter=";"),
    "quoted decimal commas": respelled(with_comma),
    "thousands and currency": respelled(price="${:,}".format),
    "currency after": respelled(price=lambda p: f"{p:,} €".replace(",", "\xa0")),
    "percent": respelled(size="{}%".format),
    "units": respelled(size="{} m2".format),
    "exponents": respelled(size="{:e}".format),
    "brackets": respelled(size=lambda s: f"({-s})" if s < 0 else str(s)),
    "typographic minus": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("large", [False, True])
def test_every_form_gives_the_clean_files_result(form, large, load, encode, request):
    clean = load(CLEAN)
    if large:
        request.getfixturevalue("small_blocks")
    data = load(FORMS[form])
    assert data.x.shape == (120, 5) and data.target.labels == ["a", "b"]
    assert (data.x == clean.x).all() and (data.y == clean.y).all()
    if form != "units":
        x, _, y = encode(clean, FORMS[form])
        assert (x == clean.x).all() and (y == clean.y).all()


@pytest.mark.parametrize(
    "form", ["pandas", "polars", "lazy", "dict", "index", "records", "parquet", "feather", "excel"]
)
def test_frames_and_other_formats_give_the_same_result(form, load, encode, write, tmp_path):
    pandas = pytest.importorskip("pandas")
    text = saved(
        [[*HEADER, "day"], *([*row, f"2024-03-{i % 28 + 1:02}"] for i, row in enumerate(ROWS))]
    )
    text = text.replace("1.75,", ",")
    clean = load(text)
    rows = frame = pandas.read_csv(write(text), parse_dates=["day"])
    if form == "polars":
        rows = pytest.importorskip("polars").read_csv(write(text), try_parse_dates=True)
    elif form == "lazy":
        rows = pytest.importorskip("polars").scan_csv(write(text))
    elif form in ("dict", "index", "records"):
        rows = frame.to_dict({"dict": "list", "index": "dict"}.get(form, form))
    elif form == "feather":
        pytest.importorskip("pyarrow")
        frame.to_feather(rows := tmp_path / "table.feather")
    elif form == "parquet":
        pytest.importorskip("pyarrow")
        frame.to_parquet(rows := tmp_path / "table.parquet")
    elif form == "excel":
        pytest.importorskip("python_calamine")
        with pandas.ExcelWriter(rows := tmp_path / "table.xlsx") as book:
            pandas.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="Read me")
            frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    assert (load(rows).x == clean.x).all()
    assert (encode(clean, rows)[0] == clean.x).all()


def test_a_file_without_a_header_keeps_its_first_row(load):
    data = load(saved(ROWS), target=3)
    assert (data.x == load(CLEAN).x).all()
    assert (load(saved(ROWS), target=-1).y == data.y).all()


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("0,1,2\n5,3,1.5\n2,8,2.5\n4,4,0.5\n", 2),
        ("2019,2020,2021\n5,3,1.5\n2,8,2.5\n4,4,0.5\n", 2021),
        ("colour,shape,y\nred,box,a\nred,ball,b\nblue,box,a\n", "y"),
        ("# a b y\n5 3 1.5\n2 8 2.5\n4 4 0.5\n", "y"),
        ('"a" "y"\n"1" 3 1.5\n"2" 8 2.5\n"3" 4 0.5\n', "y"),
    ],
)
def test_headers_that_are_hard_to_see(text, target, load):
    assert len(load(text, target).x) == 3


@pytest.mark.parametrize(
    "text",
    [
        '18.0   8   307.0\t"big car"\n15.0   6   ?\t"van"\n16.0   4   304.0\t"big car"\n',
        "15.2\t14.8\t0.8\t1\n14.8\t\t14.5\t0.9\t1\n14.2\t14.0\t0.7\t2\n",
    ],
)
def test_columns_lined_up_by_hand(text, load):
    data = load(text, 0)
    assert (len(data.x), len(data.columns)) == (3, 4)


def test_rows_that_start_with_a_hash_are_data_if_they_fit(load):
    assert len(load("#a1,5,1.5\n#b2,6,2.5\n#a1,7,0.5\n", 2).x) == 3


def test_a_first_row_of_words_is_data_if_its_words_recur(load):
    assert len(load("red,box,a\nred,ball,b\nblue,box,a\n", 2).x) == 3


@pytest.mark.parametrize(
    ("text", "settings", "low", "high"),
    [
        ("x~y\n1~a\n2~b\n", {"separator": "~"}, 1, 2),
        ("x,y\n7,c\nx,y\n1,a\n2,b\n", {"skip_rows": 2}, 1, 2),
        ('x,y\n"1,234",a\n"2,500",b\n', {"decimal": ","}, 1.234, 2.5),
        ('x,y\n1,"a\n2,b\n', {"quote": ""}, 1, 2),
        ("x,y\n1,a\n-999,b\nunknown,a\n2,b\n", {"missing": [-999, "unknown"]}, 1, 2),
        ("x,y\n1,да\n2,нет\n".encode("cp1251"), {"encoding": "cp1251"}, 1, 2),
    ],
)
def test_fields_override_guesses(text, settings, low, high, load):
    (feature,) = load(text, **settings).encoder.features
    assert (feature.low, feature.high) == (low, high)


def test_header_can_be_overridden(load):
    assert len(load("1,2\n3,4.5\n5,6.5\n7,1.5\n", 1).x) == 4
    assert len(load("1,2\n3,4.5\n5,6.5\n7,1.5\n", 2, header=True).x) == 3


def test_a_number_of_doubtful_size_gets_a_warning(load):
    with pytest.warns(match="'1.787' in column 'x' is read as 1787.0"):
        data = load("x;y\n1.787;a\n950;b\n12;a\n4.789;b\n")
    assert data.encoder.features[0].high == 4789


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "Total,,5,\n", "table.csv:122: left out this row of totals"),
        (LINES[0] + "m,,EUR,\n" + "".join(LINES[1:]), "table.csv:2: left out this row of units"),
        (
            LINES[0] + "m,,EUR,\nDay,,,\n" + "".join(LINES[1:]),
            "table.csv:3: left out this row, which is part of the header",
        ),
        (
            "".join([*LINES[:60], "\ufeff", LINES[0], *LINES[60:]]),
            "table.csv: left out line 61, where the header repeats",
        ),
        (
            "".join(["East\n", *LINES[:60], "\nWest\n", LINES[0], *LINES[60:]]),
            "left out lines 63, 64, where the header repeats",
        ),
        (CLEAN + ",,,\nCounted by hand,,,\n", "left out line 123, where notes follow the table"),
        (CLEAN + "Counted by hand,,,\n", "left out line 122, where notes follow the table"),
        (CLEAN + "Source: us, 2024\n(120 rows)\n", "left out lines 122, 123, where notes follow"),
        (CLEAN + "Source:,us,,\n", "left out line 122, where notes follow the table"),
        (CLEAN + "Total,,5,\nProvisional\n", "table.csv:122: left out this row of totals"),
    ],
)
@pytest.mark.parametrize("large", [False, True])
def test_rows_that_are_not_data_are_left_out_aloud(text, message, large, load, encode, request):
    clean = load(CLEAN)
    if large:
        request.getfixturevalue("small_blocks")
    with pytest.warns() as caught:
        assert (encode(clean, text)[0] == clean.x).all() and (load(text).x == clean.x).all()
    assert message in str(caught[-1].message)


def test_a_header_that_is_one_name_short_lacks_the_first(load):
    text = LINES[0] + "".join(f"r{i},{line}" for i, line in enumerate(LINES[1:]))
    with pytest.warns(match="table.csv:1: the header is one name short"):
        data = load(text)
    assert (data.x == load(CLEAN).x).all() and data.encoder.ids == ["unnamed_0"]


def test_a_last_row_with_only_a_text_is_predicted(load, encode):
    data = load(saved([[town, size, y] for size, town, _, y in [HEADER, *ROWS]]))
    with pytest.warns(match="'size' has 1 missing"):
        assert len(encode(data, 'town,size\nOslo,1\n"St John, NB",\n')[0]) == 2


def test_the_content_decides_the_format(load, write):
    assert len(load(write(CLEAN, "unpacked.csv.gz")).x) == 120
    assert load("PAR1" + CLEAN).columns[0]["column"] == "PAR1size"


def test_a_character_may_straddle_the_end_of_the_sample(load):
    for padding in range(3):
        text = (
            "y"
            + " " * padding
            + ",x\n"
            + "".join(f"{'是否'[i % 2] * 50},{i % 7}\n" for i in range(450))
        )
        for encoding in "utf-8", "utf-16-le":
            assert load(text.encode(encoding)).target.labels == ["否" * 50, "是" * 50]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,Oslo,a\n", "table.csv:101: the table has 4 columns, but this row has 3"),
        ("1,St John, NB,5,a\n", "table.csv:101: the table has 4 columns, but this row has 5"),
        ("1,Oslo,call us,a\n", "table.csv:101: column 'price' is numeric, .* holds 'call us'"),
        ('1,Oslo,5,"a\n', "table.csv:101: a quote opens"),
        ("1,Oslo," + "5" * 140_000 + ",a\n", "table.csv:101: a cell is longer than the limit"),
    ],
    ids=["short", "long", "word", "quote", "cell"],
)
@pytest.mark.parametrize("large", [False, True])
def test_a_bad_row_is_named_by_its_line(line, message, large, load, request):
    if large:
        request.getfixturevalue("small_blocks")
    with pytest.raises(NNFrameError, match=message):
        load("".join([*LINES[:100], line, *LINES[100:]]))


def test_lines_are_counted_through_cells_that_span_them(load, small_blocks):
    rows = [[s, town + "\nmore", p, y] for s, town, p, y in ROWS]
    assert (load(saved([HEADER, *rows])).x == load(CLEAN).x).all()
    rows[99][2] = "call us"
    with pytest.raises(NNFrameError, match="table.csv:200: column 'price'"):
        load(saved([HEADER, *rows]))


def test_words_that_come_late_still_make_a_category(load, small_blocks):
    doors = ["2", "3", "4"] * 100 + ["5more"] * 100
    data = load(saved([["doors", "y"], *zip(doors, "ab" * 200, strict=True)]))
    assert data.encoder.features[0].labels == ["2", "3", "4", "5more"]
    assert data.x.sum(axis=0).tolist() == [100] * 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no table"),
        ("x,y\n", "has a header, but no rows"),
        ("x,x,y\n1,2,a\n", "table.csv:1: columns 1 and 2 are both called 'x'"),
        ("<html><table>", "markup"),
        (bytes(range(256)) * 9, "is not text"),
        (gzip.compress(CLEAN.encode())[:-20], "truncated or damaged"),
        (b"PAR1\x15 and nothing else", "damaged|needs pyarrow"),
        (b"PK\x03\x04 and nothing else", "damaged"),
        (zipped({"a.csv": CLEAN, "b.csv": CLEAN}), r"an archive of 2 files \('a.csv', 'b.csv'\)"),
    ],
    ids=range(9),
)
def test_what_is_not_a_table_is_refused(content, message, load):
    with pytest.raises(NNFrameError, match=message):
        load(content)


def test_a_missing_file_and_a_folder_are_refused(load, tmp_path):
    with pytest.raises(NNFrameError, match="no such file"):
        load(tmp_path / "absent.csv")
    with pytest.raises(NNFrameError, match="Give a file"):
        load(tmp_path)


def test_limits_on_width_line_and_expansion(load):
    with pytest.raises(NNFrameError, match="100,001 columns, and the limit is 100,000"):
        load("1," * 100_000 + "1\n")
    with pytest.raises(NNFrameError, match="table.csv:2: the line is longer than the limit"):
        load("x,y\n" + "1," * 2**22)
    with pytest.raises(NNFrameError, match="more than the limit of 200 times its size"):
        load(gzip.compress(b"1,2\n" * 2**18) * 200)


def test_a_sheet_with_a_far_stray_cell_is_refused(load, tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active["A1"], book.active["XFD1000000"] = "x", "y"
    book.save(tmp_path / "table.xlsx")
    with pytest.raises(NNFrameError, match="spans 1,000,000 rows and 16,384 columns"):
        load(tmp_path / "table.xlsx")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "prise"}, "target: .* has no column 'prise'. Did you mean 'price'"),
        ({"drop": "y"}, "drop: names 'y', which is already the target"),
        ({"separator": "::"}, "separator: must be one character"),
        ({"encoding": "klingon"}, "encoding: 'klingon' is not an encoding"),
        ({"split": {}}, "split: must have the key group"),
    ],
)
def test_bad_settings_are_named(settings, message, load):
    with pytest.raises(SettingError, match=message):
        load(CLEAN, **settings)


def test_an_array_of_the_wrong_shape_is_refused(load):
    with pytest.raises(NNFrameError, match=r"2-D array; got a ndarray of shape \(3,\)"):
        load(np.arange(3), 0)


def test_a_few_new_rows_in_utf8_are_not_read_in_the_encoding_of_training(load, encode):
    words = ["да", "нет", "Москва"]
    text = "a,y\n" + "".join(f"{words[i % 3]},{i * 7 % 11 / 2}\n" for i in range(30))
    data = load(text.encode("cp1251"), encoding="cp1251")
    assert (encode(data, "a\tb\n" + "да\t37\n" * 3)[0] == data.x[0]).all()
