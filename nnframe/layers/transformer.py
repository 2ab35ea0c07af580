"""A stack of attention and feed-forward blocks."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.backends.numpy_ops import activations
from nnframe.component import Count, Fraction, PositiveFloat, internal
from nnframe.errors import NNFrameError, SettingError
from nnframe.initializers import Glorot, Normal
from nnframe.layers.attention import (
    Attention,
    check_fixed_settings,
    check_key_value_heads,
    fixed_settings,
    size_of_heads,
    width_of_steps,
)
from nnframe.layers.base import Layer, OpLayer
from nnframe.layers.calls import Context, Forward
from nnframe.layers.norms import LayerNorm, RMSNorm
from nnframe.layers.packing import Packing, history_of
from nnframe.layers.simple import Dense, draw_seed, drop_out

__all__ = ["Transformer"]

Function = Callable[[np.ndarray], Forward]


class Block(NamedTuple):
    attention_norm: Any
    attention: Any
    feed_forward_norm: Any
    up: Any
    down: Any


@dataclass
class Transformer(OpLayer, builtin=True):
    """Blocks of attention and a feed-forward net, on samples of shape (steps, width).

        x = x + attention(attention_norm(x))
        x = x + down(activation(up(feed_forward_norm(x))))

    Nothing is computed for padding, which gives zeros and does not count in a step's position.

    Attributes:
        depth: The number of blocks.
        heads: The number of attention heads.
        hidden: The width of the feed-forward net. By default, four times the input's.
        causal: Whether a step attends only to itself and to earlier steps.
        dropout: Its rate on the input, the attention weights, and all that is added to x.
        positions: How steps know their order. `learned` adds a row of the parameter `positions`.
        norm_first: With true, a last norm follows the blocks, as in GPT-2. With false, each norm
            follows its sum instead, and one more comes before the blocks, as in BERT.
        masked: Whether steps of zeros are padding, where no Embedding has a `padding_id`.
        norm: Whether the norms are `LayerNorm` or `RMSNorm`.
        epsilon: For the norms.
        activation: That of the feed-forward net.
        gated: Whether `up` gives twice `hidden` values: the activation of the first half
            multiplies the second (Shazeer, 2020).
        key_value_heads: With fewer than `heads`, neighbouring heads share their keys and values.
        head_size: The width of a head. By default, the input's width divided by `heads`.
        use_bias: Whether the attention and the feed-forward net have biases.
        rotary_base: For rotary positions, whose wavelengths go up to about 2 pi times this.
        max_steps: The most real steps that a sample may have. By default there is no limit or,
            with learned positions, it is the number of steps that the layer is built for.
    """

    depth: Count
    heads: Count
    hidden: Count | None = None
    causal: bool = False
    dropout: Fraction = 0.0
    positions: Literal["rotary", "learned", "none"] = "rotary"
    norm_first: bool = True
    _: KW_ONLY
    masked: bool = False
    norm: Literal["layer", "rms"] = "layer"
    epsilon: PositiveFloat = 1e-5
    activation: activations.Name = "gelu"
    gated: bool = False
    key_value_heads: Count | None = None
    head_size: Count | None = None
    use_bias: bool = True
    rotary_base: PositiveFloat = 10000.0
    max_steps: Count | None = None

    any_length = True

    def __post_init__(self) -> None:
        check_key_value_heads(self.heads, self.key_value_heads)
        if self.positions != "rotary" and self.rotary_base != Transformer.rotary_base:
            problem = f"is for rotary positions, but positions is {self.positions}. Remove it."
            raise SettingError(problem, ("rotary_base",))

    def build(self, shape: Shape) -> Shape:
        width = width_of_steps(shape)
        size_of_heads(width, self.heads, self.head_size, self.positions == "rotary")
        if self.max_steps and shape[0] > self.max_steps:
            raise NNFrameError(f"is given {shape[0]} steps. Raise max_steps ({self.max_steps}).")
        self.table, self.built_with = None, fixed_settings(self)
        if self.positions == "learned":
            self.table = self._draw("positions", Normal(), (self.max_steps or shape[0], width))
        if not self.norm_first:
            self.outer_norm = self._norm("norm", shape)
        numbers = range(self.depth)[: self.built_layer.context.max_depth]
        self.blocks = [self._block(f"blocks.{i}", shape) for i in numbers]
        if self.norm_first:
            self.outer_norm = self._norm("norm", shape)
        return shape

    def _norm(self, name: str, shape: Shape) -> Any:
        kind = LayerNorm if self.norm == "layer" else RMSNorm
        return self.child(name, kind(self.epsilon), shape)

    def _block(self, name: str, shape: Shape) -> Block:
        steps, width = shape
        hidden = self.hidden or 4 * width
        attention = Attention(
            self.heads,
            self.causal,
            key_value_heads=self.key_value_heads,
            head_size=self.head_size,
            use_bias=self.use_bias,
            rotary_base=self.rotary_base if self.positions == "rotary" else None,
        )
        dense = functools.partial(Dense, initializer=Glorot(), use_bias=self.use_bias)
        up: Layer = dense(2 * hidden) if self.gated else dense(hidden, self.activation)
        return Block(
            self._norm(f"{name}.attention_norm", shape),
            self.child(f"{name}.attention", attention, shape),
            self._norm(f"{name}.feed_forward_norm", shape),
            self.child(f"{name}.up", up, shape),
            self.child(f"{name}.down", dense(width), (steps, hidden)),
        )

    @internal
    def step_limit(self) -> int | None:
        return self.table.shape[0] if self.table else self.max_steps

    @internal
    def norms(self) -> list[Any]:
        """In the order in which they run."""
        inner = [
            n for block in self.blocks for n in (block.attention_norm, block.feed_forward_norm)
        ]
        return [*inner, self.outer_norm] if self.norm_first else [self.outer_norm, *inner]

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        check_fixed_settings(self)
        mask = context.real_steps(x, self.masked)
        packing = Packing(context, x, mask, history_of(self.built_layer, context, len(x)))
        if (limit := self.step_limit()) and packing.longest > limit:
            raise NNFrameError(
                f"{self.built_layer.label} takes at most {limit} steps, got {packing.longest}. "
                "Shorten the input, or build the model with a larger max_steps."
            )
        y, back = TransformerCall(self, packing, self.dropout if train else 0.0).run(
            packing.pack(x)
        )
        context.mask = mask

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            dx = back(packing.pack(dy), input_grad)
            return packing.unpack(dx) if input_grad else None

        within = [p for child in self.built_layer.children.values() for p in child.parameters]
        return packing.unpack(y), context.accumulating(backward, within)


class TransformerCall:
    """One call of a `Transformer`, on packed steps.

    Wherever the norms stand, the blocks come to one chain: a branch reads h, its result is added to
    x, and the norm of that sum is the next h. Unless `norm_first`, that norm is the next x too.
    """

    def __init__(self, layer: Transformer, packing: Packing, rate: float) -> None:
        self.layer, self.packing, self.rate = layer, packing, rate
        self.context, self.ops = packing.context, packing.context.ops

    def run(self, x: np.ndarray) -> Forward:
        layer, context = self.layer, self.context
        first, *norms = layer.norms()
        stages: list[Function] = [self.add_positions] if layer.table else []
        stages += [self.dropout] if layer.norm_first else [self.call(first), self.dropout]
        x, stages_back = chain(stages)(x)
        h, first_back = chain([self.call(first)] if layer.norm_first else [])(x)
        blocks_back = []
        turns = zip(layer.blocks, norms[::2], norms[1::2], strict=True)
        for block, *after in turns if context.differentiates else context.reusing(turns):
            backwards = []
            for branch, norm in zip(self.branches(block), after, strict=True):
                total, branch_back = branch(h)
                h, norm_back = self.add_norm(total, x, norm)
                x = total if layer.norm_first else h
                backwards.append((norm_back, branch_back))
            blocks_back.append(backwards)

        def backward(dh: np.ndarray, input_grad: bool) -> Any:
            dx: Any = None
            for backwards in context.reusing(reversed(blocks_back)):
                for norm_back, branch_back in reversed(backwards):
                    dbranch, dx = norm_back(dh, dx)
                    dh = branch_back(dbranch, True)
            self.ops.add(first_back(dh, True), dx, dx)
            return stages_back(dx, input_grad)

        return h, backward

    def branches(self, block: Block) -> tuple[Function, Function]:
        gate = [self.gate] if self.layer.gated else []
        feed_forward = chain([self.call(block.up), *gate, self.call(block.down)])
        return functools.partial(self.attend, block.attention), feed_forward

    def call(self, child: OpLayer) -> Function:
        return lambda x: child.forward(x, False, self.context)

    def add_norm(self, total: np.ndarray, x: np.ndarray, norm: Any) -> tuple[np.ndarray, Any]:
        """`total` comes as a branch's result, which its backward pass does not read."""
        context, gain, y = self.context, norm.gain.array, self.context.empty(x.shape)
        seed = draw_seed(self.layer, self.rate, context)
        settings = norm.epsilon, norm.centred, self.rate, seed
        self.ops.add_norm(total, x, gain, norm.bias.array if norm.bias else None, *settings, y)

        def backward(dy: np.ndarray, dskip: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            dx = context.empty(x.shape)
            dbranch = context.empty(x.shape) if self.rate else None
            grads = context.gradient(norm.gain), context.gradient(norm.bias), dx, dbranch
            skips_norm = self.layer.norm_first
            self.ops.add_norm_grad(total, gain, dy, dskip, skips_norm, *settings, *grads)
            return dx if dbranch is None else dbranch, dx

        return y, backward

    def attend(self, attention: Attention, x: np.ndarray) -> Forward:
        y, back = attention.attend([x], [self.packing], self.rate, self.context)
        return y, lambda dy, input_grad: back(dy, input_grad)[0]

    def gate(self, z: np.ndarray) -> Forward:
        code = activations.CODES[self.layer.activation]
        self.ops.gate(z, code, y := self.context.empty((len(z), z.shape[1] // 2)))

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray:
            self.ops.gate_grad(z, dy, code, dz := self.context.empty(z.shape))
            return dz

        return y, backward

    def dropout(self, x: np.ndarray) -> Forward:
        return drop_out(self.layer, x, self.rate, self.context)

    def add_positions(self, x: np.ndarray) -> Forward:
        table, y = self.layer.table, self.context.empty(x.shape)
        assert table
        self.ops.gather(table.array, self.packing.positions, y)
        self.ops.add(x, y, y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray:
            if (dtable := self.context.gradient(table)) is not None:
                self.ops.call(sum_by_position, dy, self.packing.spans, dtable)
            return dy

        return y, backward


def chain(functions: Sequence[Function]) -> Function:
    def forward(x: np.ndarray) -> Forward:
        backwards = []
        for function in functions:
            x, back = function(x)
            backwards.append(back)

        def backward(dy: Any, input_grad: bool) -> Any:
            for i in reversed(range(len(backwards))):
                dy = backwards[i](dy, input_grad or i > 0)
            return dy

        return x, backward

    return forward


def sum_by_position(packed: np.ndarray, spans: np.ndarray, out: np.ndarray) -> None:
    out[...] = 0
    for start, count in spans.tolist():
        out[:count] += packed[start : start + count]
