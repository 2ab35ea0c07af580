"""Users' text in a CSV file."""

import re

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
# Signed numbers, amounts, and bare signs, such as the labels "+" and "-".
HARMLESS = re.compile(r"[+-]?[$€£]?[\d.,]*([eE][+-]?\d+)?%?|[+-]+|[+-]inf")


def as_text(cell: str) -> str:
    """The cell, with an apostrophe before it if a spreadsheet would run it as a formula."""
    return f"'{cell}" if FORMULA.match(cell) and not HARMLESS.fullmatch(cell) else cell
