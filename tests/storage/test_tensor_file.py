import errno
import json
import os
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

from nnframe import NNFrameError
from nnframe.storage import tensor_file

TENSORS = {"a": np.arange(6, dtype=np.float32).reshape(2, 3), "count": np.array(7)}


@pytest.fixture
def path(tmp_path):
    tensor_file.save(tmp_path / "m.safetensors", "model", TENSORS, {"rate": 0.1})
    return tmp_path / "m.safetensors"


def test_it_is_an_ordinary_safetensors_file(path):
    np.testing.assert_equal(safetensors.numpy.load_file(path), TENSORS)


def test_bytes_are_those_that_the_library_writes(path):
    tensors = {f"é\n{code}": np.arange(6).astype(code).reshape(2, 3).T for code in "?bBhHiIqQefd"}
    tensors |= {"big": np.arange(3, dtype=">f4"), "none": np.zeros((0, 2)), "one": np.array(1.5)}
    tensor_file.save(path, "model", tensors, {"label": 'a "é"\\\x7f'})
    with safetensors.safe_open(path, "numpy") as file:
        plain = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
        assert path.read_bytes() == safetensors.numpy.save(plain, file.metadata())
    np.testing.assert_equal(tensor_file.load(path, "model")[0], tensors)


def test_saving_makes_no_copy(path):
    weights = np.ones(2**20)
    tracemalloc.start()
    tensor_file.save(path, "model", {"weights": weights}, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights.nbytes / 10


def test_no_memory_is_a_message_and_leaves_the_old_file(path):
    beyond_any_memory = np.broadcast_to(np.float32(0), (2**58,))
    with pytest.raises(NNFrameError, match="no memory left"):
        tensor_file.save(path, "model", {"weights": beyond_any_memory}, None)
    assert tensor_file.load(path, "model")[1] == {"rate": 0.1}


def test_every_flip_and_every_truncation_is_refused(path):
    good = path.read_bytes()
    flips = [
        good[:i] + bytes([good[i] ^ bit]) + good[i + 1 :]
        for i in range(len(good))
        for bit in (1, 128)
    ]
    for damaged in flips + [good[:i] for i in range(len(good))]:
        path.write_bytes(damaged)
        with pytest.raises(NNFrameError, match="m.safetensors"):
            tensor_file.load(path, "model")


@pytest.mark.parametrize(
    "metadata, message",
    [
        (None, "not an nnframe model"),
        ({"nnframe": json.dumps({"format": 2})}, "format 2, newer .* Upgrade"),
        ({"nnframe": "[" * 100_000}, "garbled"),
    ],
    ids=["foreign", "newer", "deep"],
)
def test_other_files_are_refused_with_the_cause(path, metadata, message):
    safetensors.numpy.save_file(TENSORS, path, metadata)
    with pytest.raises(NNFrameError, match=message):
        tensor_file.load(path, "model")


def test_model_is_not_a_checkpoint(path):
    with pytest.raises(NNFrameError, match="is a model file"):
        tensor_file.load(path, "checkpoint")


def test_full_disk_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(NNFrameError, match="No space left on device"):
        tensor_file.save(path, "model", {}, None, keep_as=path.with_name("before"))
    assert list(path.parent.iterdir()) == [path]
    assert tensor_file.load(path, "model")[1] == {"rate": 0.1}
