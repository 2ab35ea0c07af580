"""Each layer as ONNX operators, as it works outside training."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnframe.backends.numpy_ops.activations import LEAK
from nnframe.errors import NNFrameError
from nnframe.export.graph import Graph, form
from nnframe.layers import (
    Activation,
    AveragePool2D,
    BatchNorm,
    Conv2D,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    GlobalAveragePool,
    LayerNorm,
    MaxPool2D,
    Parallel,
    Reshape,
    Residual,
    Sequential,
    StopGradient,
)
from nnframe.layers.base import Chain, State
from nnframe.parameter import Parameter

MAX_IDS = 2**24  # Between layers ids are float32, which holds no more whole numbers in a row.
CHANNELS_FIRST, CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]

ACTIVATIONS: dict[str, Callable[[Graph, str], str]] = {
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
}


def single(holder: Parameter | State) -> np.ndarray:
    """Its value in float32, the one precision in which runtimes have every operator."""
    return holder.value.astype(np.float32)


@form(Chain)
def chain(layer: Chain, graph: Graph, x: str) -> str:
    for inner in layer.layers:
        x = graph.add(inner, x)
    return x


@form(Sequential)
def sequential(layer: Sequential, graph: Graph, x: str) -> str:
    return graph.add(layer._chain, x)


@form(Residual)
def residual(layer: Residual, graph: Graph, x: str) -> str:
    return graph.Add(graph.add(layer._inner, x), graph.add(layer._shortcut, x))


@form(Parallel)
def parallel(layer: Parallel, graph: Graph, x: str) -> str:
    return graph.Concat(*(graph.add(branch, x) for branch in layer._branches), axis=-1)


@form(Dropout, StopGradient)
def unchanged(layer: Dropout | StopGradient, graph: Graph, x: str) -> str:
    return x


@form(Flatten, Reshape)
def reshape(layer: Flatten, graph: Graph, x: str) -> str:
    return graph.reshape(x, layer.output_shape)


@form(Activation)
def activation(layer: Activation, graph: Graph, x: str) -> str:
    return ACTIVATIONS[layer.activation](graph, x)


@form(Dense)
def dense(layer: Dense, graph: Graph, x: str) -> str:
    z = graph.MatMul(x, single(layer.weights) * layer._scale)
    z = graph.Add(z, single(layer.bias)) if layer.bias else z
    return ACTIVATIONS[layer.activation or "linear"](graph, z)


@form(Embedding)
def embedding(layer: Embedding, graph: Graph, x: str) -> str:
    if layer.size > MAX_IDS:
        raise NNFrameError(f"{layer._label} cannot be exported: its size is over {MAX_IDS:,}.")
    rows, ids = single(layer.weights), graph.cast(x, np.int64)
    if layer.padding_id is not None:
        rows[layer.padding_id] = 0
    # Gather refuses an id that is too large, but would count a negative one from the end.
    return graph.Gather(rows, graph.Where(graph.Less(ids, 0), layer.size, ids))


@form(BatchNorm)
def batch_norm(layer: BatchNorm, graph: Graph, x: str) -> str:
    factor = single(layer.gain) / np.sqrt(single(layer.variance) + layer.epsilon)
    return graph.Add(graph.Mul(graph.Sub(x, single(layer.mean)), factor), single(layer.bias))


@form(LayerNorm)
def layer_norm(layer: LayerNorm, graph: Graph, x: str) -> str:
    gain, bias = single(layer.gain), single(layer.bias)
    return graph.LayerNormalization(x, gain, bias, epsilon=layer.epsilon)


@form(Conv2D)
def convolution(layer: Conv2D, graph: Graph, x: str) -> str:
    weights = single(layer.weights).transpose(3, 2, 0, 1)
    bias = [single(layer.bias)] if layer.bias else []
    z = graph.Conv(graph.Transpose(x, perm=CHANNELS_FIRST), weights, *bias, **_window(layer))
    return graph.Transpose(ACTIVATIONS[layer.activation or "linear"](graph, z), perm=CHANNELS_LAST)


@form(MaxPool2D, AveragePool2D)
def pool(layer: MaxPool2D | AveragePool2D, graph: Graph, x: str) -> str:
    operator = graph.MaxPool if isinstance(layer, MaxPool2D) else graph.AveragePool
    y = operator(graph.Transpose(x, perm=CHANNELS_FIRST), **_window(layer))
    return graph.Transpose(y, perm=CHANNELS_LAST)


@form(GlobalAveragePool)
def global_average(layer: GlobalAveragePool, graph: Graph, x: str) -> str:
    return graph.ReduceMean(x, axes=list(range(1, len(layer.input_shape))), keepdims=0)


def _window(layer: Conv2D | MaxPool2D | AveragePool2D) -> dict[str, Any]:
    size, stride, before = layer._window.reshape(3, 2)
    reach = (np.array(layer.output_shape[:2]) - 1) * stride + size
    after = np.maximum(reach - before - layer.input_shape[:2], 0)
    pads = [*before.tolist(), *after.tolist()]
    return {"kernel_shape": size.tolist(), "strides": stride.tolist(), "pads": pads}
