"""Reads Weka's ARFF files, dense or sparse."""

import itertools
import re
from collections.abc import Iterator

from nnframe.datasets.table.cells.words import key
from nnframe.datasets.table.files.frames import CATEGORY
from nnframe.datasets.table.files.layout import BLOCK_ROWS, Row, column_names, to_block
from nnframe.datasets.table.files.source import Block, Format, Source, check_expansion, check_width
from nnframe.datasets.table.files.text import Text
from nnframe.errors import NNFrameError, brief

ARFF = re.compile(r"(?:\s++|%[^\r\n]*+)*+@(?:relation|attribute)\s", re.IGNORECASE)
QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
UNCOMMENTED = re.compile(rf"(?:\\.|{QUOTED}|(?<=\S)%|[^%])*+")
ATTRIBUTE = re.compile(
    rf"@attribute\s++({QUOTED}|[^\s{{]++)\s*+(?:\{{(.*)\}}|(?:numeric|real|integer|string|date)\b.*)",
    re.IGNORECASE,
)
CELL = re.compile(rf"\s*+((?:{QUOTED})(?=\s*+,)|[^,]*+)\s*+,")
WORD = re.compile(rf"{QUOTED}|\S++")
SPACED = re.compile(rf"(?:(?>{QUOTED}|[^\s,]++)(?:\s++|$))++")  # Spaces may stand for commas.
ENTRY = re.compile(rf"\s*+([0-9]{{1,9}})\s++({QUOTED}|[^,]*+)\s*+,")
ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
BLOCK_CELLS = 2**20

Lines = Iterator[tuple[int, str]]


def from_arff(text: Text, form: Format) -> Source:
    form.warn_of_unused(text.name, "encoding")
    lines = _lines(text)
    names, labels = _attributes(text.name, lines)
    names = column_names(text.name, names)
    # A sparse row leaves out each 0, and each category's first label.
    defaults = [labels[i][0] if i in labels else "0" for i in range(len(names))]
    blocks = _with_declared_labels(text.name, names, labels, _blocks(text, lines, defaults))
    source = Source(text.name, names, True, next(blocks), blocks, form, [text.encoding, "ARFF"])
    source.kinds = dict.fromkeys(labels, CATEGORY)
    return source


def _lines(text: Text) -> Lines:
    """The lines that are not blank, without their comments."""
    while (first := text.count + 1) and (block := text.read(2**20)):
        for number, line in enumerate(block.split("\n"), first):
            if "%" in line and (code := UNCOMMENTED.match(line)):
                line = code[0]
            if line := line.strip():
                yield number, line


def _attributes(name: str, lines: Lines) -> tuple[list[str], dict[int, Row]]:
    """The columns' names, and the labels of each category by its index."""
    names, labels = list[str](), dict[int, Row]()
    for number, line in lines:
        if match := ATTRIBUTE.fullmatch(line):
            if match[2] is not None:
                labels[len(names)] = _cells(match[2])
            names.append(_value(match[1]))
            check_width(f"{name}:{number}", len(names))
        elif line.lower() == "@data" and names:
            return names, labels
        elif not line.lower().startswith("@relation"):
            raise NNFrameError(
                f"{name}:{number}: this line of the ARFF header, {brief(line)}, is not @data or an "
                "@attribute that is numeric, a string, a date or {labels}. Fix or remove it."
            )
    raise NNFrameError(f"{name}: the ARFF header has no @data line. Is the file complete?")


def _blocks(text: Text, lines: Lines, defaults: Row) -> Iterator[Block]:
    """There is at least one, which may be empty."""
    width, size, cells = len(defaults), 0, 0
    step = min(BLOCK_ROWS, BLOCK_CELLS // width)
    for count in itertools.count():
        rows, numbers = [], []
        for number, line in itertools.islice(lines, step):
            check_expansion(text.name, size := size + len(line), cells := cells + width)
            row = _sparse(line, defaults) if line[0] == "{" else _cells(line)
            if len(row) == width + 1 and not row[-1]:
                row.pop()
            if len(row) != width:
                raise NNFrameError(
                    f"{text.name}:{number}: the ARFF header has {width} attributes, and this row "
                    f"does not fit them: {brief(line)}. Fix it. A row's weight needs an attribute."
                )
            rows.append(row)
            numbers.append(number)
        if count and not rows:
            return
        yield to_block(text.name, rows, numbers, width)


def _with_declared_labels(
    name: str, names: list[str], labels: dict[int, Row], blocks: Iterator[Block]
) -> Iterator[Block]:
    declared = {index: {"", *map(key, own)} for index, own in labels.items()}
    for block in blocks:
        for index, known in declared.items():
            cells = list(block.columns[index])
            for cell in (cell for cell in dict.fromkeys(cells) if key(cell) not in known):
                raise NNFrameError(
                    f"{name}:{block.lines[cells.index(cell)]}: the header does not declare "
                    f"{brief(cell)} for {names[index]!r}. Fix the cell, or declare it."
                )
        yield block


def _cells(line: str) -> Row:
    cells = WORD.findall(line) if SPACED.fullmatch(line) else CELL.findall(f"{line},")
    return list(map(_value, cells))


def _sparse(line: str, defaults: Row) -> Row:
    """A row such as `{1 5.5, 3 red}`. It is empty if the line is not one."""
    row, entries, end = defaults.copy(), f"{line[1:-1].strip()},", 0
    while (entry := ENTRY.match(entries, end)) and int(entry[1]) < len(row):
        row[int(entry[1])], end = _value(entry[2]), entry.end()
    return row if line[-1] == "}" and entries[end:] in ("", ",") else []


def _value(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return re.sub(r"\\(.)", lambda match: ESCAPES.get(match[1], match[1]), cell[1:-1])
    return "" if cell == "?" else cell
