"""Infers each column's kind (number, date, category, text, id or ignored), and logs the schema."""

import itertools
import logging
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from nnframe.datasets.data import CONSTANT_IN_TRAINING
from nnframe.datasets.table.cells.dates import Dates
from nnframe.datasets.table.cells.numbers import Numbers
from nnframe.datasets.table.cells.words import has_id_name, key, missing_words, to_text, words
from nnframe.datasets.table.columns import MAX_TEXTS, Column
from nnframe.datasets.table.features import Category, Date, Feature, Number, OneHot, fit_category
from nnframe.datasets.table.files.source import Source
from nnframe.datasets.table.prose import is_prose
from nnframe.datasets.table.text import FreeText, texts_of
from nnframe.datasets.targets import Classes, Target, Values
from nnframe.errors import examples

# These end the names of ids, but also of counts and measures, so the values must be unique.
WEAK_ID_WORDS = {"no", "nr", "num", "number", "key", "code", "index", "ref", "name", "unnamed"}
MIN_ROWS = 20  # With fewer, it is no surprise if no value repeats.
MAX_COLUMNS = 60
KINDS = ["target", "weight", "id", "text", "date", "category", "ignored", "number"]
RANGES = "Ranges are those of the training rows. Counts are of all rows."

log = logging.getLogger("nnframe")


class Inference(NamedTuple):
    kind: str
    reason: str
    feature: Feature | None = None
    values: np.ndarray | None = None  # These are the feature's input, for every row of the file.


def infer_column(column: Column, train: np.ndarray, embed: bool) -> Inference:
    """The type is inferred from all rows, but the feature is fitted to `train` rows only."""
    if column.too_many_values:
        return Inference("id", f"over {MAX_TEXTS:,} different values")
    if column.parser is None and (inference := _free_text(column, train, embed)):
        return inference
    if column.parser is None:
        return _text(column, list(column.texts), column.values, train, embed)
    values, numbers = column.values, isinstance(column.parser, Numbers)
    if numbers and column.kind is None and _are_integers(values[:100]) and _are_integers(values):
        if reason := _numeric_id(column, values):
            return Inference("id", reason)
        if has_id_name(column.name):
            distinct, codes = np.unique(values, return_inverse=True)
            return _text(column, list(map(to_text, distinct.tolist())), codes, train, embed)
    learned = values.take(train)
    feature = (Number if numbers else Date).fit(column.name, learned)
    finite = np.isfinite(values)
    odd = values[:0] if finite.all() else values[~finite]
    missing = np.count_nonzero(np.isnan(odd))
    if isinstance(column.parser, Numbers):
        feature.unit = column.parser.unit
        reason = f"{feature.low:.6g} to {feature.high:.6g} {feature.unit}".strip()
        if column.parser.decimal == ",":
            reason += ", decimal comma"
    elif isinstance(column.parser, Dates) and isinstance(feature, Date):
        feature.day_first = column.parser.day_first
        reason = _format_times(feature.low, feature.high)
        reason += {None: "", True: ", day first", False: ", month first"}[feature.day_first]
    if column.kind is None and missing == len(values):
        return Inference("ignored", "empty", feature, values)
    if column.kind is None and feature.low == feature.high and _is_constant(learned):
        reason = "constant" if _is_constant(values) else CONSTANT_IN_TRAINING
        return Inference("ignored", reason, feature, values)
    for count, what in (missing, "missing"), (len(odd) - missing, "infinite"):
        reason += f", {count:,} {what}" if count else ""
    return Inference(feature.kind, reason, feature, values)


def merge_spellings(texts: list[str], counts: np.ndarray, missing: set[str]) -> list[str]:
    """For each text, the commonest spelling of it; for a missing one, ""."""
    labels, label_of = _spellings(texts, counts, missing)
    return [labels[i] for i in label_of.tolist()]


def _spellings(
    texts: list[str], counts: np.ndarray, missing: set[str]
) -> tuple[list[str], np.ndarray]:
    """The labels, of which the first is "", and each text's place among them."""
    places = defaultdict(itertools.count(1).__next__, dict.fromkeys(missing, 0))
    label_of = np.fromiter(map(places.__getitem__, map(key, texts)), np.intp, len(texts))
    order = np.argsort(-counts, kind="stable")
    found, first = np.unique(label_of[order], return_index=True)
    return ["", *(texts[i].strip() for i in order[first[found > 0]].tolist())], label_of


def _text(
    column: Column, texts: list[str], codes: np.ndarray, train: np.ndarray, embed: bool
) -> Inference:
    missing = missing_words(column.markers, texts)
    learned = np.bincount(codes[train], minlength=len(texts))
    labels, label_of = _spellings(texts, learned, missing)
    everywhere = _tally(labels, label_of, np.bincount(codes))
    blank = everywhere.pop("", 0)
    if column.kind is None and (inference := _id_or_free_text(column.name, everywhere)):
        return inference
    counts = _tally(labels, label_of, learned)
    feature: Category = fit_category(column.name, counts, embed)
    code_of = dict(zip(feature.labels, itertools.count(1)))
    values = np.fromiter(map(code_of.get, labels, itertools.repeat(0)), np.intc)[label_of][codes]
    if column.kind is None and len(counts) < 2:
        reason = "constant" if len(everywhere) + bool(blank) < 2 else CONSTANT_IN_TRAINING
        return Inference("ignored", reason, feature, values)
    if column.kind is None and not feature.labels:
        return Inference("ignored", "no value repeats", feature, values)
    commonest = examples([label for label, _ in everywhere.most_common(4)], 3, 24)
    reason = f"{len(everywhere):,} values ({commonest})"
    if not isinstance(feature, OneHot):
        reason += ", embedded" if embed else ", by frequency"
    if blank:
        reason += f", {blank:,} missing"
    return Inference("category", reason, feature, values)


def _free_text(column: Column, train: np.ndarray, embed: bool) -> Inference | None:
    if not (column.kind == "text" or (column.kind is None and column.infers_text)):
        return None
    cells, missing = list(column.texts), missing_words(column.markers)
    if not (column.kind or is_prose(column.name, cells, 0)):  # It spares ids the work below.
        return None
    texts = texts_of(cells, missing)
    distinct, values = dict.fromkeys(filter(None, texts)), texts[column.values]
    filled = int(np.count_nonzero(values))
    if not (column.kind or is_prose(column.name, distinct, filled)):
        return None
    feature = FreeText.fit(column.name, values, train, embed)
    reason = f"{len(distinct):,} texts, {len(feature.hashes):,} n-grams"
    if filled < len(values):
        reason += f", {len(values) - filled:,} missing"
    return Inference("text", reason, feature, values)


def _tally(labels: list[str], label_of: np.ndarray, counts: np.ndarray) -> Counter[str]:
    totals = np.bincount(label_of, counts, len(labels)).astype(int).tolist()
    return Counter(dict(itertools.compress(zip(labels, totals, strict=True), totals)))


def _id_or_free_text(name: str, counts: Counter[str]) -> Inference | None:
    rows = counts.total()
    if not rows:
        return None
    varied = len(counts) / rows
    if varied > 0.5 and has_id_name(name):
        return Inference("id", "named like an id")
    wordy = " ".join(counts).count(" ") + 1 >= 5 * len(counts)
    if wordy and varied > 0.1 and len(counts) >= 8:
        return Inference("ignored", "free text, which the kind `text` would use")
    if varied > 0.9 and (rows >= MIN_ROWS or (rows > 1 and _has_weak_id_name(name))):
        return Inference("id", "nearly every row has its own value")
    return None


def _has_weak_id_name(name: str) -> bool:
    return bool(WEAK_ID_WORDS & set(words(name)[-1:])) or name.lower().startswith("unnamed")


def _numeric_id(column: Column, values: np.ndarray) -> str:
    """The reason to take a column of integers for ids, or an empty string."""
    name, rows = column.name, len(values)
    named = has_id_name(name)
    if named or _has_weak_id_name(name) or name.lower().endswith("id"):
        ordered = np.sort(values)
        varied = (np.count_nonzero(ordered[1:] != ordered[:-1]) + 1) / rows
        # Ids are handed out in order, or have a fixed length; amounts are neither.
        low, high = ordered[[0, -1]].tolist()
        issued = high < low + 2 * rows or (ordered == values).all() or 1e6 < high < 10 * low
        if varied > 0.5 if named else varied == 1 and rows >= MIN_ROWS and issued:
            return "named like an id"
    # In memory, a column without a name was put there to be used.
    candidate = column.source.header or column.source.has_lines
    counts_rows = values[0] in (0, 1) and (values[1:] == values[:-1] + 1).all()
    return "counts the rows" if candidate and rows >= MIN_ROWS and counts_rows else ""


def _are_integers(values: np.ndarray) -> bool:
    return bool((values == np.floor(values)).all() and np.isfinite(values).all())


def _is_constant(values: np.ndarray) -> bool:
    return bool(np.isnan(values).all() or (values == values[0]).all())


def _format_times(low: float, high: float) -> str:
    """Leaves out the day if the column holds times alone, and otherwise a time of midnight."""
    texts = [str(np.datetime64(round(seconds), "s")).split("T") for seconds in (low, high)]
    if all(day == "1970-01-01" for day, _ in texts):
        return " to ".join(time for _, time in texts)
    return " to ".join(f"{day} {time}".removesuffix(" 00:00:00") for day, time in texts)


def log_summary(source: Source, rows: int, columns: list[dict[str, str]], target: Target) -> None:
    notes = f" ({', '.join(source.notes)})" if source.notes else ""
    lines = [f"{source.name}: {rows:,} rows, {len(columns):,} columns{notes}"]
    shown = columns
    if len(columns) > MAX_COLUMNS:  # The columns that are not plain numbers come first.
        shown = sorted(columns, key=lambda row: KINDS.index(row["kind"]))[: MAX_COLUMNS // 2]
    width = min(max(len(row["column"]) for row in shown), 32)
    lines += [f"  {row['column']:{width}}  {row['kind']:8}  {row['reason']}" for row in shown]
    if len(shown) < len(columns):
        lines.append(f"  and {len(columns) - len(shown):,} more")
    if any(row["kind"] in ("number", "date") for row in shown):
        lines.append(RANGES)
    for name, part in list(target.named_parts().items())[: MAX_COLUMNS // 2]:
        task, other, kind = "regression", "classification", "category"
        if isinstance(part, Classes):
            task = f"classification into {part.width():,} classes"
            other, kind = "regression", "number"
        which, setting = (
            (f" for {name}", f"columns.{name}={kind}") if name else ("", f"task={other}")
        )
        if not name and isinstance(part, Values) and part.names[1:]:
            setting = "columns.TARGET=category"
        lines.append(f"The task{which} is {task}. To override it: dataset.{setting}")
    lines.append(
        "To override a kind: dataset.columns.NAME=number, category, date, text, id or ignored"
    )
    log.info("\n".join(lines))
