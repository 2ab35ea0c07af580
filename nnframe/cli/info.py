"""nnframe info, and opening the model that a command names."""

import importlib.util
import platform
from argparse import Namespace
from pathlib import Path

import numpy as np

from nnframe.backends import CPU
from nnframe.cli.terminal import score_table, table
from nnframe.component.user_classes import import_class
from nnframe.errors import NNFrameError
from nnframe.predictor import Predictor, load
from nnframe.storage.run_directory import RESULT, RunDirectory
from nnframe.version import __version__

EXTRAS = {
    "excel": "python_calamine",
    "mpi": "mpi4py",
    "onnx": "onnx",
    "optuna": "optuna",
    "parquet": "pyarrow",
    "plot": "matplotlib",
    "sklearn": "sklearn",
    "tensorboard": "tensorboardX",
}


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
    first, labels = predictor.models[0], predictor.labels
    if labels:
        print(f"Predicts one of {len(labels)} classes: {', '.join(map(str, labels[:20]))}")
    else:
        print("Predicts values")
    print(f"Models: {len(predictor.models)}, in {first.backend.dtype}")
    print(first.summary())
