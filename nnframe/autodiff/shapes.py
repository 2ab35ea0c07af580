"""Rules for functions that move, copy, join or make elements, and compute nothing."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from nnframe.autodiff.tape import Scatter, Vjp, active, sum_to
from nnframe.autodiff.traced import (
    METHODS,
    Traced,
    add_rules,
    apply,
    is_differentiable,
    primitive,
    primitives,
    refuse_keyword,
    value_of,
    variable_of,
)
from nnframe.autodiff.variable import Variable


def reshaped(a: Any, order: str = "C") -> Vjp:
    if order not in ("C", "F"):
        refuse_keyword("reshape", "order")
    shape = a.shape
    return lambda g: g.reshape(shape, order=order)


def transposed(y: Any, a: Any, axes: Any = None) -> Vjp:
    back = None if axes is None else np.argsort(normalize_axis_tuple(axes, a.ndim))
    return lambda g: g.transpose(back)


def gathered(function: Callable[..., Any], a: Any, *args: Any, **kwargs: Any) -> Vjp:
    """The vjp of any function that copies elements or zeros: it is run on their positions."""
    shape, size = a.shape, a.size

    def vjp(g: Any) -> Any:
        positions = function(np.arange(1, size + 1).reshape(shape), *args, **kwargs)
        return np.bincount(np.ravel(positions), g.ravel(), size + 1)[1:].reshape(shape)

    return vjp


def padded(
    y: Any,
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = 0,
) -> Vjp:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return gathered(np.pad, array, pad_width, mode)
    if mode != "constant" or isinstance(pad_width, dict):
        refuse_keyword("pad", "mode" if mode != "constant" else "pad_width")
    before = np.broadcast_to(pad_width, (array.ndim, 2))[:, 0]
    inside = tuple(slice(start, start + n) for start, n in zip(before, array.shape, strict=True))
    return lambda g: g[inside]


def windows(y: Any, x: Any, window_shape: Any, axis: Any = None) -> Vjp:
    shape, ndim = x.shape, x.ndim

    def vjp(g: Any) -> Any:
        grad = np.zeros(shape, g.dtype)
        view = np.lib.stride_tricks.sliding_window_view(grad, window_shape, axis, writeable=True)
        for offset in np.ndindex(g.shape[ndim:]):  # The elements at one offset do not overlap.
            view[..., *offset] += g[..., *offset]
        return grad

    return vjp


def taken(y: Any, a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    if axis is None or mode != "raise" or not a.ndim:
        return gathered(np.take, a, indices, axis, mode=mode)
    before, indices = normalize_axis_index(axis, a.ndim), np.asarray(indices, np.intp)
    return Scatter((slice(None),) * before + (indices,) if before else indices)


def concatenate(arrays: Sequence[Any], axis: Any = 0, *, dtype: Any = None) -> Any:
    def derive(y: Any, *parts: Any) -> list:
        ends = accumulate((np.shape(part)[axis] for part in parts), initial=0)
        before = (slice(None),) * (axis % y.ndim)
        return [lambda g, span=span: g[*before, slice(*span)] for span in pairwise(ends)]

    if axis is None:
        return np.concatenate([np.ravel(array) for array in arrays], dtype=dtype)
    return apply(lambda *parts: np.concatenate(parts, axis, dtype=dtype), derive, *arrays)


def stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Any:
    def derive(y: Any, *parts: Any) -> list:
        before = (slice(None),) * (axis % y.ndim)
        return [lambda g, i=i: g[*before, i] for i in range(len(parts))]

    return apply(lambda *parts: np.stack(parts, axis, dtype=dtype), derive, *arrays)


def hstack(tup: Sequence[Any]) -> Any:
    arrays = [np.atleast_1d(array) for array in tup]
    return np.concatenate(arrays, 0 if arrays[0].ndim == 1 else 1)


def column_stack(tup: Sequence[Any]) -> Any:
    return np.concatenate([a if np.ndim(a) > 1 else np.reshape(a, (-1, 1)) for a in tup], 1)


def filled(function: Callable[..., Any]) -> Callable[..., Any]:
    """The result is a constant, but it is traced, so that traced values can be written to it."""

    def rule(a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Any:
        variable_of(a)
        array = function(value_of(a), dtype, order, shape=shape)
        return Traced(Variable(active.tape, array, None)) if is_differentiable(array) else array

    return rule


def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    array = np.empty_like(a, dtype, shape=shape)
    array[...] = fill_value
    return array


def fill(a: Any, value: Any) -> None:
    a[...] = value


def fill_diagonal(a: Any, val: Any) -> None:
    if np.ndim(a) != 2 or np.ndim(val) > 1:
        refuse_keyword("fill_diagonal", "shape")
    steps = np.arange(min(a.shape))
    a[steps, steps] = np.take(val, steps, mode="wrap")


def spread(args: tuple) -> Any:
    """Methods take a shape or axes either as one argument or as several."""
    return args[0] if len(args) == 1 else args or None


def diagonal_sum(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1)


DERIVED: dict[str, Callable[..., Any]] = {
    "reshape": lambda y, a, shape=None, order="C", *, newshape=None: reshaped(a, order),
    "ravel": lambda y, a, order="C": reshaped(a, order),
    "squeeze": lambda y, a, axis=None: reshaped(a),
    "expand_dims": lambda y, a, axis: reshaped(a),
    "atleast_1d": lambda y, a: reshaped(a),
    "atleast_2d": lambda y, a: reshaped(a),
    "transpose": transposed,
    "matrix_transpose": lambda y, x: lambda g: g.mT,
    "swapaxes": lambda y, a, axis1, axis2: lambda g: g.swapaxes(axis1, axis2),
    "moveaxis": lambda y, a, source, destination: lambda g: np.moveaxis(g, destination, source),
    "broadcast_to": lambda y, array, shape: partial(sum_to, shape=array.shape),
    "copy": lambda y, a, order="K": lambda g: g,
    "flip": lambda y, m, axis=None: lambda g: np.flip(g, axis),
    "fliplr": lambda y, m: np.fliplr,
    "flipud": lambda y, m: np.flipud,
    "rot90": lambda y, m, k=1, axes=(0, 1): lambda g: np.rot90(g, -k, axes),
    "roll": lambda y, a, shift, axis=None: lambda g: np.roll(g, np.negative(shift), axis),
    "tril": lambda y, m, k=0: lambda g: sum_to(np.tril(g, k), m.shape),
    "triu": lambda y, m, k=0: lambda g: sum_to(np.triu(g, k), m.shape),
    "pad": padded,
    "take": taken,
    "take_along_axis": lambda y, arr, indices, axis=-1: gathered(
        np.take_along_axis, arr, indices, axis
    ),
    "repeat": lambda y, a, repeats, axis=None: gathered(np.repeat, a, repeats, axis),
    "tile": lambda y, A, reps: gathered(np.tile, A, reps),
    "delete": lambda y, arr, obj, axis=None: gathered(np.delete, arr, obj, axis),
    "diag": lambda y, v, k=0: gathered(np.diag, v, k),
    "diagonal": lambda y, a, offset=0, axis1=0, axis2=1: gathered(
        np.diagonal, a, offset, axis1, axis2
    ),
    "lib.stride_tricks.sliding_window_view": windows,
}
astype = primitive(
    lambda a, dtype, copy=True: a.astype(dtype, copy=copy),
    lambda y, a, dtype, *, copy=True: lambda g: g,
)
add_rules(
    "Shapes",
    {
        **primitives(DERIVED),
        # NumPy's own code for these only takes slices.
        **{
            name: getattr(np, name).__wrapped__
            for name in ["split", "array_split", "hsplit", "vsplit"]
        },
        "astype": astype,
        "concatenate": concatenate,
        "stack": stack,
        "hstack": hstack,
        "vstack": lambda tup: np.concatenate([np.atleast_2d(array) for array in tup]),
        "column_stack": column_stack,
        "append": lambda arr, values, axis=None: concatenate([arr, values], axis),
        "trace": diagonal_sum,
        "zeros_like": filled(np.zeros_like),
        "ones_like": filled(np.ones_like),
        "empty_like": filled(np.zeros_like),  # Leftover NaNs would get into gradients as 0 * NaN.
        "full_like": full_like,
        "fill_diagonal": fill_diagonal,
    },
)
for name in ["ravel", "squeeze", "swapaxes", "take", "repeat", "diagonal", "trace"]:
    METHODS[name] = getattr(np, name)
METHODS.update(
    astype=astype,
    fill=fill,
    copy=lambda a, order="C": np.copy(a, order),
    flatten=lambda a, order="C": np.copy(np.ravel(a, order)),
    reshape=lambda a, *shape, order="C": np.reshape(a, spread(shape), order=order),
    transpose=lambda a, *axes: np.transpose(a, spread(axes)),
)
