import numpy as np
import pytest

from nnframe.autodiff import Trace, value_of


@pytest.fixture
def derive():
    """Gives a function's value, random weights for it, and the gradients of the weighted sum."""

    def run(function, *arrays):
        with Trace() as trace:
            watched = [trace.watch(array) for array in arrays]
            y = function(*watched)
        value = np.array(value_of(y))
        dy = np.random.default_rng(1).normal(size=value.shape).astype(value.dtype)
        given = dy.copy()
        trace.backward([(y, given)])
        np.testing.assert_array_equal(given, dy, "the caller's gradient changed")
        np.testing.assert_array_equal(value_of(y), value, "the output changed")
        grads = [trace.gradient(x) for x in watched]
        pairs = zip(arrays, grads, strict=True)
        return value, dy, [np.zeros_like(array) if g is None else g for array, g in pairs]

    return run
