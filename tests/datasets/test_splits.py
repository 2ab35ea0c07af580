import itertools
import re
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnframe as nn
from nnframe.datasets.splits import Splitter

ROWS = np.arange(100)


def plan(ensemble=1, count=100, **settings):
    return Splitter(np.random.default_rng(0), count, **settings).plan(ensemble)


def test_held_out_rows_are_the_share_asked_for():
    rows = plan(test_pct=30, validation_pct=10).rows
    assert list(map(len, rows.values())) == [63, 7, 30]
    assert sorted(np.concatenate(list(rows.values()))) == ROWS.tolist()


def test_every_fold_has_its_share_of_each_class():
    folds = plan(5, classes=(ROWS >= 80).astype(int)).members
    assert [((held < 80).sum(), (held >= 80).sum()) for _, held in folds] == [(16, 4)] * 5
    assert sorted(np.concatenate([held for _, held in folds])) == ROWS.tolist()


def test_a_class_with_one_row_is_never_held_out():
    assert all(99 in kept for kept, _ in plan(5, classes=ROWS // 99).members)


def test_rows_of_one_time_stay_together():
    assert plan(times=ROWS // 10, test_pct=15).rows["test"].tolist() == list(range(80, 100))


@pytest.mark.parametrize("gap", [0, 3])
def test_folds_by_time_roll_as_scikit_learns_do(gap):
    selection = pytest.importorskip("sklearn.model_selection")
    for i, (train, held) in enumerate(selection.TimeSeriesSplit(4, gap=gap).split(ROWS)):
        rows = plan(times=ROWS, fold=(i, 4), gap=gap).rows
        assert (rows["train"].tolist(), rows["validation"].tolist()) == (list(train), list(held))


def test_a_gap_lies_before_each_scored_stretch():
    rows = plan(times=ROWS, test_pct=20, validation_pct=20, gap=5).rows
    assert [(min(r), max(r)) for r in rows.values()] == [(0, 54), (60, 74), (80, 99)]
    with pytest.raises(nn.NNFrameError, match="gap: is 80, which leaves none of 80 rows"):
        plan(times=ROWS, test_pct=20, gap=80)


def test_with_fewer_groups_than_members_every_member_validates():
    made = plan(5, groups=np.repeat([0, 1, 2], [90, 7, 3]), validation_pct=20)
    assert [len(held) for _, held in made.members] == [90, 7, 3, 90, 7]
    assert "divided into 3 folds only" in made.notes[0] and made.max_folds == 3


@pytest.mark.parametrize(
    "settings, note",
    [
        ({"ensemble": 5}, "validation_pct is 0, but each member of an ensemble holds out 20%"),
        ({"groups": ROWS % 3, "fold": (4, 5)}, "into 3 only. Fold 4 is empty"),
        ({"count": 4, "validation_pct": 20}, "that is one row of 4"),
        ({"count": 1, "validation_pct": 20}, "none of 1 rows could be held out. No rows validate"),
        ({"groups": ROWS // 50, "test_pct": 10}, "test_pct is 10, but .* made it 50 of 100"),
        ({"given_test": 5, "test_pct": 30}, "test_pct plays no part"),
        ({"batch_size": 32, "validation_pct": 20}, "whole batches, and 20% of 3 batches rounds"),
    ],
)
def test_a_setting_that_is_not_honoured_gets_a_note(settings, note):
    assert re.search(note, " ".join(plan(**settings).notes))


@given(
    st.lists(st.tuples(st.integers(0, 8), st.integers(0, 30)), min_size=1, max_size=60),
    st.sets(st.sampled_from(["groups", "times"])),
    st.sampled_from([1, 2, 7]),
    st.sampled_from([None, 2, 4]),
    st.sampled_from([0, 20, 70]),
)
def test_no_scorer_trains_on_its_rows_their_groups_or_their_future(rows, by, ensemble, k, pct):
    columns = dict(zip(["groups", "times"], np.array(rows).T, strict=True))
    settings = {name: columns[name] for name in by} | {"test_pct": pct, "validation_pct": 20}
    folds = [(i, k) for i in range(k)] if k else [None]
    plans = [plan(ensemble, len(rows), fold=fold, **settings) for fold in folds]
    for made in plans:
        assert len(made.members) == ensemble
        shared = [made.rows["test"]] + [made.rows["validation"]] * (not made.out_of_fold)
        for train, own in made.members:
            assert len(train)
            for held in filter(len, [own, *shared]):
                assert not set(train) & set(held)
                if "groups" in by:
                    assert not set(columns["groups"][train]) & set(columns["groups"][held])
                if "times" in by:
                    assert columns["times"][train].max() < columns["times"][held].min()
    parts = [fold.held_out for made in plans for fold in made.scored("validation")]
    assert not any(set(a) & set(b) for a, b in itertools.combinations(parts, 2))


def test_arrays_are_split_by_order_and_by_a_file_of_groups(tmp_path):
    np.save(tmp_path / "g.npy", np.array(list("abcde"))[ROWS // 20])
    both = {"time": "order", "group": tmp_path / "g.npy"}
    data = nn.Arrays(ROWS, ROWS % 2, test_pct=20, validation_pct=25, split=both)
    data.load()
    held = [np.concatenate(data.inputs[s]).ravel().tolist() for s in ("validation", "test")]
    assert held == [list(range(60, 80)), list(range(80, 100))]


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"split": {"group": ROWS[:9]}}, r"split.group: must have an entry for each of the 100"),
        ({"split": {"time": np.where(ROWS, ROWS, np.nan)}}, "lacks the time of some rows"),
        ({"split": {"time": ROWS.astype(str)}}, "must be `order`, or hold numbers"),
        ({"split": {"group": ROWS * 0}}, "has one value only"),
        ({"split": {}}, "must have the key group, or time"),
        ({"gap": 3}, "gap: is for a split by time"),
    ],
)
def test_a_bad_split_of_arrays_is_refused(settings, message):
    with pytest.raises(nn.NNFrameError, match=message):
        nn.Arrays(ROWS, ROWS % 2, **settings).load()


def test_a_users_dataset_keeps_its_own_split_and_gap():
    @dataclass
    class Fields(nn.Dataset):
        rows: int
        split: str = "train"
        gap: float = 0.5

        def read(self):
            return ROWS[: self.rows] + self.gap, ROWS[: self.rows] % 2

    class Method(nn.Dataset):
        def split(self):
            return ROWS, ROWS % 2

        def read(self):
            return self.split()

    for dataset, first in (Fields(50, "test", 0.25), 0.25), (Method(), 0):
        dataset.load()
        assert dataset.data.x[0] == first
        again = nn.Dataset.from_config(dataset.get_config(), [type(dataset)])
        assert again.get_config() == dataset.get_config()


@pytest.mark.parametrize("own", [{"time": "2020"}, {}, "random"])
def test_a_users_own_split_field_does_not_divide_the_rows(own):
    @dataclass
    class Own(nn.Dataset):
        split: dict | str

        def read(self):
            return ROWS, ROWS % 2

    ours, theirs = nn.Arrays(ROWS, ROWS % 2, test_pct=20), Own(own)
    for dataset in ours, theirs:
        dataset.load()
    assert theirs.data.rows["test"].tolist() == ours.data.rows["test"].tolist()


def test_a_gap_need_not_fit_the_division_that_a_fold_replaces():
    rows = plan(times=ROWS, validation_pct=90, fold=(0, 3), gap=20).rows
    assert (rows["train"].max(), rows["validation"].min()) == (4, 25)


def test_dates_with_a_time_zone_are_ordered_by_their_instant():
    pd = pytest.importorskip("pandas")
    # The clocks go back at 01:00 UTC, where the test rows begin.
    times = pd.date_range("2020-10-24 23:40", periods=100, freq="min", tz="UTC")
    times = pd.Series(times.tz_convert("Europe/Paris")[::-1])
    frame = pd.DataFrame({"t": times, "x": np.sin(ROWS), "y": np.cos(ROWS)})
    arrays = nn.Arrays(ROWS, ROWS % 2, test_pct=20, split={"time": times})
    for dataset in arrays, nn.Table(frame, "y", split={"time": "t"}):
        dataset.load()
        assert dataset.data.rows["test"].tolist() == list(range(20))
    for split in {"time": times.where(ROWS > 0)}, {"group": times.astype("string").where(ROWS > 0)}:
        with pytest.raises(nn.NNFrameError, match="lacks the"):
            nn.Arrays(ROWS, ROWS % 2, split=split).load()
