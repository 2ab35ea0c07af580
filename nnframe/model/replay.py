"""Replaying the ops of built-in layers without their Python, which would be half of a small step.

Those layers only call ops, on arrays that stay in place. So while they are given the same arrays,
one recording gives the same bits.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nnframe.layers.built import BuiltLayer
from nnframe.layers.calls import RUNNING, Forward, parts
from nnframe.model.passes import Pass
from nnframe.parameter import Parameter


class Replay:
    """Wraps a function that runs built-in layers in a pass, and may set these gradients."""

    def __init__(
        self, function: Callable[..., Any], run: Pass, parameters: Sequence[Parameter] = ()
    ) -> None:
        self.function, self.run, self.parameters = function, run, parameters
        self.start: tuple[Any, ...] | None = None  # How things stood before the recording.

    def __call__(self, *args: Any) -> Any:
        context = self.run.context
        if not context.replayable:
            return self.function(*args)
        # A user's code may have taken more arrays, added a cost, or changed a layer's setting.
        start = context.used, bool(context.added), self.run.root.context.version, *map(id, args)
        if start != self.start:
            return self._record(start, args)
        for parameter, grad in self.grads:
            parameter.current_grad = grad
        context.used, context.mask = self.end
        cost = self.tape.play()
        return self.result if cost is None else cost

    def _record(self, start: tuple[Any, ...], args: tuple[Any, ...]) -> Any:
        def work() -> None:
            self.result = self.function(*args)

        context = self.run.context
        self.tape = context.ops.record(work)
        self.start, self.end = start, (context.used, context.mask)
        self.args = args  # While they are kept, no other arrays can have their ids.
        self.grads = [(p, p.current_grad) for p in self.parameters]
        return self.result


class ReplayAround:
    """A hook for training a model with a user's layer: it replays the layers around that one."""

    def __init__(self, run: Pass) -> None:
        self.run = run
        self.replays = {built: Replay(self._forward, run) for built in _built_in_parts(run.root)}

    def __call__(self, built: BuiltLayer, x: Any, call: Callable[[], Forward]) -> Forward:
        if built not in self.replays or RUNNING.get():
            return call()
        self.built, self.call = built, call
        return self.replays[built](*parts(x), *parts(self.run.context.mask))

    def _forward(self, *inputs: Any) -> Forward:
        """Makes the present call. The inputs serve only to tell `Replay` when it has changed."""
        parameters = self.built.parameters
        y, backward = self.call()
        replay = Replay(backward, self.run, parameters)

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
