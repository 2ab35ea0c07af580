"""A model's forward and backward pass on arrays that are known to be in order."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from nnframe.backends.system import fork_safe_lock
from nnframe.layers.built import BuiltLayer
from nnframe.layers.calls import Context, Forward, Hook, InnerCalls
from nnframe.layers.fusion import fuse
from nnframe.model.heads import Heads, call_costs, has_cost
from nnframe.parameter import Parameter

REPLAYED_VALUES = 4096  # For a larger batch, Python's share of the time is small.
KEPT_TAPES = 64  # A server's batches differ in their number of rows.


class Pass:
    """Runs one batch after another in the same memory. One thread uses it at a time."""

    def __init__(self, root: BuiltLayer, hook: Hook | None = None) -> None:
        self.root, self.context = root, Context(root.context.device, hook)
        if not (hook or root.rounds):  # These must see each layer's outputs.
            self.context.fuse = fuse
        self.added_costs: Any = {}  # They are the parts of the last cost that layers added.
        self.recorded: dict[int, tuple[Any, ...]] = {}  # The tapes of `infer`, by their rows.
        self.recorded_for: Any = None

    def forward(
        self,
        x: np.ndarray,
        train: bool,
        wanted: Sequence[Parameter] | None = None,
        input_grad: bool = False,
    ) -> np.ndarray:
        """If `backward` is to follow, it finds the gradients of the `wanted` parameters."""
        context = self.context
        context.begin(differentiates=wanted is not None, rows=len(x))
        context.wanted, context.input_grad = set(wanted or ()), input_grad
        if self.root.context.rounds_inputs and x.dtype.kind == "f":
            context.ops.round_to_half(x, x := context.empty(x.shape))
        outputs, self.backward_of_layers = context.call(self.root, x, train)
        return outputs

    def infer(self, x: np.ndarray) -> np.ndarray:
        """`forward` outside training, for built-in layers. Small batches are replayed."""
        key, recorded = (x.shape[1:], x.dtype, self.root.context.version), self.recorded
        if key == self.recorded_for and len(x) in recorded:
            inputs, tape, outputs, self.context.output_shapes = recorded[len(x)]
            inputs[...] = x
            tape.play()
            return outputs
        if x.size > REPLAYED_VALUES:
            return self.forward(x, False)
        # The tapes share their memory. A larger batch gets new memory, and they would hold the old.
        grows = len(x) > max(recorded, default=0)
        if grows or key != self.recorded_for or len(recorded) == KEPT_TAPES:
            recorded.clear()
        x, results, self.recorded_for = x.copy(), [], key
        tape = self.context.ops.record(lambda: results.append(self.forward(x, False)))
        if tape and self.context.replayable:
            recorded[len(x)] = x, tape, results[0], self.context.output_shapes
        return results[0]

    def cost(
        self, heads: Heads, outputs: np.ndarray, targets: np.ndarray, dloss: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The sum of the rows' losses, each times its `dloss`, and its gradient for the outputs.

        Without a cost, a row's loss is the sum of its outputs, each times its entry of `targets`.
        """
        context, outputs = self.context, self.context.floats(outputs)
        if has_cost(heads):
            losses, backward = call_costs(heads, outputs, targets, context)
            cost, dy = context.ops.dot(losses, dloss), backward(dloss)
        else:
            context.ops.scale_rows(targets, dloss, dy := context.empty(outputs.shape))
            cost = context.ops.dot(outputs.ravel(), dy.ravel())
        context.dloss, self.added_costs = dloss, Counter()
        for name, values in context.added:
            self.added_costs[name] += float(values @ dloss)
        return cost + self.added_costs.total(), dy

    def backward(self, dy: np.ndarray) -> Any:
        """Sets the wanted gradients, and returns that for the input."""
        for parameter in self.root.parameters:
            parameter.current_grad = None
        return self.backward_of_layers(dy, self.context.input_grad)


class PassPool(list[Pass]):
    """A model's idle passes. A thread takes one out, so threads do not share memory."""

    def __init__(self, root: BuiltLayer | None) -> None:
        self.root = root
        self.pending: tuple[Pass, np.ndarray] | None = None  # An fprop that awaits its bprop.
        self.handwritten = any(built.handwritten for built in root.walk()) if root else False
        # A layer that keeps things on `self` can serve one thread at a time.
        self.lock = fork_safe_lock() if self.handwritten else nullcontext()

    def take(self) -> Pass:
        try:
            return self.pop()
        except IndexError:
            assert self.root
            return Pass(self.root)

    def forward(self, x: np.ndarray, wanted: Sequence[Parameter]) -> tuple[Pass, np.ndarray]:
        """Leaves a pass pending. The model's `bprop` may follow, or that of each layer in turn."""

        def remember(built: BuiltLayer, x: Any, call: Callable[[], Forward]) -> Forward:
            y, backward = call()
            built.direct_calls = InnerCalls(run.context)
            built.direct_calls.pending[built] = [backward]
            return y, backward

        run = self.take()
        run.context.hook = remember
        self.pending = run, run.forward(x, True, wanted)
        run.context.hook = None
        return self.pending

    def drop_pending(self) -> None:
        if pending := self.pending:
            for built in pending[0].root.walk():
                if built.direct_calls and built.direct_calls.context is pending[0].context:
                    built.direct_calls = None
            self.pending = None
            self.append(pending[0])

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return PassPool, (self.root,)
