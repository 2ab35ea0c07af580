"""A shortcut for the products of generating text, which have one row."""

import math

import numpy as np

from nnframe.backends.memory import aligned_zeros, capacity
from nnframe.backends.numpy_ops.dense import PAIRS
from nnframe.layers.calls import Context
from nnframe.parameter import Parameter


def narrow_product(
    context: Context,
    x: np.ndarray,
    weights: Parameter,
    bias: Parameter | None,
    y: np.ndarray,
    activation: int = 0,
    scale: float = 1.0,
    transposed: bool = False,
) -> bool:
    """Does what `ops.dense` would, from half as many bytes. Returns False if it cannot.

    Generating a token takes as long as reading the weights. Those of most language models came from
    bfloat16, so a copy in that loses nothing. Like the key-value cache, the copy belongs to
    one generation's context, and so to the weights of that moment.
    """
    if context.cache is None or x.size != x.shape[-1] or context.differentiates:
        return False
    if (weights, transposed) not in context.narrowed:
        context.ops.call(_narrow_once, context, weights, transposed)  # A tape must not copy again.
    if (pairs := context.narrowed[weights, transposed]) is not None:
        context.ops.narrow_dense(x, pairs, bias.array if bias else None, activation, scale, y)
    return pairs is not None


def _narrow_once(context: Context, weights: Parameter, transposed: bool) -> None:
    if (key := (weights, transposed)) in context.narrowed:
        return
    ops, w, context.narrowed[key] = context.ops, weights.array, None
    if not ops.native or 2 * weights.store.values.nbytes > capacity():
        return
    if ops.bfloat16 or not (w[-1:].view(np.uint32) << 16).any():  # One row usually rules it out.
        depth, columns = w.T.shape if transposed else w.shape
        pairs = aligned_zeros((math.ceil(columns / PAIRS / 2), depth, PAIRS), np.float32)
        context.narrowed[key] = pairs if ops.narrow(w, transposed, pairs) else None
