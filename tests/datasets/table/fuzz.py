"""Reads damaged copies of small tables: fuzz.py FOLDER [SECONDS [SEED]].

Each must give a message, or finite inputs that do not depend on the C scanner, within ten seconds.
The last file is left in FOLDER if the run fails, and the same SEED makes it fail again.
"""

import csv
import faulthandler
import gzip
import io
import itertools
import json
import random
import sys
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

from nnframe import NNFrameError, Table
from nnframe.datasets.table.cells.spans import Memo, Spans
from nnframe.datasets.table.files import delimited

SCANS = 50  # For each file.
TOKENS = [
    *(bytes([byte]) for byte in b",;\t \"'\r\n\\%{}[]:?#.-+e0\0\xff"),
    *b'"" \xef\xbb\xbf \xc3\xa9 \\ud800 null true NaN 1e999 007 -999 2.5M 12% y Total'.split(),
    *(b"0000-00-00", b"2024-02-30T25:00", b"9" * 40, b"[" * 40, b"{3 a}", b"\n@data\n"),
]


def samples():
    names = ["size", "town", "day", "y"]
    rows = [
        [i * 37 % 101 / 4, ["Köln", 'A "b", c', "x\ny"][i % 3], f"2024-03-{i % 28 + 1:02}", i % 2]
        for i in range(60)
    ]
    for options in {}, {"delimiter": ";", "quoting": csv.QUOTE_ALL}, {"delimiter": " "}:
        csv.writer(text := io.StringIO(), **options).writerows([names, *rows])
        yield text.getvalue()
    yield "x\tz\ty\n" + "".join(f"{i / 7}\t{i}e-3\t{i % 2}\n" for i in range(60))
    records = [{"a": dict(zip(names[:3], row, strict=False)), "y": row[3]} for row in rows[:9]]
    yield "\n".join(map(json.dumps, records))
    by_column = {
        name: {i: row[k] for i, row in enumerate(rows[:9])} for k, name in enumerate(names)
    }
    split = {"columns": names, "data": rows[:9]}
    yield from map(json.dumps, [{"rows": records}, [names, *rows[:9]], by_column, split])
    header = "% Note\n@relation r\n@attribute 'a b' real\n@attribute y {0,'1'}\n@data\n"
    yield header + "".join(f"{i / 4},'{i % 2}' % note\n{{0 {i}, 1 1}}\n" for i in range(5))


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3, 10])):
        start, other = rng.randint(0, len(data)), rng.randint(0, len(data))
        choices = [b"", rng.choice(TOKENS), rng.randbytes(1), data[other : other + 40]]
        end = start + rng.choices([0, 1, 4, len(data)], [9, 9, 4, 1])[0]
        data[start:end] = rng.choices(choices, [2, 6, 1, 1])[0]
    return gzip.compress(data) if rng.random() < 0.03 else bytes(data)


def inputs(path):
    """The inputs in training and in prediction, or None if the file is refused."""
    try:
        table = Table(path, "y", validation_pct=0, test_pct=0)
        table.load()
        chunks = table.data.encoder.chunks(path, table.data.target)
        return np.concatenate([table.data.x, *(chunk.x for chunk in chunks)])
    except NNFrameError:
        return None


def check(path):
    """Whether the file was read. Small blocks send a small file the way of a large one."""
    sizes = {"FIRST_CHARACTERS": 100, "BLOCK_CHARACTERS": 400, "ROOM_PER_COLUMN": 0}
    with warnings.catch_warnings(), mock.patch.multiple(delimited, **sizes):
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        x = inputs(path)
        with mock.patch.object(delimited, "scan", return_value=None):
            expected = inputs(path)
    assert (x is None) == (expected is None)
    if x is not None:
        assert np.isfinite(x).all()
        np.testing.assert_allclose(x, expected, atol=1e-5)
    return x is not None


def check_scanner(rng):
    """Damaged rows go straight to the scanner too, which tries it far more often."""
    separator, cells = rng.choice(",; \t"), ["-12.5", "é", '"a ""b"""', "2024-02-29 10:00:01", ""]
    rows = (separator.join(rng.choices(cells, k=3)) for _ in range(rng.randint(1, 4)))
    text = damaged("\n".join(rows).encode(), rng).decode(errors="replace")
    text = text.replace("\0", "").replace("\r", "") + "\n"  # As `Text` hands it over.
    dialect = delimited.Dialect(separator, '"')
    if found := delimited.scan(text, dialect, 3):
        expected = list(dialect.reader(text.split("\n")[:-1]))
        for index, column in enumerate(Spans(found[0], index) for index in range(3)):
            assert list(column) == [row[index] for row in expected], text
            assert Memo().codes(len, column).tolist() == list(map(len, column))
            column.times(), column.grid.numbers("."), column.grid.numbers(",")


def fuzz(path, seed):
    """Yields, for one file after another, whether it was read."""
    rng = random.Random(seed)
    for sample in itertools.cycle(samples()):
        for _ in range(SCANS):
            check_scanner(rng)
        path.write_bytes(damaged(sample.encode(), rng))
        yield check(path)


def main(folder, seconds=120, seed=None):
    Path(folder).mkdir(parents=True, exist_ok=True)
    path, seed = Path(folder, "input"), int(seed or time.time())
    print(f"The seed is {seed}, and each file is written to {path}.", flush=True)
    end, outcomes = time.monotonic() + float(seconds), []
    for outcome in fuzz(path, seed):
        faulthandler.dump_traceback_later(10, exit=True)
        outcomes.append(outcome)
        if time.monotonic() > end:
            break
    faulthandler.cancel_dump_traceback_later()
    path.unlink()
    print(f"Of {len(outcomes):,} files, {sum(outcomes):,} were read, and the rest refused.")


if __name__ == "__main__":
    main(*sys.argv[1:])
