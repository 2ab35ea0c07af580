"""Calls of layers. A call returns its outputs and a function for its backward pass.

That function holds all that the call must remember, so a layer may be called any number of times.
"""

import copy
import math
import random
from collections import Counter, deque
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from nnframe.autodiff import CURRENT_PASS, out_of_reach
from nnframe.backends.cpu import Device
from nnframe.backends.memory import Shape, Workspace
from nnframe.errors import NNFrameError
from nnframe.layers.built import BuiltLayer, is_several
from nnframe.layers.padding import KnownMasks, LostMask, carried, like
from nnframe.parameter import READ_VALUE, Parameter, SparseRows

# It takes d cost / d y, and whether d cost / d x is needed. It returns the latter, or None.
# Where a layer has several inputs, x and its gradient are tuples.
Backward = Callable[[np.ndarray, bool], Any]
Forward = tuple[np.ndarray, Backward]
# It stands around each call. It takes the layer, its input, and a function that makes the call.
Hook = Callable[[BuiltLayer, Any, Callable[[], Forward]], Forward]


class AddedCost(NamedTuple):
    name: str
    values: np.ndarray  # It has one for each row.


class Context(Workspace):
    """What the calls of one forward and backward pass share.

    Attributes:
        wanted: The parameters whose gradients the backward pass must find.
        input_grad: Whether it must find the gradient for the model's input too.
        added: What the layers have added to the cost with `add_cost`.
        dloss: Each row's weight in the cost, by the time of the backward pass.
        last_calls: The latest call of each layer that keeps things on `self`.
        fuse: If set, it may run several layers of a `Sequential` as one op. See fusion.py.
        output_shapes: In a graph, that of a sample of each output, which may follow the inputs'.
        output_masks: In a graph, the mask of each node's output.
        mask: Which steps are real: of a layer's input when it is called, and of its output when it
            returns. Several inputs have a tuple. A layer that leaves it alone passes it on.
        cache: While text is generated, a dict in which causal layers keep their keys and values.
            Each pass then continues the sequences of the one before.
        narrowed: While text is generated, the copies of weights that `narrow_product` reads.
        replayable: False once a pass has chosen its ops by the values in the batch.
    """

    def __init__(self, device: Device, hook: Hook | None = None) -> None:
        super().__init__(device.ops, device.work_dtype)
        self.hook = hook
        self.fuse: Callable[..., Any] | None = None
        self.wanted: Collection[Parameter] = ()
        self.input_grad = True
        self.dloss: Any = 1.0
        self.output_shapes: dict[str, Shape] = {}
        self.output_masks: dict[str, Any] = {}
        self.cache: dict[BuiltLayer, Any] | None = None
        self.narrowed: dict[tuple[Parameter, bool], np.ndarray | None] = {}
        self.replayable = True
        self.begin(differentiates=True)

    def begin(self, differentiates: bool, rows: int | None = None) -> None:
        self.used, self.differentiates, self.rows = 0, differentiates, rows
        self.this_pass = object()
        self.last_calls: dict[BuiltLayer, HandwrittenCall] = {}
        self.added: list[AddedCost] = []
        self.mask: Any = None

    def call(self, built: BuiltLayer, x: Any, train: bool) -> Forward:
        """Every layer is called through here."""
        if self.hook:
            return self.hook(built, x, lambda: self.run(built, x, train, built.call_type))
        return self.run(built, x, train, built.call_type)

    def run(self, built: BuiltLayer, x: Any, train: bool, call_type: Any) -> Forward:
        after_added_cost = bool(self.added)
        if isinstance(x, tuple) or x.shape[1:] != built.input_shape:
            built.check_length(x)
        if call_type:
            y, backward = call_type(built, self).forward(x, train)
        else:
            y, backward = built.forward(built.layer, x, train, self)
        if self.mask is not None:
            self.mask = carried(self.mask, y, built.label)
        if built.rounds and y.dtype.kind == "f":
            self.ops.round_to_half(self.floats(y), y := self.empty(y.shape))
        if not self.differentiates:
            return y, backward
        if after_added_cost:
            backward = self._never_stopping(backward, x)
        own = built.parameters if call_type else list(built.params.values())
        return y, self.accumulating(backward, own) if own else backward

    def real_steps(self, x: Any, masked: bool) -> Any:
        """The mask of a layer's input. If there is none, `masked` makes steps of zeros padding."""
        if isinstance(x, tuple):
            pairs = zip(x, self.mask or [None] * len(x), strict=True)
            return tuple(self._real_steps(array, mask, masked) for array, mask in pairs)
        return self._real_steps(x, self.mask, masked)

    def _real_steps(self, x: np.ndarray, mask: Any, masked: bool) -> np.ndarray | None:
        if isinstance(mask, LostMask) and not masked:
            raise mask.error()
        if masked and not isinstance(mask, np.ndarray):
            steps = self.floats(x).reshape(*x.shape[:2], math.prod(x.shape[2:]))
            self.ops.nonzero_steps(steps, mask := like(self, x))
        return mask

    def accumulating(self, backward: Backward, parameters: list[Parameter]) -> Backward:
        """Makes a backward pass add to the gradients that other calls gave these parameters."""

        def add_to_earlier_calls(dy: np.ndarray, input_grad: bool) -> Any:
            if not (repeated := [p for p in parameters if p.grad is not None]):
                return backward(dy, input_grad)
            return self._backward_and_add(repeated, backward, dy, input_grad)

        return add_to_earlier_calls

    def _never_stopping(self, backward: Backward, x: Any) -> Backward:
        """Gives zeros for a stopped gradient, so that the backward pass reaches an added cost."""

        def zeros_for_none(dy: np.ndarray, input_grad: bool) -> Any:
            dx = backward(dy, input_grad)
            if not input_grad:
                return dx
            pairs = zip(parts(x), parts(dx) if dx is not None else [None] * len(x), strict=False)
            grads = [np.zeros(a.shape, self.dtype) if g is None else g for a, g in pairs]
            return tuple(grads) if isinstance(x, tuple) else grads[0]

        return zeros_for_none

    def foreign_value(self, parameter: Parameter) -> Any:
        """A parameter's value, for derived code that does not own it."""
        return out_of_reach(parameter.array) if parameter in self.wanted else parameter.array

    def gradient(self, parameter: Parameter | None) -> np.ndarray | None:
        """The array that an op should write the gradient to, or None if it is not wanted."""
        if parameter is None or parameter not in self.wanted:
            return None
        parameter.current_grad = parameter.grad_buffer
        return parameter.grad_buffer

    def _backward_and_add(self, parameters: list[Parameter], backward: Backward, *args: Any) -> Any:
        """Runs a backward pass that would overwrite these parameters' gradients, and adds them."""
        earlier = {p: p.grad for p in parameters}

        def set_aside(dense: list[Parameter]) -> None:
            for p in parameters:
                earlier[p] = (p.grad_buffer if p in dense else p.grad).copy()
                p.current_grad = None

        def add(dense: list[Parameter]) -> None:
            for p in parameters:
                p.grad = add_gradients(earlier[p], p.grad_buffer if p in dense else p.grad)

        # A tape repeats these calls, but not the assignments that mark a gradient as dense.
        self.ops.call(set_aside, [p for p in parameters if p.grad is p.grad_buffer])
        dx = backward(*args)
        self.ops.call(add, [p for p in parameters if p.grad is p.grad_buffer])
        return dx


def parts(x: Any) -> tuple[Any, ...]:
    """The arrays of a layer's input, of which there may be one or several."""
    return x if isinstance(x, tuple) else (x,)


def each(function: Callable[[Any], Any], x: Any) -> Any:
    """Applies a function to a layer's one input, or to each of its several."""
    return tuple(map(function, x)) if isinstance(x, tuple) else function(x)


def add_gradients(a: Any, b: Any) -> Any:
    """Each is an array, `SparseRows` or None."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, SparseRows) == isinstance(b, SparseRows):
        return a + b
    sparse, dense = (a, b) if isinstance(a, SparseRows) else (b, a)
    return sparse.to_dense(len(dense)) + dense


GENERATORS = np.random.Generator, np.random.RandomState, random.Random
RUNNING: "ContextVar[HandwrittenCall | None]" = ContextVar("running", default=None)


class HandwrittenCall:
    """One call of a layer that defines `fprop` and `bprop`, and keeps what it needs on `self`.

    `forward` holds it to its contract: read-only arrays go in, and checked copies come out.
    """

    derives = False
    read_value: Callable[[Parameter], Any] | None = None
    derived_in: object = None  # This is the pass, if that derives this call's gradient.

    def __init__(self, built: BuiltLayer, context: Context) -> None:
        self.built, self.context, self.layer = built, context, built.layer
        self.inner, self.mask = InnerCalls(context, built), context.mask
        # When a later call is about to overwrite the layer's attributes, a copy is kept here.
        self.attributes: dict[str, Any] = {}

    def fprop(self, x: Any, train: bool) -> Any:
        earlier = self.context.last_calls.get(self.built)
        if earlier and self.context.differentiates:
            earlier.attributes = kept_by_calls(self.built)
        self.context.last_calls[self.built] = self
        return self._run_fprop(x, train)

    def bprop(self, dy: np.ndarray, input_grad: bool) -> Any:
        attributes, latest = vars(self.layer), dict(vars(self.layer))
        attributes.update(self.attributes, needs_input_grad=input_grad)
        lengths = {n: len(v) for n, v in self.attributes.items() if isinstance(v, list | deque)}
        try:
            dx = self._run(self.layer.bprop, dy)
            self.inner.finish()
            return dx
        finally:
            # The layer goes on from its latest call, but for what bprop has assigned or popped.
            for name, value in self.attributes.items():
                popped = name in lengths and len(value) != lengths[name]
                if attributes.get(name) is value and name in latest and not popped:
                    attributes[name] = latest[name]

    def add_cost(self, name: str, values: Any) -> None:
        raise NNFrameError(
            f"{self.built.label} calls add_cost, whose gradient its bprop cannot know. Delete the "
            "bprop, and it is derived."
        )

    def forward(self, x: Any, train: bool) -> Forward:
        built, context = self.built, self.context
        y = self.fprop(each(self._given, x), train)
        shape = built.output_shape
        if each(lambda a: a.shape[1:], x) != built.input_shape and np.ndim(y) == len(shape) + 1:
            shape = (*np.shape(y)[1:-1], *shape[-1:]) if shape[1:] else np.shape(y)[1:]
        y = shaped(y, (len(parts(x)[0]), *shape), f"{built.label}: fprop")

        def backward(dy: np.ndarray, input_grad: bool) -> Any:
            if (dx := self.bprop(read_only(dy), input_grad)) is None:
                return None
            dx = shaped_like(dx, x, f"{built.label}: bprop")
            return each(lambda g: g if g is None else context.copy(g), dx) if input_grad else None

        return (np.array(y, order="C") if y.dtype.kind in "iu" else context.copy(y)), backward

    def _given(self, x: np.ndarray) -> np.ndarray:
        return read_only(in_precision(x, self.built))

    def _run_fprop(self, x: Any, train: bool) -> Any:
        masks = self.inner.masks = KnownMasks()
        masks.note(x, self.mask)
        y = self._run(self.layer.fprop, x, train)
        self.context.mask = masks.of_output(y)
        return y

    def _run(self, method: Callable[..., Any], *args: Any) -> Any:
        return run_as(self, self.read_value, self.derived_in, method, *args)


def run_as(call: Any, read_value: Any, this_pass: object, method: Callable, *args: Any) -> Any:
    """Runs a user's method, and tells the layers, parameters and traced arrays whose code it is."""
    tokens = RUNNING.set(call), READ_VALUE.set(read_value), CURRENT_PASS.set(this_pass)
    try:
        return method(*args)
    finally:
        for token in tokens:
            token.var.reset(token)  # type: ignore[arg-type]


class InnerCalls:
    """The `fprop` and `bprop` that a user's code calls, on a child or through `super()`.

    Each `bprop` undoes the latest `fprop` that is still pending, and leaves that call's own
    gradients in the parameters. `finish` adds them up, unless the caller has done so itself.
    """

    def __init__(self, context: Context, caller: BuiltLayer | None = None) -> None:
        self.context, self.caller = context, caller
        self.pending: dict[BuiltLayer, list[Backward]] = {}
        self.latest: dict[BuiltLayer, Backward] = {}  # The last one to have run.
        self.unwinding: set[BuiltLayer] = set()  # These have had a bprop since their last fprop.
        self.uses: Counter[Parameter] = Counter()
        self.gradients: dict[Parameter, tuple[Any, Any]] = {}  # The last call's, and the sum.
        self.masks = KnownMasks()

    def fprop(self, built: BuiltLayer, x: Any, train: bool) -> np.ndarray:
        self.context.mask = self._mask_for(built, x)
        y = self.outputs(built, x, train)
        if self.caller:
            self.masks.note(y, self.context.mask)
        return y

    def outputs(self, built: BuiltLayer, x: Any, train: bool) -> np.ndarray:
        y, backward = self.call(built, x, train)
        self.pending.setdefault(built, []).append(backward)
        self.unwinding.discard(built)
        self.uses.update(built.parameters)
        return np.array(in_precision(y, built))

    def _mask_for(self, built: BuiltLayer, x: Any) -> Any:
        label = (self.caller or built).label
        if is_several(built.input_shape):
            return tuple(self.masks.of_input(array, label) for array in x)
        return self.masks.of_input(x, label)

    def call(self, built: BuiltLayer, x: Any, train: bool) -> Forward:
        def own_copy(array: Any) -> np.ndarray:
            array = np.asarray(array)
            dtype = array.dtype if array.dtype.kind in "biuV" else self.context.dtype
            return np.array(array, dtype, order="C")

        x = tuple(map(own_copy, x)) if is_several(built.input_shape) else own_copy(x)
        if built is self.caller:
            return self.context.run(built, x, train, call_type=None)
        return self.context.call(built, x, train)

    def bprop(self, built: BuiltLayer, dy: Any) -> Any:
        pending = self.pending.get(built)
        if not pending and built not in self.latest:
            raise NNFrameError(f"{built.label}: bprop must follow its fprop. Call that first.")
        # A second bprop for one fprop, or one after a new fprop, starts the sums afresh.
        afresh = built in self.latest and not (pending and built in self.unwinding)
        for p in built.parameters:
            p.current_grad = None
            if afresh:
                self.gradients.pop(p, None)
        backward = self.latest[built] = pending.pop() if pending else self.latest[built]
        self.unwinding.add(built)
        needed = built is not self.caller or built.layer.needs_input_grad
        dx = backward(np.ascontiguousarray(dy, self.context.dtype), needed)
        for p in built.parameters:
            if self.uses[p] > 1:
                own, earlier = copy.deepcopy(p.grad), self.gradients.get(p, (None, None))[1]
                self.gradients[p] = own, add_gradients(earlier, own)
        return each(copy.copy, dx)

    def finish(self) -> None:
        for p, (last, total) in self.gradients.items():
            if np.array_equal(_values(p.grad), _values(last)):
                p.grad = total


def _values(gradient: Any) -> Any:
    return gradient.values if isinstance(gradient, SparseRows) else gradient


def kept_by_calls(built: BuiltLayer) -> dict[str, Any]:
    """Copies of a layer's attributes, but for its settings, weights, children and generators."""
    owned = [built, *built.parameters, *built.states.values(), *(b.layer for b in built.walk())]
    shared, kept = {id(part): part for part in owned}, {}
    for name, value in vars(built.layer).items():
        if name not in built.layer.__dataclass_fields__ and not isinstance(value, GENERATORS):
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
    if result is None or isinstance(result, tuple) or np.shape(result) != shape:
        got = f"a tuple of {len(result)}" if isinstance(result, tuple) else "nothing"
        got = got if result is None or isinstance(result, tuple) else f"shape {np.shape(result)}"
        raise NNFrameError(f"{who} must return an array of shape {shape}, but returned {got}.")
    return np.asarray(result)


def shaped_like(dx: Any, x: Any, who: str) -> Any:
    """A gradient for the input `x`. Of several inputs, some may have None."""
    if not isinstance(x, tuple):
        return shaped(dx, x.shape, who)
    if not isinstance(dx, tuple | list) or len(dx) != len(x):
        raise NNFrameError(f"{who} must return a tuple of {len(x)} gradients, one for each input.")
    return tuple(g if g is None else shaped(g, a.shape, who) for g, a in zip(dx, x, strict=True))
