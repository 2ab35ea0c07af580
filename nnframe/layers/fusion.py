"""Runs a convolution and the layers after it as one op, where no gradient passes through them.

The pattern is Conv2D and BatchNorm, which may end a Residual's `inner`, and an optional Activation.
Nothing is folded into stored weights, so a change to any of them shows in the next call.
"""

from typing import Any

import numpy as np

from nnframe.backends.numpy_ops import activations
from nnframe.errors import NNFrameError
from nnframe.layers.base import in_turn
from nnframe.layers.built import BuiltLayer
from nnframe.layers.calls import Backward, Context
from nnframe.layers.containers import Residual
from nnframe.layers.images import Conv2D
from nnframe.layers.norms import BatchNorm
from nnframe.layers.simple import Activation


def fuse(
    steps: list[BuiltLayer], x: Any, train: bool, context: Context
) -> tuple[np.ndarray, list[Backward]] | None:
    """If the steps start with the pattern: its outputs, and a backward pass for each of them."""
    first = steps[0]
    residual = type(first.layer) is Residual
    inner = first.children["inner"].layer.built_steps if residual else steps[:2]
    if [type(built.layer) for built in inner[-2:]] != [Conv2D, BatchNorm]:
        return None
    conv, norm = inner[-2].layer, inner[-1].layer
    taken, code = steps[: 1 if residual else 2], 0
    if conv.activation or (train and not norm.built_layer.frozen) or not _constant(taken, context):
        return None
    if any(built.layer.looks_up_ids for built in first.walk()) or context.mask is not None:
        return None  # Padding is left to the layers' own calls.
    if steps[len(taken) :] and type(steps[len(taken)].layer) is Activation:
        taken = steps[: len(taken) + 1]
        code = activations.CODES[taken[-1].layer.activation]

    ops, h, shortcut = context.ops, x, None
    if residual:
        h = in_turn(inner[:-2], x, train, context)[0]
        shortcut = context.floats(context.call(first.children["shortcut"], x, train)[0])
    window, pixels = conv.slide_over(h)
    y = context.empty((len(h), *pixels, conv.nout))
    if shortcut is not None and shortcut.shape != y.shape:
        return None  # The Residual's own call gives the message.
    assert norm.bias
    ops.convolve_norm(
        *(context.floats(h), conv.weights.array, conv.bias.array if conv.bias else None, window),
        *(norm.mean.value, norm.variance.value, norm.gain.array, norm.bias.array, norm.epsilon),
        *(shortcut, code, y),
    )

    def refuse(dy: np.ndarray, input_grad: bool) -> None:
        raise NNFrameError(f"{first.label} was unfrozen after its fprop. Call that again.")

    return y, [refuse] * len(taken)


def _constant(steps: list[BuiltLayer], context: Context) -> bool:
    """Whether the backward pass, if there is one, stops before it comes to these steps."""
    return not context.differentiates or not (
        any(p in context.wanted for built in steps for p in built.parameters)
        or steps[0].needs_input_grad(context.wanted, context.input_grad)
    )
