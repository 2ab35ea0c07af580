"""Finds the cells of a whole block at once. The csv module's reading of it is the specification."""

import numpy as np

from nnframe.datasets.table.cells import spans

MAX_CELL = 131_072  # The csv module's own limit, which is shared by the whole process.
OTHER_SPACES = set(filter(str.isspace, map(chr, range(0x3001)))) - {" ", "\n"}


def scan(text: str, dialect: tuple[str, str], width: int) -> tuple[spans.Grid, np.ndarray] | None:
    """The cells of whole lines, and the line on which each row starts, counting from 0.

    Gives None, and leaves the block to the csv module, for anything unusual: a stray quote, a cell
    that is too long, a row that is ragged or may be blank.
    """
    separator, quote = dialect
    if not (spans.BUILT and separator.isascii()):
        return None
    if separator == " " and any(space in text for space in OTHER_SPACES):
        return None
    data = text.encode(errors="replace") + spans.PADDING
    room = np.empty((len(data) // width, width, 2), np.int32)  # A cell takes a byte at least.
    grid = spans.Grid(data, room, ord(quote or "\0"))
    rows, lines = spans.native.scan(grid.fields, separator.encode(), MAX_CELL)
    grid.spans = room[:rows]
    return (grid, lines[:rows]) if rows else None
