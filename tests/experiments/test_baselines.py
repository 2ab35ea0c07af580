import numpy as np
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss, root_mean_squared_error

import nnframe as nn
from nnframe.experiments.training.baselines import baselines

RNG = np.random.default_rng(0)
X, HEAVY = RNG.uniform(-1, 1, 2000), RNG.random(2000) < 0.3
W = np.where(HEAVY, 50.0, 1.0)


def scores(y):
    table = nn.Table({"x": X, "w": W, "y": y}, "y", weight="w")
    table.load()
    data = table.data
    return baselines(data, data.plan.scored("test")), data.x, data.rows["train"], data.rows["test"]


@pytest.mark.parametrize("name, peer", [("constant", DummyRegressor), ("linear", LinearRegression)])
def test_values_are_fitted_with_the_rows_weights(name, peer):
    y = np.where(HEAVY, 5 + 3 * X, -3 * X)
    found, x, train, test = scores(y)
    predicted = peer().fit(x[train], y[train], W[train]).predict(x[test])
    expected = root_mean_squared_error(y[test], predicted, sample_weight=W[test])
    assert found[name]["rmse"] == pytest.approx(expected, rel=1e-3)


def test_classes_are_fitted_with_the_rows_weights():
    y = np.where(HEAVY, X > 0.4, X < 0.4)  # The light rows are more, and say the opposite.
    found, x, train, test = scores(y)
    shares = DummyClassifier().fit(x[train], y[train], W[train]).predict_proba(x[test])
    expected = log_loss(y[test], shares, sample_weight=W[test])
    assert found["constant"]["log_loss"] == pytest.approx(expected, rel=1e-5)
    assert found["linear"]["accuracy"] > 0.85
