"""Images and labels in MNIST's format."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnframe.costs import Task
from nnframe.datasets.array_files import read_array
from nnframe.datasets.base import Dataset
from nnframe.datasets.data import Data
from nnframe.errors import NNFrameError, SettingError


@dataclass
class IDX(Dataset, builtin=True):
    """Images and labels in IDX files, gzipped or not. Bytes are scaled to [0, 1].

    Attributes:
        images: The training images. A sample has the file's shape, such as (28, 28).
        labels: Their labels.
        test_images: The test images. Without them, `test_pct` of the others are held out.
        test_labels: Their labels.
    """

    images: Path
    labels: Path
    test_images: Path | None = None
    test_labels: Path | None = None

    def __post_init__(self) -> None:
        if (self.test_images is None) != (self.test_labels is None):
            raise SettingError("IDX needs both test_images and test_labels, or neither.")

    def _prepare(self, task: Task | None) -> Data:
        x, y = _read_pair(self.images, self.labels)
        test_rows = None
        if self.test_images and self.test_labels:
            more_x, more_y = _read_pair(self.test_images, self.test_labels)
            if (more_x.shape[1:], more_y.shape[1:]) != (x.shape[1:], y.shape[1:]):
                raise NNFrameError(
                    f"{self.test_images} holds samples of shape {more_x.shape[1:]}, but "
                    f"{self.images} of {x.shape[1:]}. Use files of one dataset."
                )
            x, y, test_rows = np.concatenate([x, more_x]), np.concatenate([y, more_y]), len(more_x)
        return self._from_arrays(x, y, task, test_rows, 1 / 255 if x.dtype == np.uint8 else None)


def _read_pair(images: Path, labels: Path) -> tuple[np.ndarray, np.ndarray]:
    for path in images, labels:
        if not path.exists():
            raise NNFrameError(
                f"{path}: there is no such file. Check the path. Fashion-MNIST comes with "
                "`apt install dataset-fashion-mnist` on Debian and Ubuntu, and is at "
                "https://github.com/zalandoresearch/fashion-mnist."
            )
    x, y = read_array(images, "x"), read_array(labels, "y")
    if len(x) != len(y):
        raise NNFrameError(
            f"{images} holds {len(x):,} images, but {labels} {len(y):,} labels. "
            "Use files that belong together."
        )
    return x, y
