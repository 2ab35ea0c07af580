"""Cells and column names as text: when two are the same, and when one stands for no value."""

import datetime
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from nnframe.datasets.table.cells.spans import Memo, Spans

# A piece of a column is text, or an array where the source holds numbers as numbers.
Cells = Sequence[str] | np.ndarray

NO_VALUE = {"?", "na", "n/a", "null", "nan", "#n/a", "<na>", "\\n"}
# These could be categories, but not numbers or dates.
NO_NUMBER = {"none", "nil", "n.a", "nat", "missing", "-", "--", "\u2013", "\u2014", ".", ".."}
SPREADSHEET_ERRORS = {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
CODE = re.compile(r"\s*(?!NA)[A-Z][A-Z]\s*")
NUMBER = re.compile(r"(-?)0*([1-9][0-9]*(?:\.[0-9]+)?|0(?:\.[0-9]+)?)")
WORD_SEPARATORS = re.compile(r"[\s_]+|(?<=\w)[-.](?=\w)")
FLAGS = [{"0", "false", "no", "n", "f", "N", "F"}, {"1", "true", "yes", "y", "t", "Y", "T"}]
ID_WORDS = {"id", "uuid", "guid"}


class AddedMarkers(list[str]):
    """Cells that stand for no value besides the usual ones. A plain list replaces those."""


def to_text(value: Any) -> str:
    """A value from a workbook or a data frame, as a CSV file would have it."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        return "" if value != value else str(value).removesuffix(".0")
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, datetime.timedelta):
        return to_text(value.total_seconds())
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    return str(value)


def is_fraction(value: Any) -> bool:
    return isinstance(value, float | np.floating) and float(value) % 1 > 0


def as_text(cells: Cells) -> Sequence[str]:
    return list(map(to_text, cells.tolist())) if isinstance(cells, np.ndarray) else cells


def code_cells(function: Callable[[str], int], cells: Cells, memo: Memo) -> np.ndarray:
    """`function` of each cell, in order. It may be skipped for a cell that `memo` has seen."""
    if isinstance(cells, Spans):
        return memo.codes(function, cells)
    return np.fromiter(map(function, as_text(cells)), np.intc, len(cells))


def normalize(cell: str) -> str:
    """Applies Unicode's NFKC form, and collapses white space."""
    return " ".join(unicodedata.normalize("NFKC", cell).split())


def key(cell: str) -> str:
    """Returns one key for all spellings of a category: `Male` and `male.`, `7.0` and `007`."""
    cell = normalize(cell)
    if cell[-1:] == "." and cell[-2:-1].isalnum():
        cell = cell[:-1]
    if number := NUMBER.fullmatch(cell):
        return number[1] + (number[2].rstrip("0").rstrip(".") if "." in cell else number[2])
    return cell.casefold() if len(cell) > 1 else cell  # As codes, `a` and `A` often differ.


def missing_words(missing: list[str] | None, among: Iterable[str] = ()) -> set[str]:
    """The keys that stand for no value in a column of text."""
    given = {"", *map(key, missing or ())}
    if _replaces(missing):
        return given
    if any(map(CODE.fullmatch, among)):
        return given | NO_VALUE - {"na"}  # Among such codes, NA is Namibia or North America.
    return given | NO_VALUE


def missing_numbers(missing: list[str] | None) -> set[str]:
    """The keys that stand for no value in a column of numbers or dates."""
    return missing_words(missing) | (
        set() if _replaces(missing) else NO_NUMBER | SPREADSHEET_ERRORS
    )


def _replaces(missing: list[str] | None) -> bool:
    return missing is not None and not isinstance(missing, AddedMarkers)


def with_flag_spellings(codes: dict[str, int]) -> dict[str, int]:
    """If the keys are a yes and a no, adds the other ways to write those: `True`, `Y`, `1`."""
    sides = [spellings & codes.keys() for spellings in FLAGS]
    if len(codes.keys() - {""}) != 2 or not all(sides):
        return codes
    return codes | {
        word: codes[min(own)] for own, words in zip(sides, FLAGS, strict=True) for word in words
    }


@lru_cache(4096)
def name_key(name: str) -> str:
    """The same for `Body Mass`, `body_mass` and `bodyMass`."""
    return WORD_SEPARATORS.sub("", normalize(name)).casefold()


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def has_id_name(name: str) -> bool:
    parts = words(name)
    return bool(ID_WORDS & {*parts[:1], *parts[-1:]})


class ColumnFinder:
    """Finds a table's columns by name."""

    def __init__(self, names: list[str]) -> None:
        self.exact = {name: index for index, name in enumerate(names)}

    @cached_property
    def near(self) -> dict[str, int | None]:
        near: dict[str, int | None] = {}
        for name, index in self.exact.items():
            near[name_key(name)] = None if name_key(name) in near else index
        return near

    def find(self, name: str) -> int | None:
        """The column with that name, or else the only one that is spelled much like it."""
        return self.exact[name] if name in self.exact else self.near.get(name_key(name))
