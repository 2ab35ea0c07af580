import gc
import weakref

import numpy as np
import pytest


def test_python_calls_are_played_once_in_their_place_and_the_last_dot_is_returned(ops):
    x, one, seen = np.zeros(1, np.float32), np.ones(1, np.float32), []

    def double(array):
        ops.add(array, array, array)
        seen.append(array.item())
        return "ignored"

    def work():
        ops.add(x, one, x)
        assert ops.call(double, x) == "ignored"
        ops.dot(x, one)
        ops.call(double, x)
        ops.add(x, one, x)

    tape = ops.record(work)
    assert tape.play() == 12
    assert (seen, x.item()) == ([2, 4, 12, 24], 25)


def test_op_without_a_kernel_is_on_the_tape(ops):
    x, out = np.int8([1]), np.zeros(1, np.float32)
    tape = ops.record(lambda: ops.convert(x, out))
    x[0] = 5
    assert tape.play() is None
    assert out[0] == 5


def test_played_function_keeps_denormals_and_its_exception_ends_the_play(ops):
    x, pending = np.ones(1, np.float32), [1, 2]

    def check():
        assert np.float32(1e-30) * np.float32(1e-10) > 0
        pending.pop()

    tape = ops.record(lambda: (ops.dot(x, x), ops.call(check), ops.add(x, x, x)))
    tape.play()
    with pytest.raises(IndexError):
        tape.play()
    assert x[0] == 4


def test_tape_in_a_reference_cycle_is_collected(ops):
    class Owner:
        def __init__(self):
            self.tape = ops.record(lambda: ops.call(id, self))

    owner = weakref.ref(Owner())
    gc.collect()
    assert owner() is None


def test_repeat_feeds_arrays_and_numbers_and_stops_at_a_result_that_is_not_finite(ops):
    w, g, rate, results = np.zeros(1, np.float32), np.ones(1, np.float32), np.zeros(()), []
    tape = ops.record(lambda: (ops.dot(g, g), ops.sgd(w, g, None, rate, 0.0, False)))
    feeds = [(g, np.float32([1, 2, np.inf, 3])), (rate, np.float64([10, 100, 1, 1]))]
    tape.repeat(4, feeds, results)
    assert (results, w.item()) == ([1, 4], -210)
    with pytest.raises(ValueError, match="5 rows"):
        tape.repeat(5, feeds, results)
