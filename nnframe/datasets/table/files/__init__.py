"""From a file or a data frame to named columns of cells, a block of rows at a time."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nnframe.datasets.table.files import delimited, frames
from nnframe.datasets.table.files.source import Format, Source
from nnframe.errors import NNFrameError

WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@contextlib.contextmanager
def open_table(rows: Any, form: Format, known: Sequence[str]) -> Iterator[Source]:
    """Opens a path by its first bytes, whatever its name. `known` names help to find the header."""
    if not isinstance(rows, str | os.PathLike):
        yield frames.from_memory(rows, form)
        return
    path = Path(rows)
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb", buffering=2**16))
            magic = file.peek(4)[:4]  # type: ignore[attr-defined]
        except FileNotFoundError:
            raise NNFrameError(f"{path}: there is no such file. Check the path.") from None
        except OSError as error:
            raise NNFrameError(f"{path}: {error.strerror}. Give a file to read.") from None
        if magic == b"PAR1":
            yield frames.from_parquet(file, str(path), form)
        elif magic in WORKBOOK_MAGIC:
            yield frames.from_workbook(file, str(path), form, known)
        else:
            yield delimited.from_text(file, str(path), form, known, stack)
