"""Which signs separate and quote the cells of a text file."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nnframe.datasets.table.cells.numbers import is_number
from nnframe.datasets.table.files.source import SEPARATOR_NAMES, Format
from nnframe.datasets.table.names import loose

MAX_CELL = 131_072  # The csv module's own limit, which is shared by the whole process.
EXCEL_HINT = re.compile(r'"?sep=(.)"?')
SINGLE_QUOTED = re.compile(r"(?:^|[,;\t| ])'[^']*'(?=$|[,;\t| ])")


class Dialect(NamedTuple):
    separator: str  # A space stands for any run of spaces and tabs.
    quote: str

    def reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        return csv.reader(
            (line + "\n" for line in lines),
            delimiter=self.separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )


def sniff(lines: list[str], form: Format, known: Sequence[str]) -> Dialect:
    """The dialect that divides the first lines most evenly."""
    sample, size = [], 0
    for line in filter(str.strip, lines):
        sample.append(line[: 2**18])
        if (size := size + len(line)) > 2**18 or len(sample) == 200:
            break
    quote = form.quote
    if quote is None:
        single = sum(bool(SINGLE_QUOTED.search(line)) and '"' not in line for line in sample)
        quote = "'" if single > len(sample) / 2 else '"'
    if form.separator and form.binding:
        return Dialect(form.separator, quote)
    if sample and (hint := EXCEL_HINT.fullmatch(sample[0])) and hint[1] != quote:
        return Dialect(hint[1], quote)
    if not form.binding and _is_one_column(sample, set(map(loose, known))):
        return Dialect("\t", quote)
    # On a tie the first wins: commas turn up within cells more than the others do.
    separators = dict.fromkeys(["\t", ";", "|", ",", form.separator or ",", " "])
    scores = {sign: _score(Dialect(sign, quote), sample) for sign in separators}
    best = max(scores, key=scores.__getitem__)
    return Dialect(best if scores[best] > 0 else ",", quote)


def _is_one_column(sample: list[str], names: set[str]) -> bool:
    """Whether the first line is a column's name, and not a title above a header."""
    below = (cell for line in sample[1:20] for cell in re.split("[,;\t|]", line)[:200])
    return (
        bool(sample)
        and loose(sample[0].strip('"')) in names
        and not any(loose(cell.strip('"')) in names and not is_number(cell) for cell in below)
    )


def _score(dialect: Dialect, sample: list[str]) -> float:
    if dialect.separator != " " and not any(dialect.separator in line for line in sample):
        return 0
    try:
        rows = list(dialect.reader(sample))
    except csv.Error:
        return 0.01
    rows = [row for row in rows if row and not row[0].startswith("#")] or rows
    widths = Counter(len(row) - (len(row) > 2 and not row[-1]) for row in rows)
    for row in rows:  # An empty last cell may be a cell, or follow a trailing separator.
        widths[len(row)] += len(row) > 2 and not row[-1]
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    if width < 2:
        return 0
    cells = [cell for row in rows[-20:] for cell in row[:100]]
    unsplit = sum(_has_separator(cell, dialect.separator) for cell in cells) / len(cells)
    score = count / len(rows) - unsplit / 2
    if dialect.separator == " ":  # Most text has spaces, so they have to be plainly better.
        score *= 0.99 if sum(map(is_number, cells)) > len(cells) / 2 else 0.6
    return score


def _has_separator(cell: str, used: str) -> bool:
    if is_number(cell) and not cell.endswith(","):
        return False
    parts = cell.split()[:3]
    return any(s in cell for s in SEPARATOR_NAMES if s not in (used, " ")) or (
        len(parts) == 3 and all(map(is_number, parts))
    )


def describe(dialect: Dialect) -> str:
    return f"{SEPARATOR_NAMES.get(dialect.separator, repr(dialect.separator))}-separated"
