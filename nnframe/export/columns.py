"""The layers for a table's columns as ONNX operators."""

import numpy as np

from nnframe.export.graph import Graph, form
from nnframe.export.layers import single
from nnframe.layers import ColumnEmbedding, PiecewiseLinear, Scale


@form(Scale)
def scale(layer: Scale, graph: Graph, x: str) -> str:
    return graph.Mul(x, single(layer.weights))


@form(ColumnEmbedding)
def column_embedding(layer: ColumnEmbedding, graph: Graph, x: str) -> str:
    codes = graph.Round(graph.Gather(x, layer._columns, axis=1))
    codes = graph.Where(graph.Greater(codes, 0.0), codes, 0.0)
    codes = graph.Min(codes, np.array(layer.sizes, np.float32) - 1)
    rows = graph.Add(graph.cast(codes, np.int64), np.cumsum(layer.sizes) - layer.sizes)
    vectors = graph.Flatten(graph.Gather(single(layer.weights), rows))
    return graph.Concat(graph.Gather(x, layer._others, axis=1), vectors, axis=1)


@form(PiecewiseLinear)
def piecewise_linear(layer: PiecewiseLinear, graph: Graph, x: str) -> str:
    knots, weights = single(layer.knots), single(layer.weights)
    values, starts = graph.Gather(x, layer._columns, axis=1), graph.constant(knots[:, :-1].ravel())

    # A binary search for each value's piece: every ramp at once would take `pieces` times the room.
    first = np.arange(len(knots)) * layer.pieces
    piece, last = graph.constant(first), graph.constant(first + layer.pieces - 1)
    for power in reversed(range(layer.pieces.bit_length())):
        further = graph.Min(graph.Add(piece, 2**power), last)
        piece = graph.Where(graph.Less(values, graph.Gather(starts, further)), piece, further)

    def of_piece(table: np.ndarray) -> str:
        return graph.Gather(table.reshape(-1, *table.shape[2:]), piece)

    ramp = graph.Div(graph.Sub(values, graph.Gather(starts, piece)), of_piece(np.diff(knots)))
    ramp = graph.Unsqueeze(graph.Clip(ramp, 0.0, 1.0), [2])
    climbed = (weights.cumsum(axis=1, dtype=float) - weights).astype(np.float32)
    vectors = graph.Add(of_piece(climbed), graph.Mul(ramp, of_piece(weights)))
    return graph.Concat(x, graph.Flatten(vectors), axis=1)
