"""The parts of a report that give the score by time, by group, by category and by threshold."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnframe.datasets.table.features import Code, OneHot
from nnframe.datasets.targets import Classes
from nnframe.errors import brief
from nnframe.experiments.training.held_out import HeldOut
from nnframe.reports.markup import Html, bar, note, section, table
from nnframe.text import capital, count, metric_name, number, percent

PERIODS = 8
MAX_SHOWN = 8
MIN_ROWS = 20  # A category with fewer held-out rows is not judged.
RECALLS = 0.25, 0.5, 0.75, 0.9, 0.97  # The thresholds that are shown reach about these.


class Slice(NamedTuple):
    """Some held-out rows. `first` and `last` are rows of the data, whose cells can name it."""

    label: str
    size: int
    error: float
    first: int = 0
    last: int = 0


class Breakdown(NamedTuple):
    """The score of one target by the `group` or the `time` of the split."""

    by: str
    held_out: HeldOut
    slices: list[Slice]
    total: int  # This is the number of slices, of which only some may be shown.

    def section(self, column: str, cells: dict[int, str]) -> Html | None:
        """`cells` holds the `column` of each slice's first and last row, if it could be read."""
        slices = [
            each._replace(label=" to ".join(dict.fromkeys([cells[each.first], cells[each.last]])))
            if cells.get(each.first) and cells.get(each.last)
            else each
            for each in self.slices
        ]
        title, remark = "Score over time", "The periods are in order, and of about equal size."
        if self.by == "group":
            title = "Score by group"
            remark = f"Each of {self.total:,} groups was new to its model. The worst come first."
        heading = column or ("Group" if self.by == "group" else "Period")
        return _section(title, heading, self.held_out, slices, remark)


def by_split(by: str, held_out: HeldOut) -> Breakdown | None:
    """None unless the dataset gives a `group`, or a `time`, for each of these rows."""
    keys, rows = getattr(held_out.data.splitter, f"{by}s"), held_out.rows
    if keys is None or rows.max() >= len(keys):  # The rows of a test file have neither.
        return None
    keys = keys[rows]
    order = np.argsort(keys, kind="stable")
    if by == "time":  # Rows of one time stay in one period.
        periods = min(PERIODS, len(rows) // MIN_ROWS + 1)
        keys = np.searchsorted(keys[order], keys) * periods // len(rows)
    distinct, starts, codes = np.unique(keys[order], return_index=True, return_inverse=True)
    sizes, errors = _means(held_out, codes[np.argsort(order)], len(distinct))
    ends, kept = np.append(starts[1:], len(rows)) - 1, np.flatnonzero(sizes)
    shown = kept if by == "time" else kept[np.lexsort([-sizes[kept], -errors[kept]])][:MAX_SHOWN]
    slices: list[Slice] = []
    for i in shown:
        first, last = (int(rows[order[at]]) for at in (starts[i], ends[i]))
        if by == "time":
            slices.append(Slice(f"{len(slices) + 1}", sizes[i], errors[i], first, last))
        else:
            label = f"that of row {held_out.data.numbers_of(first):,}"
            slices.append(Slice(label, sizes[i], errors[i], first, first))
    return Breakdown(by, held_out, slices, len(kept)) if slices[1:] else None


def by_category(held_out: HeldOut) -> Html | None:
    """The values of a table's categories on which the error exceeds its mean most surely."""
    data, (errors, weights) = held_out.data, held_out.errors
    if not weights.any():
        return None
    mean, found = np.average(errors, weights=weights), []
    for feature in getattr(data.encoder, "features", []):
        if isinstance(feature, OneHot | Code):
            x = data.x[held_out.rows, data.encoder.slices[feature.column]]  # type: ignore[attr-defined]
            codes = x @ np.arange(1, x.shape[1] + 1, dtype=x.dtype)
            sizes, means = _means(held_out, codes.astype(int), len(feature.labels) + 1)
            found += [
                Slice(f"{feature.column}: {feature.labels[i] or '(missing)'}", size, error)
                for i in np.flatnonzero(sizes[1:] >= MIN_ROWS)
                if (size := sizes[i + 1]) < np.count_nonzero(weights)
                and (error := means[i + 1]) > mean
            ]
    found = sorted(found, key=lambda each: (mean - each.error) * each.size**0.5)[:MAX_SHOWN]
    remark = (
        f"These are the values, of {MIN_ROWS} rows or more, that fall furthest short for their "
        "size. The worst of many are partly bad luck."
    )
    found.sort(key=lambda each: -each.error)
    return _section("Weakest categories", "Category", held_out, found, remark) if found else None


def _means(held_out: HeldOut, codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each code, the number of rows that count, and their weighted mean error."""
    errors, weights = held_out.errors
    sizes, sums, totals = (
        np.bincount(codes, each, size) for each in (weights > 0, errors * weights, weights)
    )
    return sizes.astype(int), sums / np.where(totals > 0, totals, 1)


def _section(
    title: str, heading: str, held_out: HeldOut, slices: Sequence[Slice], remark: str
) -> Html | None:
    errors, weights = held_out.errors
    rows = np.count_nonzero(weights)
    whole = Slice(f"All {held_out.split} rows", int(rows), np.average(errors, weights=weights))
    power = 0.5 if held_out.metric == "rmse" else 1
    top = max(each.error for each in [*slices, whole]) or 1
    cells = [
        (label, f"{size:,}", held_out.shown(error), bar((error / top) ** power))
        for label, size, error, *_ in [*slices, whole]
    ]
    head = heading, "Rows", capital(metric_name(held_out.metric)), "Error"
    return section(held_out.titled(title), table([head, *cells], (1, 2), len(slices)), note(remark))


def by_threshold(held_out: HeldOut) -> Html | None:
    """What the positive class gains and loses as its threshold moves."""
    target, weights = held_out.target, held_out.data.weights_of(held_out.rows)
    if not isinstance(target, Classes) or target.positive is None:
        return None
    y, outputs, weights = target.metric_inputs(held_out.y, held_out.outputs, weights)
    weights, hit = np.ones(len(y)) if weights is None else weights, y == target.positive
    if not (weights[hit].any() and weights[~hit].any() and np.isfinite(outputs).all()):
        return None
    chances = target.chances(outputs)
    ranked = np.sort(chances[hit])[::-1]
    cuts = {_round_down(ranked[math.ceil(recall * len(ranked)) - 1]) for recall in RECALLS}
    used = 0.5 if target.threshold is None and target.width() == 2 else target.threshold
    choices = {f"{cut:.10g}": chances >= cut for cut in sorted(cuts - {0, used}, reverse=True)}
    in_use = "the likeliest class" if used is None else f"{used:.4g}"
    choices[in_use := f"{in_use}\xa0(in\xa0use)"] = target.indices(outputs) == target.positive
    order = sorted(choices, key=lambda name: choices[name].sum())

    def row(name: str) -> tuple[str, ...]:
        chosen = choices[name]
        found, taken, there = (float(weights @ each) for each in (chosen & hit, chosen, hit))
        mistakes = (
            f"{np.count_nonzero(each * weights):,}" for each in (hit > chosen, chosen > hit)
        )
        precision = percent(found / taken) if taken else "n/a"
        return (
            name,
            percent(found / there),
            precision,
            number(2 * found / (taken + there)),
            *mistakes,
        )

    head = "Threshold", "Recall", "Precision", "F1", "Missed", "False alarms"
    remark = (
        f"A row is taken for {brief(target.labels[target.positive])} from this probability up. "
        f"Of {count(int(np.count_nonzero(weights)), f'{held_out.split} prediction')}, "
        f"{np.count_nonzero(weights[hit]):,} should have that class. To choose another: "
        "nnframe resume DIR threshold=NUMBER"
    )
    listed = table([head, *map(row, order)], range(1, 6), order.index(in_use))
    return section(held_out.titled("The threshold's trade-off"), listed, note(remark))


def _round_down(chance: float) -> float:
    """To two significant digits of its distance from 0 or 1, whichever is nearer."""
    chance = min(chance, 1 - 1e-6)
    scale = 10 ** (1 - math.floor(math.log10(max(min(chance, 1 - chance), 1e-6))))
    return math.floor(chance * scale) / scale
