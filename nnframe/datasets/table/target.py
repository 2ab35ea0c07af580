"""Reads a table's target as classes or values, and the weights of its rows and classes."""

import logging
from typing import Any

import numpy as np

from nnframe.backends.cache import cache
from nnframe.datasets.scaling import check_positive, check_same_transform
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
from nnframe.datasets.table.features import HUGE
from nnframe.datasets.table.files.source import Source
from nnframe.datasets.table.inference import merge_spellings
from nnframe.datasets.table.odd_cells import refuse
from nnframe.datasets.targets import (
    Classes,
    MultiLabel,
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
from nnframe.text import some

log = logging.getLogger("nnframe")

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
    if (values := _numbers_in(column)) is None:
        return "classification", "it holds text"
    distinct, counts = np.unique(values, return_counts=True)
    whole = bool((distinct == np.floor(distinct)).all())
    reason = f"it holds {len(distinct):,} different {'whole numbers' if whole else 'numbers'}"
    if column.parser or (not whole and len(distinct) > 2):
        return "regression", reason
    if hint:
        return "regression" if hint == "regression" else "classification", "the cost says so"
    coded = _are_codes(column.name, distinct, counts)
    return "classification" if coded else "regression", reason


def _numbers_in(column: Column) -> np.ndarray | None:
    typed = column if column.parser else column.with_inferred_type()
    if typed.parser:
        refuse([typed.odd], training=True)
    return typed.values[~np.isnan(typed.values)] if isinstance(typed.parser, Numbers) else None


def are_values(columns: list[Column], flags_too: bool) -> bool:
    """Whether several targets are all numbers. Mere zeros and ones count only with `flags_too`."""
    flags = not flags_too
    for column in columns:
        if (values := _numbers_in(column)) is None:
            return False
        flags = flags and bool(np.isin(values, (0, 1)).all())
    return not flags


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


def classes_of(columns: list[Column]) -> list[tuple[np.ndarray, Classes]]:
    """For each target its classes, and each row's class, or -1 if it has none."""
    found = list(map(_classes_of, columns))
    pairs = [classes.labels for _, classes in found if classes.width() == 2]
    for i, (y, classes) in enumerate(found):
        if classes.width() == 1:  # Among several flags, one may never be set in these rows.
            if not (pair := next((p for p in pairs if classes.labels[0] in p), None)):
                raise NNFrameError(
                    f"{columns[i].source.name}: the target {columns[i].name!r} has only one class, "
                    f"{brief(to_text(classes.labels[0]))}, so there is nothing to learn. Choose "
                    "another target, or add rows."
                )
            found[i] = np.where(y < 0, y, pair.index(classes.labels[0])), Classes(pair)
    return found


def _classes_of(column: Column) -> tuple[np.ndarray, Classes]:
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


def values_of(columns: list[Column], transform: str | None) -> np.ndarray:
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
        if transform:
            check_positive(column.values, column.where, f"the target {column.name!r}")
    return np.stack([column.values for column in columns], axis=1)


def rows_with_target(source: str, targets: list[str], y: np.ndarray, every: bool) -> np.ndarray:
    """The rows that have `every` target, or else at least one."""
    names = some(list(map(repr, targets)), 10)
    known = has_target(y, every)
    if not known.any():
        raise NNFrameError(f"{source}: no row has a target ({names}). Check that column.")
    if count := len(y) - known.sum():
        lack = "lack a target" if every and targets[1:] else "have no target"
        warn(f"{source}: left out {count:,} of {len(y):,} rows, which {lack} ({names}).")
    if count := np.count_nonzero(known & ~has_target(y)):
        log.info(f"{source}: {count:,} rows lack some of the targets, and serve for the others.")
    return np.flatnonzero(known)


def by_column(targets: list[str], y: np.ndarray) -> dict[str, np.ndarray]:
    """Each target's classes or values, as a vector."""
    if y.dtype.names:
        return {name: y[name].reshape(len(y)) for name in targets}
    return dict(zip(targets, y.reshape(len(y), -1).T, strict=True))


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
    order, saved_order = list(own.named_parts()), list(theirs)
    if isinstance(saved, MultiLabel) and order != saved_order and {*order} == {*saved_order}:
        problem = f"must have the order of the model in init_from: {saved_order}."
        raise SettingError(problem, ("target",))
    for name, part in own.named_parts().items():
        match = as_given(theirs.get(name or column, saved))
        check_same_transform(part, match)
        targets[name], ys[name] = _inherit_part(part, y_of(y, name), match)
    return joined_target(targets), joined_y(ys)


def _inherit_part(own: Target, y: np.ndarray, saved: Target) -> tuple[Target, np.ndarray]:
    if isinstance(own, Classes) and isinstance(saved, Classes):
        classes = LabelMatcher(saved, set()).read(list(map(to_text, own.labels)))
        if (classes >= 0).all():
            return Classes(saved.labels), np.where(y < 0, y, classes[y])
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
            "is for a model with one output and one target, since it weighs whole rows. Remove it. "
            "An output's CrossEntropy has class_weights of its own.",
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
