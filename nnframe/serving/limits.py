"""How much one request may ask for."""

import zipfile
from contextlib import suppress
from pathlib import Path

from nnframe.errors import NNFrameError

MAX_BYTES = 16_000_000
MAX_UNPACKED_BYTES = 64_000_000
MAX_ROWS, MAX_EXPLAINED_ROWS = 100_000, 1000
MAX_FILES = 1000
MAX_BRACKETS = 1_000_000  # They are counted before JSON is parsed, which would take seconds.
MAX_CELLS = 5_000_000  # In an answer, and in the table that sparse rows of JSON make.
IDLE_SECONDS = 15  # A connection gets from once to twice this time for a request's headers.
BODY_SECONDS = 30  # A body must arrive within this time.


class TooLarge(NNFrameError):
    """A request that is past a limit."""


def check_limit(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise TooLarge(
            f"The request has more than the limit of {limit:,} {what}. Send it in several parts, "
            "or use nnframe predict."
        )


def check_unpacked(path: Path) -> None:
    """A file that cannot be unpacked passes, since its reader has the better message."""
    from xopen import xopen

    size = 0
    with suppress(Exception):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
        else:
            with xopen(path, "rb", threads=0) as file:
                while size <= MAX_UNPACKED_BYTES and (piece := file.read(2**20)):
                    size += len(piece)
    check_limit(size, MAX_UNPACKED_BYTES, "bytes once it is unpacked")
