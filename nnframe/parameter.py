"""Parameters, their gradients, and the flat arrays that hold them."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnframe.backends.memory import ALIGNMENT, Shape, aligned_zeros
from nnframe.backends.numpy_ops import NumpyOps
from nnframe.component import internal
from nnframe.errors import NNFrameError, brief

__all__ = ["Parameter", "SparseRows"]

# While a layer whose gradient is derived runs, this function answers for `Parameter.value`.
READ_VALUE: "ContextVar[Callable[[Parameter], Any] | None]" = ContextVar("read", default=None)


class SparseRows:
    """A gradient that is zero but for some rows: `values[i]` belongs to row `indices[i]`.

    Indices may repeat; their values add up.
    """

    def __init__(self, indices: ArrayLike, values: ArrayLike) -> None:
        self.indices, self.values = np.asarray(indices), np.asarray(values)
        if self.indices.size and self.indices.dtype.kind not in "iu":
            raise NNFrameError(f"SparseRows needs integer indices, got {self.indices.dtype}.")
        if self.values.shape[: self.indices.ndim] != self.indices.shape:
            raise NNFrameError(
                f"SparseRows needs a row of values for each index, got indices of shape "
                f"{self.indices.shape} and values of shape {self.values.shape}."
            )
        self.values = self.values.reshape(
            self.indices.size, *self.values.shape[self.indices.ndim :]
        )
        self.indices = self.indices.ravel().astype(np.int64, copy=False)

    def __repr__(self) -> str:
        return f"SparseRows({self.indices!r}, {self.values!r})"

    def __add__(self, other: "SparseRows") -> "SparseRows":
        if not isinstance(other, SparseRows):
            return NotImplemented
        indices = np.concatenate([self.indices, other.indices])
        return SparseRows(indices, np.concatenate([self.values, other.values]))

    def copy(self) -> "SparseRows":
        return SparseRows(self.indices.copy(), self.values.copy())

    def summed(self) -> "SparseRows":
        """The same gradient with each index once, in order."""
        order = np.argsort(self.indices, kind="stable")
        indices, values = self.indices[order], self.values[order]
        first = np.diff(indices, prepend=-1) != 0
        sums = np.ascontiguousarray(values[first])
        add_rows(sums, first.cumsum()[~first] - 1, values[~first])
        return SparseRows(indices[first], sums)

    def to_dense(self, rows: int) -> np.ndarray:
        """The gradient of a parameter that has this many rows."""
        dense = np.zeros((rows, *self.values.shape[1:]), self.values.dtype)
        add_rows(dense, self.indices, self.values)
        return dense


def add_rows(table: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    """np.add.at for a C-ordered table. That is several times faster on one axis than on two."""
    width = math.prod(table.shape[1:])
    np.add.at(
        table.reshape(-1), (indices[:, None] * width + np.arange(width)).ravel(), values.ravel()
    )


class Store:
    """The values and the gradients of some parameters, each in one flat array.

    For float16 both are float32: `values` is the master copy that rules step, and `rounded` is what
    layers compute with. Otherwise those two are one array.
    """

    def __init__(self, size: int, dtype: DTypeLike, ops: NumpyOps) -> None:
        self.dtype, self.ops = np.dtype(dtype), ops
        self.values = aligned_zeros((size,), np.promote_types(dtype, np.float32))
        self.grads = self.zeros()
        self.rounded = self.zeros() if self.dtype == np.float16 else self.values

    def zeros(self) -> np.ndarray:
        return aligned_zeros(self.values.shape, self.values.dtype)

    def __getstate__(self) -> dict[str, Any]:
        # Gradients that were never written take no memory, but a copy of them would.
        return vars(self) | {"grads": self.grads if self.grads.any() else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state["grads"] is None:
            self.grads = self.zeros()


class Parameter:
    """An array that is learned. Assigning `value` or `grad` checks the shape and copies in.

    Args:
        value: The first value. Its dtype is kept if it is a float.
        name: What messages and slots call it.
        trainable: Whether rules move it.
        constraint: A function that maps the value to an allowed one, after each step.
        learning_rate_factor: Multiplies the rule's rate for this parameter.
    """

    def __init__(
        self,
        value: ArrayLike,
        name: str = "parameter",
        trainable: bool = True,
        constraint: Callable[[np.ndarray], np.ndarray] | None = None,
        learning_rate_factor: float = 1.0,
    ) -> None:
        if not 0 <= learning_rate_factor < math.inf:
            raise NNFrameError(
                f"{name}: learning_rate_factor must be in [0, inf), got {learning_rate_factor}."
            )
        value = np.asarray(value)
        self.name, self.trainable, self.constraint = name, trainable, constraint
        self.learning_rate_factor = learning_rate_factor
        self.shape: Shape = value.shape
        self.size = value.size
        self.current_grad: np.ndarray | SparseRows | None = None
        dtype = value.dtype if value.dtype.kind == "f" else float
        self.place(Store(padded(self.size), dtype, NumpyOps()), 0)
        # Zeros that are never written take no memory.
        if value.size and (any(value.strides) or value.flat[0] != 0):
            self.value = value

    def __repr__(self) -> str:
        return f"Parameter({self.name!r}, shape={self.shape}, dtype={self.store.dtype})"

    @property
    def value(self) -> np.ndarray:
        if read := READ_VALUE.get():
            return read(self)
        return self.array.astype(self.store.dtype, copy=False)

    @value.setter
    def value(self, value: ArrayLike) -> None:
        self.master[...] = self.checked(value, "value")
        self.round()

    @property
    def grad(self) -> Any:
        """An array, `SparseRows`, or None, in which case the parameter does not move."""
        return self.current_grad

    @grad.setter
    def grad(self, grad: ArrayLike | SparseRows | None) -> None:
        if grad is None:
            self.current_grad = None
        elif isinstance(grad, SparseRows):
            self.check_rows(grad)
            self.current_grad = SparseRows(
                grad.indices.copy(), grad.values.astype(self.grad_buffer.dtype)
            )
        else:
            self.grad_buffer[...] = self.checked(grad, "gradient")
            self.current_grad = self.grad_buffer

    @internal
    def checked(self, array: ArrayLike, what: str) -> np.ndarray:
        array = np.asarray(array)
        if array.shape != self.shape or array.dtype.kind not in "biuf":
            raise NNFrameError(
                f"{self.name}: the {what} must be numbers of shape {self.shape}, "
                f"got {array.dtype} of shape {array.shape}."
            )
        return array

    @internal
    def check_rows(self, grad: SparseRows) -> None:
        if not self.shape or grad.values.shape[1:] != self.shape[1:]:
            raise NNFrameError(
                f"{self.name}: a sparse gradient's rows must have shape {self.shape[1:]}, "
                f"got {grad.values.shape[1:]}."
            )
        outside = grad.indices[(grad.indices < 0) | (grad.indices >= self.shape[0])]
        if outside.size:
            raise NNFrameError(
                f"{self.name}: a sparse gradient's indices must be in [0, {self.shape[0]}), "
                f"got {outside[0]}."
            )

    @internal
    def round(self, rows: Any = ...) -> None:
        """Brings `array` up to date with `master`: all of it, or the rows of an index array."""
        if self.array is self.master:
            return
        if rows is ...:
            self.store.ops.round_to_half(self.master, self.array)
        else:
            self.store.ops.round_to_half(part := self.master[rows], part)
            self.array[rows] = part

    @internal
    def part_of(self, flat: np.ndarray) -> np.ndarray:
        """This parameter's part of an array laid out like its store."""
        return flat[self.offset : self.offset + self.size].reshape(self.shape)

    @internal
    def place(self, store: Store, start: int) -> None:
        """`master` is the array that rules step, and `array` the one that layers compute with."""
        self.store, self.offset = store, start
        self.master, self.grad_buffer = self.part_of(store.values), self.part_of(store.grads)
        self.array = self.master if store.rounded is store.values else self.part_of(store.rounded)

    def __getstate__(self) -> dict[str, Any]:
        # A copy of a view would no longer be part of the store, so views are made again.
        dense = self.current_grad is self.grad_buffer
        views = dict.fromkeys(["master", "grad_buffer", "array"])
        return vars(self) | views | {"current_grad": True if dense else self.current_grad}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.place(self.store, self.offset)
        if state["current_grad"] is True:
            self.current_grad = self.grad_buffer


def check_parameters(parameters: Iterable[object]) -> list[Parameter]:
    """The trainable ones, of a list in which each must be a Parameter and stand once."""
    seen: dict[Parameter, None] = {}
    for p in parameters:
        if not isinstance(p, Parameter):
            raise TypeError(
                f"Only a Parameter can be trained, got {brief(p)}. Use Parameter(value)."
            )
        if p in seen:
            raise NNFrameError(
                f"{p.name} is listed twice. List it once, with its gradients summed."
            )
        seen[p] = None
    return [p for p in seen if p.trainable]


def set_gradients(pairs: Iterable[tuple[Any, Parameter]]) -> list[Parameter]:
    """Gives the trainable parameters their gradients and returns them. Bad input sets nothing."""
    pairs = list(pairs)
    trainable = check_parameters(p for _, p in pairs)
    for grad, p in pairs:
        if isinstance(grad, SparseRows):
            p.check_rows(grad)
        elif grad is not None:
            p.checked(grad, "gradient")
    for i, (grad, p) in enumerate(pairs):  # Another parameter's gradient is about to be replaced.
        if isinstance(grad, np.ndarray) and np.may_share_memory(grad, p.store.grads):
            pairs[i] = grad.copy(), p
    for grad, p in pairs:
        if p.trainable:
            p.grad = grad
    return trainable


def padded(size: int) -> int:
    """The room that a parameter takes in a store, so that the next one is aligned too."""
    return size + -size % (ALIGNMENT // 4)


def pack(parameters: Sequence[Parameter], dtype: DTypeLike, ops: NumpyOps) -> None:
    """Moves the parameters into one store, in order."""
    store, start = Store(sum(padded(p.size) for p in parameters), dtype, ops), 0
    for parameter in parameters:
        value = parameter.master
        parameter.place(store, start)
        parameter.value, parameter.grad = value, None
        start += padded(parameter.size)


def contiguous_runs(
    parameters: Sequence[Parameter], alike: Callable[[Parameter, Parameter], bool]
) -> list[tuple[Parameter, slice]]:
    """Joins neighbours in a store that are `alike`. Returns each run's first one, and its range."""
    found: list[tuple[Parameter, slice]] = []
    for p in parameters:
        first, start = p, p.offset
        if found:
            last, span = found[-1]
            if last.store is p.store and span.stop == start and alike(last, p):
                first, start = found.pop()[0], span.start
        found.append((first, slice(start, p.offset + padded(p.size))))
    return found
