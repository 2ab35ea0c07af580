import numpy as np
import pytest

import nnframe as nn


def built(layer, width, dtype="float32"):
    model = nn.MLP([layer])
    model.initialize(nn.CPU(dtype=dtype), width)
    return model


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_bag_is_a_sparse_row_of_length_one(dtype):
    model = built(nn.Sequential([nn.Columns(1), bag := nn.BagEmbedding(100_000, 1)]), 4, dtype)
    weights = np.zeros((100_000, 1))
    weights[[0, 1, 99_999]] = [[1], [10], [100]]
    bag.weights.value = weights
    rows = [[9, 128 + 3, 99_999 * 128 + 4, 0], [9, 5, 100_000 * 128 + 1, -7], [9, 0, 0, 0]]
    np.testing.assert_allclose(model.predict(np.float32(rows)).ravel(), [6 + 80, 1, 0], 1e-3)


@pytest.mark.parametrize("span", [(3, None), (2, 2), (0, 4)])
def test_columns_that_the_input_lacks_are_refused(span):
    with pytest.raises(nn.NNFrameError, match="needs start < stop <= 3"):
        built(nn.Columns(*span), 3)
