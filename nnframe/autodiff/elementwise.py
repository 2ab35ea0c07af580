"""Rules for ufuncs and other functions of each element, and for those with no gradient."""

import inspect
import math
import operator
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from string import ascii_letters
from typing import Any

import numpy as np

from nnframe.autodiff.tape import Elementwise, Node, Shape, active, has_nan, refuse, sum_to
from nnframe.autodiff.traced import (
    INTO_PLAIN,
    METHODS,
    SELECTIONS,
    Traced,
    add_rules,
    apply,
    as_constant,
    is_differentiable,
    primitives,
    value_of,
    variable_of,
)
from nnframe.autodiff.variable import Variable

LN2, LN10, ROOT_PI = math.log(2), math.log(10), math.sqrt(math.pi)


def select(g: Any, mask: Any) -> Any:
    """Gives `np.where(mask, g, 0)`. A product is far faster, but keeps NaN and infinity."""
    grad = g * mask
    return np.where(mask, g, 0) if has_nan(grad) else grad


def larger(g: Any, a: Any, b: Any) -> Any:
    """The gradient of `a` in `maximum(a, b)`. A tie gives half to each."""
    grad, tied = select(g, a > b), np.equal(a, b)
    return np.where(tied, g / 2, grad) if tied.any() else grad


def sum_product(g: Any, other: Any, shape: Shape, out: Any) -> Any:
    """Gives `sum_to(g * other, shape)`, without storing the product if it is to be summed."""
    if g.shape == shape or getattr(other, "shape", ()) != g.shape or other.dtype != g.dtype:
        return sum_to(np.multiply(g, other, out), shape)
    if shape and shape == (*g.shape[:-1], 1):
        return np.vecdot(g, other)[..., None]
    return np.einsum(product_subscripts(shape, g.ndim), g, other).reshape(shape)


@lru_cache(1024)
def product_subscripts(shape: Shape, ndim: int) -> str:
    axes = ascii_letters[:ndim]
    left = (axes[axis] for axis, n in enumerate(shape, ndim - len(shape)) if n != 1)
    return f"{axes},{axes}->{''.join(left)}"


def divisor(g: Any, b: Any, y: Any, shape: Shape, out: Any) -> Any:
    grad = np.asarray(sum_product(g, y, shape, out))
    grad /= b
    return np.negative(grad, grad)


def exponential(g: Any, y: Any, shape: Shape, out: Any) -> Any:
    if y.max(initial=0) == np.inf:  # In 1 / (1 + exp(-x)), an overflow meets a gradient of 0.
        y = np.where(g == 0, 0, y)
    return np.multiply(g, y, out)


def power_base(g: Any, a: Any, b: Any) -> Any:
    if isinstance(b, int | float):
        return g * b * (a if b == 2 else a ** (b - 1 if b else 0))
    b = b.astype(g.dtype)
    return g * b * a ** np.where(b == 0, 0, b - 1)


def log_base(a: Any, dtype: Any) -> Any:
    return np.log(np.where(a == 0, 1, a).astype(dtype))


def ratio(a: Any, b: Any) -> Any:
    """Gives `a / b`, where `a` is 0 if `b` is. The result is then 0, a subgradient of a norm."""
    return a / np.where(b == 0, 1, b)


def special(name: str, *args: Any) -> Any:
    return getattr(sys.modules["scipy.special"], name)(*args)


# A formula for each operand of y = f(a, b), or None if y is constant between steps. The names of a
# formula's parameters say what is kept for it. Some end in `shape`, which is that of their own
# operand, and `out`, which is None, or `g` if that may be overwritten.
UFUNCS: dict[str, list[Any]] = {
    "add": [lambda g: g, lambda g: g],
    "subtract": [lambda g: g, lambda g, shape, out: -sum_to(g, shape)],
    "multiply": [
        lambda g, b, shape, out: sum_product(g, b, shape, out),
        lambda g, a, shape, out: sum_product(g, a, shape, out),
    ],
    "divide": [lambda g, b, shape, out: np.divide(g, b, out), divisor],
    "power": [power_base, lambda g, a, y: g * y * log_base(a, y.dtype)],
    "remainder": [lambda g: g, lambda g, a, b: -g * (a // b)],
    "fmod": [lambda g: g, lambda g, a, b, y: -g * np.rint((a - y) / b)],
    "maximum": [larger, lambda g, a, b: larger(g, b, a)],
    "minimum": [lambda g, a, b: larger(g, b, a), larger],
    "logaddexp": [lambda g, a, y: g * np.exp(a - y), lambda g, b, y: g * np.exp(b - y)],
    "hypot": [lambda g, a, y: g * ratio(a, y), lambda g, b, y: g * ratio(b, y)],
    "arctan2": [
        lambda g, a, b: g * ratio(b, np.hypot(a, b) ** 2),
        lambda g, a, b: -g * ratio(a, np.hypot(a, b) ** 2),
    ],
    "copysign": [lambda g, a, y: g * np.sign(a) * np.sign(y), None],
    "heaviside": [None, lambda g, a: g * (a == 0)],
    "floor_divide": [None, None],
    "positive": [lambda g: g],
    "negative": [lambda g: -g],
    "absolute": [lambda g, a: g * np.sign(a)],
    "fabs": [lambda g, a: g * np.sign(a)],
    "square": [lambda g, a: g * a * 2],
    "sqrt": [lambda g, y: g / y / 2],
    "cbrt": [lambda g, y: g / (3 * y * y)],
    "reciprocal": [lambda g, y: -g * y * y],
    "exp": [exponential],
    "exp2": [lambda g, y: g * y * LN2],
    "expm1": [lambda g, a: g * np.exp(a)],
    "log": [lambda g, a: g / a],
    "log2": [lambda g, a: g / a / LN2],
    "log10": [lambda g, a: g / a / LN10],
    "log1p": [lambda g, a: g / (1 + a)],
    "sin": [lambda g, a: g * np.cos(a)],
    "cos": [lambda g, a: -g * np.sin(a)],
    "tan": [lambda g, y: g * (1 + y * y)],
    "arcsin": [lambda g, a: g / np.sqrt(1 - a * a)],
    "arccos": [lambda g, a: -g / np.sqrt(1 - a * a)],
    "arctan": [lambda g, a: g / (1 + a * a)],
    "sinh": [lambda g, a: g * np.cosh(a)],
    "cosh": [lambda g, a: g * np.sinh(a)],
    "tanh": [lambda g, y: g * (1 - y * y)],
    "arcsinh": [lambda g, a: g / np.hypot(a, 1)],
    "arccosh": [lambda g, a: g / np.sqrt(a * a - 1)],
    "arctanh": [lambda g, a: g / (1 - a * a)],
    "deg2rad": [lambda g: np.deg2rad(g)],
    "rad2deg": [lambda g: np.rad2deg(g)],
    **dict.fromkeys(["sign", "floor", "ceil", "trunc", "rint"], [None]),
}
SPECIAL: dict[str, list[Any]] = {
    "expit": [lambda g, y: g * y * (1 - y)],
    "log_expit": [lambda g, a: g * special("expit", -a)],
    "logit": [lambda g, a: g / (a * (1 - a))],
    "erf": [lambda g, a: g * np.exp(-a * a) * (2 / ROOT_PI)],
    "erfc": [lambda g, a: g * np.exp(-a * a) * (-2 / ROOT_PI)],
    "ndtr": [lambda g, a: g * np.exp(-a * a / 2) / math.sqrt(2 * math.pi)],
    "log_ndtr": [lambda g, a, y: g * np.exp(-a * a / 2 - y) / math.sqrt(2 * math.pi)],
    "gammaln": [lambda g, a: g * special("psi", a)],
    "psi": [lambda g, a: g * special("polygamma", 1, a)],
    "xlogy": [lambda g, b: g * np.log(b), lambda g, a, b: g * a / np.where(a == 0, 1, b)],
}


def ufunc_rule(ufunc: Callable[..., Any], formulas: list[Any]) -> Callable[..., Any]:
    """Like `apply`, but it keeps, and so copies, only what the wanted gradients need."""
    plans = []
    for i, formula in enumerate(formulas):
        if formula:
            names = inspect.signature(formula).parameters
            needs = ["aby".index(name) for name in names if name in ("a", "b", "y")]
            plans.append((i, formula, needs, "out" in names))
    unary, selects = len(formulas) == 1, ufunc in SELECTIONS

    def rule(a: Any, b: Any = None, /) -> Any:
        first, second = variable_of(a), None
        a = first.value if first else as_operand(a)
        if unary:
            y = ufunc(a)
        else:
            second = variable_of(b)
            b = second.value if second else as_operand(b)
            y = ufunc(a, b)
        if type(y) is not np.ndarray or y.dtype.kind != "f":
            is_differentiable(y)
        tape = active.tape
        result = Variable(tape, y, None)
        variables, values = (first, second, result), (a, b, y)
        edges: list[tuple[Node, Elementwise]] = []
        for i, formula, needs, fused in plans:
            if (operand := variables[i]) is None or (node := operand.node) is None:
                continue
            kept = []
            for j in needs:
                if variable := variables[j]:
                    variable.base.kept = True
                kept.append(values[j] if variable else as_constant(values[j]))
            # Edges are taken from the end, and only the last one taken can work in place.
            edges.insert(node.shape != y.shape, (node, Elementwise(formula, kept, fused)))
        result.node = tape.record(y, edges, selects)
        return Traced(result)

    return rule


def as_operand(x: Any) -> Any:
    # A Python number as an array would raise float32 to float64.
    return x if isinstance(x, (int, float)) else np.asanyarray(x)


def derive_where(y: Any, condition: Any, a: Any, b: Any) -> list:
    mask, a_shape, b_shape = np.asarray(condition, bool), np.shape(a), np.shape(b)
    return [
        None,
        lambda g: sum_to(select(g, mask), a_shape),
        lambda g: sum_to(select(g, ~mask), b_shape),
    ]


def where(condition: Any, *branches: Any) -> Any:
    if not branches:
        return np.nonzero(condition)
    return apply(np.where, derive_where, condition, *branches)


def derive_clip(y: Any, x: Any, low: Any, high: Any) -> list:
    # Each element of the result is credited to the first of the three that equals it.
    return [
        lambda g: sum_to(select(g, y == x), np.shape(x)),
        lambda g: sum_to(select(g, (y != x) & (y == low)), np.shape(low)),
        lambda g: sum_to(select(g, (y != x) & (y != low)), np.shape(high)),
    ]


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    return apply(np.clip, derive_clip, a, low, high)


def outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    return ufunc(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b)


def add_at(target: Any, index: Any, values: Any) -> None:
    def added(array: np.ndarray, values: Any, index: Any) -> np.ndarray:
        array = array.copy(order="K")
        np.add.at(array, index, values)
        return array

    def derive(y: Any, array: Any, values: Any, index: Any) -> list:
        shape = np.shape(values)
        return [lambda g: g, lambda g: sum_to(g[index], shape)]

    if (variable := variable_of(target)) is None:
        refuse("np.add.at adds to a plain array, which would lose the gradient", INTO_PLAIN)
    variable.replace(apply(added, derive, target, values, index).__variable__)


def without_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    def read_only(x: Any) -> Any:
        # The array may have been passed as `out`, and a write here would not be recorded.
        return np.broadcast_to(value_of(x), x.shape) if isinstance(x, Traced) else x

    return lambda *args, **kwargs: function(
        *map(read_only, args), **{key: read_only(value) for key, value in kwargs.items()}
    )


WITHOUT_GRADIENT = """
    less less_equal equal not_equal greater_equal greater logical_and logical_or logical_xor
    logical_not isfinite isinf isnan isneginf isposinf signbit isclose allclose array_equal all any
    argmax argmin argsort argpartition argwhere nonzero flatnonzero count_nonzero searchsorted
    digitize shape ndim size result_type iscomplexobj isrealobj
""".split()  # noqa: SIM905

add_rules("Elementwise", {name: ufunc_rule(getattr(np, name), f) for name, f in UFUNCS.items()})
add_rules(
    "Elementwise",
    {
        "power": ufunc_rule(operator.pow, UFUNCS["power"]),  # The operator has fast paths.
        "where": where,
        "clip": clip,
        "add.at": add_at,
        **{
            f"{name}.outer": partial(outer, getattr(np, name))
            for name in ["add", "subtract", "multiply"]
        },
        **primitives(
            {
                "round": lambda y, a, decimals=0: [None],
                "around": lambda y, a, decimals=0: [None],
                "nan_to_num": lambda y, x, *, nan=0, posinf=None, neginf=None: (
                    lambda g: select(g, np.isfinite(x))
                ),
            }
        ),
    },
)
add_rules(
    "SciPy",
    {f"scipy.special.{name}": ufunc_rule(partial(special, name), f) for name, f in SPECIAL.items()},
)
add_rules("Plain results", {name: without_gradient(getattr(np, name)) for name in WITHOUT_GRADIENT})
for name in [
    "round",
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "argpartition",
    "nonzero",
]:
    METHODS[name] = getattr(np, name)
METHODS["clip"] = clip
