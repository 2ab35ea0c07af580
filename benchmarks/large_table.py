"""Trains on a table and predicts it, with and without a cap on memory, and compares the bytes.

    python benchmarks/large_table.py [--gigabytes 2] [--cap 1] [--parquet] [KEY=VALUE ...]

The table is the `varied` one of read_table.py, and the model is the default one, for one epoch.
The cap is `ulimit -d`, so this needs Linux. It counts all memory but the pages of mapped files,
which the system may drop at any time. The peak is that of the same memory.
"""

import argparse
import hashlib
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import print_table
from read_table import table

PIECE_ROWS = 200_000


def write(path: Path, size: float) -> None:
    with path.open("wb") as file:
        start = 0
        while file.tell() < size:
            table("varied", PIECE_ROWS, start).write_csv(file, include_header=not start)
            start += PIECE_ROWS


def command(cap: float, *arguments: object) -> list[str]:
    """Runs nnframe. Returns its CPU seconds, and the peak of its memory in MB."""

    def limit() -> None:
        if cap:
            resource.setrlimit(resource.RLIMIT_DATA, (int(cap), int(cap)))

    line = [sys.executable, "-m", "nnframe", *map(str, arguments), "--quiet"]
    before, peak = sum(os.times()[2:4]), 0
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, preexec_fn=limit) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max(peak, int((status.partition("RssAnon:")[2] or "0").split()[0]))
            time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{' '.join(line)} failed.")
    return [f"{sum(os.times()[2:4]) - before:.0f}", f"{peak * 1024 / 1e6:,.0f}"]


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]


def measure(path: Path, cap: float, settings: list[str]) -> list[str]:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        run, out = Path(folder, "run"), Path(folder, "predictions.csv")
        fit = command(cap, "fit", path, "--target", "c29", "--out", run, "epochs=1", *settings)
        fit.append(digest(run / "model.safetensors"))
        predict = command(cap, "predict", run, path, "--out", out)
        return [f"{cap / 1e9:g} GB" if cap else "none", *fit, *predict, digest(out)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings", nargs="*", help="more settings for nnframe fit")
    parser.add_argument("--gigabytes", type=float, default=2, help="the size of the CSV file")
    parser.add_argument("--cap", type=float, default=1, help="in GB")
    parser.add_argument("--parquet", action="store_true", help="convert the file first")
    parser.add_argument("--keep", type=Path, help="keep the file here, and use it again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path = (options.keep or Path(scratch)) / f"large-{options.gigabytes:g}.csv"
        if not path.exists():
            write(path, options.gigabytes * 1e9)
        if options.parquet:
            import polars

            polars.scan_csv(path).sink_parquet(path := path.with_suffix(".parquet"))
        print(f"{path.name}: {path.stat().st_size / 1e9:.2f} GB\n")
        capped, free = (measure(path, cap, options.settings) for cap in (options.cap * 1e9, 0))
    header = ["cap", "fit: CPU s", "peak MB", "model", "predict: CPU s", "peak MB", "predictions"]
    print_table(header, [capped, free])
    if capped[3::3] != free[3::3]:
        sys.exit("The cap changed the bytes.")


if __name__ == "__main__":
    main()
