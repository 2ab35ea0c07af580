import numpy as np
import pytest

import nnframe as nn


def draw(initializer, shape=(300, 100)):
    return initializer(shape, np.random.default_rng(0))


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
@pytest.mark.parametrize(
    "kind, variance", [(nn.Glorot, 2 / 400), (nn.He, 2 / 300), (nn.LeCun, 1 / 300)]
)
def test_variance_follows_the_paper(kind, variance, distribution):
    assert draw(kind(distribution)).var() == pytest.approx(variance, rel=0.03)


def test_fans_of_a_kernel_count_its_window():
    assert draw(nn.Glorot(), (3, 3, 40, 60)).var() == pytest.approx(2 / 900, rel=0.03)


def test_plain_draws():
    uniform, normal = draw(nn.Uniform(1, 3)), draw(nn.Normal(5, 2))
    assert (uniform.min(), uniform.max()) == pytest.approx((1, 3), abs=0.01)
    assert (normal.mean(), normal.std()) == pytest.approx((5, 2), abs=0.05)
    assert (draw(nn.Constant(7)) == 7).all()
    assert nn.Constant([1.0, 2.0])((2, 2), None).tolist() == [[1, 2], [1, 2]]
    with pytest.raises(nn.NNFrameError, match="has 2 values, for a parameter of shape"):
        nn.Constant([1.0, 2.0])((2, 3), None)


@pytest.mark.parametrize("shape", [(8, 3), (3, 8)])
def test_orthogonal(shape):
    assert np.linalg.svd(draw(nn.Orthogonal(2), shape), compute_uv=False) == pytest.approx([2] * 3)


@pytest.mark.parametrize(
    "activation, variance", [("relu", 2 / 300), ("selu", 1 / 300), ("tanh", 2 / 400)]
)
def test_default_suits_the_activation(activation, variance):
    layer = nn.Dense(100, activation)
    nn.MLP([layer]).initialize(nn.CPU(), 300)
    assert layer.weights.value.var() == pytest.approx(variance, rel=0.03)
