import numpy as np
import pytest

import nnframe as nn
from nnframe.layers.ridge import PENALTIES

RNG = np.random.default_rng(0)


def solved(x, y, weights=None, **settings):
    model = nn.MLP([nn.Ridge(nout=y.shape[1], **settings)])
    model.initialize(nn.CPU(dtype="float64"), x.shape[1])
    model.layers[0].solve(x, y, weights)
    return model


@pytest.mark.parametrize("noise", [0.01, 3])
def test_it_matches_scikit_learns_leave_one_out_ridge(noise):
    peer = pytest.importorskip("sklearn.linear_model").RidgeCV(PENALTIES * 40)
    x = RNG.normal(size=(40, 12)) + 3 * RNG.normal(size=(40, 1))
    y = x[:, :2] - x[:, 2:4] + noise * RNG.normal(size=(40, 2))
    scaled = x / x.std(axis=0)
    np.testing.assert_allclose(solved(x, y).predict(x), peer.fit(scaled, y).predict(scaled), 1e-6)


def test_it_undoes_the_squashing_and_has_that_gradient():
    z = RNG.normal(size=(50, 3)) * 4
    x = np.c_[z[:, :1] / np.sqrt(1 + (z[:, :1] / 3) ** 2), z[:, 1:]]
    model = solved(x, 2 * z[:, :1] - z[:, 2:] + 1, columns=[2, 0], squashed=[0])
    np.testing.assert_allclose(model.predict(x), 2 * z[:, :1] - z[:, 2:] + 1, atol=1e-4)
    model.compute_gradients(x, grad_loss=np.ones((50, 1)))
    slopes = np.c_[2 * (1 + (z[:, 0] / 3) ** 2) ** 1.5, np.zeros(50), -np.ones(50)]
    np.testing.assert_allclose(model.input_grad, slopes, 1e-4)


def test_solve_refuses_targets_that_are_not_finite():
    with pytest.raises(nn.NNFrameError, match="solve needs finite"):
        solved(np.eye(3), np.full((3, 1), np.nan))
