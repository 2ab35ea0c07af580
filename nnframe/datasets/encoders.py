"""Reads and checks arrays of examples, and encodes raw rows and targets for a model."""

import math
import numbers
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends.memory import blocks, check_fits, first_not_finite
from nnframe.component import Component
from nnframe.costs import PADDING, Task, first_not_probabilities
from nnframe.datasets.targets import Classes, Flags, Target, Values
from nnframe.errors import NNFrameError, suggest, warn

CHUNK_ROWS = 8192
IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAX_CLASSES = 1_000_000
FEW_CLASSES = 10  # Integer targets with no more values than this are never suspected to be counts.


class Chunk(NamedTuple):
    x: np.ndarray
    ids: dict[str, list[str]]  # These are the id columns, as typed.
    y: np.ndarray | None  # It is None without a target column. An unknown one is -1 or NaN.
    weights: np.ndarray | None = None  # They come with `y`, if the rows have that column too.
    skipped: list[str] | None = None  # If bad cells are skipped, this names each row's.


class Encoder(Component, abstract=True):
    """Turns a user's raw rows into a model's inputs. A model file carries its encoder."""

    def chunks(self, rows: Any, target: Target) -> Iterator[Chunk]:
        """Yields the rows (a path, an array or a data frame) in order, in one chunk or more."""
        raise NotImplementedError

    def hashed_config(self) -> dict[str, Any]:
        """The settings that count in the hash of a run's data."""
        return self.get_config()

    def hashed_inputs(self, x: np.ndarray) -> list[np.ndarray]:
        """The parts of x that count in that hash."""
        return [x]

    def weights(self) -> dict[str, np.ndarray]:
        """The tensors that a model file must hold for it, and that `restore` takes."""
        return {}

    def restore(self, weights: dict[str, np.ndarray]) -> None:
        pass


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


def read_array(path: Path, name: str, alone: bool = True) -> np.ndarray:
    """The array in a file, whose first bytes give its format.

    `name` selects one from an .npz. If it may stand `alone`, a file's only array has any name.
    """
    if not path.is_file():
        raise NNFrameError(f"{path}: there is no such file. Check the path.")
    try:
        with path.open("rb") as file:
            magic = file.read(6)
            file.seek(0)
            if magic == b"\x93NUMPY":
                return np.asarray(np.load(path, mmap_mode="r"))
            if magic[:2] == b"PK":
                return _read_npz(path, name, alone)
            from xopen import xopen  # It is slow to import, and only these files need it.

            # xopen would trust a suffix, which stays when a browser unpacks a file.
            file.raw.name = ""  # type: ignore[attr-defined]
            with xopen(file, "rb", threads=0) as unpacked:
                return _read_idx(unpacked, path)
    except NNFrameError:
        raise
    except Exception as error:  # Each library that unpacks has errors of its own.
        raise NNFrameError(
            f"{path}: the file is truncated or damaged ({error}). Fetch or save it again."
        ) from error


def _read_npz(path: Path, name: str, alone: bool) -> np.ndarray:
    with np.load(path) as archive:
        size = sum(member.file_size for member in archive.zip.infolist())
        check_fits(size, f"{path}, unpacked,", "Save it as .npy files, which are not read whole.")
        names = [key for key in archive.files if key.lower() == name.lower()]
        names = [name] if name in names else names or archive.files
        if len(names) != 1 or not (alone or names[0].lower() == name.lower()):
            raise NNFrameError(
                f"{path} has no array called {name!r}. {suggest(name, names)} "
                f"Save it with np.savez(path, {name}=...)."
            )
        return np.asarray(archive[names[0]])


def _read_idx(file: IO[bytes], path: Path) -> np.ndarray:
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in IDX_TYPES or not magic[3]:
        raise NNFrameError(
            f"{path} is not an .npy, .npz or IDX file: it starts with {magic!r}. Check the path."
        )
    sizes = file.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise EOFError("it ends within its header")
    shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(IDX_TYPES[magic[2]])
    size = math.prod(shape) * dtype.itemsize
    check_fits(size, f"{path}, whose header declares the shape {shape},", "Is it damaged?")
    raw, filled = np.empty(size, np.uint8), 0
    while block := file.read(min(2**20, size - filled)):
        raw[filled : filled + len(block)] = np.frombuffer(block, np.uint8)
        filled += len(block)
    if filled < size:
        raise EOFError(f"it holds {filled:,} of the {size:,} bytes that shape {shape} needs")
    if file.read(1):
        raise ValueError(f"it goes on beyond the {size:,} bytes that shape {shape} needs")
    return raw.view(dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def check_targets_of(source: str, x: Any, y: ArrayLike) -> np.ndarray:
    y = _as_array(source, "targets", y)
    if len(x) != len(y) or not x.size or not y.size:
        raise NNFrameError(
            f"{source}: the inputs have shape {x.shape} and the targets {y.shape}. "
            "They need the same number of rows, and cannot be empty."
        )
    return y


def check_inputs(source: str, x: ArrayLike) -> np.ndarray:
    """The one check of a model's inputs, in training and in predicting."""
    x = _as_array(source, "inputs", x)
    if x.dtype.kind not in "biuf":
        raise NNFrameError(
            f"{source}: the inputs must be numbers, not {x.dtype}. Use Table for text."
        )
    return x


def _as_array(source: str, name: str, values: Any) -> np.ndarray:
    """Refuses missing values. An array of objects that are all numbers becomes numeric."""

    def refuse(row: int, what: str) -> NoReturn:
        raise NNFrameError(
            f"{source}: row {row} of the {name} holds {what}. "
            "Remove or fill it; Table fills missing cells itself."
        )

    try:
        array = np.atleast_1d(values)
    except ValueError as error:
        raise NNFrameError(
            f"{source}: the rows differ in length. Pad them to one shape."
        ) from error
    if type(values) is not np.ndarray:
        if (masked := np.atleast_1d(np.ma.getmask(np.ma.masked_array(values)))).any():
            refuse(np.argwhere(masked)[0][0], "a masked value")
        # Among the texts of a list, NumPy would spell NaN as "nan".
        texts = isinstance(values, list | tuple) and array.dtype.kind in "SU"
        array = np.array(values, object) if texts else np.asarray(array)
    if array.dtype.kind not in "biufSU":
        cells = array.ravel().tolist()
        if (missing := np.reshape(list(map(is_missing, cells)), array.shape)).any():
            refuse(np.argwhere(missing)[0][0], "a missing value (None or NaN)")
        if all(isinstance(cell, numbers.Real | np.bool_) for cell in cells):
            array = np.reshape(cells, array.shape)
    if index := first_not_finite(array):
        refuse(index[0], f"{array[index]} (NaN or infinity)")
    return array


def is_missing(cell: object) -> bool:
    if cell is None or type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return True
    return isinstance(cell, float | np.floating) and math.isnan(cell)


def encode_targets(source: str, y: np.ndarray, task: Task | None) -> tuple[np.ndarray, Target]:
    """Integers are class indices, text is labels, and floats are values, unless `task` differs.

    The probabilities of classes stay floats.
    """
    if y.dtype.kind not in "biuf":
        words, indices = np.unique(y.astype(str), return_inverse=True)
        return indices.reshape(y.shape).astype(np.int64), Classes(words.tolist())
    if task == "classification" and y.dtype.kind == "f" and y.shape[1:] not in ((), (1,)):
        if first_not_probabilities(y) is None:
            return y, Classes([*range(y.shape[-1])])
        if (y != np.round(y)).any():
            raise NNFrameError(
                f"{source}: the targets of row {first_not_probabilities(y)} are neither labels "
                "nor probabilities that are 0 or more and add up to 1. Divide them by their sum."
            )
    if task not in ("regression", "binary") and _is_one_hot(y):
        warn(
            f"{source}: the targets look like one-hot rows, but a class is given by its index. "
            "If each row stands for one class, pass y.argmax(axis=1)."
        )
    if task == "regression" or (task is None and y.dtype.kind == "f"):
        y = y[:, None] if y.ndim == 1 else y
        return y, Values([str(i) for i in range(y.shape[-1])])
    whole = y.dtype.kind != "f" or bool((y == np.round(y)).all())
    if task == "binary" and (y.size > len(y) or not whole):
        y = y[:, None] if y.ndim == 1 else y
        return y, Flags(y.shape[-1])
    y = y.ravel() if y.size == len(y) else y
    least = 0 if y.ndim == 1 else PADDING
    bad = (y < least) | (y >= MAX_CLASSES) | (y != np.round(y.astype(float)))
    if bad.any():
        place = tuple(np.argwhere(bad)[0])
        raise NNFrameError(
            f"{source}: the label of row {place[0]} is {y[place]}, which is out of range. Number "
            "the classes from 0, give them as text, or use a cost for values (MeanSquaredError)."
        )
    labels = (False, True) if y.dtype.kind == "b" else range(max(int(y.max()) + 1, 2))
    y = y.astype(np.int64)
    if task is None and y.ndim == 1 and len(labels) > FEW_CLASSES:
        rare = np.count_nonzero(np.bincount(y) < 2)
        if rare >= len(labels) / 4:
            warn(
                f"{source}: integer targets are classes, and {rare:,} of these {len(labels):,} "
                "classes have one row or none. If they are counts, pass y.astype(float), or use a "
                "cost for values (MeanSquaredError)."
            )
    return y, Classes([*labels])


def _is_one_hot(y: np.ndarray) -> bool:
    if y.ndim != 2 or y.shape[1] < 2:
        return False
    return all(((b == 0) | (b == 1)).all() and (b.sum(axis=1) == 1).all() for _, b in blocks(y))
