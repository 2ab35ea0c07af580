"""Rules for products and linear algebra."""

import math
from collections import Counter
from functools import partial
from string import ascii_letters
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nnframe.autodiff.tape import Vjp, refuse, sum_to
from nnframe.autodiff.traced import METHODS, add_rules, apply, primitive, primitives, value_of

# Below this many elements, planning an einsum for BLAS costs more than it saves.
PLANNED_SIZE = 2048


def rows(a: np.ndarray) -> np.ndarray:
    return a.reshape(math.prod(a.shape[:-1]), a.shape[-1])


def product(a: Any, b: Any) -> Any:
    """Gives `a @ b`. NumPy would multiply a stack by a matrix one item at a time."""
    if np.ndim(a) > 2 and np.ndim(b) == 2:
        return (rows(np.asanyarray(a)) @ b).reshape(*np.shape(a)[:-1], np.shape(b)[1])
    return np.matmul(a, b)


def derive_matmul(y: Any, a: Any, b: Any) -> list:
    a, b = np.asarray(a), np.asarray(b)
    a_shape, b_shape, shape = a.shape, b.shape, y.shape
    if b.ndim == 1:
        b, shape = b[:, None], (*shape, 1)
    if a.ndim == 1:
        a, shape = a[None], (*shape[:-1], 1, shape[-1])
    left, right = a.shape, b.shape

    def of_a(g: Any) -> Any:
        return sum_to(product(g.reshape(shape), b.mT), left).reshape(a_shape)

    def of_b(g: Any) -> Any:
        g = g.reshape(shape)
        return sum_to(rows(a).T @ rows(g) if len(right) == 2 else a.mT @ g, right).reshape(b_shape)

    return [of_a, of_b]


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    if not np.iterable(axes):
        axes = range(-axes, 0), range(axes)
    matrices, inner, outer = [], [], []
    for x, chosen in zip((a, b), axes, strict=True):
        shape, summed = np.shape(x), normalize_axis_tuple(chosen, np.ndim(x))
        free = [axis for axis in range(len(shape)) if axis not in summed]
        inner.append([shape[axis] for axis in summed])
        outer.append([shape[axis] for axis in free])
        moved = np.transpose(x, [*free, *summed])
        matrices.append(moved.reshape(math.prod(outer[-1]), math.prod(inner[-1])))
    if inner[0] != inner[1]:
        raise ValueError(f"The axes to be summed have different lengths: {inner[0]}, {inner[1]}.")
    return (matrices[0] @ matrices[1].T).reshape(outer[0] + outer[1])


def dot(a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.multiply(*(np.array(x) if np.isscalar(x) else x for x in (a, b)))
    return np.matmul(a, b) if np.ndim(b) <= 2 else tensordot(a, b, (-1, -2))


def inner(a: Any, b: Any) -> Any:
    return dot(a, np.swapaxes(b, -1, -2) if np.ndim(a) and np.ndim(b) > 1 else b)


def contract(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    if not optimize and len(operands) > 1:
        optimize = max(map(np.size, operands)) >= PLANNED_SIZE
    return np.einsum(subscripts, *operands, optimize=optimize)


def spell_out(subscripts: str, operands: tuple) -> tuple[list[str], str]:
    """The letters of each operand and of the output, with letters in place of an ellipsis."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        once = [letter for letter, count in Counter(inputs).items() if count == 1]
        output = "..." + "".join(sorted(filter(str.isalpha, once)))
    spare, terms, widest = "".join(c for c in ascii_letters if c not in subscripts), [], 0
    for term, operand in zip(inputs.split(","), operands, strict=True):
        width = np.ndim(operand) - len(term.replace("...", ""))
        terms.append(term.replace("...", spare[:width][::-1]))
        widest = max(widest, width)
    return terms, output.replace("...", spare[:widest][::-1])


def derive_einsum(y: Any, subscripts: str, *operands: Any, optimize: Any = False) -> list:
    if not isinstance(subscripts, str):
        refuse("np.einsum cannot be traced with lists of axes", "Give the subscripts as a string.")
    terms, output = spell_out(subscripts, operands)

    def vjp(term: str, shape: Any, other_terms: list[str], others: tuple, g: Any) -> Any:
        lengths, inputs = dict(zip(term, shape, strict=True)), ",".join([output, *other_terms])
        part = contract(f"{inputs}->{''.join(c for c in lengths if c in inputs)}", g, *others)
        part = np.expand_dims(part, [i for i, c in enumerate(lengths) if c not in inputs])
        if broadcast := [i for i, n in enumerate(lengths.values()) if n == 1 != part.shape[i]]:
            part = part.sum(tuple(broadcast), keepdims=True)
        if part.shape == shape:
            return part
        grad = np.zeros(shape, part.dtype)
        np.einsum(f"{term}->{''.join(lengths)}", grad)[...] = part  # A diagonal, if letters repeat.
        return grad

    return [None] + [
        partial(
            vjp, term, np.shape(x), terms[:i] + terms[i + 1 :], operands[:i] + operands[i + 1 :]
        )
        for i, (term, x) in enumerate(zip(terms, operands, strict=True))
    ]


def derive_solve(y: Any, a: Any, b: Any) -> list:
    a, shape = np.asarray(a), np.shape(b)
    x = y[..., None] if len(shape) == 1 else y

    def back(g: Any) -> Any:
        return np.linalg.solve(a.mT, g.reshape(x.shape))

    return [
        lambda g: sum_to(-back(g) @ x.mT, a.shape),
        lambda g: sum_to(back(g).reshape(g.shape), shape),
    ]


def derive_cholesky(y: Any, a: Any) -> Vjp:
    """NumPy reads only the lower triangle, so the gradient lies there (Murray, 2016)."""
    lower = np.tri(a.shape[-1], dtype=y.dtype) - np.eye(a.shape[-1], dtype=y.dtype) / 2

    def vjp(g: Any) -> Any:
        inverse = np.linalg.inv(y)
        full = inverse.mT @ (y.mT @ np.tril(g) * lower) @ inverse
        return (full + full.mT) * lower

    return vjp


def derive_log_det(y: Any, a: Any) -> Vjp:
    return lambda g: g[..., None, None] * np.linalg.inv(a).mT


def slogdet(a: Any) -> Any:
    result = np.linalg.slogdet(value_of(a))
    return type(result)(result.sign, apply(lambda a: result.logabsdet, derive_log_det, a))


add_rules(
    "Products and linear algebra",
    {
        "matmul": primitive(product, derive_matmul),
        "einsum": primitive(contract, derive_einsum),
        "tensordot": tensordot,
        "dot": dot,
        "inner": inner,
        "outer": lambda a, b: np.reshape(a, (-1, 1)) * np.ravel(b),
        "vdot": lambda a, b: np.ravel(a) @ np.ravel(b),
        "vecdot": lambda a, b: np.einsum("...i,...i->...", a, b),
        "linalg.slogdet": slogdet,
        **primitives(
            {
                "linalg.solve": derive_solve,
                "linalg.cholesky": derive_cholesky,
                "linalg.inv": lambda y, a: lambda g: -y.mT @ g @ y.mT,
                "linalg.det": lambda y, a: lambda g: derive_log_det(y, a)(g * y),
            }
        ),
    },
)
METHODS["dot"] = dot
