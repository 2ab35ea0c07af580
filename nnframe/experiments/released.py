"""Keeps the column kinds of a first release's run, some of which are now inferred otherwise."""

import copy
import logging
from pathlib import Path
from typing import Any

from nnframe.datasets import Table
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.errors import NNFrameError, ignore_warnings
from nnframe.predictor import ModelFile
from nnframe.storage.run_directory import MODEL


def is_released_table(saved: Any) -> bool:
    """Whether the first release saved these settings of a dataset, and they are a table's."""
    return isinstance(saved, dict) and "sheet" in saved and "extra_missing" not in saved


def changed_kinds(table: Table, run: Path) -> dict[str, Any]:
    """The kinds in the run's model file that the table would no longer get."""
    if not (run / MODEL).is_file():
        return {}
    if not isinstance(encoder := ModelFile(run / MODEL).read_content().encoder, TableEncoder):
        return {}
    kinds = {name: "ignored" for name in encoder.names if name not in encoder.targets}
    kinds |= dict.fromkeys(encoder.ids, "id") | {f.column: f.kind for f in encoder.features}
    now = _inferred(copy.copy(table))
    return {name: kind for name, kind in kinds.items() if now.get(name) not in (kind, "weight")}


def _inferred(table: Table) -> dict[str, str]:
    """The kinds that the table gets now. There are none if it is refused."""
    level = logging.root.manager.disable
    logging.disable(max(level, logging.INFO))
    try:
        with ignore_warnings():
            table.load()
    except NNFrameError:
        return {}
    finally:
        logging.disable(level)
    return {row["column"]: row["kind"] for row in table.data.columns}
