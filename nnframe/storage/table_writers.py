"""Writes a table, a block of rows at a time, in the format that the file's suffix names."""

import csv
import functools
import itertools
import json
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from nnframe.errors import NNFrameError, brief, require
from nnframe.storage import atomic
from nnframe.text import escape_formula

# Each column's name, and its cells in one block of rows. None stands for no value.
Columns = list[tuple[str, list[Any]]]
Writer = Callable[[IO[Any], Iterable[Columns]], None]

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767
OTHER_FORMATS = (
    ".7z .arff .arrow .avro .bz2 .db .dta .feather .gz .h5 .hdf5 .html .ipc .json .npy .npz .ods "
    ".onnx .orc .pdf .pickle .pkl .safetensors .sav .sqlite .tar .tgz .xls .xlsb .xlsm .xml .xz "
    ".yaml .yml .zip .zst"
)


def write_table(path: Path, blocks: Iterable[Columns]) -> None:
    """A name whose suffix is no format's gets CSV. `blocks` must give one block or more."""
    if (suffix := path.suffix.lower()) in OTHER_FORMATS.split():
        raise NNFrameError(
            f"{path}: nnframe does not write tables as {suffix}. End the name in .csv, .tsv, "
            ".parquet, .xlsx or .jsonl."
        )
    write = WRITERS.get(suffix, write_csv)
    with atomic.writing(path, text=write not in (_write_parquet, _write_xlsx)) as file:
        write(file, blocks)


def rows_of(columns: Columns) -> Iterator[tuple[Any, ...]]:
    return zip(*(cells for _, cells in columns), strict=True)


def write_csv(file: IO[str], blocks: Iterable[Columns], separator: str = ",") -> None:
    """The csv module writes a float with the fewest digits that read back as the same number."""
    # Python 3.11 quotes a cell with a carriage return only if the lines end in one.
    lines = SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n"))
    writer = csv.writer(lines, delimiter=separator, lineterminator="\r\n")
    for number, columns in enumerate(blocks):
        if number == 0:
            writer.writerow(escape_formula(name) for name, _ in columns)
        writer.writerows(rows_of([(name, _escaped(cells)) for name, cells in columns]))


def _escaped(cells: list[Any]) -> list[Any]:
    return [escape_formula(cell) if isinstance(cell, str) else cell for cell in cells]


def _write_json_lines(file: IO[str], blocks: Iterable[Columns]) -> None:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    for columns in blocks:
        names = [name for name, _ in columns]
        for row in rows_of(columns):
            file.write(encode(dict(zip(names, map(_finite, row), strict=True))) + "\n")


def _finite(cell: Any) -> Any:
    """JSON and workbooks have neither NaN nor infinity."""
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


def _write_parquet(file: IO[bytes], blocks: Iterable[Columns]) -> None:
    arrow = require("pyarrow", "pyarrow", "Writing Parquet")
    parquet = require("pyarrow.parquet", "pyarrow", "Writing Parquet")
    tables = (arrow.table(dict(columns)) for columns in blocks)
    for first in tables:
        if len(first):  # An empty block does not tell the columns' types.
            break
    with parquet.ParquetWriter(file, first.schema) as writer:
        for table in itertools.chain([first], filter(len, tables)):
            writer.write_table(table)


def _write_xlsx(file: IO[bytes], blocks: Iterable[Columns]) -> None:
    xlsxwriter = require("xlsxwriter", "xlsxwriter", "Writing a workbook")
    with tempfile.TemporaryDirectory() as folder:
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        try:
            with xlsxwriter.Workbook(file, options) as book:
                _fill(book.add_worksheet(), book.add_format({"num_format": "@"}), blocks)
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # It is the OSError, which the caller explains.


def _fill(sheet: Any, as_text: Any, blocks: Iterable[Columns]) -> None:
    sheet.freeze_panes(1, 0)
    line = 0
    for columns in blocks:
        names = tuple(name for name, _ in columns)
        rows = [*([] if line else [names]), *rows_of(columns)]
        if len(names) > SHEET_COLUMNS:
            raise _too_large(f"{SHEET_COLUMNS:,} columns, and there are {len(names):,}")
        if line + len(rows) > SHEET_ROWS:
            raise _too_large(f"{SHEET_ROWS - 1:,} rows below its header, and there are more")
        for row in rows:
            for i, cell in enumerate(row):
                if not isinstance(cell, str):
                    sheet.write(line, i, _finite(cell))
                elif sheet.write_string(line, i, cell, as_text):  # It gives 0, or an error code.
                    where = f"{brief(names[i])} has more in row {line + 1:,}"
                    raise _too_large(f"{CELL_CHARACTERS:,} characters in a cell, and {where}")
            line += 1


def _too_large(limit: str) -> NNFrameError:
    return NNFrameError(f"An .xlsx sheet holds at most {limit}. Write .csv or .parquet instead.")


WRITERS: dict[str, Writer] = {
    ".tsv": functools.partial(write_csv, separator="\t"),
    ".parquet": _write_parquet,
    ".pq": _write_parquet,
    ".xlsx": _write_xlsx,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
