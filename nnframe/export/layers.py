"""Each layer as ONNX operators, as it works outside training."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import nnframe.layers as nn
from nnframe.backends.numpy_ops.activations import GELU_CUBIC, GELU_SCALE, LEAK
from nnframe.backends.numpy_ops.columns import BAG_LEVELS
from nnframe.errors import NNFrameError
from nnframe.export.builder import GraphBuilder, converter
from nnframe.layers.base import label
from nnframe.layers.built import BuiltLayer, State
from nnframe.layers.calls import parts
from nnframe.layers.columns import REACH
from nnframe.layers.nodes import Nodes, inputs_of
from nnframe.layers.recurrent import Recurrent
from nnframe.layers.ridge import MIN_GAP, Line
from nnframe.parameter import Parameter
from nnframe.pretrained import Pretrained

MAX_IDS = 2**24  # Between layers ids are float32, which holds no more whole numbers in a row.

ACTIVATIONS: dict[str, Callable[[GraphBuilder, str], str]] = {
    "linear": lambda g, z: z,
    "relu": lambda g, z: g.Relu(z),
    "leaky_relu": lambda g, z: g.LeakyRelu(z, alpha=LEAK),
    "tanh": lambda g, z: g.Tanh(z),
    "sigmoid": lambda g, z: g.Sigmoid(z),
    "elu": lambda g, z: g.Elu(z),
    "selu": lambda g, z: g.Selu(z),
    "gelu": lambda g, z: g.Mul(g.Mul(z, 0.5), g.Add(g.Erf(g.Div(z, 2**0.5)), 1.0)),
    "silu": lambda g, z: g.Mul(z, g.Sigmoid(z)),
    "mish": lambda g, z: g.Mul(z, g.Tanh(g.Softplus(z))),
    "softplus": lambda g, z: g.Softplus(z),
    "gelu_tanh": lambda g, z: g.Mul(
        z, g.Sigmoid(g.Mul(z, g.Add(g.Mul(g.Mul(z, z), GELU_SCALE * GELU_CUBIC), GELU_SCALE)))
    ),
}


def float32_value(holder: Parameter | State) -> np.ndarray:
    """Its value in float32, the one precision in which runtimes have every operator."""
    return holder.value.astype(np.float32)


@converter(Nodes)
def nodes(layer: Nodes, graph: GraphBuilder, x: str | dict[str, str]) -> dict[str, str]:
    """Returns every node's output, by name."""
    if isinstance(x, dict):
        values = dict(x)
    elif layer.columns:
        values = {name: graph.Slice(x, [a], [b], [1]) for name, (a, b) in layer.columns.items()}
    else:
        values = dict.fromkeys(layer.shapes, x)
    masks = dict.fromkeys(values)
    for name, built in layer.built_nodes.items():
        given: Any = tuple(values[each] for each in inputs_of(layer.nodes[name]))
        mask = tuple(masks[each] for each in inputs_of(layer.nodes[name]))
        given, graph.mask = (given, mask) if given[1:] else (given[0], mask[0])
        values[name] = graph.add(built.layer, given)
        masks[name] = graph.mask
    return values


@converter(nn.Sequential)
def sequential(layer: nn.Sequential, graph: GraphBuilder, x: str) -> str:
    for built in layer.built_steps:
        x = graph.add(built.layer, x)
    return x


@converter(Pretrained)
def pretrained(layer: Pretrained, graph: GraphBuilder, x: str) -> str:
    return graph.add(layer.inner.layer, x)


@converter(nn.Residual)
def residual(layer: nn.Residual, graph: GraphBuilder, x: str) -> str:
    children = layer.built_layer.children
    return graph.Add(*_branches([children["inner"], children["shortcut"]], graph, x))


@converter(nn.Parallel)
def parallel(layer: nn.Parallel, graph: GraphBuilder, x: str) -> str:
    return graph.Concat(*_branches(layer.built_branches, graph, x), axis=-1)


def _branches(branches: list[BuiltLayer], graph: GraphBuilder, x: Any) -> list[str]:
    given, outputs, masks = graph.mask, [], []
    for built in branches:
        graph.mask = given
        outputs.append(graph.add(built.layer, x))
        masks.append(graph.mask)
    graph.merge_masks(tuple(masks))
    return outputs


@converter(nn.Concat)
def concat(layer: nn.Concat, graph: GraphBuilder, x: Any) -> str:
    graph.merge_masks(graph.mask)
    return graph.Concat(*parts(x), axis=-1)


@converter(nn.Add)
def add(layer: nn.Add, graph: GraphBuilder, x: tuple[str, ...]) -> str:
    graph.merge_masks(graph.mask)
    return graph.Sum(*x)


@converter(nn.Multiply)
def multiply(layer: nn.Multiply, graph: GraphBuilder, x: tuple[str, ...]) -> str:
    graph.merge_masks(graph.mask)
    return functools.reduce(graph.Mul, x)


@converter(nn.Shared)
def shared(layer: nn.Shared, graph: GraphBuilder, x: Any) -> str:
    source = layer.built_layer.source.layer
    if layer.transposed:
        return graph.MatMul(x, graph.Transpose(float32_value(source.weights)))
    return graph.add(source, x)


@converter(nn.Dropout, nn.StopGradient)
def unchanged(layer: nn.Dropout | nn.StopGradient, graph: GraphBuilder, x: str) -> str:
    return x


@converter(nn.Flatten, nn.Reshape)
def reshape(layer: nn.Flatten, graph: GraphBuilder, x: str) -> str:
    return graph.reshape(x, layer.output_shape)


@converter(nn.Activation)
def activation(layer: nn.Activation, graph: GraphBuilder, x: str) -> str:
    return ACTIVATIONS[layer.activation](graph, x)


@converter(nn.Dense)
def dense(layer: nn.Dense, graph: GraphBuilder, x: str) -> str:
    weights = float32_value(layer.weights)
    z = graph.MatMul(x, weights * len(weights) ** -0.5 if layer.scale_by_fan_in else weights)
    z = graph.Add(z, float32_value(layer.bias)) if layer.bias else z
    return ACTIVATIONS[layer.activation or "linear"](graph, z)


@converter(nn.Embedding)
def embedding(layer: nn.Embedding, graph: GraphBuilder, x: str) -> str:
    if layer.size > MAX_IDS:
        raise NNFrameError(f"{label(layer)} cannot be exported: its size is over {MAX_IDS:,}.")
    rows, ids = float32_value(layer.weights), graph.cast(x, np.int64)
    if layer.padding_id is not None:
        rows[layer.padding_id] = 0
        graph.mask = graph.cast(graph.Not(graph.Equal(ids, layer.padding_id)), np.float32)
        if axes := list(range(2, 1 + len(layer.input_shape))):
            graph.mask = graph.ReduceMax(graph.mask, axes=axes, keepdims=0)
    # Gather refuses an id that is too large, but would count a negative one from the end.
    return graph.Gather(rows, graph.Where(graph.Less(ids, 0), layer.size, ids))


@converter(nn.BatchNorm)
def batch_norm(layer: nn.BatchNorm, graph: GraphBuilder, x: str) -> str:
    factor = float32_value(layer.gain) / np.sqrt(float32_value(layer.variance) + layer.epsilon)
    assert layer.bias
    return graph.Add(
        graph.Mul(graph.Sub(x, float32_value(layer.mean)), factor), float32_value(layer.bias)
    )


@converter(nn.LayerNorm)
def layer_norm(layer: nn.LayerNorm, graph: GraphBuilder, x: str) -> str:
    assert layer.bias
    gain, bias = float32_value(layer.gain), float32_value(layer.bias)
    return graph.LayerNormalization(x, gain, bias, epsilon=layer.epsilon)


@converter(nn.RMSNorm)
def rms_norm(layer: nn.RMSNorm, graph: GraphBuilder, x: str) -> str:
    mean_square = graph.ReduceMean(graph.Mul(x, x), axes=[len(layer.input_shape)])
    root = graph.Sqrt(graph.Add(mean_square, layer.epsilon))
    return graph.Mul(graph.Div(x, root), float32_value(layer.gain))


@converter(nn.Scale)
def scale(layer: nn.Scale, graph: GraphBuilder, x: str) -> str:
    return graph.Mul(x, float32_value(layer.weights))


@converter(nn.Columns)
def columns(layer: nn.Columns, graph: GraphBuilder, x: str) -> str:
    return graph.Slice(x, [layer.start], [layer.start + layer.output_shape[0]], [1])


@converter(nn.BagEmbedding)
def bag_embedding(layer: nn.BagEmbedding, graph: GraphBuilder, x: str) -> str:
    x = graph.Round(x)
    valid = graph.And(graph.Greater(x, 0.0), graph.Less(x, float(layer.size * BAG_LEVELS)))
    entries = graph.cast(graph.Where(valid, x, 0.0), np.int64)
    weights = graph.cast(graph.Mod(entries, BAG_LEVELS), np.float32)
    shares = graph.Div(weights, graph.Max(graph.ReduceL2(weights, axes=[1]), 1.0))
    vectors = graph.Gather(float32_value(layer.weights), graph.Div(entries, BAG_LEVELS))
    return graph.Squeeze(graph.MatMul(graph.Unsqueeze(shares, [1]), vectors), [1])


@converter(nn.ColumnEmbedding)
def column_embedding(layer: nn.ColumnEmbedding, graph: GraphBuilder, x: str) -> str:
    codes = graph.Round(graph.Gather(x, layer.column_indices, axis=1))
    codes = graph.Where(graph.Greater(codes, 0.0), codes, 0.0)
    codes = graph.Min(codes, np.array(layer.sizes, np.float32) - 1)
    rows = graph.Add(graph.cast(codes, np.int64), np.cumsum(layer.sizes) - layer.sizes)
    vectors = graph.Flatten(graph.Gather(float32_value(layer.weights), rows))
    return graph.Concat(graph.Gather(x, layer.other_indices, axis=1), vectors, axis=1)


@converter(nn.PiecewiseLinear)
def piecewise_linear(layer: nn.PiecewiseLinear, graph: GraphBuilder, x: str) -> str:
    knots, weights = float32_value(layer.knots), float32_value(layer.weights)
    values, starts = (
        graph.Gather(x, layer.column_indices, axis=1),
        graph.constant(knots[:, :-1].ravel()),
    )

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


@converter(nn.Ridge)
def ridge(layer: nn.Ridge, graph: GraphBuilder, x: str) -> str:
    def tame(offsets: str, reach: np.ndarray) -> str:
        return graph.Where(graph.Greater(graph.Abs(offsets), reach), 0.0, offsets)

    line = Line(*map(float32_value, layer.states))
    x = graph.Gather(x, layer.column_indices, axis=1)
    ratio = graph.Div(graph.Mul(x, layer.is_squashed.astype(np.float32)), REACH)
    z = graph.Div(x, graph.Sqrt(graph.Max(graph.Sub(1.0, graph.Mul(ratio, ratio)), MIN_GAP)))
    rise = graph.MatMul(tame(graph.Sub(z, line.centre), line.reach), line.weights)
    return graph.Add(tame(rise, line.output_reach), line.bias)


# ONNX orders the gates i, o, f, g for the LSTM, and z, r, n for the GRU.
GATES = {nn.RNN: [0], nn.LSTM: [0, 3, 1, 2], nn.GRU: [1, 0, 2]}


@converter(nn.RNN, nn.LSTM, nn.GRU)
def recurrent(layer: Recurrent, graph: GraphBuilder, x: str) -> str:
    real = graph.real_steps(x, layer.masked) if layer.skips_padding else None
    if layer.masked and not real:
        real = graph.Sign(graph.ReduceMax(graph.Abs(x), axes=[2], keepdims=0))
    # Given no rows, onnxruntime's cells abort the process. So an empty batch gets one for a while.
    rows = graph.Shape(x, end=1)
    pads = graph.Where(graph.Equal(rows, 0), [0, 0, 0, 1, 0, 0], 0)
    x = graph.Pad(x, pads)
    if real:
        states = _masked_states(layer, graph, x, graph.Pad(graph.Unsqueeze(real, [2]), pads))
    else:
        states = _states(layer, graph, x)
    y = states if layer.sequence else graph.Gather(states, -1, axis=1)
    return graph.Slice(y, [0], rows)


@converter(nn.Bidirectional)
def bidirectional(layer: nn.Bidirectional, graph: GraphBuilder, x: str) -> str:
    def flipped(steps: str) -> str:
        return graph.Slice(steps, [-1], [np.iinfo(np.int64).min], [1], [-1])

    ahead, reverse = (built.layer for built in layer.built_layer.children.values())
    real = graph.mask = graph.real_steps(x, ahead.masked)
    first = graph.add(ahead, x)
    graph.mask = real and flipped(real)
    second = graph.add(reverse, flipped(x))
    graph.mask = real
    return graph.Concat(first, flipped(second) if reverse.sequence else second, axis=-1)


def real_first(graph: GraphBuilder, x: str, real: str) -> str:
    """x with each row's real steps at the front. Of equal values, TopK takes the earlier first."""
    _, order = graph.node("TopK", [real, graph.Shape(x, start=1, end=2)], 2, axis=1)
    return graph.GatherND(x, graph.Unsqueeze(order, [2]), batch_dims=1)


def _states(layer: Recurrent, graph: GraphBuilder, x: str) -> str:
    """Returns h at every step."""
    kind = next(kind for kind in GATES if isinstance(layer, kind))

    def arranged(array: np.ndarray) -> np.ndarray:
        gates = np.split(array.T, len(order := GATES[kind]))
        return np.concatenate([gates[i] for i in order])[None]

    bias = float32_value(layer.bias)
    recurrent_bias = (
        float32_value(layer.recurrent_bias) if layer.recurrent_bias else np.zeros_like(bias)
    )
    attributes: dict[str, Any] = {"hidden_size": layer.nout}
    if isinstance(layer, nn.RNN):
        attributes["activations"] = [layer.activation.capitalize()]
    if isinstance(layer, nn.GRU):
        attributes["linear_before_reset"] = 1
    states = getattr(graph, kind.__name__)(
        graph.Transpose(x, perm=[1, 0, 2]),  # onnxruntime takes only the steps first.
        arranged(float32_value(layer.weights)),
        arranged(float32_value(layer.recurrent_weights)),
        np.hstack([arranged(bias), arranged(recurrent_bias)]),
        **attributes,
    )
    return graph.Transpose(graph.Squeeze(states, [1]), perm=[1, 0, 2])


def _masked_states(layer: Recurrent, graph: GraphBuilder, x: str, real: str) -> str:
    """ONNX cannot skip a step. So the real steps move to the front, and their states move back."""
    states = _states(layer, graph, real_first(graph, x, graph.Squeeze(real, [2])))
    seen = graph.CumSum(real, 1)
    latest = graph.cast(graph.Relu(graph.Sub(seen, 1.0)), np.int64)
    states = graph.GatherND(states, latest, batch_dims=1)
    return graph.Mul(states, real if layer.sequence else graph.Sign(seen))
