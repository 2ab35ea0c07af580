"""A dataset from arrays, in memory or in files."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnframe.component import Percent
from nnframe.datasets.array_files import read_array
from nnframe.datasets.base import Dataset
from nnframe.errors import SettingError


@dataclass
class Arrays(Dataset, builtin=True):
    """Inputs and targets as they are: nothing is scaled.

    Integer targets are class indices from 0, text targets are labels, and floats are values. An
    .npy file is mapped, not read, so it may be larger than memory.

    Attributes:
        x: The inputs: an array, an .npy file, or an .npz file that holds `x`.
        y: The targets, likewise. By default, the `y` of x's .npz file.
    """

    x: Path | Any
    y: Path | Any = None
    _: KW_ONLY
    test_pct: Percent = 0

    def __post_init__(self) -> None:
        if self.y is None and not (isinstance(self.x, Path) and self.x.suffix == ".npz"):
            raise SettingError("Arrays needs the targets, y, unless x is an .npz file.")

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        x, y = self.x, self.x if self.y is None else self.y
        return (
            read_array(x, "x") if isinstance(x, Path) else x,
            read_array(y, "y") if isinstance(y, Path) else y,
        )
