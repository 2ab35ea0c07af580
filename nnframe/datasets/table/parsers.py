"""Which parser suits a column of a file, and what to say when a cell does not."""

import warnings
from collections.abc import Sequence

import numpy as np

from nnframe.datasets.table.cells.dates import Dates, day_first_shown, is_date
from nnframe.datasets.table.cells.numbers import (
    Numbers,
    decimal_likely,
    decimal_shown,
    is_number,
    unit_shown,
)
from nnframe.datasets.table.cells.parser import Parser
from nnframe.datasets.table.cells.words import Cells
from nnframe.datasets.table.files.source import Source
from nnframe.errors import NNFrameError, brief


def spread(cells: Sequence[str], count: int) -> Sequence[str]:
    return cells[:: len(cells) // count + 1]


def number_parser(source: Source, cells: Cells, unit: str | None = None) -> Numbers:
    """The decimal sign is the one that the column shows, else the file, else the training file."""
    form = source.form
    if isinstance(cells, np.ndarray):
        return Numbers(form.missing, unit=unit or "")
    sample = spread(cells, 50)
    unit = unit_shown(sample) if unit is None else unit
    if form.decimal and form.binding:
        return Numbers(form.missing, form.decimal, unit)
    usual = form.decimal if form.separator == source.separator else None
    shown = decimal_shown(sample) or decimal_shown(spread(cells, 5000)) or source.decimal
    likely = decimal_likely(spread(cells, 5000)) if not shown and source.separator == ";" else None
    return Numbers(form.missing, shown or likely or usual or ".", unit)


def date_parser(source: Source, cells: Cells, usual: bool | None = None) -> Dates:
    form = source.form
    if form.day_first is not None and form.binding:
        return Dates(form.missing, form.day_first)
    shown = None if isinstance(cells, np.ndarray) else day_first_shown(cells)
    orders = (order for order in (shown, usual, form.day_first) if order is not None)
    return Dates(form.missing, next(orders, None))


def warn_if_in_doubt(source: Source, name: str, parser: Parser, cells: Sequence[str]) -> None:
    """`1,234` and `1.234` do not tell their size, though the separator may leave little doubt."""
    signs = {";": ",.", "\t": ",", "|": ",", " ": ","}.get(source.separator or "", "")
    form = source.form
    told = form.decimal and (form.binding or form.separator == source.separator)
    if not (signs and isinstance(parser, Numbers)) or told or source.decimal:
        return
    doubtful = [cell for cell in cells if any(sign in cell for sign in signs) and is_number(cell)]
    if doubtful and not decimal_shown(doubtful):
        other = "," if parser.decimal == "." else "."
        remedy = f"set decimal: '{other}'" if form.binding else "save it without thousands signs"
        warnings.warn(
            f"{source.name}: {brief(doubtful[0].strip())} in column {name!r} is read as "
            f"{parser.parse(doubtful[0])}. If that is wrong, {remedy}.",
            stacklevel=2,
        )


def refusal(source: Source, place: int, parser: Parser, cell: str, line: int) -> NNFrameError:
    name, training, cell = source.names[place], source.form.binding, cell.strip()
    start = f"{source.where(line)}: column {name!r}"
    if isinstance(parser, Dates) and parser.day_first is None and is_date(cell):
        remedy = "Set day_first to true or false, or write" if training else "Write"
        return NNFrameError(
            f"{start} holds {brief(cell)}, and no date in it shows whether the day or the month "
            f"comes first. {remedy} dates like 2024-01-31."
        )
    what = "is numeric" if parser.kind == "number" else "holds dates"
    remedy = (
        f"list it under missing, or set columns.{name}: category" if training else "or empty it"
    )
    return NNFrameError(
        f"{start} {what}, but this row holds {brief(cell)}. Fix the cell, {remedy}."
    )
