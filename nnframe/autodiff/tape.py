"""The record of a forward pass, and the backward pass over it. All arrays here are plain."""

import inspect
import threading
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import numpy as np

from nnframe.autodiff.refusal import TraceError, refusal

Shape = tuple[int, ...]
# A vector-Jacobian product maps a result's gradient `g` to an operand's. It returns a new array or
# a view of `g`, and changes neither `g` nor what it has kept.
Vjp = Callable[[Any], Any]

# While code runs whose gradient is derived, this stands for the model's forward pass. One pass has
# a trace for each such call.
CURRENT_PASS: ContextVar[object] = ContextVar("pass", default=None)


def sum_to(g: Any, shape: Shape) -> Any:
    """Sums a gradient over the axes along which an operand of this shape was broadcast."""
    if g.shape == shape:
        return g
    if shape and shape == (*g.shape[:-1], 1):  # Along short rows, einsum is twice as fast.
        return np.einsum("...i->...", g)[..., None]
    return np.add.reduce(g, broadcast_axes(shape, g.shape)).reshape(shape)


@lru_cache(1024)
def broadcast_axes(shape: Shape, result: Shape) -> Shape:
    padded = (1,) * (len(result) - len(shape)) + shape[-len(result) :]
    return tuple(axis for axis in range(len(result)) if padded[axis] != result[axis])


def has_nan(array: Any) -> bool:
    return array.size > 0 and bool(np.isnan(array.min()))


def may_repeat(index: Any) -> bool:
    """Whether an index may name an element twice, as only an array of integers can."""
    parts = index if isinstance(index, tuple) else (index,)
    return any(
        not isinstance(part, (int, slice)) and np.ndim(part) and np.asarray(part).dtype != bool
        for part in parts
    )


@dataclass(slots=True)
class Scatter:
    """The vjp of indexing. It adds in place, so that it costs no more than the part indexed."""

    index: Any

    def add(self, total: np.ndarray, g: np.ndarray) -> None:
        index = self.index
        if not may_repeat(index):
            total[index] += g
        elif isinstance(index, np.ndarray) and total.flags.c_contiguous and total.size:
            # np.add.at is several times as fast on one axis as it is on rows.
            width = total[0].size
            flat = index.astype(np.intp).reshape(-1, 1) * width + np.arange(width)
            np.add.at(total.reshape(-1), flat.ravel(), g.ravel())
        else:
            np.add.at(total, index, g)


class Elementwise(NamedTuple):
    """The vjp of a ufunc, for one operand."""

    formula: Callable[..., Any]
    kept: list[Any]
    fused: bool  # Whether the formula also takes the operand's shape, and an array to write to.

    def gradient(self, g: np.ndarray, shape: Shape, spare: bool, masked: bool) -> Any:
        """A `spare` gradient may be overwritten. A `masked` one's zeros stay 0, even times NaN."""
        formula, kept, fused = self
        if fused:
            grad = formula(g, *kept, shape, g if spare and not masked else None)
        else:
            grad = formula(g, *kept)
        if masked and kept and has_nan(grad):
            grad = formula(g, *kept, g.shape, None) if fused else grad
            grad = np.where(g == 0, 0, grad)
        return grad if grad.shape == shape else sum_to(grad, shape)


class Node:
    """Gathers the gradient of one value, and hands it on to the values that it was made from."""

    __slots__ = ("dtype", "edges", "grad", "masked", "owned", "shape")

    def __init__(self, value: Any, edges: list[tuple["Node", Any]], masked: bool = False) -> None:
        self.shape, self.dtype, self.edges = value.shape, value.dtype, edges
        self.masked = masked  # Whether a selection, such as np.where, may put zeros in `grad`.
        self.grad: Any = None
        self.owned = False  # Whether nothing else refers to `grad`, so that it may be changed.

    def add(self, grad: Any, owned: bool) -> None:
        if grad.dtype != self.dtype or not isinstance(grad, np.ndarray):
            grad, owned = np.array(grad, self.dtype), True
        if self.grad is None:
            self.grad, self.owned = grad, owned
        elif self.owned:
            self.grad += grad
        else:
            total = np.add(grad, self.grad, out=grad if owned else None)
            self.grad, self.owned = np.asarray(total), True

    def own(self) -> np.ndarray:
        """The gradient so far, as an array that may be changed."""
        if self.grad is None:
            self.grad = np.zeros(self.shape, self.dtype)
        elif not self.owned:
            self.grad = np.array(self.grad)
        self.owned = True
        return self.grad

    def take(self) -> np.ndarray | None:
        """Hands over the gradient, if there is one."""
        grad = None if self.grad is None else self.own()
        self.grad = None
        return grad

    def backward(self) -> None:
        g, edges, self.grad, self.edges = self.grad, self.edges, None, []
        if g is None:
            return
        unshared, masked = self.owned, self.masked
        while edges:
            parent, vjp = edges.pop()
            if masked:
                parent.masked = True
            spare = unshared and not edges
            if type(vjp) is Elementwise:
                grad = vjp.gradient(g, parent.shape, spare, masked)
            elif type(vjp) is Scatter:
                vjp.add(parent.own(), g)
                parent.masked = True
                continue
            else:
                grad = vjp(g)
            if not spare and overlap(grad, g):
                parent.add(grad, False)
                unshared = False
            else:
                parent.add(grad, grad.flags.writeable)


def overlap(a: np.ndarray, b: np.ndarray) -> bool:
    return a is b or (a.base is not None and np.may_share_memory(a, b))


class Tape:
    """The steps of the backward pass, in the order of the forward pass."""

    def __init__(self) -> None:
        self.steps: list[Callable[[], None]] = []
        self.open, self.of_pass = False, CURRENT_PASS.get()
        self.refusals: list[TraceError] = []
        self.overwrites = False  # Whether `backward` will put old values back for a while.
        self._snapshots: dict[int, np.ndarray] = {}
        self._undone: list[tuple[np.ndarray, Any, np.ndarray]] = []

    def close(self) -> None:
        self.open = False
        self._snapshots.clear()

    def record(self, value: Any, edges: list[tuple[Node, Any]], masked: bool = False) -> Any:
        """The node of a new value, or None if it depends on nothing that wants a gradient."""
        if not edges:
            return None
        node = Node(value, edges, masked)
        self.steps.append(node.backward)
        return node

    def dead_end(self, value: Any, error: TraceError) -> Node:
        """The node of a value that may be used, as long as no gradient reaches it."""
        node = Node(value, [])

        def backward() -> None:
            if node.grad is not None:
                raise error

        self.steps.append(backward)
        return node

    def snapshot(self, constant: np.ndarray) -> np.ndarray:
        """A copy that the user cannot change. A constant that a loop reuses is copied once."""
        last = self._snapshots.get(id(constant))
        if last is None or last.dtype != constant.dtype or not np.array_equal(last, constant):
            last = self._snapshots[id(constant)] = constant.copy(order="K")
        return last

    def preserve(self, array: np.ndarray, index: Any) -> None:
        """Before a write: the earlier steps must see `array[index]` as it is now."""
        old, undone = np.array(array[index]), self._undone

        def undo() -> None:
            undone.append((array, index, np.array(array[index])))
            array[index] = old

        self.steps.append(undo)
        self.overwrites = True

    def backward(self) -> None:
        try:
            with np.errstate(divide="ignore", invalid="ignore"):
                while self.steps:
                    self.steps.pop()()
        finally:
            while self._undone:
                array, index, new = self._undone.pop()
                array[index] = new


class Active(threading.local):
    tape: Any = None


active = Active()


def refuse(
    problem: str, remedy: str = "Write it with the functions that have one.", tape: Any = None
) -> NoReturn:
    """Raises a TraceError. The trace raises it again when it ends, in case it was caught."""
    error = refusal(problem, remedy, traceback.walk_stack(inspect.currentframe()))
    for affected in filter(None, {active.tape, tape}):
        affected.refusals.append(error)
    raise error
