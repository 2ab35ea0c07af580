"""What a trained model does on held-out rows, and how a page shows each kind of it."""

from dataclasses import dataclass

import numpy as np

from nnframe.reports import plots
from nnframe.reports.markup import Html, figure, folded, grid, note, section, table, tag
from nnframe.text import count, metric_name, number, shortened

MAX_MATRIX = 30  # With more classes, the commonest mistakes are listed instead.
MAX_MISTAKES = 15
MAX_DOTS = 1000
MAX_TARGETS = 6
MAX_BARS = 15


@dataclass
class Predictions:
    """Class indices with their `labels`, or else values, with a column for each of `names`."""

    split: str
    actual: np.ndarray
    predicted: np.ndarray
    labels: list[str] | None = None
    names: list[str] | None = None


@dataclass
class Importance:
    """How much `metric` rises when a column is shuffled among some rows of `split`."""

    rises: dict[str, float]
    metric: str
    split: str
    rows: int


def confusion(found: Predictions) -> Html | None:
    assert found.labels
    labels = found.labels
    pairs, counts = np.unique(found.actual * len(labels) + found.predicted, return_counts=True)
    cells = {divmod(int(pair), len(labels)): int(n) for pair, n in zip(pairs, counts, strict=True)}
    wrong = sorted((pair for pair in cells if pair[0] != pair[1]), key=lambda pair: -cells[pair])
    tally = (
        f"{sum(map(cells.__getitem__, wrong)):,} of {len(found.actual):,} {found.split} "
        "predictions are wrong."
    )
    if len(labels) <= MAX_MATRIX:
        shade = "The shade is a cell's share of its row."
        return section("Confusion matrix", _matrix(labels, cells), note(f"{tally} {shade}"))
    rows = [(labels[a], labels[b], f"{cells[a, b]:,}") for a, b in wrong[:MAX_MISTAKES]]
    listed = table([("Actual", "Predicted", "Times"), *rows], [2])
    return section("Commonest mistakes", listed if rows else None, note(tally))


def _matrix(labels: list[str], cells: dict[tuple[int, int], int]) -> Html:
    many, classes = len(labels) > 6, range(len(labels))
    upright = len(labels) * min(max(map(len, labels)), 20) > (3 * len(labels) if many else 36)

    def heading(label: str, turned: bool = False) -> Html:
        return tag("th", tag("span" + ".upright" * turned, shortened(label, 20)), title=label)

    def row(actual: int) -> Html:
        counts = [cells.get((actual, predicted), 0) for predicted in classes]
        shaded = [_cell(n, n / max(sum(counts), 1), i == actual) for i, n in enumerate(counts)]
        return tag("tr", heading(labels[actual]), shaded)

    head = tag("thead", tag("tr", tag("th"), [heading(label, upright) for label in labels]))
    caption = tag("caption", "Rows: actual. Columns: predicted.")
    body = tag("tbody", list(map(row, classes)))
    return tag("div.scroll", tag("table.matrix" + ".many" * many, caption, head, body))


def _cell(times: int, share: float, right: bool) -> Html:
    if not times:
        return tag("td")
    opacity = 0.1 + 0.9 * share**0.5  # So that a rare mistake still shows.
    colour = f"rgb({'37 99 201' if right else '205 80 30'} / {opacity:.2f})"
    style = f"background:{colour}" + ";color:#fff" * (opacity > 0.7)
    return tag("td", f"{times:,}", style=style, title=f"{share:.1%}")


def against_actual(found: Predictions) -> Html | None:
    assert found.names
    step = -(-len(found.actual) // MAX_DOTS)
    actual, predicted = found.actual[::step].T.tolist(), found.predicted[::step].T.tolist()
    figures = [
        figure("", plots.against_actual(*each))
        for each in list(zip(actual, predicted, found.names, strict=True))[:MAX_TARGETS]
    ]
    shown = f"{len(actual[0]):,} of the " if step > 1 else "The "
    caption = f"{shown}{count(len(found.actual), f'{found.split} row')}. The line is no error."
    if len(found.names) > MAX_TARGETS:
        caption += f" These are the first {MAX_TARGETS} of {len(found.names)} targets."
    return section("Predicted against actual", grid(figures), note(caption))


def importance(found: Importance) -> Html | None:
    title = "What the model relies on"
    if not found.rises:
        return section(title, note("Shuffling so many columns would have slowed the run."))
    ranked = sorted(found.rises.items(), key=lambda item: -item[1])
    top = max(ranked[0][1], 1e-12)

    def bars(items: list[tuple[str, float]]) -> Html:
        return tag(
            "div.bars",
            [
                (
                    tag("span", name),
                    tag("i", style=f"width:{max(rise, 0) / top:.1%}"),
                    tag("small", number(rise, top)),
                )
                for name, rise in items
            ],
        )

    rest = ranked[MAX_BARS:]
    return section(
        title,
        bars(ranked[:MAX_BARS]),
        folded(count(len(rest), "more column"), bars(rest)) if rest else None,
        note(
            f"Permutation importance: the rise in {metric_name(found.metric)} when a column is "
            f"shuffled among {count(found.rows, f'{found.split} row')}. Columns that carry the "
            "same information share their importance."
        ),
    )
