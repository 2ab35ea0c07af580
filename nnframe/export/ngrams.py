"""A column of text as ONNX operators. It follows `table/ngrams.py` and `table/text.py`."""

import sys
import unicodedata
from collections.abc import Iterator
from functools import cache

import numpy as np

from nnframe.backends.numpy_ops.columns import BAG_LEVELS, MAX_BAG_IDS
from nnframe.datasets.table import ngrams
from nnframe.datasets.table.ngrams import FAMILIES, HASHES, KINDS, POWERS, PRIME, SPACE
from nnframe.datasets.table.text import KNOWN_ONE_IN, FreeText
from nnframe.errors import NNFrameError
from nnframe.export.builder import GraphBuilder, converter

END = np.iinfo(np.int64).max


@converter(FreeText)
def free_text(feature: FreeText, graph: GraphBuilder, texts: str) -> list[str]:
    if feature.model:
        raise NNFrameError(
            f"A model with a text_model ({feature.model.frozen.model}) cannot be exported: ONNX "
            "cannot run its tokenizer. Train without dataset.text_model, or predict with "
            "nnframe.load."
        )
    # One more text, which is dropped at the end, spares every operator an empty input.
    texts = graph.Concat(graph.Reshape(texts, [-1]), ["one more text"], axis=0)
    rows, ids, weights, lengths = _weigh(feature, graph, texts)
    count = graph.Shape(texts)
    if feature.embed:
        x = _sums(graph, count, feature.entries, *_bags(graph, rows, ids, weights, feature.entries))
    else:
        x = _sums(graph, count, feature.entries, rows, graph.Mod(ids, feature.entries), weights)
        x = graph.Div(x, graph.Max(graph.ReduceL2(x, axes=[1]), 1.0))
    return [graph.Slice(part, [0], [-1]) for part in (x, *graph.add(feature.length, lengths))]


def _weigh(feature: FreeText, graph: GraphBuilder, texts: str) -> tuple[str, ...]:
    """As in `FreeText`, but the n-grams that do not count are kept, with the weight 0."""
    units, rows = _units(graph, texts)
    runs = [
        *_runs(graph, graph.Div(units, KINDS), rows, ngrams.CHARACTERS),
        *_runs(graph, *_words(graph, units, rows), ngrams.WORDS),
        *_runs(graph, graph.Mod(units, KINDS), rows, ngrams.SHAPES),
    ]
    hashes, rows = (graph.Concat(*each, axis=0) for each in zip(*runs, strict=True))
    keys, _, _, counts = graph.node("Unique", [graph.Add(graph.Mul(rows, HASHES), hashes)], 4)
    rows, hashes, size = graph.Div(keys, HASHES), graph.Mod(keys, HASHES), len(feature.hashes)
    ids = graph.look_up(hashes, [*feature.hashes, -1], range(size + 1), size)

    spelled = graph.Not(graph.Equal(graph.Mod(hashes, FAMILIES), ngrams.SHAPES))
    sizes, known = (
        graph.cast(_sums(graph, graph.Shape(texts), 1, rows, graph.constant(0), which), np.float64)
        for which in (spelled, graph.And(spelled, graph.Less(ids, size)))
    )
    familiar = graph.GreaterOrEqual(graph.Mul(known, np.float64(KNOWN_ONE_IN)), sizes)
    lengths = graph.Where(familiar, graph.Log(sizes), np.float64(feature.length.median))
    lengths = graph.Where(graph.Greater(sizes, np.float64(1)), lengths, np.float64(np.nan))
    ids = graph.Where(graph.Gather(graph.Reshape(familiar, [-1]), rows), ids, size)

    repeats = graph.Log(graph.cast(counts, np.float64))
    rarities = graph.Gather(np.array([*feature.rarities, 0], float), ids)
    weights = graph.Round(graph.Mul(rarities, graph.Add(repeats, np.float64(1))))
    weights = graph.cast(graph.Min(weights, np.float64(BAG_LEVELS - 1)), np.int64)
    return rows, ids, weights, lengths


def _bags(
    graph: GraphBuilder, rows: str, ids: str, weights: str, entries: int
) -> tuple[str, str, str]:
    """The row, the place and the value of each entry. The heaviest come first."""
    ranks = graph.Sub(graph.Mul(rows, BAG_LEVELS), weights)
    keys = graph.Add(graph.Mul(ranks, MAX_BAG_IDS + 1), ids)
    _, order = graph.node("TopK", [keys, graph.Shape(keys)], 2, largest=0)
    values = graph.Mul(graph.Add(graph.Mul(ids, BAG_LEVELS), weights), graph.Sign(weights))
    _, places = _parts(graph, _changes(graph, rows))
    rows, places, values = _where(
        graph, graph.Less(places, entries), rows, places, graph.Gather(values, order)
    )
    return rows, places, values


def _sums(graph: GraphBuilder, count: str, width: int, rows: str, columns: str, values: str) -> str:
    """A matrix of `count` rows, to which each value is added at its row and column."""
    zeros = graph.ConstantOfShape(graph.Mul(count, width))
    places, values = graph.Add(graph.Mul(rows, width), columns), graph.cast(values, np.float32)
    return graph.reshape(graph.ScatterElements(zeros, places, values, reduction="add"), (width,))


@cache
def _alphabet() -> tuple[list[str], np.ndarray]:
    """Every assigned character, with its units. A last row has those of any other."""
    every = map(chr, range(sys.maxunicode + 1))
    characters = [each for each in every if unicodedata.category(each) not in ngrams.UNASSIGNED]
    units = map(ngrams.units_of.__wrapped__, [*characters, "\ufffd"])
    return characters, np.array(list(units), np.int32)


def _units(graph: GraphBuilder, texts: str) -> tuple[str, str]:
    characters, table = _alphabet()
    # The standard has no operator that takes a text apart, so this one is onnxruntime's own.
    split = graph.Tokenizer(
        texts, domain="com.microsoft", mark=0, mincharnum=1, pad_value=" ", separators=[""]
    )
    split = graph.Slice(split, [0], [ngrams.MAX_CHARACTERS], [1])
    codes = graph.look_up(split, characters, range(len(characters)), len(characters))
    units = graph.Gather(table, graph.Pad(codes, [0, 1, 0, 1], characters.index(" ")))
    rows = graph.Expand(graph.Unsqueeze(_places(graph, texts), [1, 2]), graph.Shape(units))
    units, rows = (graph.Reshape(each, [-1]) for each in (graph.cast(units, np.int64), rows))
    units, rows = _where(graph, graph.Greater(units, 0), units, rows)
    changes = graph.Or(_changes(graph, units), _changes(graph, rows))
    kept = graph.Or(graph.Greater(graph.Mod(units, KINDS), SPACE), changes)
    units, rows = _where(graph, kept, units, rows)
    return units, rows


def _words(graph: GraphBuilder, units: str, rows: str) -> tuple[str, str]:
    kinds = graph.Min(graph.Mod(units, KINDS), ngrams.LETTER)
    begins = graph.Or(graph.Equal(kinds, ngrams.SIGN), _changes(graph, kinds))
    units, rows, begins = _where(graph, graph.Greater(kinds, SPACE), units, rows, begins)
    starts, places = _parts(graph, begins)
    powers = graph.Gather(POWERS, graph.Mod(places, len(POWERS)))
    terms = graph.Mod(graph.Mul(graph.Div(units, KINDS), powers), PRIME)
    before = graph.CumSum(graph.Pad(terms, [1, 0]), 0)
    ends = graph.Concat(graph.Slice(starts, [1], [END]), graph.Shape(terms), axis=0)
    sums = graph.Sub(graph.Gather(before, ends), graph.Gather(before, starts))
    return graph.Mod(sums, PRIME), graph.Gather(rows, starts)


def _runs(graph: GraphBuilder, units: str, rows: str, family: int) -> Iterator[list[str]]:
    hashes, firsts = graph.constant(1), rows
    for more in range(ngrams.LONGEST[family]):
        nexts, lasts = (graph.Slice(each, [more], [END]) for each in (units, rows))
        hashes = graph.Mod(graph.Add(graph.Mul(hashes, ngrams.BASE), nexts), PRIME)
        marked = graph.Add(graph.Mul(hashes, FAMILIES), family)
        yield _where(graph, graph.Equal(firsts, lasts), marked, firsts)
        hashes, firsts = (graph.Slice(each, [0], [-1]) for each in (hashes, firsts))


def _parts(graph: GraphBuilder, begins: str) -> tuple[str, str]:
    """Where each part of a list starts, and each item's place in its part."""
    places = _places(graph, begins)
    (starts,) = _where(graph, begins, places)
    owners = graph.Sub(graph.CumSum(graph.cast(begins, np.int64), 0), 1)
    return starts, graph.Sub(places, graph.Gather(starts, owners))


def _places(graph: GraphBuilder, values: str) -> str:
    return graph.Range(0, graph.Size(values), 1)


def _where(graph: GraphBuilder, kept: str, *lists: str) -> list[str]:
    return [graph.Compress(each, kept) for each in lists]


def _changes(graph: GraphBuilder, values: str) -> str:
    earlier = graph.Concat([-1], graph.Slice(values, [0], [-1]), axis=0)
    return graph.Not(graph.Equal(values, earlier))
