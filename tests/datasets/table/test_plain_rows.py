import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.features import Code, Frequency, Number, OneHot
from nnframe.datasets.table.files.source import Format
from nnframe.datasets.table.plain_rows import PlainRows
from nnframe.datasets.targets import Values

FEATURES = [
    Number("size", 0.3, 0.07, -5, 5, indicator=True),
    OneHot("colour", ["", "red", "7"]),
    Number("count", 40, 13, 0, 100),
    Code("flag", ["no", "yes"]),
    Frequency("town", ["Oslo", "Lima", "2.5"], [9, 5, 2], 1),
]
PLAIN = {
    "id": st.integers(-9, 9) | st.just(" a "),
    "size": st.floats(-15, 15) | st.integers(-15, 15) | st.none(),
    "colour": st.sampled_from(["red", " RED.", 7, 7.0, "007", None, "n/a"]),
    "count": st.integers(0, 200),
    "flag": st.sampled_from([True, False, 0, 1, "Y"]),
    "town": st.sampled_from(["Oslo", "lima", 2.5]),
}
ROW = {"id": 1, "size": 0.5, "colour": "red", "count": 3, "flag": True, "town": "Oslo"}


def encoder(dtype="float32"):
    form = Format(header=True, binding=False, extra_missing={"count": ["-1"]})
    return TableEncoder(FEATURES, [*PLAIN, "note", "y"], ["y"], ["id"], form, dtype)


@settings(max_examples=60)
@given(
    st.lists(st.fixed_dictionaries(PLAIN), min_size=1, max_size=4),
    st.sampled_from(["float32", "float64"]),
)
def test_plain_rows_get_the_bits_of_the_full_reader_which_warns_of_nothing(rows, dtype):
    with warnings.catch_warnings(action="error"):
        (expected,) = encoder(dtype).chunks(rows, Values(["y"]))
    chunk = PlainRows(encoder(dtype)).chunk(rows)
    assert chunk.x.tobytes() == expected.x.tobytes() and chunk.ids == expected.ids


@pytest.mark.parametrize(
    "cells",
    [
        *({"count": cell} for cell in (-1, -2, 201, None, np.nan, "3", True, 10**400)),
        *({"town": cell} for cell in ("Rome", None, ["Oslo"])),
        {"id": 1.5},
        {"note": {"size": 1}},
        {"y": 1},
        {"Size": 1},
    ],
)
def test_any_other_row_is_left_to_that_reader(cells):
    plain = PlainRows(encoder())
    assert plain.chunk([ROW]) is not None
    assert plain.chunk([ROW | cells]) is None and plain.chunk([ROW, ROW | cells]) is None
