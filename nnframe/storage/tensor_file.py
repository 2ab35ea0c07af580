"""Safetensors files with a format version and a checksum. docs/runs.md specifies them."""

import hashlib
import json
import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors

from nnframe.backends.memory import Tensors
from nnframe.errors import NNFrameError
from nnframe.storage import atomic

FORMAT = 1
KEY = "nnframe"  # There is one metadata entry, as safetensors writes several in no fixed order.
MAX_HEADER = 100_000_000  # The safetensors library opens no header of more bytes than this.

# These are the format's names for NumPy's types, in the order in which it lays tensors out.
DTYPES = {
    "uint64": "U64", "int64": "I64", "float64": "F64", "complex64": "C64",
    "float32": "F32", "uint32": "U32", "int32": "I32", "float16": "F16", "uint16": "U16",
    "int16": "I16", "int8": "I8", "uint8": "U8", "bool": "BOOL",
}  # fmt: skip


def save(
    path: Path, kind: str, tensors: Tensors, content: Any, keep_as: Path | None = None
) -> None:
    """Writes straight from the arrays. The library would first copy them all, twice."""
    record = {"format": FORMAT, "kind": kind, "content": content}
    for name, tensor in tensors.items():
        if tensor.dtype.name not in DTYPES:
            raise NNFrameError(f"{path} cannot hold {name}, which is {tensor.dtype}. Use numbers.")
    names = sorted(tensors, key=lambda name: (list(DTYPES).index(tensors[name].dtype.name), name))
    try:
        record["sha256"] = checksum(tensors, record)
        header = _header({name: tensors[name] for name in names}, record)
        if len(header) > MAX_HEADER:
            raise NNFrameError(
                f"{path} cannot be written: its labels and settings take {len(header):,} bytes, "
                f"and the format allows {MAX_HEADER:,}. Use fewer or shorter labels."
            )
        with atomic.writing(path, keep_as=keep_as) as file:
            file.write(len(header).to_bytes(8, "little") + header)
            for name in names:
                file.write(_stored(tensors[name]))
    except MemoryError as error:
        raise NNFrameError(
            f"{path} cannot be written: there is no memory left. Free some, or use a smaller "
            "model. What was saved before is intact."
        ) from error


def header_size(content: Any) -> int:
    """The bytes that this content adds to a file's header."""
    return len(_header({}, content))


def _header(tensors: Tensors, record: Any) -> bytes:
    entries: dict[str, Any] = {"__metadata__": {KEY: json.dumps(record, separators=(",", ":"))}}
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.nbytes
        dtype = DTYPES[tensor.dtype.name]
        entries[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, end]}
    header = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    return header + b" " * (-len(header) % 8)


def _stored(tensor: np.ndarray) -> memoryview:
    """A tensor's bytes as the file holds them. They are copied only if their layout differs."""
    return np.ascontiguousarray(tensor, tensor.dtype.newbyteorder("<")).reshape(-1).data


def load(path: Path, kind: str) -> tuple[Tensors, Any]:
    """The tensors and the content, or an error that names the file and the cause."""
    if not path.is_file():
        raise NNFrameError(f"{path}: there is no such file. Check the path.")
    try:
        with safetensors.safe_open(path, "numpy"):  # It checks the header against the file's size.
            pass
        with path.open("rb") as file:
            entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            record = _record(path, kind, (entries.pop("__metadata__", None) or {}).get(KEY))
            tensors = _read_tensors(file, entries)
        if record.pop("sha256") != checksum(tensors, record):
            raise NNFrameError(f"{path} is damaged: its checksum does not match. Restore a copy.")
        if record["kind"] != kind:
            raise NNFrameError(f"{path} is a {record['kind']} file. Use the run's {kind} file.")
        return tensors, record["content"]
    except NNFrameError:
        raise
    except MemoryError as error:
        raise NNFrameError(f"{path} cannot be read: there is no memory left. Free some.") from error
    except OSError as error:
        raise NNFrameError(f"{path} cannot be read: {error}.") from error
    except safetensors.SafetensorError as error:
        raise NNFrameError(
            f"{path} is truncated, damaged or not a safetensors file ({error}). "
            f"Check that it is an nnframe {kind}, or restore a copy."
        ) from error
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise NNFrameError(f"{path} is damaged: its header is garbled. Restore a copy.") from error


def _read_tensors(file: BinaryIO, entries: dict[str, Any]) -> Tensors:
    """The library would copy them out of a memory map, and so hold the file twice."""
    dtypes = {code: np.dtype(name).newbyteorder("<") for name, code in DTYPES.items()}
    tensors = {}
    for name in sorted(entries, key=lambda name: entries[name]["data_offsets"]):
        dtype, shape = dtypes[entries[name]["dtype"]], entries[name]["shape"]
        tensors[name] = np.fromfile(file, dtype, math.prod(shape)).reshape(shape)
    return tensors


def _record(path: Path, kind: str, text: str | None) -> dict[str, Any]:
    if text is None:
        raise NNFrameError(
            f"{path} is a safetensors file, but not an nnframe {kind}: it has no {KEY!r} metadata."
        )
    record = json.loads(text)
    if record["format"] > FORMAT:
        raise NNFrameError(
            f"{path} has format {record['format']}, newer than the {FORMAT} that this nnframe "
            "reads. Upgrade nnframe."
        )
    return record


def checksum(tensors: Tensors, record: dict[str, Any]) -> str:
    names = sorted(tensors)
    layout = [[name, tensors[name].dtype.name, tensors[name].shape] for name in names]
    digest = hashlib.sha256(json.dumps([record, layout], separators=(",", ":")).encode())
    for name in names:
        digest.update(_stored(tensors[name]))
    return digest.hexdigest()
