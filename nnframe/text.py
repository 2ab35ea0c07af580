"""Formats numbers, names and tables for messages, terminals, pages and spreadsheets."""

import math
import os
import re
from collections.abc import Container, Iterable, Sequence

METRIC_NAMES = {"f1": "F1", "roc_auc": "ROC AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
# Signed numbers, amounts, and bare signs, such as the labels "+" and "-".
HARMLESS = re.compile(r"[+-]?[$€£]?[\d.,]*([eE][+-]?\d+)?%?|[+-]+|[+-]inf")


def metric_name(metric: str) -> str:
    """A graph's metric starts with the name of its output, which is kept as it is."""
    output, _, name = metric.rpartition(".")
    return f"{output} {METRIC_NAMES.get(name) or name.replace('_', ' ')}".lstrip()


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def number(value: float | None, like: float | None = None) -> str:
    """About four significant digits, or as many decimals as `like` gets."""
    if value is None or math.isnan(value):
        return "n/a"
    size = abs(like or value)
    if size and not 1e-3 <= size < 1e9:
        return f"{value:.3g}"
    return f"{value:z,.{4 if size <= 1 else max(3 - int(math.log10(size)), 0)}f}"


def without_noise(metric: str, value: float) -> float:
    """R² is a share, so its fifth decimal says nothing even where it is the first digit."""
    return round(value, 4) + 0.0 if metric.rpartition(".")[2] == "r2" else value


def score(metric: str, value: float) -> str:
    return number(without_noise(metric, value))


def percent(share: float) -> str:
    """It shows 0% and 100% only for exactly that."""
    if 0 < share < 5e-4 or 0 < 1 - share < 5e-4:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}"


def as_yaml(value: object) -> str:
    """A setting's value, as YAML has it."""
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def count(amount: int, noun: str) -> str:
    return f"1 {noun}" if amount == 1 else f"{amount:,} {noun}s"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def some(names: Sequence[str], limit: int = 4) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def abbreviated(names: Sequence[str], limit: int) -> list[str]:
    """The names, shortened in the first way that still tells them apart, or else whole."""
    start = len(re.sub(r"[^\W_]*$", "", os.path.commonprefix(list(names))))
    ways = (
        lambda name: shortened(f"…{name[start:]}" if start > limit // 3 else name, limit),
        lambda name: f"{name[: limit // 3]}…{name[limit // 3 + 1 - limit :]}",
    )
    for way in ways:
        short = [way(name) if len(name) > limit else name for name in names]
        if len(set(short)) == len(set(names)):
            return short
    return list(names)


def table(rows: Iterable[Sequence[str]], right: Container[int] = ()) -> str:
    """Rows of text in aligned columns. Those whose index is in `right` are aligned to the right."""
    columns = []
    for i, cells in enumerate(zip(*rows, strict=True)):
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if i in right else cell.ljust(width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def escape_formula(cell: str) -> str:
    """The cell, with an apostrophe before it if a spreadsheet would run it as a formula."""
    return f"'{cell}" if FORMULA.match(cell) and not HARMLESS.fullmatch(cell) else cell
