"""Reads a sheet of an Excel or OpenDocument workbook."""

import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from typing import IO, Any
from xml.etree import ElementTree

from nnframe.datasets.table.cells.words import is_fraction, name_key, to_text
from nnframe.datasets.table.files.layout import from_rows
from nnframe.datasets.table.files.source import Format, Source, check_expansion, reader_errors
from nnframe.errors import NNFrameError, SettingError, require, suggest

MAX_SHEET_CELLS = 50_000_000
PERCENT_FORMATS = {"9", "10"}  # These two are built in (ECMA-376, part 1, 18.8.30).
LITERAL = re.compile(r'"[^"]*"|\\.')  # In a number format, this is shown as it stands.
NUMBER_CELL = re.compile(rb'c r="([A-Z]{1,3})\d+"(?: s="(\d+)")?(?: t="n")?(?: s="(\d+)")?>')


def from_workbook(file: IO[bytes], name: str, form: Format, known: Sequence[str]) -> Source:
    form.warn_of_unused(name, "header", "skip_rows", "sheet")
    with reader_errors(name):
        if archive := zipfile.ZipFile(file) if file.read(2) == b"PK" else None:
            size = sum(part.file_size for part in archive.infolist())
            check_expansion(name, file.seek(0, 2), size)
            _check_extent(archive, name)
        calamine = require("python_calamine", "python-calamine", f"Reading {name}")
        file.seek(0)
        sheet = _sheet(calamine.CalamineWorkbook.from_filelike(file), name, form, known)
        values, (top, left) = sheet.to_python(), sheet.start or (0, 0)
        for (row, column), (last_row, last_column) in sheet.merged_cell_ranges or ():
            if row >= top and column >= left:
                _unmerge(values[row - top : last_row + 1 - top], column - left, last_column - left)
        fractions = _percent_columns(archive, sheet.name) if archive else []
    lines = [i for i, row in enumerate(values, top + 1) if any(str(cell).strip() for cell in row)]
    lines = [line for line in lines if line > (form.skip_rows or 0)]
    rows = [list(map(to_text, values[line - top - 1])) for line in lines]
    source = from_rows(name, rows, lines, form, known)
    source.notes.insert(0, f"sheet {sheet.name!r}")
    source.fractions = [column - left for column in fractions]
    first = zip(*(values[line - top - 1] for line in source.first.lines), strict=True)
    source.floats = [i for i, cells in enumerate(first) if any(map(is_fraction, cells))]
    return source


def _unmerge(rows: list[list[Any]], first: int, last: int) -> None:
    """Gives each of the merged cells their value. A title or a heading stays in one column."""
    if rows and first < len(rows[0]):
        value = rows[0][first]
        is_data = any(cell != "" and not isinstance(cell, str) for cell in rows[0])
        for row in rows:
            count = len(row[first : last + 1]) if is_data else 1
            row[first : first + count] = [value] * count


def _sheet(book: Any, name: str, form: Format, known: Sequence[str]) -> Any:
    """The sheet that was asked for, else one that names a known column, is visible and large."""
    titles = book.sheet_names
    if str(form.sheet) in titles:
        return book.get_sheet_by_name(str(form.sheet))
    if form.sheet is not None and form.binding:
        if form.sheet in range(len(titles)):
            return book.get_sheet_by_index(form.sheet)
        hint = suggest(form.sheet, titles)
        raise SettingError(f"{name} has no sheet {form.sheet!r}. {hint}", ("sheet",))
    wanted = set(map(name_key, known))
    visible = {s.name for s in book.sheets_metadata if str(s.visible).endswith(".Visible")}

    def preference(sheet: Any) -> tuple[int, ...]:
        rows = sheet.to_python(nrows=20)
        named = any(name_key(c) in wanted for row in rows for c in row if c and isinstance(c, str))
        return named and sheet.width > 1, sheet.name in visible, sheet.height * sheet.width

    return max(map(book.get_sheet_by_name, titles), key=preference)


def _percent_columns(archive: zipfile.ZipFile, title: str) -> list[int]:
    """The columns of an .xlsx sheet that show most numbers as percentages, counted from 0."""
    if not {"xl/workbook.xml", "xl/styles.xml"} <= set(archive.namelist()):
        return []

    def elements(part: str, path: str) -> list[dict[str, str]]:
        found = ElementTree.fromstring(archive.read(f"xl/{part}")).iterfind(path)
        return [{key.rpartition("}")[2]: text for key, text in each.items()} for each in found]

    formats = PERCENT_FORMATS | {
        each["numFmtId"]
        for each in elements("styles.xml", "{*}numFmts/*")
        if "%" in LITERAL.sub("", each.get("formatCode", ""))
    }
    styles = enumerate(elements("styles.xml", "{*}cellXfs/*"))
    percent = {b"%d" % index for index, style in styles if style.get("numFmtId") in formats}
    if not percent:
        return []
    links = {each["name"]: each["id"] for each in elements("workbook.xml", "{*}sheets/*")}
    parts = {each["Id"]: each["Target"] for each in elements("_rels/workbook.xml.rels", "*")}
    votes: Counter[bytes] = Counter()
    start = archive.open(f"xl/{parts[links[title]].removeprefix('/xl/')}").read(2**22)
    for letters, before, after in NUMBER_CELL.findall(start):
        votes[letters] += 1 if (before or after) in percent else -1
    return [_column_number(letters) - 1 for letters in +votes]


def _check_extent(archive: zipfile.ZipFile, name: str) -> None:
    """The reader allocates the rectangle around all cells, however few they are."""
    for member in (m for m in archive.infolist() if m.filename.startswith("xl/worksheets/")):
        height, width, stream = 0, 0, archive.open(member)
        while text := stream.read(2**22):
            if places := re.findall(rb'c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>', text):
                letters, numbers = map(set, zip(*places, strict=True))
                width = max(width, *map(_column_number, letters))
                height = max(height, *map(int, numbers))
        if height * width > MAX_SHEET_CELLS:
            raise NNFrameError(
                f"{name}: a sheet spans {height:,} rows and {width:,} columns, and the limit is "
                f"{MAX_SHEET_CELLS:,} cells. Clear stray cells, or save the table as a CSV file."
            )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**i for i, letter in enumerate(reversed(letters)))
