import numpy as np
import pytest

from nnframe import metrics

peer = pytest.importorskip("sklearn.metrics")
RNG = np.random.default_rng(0)
weightings = pytest.mark.parametrize("weights", [None, RNG.random(200)], ids=["even", "weighted"])


@weightings
@pytest.mark.parametrize("classes", [2, 5])
def test_classification_matches_scikit_learn(classes, weights):
    labels = RNG.integers(classes, size=200)
    odds = RNG.integers(1, 4, (200, classes)) + np.eye(classes)[labels]  # With many ties.
    odds /= odds.sum(axis=1, keepdims=True)
    called, two, by = odds.argmax(axis=1), classes == 2, {"sample_weight": weights}
    for ours, given, theirs in [
        (metrics.accuracy, called, peer.accuracy_score(labels, called, **by)),
        (metrics.balanced_accuracy, called, peer.balanced_accuracy_score(labels, called, **by)),
        (
            metrics.f1,
            called,
            peer.f1_score(labels, called, average="binary" if two else "macro", **by),
        ),
        (
            metrics.roc_auc,
            odds,
            peer.roc_auc_score(labels, odds[:, 1] if two else odds, multi_class="ovr", **by),
        ),
        (metrics.log_loss, odds, peer.log_loss(labels, odds, **by)),
    ]:
        assert ours(labels, given, weights) == pytest.approx(theirs, abs=1e-12), ours.__name__


@weightings
@pytest.mark.parametrize("shape", [(200,), (200, 3)])
@pytest.mark.parametrize(
    "ours, theirs",
    [("rmse", "root_mean_squared_error"), ("mae", "mean_absolute_error"), ("r2", "r2_score")],
)
def test_regression_matches_scikit_learn(ours, theirs, shape, weights):
    values, predicted = RNG.normal(size=(2, *shape))
    expected = getattr(peer, theirs)(values, predicted, sample_weight=weights)
    assert getattr(metrics, ours)(values, predicted, weights) == pytest.approx(expected, abs=1e-12)


def test_edge_cases():
    assert np.isnan(metrics.roc_auc([1, 1], [0.2, 0.9]))
    assert metrics.r2([1, 1], [1, 2]) == peer.r2_score([1, 1], [1, 2])
    assert metrics.rmse([1, 2], [[1], [2]]) == 0
