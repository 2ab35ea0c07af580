"""Calls of layers. A call returns its outputs and a function for its backward pass.

That function holds all that the call must remember, so a layer may be called any number of times.
"""

import copy
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import numpy as np

from nnframe.backends.cpu import Device
from nnframe.backends.memory import Shape, Workspace
from nnframe.errors import NNFrameError
from nnframe.layers.built import BuiltLayer
from nnframe.parameter import Parameter, SparseRows

# It takes d cost / d y, and whether d cost / d x is needed. It returns the latter, or None.
Backward = Callable[[np.ndarray, bool], np.ndarray | None]
Forward = tuple[np.ndarray, Backward]
# It stands around each call. It takes the layer, its input, and a function that makes the call.
Hook = Callable[[BuiltLayer, np.ndarray, Callable[[], Forward]], Forward]


class Context(Workspace):
    """What the calls of one forward and backward pass share.

    Attributes:
        wanted: The parameters whose gradients the backward pass must find.
        differentiates: Whether a backward pass may follow.
        draws: The functions that drew this pass's random numbers, for a tape to call again.
        last_calls: The latest call of each layer that keeps things on `self`.
    """

    def __init__(self, device: Device, hook: Hook | None = None) -> None:
        super().__init__(device.ops, device.work_dtype)
        self.hook = hook
        self.wanted: Collection[Parameter] = ()
        self.differentiates = True
        self.draws: list[Callable[[], None]] = []
        self.last_calls: dict[BuiltLayer, HandwrittenCall] = {}

    def begin(self, differentiates: bool) -> None:
        self.used, self.differentiates, self.draws, self.last_calls = 0, differentiates, [], {}

    def call(self, built: BuiltLayer, x: np.ndarray, train: bool) -> Forward:
        """Every layer is called through here."""
        if self.hook:
            return self.hook(built, x, lambda: self.run(built, x, train, built.handwritten))
        return self.run(built, x, train, built.handwritten)

    def run(self, built: BuiltLayer, x: np.ndarray, train: bool, handwritten: bool) -> Forward:
        if handwritten:
            y, backward = HandwrittenCall(built, self).forward(x, train)
        else:
            y, backward = built.layer.forward(x, train, self)
        if built.rounds and y.dtype.kind == "f":
            self.ops.round_to_half(self.floats(y), y := self.empty(y.shape))
        if not (self.differentiates and built.params):
            return y, backward

        def add_to_earlier_calls(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            if not (repeated := [p for p in built.params.values() if p.grad is not None]):
                return backward(dy, input_grad)
            return self._backward_and_add(repeated, backward, dy, input_grad)

        return y, add_to_earlier_calls

    def gradient(self, parameter: Parameter | None) -> np.ndarray | None:
        """The array that an op should write the gradient to, or None if it is not wanted."""
        if parameter is None or parameter not in self.wanted:
            return None
        parameter.current_grad = parameter.grad_buffer
        return parameter.grad_buffer

    def draw(self, function: Callable[[], None]) -> None:
        """Calls a function that fills an array with random numbers."""
        self.draws.append(function)
        function()

    def _backward_and_add(
        self, parameters: list[Parameter], backward: Backward, *args: Any
    ) -> np.ndarray | None:
        """Runs a backward pass that would overwrite these parameters' gradients, and adds them."""
        earlier = {p: p.grad for p in parameters}

        def set_aside(dense: list[Parameter]) -> None:
            for p in parameters:
                earlier[p] = (p.grad_buffer if p in dense else p.grad).copy()
                p.current_grad = None

        def add(dense: list[Parameter]) -> None:
            for p in parameters:
                p.grad = _sum(earlier[p], p.grad_buffer if p in dense else p.grad)

        # A tape repeats these calls, but not the assignments that mark a gradient as dense.
        self.ops.call(set_aside, [p for p in parameters if p.grad is p.grad_buffer])
        dx = backward(*args)
        self.ops.call(add, [p for p in parameters if p.grad is p.grad_buffer])
        return dx


def _sum(a: np.ndarray | SparseRows, b: np.ndarray | SparseRows | None) -> Any:
    if b is None:
        return a
    if isinstance(a, SparseRows) == isinstance(b, SparseRows):
        return a + b
    sparse, dense = (a, b) if isinstance(a, SparseRows) else (b, a)
    return sparse.to_dense(len(dense)) + dense  # type: ignore[union-attr, arg-type]


RUNNING: "ContextVar[HandwrittenCall | None]" = ContextVar("running", default=None)


class HandwrittenCall:
    """One call of a layer that defines `fprop` and `bprop`, and keeps what it needs on `self`.

    `forward` holds it to its contract: read-only arrays go in, and checked copies come out.
    """

    def __init__(self, built: BuiltLayer, context: Context) -> None:
        self.built, self.context, self.layer = built, context, built.layer
        self.inner = InnerCalls(context, built)
        self.attributes: dict[str, Any] | None = None  # Its own, once a later call replaces them.

    def fprop(self, x: np.ndarray, train: bool) -> Any:
        earlier = self.context.last_calls.get(self.built)
        if earlier and self.context.differentiates:
            earlier.attributes = _kept_by_calls(self.built)
        self.context.last_calls[self.built] = self
        return self._run(self.layer.fprop, x, train)

    def bprop(self, dy: np.ndarray, input_grad: bool) -> Any:
        attributes = vars(self.layer)
        counters = {name: n for name, n in attributes.items() if type(n) in (int, float)}
        attributes.update(self.attributes or {}, needs_input_grad=input_grad)
        try:
            return self._run(self.layer.bprop, dy)
        finally:
            attributes.update(counters if self.attributes else {})

    def forward(self, x: np.ndarray, train: bool) -> Forward:
        built, context = self.built, self.context
        y = self.fprop(read_only(in_precision(x, built)), train)
        y = shaped(y, (len(x), *built.output_shape), f"{built.label}: fprop")

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            if (dx := self.bprop(read_only(dy), input_grad)) is None:
                return None
            dx = shaped(dx, (len(dy), *built.input_shape), f"{built.label}: bprop")
            return context.copy(dx) if input_grad else None

        return (np.array(y, order="C") if y.dtype.kind in "iu" else context.copy(y)), backward

    def _run(self, method: Callable[..., Any], *args: Any) -> Any:
        token = RUNNING.set(self)
        try:
            return method(*args)
        finally:
            RUNNING.reset(token)


class InnerCalls:
    """The `fprop` and `bprop` that a user's code calls, on a child or through `super()`.

    A `bprop` belongs to the latest `fprop` that has had none. Those of several calls add up their
    gradients, unless a new `fprop` comes between: then the caller is summing them itself.
    """

    def __init__(self, context: Context, caller: BuiltLayer | None = None) -> None:
        self.context, self.caller = context, caller
        self.pending: dict[BuiltLayer, list[Backward]] = {}
        self.latest: dict[BuiltLayer, Backward] = {}  # The last one to have run.
        self.unwinding: set[BuiltLayer] = set()

    def fprop(self, built: BuiltLayer, x: Any, train: bool) -> np.ndarray:
        x = np.asarray(x)
        x = np.array(x, x.dtype if x.dtype.kind in "biu" else self.context.dtype, order="C")
        if built is self.caller:
            y, backward = self.context.run(built, x, train, handwritten=False)
        else:
            y, backward = self.context.call(built, x, train)
        self.pending.setdefault(built, []).append(backward)
        self.unwinding.discard(built)
        return np.array(in_precision(y, built))

    def bprop(self, built: BuiltLayer, dy: Any) -> np.ndarray | None:
        pending = self.pending.get(built)
        if not pending and built not in self.latest:
            raise NNFrameError(f"{built.label}: bprop must follow its fprop. Call that first.")
        again = built in self.latest and not (pending and built in self.unwinding)
        if again or self.caller is None:
            for parameter in built.parameters:
                parameter.current_grad = None
        backward = self.latest[built] = pending.pop() if pending else self.latest[built]
        self.unwinding.add(built)
        needed = built is not self.caller or built.layer.needs_input_grad
        dx = backward(np.ascontiguousarray(dy, self.context.dtype), needed)
        return None if dx is None else dx.copy()


def _kept_by_calls(built: BuiltLayer) -> dict[str, Any]:
    """Copies of a layer's attributes, but for its settings, weights, children and generators."""
    parts = [built, *built.parameters, *built.states.values(), *(b.layer for b in built.walk())]
    shared, kept = {id(part): part for part in parts}, {}
    for name, value in vars(built.layer).items():
        if name not in built.layer.__dataclass_fields__ and not hasattr(value, "random"):
            with suppress(TypeError, copy.Error):
                value = copy.deepcopy(value, shared)
            kept[name] = value
    return kept


def in_precision(x: np.ndarray, built: BuiltLayer) -> np.ndarray:
    """A user's code sees float16 where the ops hold it in float32."""
    return x.astype(np.float16) if built.rounds and x.dtype.kind == "f" else x


def read_only(array: np.ndarray) -> np.ndarray:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def shaped(result: Any, shape: Shape, who: str) -> np.ndarray:
    """What a user's method returned, if it has the shape that it must."""
    if result is None or np.shape(result) != shape:
        got = "nothing" if result is None else f"shape {np.shape(result)}"
        raise NNFrameError(f"{who} must return an array of shape {shape}, but returned {got}.")
    return np.asarray(result)
