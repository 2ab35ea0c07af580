"""Reads a table's target as classes or values, and the weights of its rows and classes."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnframe.backends.cache import cache
from nnframe.datasets.table.cells.numbers import Numbers, is_number
from nnframe.datasets.table.cells.words import (
    Cells,
    as_text,
    key,
    missing_words,
    to_text,
    with_flag_spellings,
    words,
)
from nnframe.datasets.table.columns import Column, number_parser, subsample
from nnframe.datasets.table.features import HUGE, MAX_Z
from nnframe.datasets.table.files.source import Source
from nnframe.datasets.table.inference import merge_spellings
from nnframe.datasets.table.odd_cells import refuse
from nnframe.datasets.targets import (
    Classes,
    NamedTargets,
    Target,
    Values,
    as_given,
    has_target,
    joined_target,
    joined_y,
    y_of,
)
from nnframe.errors import NNFrameError, SettingError, brief, examples, suggest, warn

MAX_CLASSES = 10_000
CLASS_WORDS = {"class", "label", "category", "type", "digit", "cluster", "code", "id"}


def target_kind(source: Source, index: int, task: str | None) -> str | None:
    """The kind to read a target as. It stays text while it may hold labels, for their spelling."""
    if task:
        return "number" if task == "regression" else "category"
    cells = as_text(source.first.columns[index])
    sample = subsample(cells, 1000)
    values = {
        value for value in map(number_parser(source, index, cells).parse, sample) if value == value
    }
    if None in values or len(values) <= 2:
        return "label"
    many = len(values) > max(len(sample) / 2, 100)
    return "number" if many or any(value and value % 1 for value in values) else "label"


def infer_task(column: Column, hint: str | None) -> tuple[str, str]:
    """The task and the reason for it. If it is regression, the column then holds numbers."""
    typed = column if column.parser else column.with_inferred_type()
    if typed.parser:
        refuse([typed.odd], training=True)
    if not isinstance(typed.parser, Numbers):
        return "classification", "it holds text"
    values = typed.values
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    whole = bool((distinct == np.floor(distinct)).all())
    reason = f"it holds {len(distinct):,} different {'whole numbers' if whole else 'numbers'}"
    if column.parser or (not whole and len(distinct) > 2):
        return "regression", reason
    if hint:
        return "regression" if hint == "regression" else "classification", "the cost says so"
    coded = _are_codes(column.name, distinct, counts)
    return "classification" if coded else "regression", reason


def _are_codes(name: str, distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Classes are few, or are numbered from 0 or 1; counts and scores thin out at their ends."""
    if len(distinct) <= 2:
        return True
    if counts.mean() < 2:
        return False
    if len(distinct) <= 4 or (CLASS_WORDS & set(words(name)) and counts.mean() >= 5):
        return True
    if distinct[0] not in (0, 1):
        return False
    if len(distinct) <= 10:
        return bool(distinct[-1] <= 10)
    gapless = distinct[-1] - distinct[0] == len(distinct) - 1
    return bool(gapless and len(distinct) <= 100 and counts.min() >= max(counts.max() / 4, 5))


def classes_of(column: Column) -> tuple[np.ndarray, Classes]:
    """Each row's class, or -1 if it has none."""
    texts, where = list(column.texts), f"{column.source.name}: the target {column.name!r}"
    counts = np.bincount(column.values, minlength=len(texts))
    missing = missing_words(column.markers, texts)
    spellings = merge_spellings(texts, counts, missing)
    labels = sorted(set(spellings) - {""})
    if len(labels) > MAX_CLASSES or len(labels) > max(0.9 * counts.sum(), 50):
        raise NNFrameError(
            f"{where} has {len(labels):,} different values in {counts.sum():,} rows, such as "
            f"{examples(labels)}, which is too many for classes. Choose another target, or set "
            "task: regression."
        )
    if len(labels) == 1:
        raise NNFrameError(
            f"{where} has only one class, {brief(labels[0])}, so there is nothing to learn. "
            "Choose another target, or add rows."
        )
    if all(map(is_number, labels)):
        numbers = number_parser(column.source, column.index, labels)
        labels.sort(key=lambda label: numbers.parse(label) or 0)
    pairs = zip(map(str.strip, texts), spellings, strict=True)
    merged = [f"{brief(text)} as {brief(label)}" for text, label in pairs if "" != label != text]
    if merged:
        warn(f"{where} has several spellings: read {', '.join(merged[:5])}.")
    index = {label: i for i, label in enumerate(labels)}
    y = np.array([index.get(label, -1) for label in spellings], np.int64)[column.values]
    return y, Classes([_native(label, column.dtype) for label in labels])


def _native(label: str, dtype: np.dtype | None) -> Any:
    """Gives a label the type that it had in a data frame."""
    if dtype is not None and label in ("True", "False"):
        return label == "True"
    if dtype is None or not is_number(label):
        return label
    return int(label) if dtype.kind in "iu" and label.lstrip("-").isdigit() else float(label)


def values_of(columns: list[Column]) -> np.ndarray:
    """Shape (rows, targets), with NaN where a cell is missing."""
    for column in columns:
        column.kind = "number"
        column.infer_type(last=True)
        refuse([column.odd], training=True)
        if (bad := np.flatnonzero(abs(column.values) > HUGE)).size:
            raise NNFrameError(
                f"{column.where(bad[0])}: the target {column.name!r} is "
                f"{column.values[bad[0]]}, which cannot be learned. Fix the cell, or empty it."
            )
    return np.stack([column.values for column in columns], axis=1)


def rows_with_target(source: str, targets: list[str], y: np.ndarray) -> np.ndarray:
    names = ", ".join(map(repr, targets))
    known = has_target(y)
    if not known.any():
        raise NNFrameError(f"{source}: no row has a target ({names}). Check that column.")
    if count := len(y) - known.sum():
        warn(f"{source}: left out {count:,} of {len(y):,} rows, which have no target ({names}).")
    return np.flatnonzero(known)


def standardised(y: np.ndarray, target: Target, dtype: DTypeLike) -> tuple[np.ndarray, Any]:
    """`y` with its values standardised, and those values as they were, if there are any."""
    parts = {name: y_of(y, name) for name in target.named_parts()}
    values = {}
    for name, part in target.named_parts().items():
        if isinstance(part, Values):
            values[name] = parts[name]
            with np.errstate(over="ignore"):
                parts[name] = part.encode(parts[name]).clip(-MAX_Z, MAX_Z).astype(dtype)
    return cache.keep(joined_y(parts)), cache.keep(joined_y(values)) if values else None


class LabelMatcher:
    """Finds the classes of another file's labels, and remembers those that it could not."""

    def __init__(self, classes: Classes, missing: set[str]) -> None:
        self.labels = list(map(to_text, classes.labels))
        self.index = dict.fromkeys(missing, -1) | with_flag_spellings(
            {key(t): i for i, t in enumerate(self.labels)}
        )
        self.unknown: set[str] = set()
        self.with_full_stop: set[str] = set()

    def read(self, cells: Cells) -> np.ndarray:
        cells, found = list(as_text(cells)), {}
        for cell in dict.fromkeys(cells):
            found[cell] = index = self.index.get(key(cell), -1)
            label = cell.strip()
            if index >= 0 and label.endswith(".") and not self.labels[index].endswith("."):
                self.with_full_stop.add(label)
            elif key(cell) not in self.index and len(self.unknown) < 100:
                self.unknown.add(label)
        return np.fromiter(map(found.get, cells), np.int64, len(cells))

    def warn(self, name: str) -> None:
        for labels, outcome in (
            (self.with_full_stop, "They are read without their full stop."),
            (self.unknown, "Their rows are not scored."),
        ):
            if labels:
                warn(f"{self.mismatch(name, labels)} {outcome}")

    def mismatch(self, name: str, labels: set[str]) -> str:
        theirs, ours = examples(sorted(labels)), examples(self.labels)
        return f"{name}: the labels {theirs} match no training label ({ours})."


def inherit_target(
    own: Target, y: np.ndarray, saved: Target, column: str
) -> tuple[Target, np.ndarray]:
    """Re-encodes `y` for a saved model's targets, where those cover the table's own.

    `column` is the name under which a graph would have a target that has none.
    """
    theirs, targets, ys = saved.named_parts(), {}, {}
    for name, part in own.named_parts().items():
        match = as_given(theirs.get(name or column, saved))
        targets[name], ys[name] = _inherit_part(part, y_of(y, name), match)
    return joined_target(targets), joined_y(ys)


def _inherit_part(own: Target, y: np.ndarray, saved: Target) -> tuple[Target, np.ndarray]:
    if isinstance(own, Classes) and isinstance(saved, Classes):
        classes = LabelMatcher(saved, set()).read(list(map(to_text, own.labels)))
        if (classes >= 0).all():
            return Classes(saved.labels), classes[y]
    if isinstance(own, Values) and isinstance(saved, Values) and own.names == saved.names:
        return saved, y
    return own, y


def row_weights(column: Column, rows: np.ndarray) -> np.ndarray:
    weights = column.values[rows]
    if (bad := np.flatnonzero(~((weights >= 0) & (weights < 1e30)))).size:
        found = "missing" if np.isnan(weights[bad[0]]) else f"{weights[bad[0]]:g}"
        raise NNFrameError(
            f"{column.where(rows[bad[0]])}: the weight in column {column.name!r} "
            f"is {found}. Give each row a finite weight of 0 or more."
        )
    return cache.keep(weights)


def class_weights(setting: str | dict[Any, float], target: Target, y: np.ndarray) -> np.ndarray:
    """A weight for each class. `y` holds the training rows' classes."""
    if isinstance(target, NamedTargets):
        raise SettingError(
            "is for a model with one output, since it weighs whole rows. Remove it, and give that "
            "output's CrossEntropy its class_weights.",
            ("class_weights",),
        )
    if not isinstance(target, Classes):
        raise SettingError(
            "is for classes, and the task is regression. Remove it, or set task: classification.",
            ("class_weights",),
        )
    if isinstance(setting, str):
        counts = np.bincount(y, minlength=target.width())
        return len(y) / (np.count_nonzero(counts) * np.maximum(counts, 1))
    index = {key(to_text(label)): i for i, label in enumerate(target.labels)}
    weights = np.ones(target.width())
    for label, weight in setting.items():
        if key(to_text(label)) not in index:
            hint = suggest(label, target.labels)
            raise SettingError(f"there is no class {brief(label)}. {hint}", ("class_weights",))
        weights[index[key(to_text(label))]] = weight
    return weights
