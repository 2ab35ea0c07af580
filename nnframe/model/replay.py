"""Replaying the ops of built-in layers without their Python, which would be half of a small step.

Those layers only call ops, on arrays that stay in place. So while they are given the same arrays,
one recording gives the same bits.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nnframe.layers.built import BuiltLayer
from nnframe.layers.calls import RUNNING, Context, Forward, parts
from nnframe.parameter import Parameter


class Replay:
    """Wraps a function that runs built-in layers, and may set these parameters' gradients."""

    def __init__(
        self, function: Callable[..., Any], context: Context, parameters: Sequence[Parameter]
    ) -> None:
        self.function, self.context, self.parameters = function, context, parameters
        self.args: tuple[Any, ...] = ()

    def __call__(self, *args: Any) -> Any:
        context = self.context
        if not context.replayable:
            return self.function(*args)
        same = len(args) == len(self.args) and all(map(operator.is_, args, self.args))
        if not (same and context.used == self.start):
            return self._record(*args)
        for parameter, grad in self.grads:
            parameter.current_grad = grad
        context.used, context.mask = self.end
        cost = self.tape.play()
        return self.result if cost is None else cost

    def _record(self, *args: Any) -> Any:
        def work() -> None:
            self.result = self.function(*args)

        context = self.context
        self.args, self.start = (), context.used
        self.tape = context.ops.record(work)
        self.args, self.end = args, (context.used, context.mask)
        self.grads = [(p, p.current_grad) for p in self.parameters]
        return self.result


class ReplayAround:
    """A hook for training a model with a user's layer: it replays the layers around that one."""

    def __init__(self, root: BuiltLayer, context: Context) -> None:
        self.context, self.replayed = context, set(_built_in_parts(root))
        self.recorded: dict[BuiltLayer, tuple[Any, Replay]] = {}

    def __call__(self, built: BuiltLayer, x: Any, call: Callable[[], Forward]) -> Forward:
        if built not in self.replayed or RUNNING.get():
            return call()
        settings = built.context.version, bool(self.context.added)
        if built not in self.recorded or self.recorded[built][0] != settings:
            self.recorded[built] = settings, Replay(self._forward, self.context, ())
        self.built, self.call = built, call
        return self.recorded[built][1](*parts(x), *parts(self.context.mask))

    def _forward(self, *inputs: Any) -> Forward:
        """Makes the present call. The inputs serve only to tell `Replay` when it has changed."""
        parameters = self.built.parameters
        y, backward = self.call()
        replay = Replay(backward, self.context, parameters)

        def replay_unless_adding(dy: np.ndarray, input_grad: bool) -> Any:
            adds = any(p.current_grad is not None for p in parameters)
            return backward(dy, input_grad) if adds else replay(dy, input_grad)

        return y, replay_unless_adding


def _built_in_parts(built: BuiltLayer) -> Iterator[BuiltLayer]:
    """The largest parts that have no user's code, and run once in a pass."""
    if not any(each.handwritten or each.source or each.is_shared for each in built.walk()):
        yield built
    elif not built.handwritten:
        for child in built.children.values():
            yield from _built_in_parts(child)
