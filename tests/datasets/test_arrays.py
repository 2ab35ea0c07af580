import tracemalloc

import numpy as np
import pytest

import nnframe as nn

X, Y = np.arange(200.0).reshape(100, 2), np.arange(100) // 50


def loaded(dataset, batch_size=32, seed=0):
    dataset.backend = nn.CPU(rng_seed=seed, batch_size=batch_size)
    dataset.load()
    return dataset


def test_split_of_synthetic_data_as_written():
    data = nn.UniformRandom(100, 10, 10, 5, validation_pct=10)
    data.backend = nn.CPU(rng_seed=0)
    data.backend.batch_size = 32
    with pytest.warns(UserWarning, match="rounds to no validation data"):
        data.load()
    for batches in data.inputs, data.targets:
        sizes = {split: [len(batch) for batch in batches[split]] for split in batches}
        assert sizes == {"train": [32, 32], "validation": [], "test": [10]}


def test_synthetic_split_uses_exact_arithmetic():
    data = loaded(nn.UniformRandom(100, 0, 1, 2, validation_pct=29), batch_size=1)
    assert (len(data.inputs["train"]), len(data.inputs["validation"])) == (71, 29)


def test_seed_settles_the_synthetic_data():
    a, b, c = (loaded(nn.UniformRandom(64, 0, 3, 2), seed=s).inputs["train"][0] for s in (1, 1, 2))
    assert np.array_equal(a, b) and not np.array_equal(a, c)


def test_real_data_keeps_every_row_shuffled_and_stratified():
    data = loaded(nn.Arrays(X, Y, validation_pct=25, test_pct=20))
    x = {split: np.concatenate(batches) for split, batches in data.inputs.items()}
    counts = {split: np.bincount(np.concatenate(y)).tolist() for split, y in data.targets.items()}
    assert counts == {"train": [30, 30], "validation": [10, 10], "test": [10, 10]}
    assert sorted(np.concatenate(list(x.values()))[:, 0]) == list(X[:, 0])
    assert [len(batch) for batch in data.inputs["train"]] == [32, 28]
    assert set(data.targets["train"][0][:10]) == {0, 1}


def test_class_with_one_row_is_trained_on():
    for seed in range(10):
        data = loaded(nn.Arrays(X, np.r_[Y[:-1], 2], validation_pct=45, test_pct=45), seed=seed)
        assert 2 in np.concatenate(data.targets["train"])


def test_folds_cover_the_rows_once():
    folds = [loaded(nn.Arrays(X, Y, fold=(i, 3))).inputs["validation"] for i in range(3)]
    assert sorted(np.concatenate([b for fold in folds for b in fold])[:, 0]) == list(X[:, 0])


def test_files_give_what_arrays_give(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", Y)
    np.savez(tmp_path / "both.npz", X=X, y=Y)
    expected = loaded(nn.Arrays(X, Y))
    for data in nn.Arrays(tmp_path / "x.npy", tmp_path / "y.npy"), nn.Arrays(tmp_path / "both.npz"):
        assert np.array_equal(loaded(data).inputs["train"][0], expected.inputs["train"][0])
        assert np.array_equal(data.targets["train"][0], expected.targets["train"][0])


def test_pickled_objects_are_not_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}, {}]))
    with pytest.raises(nn.NNFrameError, match="x.npy"):
        loaded(nn.Arrays(tmp_path / "x.npy", [0, 1]))


def test_own_dataset_defines_read():
    class Halves(nn.Dataset):
        def read(self):
            return X, np.array(["low", "high"])[Y]

    assert loaded(Halves()).data.target.labels == ["high", "low"]


@pytest.mark.parametrize(
    "x, y, message",
    [
        (np.where(X == 15, np.nan, X), Y, "row 7 of the inputs holds nan"),
        (X, np.r_[np.ones(99), np.inf], "row 99 of the targets holds inf"),
        (X, Y - 1, "label of row 0 is -1, which is out of range"),
        (X, Y[:99], "same number of rows"),
        ([[1, 2], [3]], [0, 1], "rows differ in length"),
        ([["a"], ["b"]], [0, 1], "Use Table for text"),
    ],
)
def test_bad_examples(x, y, message):
    with pytest.raises(nn.NNFrameError, match=message):
        loaded(nn.Arrays(x, y))


def test_a_fortran_ordered_file_stays_mapped(tmp_path):
    x = np.asfortranarray(np.random.default_rng(0).random((40_000, 200), "float32"))
    y = np.arange(len(x)) % 2
    np.save(tmp_path / "x.npy", x)
    mapped, in_memory = nn.Arrays(tmp_path / "x.npy", y), nn.Arrays(np.ascontiguousarray(x), y)
    in_memory.load()
    tracemalloc.start()
    try:
        mapped.load()
        hashes, peak = mapped.data.fingerprint(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 3
    assert hashes == in_memory.data.fingerprint()


@pytest.mark.parametrize("batches", [1, 2, 3])
def test_a_read_that_yields_batches_is_told_to_return_arrays(batches):
    class Stream(nn.Dataset):
        def read(self):
            for _ in range(batches):
                yield np.zeros((8, 2)), np.arange(8) % 2

    with pytest.raises(nn.NNFrameError, match=r"Stream.read\(\) must return \(x, y\).*yield"):
        Stream().load()


COUNTS = np.random.default_rng(0).geometric(0.1, 200)
ONE_HOT = np.eye(3)[np.arange(200) % 3]


@pytest.mark.parametrize(
    ("y", "task", "remedy"),
    [
        (COUNTS, None, r"counts, pass y.astype\(float\)"),
        (ONE_HOT, None, "one-hot.*argmax"),
        (ONE_HOT.astype(int), "classification", "one-hot.*argmax"),
    ],
)
def test_counts_and_one_hot_rows_are_told_their_remedy(y, task, remedy):
    with pytest.warns(UserWarning, match=remedy):
        nn.Arrays(np.zeros((200, 2)), y).load(task)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("y", "task"), [(COUNTS, "regression"), (ONE_HOT, "binary"), (np.arange(200) % 50, None)]
)
def test_targets_that_are_meant_as_they_are_get_no_warning(y, task):
    nn.Arrays(np.zeros((200, 2)), y).load(task)


def test_an_overridden_load_gets_the_version_of_the_splits_for_one_call_only():
    class Own(nn.Arrays):
        def load(self, task=None):
            super().load(task)
            versions.append(self.data.splitter.version)

    versions, dataset = [], Own(np.zeros((20, 2)), np.arange(20) % 2)
    dataset.load_for_training(plan_version=1)
    dataset.load()
    assert versions == [1, 2]
