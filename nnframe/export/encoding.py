"""The file's inputs with their preprocessing, and its outputs as labels or values."""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.datasets.encoders import ArrayEncoder
from nnframe.datasets.images.encoder import ImageEncoder
from nnframe.datasets.named import NamedEncoder
from nnframe.datasets.scaling import Standardizer
from nnframe.datasets.table import features
from nnframe.datasets.table.cells.dates import Dates
from nnframe.datasets.table.cells.numbers import Numbers
from nnframe.datasets.table.cells.words import key, missing_words, with_flag_spellings
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.features import Category, Code, Date, Feature, Frequency, Number, OneHot
from nnframe.datasets.table.text import texts_of
from nnframe.datasets.targets import (
    MAX_LOGARITHM,
    Classes,
    Flags,
    LogValues,
    MultiLabel,
    RawOutputs,
    Tokens,
    Values,
)
from nnframe.export.builder import GraphBuilder, converter
from nnframe.layers import Embedding
from nnframe.layers.built import BuiltLayer
from nnframe.layers.nodes import inputs_of
from nnframe.model.base import Model

COLUMNS = {
    "number": (np.float64, "A number; NaN if missing."),
    "date": (np.float64, "Seconds since 1970-01-01 00:00 UTC; NaN if missing."),
    "category": (np.str_, "A category; the empty text if missing."),
    "text": (np.str_, "A text; the empty one if missing."),
}
CASES = (str, key, str.lower, str.upper, str.title, str.capitalize)


@converter(ArrayEncoder)
def array(
    encoder: ArrayEncoder, graph: GraphBuilder, model: Model, dtype: type = np.float32
) -> str:
    shape = model.input_shape
    if isinstance(shape, dict):  # A graph with one input takes a plain array too.
        (shape,) = shape.values()
    if encoder.scale is not None:
        x = graph.input("x", np.uint8, shape, "Bytes, unscaled.")
        return graph.Mul(graph.cast(x, np.float32), encoder.scale)
    return _array_input(graph, "x", shape, _embeds(model.root), dtype)


@converter(ImageEncoder)
def photos(encoder: ImageEncoder, graph: GraphBuilder, model: Model) -> str:
    x = graph.input("x", np.uint8, (encoder.size, encoder.size, 3), "RGB pixels from 0 to 255.")
    x = graph.Mul(graph.cast(x, np.float32), encoder.scale)
    return graph.add(encoder.frozen.root.layer, x) if encoder.frozen else x


@converter(NamedEncoder)
def named(
    encoder: NamedEncoder, graph: GraphBuilder, model: Model, dtype: type = np.float32
) -> dict[str, str]:
    layer = model.root.layer
    ids = {
        name
        for node, built in layer.built_nodes.items()
        for name in inputs_of(layer.nodes[node])
        if _embeds(built)
    }
    return {
        name: _array_input(graph, name, shape, name in ids, dtype)
        for name, shape in layer.shapes.items()
    }


@converter(Standardizer)
def standardizer(encoder: Standardizer, graph: GraphBuilder, model: Model) -> Any:
    def scaled(name: str, x: str) -> str:
        x = graph.Sub(graph.cast(x, np.float64), np.array(encoder.mean[name]))
        return graph.cast(graph.Div(x, np.array(encoder.scale[name])), np.float32)

    x = graph.add(encoder.encoder, model, np.float64)  # In float32, a large mean would cost digits.
    return {name: scaled(name, x[name]) for name in x} if isinstance(x, dict) else scaled("", x)


def _array_input(graph: GraphBuilder, name: str, shape: Shape, ids: bool, dtype: type) -> str:
    if ids:
        return graph.cast(graph.input(name, np.int64, shape, "Ids."), np.float32)
    return graph.input(name, dtype, shape, "Numbers.")


def _embeds(layers: BuiltLayer) -> bool:
    """Whether one of these layers looks ids up."""
    return any(
        isinstance(built.layer, Embedding)
        or (built.source is not None and not built.layer.transposed and _embeds(built.source))
        for built in layers.walk()
    )


@converter(TableEncoder)
def table(encoder: TableEncoder, graph: GraphBuilder, model: Model) -> str:
    inputs: dict[Feature, str] = {}
    others = [feature for feature in encoder.features if feature.kind != "text"]
    optional = [feature for feature in encoder.features if others and feature not in others]
    for feature in encoder.features:
        dtype, doc = COLUMNS[feature.kind]
        if feature in optional:
            inputs[feature] = graph.optional_input(feature.column, dtype, doc)
        else:
            inputs[feature] = graph.input(feature.column, dtype, (), doc)
    for feature in optional:
        empty = graph.Expand([""], graph.Shape(inputs[others[0]]))
        inputs[feature] = graph.given_or(inputs[feature], empty, np.str_)
    parts = []
    for feature, cells in inputs.items():
        markers = encoder.format.markers(feature.column)
        values = _read(feature, graph, graph.Unsqueeze(cells, [1]), markers)
        parts += graph.add(feature, values)
    return graph.Concat(*parts, axis=1)


def _read(feature: Feature, graph: GraphBuilder, cells: str, missing: list[str] | None) -> str:
    """What `feature.encode` takes, but with shape (rows, 1)."""
    if isinstance(feature, Category):
        return _codes(feature, graph, cells, missing_words(missing))
    if feature.kind == "text":
        spellings = _spellings(missing_words(missing))
        texts = texts_of(spellings, missing_words(missing))
        blank = graph.look_up(cells, spellings, [int(not text) for text in texts], 0)
        return graph.Where(graph.cast(blank, bool), [""], cells)
    parser = Dates(missing, feature.day_first) if isinstance(feature, Date) else Numbers(missing)
    for sentinel in parser.sentinels:
        cells = graph.Where(graph.Equal(cells, np.float64(sentinel)), np.float64("nan"), cells)
    return cells


def _codes(feature: Category, graph: GraphBuilder, cells: str, missing: set[str]) -> str:
    flags = with_flag_spellings(dict.fromkeys(map(key, feature.labels), 0))
    texts = _spellings([*flags, *feature.labels, *missing])
    return graph.look_up(cells, texts, np.maximum(feature.codes(texts, missing), 0).tolist(), 0)


def _spellings(words: Iterable[str]) -> list[str]:
    """ONNX compares texts byte by byte, so the likely spellings of each word are all listed."""
    spellings = {case(word) for word in [*words, "NaN"] for case in CASES}
    return sorted(spellings | {f"{word}.0" for word in spellings if word.lstrip("-").isdigit()})


# Each of these returns the feature's part of x, as a list of float32 matrices.


@converter(Number)
def number(feature: Number, graph: GraphBuilder, values: str) -> list[str]:
    z = graph.Div(graph.Sub(values, np.float64(feature.median)), np.float64(feature.scale))
    z = graph.cast(z, np.float32)
    missing = graph.IsNaN(z)
    z = graph.Clip(graph.Where(missing, 0.0, z), -features.MAX_Z, features.MAX_Z)
    ratio = graph.Div(z, features.LIMIT)
    smooth = graph.Div(z, graph.Sqrt(graph.Add(graph.Mul(ratio, ratio), 1.0)))
    return [smooth, graph.cast(missing, np.float32)] if feature.indicator else [smooth]


@converter(Date)
def date(feature: Date, graph: GraphBuilder, values: str) -> list[str]:
    parts = number(feature, graph, values)
    for period in np.array(feature.periods):
        angle = graph.Mul(graph.Mod(values, period, fmod=1), 2 * math.pi / period)
        angle = graph.cast(angle, np.float32)
        missing = graph.IsNaN(angle)
        parts += [graph.Where(missing, 0.0, wave(angle)) for wave in (graph.Sin, graph.Cos)]
    return parts


@converter(OneHot)
def one_hot(feature: OneHot, graph: GraphBuilder, codes: str) -> list[str]:
    return _marks(graph, codes, len(feature.labels))


@converter(Code)
def code(feature: Code, graph: GraphBuilder, codes: str) -> list[str]:
    return [graph.cast(codes, np.float32)]


@converter(Frequency)
def frequency(feature: Frequency, graph: GraphBuilder, codes: str) -> list[str]:
    level = graph.Gather(feature.levels.astype(np.float32), codes)
    return [level, *_marks(graph, codes, feature.common)]


def _marks(graph: GraphBuilder, codes: str, count: int) -> list[str]:
    return [graph.cast(graph.Equal(codes, np.arange(1, count + 1)), np.float32)] if count else []


# Each of these declares the file's outputs for one of a model's. `suffix` ends their names.


@converter(Classes)
def classes(target: Classes, graph: GraphBuilder, logits: str, shape: Shape, suffix: str) -> None:
    labels, count = np.array(target.labels), len(target.labels)
    if shape[-1] < count:  # A lone output is the second class's log-odds.
        logits = graph.Mul(logits, [0.0, 1.0])
    if shape[-1] > count:
        logits = graph.Slice(logits, [0], [count], [-1])
    probabilities = graph.Softmax(graph.Div(logits, target.temperature), axis=-1)
    doc = "The likeliest class."
    if target.threshold is not None:  # The positive class then wins or loses outright.
        reached = graph.GreaterOrEqual(probabilities, target.threshold)
        outright = graph.Where(reached, math.inf, -math.inf)
        logits = graph.Where(np.arange(count) == target.positive, outright, logits)
        doc = "The metadata's positive class if it reaches the threshold, or the likeliest other."
        _note(graph, f"positive{suffix}", labels.tolist()[target.positive])
        _note(graph, f"threshold{suffix}", target.threshold)
    label = graph.Gather(labels, graph.ArgMax(logits, axis=len(shape), keepdims=0))
    graph.output(f"label{suffix}", label, labels.dtype, shape[:-1], doc)
    doc = "Of each class, in the order of the metadata's labels."
    graph.output(f"probabilities{suffix}", probabilities, np.float32, (*shape[:-1], count), doc)
    _note(graph, f"labels{suffix}", labels.tolist())


@converter(Tokens)
def tokens(target: Tokens, graph: GraphBuilder, logits: str, shape: Shape, suffix: str) -> None:
    label = graph.ArgMax(logits, axis=len(shape), keepdims=0)
    graph.output(f"label{suffix}", label, np.int64, shape[:-1], "The likeliest next token's id.")
    doc = "Of each id, for the next token."
    graph.output(f"probabilities{suffix}", graph.Softmax(logits, axis=-1), np.float32, shape, doc)


@converter(Flags)
def flags(target: Flags, graph: GraphBuilder, logits: str, shape: Shape, suffix: str) -> None:
    label = graph.cast(graph.Greater(logits, 0.0), np.int64)
    graph.output(f"label{suffix}", label, np.int64, shape, "1 for yes, and 0 for no.")
    graph.output(f"probabilities{suffix}", graph.Sigmoid(logits), np.float32, shape, "Of each yes.")


@converter(MultiLabel)
def multi_label(target: MultiLabel, graph: GraphBuilder, logits: str, *_: Any) -> None:
    for i, (name, part) in enumerate(target.parts.items()):
        graph.add(part, graph.Slice(logits, [i], [i + 1], [1]), (1,), f"_{name}")


@converter(Values, LogValues)
def values(target: Values, graph: GraphBuilder, outputs: str, shape: Shape, suffix: str) -> None:
    scaled = graph.Mul(graph.cast(outputs, np.float64), np.array(target.scale))
    y = graph.Add(scaled, np.array(target.mean))
    if isinstance(target, LogValues):
        y = graph.Exp(graph.Min(y, np.float64(MAX_LOGARITHM)))
    if len(target.names) == 1:
        y, shape = graph.Gather(y, 0, axis=-1), shape[:-1]
    graph.output(f"values{suffix}", y, np.float64, shape, "In the targets' own units.")
    _note(graph, f"targets{suffix}", target.names)


@converter(RawOutputs)
def raw(target: RawOutputs, graph: GraphBuilder, outputs: str, shape: Shape, suffix: str) -> None:
    graph.output(f"outputs{suffix}", outputs, np.float32, shape, "As the model gives them.")


def _note(graph: GraphBuilder, key: str, value: Any) -> None:
    graph.model.metadata_props.add(key=key, value=json.dumps(value))
