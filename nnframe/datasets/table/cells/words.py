"""Cells as words: when two are the same, and when one stands for no value."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

# A piece of a column: text, or an array where the source holds numbers as numbers.
Cells = Sequence[str] | np.ndarray

NO_VALUE = {"?", "na", "n/a", "null", "nan", "#n/a", "<na>", "\\n"}
# These could be categories, but not numbers or dates.
NO_NUMBER = {"none", "nil", "n.a.", "nat", "missing", "-", "--", "\u2013", "\u2014", ".", ".."}
SPREADSHEET_ERRORS = {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
WHOLE = re.compile(r"(-?)0*([1-9][0-9]*|0)(?:\.0+)?")


def spell(value: Any) -> str:
    """A value from a workbook or a data frame, as a CSV file would have it."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        return "" if value != value else str(value).removesuffix(".0")
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def as_text(cells: Cells) -> Sequence[str]:
    return list(map(spell, cells.tolist())) if isinstance(cells, np.ndarray) else cells


def tidy(cell: str) -> str:
    """Without the differences that the eye does not see."""
    return " ".join(unicodedata.normalize("NFKC", cell).split())


def key(cell: str) -> str:
    """The same for all spellings of a category: `Male` and `male`, `7.0` and `007`."""
    cell = tidy(cell)
    if whole := WHOLE.fullmatch(cell):
        return whole[1] + whole[2]
    return cell.casefold() if len(cell) > 1 else cell  # As codes, `a` and `A` often differ.


def missing_words(missing: list[str] | None, among: Iterable[str] = ()) -> set[str]:
    """The keys that stand for no value in a column of text."""
    if missing is not None:
        return {"", *map(key, missing)}
    codes = (cell.strip() for cell in among)
    if any(len(c) == 2 and c.isalpha() and c.isupper() and c != "NA" for c in codes):
        return {"", *NO_VALUE} - {"na"}  # Namibia, or North America.
    return {"", *NO_VALUE}


def missing_numbers(missing: list[str] | None) -> set[str]:
    """The keys that stand for no value in a column of numbers or dates."""
    return missing_words(missing) | (NO_NUMBER | SPREADSHEET_ERRORS if missing is None else set())
