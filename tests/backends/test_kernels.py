"""Each native op is tested against the NumPy op, which computes in float64.

A case is a list of arguments. The arrays that an op fills start as NaN, inputs are read-only, and
every array is compared afterwards.
"""

import itertools

import numpy as np
import pytest

from nnframe.backends.numpy_ops import NumpyOps, recurrent
from nnframe.backends.numpy_ops.activations import BY_CODE, CODES
from nnframe.backends.numpy_ops.rows import LOSSES

SIZES = [0, 1, 3, 7, 8, 9, 15, 16, 17, 31, 65, 40_009]
EXTREMES = [0, 1e-20, 1e-4, 0.3, 5, 19, 21, 50, 87, 89, 200, 1e4, 1e20]
# Rows, inputs, outputs: nothing, one, primes, one off a tile or a block, and deep enough to be cut.
PRODUCTS = [
    *itertools.product([0, 1, 5], [0, 1, 7], [0, 1, 17]),
    *((rows, 19, nout) for rows in range(1, 8) for nout in (4, 9, 31, 33, 63)),
    (1, 67, 2053),
    (33, 257, 129),
    (128, 64, 128),
    (13, 1031, 65),
    (1031, 67, 70),
    (7, 70, 2053),
    (300, 521, 80),
]
# These have ragged slabs, panels and bands, and the last is deep enough to be cut.
SPARSE_PRODUCTS = [(64, 128, 128), (37, 251, 123), (509, 115, 247), (125, 1151, 126)]


def frozen(array):
    array.flags.writeable = False
    return array


def normal(*shape, scale=1.0):
    rng = np.random.default_rng(next(normal.seeds))
    return frozen(np.asarray(scale * rng.standard_normal(shape), np.float32))


def sparse(*shape, scale=1.0):
    """Nine tenths are zeros, which is enough for every instruction set to skip them."""
    return frozen(normal(*shape, scale=scale) * (integers(0, 10, *shape) == 0))


def integers(low, end, *shape, dtype=np.int64):
    return frozen(np.random.default_rng(next(normal.seeds)).integers(low, end, shape, dtype))


def out(*shape):
    return np.full(shape, np.nan, np.float32)


def dense_cases():
    for (rows, nin, nout), code in zip(PRODUCTS, itertools.cycle(CODES.values())):
        x, w = normal(rows, nin), normal(nin, nout, scale=max(nin, 1) ** -0.5)
        yield x, w, normal(nout), code, 0.7, out(rows, nout), out(rows, nout)
        yield x, w, None, code, 1.0, None, out(rows, nout)
    for (rows, nin, nout), code in zip(SPARSE_PRODUCTS, CODES.values(), strict=False):
        x, w = sparse(rows, nin), normal(nin, nout, scale=nin**-0.5)
        yield x, w, normal(nout), code, 0.7, out(rows, nout), out(rows, nout)
        yield x, w, None, code, 1.0, None, out(rows, nout)
    yield normal(2, 3, 4, 1, 5), normal(5, 6), normal(6), 0, 1.0, None, out(2, 3, 4, 1, 6)


def dense_grad_cases():
    for rows, nin, nout in PRODUCTS:
        dz = normal(rows, nout, scale=max(rows, nout, 1) ** -0.5)
        yield (
            normal(rows, nin),
            normal(nin, nout),
            dz,
            0.7,
            out(nin, nout),
            out(nout),
            out(rows, nin),
        )
    for rows, nin, nout in SPARSE_PRODUCTS:
        for draw_x, draw_dz in (sparse, normal), (normal, sparse):
            x, dz = draw_x(rows, nin), draw_dz(rows, nout, scale=max(rows, nout) ** -0.5)
            yield x, normal(nin, nout), dz, 0.7, out(nin, nout), out(nout), out(rows, nin)
    for grads in itertools.product([None, (5, 6)], [None, (6,)], [None, (2, 3, 5)]):
        yield normal(2, 3, 5), normal(5, 6), normal(2, 3, 6), 1.0, *(g and out(*g) for g in grads)


def narrow_cases():
    for rows, cols in (0, 3), (1, 1), (7, 64), (17, 33), (1089, 129):
        for transposed, exact in itertools.product([False, True], repeat=2):
            w = normal(rows, cols, scale=(cols if transposed else rows + 1) ** -0.5)
            w = frozen(rounded_to_bfloat16(w).astype(np.float32)) if exact else w
            depth, nout = w.T.shape if transposed else w.shape
            yield w, transposed, out(-(-nout // 64), depth, 32)


def narrow_dense_cases():
    for (w, transposed, pairs), code in zip(narrow_cases(), itertools.cycle(CODES.values())):
        NumpyOps().narrow(w, transposed, pairs)
        depth, nout = w.T.shape if transposed else w.shape
        bias = normal(nout) if code % 3 else None
        yield normal(1, depth), frozen(pairs), bias, code, 0.7, out(1, nout)


def activate_cases():
    extremes = frozen(np.float32([EXTREMES, np.negative(EXTREMES)]))
    for code in CODES.values():
        for z in extremes, *(normal(size, scale=4) for size in SIZES):
            yield z, code, out(*z.shape)


def activate_grad_cases():
    for z, code, dz in activate_cases():
        saved = z if BY_CODE[code].needs_input else frozen(BY_CODE[code].function(z))
        yield saved, normal(*z.shape), code, dz


def dropout_cases():
    for size, (rate, seed) in itertools.product(SIZES, [(0, 0), (0.3, 5), (0.99, 2**32 - 1)]):
        yield normal(size), rate, frozen(np.int64([seed])), out(size)


def gather_cases():
    for shape, rows in ((9,), 0), ((9,), 20), ((4, 0), 3), ((5, 3, 7), 6), ((50, 785), 101):
        for dtype in "float32", "int64", "uint8", "bool", "float16", ">i2", "U3":
            source = frozen(integers(0, 99, *shape).astype(dtype))
            yield source, integers(0, shape[0], rows), np.zeros((rows, *shape[1:]), dtype)


def gather_scaled_cases():
    for source, index, filled in gather_cases():
        if source.dtype == np.uint8:
            yield source, index, 1 / 255, out(*filled.shape)


def softmax_cross_entropy_cases():
    for rows, classes in (0, 3), (1, 1), (5, 2), (7, 8), (7, 16), (600, 17), (3, 1009):
        for scale, weights, smoothing in (
            (1, None, 0),
            (5, abs(normal(classes)), 0.1),
            (1e4, None, 0),
        ):
            logits, labels = normal(rows, classes, scale=scale), integers(-1, classes, rows)
            weights = weights if weights is None else frozen(weights)
            yield logits, labels, weights, smoothing, out(rows), out(rows, classes)


def elementwise_loss_cases():
    for kind, shape in itertools.product(LOSSES.values(), [(0, 4), (5,), (3, 4, 5), (1031, 9)]):
        y, t = normal(*shape, scale=5), frozen(abs(normal(*shape)).clip(0, 1))
        yield y, t, kind, 0.7, out(shape[0]), out(*shape)
        yield t, t, kind, 0.7, out(shape[0]), out(*shape)


def average_steps_cases():
    for shape in (0, 2, 3), (40, 1, 1), (7, 3, 17), (1031, 9, 4):
        yield integers(-1, 2, *shape[:2]), normal(*shape[:2]), out(shape[0]), normal(*shape).copy()


def add_cases():
    for size in SIZES:
        yield normal(size), normal(size), out(size)


def round_to_half_cases():
    for size in SIZES:
        yield normal(size), out(size)


def copy_columns_cases():
    for rows, start, count, at in (
        ((0,), 0, 1, 0),
        ((3, 4), 2, 0, 1),
        ((5,), 1, 3, 0),
        ((999,), 4, 17, 2),
    ):
        yield normal(*rows, start + count), start, count, at, normal(*rows, at + count).copy()


def nonzero_steps_cases():
    for shape in (0, 2, 3), (2, 3, 0), (9, 4, 1), (301, 7, 3):
        x = np.float32([0, -0.0, 0, -0.0, 1e-42, -2, np.nan])[integers(0, 7, *shape)]
        yield frozen(x), np.full(shape[:2], 9, np.uint8)


def update_moments_cases():
    for size, (count, decay) in itertools.product(SIZES, [(2, 0.0), (37, 0.9)]):
        yield (
            normal(size),
            frozen(normal(size) ** 2),
            count,
            decay,
            +normal(size),
            normal(size) ** 2,
        )


def embed_columns_cases():
    for rows, columns, sizes, nout in (
        (0, [0], [2], 4),
        (9, [4], [1], 1),
        (1031, [3, 0], [7, 3], 17),
    ):
        x, others = normal(rows, 5, scale=4).copy(), np.delete(np.arange(5), columns)
        x[:5, columns[0]] = [np.nan, np.inf, -np.inf, 1e30, 2.5][:rows]
        layout = (frozen(np.int64(each)) for each in (others, columns, sizes))
        found, y = np.full((rows, len(columns)), -1), out(rows, len(others) + len(columns) * nout)
        yield frozen(x), *layout, normal(sum(sizes), nout), found, y


def embed_columns_grad_cases():
    for x, others, _, _, w, rows, y in embed_columns_cases():
        for dx in out(*x.shape), None:
            yield normal(*y.shape), others, out(*rows.shape, w.shape[1]), dx


BAGS = (0, 3, 1), (5, 1, 2), (9, 40, 16), (301, 67, 19)  # Rows, entries and outputs.


def unpack_bags_cases():
    for rows, entries, _ in BAGS:
        x = normal(rows, entries, scale=600).copy()
        x[:5, 0] = [np.nan, np.inf, -np.inf, 1e30, 7 * 128 - 0.5][:rows]
        yield frozen(x), 7, np.full(x.shape, -1), out(*x.shape)


def embed_bags_cases():
    for rows, entries, nout in BAGS:
        shares = normal(rows, entries, scale=0.1) * np.tri(rows, entries, -1, np.float32)
        yield integers(0, 70, rows, entries), frozen(shares), normal(70, nout), out(rows, nout)


def embed_bags_grad_cases():
    for ids, shares, w, y in embed_bags_cases():
        yield ids, shares, normal(*y.shape, scale=0.1), out(*w.shape)


def scale_rows_cases():
    for shape in (0, 4), (3, 0), (5,), (7, 17), (3, 4, 5), (301, 129):
        yield normal(*shape), normal(shape[0]), out(*shape)


def scale_columns_cases():
    for shape in (0, 4), (3, 0), (5,), (7, 17), (3, 4, 5), (301, 129):
        yield normal(*shape), normal(shape[-1]), out(*shape)


def dot_columns_cases():
    for x, factors, _ in scale_columns_cases():
        yield x, normal(*x.shape, scale=0.1), out(*factors.shape)


def piecewise_linear_cases():
    for rows, columns, pieces, nout in (
        (0, [0], 2, 4),
        (1, [4], 1, 1),
        (9, [3, 0], 7, 3),
        (17, [1, 2, 4], 16, 6),
        (1031, [0, 1, 2, 3, 4], 33, 8),
    ):
        count, x = len(columns), normal(rows, 5).copy()
        knots = frozen(np.cumsum(0.2 + abs(normal(count, pieces + 1)), 1) * 3 / pieces - 1.5)
        x[:2, columns] = knots[:, [-1, 1]].T[:rows]  # Exactly on a knot.
        w, filled = normal(count, pieces, nout, scale=0.2), out(rows, 5 + count * nout)
        yield frozen(x), frozen(np.int64(columns)), knots, w, out(rows, count), filled


def piecewise_linear_grad_cases():
    for *_, w, places, y in piecewise_linear_cases():
        places = frozen(abs(normal(*places.shape, scale=w.shape[1])).clip(0, w.shape[1]))
        yield places, normal(*y.shape, scale=(len(y) + 1) ** -0.5), 5, out(*w.shape)


def dot_cases():
    for size in [*SIZES, 1_100_003]:
        yield normal(size), normal(size)


def sgd_cases():
    for size, nesterov in itertools.product(SIZES, [False, True]):
        yield normal(size).copy(), normal(size), None, 0.1, 0.0, nesterov
        yield normal(size).copy(), normal(size), normal(size).copy(), 0.1, 0.9, nesterov


def adam_cases():
    for size, nesterov, scale in itertools.product(SIZES, [False, True], [1, 1e-8, 0]):
        m, v = normal(size, scale=scale).copy(), normal(size, scale=scale) ** 2
        settings = 0.1, 0.2 if nesterov else 0.0, 0.9, 0.99, 0.81, 0.9801, 1e-8, nesterov
        yield normal(size).copy(), normal(size, scale=scale), m, v, *settings


def sum_squares_cases():
    for size in SIZES:
        yield normal(size), np.full(1, np.nan)


def adjust_cases():
    for size in SIZES:
        yield normal(size), normal(size), 0.5, None, np.inf, 0.0, out(size)
        yield normal(size), normal(size), np.inf, frozen(np.float64([9, 16])), 2.0, 0.1, out(size)
        yield normal(size), normal(size), 1.0, frozen(np.float64([1])), 2.0, 0.1, out(size)


def rms_prop_cases():
    for size, (decay, gain) in itertools.product(SIZES, [(0.9, 0.1), (1.0, 1.0)]):
        yield normal(size).copy(), normal(size), normal(size) ** 2, 0.1, decay, gain, 1e-8


def adadelta_cases():
    for size in SIZES:
        slots = normal(size) ** 2, normal(size) ** 2
        yield normal(size).copy(), normal(size), *slots, 0.5, 0.9, 1e-6


def lion_cases():
    for size, scale in itertools.product(SIZES, [1, 0]):
        g, m = normal(size, scale=scale), normal(size, scale=scale).copy()
        yield normal(size).copy(), g, m, 0.1, 0.2, 0.9, 0.99


# The images' shape, the output's height and width, and the window.
WINDOWS = [
    ((0, 3, 3, 2), (1, 1), (3, 3, 1, 1, 0, 0)),
    ((1, 1, 1, 1), (1, 1), (3, 3, 1, 1, 1, 1)),
    ((2, 7, 6, 3), (3, 3), (2, 2, 2, 2, 0, 0)),
    ((2, 8, 5, 9), (4, 3), (2, 2, 2, 2, 0, 1)),
    ((2, 7, 6, 17), (4, 2), (3, 5, 2, 3, 1, 2)),
    ((3, 5, 9, 16), (2, 3), (1, 1, 3, 3, 0, 0)),
    ((3, 1, 40, 5), (1, 1), (1, 40, 1, 1, 0, 0)),
    ((3, 4, 5, 120), (6, 7), (3, 3, 1, 1, 2, 2)),
    ((37, 13, 11, 9), (13, 11), (3, 2, 1, 1, 1, 0)),
]


def windows():
    for shape, pixels, window in WINDOWS:
        yield normal(*shape), (shape[0], *pixels), frozen(np.int64(window))


def convolve_cases():
    for nout, code in (1, "gelu"), (33, "relu"), (70, "linear"):
        for x, pixels, window in windows():
            patch = *window[:2], x.shape[3]
            w, b = normal(*patch, nout, scale=np.prod(patch) ** -0.5), normal(nout)
            b, z = (b, out(*pixels, nout)) if nout > 1 else (None, None)
            yield x, w, b, window, CODES[code], z, out(*pixels, nout)
    # These have groups and dilation. Some of the last one's patches miss the image's pixels.
    for shape, group, nout, pixels, window in [
        ((2, 7, 9, 12), 3, 8, (7, 5), (3, 2, 1, 2, 2, 1, 2, 3)),
        ((5, 21, 9, 19), 1, 19, (11, 9), (3, 3, 2, 1, 1, 2, 1, 2)),
        ((2, 4, 5, 3), 1, 6, (4, 5), (3, 3, 1, 1, 1, 1)),
        ((2, 5, 4, 7), 7, 3, (5, 4), (3, 3, 1, 1, 2, 1, 2, 1)),
        ((1, 2, 2, 5), 5, 3, (6, 6), (2, 2, 1, 1, 4, 4, 4, 4)),
    ]:
        w, y = normal(*window[:2], group, nout, scale=0.2), (shape[0], *pixels, nout)
        window = frozen(np.int64(window))
        yield normal(*shape), w, normal(nout), window, CODES["gelu"], out(*y), out(*y)


def convolve_norm_cases():
    plain = [(x, w, b, window, y.shape) for x, w, b, window, *_, y in convolve_cases()]
    # These are large enough for Winograd's way: with ragged edges, and several bands and blocks.
    for shape, nout, margin in [
        ((0, 8, 8, 32), 32, 1),
        ((2, 7, 7, 33), 35, 1),
        ((1, 13, 9, 300), 70, 0),
        ((3, 6, 10, 40), 32, 2),
        ((5, 27, 22, 32), 48, 1),
    ]:
        w = normal(3, 3, shape[3], nout, scale=0.1 * shape[3] ** -0.5)
        pixels = shape[0], shape[1] + 2 * margin - 2, shape[2] + 2 * margin - 2
        window = frozen(np.int64([3, 3, 1, 1, margin, margin]))
        plain.append((normal(*shape), w, normal(nout) if margin else None, window, (*pixels, nout)))
    for (*inputs, shape), code in zip(plain, itertools.cycle(["linear", "relu", "silu"])):
        mean, root, gain, bias = normal(4, shape[3], scale=0.3)
        norm, residual = (mean, frozen(1 + root**2), gain, bias, 0.1), normal(*shape)
        yield *inputs, *norm, residual if code != "linear" else None, CODES[code], out(*shape)


def add_bias_cases():
    for shape in (0, 3), (1, 1), (2, 3, 17), (3001, 9), (9, 2053):
        yield normal(shape[-1]), normal(*shape).copy()


def add_bias_grad_cases():
    for b, z in add_bias_cases():
        yield normal(*z.shape, scale=(z.size + 1) ** -0.5), out(len(b))


def take_steps_cases():
    for rows, steps, width in (0, 2, 3), (1, 1, 1), (3, 5, 9), (70, 31, 17):
        index = np.argsort(normal(rows, steps + 3)).astype(np.int64)
        index[index >= steps] = -1
        yield normal(rows, steps, width), frozen(index[:, 1:].copy()), out(rows, steps + 2, width)


def put_steps_cases():
    for x, index, y in take_steps_cases():
        yield normal(*y.shape), index, out(*x.shape)


def average_real_steps_cases():
    for x, _, _ in take_steps_cases():
        yield x, integers(0, 2, *x.shape[:2], dtype=np.uint8), out(len(x), x.shape[2])


def average_real_steps_grad_cases():
    for x, real, y in average_real_steps_cases():
        yield normal(*y.shape), real, out(*x.shape)
    yield normal(300, 9), integers(0, 2, 300, 4, dtype=np.uint8), out(300, 4, 9)


def convolve_grad_cases():
    for i, (x, w, _, window, code, _, y) in enumerate(convolve_cases()):
        dy = normal(*y.shape, scale=(y.size + 1) ** -0.5)
        grads = [out(*w.shape), out(y.shape[3]), out(*x.shape)]
        yield x, w, normal(*y.shape), dy, window, code, *grads
        if x.size < 2000:
            yield x, w, normal(*y.shape), dy, window, code, *one_of(grads, i)
    # Weights so many that the batch is not cut into parts.
    x, w, dy = normal(2, 3, 3, 260), normal(3, 3, 260, 250, scale=0.05), normal(2, 1, 1, 250)
    yield x, w, dy, dy, frozen(np.int64([3, 3, 1, 1, 0, 0])), 0, out(*w.shape), None, out(*x.shape)


def one_of(grads, i):
    return [out(*g.shape) if place == i % len(grads) else None for place, g in enumerate(grads)]


def max_pool_cases():
    for x, pixels, window in windows():
        yield frozen(np.rint(x) - 2), window, out(*pixels, x.shape[3])  # With many ties.


def max_pool_grad_cases():
    for x, window, y in max_pool_cases():
        yield x, normal(*y.shape), window, out(*x.shape)


average_pool_cases = max_pool_cases


def average_pool_grad_cases():
    for _, dy, window, dx in max_pool_grad_cases():
        yield dy, window, dx


def moments_cases():
    for shape in (1, 1), (2, 3), (17, 16), (5, 3, 33), (9, 11, 13, 70), (20_011, 2), (3, 5003):
        yield frozen(normal(*shape) + 3), out(shape[-1]), out(shape[-1])


def batch_norm_cases():
    for x, mean, _ in moments_cases():
        mean, root, gain, bias = normal(4, len(mean), scale=0.5)
        yield x, mean, frozen(1 + root**2), gain, bias, 0.1, out(*x.shape)


def batch_norm_grad_cases():
    for i, (x, mean, variance, gain, _, epsilon, _) in enumerate(batch_norm_cases()):
        inputs = x, mean, variance, gain, normal(*x.shape, scale=x.size**-0.5), epsilon
        grads = [out(len(gain)), out(len(gain)), out(*x.shape)]
        yield *inputs, True, *grads
        yield *inputs, False, *one_of(grads, i)


def layer_norm_cases():
    for x, _, _, gain, bias, epsilon, y in batch_norm_cases():
        yield x, gain, bias, epsilon, True, y
        yield x, gain, None, epsilon, False, y.copy()


def layer_norm_grad_cases():
    for i, (x, _, _, gain, dy, epsilon, _, *grads) in enumerate(batch_norm_grad_cases()):
        yield x, gain, dy, epsilon, i % 3 > 0, *grads


SEED = frozen(np.int64([2**32 - 7]))


def add_norm_cases():
    for (x, *settings, y), rate in zip(layer_norm_cases(), itertools.cycle([0, 0.3, 0.3])):
        yield normal(*x.shape, scale=0.5).copy(), x, *settings, rate, SEED, y


def add_norm_grad_cases():
    for i, (x, gain, dy, *settings, dgain, dbias, _) in enumerate(layer_norm_grad_cases()):
        dskip = normal(*x.shape, scale=x.size**-0.5) if i % 5 else None
        rate, dbranch = (0.3, out(*x.shape)) if i % 4 < 3 else (0, None)
        grads = dgain, dbias, out(*x.shape), dbranch
        yield x, gain, dy, dskip, i % 2, *settings, rate, SEED, *grads


def gate_cases():
    for code in CODES.values():
        for rows, cols in (0, 3), (1, 1), (3, 16), (301, 37):
            yield normal(rows, 2 * cols), code, out(rows, cols)


def gate_grad_cases():
    for z, code, y in gate_cases():
        yield z, normal(*y.shape), code, out(*z.shape)


def attend_cases():
    # Each sequence's queries and keys, then the heads, the key-value heads and their size.
    for lengths, heads, shared, size in (
        ([], 1, 1, 1),
        ([(1, 1), (0, 0), (0, 2), (1, 70)], 2, 1, 3),
        ([(3, 0), (9, 4)], 2, 2, 16),
        ([(7, 7), (16, 16), (33, 33), (65, 70), (150, 150)], 6, 2, 17),
        ([(40, 1100), (2, 2)], 1, 1, 32),
    ):
        counts = np.int64(lengths).reshape(-1, 2)
        spans = frozen(np.stack([counts.cumsum(0) - counts, counts], 2).reshape(-1, 4))
        rows, keys = counts.sum(0)
        for causal, rate in itertools.product({False, all(q <= k for q, k in lengths)}, [0, 0.3]):
            queries, memory = normal(rows, heads * size + 2), normal(keys, 2 * shared * size + 1)
            yield queries, memory, spans, size, shared, causal, rate, SEED, out(rows, heads * size)


def attend_grad_cases():
    for queries, memory, spans, *settings, y in attend_cases():
        grads = (normal(*each.shape).copy() for each in (queries, memory))
        yield queries, memory, spans, normal(*y.shape, scale=0.3), *settings, *grads


def rotate_cases():
    for rows, heads, size in (0, 1, 2), (3, 0, 4), (5, 2, 2), (9, 3, 32), (1031, 2, 38):
        for undo in False, True:
            x = normal(rows, heads * size + 3).copy()
            yield integers(0, 7, rows), normal(7, size), heads, undo, x


def recur_cases():
    sizes = (0, 2, 3, 4), (1, 1, 1, 1), (5, 4, 3, 16), (7, 3, 20, 33), (131, 5, 9, 70)
    sizes += ((9, 2, 3, 170),)  # With AVX2, these weights leave the L2 cache.
    for (rows, steps, nin, nout), (name, cell) in itertools.product(sizes, recurrent.CELLS.items()):
        width, real = cell.gates * nout, frozen(np.uint8(integers(0, 4, rows, steps) > 0))
        w, u = normal(nin, width, scale=nin**-0.5), normal(nout, width, scale=0.5 * nout**-0.5)
        inputs = normal(rows, steps, nin), w, normal(width), u
        inputs += normal(width) if name == "gru" else None, real, recurrent.CODES[name]
        before, kept = out(rows, steps, nout), out(rows, steps, cell.kept * nout)
        yield *inputs, before, kept, out(rows, steps, nout)
        yield *inputs, None, None, out(rows, nout)


def recur_grad_cases():
    for x, w, b, u, ub, real, cell, before, kept, y in recur_cases():
        if kept is not None:
            NumpyOps().recur(x, w, b, u, ub, real, cell, before, kept, y)
            for dy in normal(*y.shape), normal(len(x), len(u)):
                dzx, dzh = (
                    out(*real.shape, len(b)),
                    None if ub is None else out(*real.shape, len(b)),
                )
                yield u, real, frozen(before), frozen(kept), dy, cell, dzx, dzh


CASES = {name.removesuffix("_cases"): f for name, f in globals().items() if name.endswith("_cases")}


def cases(op):
    normal.seeds = itertools.count()
    return CASES[op]()


def run(ops, op, arguments):
    """The op's result, if it has one, and each array that it may have written."""
    result = getattr(ops, op)(*arguments)
    written = [a for a in arguments if isinstance(a, np.ndarray) and a.flags.writeable]
    return written if result is None else [np.array(result)]


def widened(argument):
    if not isinstance(argument, np.ndarray):
        return argument
    copy = argument.astype(np.float64 if argument.dtype == np.float32 else argument.dtype)
    return copy if argument.flags.writeable else frozen(copy)


@pytest.mark.parametrize("op", CASES)
def test_op_matches_numpy(ops, op):
    for arguments in cases(op):
        expected = run(NumpyOps(), op, list(map(widened, arguments)))
        for got, wanted in zip(run(ops, op, arguments), expected, strict=True):
            if op == "gather":
                np.testing.assert_array_equal(got, wanted)
            else:
                rtol, atol = (1e-12, 0) if op == "dot" else (3e-6, 5e-6)
                np.testing.assert_allclose(got, wanted, rtol, atol, equal_nan=False)


@pytest.mark.parametrize("op", CASES)
def test_op_gives_the_same_bits_with_any_number_of_threads(native, isa, op):
    def results(threads):
        ops = native.NativeOps(isa, threads, False)
        large = (
            case
            for case in cases(op)
            if case[{"rotate": 4, "narrow_dense": 1}.get(op, 0)].size > 2000
        )
        return [array.tobytes() for case in large for array in run(ops, op, case)]

    alone = results(1)
    assert alone
    assert all(results(threads) == alone for threads in (2, 3, 7))


@pytest.mark.parametrize("op", CASES)
def test_op_refuses_any_array_of_the_wrong_shape_dtype_or_layout(native, op):
    ops = native.best_ops(2, False)
    arguments = max(cases(op), key=lambda case: sum(np.size(a) for a in case if a is not None))
    for place, array in enumerate(arguments):
        if isinstance(array, np.ndarray):
            wrong = [array[..., 1:].copy(), array.astype(np.complex64), "text"]
            if (op, place) in [("average_steps", 3), ("nonzero_steps", 0)]:  # Any width is right.
                wrong[0] = array[:, 1:].copy()
            if (op, place) in [("attend", 0), ("attend", 1), ("rotate", 4)]:  # Columns are spare.
                wrong[0] = array[1:].copy()
            if (op, place) in [("sum_squares", 0), ("adjust", 3)]:  # Any size is right.
                del wrong[0]
            wrong += [array[::-1]] * (len(array) > 1)
            for bad in wrong + ([frozen(array.copy())] if array.flags.writeable else []):
                with pytest.raises(ValueError, match=op):
                    getattr(ops, op)(*arguments[:place], bad, *arguments[place + 1 :])
    for miscounted in arguments[:-1], (*arguments, 0):
        with pytest.raises(TypeError, match="arguments"):
            getattr(ops, op)(*miscounted)


def test_indices_labels_and_settings_out_of_range_are_refused(ops):
    x, objects = np.ones((3, 2), np.float32), np.full(3, None)
    for op, *arguments in [
        ("gather", x, np.int64([3]), out(1, 2)),
        ("gather", x, np.int64([-1]), out(1, 2)),
        ("gather", objects, np.int64([0, 1, 2]), objects.copy()),
        ("gather_scaled", x.astype(np.uint8), np.int64([2**40]), 1.0, out(1, 2)),
        ("softmax_cross_entropy", x, np.int64([0, 1, 2]), None, 0.0, out(3), out(3, 2)),
        ("softmax_cross_entropy", x, np.int64([0, 1, -2]), None, 0.0, out(3), out(3, 2)),
        ("activate", x, len(CODES), out(3, 2)),
        ("activate", x, "relu", out(3, 2)),
        ("dropout", x, 1.0, np.int64([0]), out(3, 2)),
        ("dropout", x, 0.5, np.int64([2**32]), out(3, 2)),
        ("elementwise_loss", x, x, len(LOSSES), 1.0, out(3), out(3, 2)),
        ("copy_columns", x, -1, 1, 0, out(3, 2)),
        ("copy_columns", x, 0, 2, 2**63 - 1, out(3, 2)),
        ("update_moments", x, x, 1, 0.9, out(3, 2), out(3, 2)),
        ("dense", x, out(2, 2), None, 0, 1.0, None, x),
        ("rotate", np.int64([0, 1, 3]), x, 1, False, out(3, 2)),
        ("rotate", np.int64([0, 1, 2]), x, 2, False, out(3, 2)),
        ("attend", x, x, np.int64([[0, 3, 1, 3]]), 1, 1, False, 0, SEED, out(3, 2)),
        ("attend", x, x, np.int64([[0, 2, 0, 3]]), 1, 1, False, 0, SEED, out(3, 2)),
        ("attend", x, x, np.int64([[0, 3, 0, 2]]), 1, 1, True, 0, SEED, out(3, 2)),
        ("attend", x, x, np.int64([[0, 3, 0, 3]]), 0, 1, False, 0, SEED, out(3, 2)),
        ("attend", x, x, np.int64([[0, 3, 0, 3]]), 1, 2, False, 0, SEED, out(3, 2)),
    ]:
        with pytest.raises(ValueError, match=op):
            getattr(ops, op)(*arguments)


@pytest.mark.parametrize("name", CODES)
def test_nan_passes_through_an_activation(ops, name):
    y = np.zeros((1, 2), np.float32)
    ops.dense(out(1, 1), np.ones((1, 2), np.float32), None, CODES[name], 1.0, None, y)
    assert np.isnan(y).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_logit_that_is_not_finite_shows_in_its_rows_loss_alone(ops, bad):
    logits, losses = np.float32([[0, 0, bad], [0, 0, 0]]), out(2)
    ops.softmax_cross_entropy(logits, np.int64([0, 0]), None, 0.0, losses, out(2, 3))
    assert not np.isfinite(losses[0])
    assert losses[1] == pytest.approx(np.log(3))


def test_a_rows_output_does_not_depend_on_its_batch(ops):
    x, w, b, code, scale, _, y = next(c for c in cases("dense") if c[0].shape == (13, 1031))
    ops.dense(x, w, b, code, scale, None, y)
    for row in 0, 12:
        ops.dense(x[row : row + 1], w, b, code, scale, None, alone := out(1, len(b)))
        np.testing.assert_array_equal(alone[0], y[row])


@pytest.mark.parametrize("nin, nout", [(3, 5), (37, 64), (2100, 1031)])
def test_a_rows_product_with_transposed_weights_does_not_depend_on_its_batch(ops, nin, nout):
    w, dz = np.split(np.random.default_rng(0).normal(size=(nin + 2, nout)).astype("f"), [nin])
    ops.dense_grad(out(2, nin), w, dz, 1.0, None, None, both := out(2, nin))
    ops.dense_grad(out(1, nin), w, dz[1:], 1.0, None, None, alone := out(1, nin))
    np.testing.assert_array_equal(alone[0], both[1])
    np.testing.assert_allclose(alone[0], w.astype(float) @ dz[1], atol=1e-3)


def products(ops, x, w, dz):
    """x @ w, x.T @ dz and dz @ w.T."""
    y, dw, dx = out(*dz.shape), out(*w.shape), out(*x.shape)
    ops.dense(x, w, None, 0, 1.0, None, y)
    ops.dense_grad(x, w, dz, 1.0, dw, None, dx)
    return y, dw, dx


@pytest.mark.parametrize("rows, nin, nout", SPARSE_PRODUCTS)
@pytest.mark.parametrize("draw_x, draw_dz", [(sparse, normal), (normal, sparse)])
def test_skipping_zeros_changes_no_bit(ops, rows, nin, nout, draw_x, draw_dz):
    """A product of two rows is too small to skip anything."""
    normal.seeds = itertools.count()
    x, w, dz = draw_x(rows, nin), normal(nin, nout), draw_dz(rows, nout)
    y, dw, dx = products(ops, x, w, dz)
    last_y, _, last_dx = products(ops, x[-2:], w, dz[-2:])
    _, last_dw, _ = products(ops, x[:, -2:].copy(), w[-2:], dz)
    for whole, last in (y, last_y), (dw, last_dw), (dx, last_dx):
        assert whole[-2:].tobytes() == last.tobytes()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("factor", range(3))
@pytest.mark.parametrize("draw_x, draw_dz", [(sparse, normal), (normal, sparse)])
def test_a_zero_does_not_hide_a_factor_that_is_not_finite(ops, bad, factor, draw_x, draw_dz):
    normal.seeds = itertools.count()
    x, w, dz = factors = [+draw_x(125, 251), +normal(251, 123), +draw_dz(125, 123)]
    factors[factor][[0, 70, -1], [0, 9, -1]] = bad
    with np.errstate(invalid="ignore"):
        expected = [(a[:, :, None] * b).sum(1) for a, b in [(x, w), (x.T, dz), (dz, w.T)]]
    for got, wanted in zip(products(ops, *factors), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4, equal_nan=True)


def test_a_window_whose_patches_miss_the_image_is_refused(ops):
    x, sound = np.ones((1, 4, 4, 1), np.float32), [2, 2, 2, 2, 0, 0]
    for place, bad in (0, 0), (1, 2**62), (2, 4), (3, 0), (3, 2**62), (4, 2), (5, -1):
        window = np.int64([*sound[:place], bad, *sound[place + 1 :]])
        with pytest.raises(ValueError, match="max_pool"):
            ops.max_pool(x, window, out(1, 2, 2, 1))


def test_nan_anywhere_in_a_patch_passes_through_max_pooling(ops):
    x = np.where(np.eye(4), np.nan, 1).astype(np.float32).reshape(4, 2, 2, 1)
    ops.max_pool(x, np.int64([2, 2, 2, 2, 0, 0]), y := np.zeros((4, 1, 1, 1), np.float32))
    assert np.isnan(y).all()


@pytest.mark.parametrize("op", ["add", "copy_columns", "update_moments"])
def test_op_gives_the_bits_of_numpys_float32(ops, op):
    for ours, theirs in zip(list(cases(op)), list(cases(op)), strict=True):
        np.testing.assert_equal(run(ops, op, ours), run(NumpyOps(), op, theirs))


def test_rounding_to_half_is_numpys_at_and_around_every_float16_and_every_tie(ops):
    steps = np.arange(2**20, dtype=np.uint32) << 12  # A tie is the bit below float16's last.
    x = np.concatenate([steps - 1, steps, steps + 1]).view(np.float32)
    with np.errstate(all="ignore"):
        expected = x.astype(np.float16).astype(np.float32)
    ops.round_to_half(x, x)
    np.testing.assert_array_equal(x, expected)
    np.testing.assert_array_equal(np.signbit(x), np.signbit(expected))


@pytest.mark.parametrize("kind", LOSSES.values())
def test_nan_shows_in_its_rows_loss_and_slope_alone(ops, kind):
    y, losses, slopes = np.float32([np.nan, 1e4]), out(2), out(2)
    ops.elementwise_loss(y, np.zeros(2, np.float32), kind, 1.0, losses, slopes)
    assert np.isnan([losses, slopes]).tolist() == [[True, False]] * 2


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "uint64"])
def test_embed_takes_any_integers_and_gives_zeros_for_padding(ops, dtype):
    ids, w, y = np.array([[1, 0]], dtype), np.float32([[1, 2], [3, 4]]), out(1, 2, 2)
    for padding_id, expected in (None, [[3, 4], [1, 2]]), (0, [[3, 4], [0, 0]]):
        ops.embed(ids, w, padding_id, y)
        assert y.tolist() == [expected]


def test_piecewise_input_gradient_is_the_slope_of_the_piece(ops):
    x, knots = np.float32([[7, 0.5], [7, 2], [7, 9]]), np.float32([[0, 1, 3]])
    inputs, places = (x, np.int64([1]), knots, np.float32([[[5], [8]]])), out(3, 1)
    ops.piecewise_linear(*inputs, places, out(3, 3))
    ops.piecewise_linear_input_grad(*inputs, places, np.ones((3, 3), np.float32), dx := out(3, 2))
    assert dx.tolist() == [[1, 1 + 5 / 1], [1, 1 + 8 / 2], [1, 1]]


def test_rows_are_scaled_in_place(ops):
    x = np.ones((2, 19), np.float32)
    ops.scale_rows(x, np.float32([2, 3]), x)
    assert x.tolist() == [[2] * 19, [3] * 19]


def test_rows_are_gathered_from_a_memory_map(ops, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(6, dtype=np.float32).reshape(3, 2))
    ops.gather(np.load(tmp_path / "x.npy", mmap_mode="r"), np.int64([2, 0]), rows := out(2, 2))
    assert rows.tolist() == [[4, 5], [0, 1]]


def test_denormals_are_back_after_an_op(ops):
    ops.dot(np.ones(3, np.float32), np.ones(3, np.float32))
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def rounded_to_bfloat16(array):
    """To eight significant bits, with ties to even."""
    fraction, exponent = np.frexp(array.astype(np.float64))
    return frozen(np.ldexp(np.rint(fraction * 256) / 256, exponent))


@pytest.fixture(params=["avx512", "portable"])
def bfloat16_ops(native, request):
    """The portable kernels emulate the one instruction; the packing and rounding are shared."""
    if request.param != "portable" and not native.can_run(request.param, True):
        pytest.skip("This processor has no AVX512-BF16.")
    return native.NativeOps(request.param, 3, True)


@pytest.mark.parametrize(("op", "factors"), [("dense", 2), ("dense_grad", 3)])
def test_bfloat16_rounds_the_factors_and_sums_in_float32(bfloat16_ops, op, factors):
    for arguments in cases(op):
        wide = [*map(rounded_to_bfloat16, arguments[:factors]), *map(widened, arguments[factors:])]
        for got, wanted in zip(
            run(bfloat16_ops, op, arguments), run(NumpyOps(), op, wide), strict=True
        ):
            if got.ndim > 1:  # The bias's gradient is no product.
                np.testing.assert_allclose(got, wanted, 3e-6, 5e-6, equal_nan=False)


def assert_narrow_products_are_dense_ones(ops):
    for w, transposed, pairs in cases("narrow"):
        NumpyOps().narrow(w, transposed, expected := pairs.copy())
        same = ops.narrow(w, transposed, pairs)
        assert pairs.tobytes() == expected.tobytes()
        assert same == (ops.bfloat16 or np.array_equal(w, rounded_to_bfloat16(w)))
        if same:
            w = w.T.copy() if transposed else w
            x, b, code = normal(2, len(w)), normal(w.shape[1]), CODES["gelu"]
            ops.dense(x, w, b, code, 0.7, None, both := out(2, len(b)))
            ops.narrow_dense(x[:1], pairs, b, code, 0.7, alone := out(1, len(b)))
            np.testing.assert_array_equal(alone, both[:1])


def test_narrow_weights_give_the_bits_of_the_whole_ones(ops):
    assert_narrow_products_are_dense_ones(ops)


def test_in_bfloat16_any_weights_can_be_narrowed(bfloat16_ops):
    assert_narrow_products_are_dense_ones(bfloat16_ops)


def test_bfloat16_rounds_ties_to_even_and_keeps_nan(bfloat16_ops):
    x = np.float32([[1 + 2**-8], [1 + 3 * 2**-8], [np.inf], [0]])
    x.view(np.uint32)[3] = 0x7FFFFFFF  # A NaN that plain rounding would carry into the sign.
    bfloat16_ops.dense(x, np.ones((1, 1), np.float32), None, 0, 1.0, None, y := out(4, 1))
    np.testing.assert_array_equal(y.ravel(), [1, 1 + 2**-6, np.inf, np.nan])


@pytest.mark.parametrize(
    "op", ["convolve", "convolve_grad", "recur", "recur_grad", "attend", "attend_grad"]
)
def test_bfloat16_reaches_the_products_within_an_op(bfloat16_ops, op):
    errors = []
    for arguments in cases(op):
        expected = run(NumpyOps(), op, list(map(widened, arguments)))
        for got, wanted in zip(run(bfloat16_ops, op, arguments), expected, strict=True):
            errors.append(np.abs(got - wanted).max(initial=0) / np.abs(wanted).max(initial=1))
    assert 2**-12 < np.max(errors) < 2**-5
