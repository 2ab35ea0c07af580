"""A trace as nnframe drives it, and `stop_gradient`."""

import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import count
from typing import Any

import numpy as np

from nnframe.autodiff.refusal import TraceError, refusal
from nnframe.autodiff.tape import Node, Tape, active, refuse
from nnframe.autodiff.traced import Traced, value_of, variable_of, wrap
from nnframe.autodiff.variable import Variable

Gradients = Sequence[np.ndarray | None]


class ThreadState(threading.local):
    traces: tuple["Trace", ...] = ()
    held: tuple[list, Iterator[int]] | None = None


context = ThreadState()


class Trace:
    """Records one forward pass, within `with`, for one backward pass. Traces may nest."""

    def __init__(self) -> None:
        self._tape = Tape()
        self._leaves: dict[Variable, Node] = {}
        self._outer: list[Tape | None] = []
        self._spent = False

    def __enter__(self) -> "Trace":
        self._outer.append(active.tape)
        self._tape.open, active.tape = True, self._tape
        context.traces = (*context.traces, self)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, stack: Any) -> None:
        self._tape.close()
        active.tape, context.traces = self._outer[-1], context.traces[:-1]
        if error is not None and not isinstance(error, Exception):
            return
        if self._tape.refusals and error is not self._tape.refusals[0]:
            raise self._tape.refusals[0]
        if isinstance(error, TypeError) and "Traced" in str(error):
            # Compiled code turns the array down without asking it, as `memoryview` does.
            frames = reversed(list(traceback.walk_tb(stack)))
            problem = f"a traced array cannot be used ({error})"
            raise refusal(problem, "Use NumPy's functions.", frames) from error

    def watch(self, array: Any, is_parameter: bool = False) -> Any:
        """Traces an array, which must not change before `backward`. It is never written to.

        Integers and booleans have no gradient, and come back as a plain copy.
        """
        array = np.asarray(array)
        if array.dtype.kind in "biu":
            return array.copy() if array.flags.writeable else array
        if array.dtype.kind != "f":
            raise TraceError(f"Only real numbers can be traced, got {array.dtype}.")
        x = wrap(array, Node(array, []))
        x.__variable__.is_parameter = is_parameter
        self._leaves[x.__variable__] = x.__variable__.node
        return x

    def constant(self, array: np.ndarray) -> Any:
        """Like `watch`, but no gradient is found for the array."""
        return wrap(array) if array.dtype.kind == "f" else array.copy()

    def custom(
        self, results: Sequence[Any], inputs: Sequence[Any], backward: Callable[[list], Gradients]
    ) -> list[Any]:
        """Traces results that other code computed from the values of `inputs`.

        `backward` maps the results' gradients, which it may change, to those of the inputs. Any
        may be None. What comes from that code is copied, so it is free to reuse its buffers.
        """
        parents = []
        for variable in map(variable_of, inputs):
            parents.append(variable.node if variable else None)
            if variable is not None:
                variable.base.kept = True
        arrays = [np.array(result) for result in results]
        nodes = [Node(array, []) for array in arrays]

        def step() -> None:
            grads = [node.take() for node in nodes]
            if all(grad is None for grad in grads):
                return
            for parent, grad in zip(parents, backward(grads), strict=True):
                if parent is not None and grad is not None:
                    parent.masked |= any(node.masked for node in nodes)
                    parent.add(np.array(checked(grad, parent)), owned=True)

        self._tape.steps.append(step)
        return [
            Traced(Variable(self._tape, array, node)) if array.dtype.kind == "f" else array
            for array, node in zip(arrays, nodes, strict=True)
        ]

    def backward(self, seeds: Iterable[tuple[Any, Any]]) -> None:
        """Takes pairs of an output and its gradient, and finds those of the watched arrays."""
        if self._tape.refusals:
            raise self._tape.refusals[0]
        if self._spent:
            raise TraceError("This trace has done its backward pass. Run the forward pass again.")
        self._spent = True
        for y, dy in seeds:
            if not isinstance(y, Traced) or dy is None:
                continue
            variable = y.__variable__.refresh()
            if variable.tape in self._outer or (
                variable.tape.open and variable.tape is not self._tape
            ):
                refuse("the output is traced for another layer", "Pass it as an input.")
            if variable.tape is self._tape and variable.node is not None:
                dy = checked(dy, variable.node)
                # The gradient may be the output's own memory, which the backward pass rewinds.
                variable.node.add(dy.copy() if self._tape.overwrites else dy, owned=False)
        self._tape.backward()

    def gradient(self, x: Any) -> np.ndarray | None:
        """The gradient of what `watch` returned, or None if nothing reached it."""
        leaf = self._leaves.get(x.__variable__) if isinstance(x, Traced) else None
        return None if leaf is None or leaf.grad is None else leaf.own()


def checked(grad: Any, node: Node) -> np.ndarray:
    if np.shape(grad) != node.shape:
        raise TraceError(f"A gradient must have shape {node.shape}, got {np.shape(grad)}.")
    return np.asarray(grad)


def out_of_reach(array: np.ndarray) -> Any:
    """Stands for a parameter that the current code may read, but can give no gradient."""
    with Trace() as trace:
        return trace.watch(array, is_parameter=True)


def current_trace() -> Trace | None:
    """The innermost trace that is open in this thread."""
    return context.traces[-1] if context.traces else None


def stop_gradient(x: Any) -> Any:
    """A plain copy of `x`, through which no gradient passes."""
    value = plain_copy(x)
    if context.held is None:
        return value
    store, calls = context.held
    call = next(calls)
    if call == len(store):
        store.append(value)
    return plain_copy(store[call])


def plain_copy(x: Any) -> Any:
    if type(x) in (tuple, list):
        return type(x)(map(plain_copy, x))
    if type(x) is dict:
        return {key: plain_copy(item) for key, item in x.items()}
    return copy(value_of(x))


@contextmanager
def held_constants(store: list) -> Iterator[None]:
    """Makes each call of `stop_gradient` return what it did when `store` was first used."""
    outer, context.held = context.held, (store, count())
    try:
        yield
    finally:
        context.held = outer
