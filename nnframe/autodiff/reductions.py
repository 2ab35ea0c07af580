"""Rules for sums and their kin, running totals, and sorting."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nnframe.autodiff.elementwise import ratio, select
from nnframe.autodiff.tape import Shape, Vjp, sum_to
from nnframe.autodiff.traced import (
    METHODS,
    add_rules,
    apply,
    primitive,
    primitives,
    refuse_keyword,
)


@lru_cache(1024)
def reduced(shape: Shape, axis: Any) -> tuple[Shape, int]:
    """The shape of a reduction with `keepdims`, and how many elements go into each result."""
    axes = (
        range(len(shape)) if axis is None or not shape else normalize_axis_tuple(axis, len(shape))
    )
    kept = tuple(1 if i in axes else n for i, n in enumerate(shape))
    return kept, math.prod(shape[i] for i in axes)


def total(y: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Vjp:
    shape, (kept, _) = a.shape, reduced(a.shape, axis)
    return lambda g: np.broadcast_to(g.reshape(kept), shape)


def mean(y: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Vjp:
    spread, (_, count) = total(y, a, axis), reduced(a.shape, axis)
    return lambda g: spread(g / count)


def extreme(y: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Vjp:
    """Ties share the gradient evenly."""
    kept, _ = reduced(a.shape, axis)

    def vjp(g: Any) -> Any:
        g, chosen = g.reshape(kept), a == y.reshape(kept)
        if np.count_nonzero(chosen) != y.size or np.isnan(y).any():
            g = g / chosen.sum(axis, g.dtype, keepdims=True)
        return select(g, chosen)

    return vjp


def prod(y: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Vjp:
    def vjp(g: Any) -> Any:
        zero = a == 0
        factors = np.where(zero, 1, a)
        others = factors.prod(axis, keepdims=True) / factors
        no_other_zero = zero.sum(axis, keepdims=True) == zero
        return g.reshape(reduced(a.shape, axis)[0]) * others * no_other_zero

    return vjp


def var(
    y: Any, a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Vjp:
    kept, count = reduced(a.shape, axis)

    def vjp(g: Any) -> Any:
        grad = a - sum_to(a, kept) / count
        grad *= g.reshape(kept) * 2 / (count - ddof)
        return grad

    return vjp


def std(
    y: Any, a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Vjp:
    of_variance = var(y, a, axis, ddof=ddof)
    return lambda g: of_variance(ratio(g, 2 * y))


def log_sum_exp(y: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Vjp:
    kept, _ = reduced(a.shape, axis)
    return lambda g: g.reshape(kept) * np.exp(a - y.reshape(kept))


def euclidean(y: Any, x: Any, ord: Any, axis: Any, keepdims: bool) -> Vjp:
    kept, _ = reduced(x.shape, axis)
    return lambda g: x * ratio(g, y).reshape(kept)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    of_vectors = (x.ndim if axis is None else np.size(axis)) == 1
    if ord in (None, "fro") or (ord == 2 and of_vectors):
        return apply(np.linalg.norm, euclidean, x, ord, axis, keepdims)
    if not of_vectors or not (ord >= 1 or ord == -np.inf):
        refuse_keyword("linalg.norm", "ord")
    if np.isinf(ord):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    powers = np.sum(abs(x) ** float(ord), axis, keepdims=keepdims)
    return np.where(powers == 0, 0, powers ** (1 / float(ord)))[()]


def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    if np.shape(weights) != np.shape(a):
        if np.ndim(axis) or axis is None or np.shape(weights) != (np.shape(a)[axis],):
            refuse_keyword("average", "weights")
        weights = np.reshape(weights, (-1,) + (1,) * (np.ndim(a) - 1 - axis % np.ndim(a)))
    weighted = np.multiply(a, weights)
    weights = np.broadcast_to(weights, weighted.shape)
    return weighted.sum(axis, keepdims=keepdims) / weights.sum(
        axis, weighted.dtype, keepdims=keepdims
    )


def along_last(function: Callable[..., Any], a: Any, axis: Any, *others: Any) -> Any:
    """The gradient of `a` from a function that works along the last axis. None means flattened."""
    if axis is None:
        return function(*(np.ravel(array) for array in (a, *others))).reshape(a.shape)
    return np.moveaxis(function(*(np.moveaxis(x, axis, -1) for x in (a, *others))), -1, axis)


def cumsum(y: Any, a: Any, axis: Any = None, dtype: Any = None) -> Vjp:
    shape = a.shape
    return lambda g: np.flip(np.flip(g, axis).cumsum(axis), axis).reshape(shape)


def cumprod(y: Any, a: Any, axis: Any = None, dtype: Any = None) -> Vjp:
    def backward(a: Any, y: Any, g: Any) -> Any:
        grad = g.copy()  # A recurrence needs no division, so it allows zeros.
        for i in range(a.shape[-1] - 1, 0, -1):
            grad[..., i - 1] += grad[..., i] * a[..., i]
        grad[..., 1:] *= y[..., :-1]
        return grad

    return lambda g: along_last(backward, a, axis, y, g)


def unsort(a: Any, g: Any) -> Any:
    grad = np.empty(a.shape, g.dtype)
    np.put_along_axis(grad, a.argsort(kind="stable"), g, -1)
    return grad


def sort(y: Any, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Vjp:
    return lambda g: along_last(unsort, a, axis, g)


def median(y: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Vjp:
    if np.ndim(axis):
        refuse_keyword("median", "axis")
    kept, count = reduced(a.shape, axis)
    weights = np.bincount([(count - 1) // 2, count // 2], minlength=count) / 2
    return lambda g: along_last(lambda a, g: unsort(a, g * weights), a, axis, g.reshape(kept))


def sort_in_place(a: Any, axis: int = -1, kind: Any = None) -> None:
    a[...] = np.sort(a, axis, kind)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n and (prepend is not None or append is not None):
        edge, _ = reduced(np.shape(a), axis)
        parts = [part for part in (prepend, a, append) if part is not None]
        a = np.concatenate([p if np.ndim(p) else np.broadcast_to(p, edge) for p in parts], axis)
    if n < 0:
        refuse_keyword("diff", "n")
    for _ in range(n):
        a = np.swapaxes(a, axis, 0)
        a = np.swapaxes(a[1:] - a[:-1], axis, 0)
    return a


def on_first_axis(function: Callable[..., Any], a: Any, axis: Any = 0, **options: Any) -> Any:
    """A ufunc's `reduce` and `accumulate` differ from the functions only in their default axis."""
    return function(a, axis, **options)


def logaddexp_reduce(a: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    return primitive(np.logaddexp.reduce, log_sum_exp)(a, axis, keepdims=keepdims)


DERIVED: dict[str, Callable[..., Any]] = {
    "sum": total,
    "mean": mean,
    "max": extreme,
    "min": extreme,
    "prod": prod,
    "var": var,
    "std": std,
    "cumsum": cumsum,
    "cumprod": cumprod,
}
UFUNC_METHODS: dict[str, Callable[..., Any]] = {
    "add.reduce": np.sum,
    "multiply.reduce": np.prod,
    "maximum.reduce": np.max,
    "minimum.reduce": np.min,
    "add.accumulate": np.cumsum,
    "multiply.accumulate": np.cumprod,
}
add_rules(
    "Reductions",
    {
        **primitives(DERIVED | {"amax": extreme, "amin": extreme, "sort": sort, "median": median}),
        **{name: partial(on_first_axis, function) for name, function in UFUNC_METHODS.items()},
        "logaddexp.reduce": logaddexp_reduce,
        "average": average,
        "diff": diff,
        "linalg.norm": norm,
    },
)
METHODS.update(primitives(DERIVED), sort=sort_in_place)
