import logging
from pathlib import Path

import numpy as np
import pytest

from nnframe.datasets.table import columns
from nnframe.datasets.targets import Classes, Values
from nnframe.errors import NNFrameError, SettingError

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

DATASETS = Path(__file__).parents[3] / "datasets"
N = np.arange(200)
NOISE = np.random.default_rng(0).normal(size=(3, 200))


def test_the_kind_of_each_column(kinds):
    table = {
        "row": (N + 1, "id"),
        "customerId": (N * 17 % 1009, "id"),
        "email": ([f"u{i}@example.org" for i in N], "id"),
        "store_id": (N % 5 * 11, "category"),
        "postcode": ([f"{i % 9 * 701:05}" for i in N], "category"),
        "doors": (["2", "3", "4", "more"] * 50, "category"),
        "flag": (N % 2 == 0, "category"),
        "year": (1800 + N, "number"),
        "income": (N * 7919 % 100_003, "number"),
        "paid": (N % 13, "number"),
        "joined": ([f"{i % 28 + 1}/3/2024" for i in N], "date"),
        "order_date": (20240101 + N % 28, "date"),
        "country": (["Peru"] * 200, "ignored"),
        "blank": ([""] * 200, "ignored"),
        "review": ([f"it came on day {i % 90} and was fine" for i in N], "ignored"),
    }
    found = kinds({name: cells for name, (cells, _) in table.items()})
    assert {name: found[name] for name in table} == {name: k for name, (_, k) in table.items()}


def test_kinds_can_be_overridden(kinds):
    table = {"row": N, "season": N % 4, "note": N % 3, "code": N % 5, "old": N % 6}
    wanted = {"row": "number", "season": "category", "note": "ignored", "code": "id"}
    found = kinds(table, columns=wanted, drop="old")
    assert {name: found[name] for name in table} == wanted | {"old": "ignored"}


def test_a_column_with_too_many_texts_is_let_go(kinds, monkeypatch):
    monkeypatch.setattr(columns, "MAX_TEXTS", 50)
    assert kinds({"word": [f"w{i % 60}x{i % 60}" for i in N]})["word"] == "id"


def test_the_table_of_columns_is_logged_with_the_task_and_how_to_override(load, caplog):
    with caplog.at_level(logging.INFO, "nnframe"):
        load(DATASETS / "penguins.csv", "species")
    assert "344 rows, 8 columns (utf-8, comma-separated, a header)" in caplog.text
    assert "sex                category  2 values ('male', 'female'), 11 missing" in caplog.text
    assert "classification into 3 classes" in caplog.text
    assert "dataset.task=regression" in caplog.text and "dataset.columns.NAME=" in caplog.text


def test_diabetes_is_a_regression(load):
    data = load(DATASETS / "diabetes.csv", "progression")
    assert data.x.shape == (442, 10)
    assert data.target.mean == pytest.approx([152.133], abs=1e-3)  # As scikit-learn's copy has.


def test_na_is_a_value_among_codes_and_none_among_labels(load):
    data = load("land,sex,y\nNA,NA,None\nFR,male,mild\nDE,female,None\nNA,male,mild\n")
    assert [f.labels for f in data.encoder.features] == [["DE", "FR", "NA"], ["", "female", "male"]]
    assert data.target.labels == ["None", "mild"]


def test_dates_in_doubt_are_refused_until_the_order_is_set(load):
    text = "day,y\n01/01/2024,a\n01/02/2024,b\n01/03/2024,a\n"
    with pytest.raises(NNFrameError, match="table.csv:3: .*'01/02/2024'.* Set day_first"):
        load(text)
    for day_first, days in (True, 60), (False, 2):
        (date,) = load(text, day_first=day_first).encoder.features
        assert date.high - date.low == days * 86_400


@pytest.mark.parametrize(
    ("y", "hint", "kind"),
    [
        (["no", "yes"] * 100, "regression", Classes),
        (N % 2, None, Classes),
        (N % 2, "regression", Values),
        (N % 10, None, Classes),
        (N % 26 + 1, None, Classes),
        (N % 7 + 3, None, Values),
        (N % 7 + 3, "classification", Classes),
        (np.sqrt(N).astype(int), None, Values),
        (N % 5 / 2, "classification", Values),
    ],
)
@pytest.mark.parametrize("as_file", [False, True])
def test_the_task_is_inferred(y, hint, kind, as_file, load):
    text = "x,y\n" + "".join(f"{a},{b}\n" for a, b in zip(NOISE[0], y, strict=True))
    assert isinstance(load(text if as_file else {"x": NOISE[0], "y": y}, hint=hint).target, kind)


def test_task_overrides_the_guess_and_the_hint(load):
    data = load({"x": NOISE[0], "y": N % 5 / 2}, hint="regression", task="classification")
    assert data.target.labels == [0, 0.5, 1, 1.5, 2]


def test_labels_keep_their_spelling_and_their_type(load):
    assert load("x,y\n1,10\n2,02\n3,10\n").target.labels == ["02", "10"]
    for y in [10, 2, 10], [True, False, True], [1.0, 0.0, 1.0], ["10", "2", "10"]:
        labels = load({"x": [1, 5, 3], "y": y}).target.labels
        assert labels == [y[1], y[0]] and type(labels[0]) is type(y[0])


def test_spellings_of_a_label_are_merged_aloud(load):
    with pytest.warns(match="read 'YES' as 'yes'"):
        assert load("x,y\n1,yes\n5,no\n3,YES\n4,yes\n").y.tolist() == [1, 0, 1, 1]


def test_several_targets_are_standardised_each(load):
    data = load({"x": NOISE[0], "a": NOISE[1] * 50 + 1e9, "b": NOISE[2]}, ["a", "b"])
    np.testing.assert_allclose(
        [data.y.mean(axis=0), data.y.std(axis=0)], [[0, 0], [1, 1]], atol=1e-5
    )
    np.testing.assert_allclose(
        data.target.decode(data.y)[:, 0], NOISE[1] * 50 + 1e9, atol=1e-3, rtol=0
    )


def test_rows_without_a_target_are_counted_and_left_out(load):
    with pytest.warns(match="left out 2 of 5 rows"):
        data = load("x,y\n1,1.5\n9,\n2,2.5\n9,NA\n3,0.5\n")
    assert len(data.x) == 3 and data.encoder.features[0].high == 3


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a"] * 200, "only one class"),
        ([f"name {i}" for i in N], "too many for classes"),
        ([None] * 200, "no row has a target"),
        ([*NOISE[1, 1:], np.inf], "row 199: the target 'y' is inf"),
        ([*NOISE[1, 1:], "high"], "row 199: column 'y' is numeric"),
    ],
    ids=range(5),
)
def test_a_target_that_cannot_be_learned_is_refused(y, message, load):
    with pytest.raises(NNFrameError, match=message):
        load({"x": NOISE[0], "y": y})


def test_constant_columns_are_kept_if_there_is_nothing_else(load):
    with pytest.warns(match="no column varies"):
        assert load(np.array([[1, 0], [1, 1]]), 1).x.tolist() == [[0], [0]]
    with pytest.raises(NNFrameError, match="no column to learn from .*'id': named like an id"):
        load({"id": N, "y": N % 2})


@pytest.mark.parametrize(
    ("leak", "y", "message"),
    [
        ({"state": np.array(["kept", "gone"])[N % 2]}, N % 2, "'state' gives away"),
        ({"score": NOISE[1]}, NOISE[1] > 0, "'score' gives away"),
        ({"log": NOISE[1]}, np.exp(NOISE[1] / 2), "'log' gives away"),
        ({"a": NOISE[1], "b": NOISE[2]}, NOISE[1] + NOISE[2], "'a' and 'b' together give away"),
    ],
)
def test_a_leak_is_named(leak, y, message, load):
    with pytest.warns(match=message):
        load({"x": NOISE[0], **leak, "y": y})


def test_a_file_sorted_by_class_is_no_leak_and_splits_evenly(load):
    y = ["a"] * 150 + ["b"] * 49 + ["c"]
    data = load({"x": NOISE[0], "odd": N % 2, "y": y}, test_pct=20, validation_pct=25)
    counts = {s: np.bincount(data.y[rows], minlength=3).tolist() for s, rows in data.rows.items()}
    assert counts["test"] == counts["validation"] == [30, 10, 0] and counts["train"] == [90, 29, 1]


def test_repeated_rows_are_counted(load):
    table = {"x": NOISE[0], "y": NOISE[1]}
    test = {"x": [*NOISE[0, :7], 9, 9], "y": [*NOISE[1, :7], 0, 1]}
    with pytest.warns(match="7 of the 9 test rows repeat"):
        load(table, test_path={"x": np.clip(test["x"], -3, 3), "y": test["y"]})


def test_a_group_stays_in_one_split_and_is_no_feature(load):
    table = {"x": NOISE[0], "patient": N % 20, "y": NOISE[1]}
    data = load(table, split={"group": "patient"}, test_pct=20, validation_pct=25)
    assert [len(set(rows % 20)) for rows in data.rows.values()] == [12, 4, 4]
    assert list(data.encoder.slices) == ["x"]


def test_a_split_by_time_holds_out_the_latest(load):
    days = np.datetime64("2024-01-01") + N[::-1]
    data = load({"day": days, "y": NOISE[1]}, split={"time": "day"}, test_pct=20, validation_pct=25)
    assert data.rows["test"].tolist() == list(range(40))
    assert data.rows["validation"].tolist() == list(range(40, 80))


@pytest.mark.parametrize("fold", [None, (1, 4)])
def test_statistics_come_from_training_rows_only(fold, load):
    data = load({"x": NOISE[0], "y": NOISE[1]}, test_pct=20, validation_pct=25, fold=fold)
    train = data.rows["train"]
    assert data.encoder.features[0].median == pytest.approx(np.median(NOISE[0, train]))
    assert data.target.mean == pytest.approx([NOISE[1, train].mean()])


def test_a_test_file_is_matched_by_name_and_its_odd_labels_are_shown(load, write):
    train = "x,y\n1,<=50K\n2,>50K\n3,<=50K\n"
    with pytest.warns(match=r"'<=50K\.', '>50K\.' match no training label \('<=50K', '>50K'\)"):
        data = load(train, test_path=write("y;x\n>50K.;1,5\n<=50K.;2\n", "test.csv"))
    assert data.y[data.rows["test"]].tolist() == [1, 0] and data.x[4, 0] == 0
    with pytest.raises(NNFrameError, match=r"'high', 'low' match no training label \('<=50K'"):
        load(train, test_path=write("x,y\n1,low\n2,high\n", "test.csv"))
    with pytest.raises(NNFrameError, match="lacks the target 'y'"):
        load(train, test_path=write("x\n1\n2\n", "test.csv"))


def test_the_groups_cannot_be_the_weights(load):
    table = {"x": [1, 2, 3], "g": [1, 1, 2], "y": list("aba")}
    with pytest.raises(NNFrameError, match="weight: names 'g', which holds the groups"):
        load(table, weight="g", split={"group": "g"})


def test_weights_of_rows_and_classes_multiply(load):
    table = {"x": [1, 5, 3, 4], "w": [1, 1, 2, 4], "y": ["a", "a", "a", "b"]}
    for settings, expected in [
        ({"weight": "w"}, [1, 1, 2, 4]),
        ({"class_weights": "balanced"}, [1, 1, 1, 3]),
        ({"weight": "w", "class_weights": {"b": 0.5}}, [1, 1, 2, 2]),
    ]:
        data = load(table, **settings)
        np.testing.assert_allclose(
            data.cost_weights(data.rows["train"]), expected / np.mean(expected)
        )
        assert (data.weights is None) == ("weight" not in settings)  # The metrics' weights.
    assert list(load(table, weight="w").encoder.slices) == ["x"]
    with pytest.raises(SettingError, match="there is no class 'c'"):
        load(table, class_weights={"c": 2})
    with pytest.raises(NNFrameError, match="row 1: the weight in column 'w' is -1"):
        load(table | {"w": [1, -1, 1, 1]}, weight="w")
