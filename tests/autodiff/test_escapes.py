"""Each way out of a trace is refused, with the line, even if the refusal is caught."""

import contextlib
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nnframe.autodiff import Trace, TraceError

special = pytest.importorskip("scipy.special")

# The code, and what the message must say.
ESCAPES = [
    ("np.asarray(x)", "Leave out np.asarray"),
    ("np.array([x, x])", "np.stack"),
    ("np.array([x[0, 0], 1.0])", "np.stack"),
    ("np.array(x, dtype=object)", "plain"),
    ("np.mean([x, x], axis=0)", "np.stack"),
    ("x * [x[0, 0], 1]", "np.stack"),
    ("np.ascontiguousarray(x)", "plain"),
    ("np.float32(x)", "astype"),
    ("np.float64(x.sum())", "plain"),
    ("np.full(3, x.sum())", "plain"),
    ("np.full_like(plain, x.sum())", "zeros_like"),
    ("np.fromiter(x[0], float)", "plain"),
    ("np.random.default_rng(0).normal(x)", "plain"),
    ("float(x.sum())", "float()"),
    ("complex(x.sum())", "float()"),
    ("x.sum().item()", ".item()"),
    ("x.tolist()", ".tolist()"),
    ("math.exp(x.sum())", "np.exp"),
    ("plain[...] = x", "zeros_like"),
    ("plain[0, 0] = x[0, 0]", "zeros_like"),
    ("plain[0] += x[0]", "zeros_like"),
    ("plain.fill(x.sum())", "zeros_like"),
    ("a = np.zeros((2, 2)); b = a; a += x", "total = total + x"),
    ("a = np.zeros((2, 2)); b = a[0]; a += x", "total = total + x"),
    ("a = plain[0]; a += x[0]", "total = total + x"),
    ("a = np.zeros((2, 2)); a.__iadd__(x)", "total = total + x"),
    ("a = np.zeros((2, 2)); np.add(a, x, out=a)", "np.add"),
    ("np.add(x, 1, out=plain)", "np.add"),
    ("np.copyto(plain, x)", "np.copyto"),
    ("np.putmask(plain, x > 0, x)", "np.putmask"),
    ("np.fill_diagonal(plain, x[0])", "zeros_like"),
    ("np.add.at(plain, [0, 0], x)", "np.add.at"),
    ("plain.dot(x)", "np.dot(a, x)"),
    ("np.vectorize(math.exp)(x)", "vectorize"),
    ("np.frompyfunc(math.exp, 1, 1)(x)", "ufunc exp"),
    ("pickle.dumps(x)", "pickling"),
    ("x.data", ".data"),
    ("x.flat", ".flat"),
    ("x.view(np.ndarray)", ".view"),
    ("x.tobytes()", ".tobytes"),
    ("special.softmax(x)", "scipy's softmax"),
    ("special.j0(x)", "scipy.special.j0"),
    ("np.fft.fft(x)", "np.fft.fft"),
    ("np.linalg.svd(x)", "np.linalg.svd"),
    ("np.maximum.accumulate(x)", "np.maximum.accumulate"),
    ("np.exp(x, where=x > 0)", "'where'"),
    ("np.exp(x, dtype=np.float32)", "'dtype'"),
    ("np.sum(x, where=x > 0)", "'where'"),
    ("x.max(initial=0)", "'initial'"),
    ("np.sum(x, 0, None, plain[0])", "np.sum"),
    ("np.sum(x, 0, out=plain[0])", "'out'"),
    ("np.dot(x, x, out=plain)", "'out'"),
    ("np.concatenate([x], out=plain)", "'out'"),
    ("np.einsum('ij->ji', x, out=plain)", "'out'"),
    ("np.einsum(x, [0, 1])", "string"),
    ("x.ravel(order='K')", "`order`"),
    ("np.pad(x, 1, 'mean')", "`mode`"),
    ("np.pad(x, 1, constant_values=x[0, 0])", "cannot be a traced array"),
    ("np.linalg.norm(x, 2)", "`ord`"),
    ("np.nan_to_num(x, copy=False)", "'copy'"),
    ("a = np.cumsum(np.tile(x, 2)); a[::3] = a[2:5]", "overlaps"),
    ("x * 1j", "complex"),
    ("x.astype(object)", "object"),
    ("x * np.ma.masked_less(plain, 0)", "MaskedArray"),
]


def run(code):
    with Trace() as trace:
        exec(compile(code, "mine.py", "exec"), globals() | {
            "x": trace.watch(np.eye(2) + 1), "plain": np.zeros((2, 2))
        })  # fmt: skip


@pytest.mark.parametrize(("code", "words"), ESCAPES)
@pytest.mark.parametrize("form", ["\n{}", "with contextlib.suppress(Exception):\n    {}"])
def test_escape_is_refused(form, code, words):
    with pytest.raises(TraceError) as caught:
        run(form.format(code))
    for part in "mine.py:2: ", words, "nn.stop_gradient", "bprop":
        assert part in str(caught.value)


@pytest.mark.parametrize("code", ["memoryview(x)", "np.frombuffer(x)"])
def test_buffer_protocol_is_refused(code):
    with pytest.raises(TraceError, match="mine.py:1: "):
        run(code)


def test_message_quotes_the_line():
    with pytest.raises(TraceError, match=r"test_escapes.py:\d+: in `math.exp"), Trace() as trace:
        math.exp(trace.watch(np.array(1.0)))


def test_pickle_works_once_the_trace_has_ended():
    with Trace() as trace:
        y = trace.watch(np.ones(2)) * 2
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(y)), [2.0, 2.0], strict=True)


@pytest.mark.parametrize("use", [lambda x, z: x * z, lambda x, z: z * x, lambda x, z: x[0]])
def test_array_of_an_outer_trace_is_refused(use):
    with pytest.raises(TraceError, match="another layer"), Trace() as outer:
        x = outer.watch(np.ones(2))
        with contextlib.suppress(TraceError), Trace() as inner:
            use(x, inner.watch(np.ones(2)))


def test_output_of_an_outer_trace_is_refused():
    with Trace() as outer:
        x = outer.watch(np.ones(2))
        with Trace() as inner:
            pass
    with pytest.raises(TraceError, match="another layer"):
        inner.backward([(x, np.ones(2))])


@pytest.mark.parametrize("use", [np.exp, np.asarray, np.linalg.svd, float])
def test_use_in_another_thread_is_refused(use):
    with pytest.raises(TraceError, match="thread"), Trace() as trace, ThreadPoolExecutor() as pool:
        pool.submit(use, trace.watch(np.ones(()))).exception()
