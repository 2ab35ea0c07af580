import numpy as np
import pytest

import nnframe as nn


class Record(nn.Callback):
    def on_start(self, run):
        self.weights = []

    def on_step(self, run):
        self.weights.append(run.model.layers[0].weights.value.copy())


def trained(average, validation_pct):
    x = np.random.default_rng(0).normal(size=(20, 3))
    data = nn.Arrays(x, x.sum(axis=1), validation_pct=validation_pct, test_pct=0)
    model, record = nn.MLP([nn.Dense()], learning_rule=nn.SGD(0.02)), Record()
    train = nn.Train(data, model, 5, batch_size=10, callbacks=[record], average_weights=average)
    return train.run(), np.array(record.weights)


@pytest.mark.parametrize("validation_pct", [0, 20])
def test_the_average_is_kept_and_leaves_the_steps_alone(validation_pct):
    result, steps = trained(True, validation_pct)
    np.testing.assert_array_equal(steps, trained(False, validation_pct)[1])
    # Polynomial decay gives the k-th update a weight of k (k + 1) (k + 2).
    expected = np.average(steps[1::2], axis=0, weights=[k * (k + 1) * (k + 2) for k in range(1, 6)])
    np.testing.assert_allclose(result.predictor.models[0].layers[0].weights.value, expected, 1e-5)
    if validation_pct:
        assert result.history[-1]["validation_cost"] == result.metrics["validation"]["cost"]


@pytest.mark.parametrize("tolerance, kept", [(None, 2), (0.1, 4), (0.25, 5)])
def test_the_latest_epoch_within_the_tolerance_of_the_best_is_kept(tolerance, kept):
    scores = [2, 1, 1.3, 1.09, 1.18]

    class Scripted(nn.Metric):
        higher_is_better = False

        def __call__(self, *_):
            return scores.pop(0) if scores else 0

    options = {"metrics": [Scripted()], "monitor": "scripted", "tolerance": tolerance}
    train = nn.Train(nn.Arrays(np.eye(10), np.arange(10.0) / 3), nn.MLP([nn.Dense()]), 5, **options)
    assert train.run().best_epoch == kept
