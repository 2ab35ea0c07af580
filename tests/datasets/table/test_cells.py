import math
from datetime import UTC, datetime

import numpy as np
import pytest

from nnframe.datasets.table.cells.dates import Dates, detect_day_first, is_date
from nnframe.datasets.table.cells.numbers import BadCell, Numbers, detect_decimal
from nnframe.datasets.table.cells.words import key


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        ("1,234.5", ".", 1234.5),
        ("12,34,567", ".", 1234567),
        ("1'234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1 234,5 €", ",", 1234.5),
        ("-$5", ".", -5),
        ("$-5", ".", -5),
        ("($1,200.50)", ".", -1200.5),
        ("7-", ".", -7),
        ("12.5 %", ".", 12.5),
        ("1,5E-3", ",", 0.0015),
        ("１２", ".", 12),
        ("-inf", ".", -math.inf),
    ],
)
def test_numbers_as_people_write_them(cell, decimal, value):
    assert Numbers(None, decimal).read([cell, "£1"]).tolist() == [value, 1]


@pytest.mark.parametrize("cell", ["1,5", "1_000", "1.2.3", "12-14", "(5", "1,23", "0x10", "e5"])
def test_what_only_looks_like_a_number_is_refused(cell):
    with pytest.raises(BadCell) as bad:
        Numbers(None).read(["1", cell])
    assert (bad.value.index, bad.value.cell) == (1, cell)


def test_missing_numbers():
    cells = ["", "  ", "?", "NA", "N/A", "n/a", "null", "NaN", "None", "#DIV/0!", "-"]
    assert np.isnan(Numbers(None).read(cells)).all()


@pytest.mark.parametrize(
    ("cells", "sign"),
    [(["1,234"], None), (["1,234", "0,123"], ","), (["1.234.567"], ","), (["1,234.5"], ".")],
)
def test_the_decimal_sign_is_taken_only_from_cells_that_show_it(cells, sign):
    assert detect_decimal(cells) == sign


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        *((cell, (2024, 1, 31)) for cell in ["2024-01-31", "2024/1/31", "31.01.2024", "31/1/24"]),
        *(
            (cell, (2024, 1, 31))
            for cell in ["31 Jan 2024", "31-JAN-24", "Wed, January 31st, 2024"]
        ),
        *((cell, (2024, 1, 31)) for cell in ["45322", "20240131", "1706659200", "1706659200000"]),
        ("2024-01", (2024, 1, 1)),
        ("2024-01-31T13:05:09.5", (2024, 1, 31, 13, 5, 9, 500_000)),
        ("2024-01-31 18:35+05:30", (2024, 1, 31, 13, 5)),
        ("31/01/2024 1:05 PM", (2024, 1, 31, 13, 5)),
        ("31/01/2024 12:05 am", (2024, 1, 31, 0, 5)),
        ("13:05", (1970, 1, 1, 13, 5)),
    ],
)
def test_dates_as_people_write_them(cell, moment):
    assert Dates(None, True).read([cell])[0] == datetime(*moment, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("cell", ["2024-02-30", "1.2.10", "may", "2024", "room 12", "18-24"])
def test_what_is_not_a_date(cell):
    assert not is_date(cell)


def test_the_order_of_day_and_month_is_taken_only_from_cells_that_show_it():
    columns = ["1/2/24"], ["1/2/24", "13/2/24"], ["1/2/24", "2/13/24"], ["01.02.2024"]
    assert [detect_day_first(cells) for cells in columns] == [None, True, False, True]


def test_spellings_of_one_category_share_a_key():
    assert key(" New\xa0York.") == key("new york")
    assert key("007") == key("7.0") != key("70")
    assert key("a") != key("A")
