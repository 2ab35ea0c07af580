import numpy as np
import pytest

from nnframe.datasets import Table
from nnframe.datasets.table.files import delimited


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def load(write):
    """Loads text, bytes, a path or columns. Every row is a training row unless asked otherwise."""

    def load(rows, target="y", hint=None, **settings):
        path = write(rows) if isinstance(rows, str | bytes) else rows
        table = Table(path, target, **{"validation_pct": 0, "test_pct": 0} | settings)
        table.load(hint)
        return table.data

    return load


@pytest.fixture
def encode(write):
    """New rows' inputs, ids and targets, by the encoder of loaded data."""

    def encode(data, rows):
        rows = write(rows, "new.csv") if isinstance(rows, str | bytes) else rows
        xs, ids, ys, *_ = zip(*data.encoder.chunks(rows, data.target), strict=True)
        ids = {name: [cell for part in ids for cell in part[name]] for name in ids[0]}
        return np.concatenate(xs), ids, None if ys[0] is None else np.concatenate(ys)

    return encode


@pytest.fixture
def kinds(load):
    def kinds(table, **settings):
        count = len(next(iter(table.values())))
        other = {"other": np.arange(count) % 7, "y": np.sin(np.arange(count) ** 2)}
        return {row["column"]: row["kind"] for row in load(other | table, **settings).columns}

    return kinds


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a file of a few hundred rows go the way of a large one."""
    monkeypatch.setattr(delimited, "FIRST_CHARACTERS", 100)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1000)
    monkeypatch.setattr(delimited, "ROOM_PER_COLUMN", 0)
