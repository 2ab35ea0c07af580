import gzip
import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnframe as nn

IMAGES = b"\0\0\x08\x03" + struct.pack(">3I", 4, 2, 3) + bytes(range(0, 240, 10))
LABELS = b"\0\0\x08\x01" + struct.pack(">I", 4) + bytes([0, 1, 0, 1])


def load(folder, images, labels=LABELS):
    files = [folder / "images", folder / "labels"]
    for file, content in zip(files, (images, labels), strict=True):
        file.write_bytes(content)
    data = nn.IDX(*files, *files, validation_pct=0)
    data.load()
    return data


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_bytes_are_scaled_to_one(tmp_path, pack):
    data = load(tmp_path, pack(IMAGES), pack(LABELS))
    np.testing.assert_allclose(
        data.inputs["test"][0], np.arange(0, 240, 10).reshape(4, 2, 3) / 255, rtol=1e-6
    )
    assert data.targets["test"][0].tolist() == [0, 1, 0, 1]


def test_floats_are_big_endian(tmp_path):
    data = load(tmp_path, b"\0\0\x0d\x02" + struct.pack(">2I4f", 4, 1, 1.5, 2, 3, 4))
    assert data.inputs["test"][0].tolist() == [[1.5], [2], [3], [4]]


@pytest.mark.parametrize(
    "images, message",
    [
        (IMAGES[:-1], "truncated .* 23 of the 24 bytes"),
        (IMAGES[:9], "truncated .* within its header"),
        (gzip.compress(IMAGES, mtime=0)[:-12], "truncated"),
        (IMAGES + b"!", "goes on beyond"),
        (b"<html>", "not an .npy, .npz or IDX file"),
        (b"\0\0\x08\x02" + b"\xff" * 8, "needs .* of memory"),
        (b"\0\0\x08\x01\0\0\0\x01\0", "1 images, but .* 4 labels"),
    ],
)
def test_bad_file_is_named(tmp_path, images, message):
    with pytest.raises(nn.NNFrameError, match=f"images.*{message}"):
        load(tmp_path, images)


def test_absent_files_say_how_to_get_them(tmp_path):
    with pytest.raises(nn.NNFrameError, match="apt install dataset-fashion-mnist"):
        nn.IDX(tmp_path / "a", tmp_path / "b").load()


@given(
    st.integers(0, 20),
    st.binary(max_size=4),
    st.integers(0, 45),
    st.sampled_from([bytes, gzip.compress]),
)
def test_no_file_gives_a_traceback(tmp_path, place, noise, length, pack):
    damaged = (IMAGES[:place] + noise + IMAGES[place + len(noise) :])[:length]
    with suppress(nn.NNFrameError):
        assert len(load(tmp_path, pack(damaged)).inputs["test"][0]) == 4
