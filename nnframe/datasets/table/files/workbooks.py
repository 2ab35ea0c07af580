"""Excel and OpenDocument workbooks."""

import re
from collections.abc import Sequence
from typing import IO, Any

from nnframe.datasets.table.cells.words import spell
from nnframe.datasets.table.files.frames import BLOCK_ROWS, refusing_damage
from nnframe.datasets.table.files.layout import find_layout, to_block, without_totals
from nnframe.datasets.table.files.source import Format, Source
from nnframe.datasets.table.files.text import check_expansion
from nnframe.datasets.table.names import loose
from nnframe.errors import NNFrameError, SettingError, require, suggest

MAX_SHEET_CELLS = 50_000_000


def from_workbook(file: IO[bytes], name: str, form: Format, known: Sequence[str]) -> Source:
    with refusing_damage(name):
        if file.read(2) == b"PK":
            _check_archive(file, name)
        calamine = require("python_calamine", "python-calamine", f"Reading {name}")
        file.seek(0)
        sheet = _sheet(calamine.CalamineWorkbook.from_filelike(file), name, form, known)
        values = sheet.to_python()
    top = sheet.start[0] + 1 if values else 1
    lines = [top + i for i, row in enumerate(values) if any(str(cell).strip() for cell in row)]
    lines = [line for line in lines if line > (form.skip_rows or 0)]
    rows = [list(map(spell, values[line - top])) for line in lines]
    names, header, start, notes = find_layout(name, rows, lines, form, known)
    pieces = (slice(i, i + BLOCK_ROWS) for i in range(start, max(len(rows), start + 1), BLOCK_ROWS))
    blocks = without_totals(name, (to_block(name, rows[i], lines[i], len(names)) for i in pieces))
    return Source(
        name, names, header, next(blocks), blocks, form, [f"sheet {sheet.name!r}", *notes]
    )


def _sheet(book: Any, name: str, form: Format, known: Sequence[str]) -> Any:
    """The sheet that was asked for, else the first that names a known column, else the largest."""
    titles = book.sheet_names
    if str(form.sheet) in titles:
        return book.get_sheet_by_name(str(form.sheet))
    if form.sheet is not None and form.binding:
        if form.sheet in range(len(titles)):
            return book.get_sheet_by_index(form.sheet)
        raise SettingError(
            f"{name} has no sheet {form.sheet!r}. {suggest(form.sheet, titles)}", ("sheet",)
        )
    wanted = set(map(loose, known))

    def merit(sheet: Any) -> tuple[int, int]:
        rows = sheet.to_python(nrows=20)
        named = any(loose(c) in wanted for row in rows for c in row if c and isinstance(c, str))
        return named and sheet.width > 1, sheet.height * sheet.width

    return max(map(book.get_sheet_by_name, titles), key=merit)


def _check_archive(file: IO[bytes], name: str) -> None:
    import zipfile

    archive = zipfile.ZipFile(file)
    members = archive.infolist()
    if not any(m.filename.startswith("xl/") or m.filename == "content.xml" for m in members):
        raise NNFrameError(f"{name} is a zip archive, not a table. Unzip it first.")
    check_expansion(name, file.seek(0, 2), sum(member.file_size for member in members))
    # The reader allocates the rectangle around all cells, however few they are.
    for member in (m for m in members if m.filename.startswith("xl/worksheets/")):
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
