"""A table that is too large for memory gives what a small one does, and leaves nothing behind."""

import errno
import gc
import mmap
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import nnframe as nn
from nnframe.backends import cache, memory
from nnframe.datasets.table.snapshot import Snapshot
from nnframe.errors import NNFrameError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
linux = pytest.mark.skipif(sys.platform != "linux", reason="It needs /proc and ulimit -d.")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "cache").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def memory_for(monkeypatch, folder):
    def limit(size):
        gc.collect()
        share = (cache.cache.in_memory + size if size else 0) / memory.capacity()
        monkeypatch.setattr(cache, "MEMORY_SHARE", share)
        monkeypatch.setattr(cache, "physical_memory", lambda: size)

    return limit


def orders(rows, seed=0):
    rng = np.random.default_rng(seed)
    lines = ["order_id,day,shop,size,w,y"]
    for i, (a, b) in enumerate(rng.integers(1000, size=(rows, 2))):
        size, y = "" if i % 9 == 0 else a / 10, "" if i % 50 == 7 else "ab"[int(a + b > 1000)]
        lines.append(f"o{i},2024-03-{b % 28 + 1:02},s{a % 40},{size},{b % 3 + 1},{y}")
    return "\n".join(lines) + "\n"


def cache_files(folder):
    """The sizes of the files in the folder that this process has open."""
    links = [link for link in Path("/proc/self/fd").iterdir() if link.exists()]
    return [link.stat().st_size for link in links if link.readlink().parent == folder]


@pytest.mark.parametrize(("size", "inherits"), [(0, False), (20_000, True)])
def test_the_cache_changes_no_byte_of_a_run(
    write, tmp_path, memory_for, small_blocks, size, inherits
):
    paths = {"path": write(orders(600)), "test_path": write(orders(200, 1), "test.csv")}

    def run(name, **settings):
        table = nn.Table(target="y", weight="w", **paths)
        model = nn.MLP([nn.Dense()])
        nn.Train(table, model, 1, gradient_check=False, **settings).run(tmp_path / name)
        files = "model.safetensors", "held_out.csv"
        outcome = table.data.fingerprint(), [(tmp_path / name / f).read_bytes() for f in files]
        return not cache.is_mapped(table.data.x), outcome

    settings = {"init_from": tmp_path / "first"} if inherits and run("first") else {}
    in_memory, expected = run("memory", **settings)
    memory_for(size)
    assert in_memory and run("disk", **settings) == (False, expected)


@linux
def test_a_sweep_finds_the_same_winner_from_the_cache(write, tmp_path, memory_for):
    def winner(name):
        train = nn.Train(nn.Table(path, "y"), nn.MLP([nn.Dense()]), 1, gradient_check=False)
        nn.Sweep(train, {"batch_size": [16, 64]}, folds=2, workers=2).run(tmp_path / name)
        return nn.load(tmp_path / name).predict_proba(path).tobytes()

    path = write(orders(200))
    expected = winner("memory")
    memory_for(0)
    assert winner("disk") == expected


def test_memory_does_not_grow_with_the_cells(load, memory_for, monkeypatch):
    monkeypatch.setattr("nnframe.datasets.table.audits.MAX_ROWS", 100)
    rng = np.random.default_rng(0)
    columns = {f"c{i}": rng.normal(size=50_000) for i in range(100)}
    memory_for(0)
    tracemalloc.start()
    try:
        data = load(columns, "c0")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.75 * data.x.nbytes


def test_one_long_row_group_is_read_in_constant_memory(load, tmp_path):
    pandas, _ = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    data, rng = load(orders(50), drop=["day", "shop"]), np.random.default_rng(0)

    def peak(rows):
        table = pandas.DataFrame(rng.random((rows, 2)), columns=["size", "w"]).reset_index()
        table["order_id"] = table.pop("index").astype(str)
        table.to_parquet(
            path := tmp_path / "new.parquet", data_page_size=2**15, use_dictionary=False
        )
        tracemalloc.start()
        try:
            for chunk in data.encoder.chunks(path, data.target):
                last = chunk.ids["order_id"][-1]
            assert last == str(rows - 1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(17_000) > peak(60_000) / 1.3


@linux
def test_files_are_few_have_no_name_and_go_with_the_data(load, memory_for, folder):
    memory_for(0)
    spare = cache.cache.on_disk / 4  # A new file grows with what other tests still hold.
    data = load({f"c{i}": np.arange(40.0) % 7 * i for i in range(1, 300)}, "c1")
    gc.collect()
    assert sum(cache_files(folder)) < 3 * data.x.nbytes + spare
    assert len(cache_files(folder)) in (1, 2)
    assert not list(folder.iterdir())  # So a kill cannot leave one behind.
    del data
    gc.collect()
    assert not cache_files(folder)


@pytest.mark.parametrize("call", ["posix_fallocate", "write"])
def test_a_full_disk_gets_one_message(load, write, memory_for, folder, monkeypatch, call):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = write(orders(50))
    memory_for(0)
    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    assert cache.is_mapped(load(path).x)
    monkeypatch.setattr(os, call, full, raising=False)
    with pytest.raises(NNFrameError, match="cache in .* cannot grow .*No space left.* set TMPDIR"):
        load(path)


@linux
def test_a_disk_with_too_little_room_is_not_filled(load, memory_for, monkeypatch):
    memory_for(0)
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=10))
    monkeypatch.setattr(os, "posix_fallocate", lambda *arguments: pytest.fail("It took room."))
    with pytest.raises(NNFrameError, match="No space left"):
        load(orders(50))


@linux
def test_a_batch_asks_the_disk_for_the_pages_of_its_rows(memory_for):
    class File(mmap.mmap):
        def madvise(self, advice, start, size):
            super().madvise(advice, start, size)
            asked.append((start, start + size))

    page, asked = mmap.PAGESIZE, []
    x = np.ndarray((page, 25), np.float32, File(-1, 101 * page), 64)
    assert cache.prefetcher(x) is None
    memory_for(0)
    cache.prefetcher(x)(np.array([page - 1, 0]))
    assert asked == [(99 * page, 100 * page + 64), (0, 164)]


def test_a_file_that_changes_between_two_passes_is_refused(load, write):
    data = load(orders(50))
    assert data.read_ids(np.array([3])) == {"order_id": ["o3"]}
    write(orders(50).replace("o3,", "other,"))
    with pytest.raises(NNFrameError, match=r"table\.csv changed while it was being read"):
        data.read_ids(np.array([3]))


def test_a_folder_is_stale_once_it_gains_a_part_that_would_be_read(tmp_path):
    (tmp_path / "_temporary").mkdir()
    for name in "b.parquet", "_temporary/a.parquet":
        (tmp_path / name).touch()
    snapshot = Snapshot([tmp_path])
    (tmp_path / "_temporary/a.parquet").write_text("written")
    snapshot.check()
    (tmp_path / "_temporary/a.parquet").rename(tmp_path / "a.parquet")
    with pytest.raises(NNFrameError, match="changed while it was being read"):
        snapshot.check()


def test_more_rows_than_memory_can_split_are_refused(load, monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 1000)
    with pytest.raises(NNFrameError, match=r"to split 100 rows, needs .* Use fewer rows"):
        load(orders(100))


@linux
def test_a_limit_on_the_process_counts_as_its_memory():
    code = "from nnframe.backends.memory import capacity; print(capacity())"
    line = f'ulimit -d 1000000; "{sys.executable}" -c "{code}"'
    assert int(subprocess.check_output(line, shell=True)) == 1000000 * 1024
