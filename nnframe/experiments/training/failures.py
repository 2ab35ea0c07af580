"""Gathers the sections of a report that show where the model fails."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from nnframe.datasets.data import Data, ReadCells
from nnframe.errors import NNFrameError, ignore_warnings
from nnframe.experiments.training import breakdown, mistakes
from nnframe.experiments.training.held_out import HeldOut
from nnframe.reports.markup import Html, join, tag

MAX_IDS, MAX_INPUTS = 2, 4  # The worst rows are shown with this many of a table's columns.


def failures(
    scored: list[HeldOut],
    validation: list[HeldOut],
    read_cells: ReadCells | None,
    important: Sequence[str],
    plotted: bool,
) -> Html | None:
    """`scored` are the test rows if there are any. `important` columns are shown first."""
    if not scored:
        return None
    data, validation = scored[0].data, validation or scored
    worst = list(map(mistakes.worst, scored))
    breakdowns = [
        [
            one
            for by in ("time", "group")
            if (one := breakdown.by_split(by, own) or breakdown.by_split(by, other))
        ]
        for own, other in zip(scored, validation, strict=True)
    ]
    rows = {int(row) for own, at in zip(scored, worst, strict=True) for row in own.rows[at]}
    slices = (each for found in breakdowns for one in found for each in one.slices)
    rows |= {row for each in slices for row in (each.first, each.last)}
    shown = _columns_to_show(data, important)
    cells = _read(read_cells, sorted(rows), [*shown, *data.split_columns.values()])

    sections: list[object] = []
    for own, other, positions, found in zip(scored, validation, worst, breakdowns, strict=True):
        names = [data.split_columns.get(each.by, "") for each in found]
        halves = (
            mistakes.confusion(own),
            mistakes.against_actual(own) if plotted else None,
            breakdown.by_threshold(other),  # Choosing one on the test rows would spoil them.
            [each.section(n, cells.get(n, {})) for each, n in zip(found, names, strict=True)],
            breakdown.by_category(own),
        )
        own_cells = {name: cells[name] for name in shown if name in cells}
        sections += mistakes.worst_rows(own, positions, own_cells), tag("div.pair", halves)
    return join(sections)


def _columns_to_show(data: Data, important: Sequence[str]) -> list[str]:
    kinds = {each["column"]: each["kind"] for each in data.columns}
    ids = [name for name, kind in kinds.items() if kind == "id"]
    inputs = important or list(getattr(data.encoder, "slices", ()))
    return [*ids[:MAX_IDS], *inputs[:MAX_INPUTS]]


def _read(read_cells: ReadCells | None, rows: list[int], columns: list[str]) -> mistakes.Cells:
    """A file that has changed or gone since it was read costs the report its cells alone."""
    if read_cells and rows:
        with suppress(NNFrameError), ignore_warnings():
            found = read_cells(np.array(rows), list(dict.fromkeys(columns)))
            return {n: dict(zip(rows, own, strict=True)) for n, own in found.items() if any(own)}
    return {}
