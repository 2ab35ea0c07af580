"""From a file or a data frame to named columns of cells, a block of rows at a time."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nnframe.datasets.table.files import arff, arrow, delimited, frames, json_files, workbooks
from nnframe.datasets.table.files.packing import BUFFER, ZIP, unpack
from nnframe.datasets.table.files.source import Format, Source
from nnframe.datasets.table.files.text import Text
from nnframe.errors import NNFrameError

PARQUET = re.compile(rb"PAR1.*[\x00-\x08\x15]", re.DOTALL)  # A header may start with PAR1 too.
FEATHER = b"ARROW1\0\0"
WORKBOOKS = (ZIP, b"\xd0\xcf\x11\xe0")


@contextlib.contextmanager
def open_table(rows: Any, form: Format, known: Sequence[str]) -> Iterator[Source]:
    """Opens a path by its first bytes, whatever its name. `known` names help to find the header."""
    if isinstance(rows, Source):
        yield rows
    elif not isinstance(rows, str | os.PathLike):
        yield frames.from_memory(rows, form, known)
    elif os.path.isdir(rows):
        yield arrow.from_folder(Path(rows), form)
    else:
        with contextlib.ExitStack() as stack:
            yield _from_file(Path(rows), form, known, stack)


def _from_file(
    path: Path, form: Format, known: Sequence[str], stack: contextlib.ExitStack
) -> Source:
    name = str(path)
    try:
        file = stack.enter_context(path.open("rb", buffering=BUFFER))
    except FileNotFoundError:
        raise NNFrameError(f"{path}: there is no such file. Check the path.") from None
    except OSError as error:
        raise NNFrameError(f"{path}: {error.strerror}. Give a file to read.") from None
    stream, size = unpack(file, name, stack)
    start = stream.peek(BUFFER)
    if PARQUET.match(start):
        return arrow.from_parquet(stream, name, form)
    if start.startswith(FEATHER):
        return arrow.from_feather(stream, size, name, form)
    if start.startswith(WORKBOOKS):
        return workbooks.from_workbook(stream, name, form, known)
    text = Text(stream, size, name, form, stack)
    if json_files.JSON.match(text.start):
        return json_files.from_json(text, form, known)
    if arff.ARFF.match(text.start):
        return arff.from_arff(text, form)
    return delimited.from_delimited(text, form, known, stack)
