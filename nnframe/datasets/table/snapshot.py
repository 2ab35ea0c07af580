"""Notices that a table's file has changed, which makes what was read from it stale."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nnframe.datasets.table.files.arrow import parquet_parts
from nnframe.errors import NNFrameError


class Snapshot:
    """The size and the time of some tables' files. Pipes and data frames have none."""

    def __init__(self, tables: Iterable[Any]) -> None:
        paths = [Path(table).absolute() for table in tables if isinstance(table, str | os.PathLike)]
        self.stamps = {path: _stamp(path) for path in paths}

    def check(self) -> None:
        for path, stamp in self.stamps.items():
            if _stamp(path) != stamp:
                raise NNFrameError(
                    f"{path} changed while it was being read, so its rows may not belong "
                    "together. Wait until it is written, or train on a copy."
                )


def _stamp(path: Path) -> Any:
    if os.path.isdir(path):
        return {part: _stamp(part) for part in parquet_parts(path)}
    try:
        status = os.stat(path)
    except OSError:  # Opening it gives the message.
        return None
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
