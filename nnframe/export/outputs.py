"""The file's outputs: a model's raw ones as labels and probabilities, or as values."""

import json
from typing import Any

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.datasets.targets import Classes, Flags, Values
from nnframe.export.graph import Graph, form


@form(Classes)
def classes(target: Classes, graph: Graph, logits: str, shape: Shape) -> None:
    labels, count = np.array(target.labels), len(target.labels)
    if shape[-1] < count:  # A lone output is the second class's log-odds.
        logits = graph.Mul(logits, [0.0, 1.0])
    if shape[-1] > count:
        logits = graph.Slice(logits, [0], [count], [-1])
    label = graph.Gather(labels, graph.ArgMax(logits, axis=len(shape), keepdims=0))
    graph.output("label", label, labels.dtype, shape[:-1], "The likeliest class.")
    probabilities = graph.Softmax(graph.Div(logits, target.temperature), axis=-1)
    doc = "Of each class, in the order of the metadata's labels."
    graph.output("probabilities", probabilities, np.float32, (*shape[:-1], count), doc)
    _note(graph, "labels", labels.tolist())


@form(Flags)
def flags(target: Flags, graph: Graph, logits: str, shape: Shape) -> None:
    label = graph.cast(graph.Greater(logits, 0.0), np.int64)
    graph.output("label", label, np.int64, shape, "1 for yes, and 0 for no.")
    graph.output("probabilities", graph.Sigmoid(logits), np.float32, shape, "Of each yes.")


@form(Values)
def values(target: Values, graph: Graph, outputs: str, shape: Shape) -> None:
    scaled = graph.Mul(graph.cast(outputs, np.float64), np.array(target.scale))
    y = graph.Add(scaled, np.array(target.mean))
    if len(target.names) == 1:
        y, shape = graph.Gather(y, 0, axis=-1), shape[:-1]
    graph.output("values", y, np.float64, shape, "In the targets' own units.")
    _note(graph, "targets", target.names)


def _note(graph: Graph, key: str, value: Any) -> None:
    graph.model.metadata_props.add(key=key, value=json.dumps(value))
