"""Multi-head attention."""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.component import Count, Fraction, PositiveFloat, internal
from nnframe.errors import NNFrameError, SettingError
from nnframe.initializers import Constant, Glorot
from nnframe.layers.base import OpLayer
from nnframe.layers.built import is_several
from nnframe.layers.calls import Context, Forward, parts
from nnframe.layers.narrow import narrow_product
from nnframe.layers.packing import Packing, history_of
from nnframe.layers.simple import draw_seed
from nnframe.parameter import Parameter

__all__ = ["Attention"]

Projection = tuple[Parameter, Parameter | None]  # These are its weights and its bias.


@dataclass
class Attention(OpLayer, builtin=True):
    """Multi-head attention, on samples of shape (steps, width) (Vaswani and others, 2017).

        q, k, v = split(x @ weights + bias)
        y = join(softmax(q @ k.T / sqrt(head_size)) @ v) @ output_weights + output_bias

    With two inputs the first attends to the second: `weights` gives q from the first, and
    `memory_weights` gives k and v from the second. No step attends to padding, and padding gives
    zeros.

    Attributes:
        heads: The number of heads.
        causal: Whether a step attends only to itself and to earlier steps.
        dropout: In training, the chance that a weight of the softmax is zeroed.
        masked: Whether steps of zeros are padding, where no Embedding has a `padding_id`.
        key_value_heads: With fewer than `heads`, neighbouring heads share their keys and values.
        head_size: The width of a head. By default, the input's width divided by `heads`.
        use_bias: Whether there are biases.
        rotary_base: If given, q and k are turned by their positions (Su and others, 2021), with
            wavelengths up to about 2 pi times this.
    """

    heads: Count
    causal: bool = False
    dropout: Fraction = 0.0
    _: KW_ONLY
    masked: bool = False
    key_value_heads: Count | None = None
    head_size: Count | None = None
    use_bias: bool = True
    rotary_base: PositiveFloat | None = None

    takes_several = True
    any_length = True

    def __post_init__(self) -> None:
        check_key_value_heads(self.heads, self.key_value_heads)

    def build(self, shape: Any) -> Shape:
        shapes = shape if is_several(shape) else (shape,)
        if len(shapes) > 2:
            raise NNFrameError(f"takes one input or two, but is given {len(shapes)}.")
        if len(shapes) == 2 and (self.causal or self.rotary_base):
            raise NNFrameError(
                "has two inputs, whose steps have no common order. Remove causal and rotary_base."
            )
        widths = list(map(width_of_steps, shapes))
        self.size = size_of_heads(widths[0], self.heads, self.head_size, bool(self.rotary_base))
        self.kv_heads = self.key_value_heads or self.heads
        queries, memory = self.heads * self.size, 2 * self.kv_heads * self.size
        if len(shapes) == 1:
            self.inputs = [self._projection("", widths[0], queries + memory)]
        else:
            self.inputs = [
                self._projection("", widths[0], queries),
                self._projection("memory_", widths[1], memory),
            ]
        self.output = self._projection("output_", queries, widths[0])
        self.built_with = fixed_settings(self)
        return shapes[0]

    def _projection(self, prefix: str, nin: int, nout: int) -> Projection:
        weights = self._draw(f"{prefix}weights", Glorot(), (nin, nout))
        bias = self._draw(f"{prefix}bias", Constant(), (nout,)) if self.use_bias else None
        return weights, bias

    def forward(self, x: Any, train: bool, context: Context) -> Forward:
        check_fixed_settings(self)
        inputs, masks = parts(x), context.real_steps(x, self.masked)
        masks = parts(masks) if masks is not None else (None,) * len(inputs)
        history = history_of(self.built_layer, context, len(inputs[0]))
        packings = [Packing(context, *pair, history) for pair in zip(inputs, masks, strict=True)]
        packed = [packing.pack(a) for packing, a in zip(packings, inputs, strict=True)]
        y, back = self.attend(packed, packings, self.dropout if train else 0.0, context)
        context.mask = masks[0]

        def backward(dy: np.ndarray, input_grad: bool) -> Any:
            grads = back(packings[0].pack(dy), input_grad)
            if not input_grad:
                return None
            dx = tuple(packing.unpack(g) for packing, g in zip(packings, grads, strict=True))
            return dx if isinstance(x, tuple) else dx[0]

        return packings[0].unpack(y), backward

    @internal
    def attend(
        self, inputs: list[np.ndarray], packings: list[Packing], rate: float, context: Context
    ) -> Forward:
        """`forward` on packed steps. The backward pass gives a list of gradients."""
        ops, packing = context.ops, packings[0]
        calls = [project(context, x, *pair) for x, pair in zip(inputs, self.inputs, strict=True)]
        queries, memory = calls[0][0], calls[-1][0]
        self._rotate(queries, packing, undo=False)
        if packing.history:
            memory = packing.remember(self, queries[:, self.heads * self.size :])
        spans = np.hstack([p.spans for p in packings]) if packings[1:] else packing.with_memory
        seed = draw_seed(self, rate, context)
        settings = self.size, self.kv_heads, self.causal, rate, seed
        mixed = context.empty((len(queries), self.heads * self.size))
        ops.attend(queries, memory, spans, *settings, mixed)
        y, output_back = project(context, mixed, *self.output)

        def backward(dy: np.ndarray, input_grad: bool) -> list[Any]:
            dmixed = output_back(dy, True)
            grads = [context.empty(projected.shape) for projected, _ in calls]
            ops.attend_grad(queries, memory, spans, dmixed, *settings, grads[0], grads[-1])
            self._rotate(grads[0], packing, undo=True)
            return [back(g, input_grad) for (_, back), g in zip(calls, grads, strict=True)]

        return y, backward

    def _rotate(self, projected: np.ndarray, packing: Packing, undo: bool) -> None:
        if self.rotary_base:
            longest = packing.history.capacity if packing.history else packing.longest
            length = 1 << longest.bit_length()  # Few tables then serve all lengths.
            table = rotary_table(length, self.size, self.rotary_base, projected.dtype)
            heads = self.heads + self.kv_heads
            packing.context.ops.rotate(packing.positions, table, heads, undo, projected)


def project(context: Context, x: np.ndarray, weights: Parameter, bias: Parameter | None) -> Forward:
    """x @ weights + bias."""
    y = context.empty((len(x), weights.shape[1]))
    if not narrow_product(context, x, weights, bias, y):
        context.ops.dense(x, weights.array, bias.array if bias else None, 0, 1.0, None, y)

    def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
        dw, db = context.gradient(weights), context.gradient(bias)
        dx = context.empty(x.shape) if input_grad else None
        context.ops.dense_grad(x, weights.array, dy, 1.0, dw, db, dx)
        return dx

    return y, backward


def rotary_speeds(head_size: int, base: float) -> np.ndarray:
    """The angle by which each pair of a head's values turns from one step to the next."""
    return base ** (-np.arange(0, head_size, 2) / head_size)


@functools.lru_cache(maxsize=16)
def rotary_table(length: int, head_size: int, base: float, dtype: np.dtype) -> np.ndarray:
    """For each position, the cosines of its angles and then their sines."""
    angles = np.outer(np.arange(length), rotary_speeds(head_size, base))
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=1).astype(dtype)


def fixed_settings(layer: OpLayer) -> dict[str, Any]:
    """Those of the layer's own settings that building it has used up."""
    free = {"dropout", "masked", *OpLayer.__dataclass_fields__}
    return {name: getattr(layer, name) for name in layer.__dataclass_fields__ if name not in free}


def check_fixed_settings(layer: Any) -> None:
    for name, value in layer.built_with.items():
        if getattr(layer, name) != value:
            raise NNFrameError(
                f"{layer.built_layer.label} was built with {name}={value!r}, which cannot change "
                "now. Set it back, or initialize the model again."
            )


def check_key_value_heads(heads: int, key_value_heads: int | None) -> None:
    if heads % (key_value_heads or heads):
        problem = f"must divide heads ({heads}), got {key_value_heads}."
        raise SettingError(problem, ("key_value_heads",))


def width_of_steps(shape: Shape) -> int:
    if len(shape) != 2:
        raise NNFrameError(
            f"needs samples of shape (steps, width), got {shape}. Put an Embedding or a Reshape "
            "before it."
        )
    return shape[1]


def size_of_heads(width: int, heads: int, head_size: int | None, rotary: bool) -> int:
    if not head_size and width % heads:
        raise NNFrameError(
            f"cannot divide a width of {width} among {heads} heads. Change heads, or set head_size."
        )
    size = head_size or width // heads
    if rotary and size % 2:
        raise NNFrameError(
            f"needs heads of an even size for rotary positions, got {size}. Change heads, or set "
            "head_size."
        )
    return size
