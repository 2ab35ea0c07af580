"""The part of a report that shows the photos on which the model is most wrong."""

import base64
import io
from pathlib import Path

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.images.dataset import Photos
from nnframe.datasets.images.files import pillow, read_photo
from nnframe.datasets.targets import Classes
from nnframe.errors import NNFrameError
from nnframe.reports.markup import Html, breakable, note, section, tag

MAX_SHOWN = 12
SIDE = 160


def worst_photos(data: Data, split: str, outputs: np.ndarray, rows: np.ndarray) -> Html | None:
    if not (isinstance(data, Photos) and isinstance(target := data.target, Classes)):
        return None
    y, chances = data.y[rows], target.probabilities(outputs)
    wrong = np.flatnonzero(chances.argmax(axis=1) != y)
    figures = [
        tag(
            "figure",
            _thumbnail(data.files[rows[i]]),
            tag("figcaption", f"{target.labels[y[i]]}, taken for {target.decode(outputs[[i]])[0]}"),
            tag("small", f"{chances[i].max():.0%} sure: ", breakable(data.name(rows[i]))),
        )
        for i in sorted(wrong, key=lambda i: chances[i, y[i]])[:MAX_SHOWN]
    ]
    remark = f"The {split} photos whose own class got the lowest probability. Check their labels."
    return section("Worst mistakes", tag("div.photos", figures), note(remark)) if figures else None


def _thumbnail(file: Path) -> Html | None:
    try:
        pillow().fromarray(read_photo(file, SIDE)).save(jpeg := io.BytesIO(), "JPEG")
    except NNFrameError:  # The file has gone since it was read.
        return None
    source = base64.b64encode(jpeg.getvalue()).decode()
    return Html(f'<img alt="" src="data:image/jpeg;base64,{source}">')
