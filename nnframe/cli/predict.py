"""nnframe predict."""

import csv
import logging
import sys
from argparse import Namespace
from contextlib import suppress

import numpy as np

from nnframe.cli.info import open_model
from nnframe.cli.streams import data_output
from nnframe.cli.terminal import score_table
from nnframe.datasets.targets import has_target
from nnframe.storage import atomic
from nnframe.storage.cells import as_text
from nnframe.storage.predictions import prediction_columns

log = logging.getLogger("nnframe")

SCORED_VALUES = 2_000_000  # Scoring keeps at most this many outputs, so that memory stays flat.


def predict(arguments: Namespace) -> None:
    with suppress(BrokenPipeError):  # As in `nnframe predict ... | head`.
        _predict(arguments)


def _predict(arguments: Namespace) -> None:
    predictor = open_model(arguments)
    target, count = predictor.target, 0
    known: list[tuple[np.ndarray, np.ndarray]] = []
    with atomic.writing(arguments.out, text=True) if arguments.out else data_output() as file:
        writer = csv.writer(file, lineterminator="\n")
        for number, chunk in enumerate(predictor.encoder.chunks(arguments.file, target)):
            outputs = predictor.raw_outputs(chunk.x)
            columns = [(name, list(map(as_text, ids))) for name, ids in chunk.ids.items()]
            columns += prediction_columns(target, outputs)
            if number == 0:
                writer.writerow(as_text(name) for name, _ in columns)
            writer.writerows(zip(*(cells for _, cells in columns), strict=True))
            count += len(outputs)
            if chunk.y is not None and sum(kept.size for kept, _ in known) < SCORED_VALUES:
                there = has_target(chunk.y)
                known.append((outputs[there], chunk.y[there]))
    if scored := sum(len(y) for _, y in known):
        outputs, y = map(np.concatenate, zip(*known, strict=True))
        print(score_table({f"{scored:,} rows": target.score(outputs, y, None)}), file=sys.stderr)
    if arguments.out:
        log.info(f"Wrote {count:,} predictions to {arguments.out}")
