"""Encodes a few rows of JSON in microseconds, if they hold nothing that needs a closer look."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from nnframe.datasets.encoders import Chunk
from nnframe.datasets.table.cells.numbers import Numbers
from nnframe.datasets.table.cells.words import missing_words, to_text
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.features import MAX_Z, Category, Feature, Number, smoothly_clipped

EXACT = 1e15  # A smaller integer stays the same as a float, and is written without an exponent.
CELL_TYPES = {str, int, float, bool, type(None)}
KEPT_LABELS, MAX_LABEL = 1024, 200

# From a cell to its inputs as bytes. It raises NotPlain.
CellEncoder = Callable[[Any], bytes]


class NotPlain(Exception):
    """A cell that would have to be parsed, warned of or refused."""


class PlainRows:
    """Gives the same bits as `TableEncoder.chunks`, which takes 40 µs for each column to set up.

    A plain row has the columns under their exact names, and no target. Its numbers are numbers in
    the usual range, and its categories are known. A model of dates or texts has no plain rows.
    """

    def __init__(self, encoder: TableEncoder) -> None:
        self.encoder, self.dtype = encoder, np.dtype(encoder.dtype)
        self.allowed = set(encoder.names) - set(encoder.targets)
        self.needed = set(encoder.slices) if encoder.format.header else self.allowed
        self.cells = [(f.column, self._cell_encoder(f)) for f in encoder.features]
        self.numbers = [f for f in encoder.features if type(f) is Number]
        self.places = np.array([encoder.slices[f.column].start for f in self.numbers], int)

    def chunk(self, rows: list[Any]) -> Chunk | None:
        """None unless all rows are plain, and have the same keys."""
        keys = rows[0].keys() if rows and type(rows[0]) is dict else set()
        if not self.needed <= keys <= self.allowed:
            return None
        for row in rows:
            if type(row) is not dict or row.keys() != keys:
                return None
            if not CELL_TYPES.issuperset(map(type, row.values())):
                return None
        try:
            pieces = [encode(row[name]) for row in rows for name, encode in self.cells]
            ids = {n: [_id(row[n]) for row in rows] for n in self.encoder.returned if n in keys}
        except NotPlain:
            return None
        x = np.frombuffer(bytearray().join(pieces), self.dtype).reshape(len(rows), -1)
        z = [
            0.0 if (cell := row[f.column]) is None else (cell - f.median) / f.scale
            for row in rows
            for f in self.numbers
        ]
        x[:, self.places] = smoothly_clipped(np.array(z, self.dtype)).reshape(len(rows), -1)
        return Chunk(x, ids, None)

    def _cell_encoder(self, feature: Feature) -> CellEncoder:
        markers = self.encoder.format.markers(feature.column)
        if type(feature) is Number:
            return self._number_checker(feature, Numbers(markers).sentinels)
        if isinstance(feature, Category):
            return self._category_encoder(feature, missing_words(markers))
        return _refuse

    def _number_checker(self, feature: Number, sentinels: list[float]) -> CellEncoder:
        """It leaves a 0 in the number's place, since `chunk` scales all numbers at once."""
        least, most = feature.usual_range()
        least = max(least, -EXACT, feature.median - MAX_Z * feature.scale)
        most = min(most, EXACT, feature.median + MAX_Z * feature.scale)
        present, absent = (self._inputs(feature, np.array([v])) for v in (feature.median, np.nan))

        def check(cell: Any) -> bytes:
            if type(cell) in (int, float) and least <= cell <= most and cell not in sentinels:
                return present
            if cell is None and feature.indicator:
                return absent
            raise NotPlain

        return check

    def _category_encoder(self, feature: Category, missing: set[str]) -> CellEncoder:
        @lru_cache(KEPT_LABELS, typed=True)
        def encode(cell: Any) -> bytes:
            text = to_text(cell)
            if len(text) > MAX_LABEL or (codes := feature.codes([text], missing))[0] <= 0:
                raise NotPlain
            return self._inputs(feature, codes)

        return encode

    def _inputs(self, feature: Feature, value: np.ndarray) -> bytes:
        feature.encode(value, out := np.zeros((1, feature.width()), self.dtype))
        return out.tobytes()


def _id(cell: Any) -> str:
    if type(cell) is str or (type(cell) is int and abs(cell) < EXACT):
        return str(cell).strip()
    raise NotPlain


def _refuse(cell: Any) -> bytes:
    raise NotPlain
