"""The commands that take a saved model: nnframe predict, generate, export and info."""

import importlib.util
import logging
import os
import platform
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from nnframe.backends import CPU
from nnframe.cli.streams import data_output
from nnframe.cli.terminal import score_table, table
from nnframe.component.user_classes import import_class
from nnframe.datasets.encoders import Chunk
from nnframe.datasets.images.encoder import ImageEncoder
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.odd_cells import BadCells
from nnframe.datasets.targets import (
    Classes,
    Flags,
    LogValues,
    RawOutputs,
    Target,
    Tokens,
    has_target,
    positive_notes,
)
from nnframe.errors import NNFrameError, SettingError, warn
from nnframe.model import Graph
from nnframe.predictor import Predictor, load
from nnframe.storage.run_directory import RESULT, RunDirectory
from nnframe.storage.table_writers import Columns, write_csv, write_table
from nnframe.text import count
from nnframe.version import __version__

log = logging.getLogger("nnframe")

SCORED_VALUES = 2_000_000  # Scoring keeps at most this many outputs, so that memory stays flat.
EXTRAS = {
    "excel": "python_calamine",
    "mpi": "mpi4py",
    "onnx": "onnx",
    "optuna": "optuna",
    "parquet": "pyarrow",
    "photos": "PIL",
    "plot": "matplotlib",
    "pretrained": "tokenizers",
    "serve": "uvicorn",
    "sklearn": "sklearn",
    "tensorboard": "tensorboardX",
}


def predict(arguments: Namespace) -> None:
    predictor = open_model(arguments)
    columns_of = predictor.column_maker(arguments.interval, arguments.explain)
    tally = _Tally(predictor.target)

    def blocks() -> Iterator[Columns]:
        for chunk in _chunks(predictor, arguments):
            tally.add(chunk, outputs := predictor.raw_outputs(chunk.x))
            yield columns_of(chunk, outputs)

    with suppress(BrokenPipeError):  # The reader may leave early, as `head` does.
        if arguments.out:
            write_table(arguments.out, blocks())
        else:
            with data_output() as file:
                write_csv(file, blocks())
        tally.print_scores()
        if arguments.out:
            log.info(f"Wrote {tally.rows:,} predictions to {arguments.out}")


def _chunks(predictor: Predictor, arguments: Namespace) -> Iterator[Chunk]:
    encoder, target, skips = predictor.encoder, predictor.target, arguments.skip_bad_cells
    if isinstance(encoder, TableEncoder):
        try:
            yield from encoder.chunks(arguments.file, target, skip_bad_cells=skips)
        except BadCells as error:
            raise NNFrameError(f"{error} To go on without them, add --skip-bad-cells.") from error
    elif skips:
        raise NNFrameError("--skip-bad-cells is for a model of a table. Leave it out.")
    else:
        yield from encoder.chunks(arguments.file, target)


class _Tally:
    """Counts the rows, and keeps the first of those that have a target, to score them."""

    def __init__(self, target: Target) -> None:
        self.target, self.rows, self.held, self.unweighed = target, 0, 0, 0
        self.full = self.weighted = False
        self.kept: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, chunk: Chunk, outputs: np.ndarray) -> None:
        self.rows += len(outputs)
        self.full = self.held >= SCORED_VALUES
        if chunk.y is None or self.full or not self.target.metrics():
            return
        self.weighted = chunk.weights is not None
        weights = np.ones(len(outputs)) if chunk.weights is None else chunk.weights
        known = has_target(chunk.y, every=False)
        scored = known & (weights >= 0)
        self.unweighed += int(np.count_nonzero(known & ~scored))
        self.kept.append((outputs[scored], chunk.y[scored], weights[scored]))
        self.held += self.kept[-1][0].size

    def print_scores(self) -> None:
        if self.unweighed:
            warn(f"The scores leave out {count(self.unweighed, 'row')} without a valid weight.")
        if not self.held:
            return
        outputs, y, weights = map(np.concatenate, zip(*self.kept, strict=True))
        rows = f"first {len(y):,} rows" if self.full else f"{len(y):,} rows"
        scores = self.target.score(outputs, y, weights if self.weighted else None)
        text = score_table({f"{rows}, weighted" if self.weighted else rows: scores})
        print(text, *positive_notes(self.target), sep="\n", file=sys.stderr)


def generate(arguments: Namespace) -> None:
    names = "prompt", "length", "temperature", "top_k", "top_p", "seed"
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if _is_published(arguments.model):
        if arguments.classes:
            raise NNFrameError("--class is for a model that nnframe saved. Leave it out.")
        if arguments.quiet:
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        predictor = Predictor.from_pretrained(arguments.model.as_posix())
    else:
        predictor = open_model(arguments)
    try:
        pieces = predictor.generate(**given, stream=True)
    except SettingError as error:
        raise NNFrameError(f"--{error.key[0]} ".replace("_", "-") + error.problem) from error
    with suppress(BrokenPipeError), data_output() as file:
        for piece in pieces:
            print(piece, end="", file=file, flush=True)
        print(file=file)


def _is_published(path: Path) -> bool:
    """Whether it is a Hugging Face folder, or can only be a name on the hub."""
    if os.path.exists(path):
        return os.path.exists(path / "config.json")
    in_a_folder = len(path.parts) > 2 or (len(path.parts) == 2 and os.path.isdir(path.parent))
    return not in_a_folder and path.suffix != ".safetensors"


def export(arguments: Namespace) -> None:
    from nnframe.export import save_onnx

    if arguments.out.suffix.lower() != ".onnx":
        raise NNFrameError(f"{arguments.out}: the file to write must have a name ending in .onnx.")
    save_onnx(open_model(arguments), arguments.out)
    log.info(f"Wrote {arguments.out}")


def open_model(arguments: Namespace) -> Predictor:
    classes = []
    for spec in arguments.classes:
        source, _, name = spec.rpartition(":")
        if not source:
            raise NNFrameError(f"--class {spec}: write it as my_layers.py:Gain or module:Gain.")
        classes.append(import_class(Path(source) if source.endswith(".py") else source, name))
    return load(arguments.model, classes)


def info(arguments: Namespace) -> None:
    if arguments.model is None:
        present = [name for name, module in EXTRAS.items() if importlib.util.find_spec(module)]
        rows = [
            ("nnframe", __version__),
            ("python", platform.python_version()),
            ("numpy", np.__version__),
            ("backend", CPU().describe()),
            ("extras", ", ".join(present) or "none"),
            ("not installed", ", ".join(name for name in EXTRAS if name not in present) or "none"),
        ]
        print(table(rows))
        return
    if arguments.model.is_dir():
        directory = RunDirectory(arguments.model)
        has_model = directory.model_file().exists()
        if (directory.path / RESULT).exists() or not has_model:  # A sweep's winner may have none.
            result = directory.read_result()
            print(f"Status: {result.get('status')}. {result.get('error', '')}".strip())
            if result.get("metrics"):
                print(score_table(result["metrics"]))
        if not has_model:
            return
    predictor = open_model(arguments)
    first = predictor.models[0]
    if isinstance(first, Graph):
        print("Takes", ", ".join(f"{n} {shape}" for n, shape in first.root.layer.shapes.items()))
    if isinstance(encoder := predictor.encoder, ImageEncoder):
        through = f", through {encoder.frozen.model}" if encoder.frozen else ""
        print(f"Takes photos, as {encoder.size} x {encoder.size} pixels{through}")
    for name, part in predictor.target.named_parts().items():
        print(f"{name}: predicts {_answers(part)}" if name else f"Predicts {_answers(part)}")
    for note in positive_notes(predictor.target):
        print(note)
    print(f"Models: {len(predictor.models)}, in {first.backend.dtype}")
    print(first.summary())


def _answers(target: Target) -> str:
    if isinstance(target, Classes):
        return f"one of {target.width()} classes: {', '.join(map(str, target.labels[:20]))}"
    if isinstance(target, Tokens):
        return "the next token of a text"
    if isinstance(target, Flags):
        return count(target.width(), "yes-or-no answer")
    if isinstance(target, LogValues):
        return "values, by way of their logarithm"
    return "raw outputs" if isinstance(target, RawOutputs) else "values"
