import numpy as np

from nnframe.datasets.splits import Splitter

ROWS = np.arange(100)


def splitter(**columns):
    return Splitter(np.random.default_rng(0), **columns)


def test_held_out_rows_are_the_share_asked_for():
    kept, held = splitter().hold_out(ROWS, 30)
    assert len(held) == 30 and sorted([*kept, *held]) == ROWS.tolist()


def test_every_fold_has_its_share_of_each_class():
    folds = splitter(classes=(ROWS >= 80).astype(int)).folds(ROWS, 5)
    assert [((held < 80).sum(), (held >= 80).sum()) for _, held in folds] == [(16, 4)] * 5
    assert sorted(np.concatenate([held for _, held in folds])) == ROWS.tolist()


def test_a_class_with_one_row_is_never_held_out():
    assert all(99 in kept for kept, _ in splitter(classes=ROWS // 99).folds(ROWS, 5))


def test_folds_keep_groups_whole_and_are_the_same_when_asked_again():
    by_group = splitter(groups=ROWS % 10)
    first, again = by_group.folds(ROWS, 5), by_group.folds(ROWS, 5)
    assert all(len(held) == 20 and not set(kept % 10) & set(held % 10) for kept, held in first)
    assert all((a[1] == b[1]).all() for a, b in zip(first, again, strict=True))


def test_rows_of_one_time_stay_together():
    assert splitter(times=ROWS // 10).hold_out(ROWS, 15)[1].tolist() == list(range(80, 100))
