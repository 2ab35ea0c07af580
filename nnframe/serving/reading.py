"""From a request's JSON or files to a model's inputs, by the readers of `nnframe predict`.

Those readers take a string for a path, so no string of a request is ever handed to them.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnframe.datasets.encoders import Chunk, check_inputs
from nnframe.datasets.images.encoder import ImageEncoder
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.files import open_table
from nnframe.datasets.table.files.json_files import from_values, parse_json
from nnframe.errors import NNFrameError, brief, collected_warnings, warn
from nnframe.predictor import Predictor
from nnframe.serving.limits import MAX_BRACKETS, MAX_CELLS, MAX_ROWS, check_limit, check_unpacked

NAME = "The request"


class Upload(NamedTuple):
    name: str  # It is empty for a file that is the whole body.
    content: bytes


class Rows(NamedTuple):
    size: int  # It is known before any row is encoded.
    chunks: Iterator[Chunk]


Body = bytes | list[Upload]  # Bytes are JSON.


def json_values(body: bytes) -> list[Any]:
    """One value, or one for each line of JSON Lines."""
    if len(body) > MAX_BRACKETS:
        check_limit(body.count(b"[") + body.count(b"{"), MAX_BRACKETS, "opening brackets")
    try:
        values = parse_json(body.decode().removeprefix("\ufeff"), NAME)
    except UnicodeDecodeError as error:
        raise NNFrameError(f"{NAME} is not UTF-8 at byte {error.start:,}. Encode it so.") from None
    if not (values and values[0] and isinstance(values[0], list | dict)):
        got = brief(values[0]) if values else "nothing"
        raise NNFrameError(f"{NAME} must be a list of rows, or one row, but it holds {got}.")
    return values


def json_rows(values: list[Any]) -> list[Any]:
    return values[0] if len(values) == 1 and type(values[0]) is list else values


@contextmanager
def read(predictor: Predictor, body: Body) -> Iterator[Rows]:
    if isinstance(body, bytes):
        yield _from_json(predictor, json_values(body))
        return
    with tempfile.TemporaryDirectory(prefix="nnframe-") as folder:
        # A graph's encoder asks for this suffix. Every reader goes by a file's first bytes.
        uploads = {Path(folder, f"{i}.npz"): upload for i, upload in enumerate(body)}
        for path, upload in uploads.items():
            path.write_bytes(upload.content)
        with _under_own_names(folder, body):
            yield _from_files(predictor, uploads)


@contextmanager
def _under_own_names(folder: str, uploads: list[Upload]) -> Iterator[None]:
    """Messages name a file as its sender does."""

    def renamed(message: str) -> str:
        path = re.escape(folder) + r".(\d+)\.npz"
        return re.sub(path, lambda match: uploads[int(match[1])].name or NAME, message)

    try:
        with collected_warnings() as messages:
            yield
    except NNFrameError as error:
        error.args = (renamed(str(error)),)
        raise
    for message in messages:
        warn(renamed(message))


def _from_files(predictor: Predictor, uploads: dict[Path, Upload]) -> Rows:
    encoder, target = predictor.encoder, predictor.target
    if isinstance(encoder, ImageEncoder):
        names = (upload.name for upload in uploads.values())
        chunks = (
            chunk._replace(ids={"file": [next(names) for _ in chunk.x]})
            for chunk in encoder.chunks(list(uploads), target)
        )
        return Rows(len(uploads), chunks)
    if len(uploads) > 1:
        raise NNFrameError(f"{NAME} has {len(uploads):,} files. Send one at a time.")
    (path,) = uploads
    check_unpacked(path)
    with collected_warnings():  # The second reading gives them again.
        if isinstance(encoder, TableEncoder):
            with open_table(path, encoder.format, encoder.names) as source:
                size = _counted(len(block.lines) for block in source.blocks())
        else:
            size = _counted(len(chunk.x) for chunk in encoder.chunks(path, target))
    return Rows(size, encoder.chunks(path, target))


def _counted(sizes: Iterator[int]) -> int:
    total = 0
    for size in sizes:
        check_limit(total := total + size, MAX_ROWS, "rows")
    return total


def _from_json(predictor: Predictor, values: list[Any]) -> Rows:
    encoder, target, rows = predictor.encoder, predictor.target, json_rows(values)
    if isinstance(encoder, TableEncoder):
        check_limit(len(rows), MAX_ROWS, "rows")
        keys = set().union(*(row for row in rows if isinstance(row, dict)))
        check_limit(len(rows) * len(keys), MAX_CELLS, "cells, with those that its rows leave out")
        if not isinstance(rows[0], dict | list):  # These are the cells of one row.
            values = [[rows]]
        source = from_values(values, NAME, encoder.format, encoder.names)
        return Rows(source.expected_rows or len(rows), encoder.chunks(source, target))
    if isinstance(shape := predictor.models[0].input_shape, dict):
        check_limit(len(rows), MAX_ROWS, "rows")
        return Rows(len(rows), encoder.chunks(_named_arrays(rows, list(shape)), target))
    if isinstance(encoder, ImageEncoder):
        raise NNFrameError("This model takes photos. Upload them as files.")
    if isinstance(rows[0], dict):
        raise NNFrameError(f"This model takes lists of numbers, of shape {shape} for each row.")
    x = check_inputs(NAME, rows)
    x = x[None] if x.ndim == len(shape) else x
    return Rows(len(x), encoder.chunks(x, target))


def _named_arrays(rows: list[Any], names: list[str]) -> dict[str, np.ndarray]:
    for i, row in enumerate(rows):
        if not (isinstance(row, dict) and row.keys() >= set(names)):
            raise NNFrameError(f"{NAME}, row {i}: it must be an object with the inputs {names}.")
    return {name: check_inputs(f"{NAME}: {name}", [row[name] for row in rows]) for name in names}
