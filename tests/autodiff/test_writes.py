"""Code that writes, aliases and masks: values against NumPy, gradients by finite differences."""

import copy

import numpy as np
import pytest

from nnframe.autodiff import Trace

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def alias(x, w):
    a = x * 2
    b = a
    b += w[0]
    return a * b


@program
def view_changes_base(x, w):
    a = x * 2
    v = a[:, :2]
    v *= w[:3, 2:]
    return a


@program
def base_changes_views(x, w):
    a = x * 2
    v, t = a[1:][:, ::2], a.T
    a *= x
    t[0] = w[0, :3]
    return v * t.sum()


@program
def saved_value_is_overwritten(x, w):
    a = np.exp(x)
    b = a @ w
    a[0] = 0
    c = a * b
    a /= a.sum()
    a[1, 1:] **= 2
    return a + c


@program
def input_is_written(x, w):
    row, before = x[0], x * x
    x[:, 1] *= w[0, 0]
    x -= x.mean(0)
    return before * row + x


@program
def recurrence_in_one_buffer(x, w):
    h = np.zeros_like(x)
    for t in range(len(x)):
        h[t] = np.tanh(x[t] + h[t - 1] @ w)
        h[t] += h[t] ** 2
    return h


@program
def write_through_reshape_of_transposed(x, w):
    a = x.T * 2
    flat = a.T.reshape(-1)
    flat[::5] = w[0, :3]
    lost = a.reshape(-1)
    lost[0] = 7
    return a + lost.sum()


@program
def overlapping_write(x, w):
    a = np.sin(x)
    a[1:] = a[:-1]
    a[:, 1:] += a[:, :-1]
    a[...] = a[::-1]
    return a


@program
def repeated_indices(x, w):
    a = x * 1
    a[[0, 2, 0]] = w[:3]
    a[[1, 1]] += w[2:]
    np.add.at(a, [2, 2, 0], x * x)
    return a


@program
def masks_and_broadcasts(x, w):
    a = x * 1
    a[x > 0] = w[0, 0]
    a[x < -1] *= 3
    a[0] = w[None, :1]
    a[1, 1] = x.sum()
    return a


@program
def diagonal_writes(x, w):
    a, b = w @ w, w * 2
    np.fill_diagonal(a, x[0])
    np.einsum("ii->i", b)[:] *= x[1]
    b[0].fill(x[2, 2])
    b.sort(0)
    a @= b
    return a


@program
def scalars_are_immutable(x, w):
    total = first = x.sum()
    total += w[0, 0]
    corner = x[0, 0]
    corner *= 3
    return total * first + corner + x


@program
def zero_dimensional_view(x, w):
    a = x * 1
    corner = a[0, 0, ...]
    corner *= w[1, 1]
    return a


@program
def plain_accumulator(x, w):
    total = np.zeros(4)
    for row in x:
        total += np.tanh(total @ w + row)
    scale = np.ones((3, 4), np.float64)
    scale *= x
    return total * scale


@program
def constants_are_reused(x, w):
    mask, index, matrix, axes, total = np.empty(4), np.empty(2, int), np.empty((4, 4)), [1, 0], 0
    for i in range(3):
        mask[:], index[:], matrix[:] = np.arange(4) - i, i, i + np.eye(4)
        total = total + (x * mask)[index] @ matrix + np.where(mask, w, 0)[0]
        total = total + np.take_along_axis(w, index[:, None] + np.zeros(4, int), 0)
        total = total + np.transpose(w, axes)[0]
        axes.reverse()
    return total


@program
def out_keyword(x, w):
    a = np.empty_like(x)
    np.matmul(x, w, out=a)
    np.exp(a, out=a)
    np.multiply(a, x, a)
    np.add(1.0, np.ones(4), out=a[0])
    np.sum(x, out=None)
    return np.divide(a, x * (x > 0), out=np.zeros_like(a), where=x > 0)


@program
def split_gives_views(x, w):
    a = x @ w
    left, right = np.split(a, 2, axis=1)
    left *= right
    return a


@program
def copies_are_not_aliases(x, w):
    a = x * 1
    copies = [a.copy(), copy.copy(a), copy.deepcopy(a), +a, a.astype(float), a[[0, 1, 2]]]
    flat, same = a.flatten(), a.astype(float, copy=False)
    a *= w[0]
    return sum(copies) + flat.reshape(3, 4) + same


@program
def step_function_is_written(x, w):
    a = np.sign(x)
    a *= x
    return a + x.astype(int) + int(w[0, 0]) + float(np.floor(w[0, 1]))


@program
def branches(x, w):
    while (x * x).sum() > 1:
        x = x / 2
    return max(x[0, 0], x[1, 1]) * x if x[0, 0] else x


@program
def unselected_nan(x, w):
    a = np.log(x)
    a[x <= 0] = 0
    return (
        np.where(x > 0, np.sqrt(x) * w[0] / x, 0)
        + np.sqrt(x)[x > 0].sum()
        + np.sqrt(np.maximum(x, 0))
        + a
    )


@program
def saturated_sigmoid(x, w):
    with np.errstate(over="ignore"):
        return x / (1 + np.exp(-1e5 * x))


@program
def slice_bound_is_reused(x, w):
    start = np.array(1)
    tail = x[start:]
    start += 1
    return tail * tail


@program
def odd_constants(x, w):
    a = np.float64(2) * x + [1, 2, 3, 4] * x + (x > 0) * x + x ** np.arange(4, dtype=np.uint8)
    return np.concatenate([a @ np.eye(4).tolist(), [[1, 2, 3, 4]], x[:0]]) + np.where(x, 1, 0)[0]


@program
def cholesky_reads_the_lower_triangle(x, w):
    return np.linalg.cholesky(w + 9 * np.eye(4))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("function", PROGRAMS)
def test_program_matches_numpy_and_finite_differences(function, order, derive):
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=shape).copy(order) for shape in [(3, 4), (4, 4)]]
    watched = copy.deepcopy(inputs)
    value, dy, grads = derive(function, *watched)
    np.testing.assert_equal(watched, inputs)
    np.testing.assert_allclose(value, function(*copy.deepcopy(inputs)), 1e-13, strict=True)

    def cost(which, index, step):
        moved = copy.deepcopy(inputs)
        moved[which][index] += step
        return (function(*moved) * dy).sum()

    for which, grad in enumerate(grads):
        for index in np.ndindex(grad.shape):
            slope = (cost(which, index, 1e-6) - cost(which, index, -1e-6)) / 2e-6
            assert grad[index] == pytest.approx(slope, rel=1e-5, abs=1e-6)


def test_read_only_input_stays_read_only():
    array = np.ones(3)
    array.flags.writeable = False
    with Trace() as trace:
        x = trace.watch(array)
        with pytest.raises(ValueError, match="read-only"):
            x += 1
        with pytest.raises(ValueError, match="read-only"):
            x[1:][0] = 2


def test_in_place_operator_keeps_shape_and_dtype():
    with Trace() as trace:
        x = trace.watch(np.ones(3, np.float32)) * 2
        x += np.ones(3)
        assert x.dtype == np.float32
        with pytest.raises(ValueError, match="shape"):
            x += np.ones((1, 3))
        counts = np.zeros(3, int)
        with pytest.raises(TypeError, match="cast"):
            counts += x
