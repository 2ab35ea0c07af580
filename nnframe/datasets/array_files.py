"""Arrays from files: .npy, .npz and IDX."""

import gzip
import math
import struct
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from nnframe.backends.memory import check_fits
from nnframe.errors import NNFrameError, suggest

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
DAMAGE = (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, tokenize.TokenError)


def read_array(path: Path, name: str) -> np.ndarray:
    """The array in a file, told by its first bytes. Of an .npz, the one called `name`."""
    if not path.is_file():
        raise NNFrameError(f"{path}: there is no such file. Check the path.")
    try:
        with path.open("rb") as file:
            magic = file.read(6)
            file.seek(0)
            if magic == b"\x93NUMPY":
                return np.asarray(np.load(path, mmap_mode="r"))
            if magic[:2] == b"PK":
                return _read_npz(path, name)
            return _read_idx(gzip.open(file) if magic[:2] == b"\x1f\x8b" else file, path)  # type: ignore[arg-type]
    except NNFrameError:
        raise
    except (*DAMAGE, MemoryError) as error:
        raise NNFrameError(
            f"{path}: the file is truncated or damaged ({error}). Fetch or save it again."
        ) from error


def _read_npz(path: Path, name: str) -> np.ndarray:
    with np.load(path) as archive:
        size = sum(member.file_size for member in archive.zip.infolist())
        check_fits(size, f"{path}, unpacked,", "Save it as .npy files, which are not read whole.")
        names = [key for key in archive.files if key.lower() == name] or archive.files
        if len(names) != 1:
            raise NNFrameError(
                f"{path} has no array called {name!r}. {suggest(name, names)} "
                "Save it with np.savez(path, x=..., y=...)."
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
