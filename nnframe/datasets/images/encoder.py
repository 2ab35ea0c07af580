"""Turns photos into a model's inputs: their pixels, or a pretrained model's features."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np

from nnframe.component import PositiveFloat, Range
from nnframe.datasets.encoders import Chunk, Encoder, check_inputs
from nnframe.datasets.images.files import read_photo, readable_photos
from nnframe.datasets.images.folders import as_label, as_text, files_under
from nnframe.datasets.targets import Target, as_given
from nnframe.errors import NNFrameError, warn
from nnframe.pretrained.frozen import FrozenModel

T = TypeVar("T")
Side = Annotated[int, Range(1, 2048, "[]")]

BATCH_PIXELS = 4 * 224**2  # Photos are decoded and encoded in batches of about this many.


@dataclass
class ImageEncoder(Encoder, builtin=True):
    """A photo becomes `size` by `size` pixels times `scale`, and then goes through `frozen`."""

    size: Side
    scale: PositiveFloat = 1.0
    frozen: FrozenModel | None = None

    def hashed_config(self) -> dict[str, Any]:
        """The frozen model counts by its weights, in each row's hash, and not by its name."""
        return replace(self, frozen=None).get_config()

    def weights(self) -> dict[str, np.ndarray]:
        return self.frozen.weights() if self.frozen else {}

    def restore(self, weights: dict[str, np.ndarray]) -> None:
        if self.frozen:
            self.frozen.restore(weights)

    def batches(self, photos: Iterable[T]) -> Iterator[list[T]]:
        photos = iter(photos)
        while batch := list(islice(photos, BATCH_PIXELS // self.size**2 or 1)):
            yield batch

    def runner(self) -> Callable[[Any], np.ndarray]:
        """A function from a batch of pixels to a model's inputs, for one thread."""
        run = self.frozen.runner() if self.frozen else np.asarray
        return lambda pixels: run(np.ascontiguousarray(pixels, np.float32) * np.float32(self.scale))

    def chunks(self, rows: Any, target: Target) -> Iterator[Chunk]:
        encode = self.runner()
        for chunk in self._pixels(rows, getattr(as_given(target), "labels", [])):
            yield chunk._replace(x=encode(chunk.x))

    def _pixels(self, rows: Any, labels: list[str]) -> Iterator[Chunk]:
        """Takes a folder, a file, a list of files, or an array of pixels from 0 to 255."""
        if isinstance(rows, str | os.PathLike):
            return self._folder(Path(rows), labels) if os.path.isdir(rows) else self._files([rows])
        rows = list(rows) if isinstance(rows, Iterator) else rows
        if np.iterable(rows) and all(isinstance(row, str | os.PathLike) for row in rows):
            return self._files(list(rows))
        if (rows := check_inputs("predict", rows)).shape[1:] != (self.size, self.size, 3):
            raise NNFrameError(
                f"predict: the model takes image files, or pixels of shape (photos, {self.size}, "
                f"{self.size}, 3), got shape {rows.shape}."
            )
        if rows.dtype.kind == "f" and 0 < rows.max(initial=0) <= 1:
            warn("predict: pixels run from 0 to 255, but none exceeds 1. Multiply them by 255.")
        return (Chunk(np.stack(pixels), {}, None) for pixels in self.batches(rows))

    def _files(self, files: list[Any]) -> Iterator[Chunk]:
        """None is left out, since the answers must line up with the list."""
        if not files:
            raise NNFrameError("predict: there are no photos. Give one or more.")
        for batch in self.batches(map(Path, files)):
            pixels = np.stack([read_photo(file, self.size) for file in batch])
            yield Chunk(pixels, {"file": list(map(as_text, batch))}, None)

    def _folder(self, folder: Path, labels: list[str]) -> Iterator[Chunk]:
        """A photo's class is known if it lies in sub-folders with the name of one, and only one."""
        classes, files = {label: i for i, label in enumerate(labels)}, ()

        def class_of(file: Path) -> int:
            names = classes.keys() & map(as_label, file.relative_to(folder).parts[:-1])
            return classes[names.pop()] if len(names) == 1 else -1

        for batch in self.batches(readable_photos(files_under(folder), self.size)):
            files, pixels = zip(*batch, strict=True)
            y = np.array(list(map(class_of, files)))
            yield Chunk(np.stack(pixels), {"file": list(map(as_text, files))}, y)
        if not files:
            raise NNFrameError(f"{folder} holds no photo that can be read. Check the path.")
