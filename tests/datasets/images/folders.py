"""Writes small folders of photos."""

from pathlib import Path

import numpy as np
import pytest

Image = pytest.importorskip("PIL.Image")

COLOURS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}


def write_photos(folder, each=4, classes=("blue", "red"), seed=0):
    """Noisy squares, in a sub-folder for each class. One named after a colour has that colour."""
    rng = np.random.default_rng(seed)
    for name in classes:
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        for i in range(each):
            pixels = rng.integers(-30, 30, (8, 8, 3)) + COLOURS.get(name, (128, 128, 128))
            Image.fromarray(pixels.astype(np.uint8)).save(Path(folder, name, f"{i:02}.png"))
    return Path(folder)
