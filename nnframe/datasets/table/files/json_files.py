"""Reads JSON Lines as a stream, and any other JSON whole."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, ValuesView
from typing import Any

from nnframe.backends.memory import readable
from nnframe.datasets.table.cells.words import name_key, to_text
from nnframe.datasets.table.files.frames import MAX_DEPTH, flattened, from_memory, from_pieces
from nnframe.datasets.table.files.layout import SAMPLE_ROWS, column_names, is_header
from nnframe.datasets.table.files.source import Block, Format, Source, check_expansion, check_width
from nnframe.datasets.table.files.text import Text
from nnframe.errors import NNFrameError, brief

MAX_BYTES = 100_000_000  # Python's objects take ten times as much.
BLOCK_CELLS = 2**17
COMMENTS = r"\s*+(?:(?:```|//|/\*|#).*+\s*+)*+"  # With these it is refused as JSON, not as CSV.
JSON = re.compile(COMMENTS + r'(\[\s*[{\[\]]|\{\s*["}]|\[["\d-].*\]\r?\n\[)')
JSON_LINES = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{")
SPACE = re.compile(r"\s*")
# Half of a surrogate pair is no character, and could not be printed or saved.
ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})|\\.", re.IGNORECASE)


def from_json(text: Text, form: Format, known: Sequence[str]) -> Source:
    if JSON_LINES.match(text.start):
        source, kind = _from_lines(text, form), "JSON Lines"
    else:
        source, kind = _from_document(text, form, known), "JSON"
    form.warn_of_unused(text.name, "encoding", *(["header"] if source.notes else []))
    source.notes[:0] = text.encoding, kind
    return source


def _from_lines(text: Text, form: Format) -> Source:
    """The file is read twice, since a key may first turn up in its last line."""

    def read() -> Iterator[tuple[int, Mapping]]:
        while (first := text.count + 1) and (block := text.read(2**20)):
            for line, part in enumerate(block.split("\n"), first):
                for row in parse_json(part, text.name, line):
                    yield line, _record(row, f"{text.name}:{line}")

    held = None if text.text.seekable() else list(read())
    labels, count = _labels((row for _, row in held or read()), text.name)
    if not held:
        text.rewind()
    lines: list[int] = []

    def pieces() -> Iterator[list[list[Any]]]:
        rows: list[Mapping] = []
        for number, (line, row) in enumerate(held or read(), 1):
            if not rows:
                lines.clear()
            rows.append(row)
            lines.append(line)
            if len(rows) * len(labels) >= BLOCK_CELLS or number == count:
                yield [[row.get(label) for row in rows] for label in labels]
                rows = []

    source = from_pieces(text.name, labels, pieces(), form, count)
    source.first, source.has_lines = Block(source.first.columns, lines.copy()), True
    source.rest = (Block(block.columns, lines.copy()) for block in source.rest)
    return source


def _from_document(text: Text, form: Format, known: Sequence[str]) -> Source:
    name = text.name
    if text.size > MAX_BYTES or (whole := text.read(MAX_BYTES)) and text.read(1):
        raise NNFrameError(
            f"{name} is larger than the limit of {readable(MAX_BYTES)} for JSON, which is read "
            "whole. Save it as JSON Lines, with an object on each line."
        )
    return from_values(parse_json(whole, name), name, form, known)


def from_values(values: list[Any], name: str, form: Format, known: Sequence[str]) -> Source:
    """The table in what `parse_json` gave."""
    table = values if len(values) > 1 else _table(values[0], name, set(map(name_key, known)))
    if not table:
        raise NNFrameError(f"{name} holds no table: it has no rows. Check the file.")
    if isinstance(table, list) and isinstance(table[0], list):
        return _from_lists(table, name, form, known)
    if isinstance(table, list):
        _labels((_record(row, f"{name}, row {i}") for i, row in enumerate(table)), name)
    return from_memory(table, form, known, name)


def _from_lists(rows: list[Any], name: str, form: Format, known: Sequence[str]) -> Source:
    """Each list is a row, except for a header. Unlike a sheet, JSON has no titles or totals."""
    check_width(name, width := len(rows[0]))
    for i, row in enumerate(rows):
        if not (isinstance(row, list) and len(row) == width):
            raise NNFrameError(f"{name}, row {i}: it must be a list of {width} cells, as row 0 is.")
    first, wanted, header = list(map(to_text, rows[0])), set(map(name_key, known)), form.header
    if not form.binding:  # A new row may look like a header, so only the model's names make one.
        named = wanted.intersection(map(name_key, first))
        header = header and 2 * len(named) > min(width, len(wanted))
    elif header is None:
        body = [list(map(to_text, row)) for row in rows[1:SAMPLE_ROWS]]
        header = is_header(first, body, wanted, None)
    labels, rows = (column_names(name, first), rows[1:]) if header else (range(width), rows)
    columns = {label: [row[i] for row in rows] for i, label in enumerate(labels)}
    source = from_memory(columns, form, known, name)
    source.notes.append("a header" if header else "no header")
    return source


def _table(document: Any, name: str, wanted: set[str]) -> Any:
    """The rows, or a dict of columns. These are the shapes that pandas and web services write."""
    if not isinstance(document, dict):
        return document
    labels, rows = document.get("columns"), document.get("data")
    if isinstance(labels, list) and isinstance(rows, list) and rows and isinstance(rows[0], list):
        names = column_names(name, list(map(to_text, labels)))
        for i, row in enumerate(rows):
            if not isinstance(row, list) or len(row) != len(names):
                raise NNFrameError(f"{name}, row {i}: it must be a list of {len(names)} values.")
        return [dict(zip(names, row, strict=True)) for row in rows]
    values, named = list(document.values()), wanted & set(map(name_key, document))
    if values and all(isinstance(value, dict) for value in values):
        if named or all(map(str.isdigit, values[0])):  # By column, and then by row.
            index = dict.fromkeys(row for column in values for row in column)
            check_expansion(name, sum(map(len, values)), len(index) * len(values))
            return {label: list(map(column.get, index)) for label, column in document.items()}
        if wanted & set(map(name_key, flattened(values[0], name))):  # By row.
            return values
    lists = (v for v in flattened(document, name).values() if isinstance(v, list) and v)
    tables = [value for value in lists if isinstance(value[0], dict | list)]
    tables = [rows] if rows in tables else tables
    return max(tables, key=len) if tables and not named else document


def _record(row: Any, where: str) -> Mapping:
    if not isinstance(row, dict):
        raise NNFrameError(f"{where}: each row must be an object, but this is {brief(row)}.")
    return flattened(row, where)


def _labels(rows: Iterable[Mapping], name: str) -> tuple[list[str], int]:
    """Every key, and the number of rows. Sparse rows must not make a table that fills memory."""
    labels, count, cells = dict[str, Any](), 0, 0
    for count, row in enumerate(rows, 1):
        labels.update(row)
        check_width(name, len(labels))
        check_expansion(name, cells := cells + len(row), count * len(labels))
    return list(labels), count


def parse_json(text: str, name: str, line: int = 1) -> list[Any]:
    """The values that follow one another in `text`, which starts on that line."""
    if "\\ud" in text or "\\uD" in text:
        text = ESCAPE.sub(lambda match: "\\ufffd" if match[1] else match[0], text)
    values, end = [], 0
    try:
        while (end := SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            value, end = DECODER.raw_decode(text, end)
            values.append(value)
    except json.JSONDecodeError as error:
        raise NNFrameError(
            f"{name}:{line + error.lineno - 1}: this is not valid JSON at character {error.colno} "
            f"({error.msg.removesuffix(' at')}). Fix it, or save the file again."
        ) from None
    except ValueError as error:
        raise NNFrameError(f"{name}:{line}: {error}") from None
    except RecursionError:
        pass
    else:
        if text.count("[") + text.count("{") <= MAX_DEPTH or not _is_too_deep(values):
            return values
    raise NNFrameError(f"{name}:{line}: it is nested deeper than the limit of {MAX_DEPTH} levels.")


def _is_too_deep(values: list[Any]) -> bool:
    for _ in range(MAX_DEPTH):
        parts = (each.values() if isinstance(each, dict) else each for each in values)
        nested = (part for part in parts if isinstance(part, list | ValuesView))
        values = [value for part in nested for value in part if isinstance(value, dict | list)]
    return bool(values)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        ((label, _),) = Counter(label for label, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {brief(label)} twice. Rename one.")
    return found


DECODER = json.JSONDecoder(object_pairs_hook=_object, strict=False)
