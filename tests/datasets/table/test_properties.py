"""Generated tables: the fast reader agrees with the csv module, and nothing gives a traceback."""

import csv
import io

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from nnframe.datasets.table.cells.spans import Spans
from nnframe.datasets.table.cells.words import map_cells
from nnframe.datasets.table.files.delimited import Dialect
from nnframe.datasets.table.files.scanner import scan
from nnframe.errors import NNFrameError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
quick = settings(derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)


def grids(cells, max_rows=6):
    def rows(width):
        return st.lists(
            st.lists(cells, min_size=width, max_size=width), min_size=1, max_size=max_rows
        )

    return st.integers(1, 4).flatmap(rows)


def scanned(text, separator, width):
    found = scan(text, Dialect(separator, '"'), width)
    return found and [Spans(found[0], place) for place in range(width)]


@settings(quick, max_examples=50)
@given(grids(st.text('aé1,"\n', min_size=1, max_size=40).map("{}z".format)))
def test_the_scanner_reads_what_the_csv_module_writes(rows):
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    columns = scanned(text.getvalue(), ",", len(rows[0]))
    assert list(map(list, zip(*columns, strict=True))) == rows
    assert map_cells(str, columns[0], object).tolist() == [row[0] for row in rows]


@settings(quick, max_examples=150)
@given(
    grids(st.sampled_from(["a", "a", "b", "", " ", '"', '"a"', ' "a"', '""', 'a"', "\n", ","])),
    st.sampled_from(", \t"),
)
def test_the_scanner_gives_up_or_agrees_with_the_csv_module(rows, separator):
    text, width = "".join(separator.join(row) + "\n" for row in rows), len(rows[0])
    if columns := scanned(text, separator, width):
        expected = list(Dialect(separator, '"').reader(text.split("\n")[:-1]))
        assert all(any(map(str.strip, row)) and not any(row[width:]) for row in expected)
        assert [[cell.strip() for cell in row] for row in zip(*columns, strict=True)] == [
            [cell.strip() for cell in row[:width]] for row in expected
        ]


@settings(quick, max_examples=60)
@given(st.lists(st.text("0123456789.-", min_size=1, max_size=40), max_size=8))
@example(["-0.5", "5.", ".5", ".", "-", "1.2.3", "1-2", "0." + "0" * 29 + "1", "9" * 33])
def test_plain_decimals_agree_with_float(cells):
    cells = ["1", *cells]
    (column,) = scanned("\n".join(cells) + "\n", ",", 1)
    for cell, value in zip(cells, column.grid.numbers(".")[0], strict=True):
        try:
            expected = float(cell) if len(cell) <= 32 else np.nan
        except ValueError:
            expected = np.nan
        np.testing.assert_allclose(value, expected, rtol=0 if len(cell) <= 15 else 1e-15)


CELLS = [
    "1",
    "0",
    "2",
    "-3.5",
    "1,5",
    "1.234",
    "007",
    "1e999",
    "1e308",
    "inf",
    "nan",
    "",
    " ",
    "NA",
]
CELLS += [
    "a",
    "A.",
    "y",
    "id",
    "date",
    "Total",
    "#",
    '"',
    "'",
    "\n",
    "\0",
    "é",
    "²",
    "٣",
    "5 kg",
    "$",
]
CELLS += ["2024-01-31", "0000-00-00", "9999-12-31", "1/2/24", "31/1/24", "25:61", "45322", "True"]
OPTIONS = st.fixed_dictionaries(
    {"target": st.sampled_from([0, -1, "y", [0, 1]])},
    optional={
        "task": st.just("regression"),
        "header": st.booleans(),
        "embed": st.booleans(),
        "weight": st.just(1),
        "class_weights": st.just("balanced"),
        "split": st.sampled_from([{"group": 1}, {"time": 1}]),
        "columns": st.sampled_from([{1: "date"}, {1: "number"}, {1: "category"}]),
        "test_pct": st.just(30),
        "validation_pct": st.just(30),
    },
)


@st.composite
def tables(draw):
    """Each column draws on a few cells, so that many tables can be read."""
    choices = st.lists(st.sampled_from(CELLS) | st.text(max_size=3), min_size=1, max_size=3)
    rng, rows = np.random.default_rng(draw(st.integers(0, 9))), draw(st.sampled_from([1, 3, 8, 90]))
    columns = draw(st.lists(choices, min_size=2, max_size=4))
    return [[cells[rng.integers(len(cells))] for cells in columns] for _ in range(rows)]


@settings(quick, max_examples=150)
@given(rows=tables(), new=tables(), form=st.sampled_from([*",;\t ", None]), options=OPTIONS)
def test_no_table_gives_a_traceback(rows, new, form, options, load, encode, small_blocks):
    if form:
        rows, new = ("\n".join(map(form.join, table)) for table in (rows, new))
    try:
        data = load(rows, **options)
        assert np.isfinite(data.x).all() and np.isfinite(data.y).all() and len(data.rows["train"])
        for table in rows, new:
            assert np.isfinite(encode(data, table)[0]).all()
    except NNFrameError as error:
        assert str(error)


@settings(quick, max_examples=50)
@given(
    start=st.sampled_from(
        [b"", b"x,y\n1,", b"\xff\xfe", b"\x1f\x8b", b"PAR1", b"\xd0\xcf\x11\xe0"]
    ),
    rest=st.binary(max_size=60),
)
def test_no_bytes_give_a_traceback(start, rest, load):
    try:
        assert np.isfinite(load(start + rest, -1).x).all()
    except NNFrameError as error:
        assert str(error)
