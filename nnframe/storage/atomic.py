"""Writes a file so that a crash leaves the old one or the new one, never a mixture."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from nnframe.errors import NNFrameError

PARTIAL = ".partial"
TEXT = {"mode": "w", "encoding": "utf-8", "newline": ""}

REMEDIES = {
    errno.ENOSPC: "Free some space.",
    errno.EDQUOT: "Free some space.",
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or choose another disk.",
    errno.ENAMETOOLONG: "Choose a shorter name.",
    errno.ENOENT: "Choose a folder that exists.",
    errno.ENOTDIR: "Choose a folder that exists.",
    errno.EISDIR: "Name a file, not a folder.",
    errno.EEXIST: "Name a folder, not a file.",
    errno.EACCES: "Change the permissions, or choose another place.",
}


@contextmanager
def writing(path: Path, text: bool = False, keep_as: Path | None = None) -> Iterator[IO[Any]]:
    """Opens a temporary file, which replaces `path` once it is complete and on disk.

    The file that it replaces is renamed to `keep_as`, if that is given. A pipe or a device cannot
    be replaced, so it is written directly.
    """
    mode: dict[str, Any] = TEXT if text else {"mode": "wb"}
    try:
        if path.exists() and not path.is_file():
            with open(path, **mode) as file:
                yield file
            return
        with _replacing(Path(os.path.realpath(path)), keep_as) as new, open(new, **mode) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except BrokenPipeError:  # The caller knows whether a reader may leave early.
        raise
    except OSError as error:
        raise cannot_write(path, error) from error


@contextmanager
def _replacing(path: Path, keep_as: Path | None) -> Iterator[Path]:
    # A rename ignores the old file's permissions, and os.access lets root write anything.
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "it is read-only")
    # A file within a temporary folder follows the umask, which a temporary file does not.
    with tempfile.TemporaryDirectory(PARTIAL, ".", path.parent, ignore_cleanup_errors=True) as tmp:
        temporary = Path(tmp, "new")
        yield temporary
        if path.exists():
            with suppress(OSError):  # The user or the file system may not allow all of this.
                shutil.copymode(path, temporary)
                if hasattr(os, "chown"):
                    os.chown(temporary, path.stat().st_uid, path.stat().st_gid)
            if keep_as:
                os.replace(path, keep_as)
        os.replace(temporary, path)
    # This makes the rename last through a power cut. Windows and some network drives cannot.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def remove_leftovers(folder: Path) -> None:
    """Removes what killed writers left. Nobody may be writing in the folder."""
    for leftover in folder.glob(f".*{PARTIAL}"):
        if leftover.is_dir():
            shutil.rmtree(leftover, ignore_errors=True)
        else:
            leftover.unlink()


def write(path: Path, content: str | bytes) -> None:
    with writing(path, isinstance(content, str)) as file:
        file.write(content)


def cannot_write(path: Path, error: OSError) -> NNFrameError:
    remedy = REMEDIES.get(error.errno or 0, "Choose another place.")
    return NNFrameError(
        f"{path} cannot be written: {error.strerror or error}. {remedy} "
        "What was saved before is intact."
    )
