import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nnframe.autodiff import (
    Trace,
    Traced,
    TraceError,
    current_trace,
    held_constants,
    stop_gradient,
    value_of,
)


def test_traces_nest():
    with Trace() as outer:
        with Trace() as inner:
            assert current_trace() is inner
        assert current_trace() is outer
    assert current_trace() is None


def test_gradients_of_several_outputs_add_up_and_unreached_is_none():
    with Trace() as trace:
        x, unused = trace.watch(np.array([1.0, 2.0])), trace.watch(np.ones(2))
        ids = trace.watch(np.array([1, 1]))
        y, z = x * x, x[ids]
    trace.backward([(y, np.ones(2)), (z, np.ones(2)), (np.ones(2), np.ones(2))])
    assert_array_equal(trace.gradient(x), [2, 6])
    assert trace.gradient(unused) is None
    assert trace.gradient(ids) is None
    with pytest.raises(TraceError, match="again"):
        trace.backward([(y, np.ones(2))])


def test_gradients_share_no_memory():
    dy = np.ones(2)
    with Trace() as trace:
        a, b = trace.watch(np.ones(2)), trace.watch(np.ones(2))
        y = a + b
    trace.backward([(y, dy)])
    trace.gradient(a)[:] = 5
    assert_array_equal([trace.gradient(b), dy], 1)


def test_gradient_of_the_wrong_shape_is_refused():
    with Trace() as trace:
        y = trace.watch(np.ones(2)) * 2
    with pytest.raises(TraceError, match=r"shape \(2,\), got \(1,\)"):
        trace.backward([(y, np.ones(1))])


def test_custom_steps_run_once_in_reverse_and_may_reuse_buffers():
    calls, result, grad = [], np.empty(2), np.empty(2)

    def scale(factor, x):
        def backward(grads):
            calls.append((factor, grads[1]))
            return [np.multiply(grads[0], factor, out=grad)]

        np.multiply(value_of(x), factor, out=result)
        return current_trace().custom([result, np.zeros(1)], [x], backward)[0]

    with Trace() as trace:
        x = trace.watch(np.array([1.0, 2.0]))
        y = scale(2, x) * scale(3, x) + scale(4, np.ones(2))
        scale(5, x)
    trace.backward([(y, np.ones(2))])
    assert calls == [(4, None), (3, None), (2, None)]
    assert_array_equal(trace.gradient(x), [12, 24])


def test_child_sees_its_input_as_it_was():
    with Trace() as outer:
        x = outer.watch(np.array([1.0, 2.0]))
        a = x + 0
        with Trace() as inner:
            given = inner.watch(value_of(a))
            squared = given * given

        def backward(grads):
            inner.backward([(squared, grads[0])])
            return [inner.gradient(given)]

        (y,) = outer.custom([value_of(squared)], [a], backward)
        a[:] = 0
    outer.backward([(y, np.ones(2))])
    assert_array_equal(outer.gradient(x), [2, 4])


def test_array_is_a_constant_once_its_trace_has_ended():
    array = np.array([1.0, 2.0])
    with Trace() as first:
        kept = first.watch(array)
        square = kept * kept
    assert float(square.sum()) == 5
    assert type(np.asarray(square)) is type(square + 1) is type(square[:1]) is np.ndarray
    assert square.tolist() == [1, 4]
    with Trace() as second:
        x = second.watch(np.ones(2))
        y = square * x + np.concatenate([square, x])[:2] + np.dot(square, x)
    second.backward([(y, np.ones(2))])
    assert_array_equal(second.gradient(x), [3, 12])
    kept += 1
    assert_array_equal(kept, [2, 3])
    assert_array_equal(array, [1, 2])


def test_write_after_the_trace_does_not_reach_the_gradient():
    with Trace() as trace:
        x = trace.watch(np.zeros(2))
        kept = np.exp(x)
        y = kept + 1
    kept[:] = 0
    trace.backward([(y, np.ones(2))])
    assert_array_equal(trace.gradient(x), [1, 1])


def test_traced_array_describes_itself():
    with Trace() as trace:
        x = trace.watch(np.ones((2, 3), np.float32))
        assert isinstance(x, Traced)
        assert (x.shape, x.dtype, x.ndim, x.size, len(x)) == ((2, 3), np.float32, 2, 6, 2)
        assert f"{x.sum():.2f} {x[0]}" == "6.00 [1. 1. 1.]"
        assert repr(x[0]) == "Traced(array([1., 1., 1.], dtype=float32))"


def test_stop_gradient_gives_a_constant_of_its_own():
    with Trace() as trace:
        x = trace.watch(np.array([1.0, 2.0]))
        constant = stop_gradient(x)
        y = x * constant
        constant[:] = 0
    trace.backward([(y, np.ones(2))])
    assert_array_equal(trace.gradient(x), [1, 2])


def test_held_constants_repeat_the_first_values():
    store = []
    for start in 1.0, 5.0:
        with held_constants(store):
            first, second = stop_gradient(np.array([start])), stop_gradient(start + 1)
            assert (first[0], second) == (1, 2)
            first += 10
    assert stop_gradient(7) == 7


@pytest.mark.parametrize("in_place", [False, True])
def test_loop_over_slices_needs_no_array_for_each_step(in_place):
    array = np.ones((50, 40, 50))
    tracemalloc.start()
    with Trace() as trace:
        x = trace.watch(array)
        y = np.zeros_like(x)
        for t in range(40):
            y[:, t] = x[:, t] * (y[:, t - 1] if in_place else 2)
    trace.backward([(y, array)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * array.nbytes


def test_operators_defer_to_an_operand_that_opts_out_of_ufuncs():
    class Halver:
        __array_ufunc__ = None

        def __rmul__(self, x):
            return x / 2

    with Trace() as trace:
        x = trace.watch(np.ones(2))
        y = x * Halver()
    trace.backward([(y, np.ones(2))])
    assert trace.gradient(x).tolist() == [0.5, 0.5]
