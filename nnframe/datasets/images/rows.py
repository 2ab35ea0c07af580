"""Reads a dataset's photos batch by batch, into features in memory or pixels in a file."""

import hashlib
import logging
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnframe.datasets.images.encoder import ImageEncoder
from nnframe.datasets.images.files import readable_photos
from nnframe.errors import NNFrameError
from nnframe.text import count

log = logging.getLogger("nnframe")

# The features of the last dataset, by the hashes of a batch. A sweep's trials need them again.
_last_features: dict[Any, np.ndarray] = {}


class Rows(NamedTuple):
    files: list[Path]  # These are the ones that could be read.
    x: Any
    digests: np.ndarray  # Each is a hash of a photo's pixels, and of the weights that encode them.


def read_rows(given: list[Path], encoder: ImageEncoder) -> Rows:
    global _last_features
    from tqdm import tqdm

    frozen, encode = encoder.frozen, encoder.runner()
    weights = frozen.digest() if frozen else b""
    settings = frozen and (encoder.scale, frozen.root.context.backend.kernels_used)
    files, digests, rows, places = list[Path](), list[int](), RowFile(), dict[Any, slice]()
    log.info(f"Reading {count(len(given), 'file')}.")
    shown = log.isEnabledFor(logging.INFO) and sys.stderr.isatty()
    with tqdm(given, "Photos", unit="", leave=False, disable=not shown) as progress:
        for batch in encoder.batches(readable_photos(progress, encoder.size)):
            files += [file for file, _ in batch]
            pixels = np.stack([each for _, each in batch])
            digests += (own := [_digest(weights + each.tobytes()) for each in pixels])
            if frozen:
                places[key := (settings, *own)] = slice(len(rows), len(files))
                rows.append(_last_features[key] if key in _last_features else encode(pixels))
            else:
                rows.append(pixels)
    x: Any = rows
    if places:
        (x := rows[:]).flags.writeable = False
        _last_features = {key: x[place] for key, place in places.items()}
    return Rows(files, x, np.array(digests, float))


def _digest(content: bytes) -> int:
    """It is short enough for a float64 to hold."""
    return int.from_bytes(hashlib.sha256(content).digest()[:6])


class RowFile:
    """Acts as an array, but keeps its rows in a temporary file, and reads those that are taken."""

    nbytes = 0  # It holds none in memory.

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.shape: tuple[int, ...] = (0,)
        weakref.finalize(self, self.file.close)

    def append(self, rows: np.ndarray) -> None:
        try:
            rows.tofile(self.file)
        except OSError as error:
            raise NNFrameError(
                f"The decoded photos do not fit into {tempfile.gettempdir()} ({error}). Free some "
                "space, set TMPDIR to another folder, or lower dataset.size."
            ) from error
        self.shape = len(self) + len(rows), *rows.shape[1:]
        self.dtype, self.ndim = rows.dtype, rows.ndim

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        """A map that stayed open would count as this process's memory."""
        return np.array(np.memmap(self.file, self.dtype, "r", shape=self.shape)[rows])
