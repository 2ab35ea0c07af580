"""Writing a file so that a crash leaves the old one or the new one, never a mixture."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from nnframe.errors import NNFrameError

PARTIAL = ".partial"


@contextmanager
def writing(path: Path, text: bool = False, keep_as: Path | None = None) -> Iterator[IO[Any]]:
    """A file to the side of `path`, which takes its place once it is complete and on disk.

    The file that it replaces is renamed to `keep_as`, if that is given.
    """
    path = Path(os.path.realpath(path))
    side = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with open(side, "w", encoding="utf-8", newline="") if text else open(side, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if keep_as and path.exists():
            os.replace(path, keep_as)
        os.replace(side, path)
        _sync_folder(path.parent)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            side.unlink()


def write(path: Path, content: str | bytes, keep_as: Path | None = None) -> None:
    with writing(path, isinstance(content, str), keep_as) as file:
        file.write(content)


def cannot_write(path: Path, error: OSError) -> NNFrameError:
    return NNFrameError(
        f"{path} cannot be written: {error.strerror or error}. Free some space, or choose a folder "
        "that exists and that you may write to. What was saved before is intact."
    )


def _sync_folder(folder: Path) -> None:
    """Makes the rename last through a power cut. Windows and some network drives cannot."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
