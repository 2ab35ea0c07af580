"""The recurrent layers as ONNX's own RNN, LSTM and GRU."""

from typing import Any

import numpy as np

from nnframe.export.graph import Graph, form
from nnframe.export.layers import single
from nnframe.layers import GRU, LSTM, RNN
from nnframe.layers.recurrent import Recurrent

# Our gates in ONNX's order: i, o, f, g for the LSTM, and z, r, n for the GRU.
GATES = {RNN: [0], LSTM: [0, 3, 1, 2], GRU: [1, 0, 2]}


@form(RNN, LSTM, GRU)
def recurrent(layer: Recurrent, graph: Graph, x: str) -> str:
    # Given no rows, onnxruntime's cells abort the process. So an empty batch gets one for a while.
    rows = graph.Shape(x, end=1)
    x = graph.Pad(x, graph.Where(graph.Equal(rows, 0), [0, 0, 0, 1, 0, 0], 0))
    states = (_masked_states if layer.masked else _states)(layer, graph, x)
    y = states if layer.sequence else graph.Gather(states, -1, axis=1)
    return graph.Slice(y, [0], rows)


def _states(layer: Recurrent, graph: Graph, x: str) -> str:
    """h at every step."""

    def arranged(array: np.ndarray) -> np.ndarray:
        gates = np.split(array.T, len(order := GATES[type(layer)]))
        return np.concatenate([gates[i] for i in order])[None]

    bias = single(layer.bias)
    recurrent_bias = single(layer.recurrent_bias) if layer.recurrent_bias else np.zeros_like(bias)
    attributes: dict[str, Any] = {"hidden_size": layer.nout}
    if isinstance(layer, RNN):
        attributes["activations"] = [layer.activation.capitalize()]
    if isinstance(layer, GRU):
        attributes["linear_before_reset"] = 1
    states = getattr(graph, type(layer).__name__)(
        graph.Transpose(x, perm=[1, 0, 2]),  # onnxruntime takes only the steps first.
        arranged(single(layer.weights)),
        arranged(single(layer.recurrent_weights)),
        np.hstack([arranged(bias), arranged(recurrent_bias)]),
        **attributes,
    )
    return graph.Transpose(graph.Squeeze(states, [1]), perm=[1, 0, 2])


def _masked_states(layer: Recurrent, graph: Graph, x: str) -> str:
    """ONNX cannot skip a step. So the real steps move to the front, and their states move back."""
    steps = layer.input_shape[0]
    real = graph.Sign(graph.ReduceMax(graph.Abs(x), axes=[2]))
    priority = graph.Sub(graph.Mul(real, float(steps)), np.arange(steps, dtype=np.float32)[:, None])
    _, order = graph.node("TopK", [priority, [steps]], 2, axis=1)
    states = _states(layer, graph, graph.GatherND(x, order, batch_dims=1))
    seen = graph.CumSum(real, 1)
    latest = graph.cast(graph.Relu(graph.Sub(seen, 1.0)), np.int64)
    states = graph.GatherND(states, latest, batch_dims=1)
    return graph.Mul(states, real if layer.sequence else graph.Sign(seen))
