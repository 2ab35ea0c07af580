"""Attention and Transformer as ONNX operators. Padding is masked here, and not left out."""

from typing import Any

import numpy as np

import nnframe.layers as nn
from nnframe.export.builder import GraphBuilder, converter
from nnframe.export.layers import ACTIVATIONS, float32_value
from nnframe.layers.attention import Projection, rotary_speeds
from nnframe.layers.calls import parts

UNSEEN = -1e30  # Its weight is 0. With minus infinity, a row of padding alone would give NaN.


@converter(nn.Attention)
def attention(layer: nn.Attention, graph: GraphBuilder, x: Any) -> str:
    masks = parts(graph.real_steps(x, layer.masked))
    y = _attend(layer, graph, parts(x), masks[-1], _positions(graph, parts(x)[0], masks[0]))
    graph.mask = masks[0]
    return _without_padding(graph, y, masks[0])


@converter(nn.Transformer)
def transformer(layer: nn.Transformer, graph: GraphBuilder, x: str) -> str:
    mask = graph.real_steps(x, layer.masked)
    positions, graph.mask = _positions(graph, x, mask), None
    if limit := layer.step_limit():  # Gather refuses a position beyond it.
        positions = graph.Gather(np.arange(limit), positions)
    if layer.table:
        x = graph.Add(x, graph.Gather(float32_value(layer.table), positions))
    norms = iter(layer.norms())
    h = graph.add(next(norms), x)

    def add_norm(x: str, h: str, branch: str) -> tuple[str, str]:
        total = graph.Add(x if layer.norm_first else h, branch)
        return total, graph.add(next(norms), total)

    for block in layer.blocks:
        x, h = add_norm(x, h, _attend(block.attention, graph, (h,), mask, positions))
        z = graph.add(block.up, h)
        if layer.gated:
            a, b = graph.node("Split", [z], 2, axis=-1)
            z = graph.Mul(ACTIVATIONS[layer.activation](graph, a), b)
        x, h = add_norm(x, h, graph.add(block.down, z))
    graph.mask = mask
    return _without_padding(graph, h, mask)


def _steps(graph: GraphBuilder, x: str) -> str:
    return graph.Range(0, graph.Gather(graph.Shape(x), 1), 1)


def _positions(graph: GraphBuilder, x: str, mask: str | None) -> str:
    """How many real steps come before each, or 0 for padding, with shape (rows or 1, steps)."""
    if mask is None:
        return graph.Unsqueeze(_steps(graph, x), [0])
    return graph.cast(graph.Mul(graph.CumSum(mask, 1, exclusive=1), mask), np.int64)


def _without_padding(graph: GraphBuilder, y: str, mask: str | None) -> str:
    return y if mask is None else graph.Mul(y, graph.Unsqueeze(mask, [2]))


def _project(graph: GraphBuilder, x: str, projection: Projection) -> str:
    weights, bias = projection
    y = graph.MatMul(x, float32_value(weights))
    return graph.Add(y, float32_value(bias)) if bias else y


def _attend(
    layer: nn.Attention, graph: GraphBuilder, inputs: Any, key_mask: str | None, positions: str
) -> str:
    projected = [_project(graph, *pair) for pair in zip(inputs, layer.inputs, strict=True)]
    widths = np.array([layer.heads, layer.kv_heads, layer.kv_heads]) * layer.size
    if len(inputs) == 1:
        q, k, v = graph.node("Split", [projected[0], widths], 3, axis=-1)
    else:
        q, (k, v) = projected[0], graph.node("Split", [projected[1]], 2, axis=-1)

    def heads(x: str, count: int, turns: bool) -> str:
        """From (rows, steps, width) to (rows, heads, steps, head_size)."""
        x = graph.Transpose(graph.Reshape(x, [0, 0, count, layer.size]), perm=[0, 2, 1, 3])
        x = _rotate(layer, graph, x, positions) if turns and layer.rotary_base else x
        if count == layer.heads:
            return x
        return graph.Gather(x, np.arange(count).repeat(layer.heads // count), axis=1)

    q, k, v = (
        heads(q, layer.heads, True),
        heads(k, layer.kv_heads, True),
        heads(v, layer.kv_heads, False),
    )
    scores = graph.Mul(graph.MatMul(q, graph.Transpose(k, perm=[0, 1, 3, 2])), layer.size**-0.5)
    if layer.causal:
        steps = _steps(graph, inputs[0])
        scores = graph.Where(graph.Less(graph.Unsqueeze(steps, [1]), steps), UNSEEN, scores)
    if key_mask is not None:
        scores = graph.Where(graph.cast(graph.Unsqueeze(key_mask, [1, 2]), bool), scores, UNSEEN)
        v = graph.Mul(v, graph.Unsqueeze(key_mask, [1, 3]))
    mixed = graph.Transpose(graph.MatMul(graph.Softmax(scores), v), perm=[0, 2, 1, 3])
    return _project(graph, graph.Reshape(mixed, [0, 0, int(widths[0])]), layer.output)


def _rotate(layer: nn.Attention, graph: GraphBuilder, x: str, positions: str) -> str:
    assert layer.rotary_base
    # Late angles need float64, in which onnxruntime has a sine but no cosine.
    speeds = rotary_speeds(layer.size, layer.rotary_base)
    angles = graph.Mul(graph.cast(graph.Unsqueeze(positions, [1, 3]), np.float64), speeds)
    sin, cos = (
        graph.cast(graph.Sin(graph.Add(angles, np.float64(shift))), np.float32)
        for shift in (0, np.pi / 2)
    )
    a, b = graph.node("Split", [x], 2, axis=-1)
    first = graph.Sub(graph.Mul(a, cos), graph.Mul(b, sin))
    return graph.Concat(first, graph.Add(graph.Mul(b, cos), graph.Mul(a, sin)), axis=-1)
