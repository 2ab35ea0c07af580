"""Reads a model's safetensors weights, which may be in shards, and in bfloat16."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from nnframe.errors import NNFrameError, brief
from nnframe.hub import Repository

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
PICKLES = "pytorch_model.bin", "pytorch_model.bin.index.json"
DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Weights:
    """The tensors by name, without `prefix`. Each is read when it is asked for."""

    def __init__(self, repository: Repository, prefix: str = "") -> None:
        self.repository = repository
        self.entries: dict[str, tuple[Path, int, dict[str, Any]]] = {}
        for path in self._files():
            start, header = self._header(path)
            for name, entry in header.items():
                self.entries[name.removeprefix(prefix)] = path, start, entry

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def __getitem__(self, name: str) -> np.ndarray:
        model = self.repository.name
        if name not in self.entries:
            raise NNFrameError(
                f"{model} has no tensor {name}, which its config.json calls for. Check that its "
                "files belong together."
            )
        path, start, entry = self.entries[name]
        if entry["dtype"] not in DTYPES:
            raise NNFrameError(
                f"{model} stores {name} as {entry['dtype']}, which is not supported (only "
                f"{', '.join(DTYPES)}). Choose a model that is not quantized."
            )
        dtype, (begin, end) = np.dtype(DTYPES[entry["dtype"]]), entry["data_offsets"]
        array = np.fromfile(path, dtype, (end - begin) // dtype.itemsize, offset=start + begin)
        if entry["dtype"] == "BF16":  # It is the upper half of a float32.
            array = np.left_shift(array, 16, dtype=np.uint32).view(np.float32)
        return array.astype(np.promote_types(array.dtype, "f4"), copy=False).reshape(entry["shape"])

    def _files(self) -> list[Path]:
        repository = self.repository
        known_as_shards = repository.is_at_hand(INDEX) and not repository.is_at_hand(SINGLE)
        if not known_as_shards and (single := repository.file(SINGLE)):
            return [single]
        if shards := repository.read(INDEX).get("weight_map"):
            names = shards.values() if isinstance(shards, dict) else [shards]
            return [self._shard(name) for name in sorted(set(map(str, names)))]
        if pickle := next(filter(repository.has, PICKLES), None):
            raise NNFrameError(
                f"{repository.name} has only pickled weights ({pickle}), which could run code, and "
                "so are never read. Choose a model or a revision with safetensors weights, or "
                "convert them with transformers' save_pretrained."
            )
        raise NNFrameError(f"{repository.name} has no {SINGLE}. Choose a model that has weights.")

    def _shard(self, name: str) -> Path:
        if Path(name).name == name and (path := self.repository.file(name)):
            return path
        raise NNFrameError(
            f"{self.repository.name} has no file {brief(name)}, which {INDEX} names. Fetch or save "
            "the model again."
        )

    def _header(self, path: Path) -> tuple[int, dict[str, Any]]:
        """Where the tensors start, and their entries. The library cannot give NumPy a bfloat16."""
        try:
            with safetensors.safe_open(path, "numpy"):  # It checks the header against the size.
                pass
            with path.open("rb") as file:
                header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
                header.pop("__metadata__", None)
                return file.tell(), header
        except (OSError, safetensors.SafetensorError) as error:
            raise self.repository.damaged(path, error) from error
