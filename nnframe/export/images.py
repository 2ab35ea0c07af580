"""Convolution and pooling as ONNX operators, which take the channels before the pixels or steps."""

from typing import Any

import numpy as np

import nnframe.layers as nn
from nnframe.export.builder import GraphBuilder, converter
from nnframe.export.layers import ACTIVATIONS, float32_value, real_first
from nnframe.layers.images import Convolution, span_of

CHANNELS_FIRST, CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


@converter(nn.Conv2D)
def convolution(layer: nn.Conv2D, graph: GraphBuilder, x: str) -> str:
    x, window = _padded(layer, graph, graph.Transpose(x, perm=CHANNELS_FIRST))
    groups = layer.input_shape[-1] // layer.weights.shape[2]
    z = graph.Conv(x, *_parameters(layer), group=groups, **window)
    return graph.Transpose(ACTIVATIONS[layer.activation or "linear"](graph, z), perm=CHANNELS_LAST)


@converter(nn.ConvTranspose2D)
def transposed(layer: nn.ConvTranspose2D, graph: GraphBuilder, x: str) -> str:
    window, span, stride, before = _window(layer)
    whole = (np.array(layer.input_shape[:2]) - 1) * stride + span
    after = whole - before - layer.output_shape[:2]
    z = graph.ConvTranspose(
        graph.Transpose(x, perm=CHANNELS_FIRST),
        *_parameters(layer),
        group=layer.groups,
        pads=[*before.tolist(), *np.maximum(after, 0).tolist()],
        output_padding=np.maximum(-after, 0).tolist(),
        **window,
    )
    return graph.Transpose(ACTIVATIONS[layer.activation or "linear"](graph, z), perm=CHANNELS_LAST)


@converter(nn.Conv1D)
def along_steps(layer: nn.Conv1D, graph: GraphBuilder, x: str) -> str:
    def convolved(steps: str) -> str:
        z = graph.Conv(
            graph.Transpose(steps, perm=[0, 2, 1]),
            *_parameters(layer),
            group=layer.groups,
            strides=[layer.stride],
            dilations=[layer.dilation],
        )
        return graph.Transpose(ACTIVATIONS[layer.activation or "linear"](graph, z), perm=[0, 2, 1])

    def margins(length: str) -> tuple[Any, Any]:
        if layer.padding == "same":
            return _same_margins(graph, length, layer.span, layer.stride)
        side = {"valid": 0, "causal": layer.span - 1}.get(layer.padding, layer.padding)  # type: ignore[arg-type]
        return [side], [0 if layer.padding == "causal" else side]

    def up_to(count: str) -> str:
        return graph.Range(0, graph.Squeeze(count), 1)

    def picked(steps: str, index: str, real: str) -> str:
        index = graph.Unsqueeze(graph.Mul(index, graph.cast(real, np.int64)), [2])
        return graph.Mul(graph.GatherND(steps, index, batch_dims=1), graph.Unsqueeze(real, [2]))

    steps = graph.Shape(x, start=1, end=2)
    before, after = margins(steps)
    if (real := graph.real_steps(x, layer.masked)) is None:
        return convolved(graph.Pad(x, graph.Concat([0], before, [0, 0], after, [0], axis=0)))

    slots = up_to(graph.Add(graph.Add(steps, before), after))
    lengths = graph.cast(graph.ReduceSum(real, [1]), np.int64)
    before, after = margins(lengths)
    ranks = graph.Sub(slots, before)
    filled = graph.And(graph.GreaterOrEqual(ranks, 0), graph.Less(ranks, lengths))
    ranks = graph.Where(filled, ranks, 0)
    y = convolved(picked(real_first(graph, x, real), ranks, graph.cast(filled, np.float32)))
    if layer.keeps_steps:
        graph.mask = graph.Identity(real)
        return picked(y, graph.cast(graph.CumSum(real, 1, exclusive=1), np.int64), real)
    last_start = graph.Sub(graph.Add(graph.Add(lengths, before), after), layer.span)
    starts = graph.Mul(up_to(graph.Shape(y, start=1, end=2)), layer.stride)
    fits = graph.And(graph.LessOrEqual(starts, last_start), graph.Greater(lengths, 0))
    graph.mask = graph.cast(fits, np.float32)
    return graph.Mul(y, graph.Unsqueeze(graph.mask, [2]))


@converter(nn.MaxPool2D)
def max_pool(layer: nn.MaxPool2D, graph: GraphBuilder, x: str) -> str:
    x, window = _padded(layer, graph, graph.Transpose(x, perm=CHANNELS_FIRST), fill=-np.inf)
    return graph.Transpose(graph.MaxPool(x, **window), perm=CHANNELS_LAST)


@converter(nn.AveragePool2D)
def average_pool(layer: nn.AveragePool2D, graph: GraphBuilder, x: str) -> str:
    def averaged(images: str) -> str:
        images, window = _padded(layer, graph, images)
        return graph.AveragePool(images, **window)

    x = graph.Transpose(x, perm=CHANNELS_FIRST)
    y = averaged(x)
    if layer.padding == "same":  # The zeros that Pad adds must not count.
        y = graph.Div(y, averaged(graph.Expand([[[[1.0]]]], graph.Shape(x, start=2))))
    return graph.Transpose(y, perm=CHANNELS_LAST)


@converter(nn.GlobalAveragePool)
def global_average(layer: nn.GlobalAveragePool, graph: GraphBuilder, x: str) -> str:
    if layer.masked:
        real = graph.Unsqueeze(graph.real_steps(x, masked=True), [2])
        total, count = (graph.ReduceSum(a, [1], keepdims=0) for a in (graph.Mul(x, real), real))
        return graph.Div(total, graph.Max(count, 1.0))
    return graph.ReduceMean(x, axes=list(range(1, len(layer.input_shape))), keepdims=0)


def _parameters(layer: Convolution) -> list[np.ndarray]:
    weights = np.moveaxis(float32_value(layer.weights), [-1, -2], [0, 1])
    return [weights, float32_value(layer.bias)] if layer.bias else [weights]


def _window(layer: Any) -> tuple[dict[str, Any], np.ndarray, np.ndarray, np.ndarray]:
    """The operator's attributes but for the padding; and the spans, strides and padding before."""
    size, stride, before, *dilation = layer.window.reshape(-1, 2)
    attributes = {"kernel_shape": size.tolist(), "strides": stride.tolist()}
    if dilation:
        attributes["dilations"] = dilation[0].tolist()
    return attributes, span_of(size, dilation[0] if dilation else 1), stride, before


def _padded(layer: Any, graph: GraphBuilder, x: str, fill: float = 0.0) -> tuple[str, Any]:
    """Returns images, whose channels are first, and the attributes of the operator for them."""
    window, span, stride, before = _window(layer)
    if layer.padding != "same":
        return x, window | {"pads": before.tolist() * 2}
    if all(stride == 1):
        return x, window | {"pads": [*before.tolist(), *(span - 1 - before).tolist()]}
    # The padding depends on the image's size, and runtimes' own auto_pad refuses some windows.
    first, last = _same_margins(graph, graph.Shape(x, start=2), span, stride)
    return graph.Pad(x, graph.Concat([0, 0], first, [0, 0], last, axis=0), fill), window


def _same_margins(graph: GraphBuilder, length: str, span: Any, stride: Any) -> tuple[str, str]:
    """The padding before and after, for `same`."""
    both_sides = graph.Max(graph.Sub(span - 1, graph.Mod(graph.Sub(length, 1), stride)), 0)
    before = graph.Div(both_sides, 2)
    return before, graph.Sub(both_sides, before)
