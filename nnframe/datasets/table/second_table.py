"""Test rows from a table of their own, which is read as rows to predict are."""

from typing import Any

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.table.cells.words import missing_words
from nnframe.datasets.table.columns import read_columns
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.files import open_table
from nnframe.datasets.table.target import LabelMatcher, rows_with_target
from nnframe.datasets.table.weights import row_weights
from nnframe.datasets.targets import Classes, Values
from nnframe.errors import NNFrameError


def add_test_rows(data: Data, encoder: TableEncoder, path: Any, weight: str | None) -> None:
    """Rows count alike unless this table has the column of weights too."""
    with open_table(path, encoder.format, encoder.names) as source:
        places = encoder.locate(source)
        if absent := [name for name in encoder.targets if name not in places]:
            raise NNFrameError(
                f"{source.name} lacks the target {absent[0]!r}, so it cannot be scored. "
                "Remove test_path, and give the file to `nnframe predict` after training."
            )
        if isinstance(data.target, Classes):
            matcher = LabelMatcher(data.target, missing_words(encoder.format.missing))
            labels = matcher.read(source.first.columns[places[encoder.targets[0]]])
            if matcher.unknown and (labels < 0).all():
                raise NNFrameError(
                    f"{matcher.mismatch(source.name, matcher.unknown)} Spell them alike in both."
                )
        weights = read_columns(source, {places[weight]: "number"}) if weight in places else {}
    unscaled = Values(encoder.targets) if isinstance(data.target, Values) else data.target
    xs, _, ys = zip(*encoder.chunks(path, unscaled), strict=True)
    x, y = np.concatenate(xs), np.concatenate(ys)
    kept = rows_with_target(source.name, encoder.targets, y)
    if data.weights is not None:
        more = [row_weights(column, kept) for column in weights.values()] or [np.ones(len(kept))]
        data.weights = np.concatenate([data.weights, *more])
    assert data.row_numbers is not None
    data.row_numbers = np.concatenate([data.row_numbers, kept])
    data.splitter.given_test = len(kept)
    data.plan = data.splitter.plan()
    data.x, data.y = np.concatenate([data.x, x[kept]]), np.concatenate([data.y, y[kept]])
