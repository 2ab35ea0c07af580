import numpy as np
import pytest

import nnframe as nn

X = np.random.default_rng(0).normal(5, 2, (33, 4))


def built(*layers, shape=4, **backend):
    model = nn.MLP(list(layers))
    model.initialize(nn.CPU(**backend), shape)
    return model


def test_last_batch_of_one_row_trains_and_leaves_the_averages_sound():
    norm = nn.BatchNorm(decay=0.0)
    data = nn.Arrays(X, (X[:, 0] > 5).astype(int), validation_pct=0)
    result = nn.Train(dataset=data, model=nn.MLP([norm, nn.Dense()]), epochs=3, batch_size=32).run()
    assert np.isfinite(result.predictor.predict_proba(X)).all()
    without_one = [np.delete(X, row, axis=0).var(axis=0, ddof=1) for row in range(33)]
    assert any(np.allclose(norm.variance.value, each) for each in without_one)


@pytest.mark.parametrize("frozen", ["itself", "its container"])
def test_frozen_batch_norm_uses_its_averages_and_keeps_them(frozen):
    norm = nn.BatchNorm(epsilon=3.0, trainable=frozen != "itself")
    model = built(nn.Sequential([norm], trainable=frozen == "itself"))
    np.testing.assert_allclose(model.fprop(X, train=True), X / 2, rtol=1e-6)
    assert (norm.mean.value.tolist(), norm.variance.value.tolist()) == ([0] * 4, [1] * 4)


@pytest.mark.parametrize("kernels", ["auto", "numpy"])
@pytest.mark.parametrize(("kind", "axis"), [(nn.BatchNorm, 0), (nn.LayerNorm, 1)])
def test_large_offset_does_not_swamp_the_variance(kind, axis, kernels):
    x = np.float32(1e4 + np.random.default_rng(0).normal(size=(5000, 40))).astype(float)
    wanted = (x - x.mean(axis, keepdims=True)) / x.std(axis, keepdims=True)
    outputs = built(kind(), shape=40, kernels=kernels).fprop(x, train=True)
    np.testing.assert_allclose(outputs, wanted, atol=3e-3)


@pytest.mark.parametrize("kernels", ["auto", "numpy"])
def test_constant_feature_becomes_the_bias(kernels):
    model = built(nn.BatchNorm(), kernels=kernels)
    assert not model.fprop(np.full((9001, 4), 1234.567), train=True).any()
