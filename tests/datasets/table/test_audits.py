import warnings

import numpy as np
import pytest

N = np.arange(1000)
NOISE = np.random.default_rng(0).normal(size=(3, 1000))
DAYS = np.datetime64("2020-01-01") + N
YES = N % 4 == 0
MOST = YES & (N % 40 > 0)  # 90% of that class.


@pytest.fixture
def said(load):
    def said(rows, **settings):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            load(rows, **{"test_pct": 20} | settings)
        return " ".join(str(warning.message) for warning in caught)

    return said


@pytest.mark.parametrize(
    "column",
    [
        np.where(MOST, NOISE[1], np.nan),
        np.where(MOST, np.nan, NOISE[1]),
        np.where(MOST, np.array(["a", "b", "c"])[N % 3], ""),
        np.where(MOST, DAYS, np.datetime64("NaT")),
    ],
    ids=["filled", "empty", "text", "date"],
)
def test_a_column_that_is_filled_or_empty_for_one_class_is_a_leak(column, said):
    assert "'refund' gives away" in said({"x": NOISE[0], "refund": column, "y": YES})


def test_gaps_that_are_only_commoner_in_one_class_are_no_leak(said):
    gaps = np.where(MOST | (NOISE[2] > 1), np.nan, NOISE[1])
    assert not said({"x": NOISE[0], "gaps": gaps, "y": YES})


@pytest.mark.parametrize("embed", [False, True])
def test_rows_that_differ_only_in_rare_labels_are_no_repeats(embed, said):
    shops = [f"shop {i + 1000 if i < 600 else i // 2}" for i in N]
    rows = {"shop": shops, "size": N % 2, "y": N % 3 == 0}
    assert "repeat" not in said(rows, embed=embed, columns={"shop": "category"})


def test_copies_with_rare_labels_are_repeats(said):
    rows = {"shop": [f"shop {i // 2}" for i in N], "size": N // 2 % 7, "y": N // 2 % 3 == 0}
    assert "repeat a training row" in said(rows)


@pytest.mark.parametrize(
    "y",
    [N * 0.5, N / 300 + NOISE[1], np.sin(N / 58) + NOISE[1] / 2, N + 100 * NOISE[1] > 500],
    ids=["exact", "trend", "seasons", "classes"],
)
def test_a_series_is_to_be_split_by_time_and_keeps_its_date(y, said):
    rows = {"day": DAYS, "x": NOISE[0], "y": y}
    advice = said(rows)
    assert "dataset.split={time: day}" in advice and "drop" not in advice
    assert not said(rows, split={"time": "day"})


def test_a_date_that_the_target_ignores_is_no_series(said):
    assert not said({"day": DAYS, "x": NOISE[0], "y": NOISE[0] + NOISE[1]})


def test_a_few_visits_to_the_field_are_no_series(said):
    days = DAYS[N // 400 * 365 + N % 20]  # On each day, one kind of bird is counted.
    assert not said({"day": days, "x": NOISE[0], "y": N % 20 // 7})
