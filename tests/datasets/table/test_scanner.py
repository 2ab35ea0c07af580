"""The scanner agrees with the csv module and float(). These run under AddressSanitizer too."""

import csv
import datetime
import io

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from nnframe.datasets.table.cells import spans
from nnframe.datasets.table.cells.dates import Dates
from nnframe.datasets.table.cells.numbers import BadCell
from nnframe.datasets.table.cells.spans import Memo, Spans
from nnframe.datasets.table.files.delimited import Dialect
from nnframe.datasets.table.files.scanner import scan

pytestmark = pytest.mark.skipif(not spans.BUILT, reason="The scanner was not built.")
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
        assert list(map(list, zip(*columns, strict=True))) == [row[:width] for row in expected]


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


@pytest.mark.parametrize("separator", ", ")
def test_any_characters_are_read_as_the_csv_module_does_or_left_to_it(separator):
    rng, read = np.random.default_rng(0), 0
    pieces = np.array([*'a1.-é"",,  \n', "12345678"])
    for size in rng.integers(1, 12, 3000):
        text, width = "".join(rng.choice(pieces, size)) + "\n", int(rng.integers(1, 3))
        if columns := scanned(text, separator, width):
            expected = list(Dialect(separator, '"').reader(text.split("\n")[:-1]))
            assert list(map(list, zip(*columns, strict=True))) == [r[:width] for r in expected]
            assert Memo().codes(len, columns[0]).tolist() == [len(row[0]) for row in expected]
            columns[0].grid.numbers("."), columns[0].times()
            read += 1
    assert read > 200


def test_a_memo_tells_cells_apart_and_saves_calls():
    rng, memo, calls = np.random.default_rng(0), Memo(), []

    def function(cell):
        calls.append(cell)
        return int(cell) + len(cell)

    for _ in range(6):
        cells = [str(n).zfill(n % 27) for n in rng.integers(4000, size=4000)]
        (column,) = scanned("\n".join(cells) + "\n", ",", 1)
        calls.clear()
        assert memo.codes(function, column).tolist() == [int(cell) + len(cell) for cell in cells]
    assert len(calls) < len(cells) / 3


def test_timestamps_are_read_from_their_bytes():
    def read(cells):
        return Dates(None).read(scanned("".join(f"a,{cell}\n" for cell in cells), ",", 2)[1])

    seconds = np.random.default_rng(0).integers(-6 * 10**10, 25 * 10**10, 1000).tolist()
    cells = [str(datetime.datetime(1970, 1, 1) + datetime.timedelta(0, each)) for each in seconds]
    np.testing.assert_array_equal(read(["", *cells]), [np.nan, *seconds])
    assert read(["2000-02-29", "1970-01-01T00:00:01"]).tolist() == [951_782_400, 1]
    for day in "1900-02-29", "2023-04-31", "2023-13-01", "2023-00-01", "2023-01-00", "2023-01-0x":
        with pytest.raises(BadCell):
            read([day])


@pytest.mark.parametrize("span", [(-1, 1), (0, -1), (1, 2), (2**31 - 1, 2**31 - 1)])
def test_a_span_outside_the_text_is_not_read(span):
    (column,) = scanned("1\n", ",", 1)
    column.grid.spans[0, 0] = span
    assert not column.grid.numbers(".") and column.times() is None
    for read in list, lambda cells: Memo().codes(len, cells):
        with pytest.raises(ValueError, match="do not describe"):
            read(column)
