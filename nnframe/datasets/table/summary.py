"""Tells the user how a table was understood."""

import logging

from nnframe.datasets.table.files.source import Source
from nnframe.datasets.targets import Classes, Target

MAX_COLUMNS = 60

log = logging.getLogger("nnframe")


def log_summary(source: Source, rows: int, columns: list[dict[str, str]], target: Target) -> None:
    notes = f" ({', '.join(source.notes)})" if source.notes else ""
    lines = [f"{source.name}: {rows:,} rows, {len(columns):,} columns{notes}"]
    shown = columns
    if len(columns) > MAX_COLUMNS:  # Then the surprising ones come first.
        order = {"target": 0, "weight": 1, "id": 2, "date": 3, "category": 4, "ignored": 5}
        shown = sorted(columns, key=lambda row: order.get(row["kind"], 6))[: MAX_COLUMNS // 2]
    width = min(max(len(row["column"]) for row in shown), 32)
    lines += [f"  {row['column']:{width}}  {row['kind']:8}  {row['reason']}" for row in shown]
    if len(shown) < len(columns):
        lines.append(f"  and {len(columns) - len(shown):,} more")
    task, other = "regression", "classification"
    if isinstance(target, Classes):
        task, other = f"classification into {target.width():,} classes", "regression"
    lines.append(f"The task is {task}. To override it: dataset.task={other}")
    lines.append("To override a kind: dataset.columns.NAME=number, category, date, id or ignored")
    log.info("\n".join(lines))
