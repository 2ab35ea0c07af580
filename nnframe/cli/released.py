"""Keeps the column kinds of a first release's run, some of which are now inferred otherwise."""

import logging
import warnings
from pathlib import Path

from nnframe.config.document import Document
from nnframe.datasets import Table
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.errors import NNFrameError
from nnframe.predictor import ModelFile
from nnframe.storage.run_directory import CONFIG, MODEL


def keep_column_kinds(document: Document, path: Path) -> None:
    """If `path` is such a run's config, sets each kind that has changed to its model's."""
    table, model = document.data.get("dataset"), path.with_name(MODEL)
    released = isinstance(table, dict) and "sheet" in table and "extra_missing" not in table
    if not (released and path.name == CONFIG and model.is_file()):
        return
    if not isinstance(encoder := ModelFile(model).read_content().encoder, TableEncoder):
        return
    kinds = {name: "ignored" for name in encoder.names if name not in encoder.targets}
    kinds |= dict.fromkeys(encoder.ids, "id") | {f.column: f.kind for f in encoder.features}
    now = _inferred(document)
    changed = {name: kind for name, kind in kinds.items() if now.get(name) not in (kind, "weight")}
    document.data["dataset"]["columns"] = changed | document.data["dataset"]["columns"]


def _inferred(document: Document) -> dict[str, str]:
    """The kinds that the table would get now. None, if it would be refused."""
    logging.disable(logging.INFO)
    try:
        with warnings.catch_warnings(action="ignore"):
            table = document.component(document.data["dataset"], Table, ("dataset",))
            table.load()
    except NNFrameError:
        return {}
    finally:
        logging.disable(logging.NOTSET)
    return {row["column"]: row["kind"] for row in table.data.columns}
