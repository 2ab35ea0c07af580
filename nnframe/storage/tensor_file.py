"""Safetensors files with a format version and a checksum. docs/runs.md specifies them."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from nnframe.errors import NNFrameError
from nnframe.storage import atomic

FORMAT = 1
KEY = "nnframe"  # The only metadata entry: safetensors writes several in no fixed order.

Tensors = dict[str, np.ndarray]


def save(
    path: Path, kind: str, tensors: Tensors, content: Any, keep_as: Path | None = None
) -> None:
    tensors = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    record = {"format": FORMAT, "kind": kind, "content": content}
    text = json.dumps(record | {"sha256": checksum(tensors, record)}, separators=(",", ":"))
    atomic.write(path, safetensors.numpy.save(tensors, {KEY: text}), keep_as)


def load(path: Path, kind: str) -> tuple[Tensors, Any]:
    """The tensors and the content, or an error that names the file and the cause."""
    if not path.is_file():
        raise NNFrameError(f"{path}: there is no such file. Check the path.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            record = _record(path, kind, (file.metadata() or {}).get(KEY))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if record.pop("sha256") != checksum(tensors, record):
            raise NNFrameError(f"{path} is damaged: its checksum does not match. Restore a copy.")
        if record["kind"] != kind:
            raise NNFrameError(f"{path} is a {record['kind']} file. Use the run's {kind} file.")
        return tensors, record["content"]
    except NNFrameError:
        raise
    except OSError as error:
        raise NNFrameError(f"{path} cannot be read: {error}.") from error
    except safetensors.SafetensorError as error:
        raise NNFrameError(
            f"{path} is truncated, damaged or not a safetensors file ({error}). "
            f"Check that it is an nnframe {kind}, or restore a copy."
        ) from error
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise NNFrameError(f"{path} is damaged: its header is garbled. Restore a copy.") from error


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
        tensor = tensors[name]
        digest.update(tensor.astype(tensor.dtype.newbyteorder("<"), copy=False).ravel().data)
    return digest.hexdigest()
