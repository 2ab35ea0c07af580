"""A graph's several inputs, as arrays by name."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnframe.backends.memory import structured
from nnframe.datasets.encoders import CHUNK_ROWS, Chunk, Encoder, check_inputs, read_array
from nnframe.datasets.targets import Target
from nnframe.errors import NNFrameError, brief


class NamedArrays:
    """Acts as a structured array, but copies only the rows that are taken, so files stay mapped."""

    def __init__(self, source: str, arrays: Mapping[Any, Any]) -> None:
        check_names(source, "inputs", arrays)
        checked = {name: check_inputs(f"{source}: {name}", x) for name, x in arrays.items()}
        self.arrays = {name: x[:, None] if x.ndim == 1 else x for name, x in checked.items()}
        if len({len(x) for x in self.arrays.values()}) > 1:
            found = ", ".join(f"{name!r} has {len(x):,}" for name, x in self.arrays.items())
            raise NNFrameError(f"{source}: the inputs need the same number of rows, but {found}.")
        self.shape, self.ndim = (len(next(iter(self.arrays.values()))),), 1
        self.dtype, self.size = self[:0].dtype, min(x.size for x in self.arrays.values())

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return structured({name: x[rows] for name, x in self.arrays.items()})


def check_names(source: str, what: str, arrays: Mapping[Any, Any]) -> None:
    if not arrays or not all(isinstance(name, str) and name for name in arrays):
        got = brief(list(arrays))
        raise NNFrameError(f"{source}: the {what} need one name or more, each a text, got {got}.")


@dataclass
class NamedEncoder(Encoder, builtin=True):
    """Takes the arrays with these names from a dict, a data frame or an .npz file."""

    names: list[str]

    def chunks(self, rows: Any, target: Target) -> Iterator[Chunk]:
        source = "predict"
        if isinstance(rows, str | os.PathLike):
            source, path = str(rows), Path(rows)
            if self.names[1:] and path.suffix != ".npz":
                raise NNFrameError(f"{path}: the model needs an .npz file that holds {self.names}.")
            rows = {name: read_array(path, name, alone=not self.names[1:]) for name in self.names}
        if not (self.names[1:] or hasattr(rows, "keys")):
            rows = {self.names[0]: rows}
        keys = list(rows.keys()) if hasattr(rows, "keys") else []
        if absent := [name for name in self.names if name not in keys]:
            raise NNFrameError(
                f"{source}: the model takes a dict of the inputs {self.names}, and {absent[0]!r} "
                "is missing."
            )
        arrays = NamedArrays(source, {name: rows[name] for name in self.names})
        for start in range(0, len(arrays) or 1, CHUNK_ROWS):
            yield Chunk(arrays[start : start + CHUNK_ROWS], {}, None)
