"""Calls of a layer that has no `bprop`. Its gradient is derived by tracing its `fprop`."""

from typing import Any

import numpy as np

from nnframe.autodiff import Trace, TraceError, alias, value_of
from nnframe.autodiff.tape import refuse
from nnframe.backends.memory import Shape, aligned_zeros
from nnframe.component.user_classes import explain
from nnframe.errors import NNFrameError, brief, ignore_warnings
from nnframe.layers.built import BuiltLayer, is_several
from nnframe.layers.calls import (
    AddedCost,
    Context,
    HandwrittenCall,
    InnerCalls,
    add_gradients,
    each,
    parts,
)
from nnframe.layers.snapshot import snapshot
from nnframe.parameter import Parameter

PROBED_ROWS = 3


class DerivedCall(HandwrittenCall):
    """Runs `fprop` under a trace if a gradient is wanted, and as plain NumPy otherwise."""

    derives = True

    def __init__(self, built: BuiltLayer, context: Context) -> None:
        self.built, self.context, self.layer = built, context, built.layer
        self.inner: TracedInnerCalls = TracedInnerCalls(context, built)
        self.mask = context.mask
        self.watched: dict[Parameter, Any] = {}
        self.costs: list[Any] = []  # The traced values that it gave to `add_cost`.

    def fprop(self, x: Any, train: bool) -> Any:
        built, context = self.built, self.context
        self.refusal = built.refusal
        self.derived_in = context.this_pass if context.differentiates and not self.refusal else None
        try:
            if self.derived_in:
                self.input_grad = built.needs_input_grad(context.wanted, context.input_grad)
                if self.input_grad or any(p in context.wanted for p in built.parameters):
                    if built.traced_once:
                        return self._run(self._traced, x, train)
                    return self._traced_for_the_first_time(x, train)
            return self._run(self._untraced, x, train)
        except TraceError as error:
            raise error.within(built.label) from None

    def bprop(self, dy: np.ndarray, input_grad: bool) -> Any:
        built, context, trace = self.built, self.context, self.inner.trace
        if self.refusal:
            built.refusal = None  # The user may change the layer, and try again.
            raise self.refusal
        if trace is None and (input_grad or any(p in context.wanted for p in built.parameters)):
            raise NNFrameError(f"{built.label} was unfrozen after its fprop. Call that again.")
        if trace is None:
            return None
        seeds = [(values, np.broadcast_to(context.dloss, values.shape)) for values in self.costs]
        seeds += [(y, np.zeros(y.shape, y.dtype)) for y in self.inner.with_costs]
        try:
            trace.backward([(self.outputs, dy), *seeds])
        except TraceError as error:
            raise error.within(built.label) from None
        for parameter, traced in self.watched.items():
            parameter.grad = add_gradients(parameter.grad, trace.gradient(traced))
        return each(trace.gradient, self.inputs) if input_grad else None

    def add_cost(self, name: str, values: Any) -> None:
        rows = self.context.rows
        if not (isinstance(name, str) and name):
            raise NNFrameError(f"{self.built.label}: add_cost needs a name, got {brief(name)}.")
        if np.ndim(values) != 1 or rows not in (None, len(values)):
            raise NNFrameError(
                f"{self.built.label}: add_cost({name!r}) needs one value for each row, of shape "
                f"({rows},), got shape {np.shape(values)}. Sum over the other axes, or repeat one "
                "number with `+ np.zeros(len(x))`."
            )
        self.costs.append(values.copy() if hasattr(values, "copy") else np.array(values))
        self.context.added.append(AddedCost(name, np.array(value_of(values), float)))

    def read_value(self, parameter: Parameter) -> Any:
        if self.derived_in and parameter not in self.built.parameters:
            return self.context.foreign_value(parameter)
        if self.inner.trace is None or parameter not in self.context.wanted:
            return parameter.array
        if parameter not in self.watched:
            self.watched[parameter] = self.inner.trace.watch(parameter.array, is_parameter=True)
        return alias(self.watched[parameter])

    def _given(self, x: np.ndarray) -> np.ndarray:
        return x  # Small gradients would vanish in float16, so the formula computes in float32.

    def _untraced(self, x: Any, train: bool) -> Any:
        return alias(self._run_fprop(each(np.array, x), train))

    def _traced(self, x: Any, train: bool) -> Any:
        with Trace() as trace:
            self.inner.trace = trace
            self.inputs = each(trace.watch if self.input_grad else trace.constant, x)
            self.outputs = alias(self._run_fprop(each(alias, self.inputs), train))
            if isinstance(self.outputs, list):
                refuse("fprop returns a list", "Join its arrays with np.stack.")
        return value_of(self.outputs)

    def _traced_for_the_first_time(self, x: Any, train: bool) -> Any:
        """Code that cannot be traced is refused only if the backward pass comes to it."""
        restore, added = snapshot(self.built), len(self.context.added)
        try:
            outputs = self._run(self._traced, x, train)
        except Exception as error:
            restore()
            del self.context.added[added:]
            if isinstance(error, TraceError):
                error = error.within(self.built.label).with_traceback(None)
            self.built.refusal, self.inner.trace = error, None
            try:
                return self.fprop(x, train)
            except Exception:  # So the trace was not the cause.
                self.built.refusal = None
                raise
        self.built.traced_once = True
        return outputs


class TracedInnerCalls(InnerCalls):
    """A call of a child is one step of the trace, and the child finds its own gradient."""

    def __init__(self, context: Context, caller: BuiltLayer) -> None:
        super().__init__(context, caller)
        self.trace: Trace | None = None
        self.with_costs: list[Any] = []  # The outputs of the children that added a cost.

    def outputs(self, built: BuiltLayer, x: Any, train: bool) -> np.ndarray:
        several = is_several(built.input_shape)
        inputs, added = tuple(x) if several else (x,), len(self.context.added)
        shapes = tuple(np.shape(array)[1:] for array in inputs)
        shape = shapes if several else shapes[0]
        if shape != built.input_shape and not (self.caller and self.caller.any_length):
            raise NNFrameError(
                f"{built.label} was built for samples of shape {built.input_shape}, but is given "
                f"{shape}. Reshape them, or change the shape that self.child gets."
            )
        if self.trace is None:
            return np.array(self.call(built, x, train)[0])
        y, backward = self.call(built, each(value_of, inputs if several else x), train)

        def step(gradients: list[np.ndarray]) -> Any:
            dx = backward(np.ascontiguousarray(gradients[0], self.context.dtype), True)
            return [None] * len(inputs) if dx is None else parts(dx)

        # Only a float has a gradient, so a stand-in takes the backward pass to an added cost.
        stand_in = y if y.dtype.kind == "f" else np.zeros(y.shape, self.context.dtype)
        (traced,) = self.trace.custom([stand_in], inputs, step)
        if len(self.context.added) > added:
            self.with_costs.append(traced[...])
        return traced if stand_in is y else y.copy()


def try_fprop(built: BuiltLayer) -> Any:
    """The outputs for a few made-up rows: of numbers, or else of ids. It changes nothing."""
    context, errors = Context(built.context.device), []
    several = is_several(built.input_shape)
    shapes = built.input_shape if several else (built.input_shape,)
    # Each input in turn may be the one that holds ids, and then all of them.
    for ids in [(), *([i] for i in range(len(shapes))), range(len(shapes))]:
        x = [aligned_zeros((PROBED_ROWS, *shape), context.dtype) for shape in shapes]
        for i, array in enumerate(x):
            array[...] = np.random.default_rng(i).uniform(0.1, 0.9, array.shape)
        x = [array.astype(np.int64) if i in ids else array for i, array in enumerate(x)]
        restore, call = snapshot(built), DerivedCall(built, context)
        context.begin(differentiates=False)
        try:
            with np.errstate(all="ignore"), ignore_warnings():
                return call.fprop(tuple(x) if several else x[0], False)
        except Exception as error:
            errors.append(error)
        finally:
            restore()
    raise errors[0]


def probe_shape(built: BuiltLayer) -> Shape:
    """The shape of one output of `fprop`. If that cannot be tried, it is the input's."""
    try:
        y = try_fprop(built)
    except Exception as error:
        if is_several(built.input_shape):
            shapes = " and ".join(map(str, built.input_shape))
            raise NNFrameError(f"fails on samples of shapes {shapes}: {explain(error)}") from error
        built.context.assumed_shapes.append(
            f"{built.label} is taken to keep its input's shape, since on trial rows its fprop "
            f"raised {explain(error).rstrip('.')}."
        )
        return built.input_shape
    if y is None or isinstance(y, tuple) or np.shape(y)[:1] != (PROBED_ROWS,):
        got = f"shape {np.shape(y)}" if isinstance(y, np.ndarray | np.generic) else brief(y)
        raise NNFrameError(
            f"must return one array from fprop, with a row for each of the batch. For "
            f"{PROBED_ROWS} rows it returned {got}."
        )
    return np.shape(y)[1:]
