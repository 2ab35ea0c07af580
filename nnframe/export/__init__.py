"""A `Predictor` as an ONNX file: its preprocessing, its models and its labels."""

import os
from pathlib import Path
from typing import Any

import nnframe.export.attention  # This and the next four register their converters.
import nnframe.export.encoding
import nnframe.export.images
import nnframe.export.layers
import nnframe.export.ngrams
from nnframe.datasets.targets import MultiLabel
from nnframe.export.builder import GraphBuilder
from nnframe.model.base import Model
from nnframe.predictor import Predictor
from nnframe.storage import atomic

__all__ = ["save_onnx"]


def save_onnx(predictor: Predictor, path: str | os.PathLike[str]) -> None:
    """Writes a file that answers as `predictor` does, for any number of rows, in float32."""
    graph, first = GraphBuilder(), predictor.models[0]
    x = graph.add(predictor.encoder, first)
    members = [_outputs(graph, model, x) for model in predictor.models]
    heads = first.heads().items()
    target = predictor.target
    parts = {"": target} if isinstance(target, MultiLabel) else target.named_parts()
    for (name, head), (stem, part) in zip(heads, parts.items(), strict=True):
        own = [member[name] for member in members]
        mean = graph.Mean(*own) if len(own) > 1 else own[0]
        graph.output_length_axes = len(head.layers.output_shape) - 1
        graph.add(part, mean, head.layers.output_shape, f"_{stem}" if stem else "")
    atomic.write(Path(path), graph.serialize())


def _outputs(graph: GraphBuilder, model: Model, x: Any) -> dict[str, str]:
    """The values of a model's heads, by name."""
    graph.mask = None
    outputs = graph.add(model.root.layer, x)
    return outputs if isinstance(outputs, dict) else {"": outputs}
