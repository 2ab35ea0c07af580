"""nnframe predict."""

import csv
import io
import logging
import os
import sys
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO

import numpy as np

from nnframe.cli.info import open_model
from nnframe.cli.terminal import score_table
from nnframe.datasets.targets import has_target
from nnframe.errors import NNFrameError
from nnframe.storage import atomic
from nnframe.storage.cells import as_text
from nnframe.storage.predictions import prediction_columns

log = logging.getLogger("nnframe")

SCORED_VALUES = 2_000_000  # Scoring keeps at most this many outputs, so that memory stays flat.


def predict(arguments: Namespace) -> None:
    predictor = open_model(arguments)
    target, count = predictor._target, 0
    known: list[tuple[np.ndarray, np.ndarray]] = []
    with _output(arguments.out, [arguments.file, arguments.model]) as file:
        writer = csv.writer(file, lineterminator="\n")
        for number, chunk in enumerate(predictor._encoder.chunks(arguments.file, target)):
            outputs = predictor._outputs(chunk.x)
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


def _output(path: Path | None, inputs: list[Path]) -> AbstractContextManager[IO[str]]:
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        return nullcontext(sys.stdout)
    if path.exists() and any(each.exists() and os.path.samefile(path, each) for each in inputs):
        raise NNFrameError(f"--out {path} would overwrite an input. Choose another name.")
    if path.exists() and not path.is_file():  # A pipe or a device, which cannot be replaced.
        return open(path, "w", encoding="utf-8", newline="")
    return atomic.writing(path, text=True)
