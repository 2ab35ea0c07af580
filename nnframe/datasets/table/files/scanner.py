"""Finds the cells of a whole block at once. The csv module's reading of it is the specification."""

import numpy as np

from nnframe.datasets.table.cells.spans import PADDING, Grid

MAX_CELL = 131_072  # The csv module's own limit, which is shared by the whole process.
NEWLINE, SPACE = b"\n "


def scan(text: str, dialect: tuple[str, str], width: int) -> tuple[Grid, np.ndarray] | None:
    """The cells of whole lines, and the line on which each row starts, counting from 0.

    Gives None, and leaves the block to the csv module, for anything unusual: a stray quote, a cell
    that is too long, a row that is blank or ragged.
    """
    separator, quote = dialect
    if not separator.isascii() or (separator == " " and "\t" in text):
        return None
    data = np.frombuffer(text.encode(errors="replace") + PADDING, np.uint8)
    is_newline = data == NEWLINE
    newlines, is_break = np.flatnonzero(is_newline), data == ord(separator)
    is_break |= is_newline
    quotes = np.flatnonzero(data == ord(quote)) if quote and quote in text else newlines[:0]
    opening, closing = quotes[::2], quotes[1::2]
    if len(quotes) % 2 or not (is_break[closing + 1] | (data[closing + 1] == data[closing])).all():
        return None
    ends = np.flatnonzero(is_break).astype(np.int32)
    if len(quotes):
        ends = ends[~np.logical_xor.accumulate(data == ord(quote))[ends]]
    starts = np.concatenate([[-1], ends[:-1]], dtype=np.int32)
    starts += 1
    row_ends = ends[data[ends] == NEWLINE] if len(quotes) else newlines
    if separator == " ":
        if len(row_ends) < len(newlines):  # The reader strips every line, even within quotes.
            return None
        starts, ends = starts[ends > starts], ends[ends > starts]
    elif " " in text:
        starts += data[starts] == SPACE
    fields, extra = divmod(len(ends), len(row_ends))
    if extra or fields < width:
        return None
    last_ends, next_starts = ends[fields - 1 :: fields], starts[fields::fields]
    if (last_ends > row_ends).any() or (next_starts <= row_ends[:-1]).any():
        return None
    lines = np.searchsorted(newlines, starts[::fields])
    if len(quotes):
        quoted = data[starts] == ord(quote)
        # A quote may only open a cell, or be the second of a doubled pair.
        if quoted.sum() + (opening[1:] == closing[:-1] + 1).sum() != len(opening):
            return None
        starts, ends = starts + quoted, ends - quoted
    starts, lengths = starts.reshape(-1, fields), (ends - starts).reshape(-1, fields)
    if lengths.max() > MAX_CELL or lengths[:, width:].any():
        return None
    if _may_have_blank_row(data, starts.T, lengths.T):
        return None
    return Grid(data, starts, lengths, quote), lines


def _may_have_blank_row(data: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> bool:
    """Whether in some row no cell ends in a visible ASCII character."""
    rows = np.arange(starts.shape[1])
    for column_starts, column_lengths in zip(starts, lengths, strict=True):
        last = data[column_starts[rows] + column_lengths[rows] - 1]
        rows = rows[(column_lengths[rows] == 0) | (last <= SPACE) | (last > 127)]
        if not len(rows):
            return False
    return True
