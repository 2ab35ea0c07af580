"""Reads a dataset's photos batch by batch, into their features or a file of their pixels."""

import hashlib
import logging
import sys
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnframe.backends.cache import cache, cache_folder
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
    files, digests = list[Path](), list[int]()
    weights = encoder.frozen.digest() if encoder.frozen else b""

    def batches() -> Iterator[tuple[np.ndarray, list[int]]]:
        for batch in encoder.batches(readable_photos(_with_progress(given), encoder.size)):
            own = [_digest(weights + pixels.tobytes()) for _, pixels in batch]
            files.extend(file for file, _ in batch)
            digests.extend(own)
            yield np.stack([pixels for _, pixels in batch]), own

    through = f" through {encoder.frozen.model}" if encoder.frozen else ""
    log.info(f"Reading {count(len(given), 'file')}{through}.")
    x: Any
    if encoder.frozen:
        x = _features(batches(), len(given), encoder)
    else:
        x = PixelFile(encoder.size, (pixels for pixels, _ in batches()))
    return Rows(files, x, np.array(digests, float))


def _features(
    batches: Iterator[tuple[np.ndarray, list[int]]], most: int, encoder: ImageEncoder
) -> np.ndarray:
    global _last_features
    assert encoder.frozen
    root, encode, made, filled = encoder.frozen.root, encoder.runner(), {}, 0
    x = cache.zeros((most, *root.output_shape), np.float32)
    for pixels, digests in batches:
        key = encoder.scale, root.context.backend.kernels_used, *digests
        made[key] = x[filled : filled + len(pixels)]
        made[key][...] = _last_features[key] if key in _last_features else encode(pixels)
        filled += len(pixels)
    _last_features, x = made, x[:filled]
    x.flags.writeable = False
    return x


def _with_progress(files: list[Path]) -> Iterator[Path]:
    from tqdm import tqdm

    shown = log.isEnabledFor(logging.INFO) and sys.stderr.isatty()
    return iter(tqdm(files, "Photos", unit="", leave=False, disable=not shown))


def _digest(content: bytes) -> int:
    """It is short enough for a float64 to hold."""
    return int.from_bytes(hashlib.sha256(content).digest()[:6])


class PixelFile:
    """Acts as an array, but keeps its rows in a temporary file, and reads those that are taken.

    An array from the cache would fill the memory that is free, with 150 kB for each photo.
    """

    dtype, ndim, nbytes = np.dtype(np.uint8), 4, 0

    def __init__(self, size: int, batches: Iterator[np.ndarray]) -> None:
        try:
            self.file = tempfile.TemporaryFile(buffering=0, dir=cache_folder())  # noqa: SIM115
            weakref.finalize(self, self.file.close)
            for pixels in batches:
                pixels.tofile(self.file)
        except OSError as error:
            raise NNFrameError(
                f"The decoded photos cannot be kept in {cache_folder()} ({error}). Free some "
                "space, set TMPDIR to another folder, or lower dataset.size."
            ) from error
        self.shape = self.file.tell() // (3 * size**2), size, size, 3

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        """A map that stayed open would count as this process's memory."""
        return np.array(np.memmap(self.file, self.dtype, "r", shape=self.shape)[rows])
