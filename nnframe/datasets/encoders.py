"""Encodes a user's raw rows as a model's inputs. A model file carries its encoder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnframe.component import Component
from nnframe.datasets.examples import check_inputs, read_array
from nnframe.datasets.targets import Target

CHUNK_ROWS = 8192


class Chunk(NamedTuple):
    x: np.ndarray
    ids: dict[str, list[str]]  # The id columns, as typed.
    y: np.ndarray | None  # If the rows hold the target. Where unknown: -1 (classes) or NaN.


class Encoder(Component, abstract=True):
    def chunks(self, rows: Any, target: Target) -> Iterator[Chunk]:
        """The rows (a path, an array or a data frame) in order, a piece at a time; at least one."""
        raise NotImplementedError


@dataclass
class ArrayEncoder(Encoder, builtin=True):
    """Arrays go in as they are, except that bytes are multiplied by `scale` if it is set."""

    scale: float | None = None

    def chunks(self, rows: Any, target: Target) -> Iterator[Chunk]:
        source = "predict"
        if isinstance(rows, str | os.PathLike):
            source, rows = str(rows), read_array(Path(rows), "x")
        rows = check_inputs(source, rows)
        for start in range(0, len(rows) or 1, CHUNK_ROWS):
            x = rows[start : start + CHUNK_ROWS]
            if self.scale is not None and x.dtype.kind in "iu":
                x = x * np.float32(self.scale)
            yield Chunk(x, {}, None)
