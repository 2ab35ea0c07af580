import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nnframe import NNFrameError
from nnframe.storage import atomic


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_new_file_follows_the_umask_and_a_replaced_one_keeps_its_mode(tmp_path):
    path, before = tmp_path / "a", os.umask(0o027)
    try:
        atomic.write(path, "old")
    finally:
        os.umask(before)
    assert mode(path) == 0o640
    path.chmod(0o600)
    atomic.write(path, "new")
    assert (mode(path), path.read_text(), os.listdir(tmp_path)) == (0o600, "new", ["a"])


def test_read_only_file_is_refused(tmp_path):
    (path := tmp_path / "a").write_text("old")
    path.chmod(0o444)
    with pytest.raises(NNFrameError, match="read-only. Change the permissions"):
        atomic.write(path, "new")
    assert path.read_text() == "old"


def test_longest_name_is_written(tmp_path):
    atomic.write(path := tmp_path / ("a" * 255), "new")
    assert path.read_text() == "new"


@pytest.mark.parametrize(
    "name, remedy",
    [("a" * 256, "shorter name"), ("absent/a", "folder that exists"), (".", "not a folder")],
    ids=["long", "absent", "folder"],
)
def test_remedy_fits_the_cause(tmp_path, name, remedy):
    with pytest.raises(NNFrameError, match=remedy):
        atomic.write(tmp_path / name, "new")


def test_two_threads_leave_one_whole_file(tmp_path):
    both = threading.Barrier(2, timeout=60)

    def save(text):
        with atomic.writing(tmp_path / "a", text=True) as file:
            for part in text:
                file.write(part)
                file.flush()
                both.wait()

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(save, [["a", "aaaa"], ["bbb", "b"]]))
    assert (tmp_path / "a").read_text() in ("aaaaa", "bbbb")


def test_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        atomic.write(pipe, "new")
        assert reader.read() == "new"
