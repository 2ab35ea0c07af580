"""A `Predictor` as an ONNX file: its preprocessing, its models and its labels."""

import os
from pathlib import Path

import nnframe.export.encoding  # This and the next register their converters.
import nnframe.export.layers
from nnframe.export.graph import Graph
from nnframe.predictor import Predictor
from nnframe.storage import atomic

__all__ = ["save_onnx"]


def save_onnx(predictor: Predictor, path: str | os.PathLike[str]) -> None:
    """Writes a file that answers as `predictor` does, for any number of rows, in float32."""
    graph, first = Graph(), predictor.models[0]
    x = graph.add(predictor.encoder, first)
    members = [graph.add(model.root.layer, x) for model in predictor.models]
    mean = graph.Mean(*members) if len(members) > 1 else members[0]
    graph.add(predictor.target, mean, first.output_shape)
    atomic.write(Path(path), graph.serialize())
