"""Generated tables: nothing gives a traceback."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nnframe.errors import NNFrameError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
quick = settings(derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)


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


def test_the_fuzzer_makes_files_that_are_read_and_files_that_are_refused(tmp_path):
    fuzz = runpy.run_path(str(Path(__file__).with_name("fuzz.py")))["fuzz"]
    assert set(itertools.islice(fuzz(tmp_path / "input", seed=1), 20)) == {True, False}
