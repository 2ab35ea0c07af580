"""Reads Parquet files, folders of them, and Feather files, all through pyarrow."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from nnframe.datasets.table.files.frames import CATEGORY, column_array, from_pieces
from nnframe.datasets.table.files.layout import BLOCK_ROWS
from nnframe.datasets.table.files.source import (
    Format,
    Source,
    check_expansion,
    check_width,
    reader_errors,
)
from nnframe.errors import NNFrameError, require


def from_parquet(file: IO[bytes], name: str, form: Format) -> Source:
    with reader_errors(name):
        table, schema = _open_parquet(file, name)
    return _source(name, schema, table.iter_batches(BLOCK_ROWS), form, table.metadata.num_rows)


def parquet_parts(folder: Path) -> list[Path]:
    """Its files at any depth, without those that a writer hides, as in Spark's `_temporary`."""
    found = (file.relative_to(folder) for file in folder.rglob("*.parquet"))
    files = [folder / file for file in found if not any(part[0] in "._" for part in file.parts)]
    return sorted(filter(Path.is_file, files))


def from_folder(path: Path, form: Format) -> Source:
    """Reads the parts in the order of their paths. A folder such as `year=2024` gives a column."""
    name, files = str(path), parquet_parts(path)
    if not files:
        raise NNFrameError(f"{path} is a folder without Parquet files. Give a file to read.")
    arrow = require("pyarrow", "pyarrow", f"Reading {name}")
    datasets = require("pyarrow.dataset", "pyarrow", f"Reading {name}")
    options = {"format": "parquet", "partitioning": "hive", "partition_base_dir": name}
    schemas, rows = [], 0
    with reader_errors(name):
        for part in files:
            with part.open("rb") as file:
                table, schema = _open_parquet(file, str(part))
            schemas.append(schema)
            rows += table.metadata.num_rows
        # Left to itself, pyarrow would take the first part's columns for those of all.
        schemas.append(datasets.dataset(list(map(str, files)), **options).schema)
        schema = arrow.unify_schemas(schemas, promote_options="permissive")
        whole = datasets.dataset(list(map(str, files)), schema, **options)
    # A scan of more than one row group would read far ahead, and hold it all.
    groups = (group for part in whole.get_fragments() for group in part.split_by_row_group())
    batches = (b for group in groups for b in group.to_batches(schema, batch_size=BLOCK_ROWS))
    return _source(name, schema, batches, form, rows)


def from_feather(file: IO[bytes], size: int, name: str, form: Format) -> Source:
    with reader_errors(name):
        table = require("pyarrow.ipc", "pyarrow", f"Reading {name}").open_file(file)

    def batches() -> Iterator[Any]:
        unpacked = 0
        for batch in map(table.get_batch, range(table.num_record_batches)):
            unpacked += max(batch.nbytes, batch.num_rows * batch.num_columns)
            check_expansion(name, size, unpacked)
            batch.validate(full=True)  # Nothing else checks the offsets in the file.
            yield from (batch[i : i + BLOCK_ROWS] for i in range(0, len(batch), BLOCK_ROWS))

    return _source(name, table.schema, batches(), form, 0)


def _open_parquet(file: IO[bytes], name: str) -> tuple[Any, Any]:
    parquet = require("pyarrow.parquet", "pyarrow", f"Reading {name}")
    table = parquet.ParquetFile(file)
    about, schema = table.metadata, table.schema_arrow
    check_width(name, about.num_columns)
    # Runs of one value take no room in the file, so count a byte for each cell too.
    size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
    check_expansion(name, file.seek(0, 2), max(size, about.num_rows * about.num_columns))
    # As dictionaries, texts that repeat are unpacked once.
    texts = [field.name for field in schema if str(field.type).endswith("string")]
    streamed = {"buffer_size": 2**16, "pre_buffer": False}  # Else it holds whole row groups.
    return parquet.ParquetFile(file, metadata=about, read_dictionary=texts, **streamed), schema


def _source(name: str, schema: Any, batches: Iterable[Any], form: Format, rows: int) -> Source:
    """A file that pandas wrote is read as the frame would be."""
    form.warn_of_unused(name)
    with reader_errors(name):
        check_width(name, len(schema))
        about = schema.pandas_metadata or {}
        columns = {each.get("field_name"): each for each in about.get("columns", ())}
        index_labels = about.get("index_columns", ())
    labels = [label for label in schema.names if not label.startswith("__index_level_")]

    def converted(label: str, column: Any) -> Any:
        dtype = str(columns.get(label, {}).get("numpy_type"))
        if not dtype.startswith(("period", "interval")):
            return column_array(column)
        pandas = require("pandas", "pandas", f"Reading the {dtype} in {name}")
        return pandas.api.types.pandas_dtype(dtype).__from_arrow__(column)

    def pieces() -> Iterator[list[Any]]:
        wanted, empty = set(labels), True
        with reader_errors(name):
            for batch in filter(len, batches):
                pairs, empty = zip(schema.names, batch.columns, strict=True), False
                yield [converted(label, column) for label, column in pairs if label in wanted]
        if empty:
            yield [[] for _ in labels]

    source = from_pieces(name, labels, pieces(), form, rows)
    for index, label in enumerate(labels):
        kind = schema.field(label).type
        numeric = str(getattr(kind, "value_type", kind)).startswith(("int", "uint", "double"))
        if label in index_labels:
            source.kinds[index] = "id", "the frame's index"
        elif numeric and columns.get(label, {}).get("pandas_type") == "categorical":
            source.kinds[index] = CATEGORY
    return source
