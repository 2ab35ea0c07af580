"""Finds the columns that the settings name, and reads those that a split goes by."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nnframe.datasets.table.cells.words import ColumnFinder, missing_words, to_text
from nnframe.datasets.table.columns import Column
from nnframe.datasets.table.files.source import Source
from nnframe.datasets.table.inference import merge_spellings
from nnframe.errors import NNFrameError, SettingError, brief, suggest

Name = str | int


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


@dataclass
class Roles:
    """The indices of the columns that the settings name."""

    targets: list[int]
    weight: int | None
    group: int | None
    time: int | None
    kinds: dict[int, str]  # From `columns`, and "drop" for those in `drop`.

    @classmethod
    def of(cls, table: Any, source: Source) -> "Roles":
        find = partial(_find, source, ColumnFinder(source.names))
        split = table.split if isinstance(table.split, dict) else {}
        by = {how: find(name, "split", how) for how, name in split.items()}
        targets = [find(name, "target") for name in listed(table.target)]
        weight = None if table.weight is None else find(table.weight, "weight")
        # A setting outranks what the source declares, except that a target may be a category.
        named = [*targets, weight, *by.values()]
        kinds = {
            index: kind
            for index, (kind, _) in source.kinds.items()
            if index not in named or (kind == "category" and index in targets)
        }
        kinds |= {find(name, "columns"): kind for name, kind in table.columns.items()}
        kinds |= {find(name, "drop"): "drop" for name in listed(table.drop)}
        unused = [index for index, kind in kinds.items() if kind in ("drop", "ignored", "id")]
        others: dict[str, list] = {"weight": [weight], "split": [*by.values()], "drop": unused}
        others["columns"] = [index for index, kind in kinds.items() if kind == "text"]
        for i, index in enumerate(targets):
            for setting, taken in ({"target": targets[:i]} | others).items():
                if index in taken:
                    problem = f"names {source.names[index]!r}, which is already the target."
                    raise SettingError(problem, (setting,))
        if weight is not None and weight == by.get("group"):
            problem = f"names {source.names[weight]!r}, which holds the groups of the split."
            raise SettingError(f"{problem} Give the weights a column of their own.", ("weight",))
        if len(set(by.values())) < len(by):
            raise SettingError("needs two columns for the group and the time.", ("split",))
        return cls(targets, weight, by.get("group"), by.get("time"), kinds)


def added_markers(table: Any, source: Source) -> dict[str, list[str]]:
    """`extra_missing`, as texts under the names that the source has for its columns."""
    finder, markers = ColumnFinder(source.names), dict[str, list[str]]()
    for name, cells in table.extra_missing.items():
        column = source.names[_find(source, finder, name, "extra_missing")]
        markers.setdefault(column, []).extend(map(to_text, listed(cells)))
    return markers


def _find(source: Source, finder: ColumnFinder, name: Name, *key: str) -> int:
    count = len(source.names)
    numbered = not source.header and re.fullmatch(r"-?[0-9]{1,9}", str(name))
    if numbered and -count <= int(name) < count:
        return int(name) % count
    if (index := finder.find(str(name))) is not None:
        return index
    how = f" (read as {', '.join(source.notes)})" if source.notes else ""
    if source.header:
        remedy = suggest(name, source.names)
        if isinstance(name, int):
            remedy += " If its first row is data, set header: false."
    else:
        remedy = f"Number its columns from 0 to {count - 1}, or set header: true."
    raise SettingError(f"{source.name}{how} has no column {brief(name)}. {remedy}", key)


def groups_of(column: Column, rows: np.ndarray) -> np.ndarray:
    """A number for each row's group. The rows that have none make one group."""
    texts = list(column.texts)
    missing = missing_words(column.markers, texts)
    codes: dict[str, int] = {}
    names = merge_spellings(texts, np.zeros(len(texts)), missing)
    return np.array([codes.setdefault(name, len(codes)) for name in names])[column.values[rows]]


def times_of(column: Column, rows: np.ndarray) -> np.ndarray:
    if column.parser is None:
        raise NNFrameError(
            f"{column.source.name}: column {column.name!r} holds text, so it cannot order the "
            "rows in time. Split by a column of dates or numbers."
        )
    times = column.values[rows]
    if (blank := np.isnan(times)).any():
        raise NNFrameError(
            f"{column.where(rows[blank.argmax()])}: this row has no {column.name!r}, which the "
            "split by time needs. Fill the cell, or remove the row."
        )
    return times
