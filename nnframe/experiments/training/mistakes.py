"""The parts of a report that show which answers are wrong, and the rows that are worst."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnframe.backends.memory import by_blocks
from nnframe.datasets.images.dataset import Photos
from nnframe.datasets.images.files import pillow, read_photo
from nnframe.datasets.targets import Classes, Tokens, Values
from nnframe.errors import NNFrameError
from nnframe.experiments.training.held_out import HeldOut
from nnframe.reports import markup, plots
from nnframe.reports.markup import Html, breakable, note, section, table, tag
from nnframe.text import abbreviated, capital, count, metric_name, number, percent, shortened

MAX_MATRIX = 30  # With more classes, the commonest mistakes are listed instead.
MAX_MISTAKES = 15
MAX_DOTS = 1000
MAX_PLOTS = 6
MAX_ROWS, MAX_PHOTOS = 10, 12
MAX_TEXT = 200
SIDE = 160

Cells = dict[str, dict[int, str]]  # They are by column, and then by row of the data.


def worst(held_out: HeldOut) -> np.ndarray:
    """The positions of the rows with the largest errors, or of the surest mistakes."""
    errors, weights = held_out.errors
    wrong = np.flatnonzero((errors > 0) & (weights > 0))
    sizes = errors[wrong]
    if isinstance(held_out.target, Classes) and held_out.y.ndim == 1 and len(wrong):
        sizes = -_own_chances(held_out, wrong)
    limit = MAX_PHOTOS if isinstance(held_out.data, Photos) else MAX_ROWS
    return wrong[np.argsort(-sizes, kind="stable")[:limit]]


def _own_chances(held_out: HeldOut, positions: np.ndarray) -> np.ndarray:
    def of_block(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return held_out.target.predicted(outputs)[np.arange(len(y)), y]

    return by_blocks(of_block, held_out.outputs[positions], held_out.y[positions])


def worst_rows(held_out: HeldOut, positions: np.ndarray, cells: Cells) -> Html | None:
    """`positions` come from `worst`, and `cells` has the table's columns to show for them."""
    if not len(positions):
        return None
    data, target, split = held_out.data, held_out.target, held_out.split
    if isinstance(data, Photos) and isinstance(target, Classes):
        return _worst_photos(held_out, data, target, positions)
    rows, y, outputs = held_out.rows[positions], held_out.y[positions], held_out.outputs[positions]
    columns: dict[str, Sequence[object]]
    remark = f"These {split} rows have the largest errors."
    if isinstance(target, Classes) and y.ndim == 1:
        columns = {
            "Actual": [target.labels[i] for i in y],
            "Predicted": [target.labels[i] for i in target.indices(outputs)],
            "Probability of actual": list(map(percent, _own_chances(held_out, positions))),
        }
        remark = f"These {split} rows gave their own class the least chance. Check their labels."
    elif isinstance(target, Values) and held_out.is_single:
        actual = (target.decode(y) if data.values is None else data.values[rows]).ravel()
        predicted = target.decode(outputs).ravel()
        figures = {"Actual": actual, "Predicted": predicted, "Error": predicted - actual}
        columns = {name: list(map(number, values)) for name, values in figures.items()}
    else:
        name = capital(metric_name(held_out.metric))
        columns = {name: list(map(held_out.shown, held_out.errors[0][positions]))}
    numeric = [i for i, name in enumerate(columns, 1) if isinstance(target, Values) or i > 2]
    texts = {name: [own[row] for row in rows] for name, own in cells.items()}
    if isinstance(target, Tokens):
        texts = {"Text": list(map(target.tokenizer.decode, y.tolist()))}
    shown = [*columns.values(), *([_text(cell) for cell in own] for own in texts.values())]
    numbers = [f"{row:,}" for row in data.numbers_of(rows).tolist()]
    listed = table([["Row", *columns, *texts], *zip(numbers, *shown, strict=True)], numeric)
    remark += " Rows are counted from 0, as in held_out.csv."
    return section(held_out.titled("Worst rows"), listed, note(remark))


def _text(cell: str) -> object:
    return tag("div.prose", shortened(cell, MAX_TEXT)) if len(cell) > 40 else cell


def _worst_photos(
    held_out: HeldOut, data: Photos, target: Classes, positions: np.ndarray
) -> Html | None:
    figures = []
    for i in positions:
        outputs, row = held_out.outputs[[i]], held_out.rows[i]
        chosen = target.indices(outputs)[0]
        caption = f"{target.labels[held_out.y[i]]}, taken for {target.labels[chosen]}"
        sure = f"{target.probabilities(outputs)[0, chosen]:.0%} sure: "
        file = tag("small", sure, breakable(data.name(row)))
        figures.append(tag("figure", _thumbnail(data.files[row]), tag("figcaption", caption), file))
    remark = (
        f"The {held_out.split} photos whose own class got the lowest probability. "
        "Check their labels."
    )
    return section("Worst mistakes", tag("div.photos", figures), note(remark))


def _thumbnail(file: Path) -> Html | None:
    try:
        pillow().fromarray(read_photo(file, SIDE)).save(jpeg := io.BytesIO(), "JPEG")
    except NNFrameError:  # The file has gone since it was read.
        return None
    source = base64.b64encode(jpeg.getvalue()).decode()
    return Html(f'<img alt="" src="data:image/jpeg;base64,{source}">')


def confusion(held_out: HeldOut) -> Html | None:
    if not isinstance(target := held_out.target, Classes):
        return None
    known, labels = held_out.y >= 0, list(map(str, target.labels))
    actual, predicted = held_out.y[known], target.indices(held_out.outputs)[known]
    pairs, counts = np.unique(actual * len(labels) + predicted, return_counts=True)
    cells = {divmod(int(pair), len(labels)): int(n) for pair, n in zip(pairs, counts, strict=True)}
    wrong = sorted((pair for pair in cells if pair[0] != pair[1]), key=lambda pair: -cells[pair])
    mistakes = sum(cells[pair] for pair in wrong)
    tally = f"{mistakes:,} of {len(actual):,} {held_out.split} predictions are wrong."
    if held_out.data.weights is not None:
        tally += " These counts are not weighted."
    if len(labels) <= MAX_MATRIX:
        shade = "The shade is a cell's share of its row."
        title = held_out.titled("Confusion matrix")
        return section(title, _matrix(labels, cells), note(f"{tally} {shade}"))
    rows = [(labels[a], labels[b], f"{cells[a, b]:,}") for a, b in wrong[:MAX_MISTAKES]]
    listed = table([("Actual", "Predicted", "Times"), *rows], [2])
    return section(held_out.titled("Commonest mistakes"), listed if rows else None, note(tally))


def _matrix(labels: list[str], cells: dict[tuple[int, int], int]) -> Html:
    many, classes = len(labels) > 6, range(len(labels))
    short = dict(zip(labels, abbreviated(labels, 20), strict=True))
    upright = len(labels) * max(map(len, short.values())) > (3 * len(labels) if many else 36)

    def heading(label: str, turned: bool = False) -> Html:
        text = tag("span.upright" if turned else "span", short[label])
        return tag("th", text, title=label)

    def row(actual: int) -> Html:
        counts = [cells.get((actual, predicted), 0) for predicted in classes]
        shaded = [_cell(n, n / max(sum(counts), 1), i == actual) for i, n in enumerate(counts)]
        return tag("tr", heading(labels[actual]), shaded)

    head = tag("thead", tag("tr", tag("th"), [heading(label, upright) for label in labels]))
    caption = tag("caption", "Rows: actual. Columns: predicted.")
    body = tag("tbody", list(map(row, classes)))
    selector = "table.matrix.many" if many else "table.matrix"
    return tag("div.scroll", tag(selector, caption, head, body))


def _cell(times: int, share: float, right: bool) -> Html:
    if not times:
        return tag("td")
    opacity = 0.1 + 0.9 * share**0.5  # The root keeps a rare mistake visible.
    colour = f"rgb({'37 99 201' if right else '205 80 30'} / {opacity:.2f})"
    style = f"background:{colour};color:#fff" if opacity > 0.7 else f"background:{colour}"
    return tag("td", f"{times:,}", style=style, title=f"{share:.1%}")


def against_actual(held_out: HeldOut) -> Html | None:
    if not isinstance(target := held_out.target, Values):
        return None
    actual, predicted = (
        target.decode(each).reshape(-1, target.width()) for each in (held_out.y, held_out.outputs)
    )
    names = [held_out.name] if held_out.name and target.width() == 1 else target.names
    step = -(-len(actual) // MAX_DOTS)
    xs, ys, figures = actual[::step].T, predicted[::step].T, []
    for name, x, y in zip(names[:MAX_PLOTS], xs, ys, strict=False):
        if (known := ~np.isnan(x)).any():
            plot = plots.against_actual(x[known].tolist(), y[known].tolist(), name)
            figures.append(markup.figure("", plot))
    shown = f"{len(xs[0]):,} of the " if step > 1 else "The "
    caption = f"{shown}{count(len(actual), f'{held_out.split} row')}. The line is no error."
    if len(names) > MAX_PLOTS:
        caption += f" These are the first {MAX_PLOTS} of {len(names)} targets."
    return section(held_out.titled("Predicted against actual"), markup.grid(figures), note(caption))
