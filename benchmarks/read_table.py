"""Times Table on large CSV files beside pandas.read_csv, and measures its memory.

    python benchmarks/read_table.py [KIND ...] [--rows 1000000] [--keep FOLDER]

Table's time covers all of `load()`: reading, understanding, splitting, encoding and the audits.
Memory is the peak of a process that loads the file once, the interpreter included.
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Work, print_table, race

KINDS = {
    "short": "30 columns of numbers with 4 decimals",
    "long": "30 columns of numbers with 17 digits",
    "gaps": "as short, with a fiftieth of the cells empty",
    "mixed": "5 categories and 25 numbers, 5 of them with gaps",
    "varied": "as mixed, with an id, a timestamp and 100,000 categories in place of 3 numbers",
}


def table(kind: str, rows: int, start: int = 0) -> Any:
    """A polars frame. `start` is the number of its first row, if it is a piece of a table."""
    import polars

    rng = np.random.default_rng(start)
    numbers = rng.normal(size=(30, rows))
    columns = list(numbers if kind == "long" else numbers.round(4))
    for i in {"gaps": range(29), "mixed": range(8, 13), "varied": range(8, 13)}.get(kind, []):
        columns[i][rng.random(rows) < 0.02] = np.nan
    sizes = {"mixed": [2, 3, 5, 8, 20], "varied": [2, 3, 5, 8, 20, 100_000]}.get(kind, [])
    for i, size in enumerate(sizes):
        columns[i] = np.char.add("kind ", rng.integers(0, size, rows).astype(str))
    if kind == "varied":
        columns[6] = [f"order-{i}" for i in range(start, start + rows)]
        columns[7] = (1_600_000_000 + rng.integers(0, 10**8, rows)).astype("M8[s]").astype(str)
    frame = polars.DataFrame({f"c{i}": column for i, column in enumerate(columns)})
    return frame.fill_nan(None)


def with_pandas(path: Path) -> Work:
    import pandas

    return lambda: pandas.read_csv(path).shape and None


def with_table(path: Path) -> Work:
    return lambda: array_megabytes(path) and None


def loaded_once(path: Path) -> Work:
    array_megabytes(path)
    return lambda: None


def array_megabytes(path: Path) -> float:
    from nnframe.datasets import Table

    warnings.simplefilter("ignore")
    table = Table(path, "c29", embed=True, infer_text=True)
    table.load()
    return (table.data.x.nbytes + table.data.y.nbytes) / 1e6


def measure(folder: Path, kind: str, rows: int, rounds: int) -> list[object]:
    if not (path := folder / f"{kind}-{rows}.csv").exists():
        table(kind, rows).write_csv(path)
    contenders = {"pandas": partial(with_pandas, path), "Table": partial(with_table, path)}
    peer, ours = race(contenders, rounds).values()
    (once,) = race({"Table": partial(loaded_once, path)}, 1).values()
    arrays = array_megabytes(path)
    seconds = [f"{s:.2f}" for s in (peer.seconds, ours.seconds, ours.seconds / peer.seconds)]
    memory = [f"{arrays:.0f}", f"{once.megabytes:.0f}", f"{once.megabytes / arrays:.2f}"]
    return [kind, f"{rows:,}", *seconds, *memory]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=list(KINDS), help=str(KINDS))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="keep the files here, and use them again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, sizes = options.keep or Path(scratch), (options.rows // 10, options.rows)
        print_table(
            ["file", "rows", "pandas s", "Table s", "ratio", "arrays MB", "peak MB", "ratio"],
            (measure(folder, k, rows, options.rounds) for k in options.kinds for rows in sizes),
        )


if __name__ == "__main__":
    main()
