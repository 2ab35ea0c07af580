"""Weights from every source, at any batch size."""

import numpy as np
import pytest

import nnframe as nn

LABELS = np.array(["no", "no", "yes", "no", "no", "yes", "no", "no", "no", "yes", "no", "no"])
TWICE = 1 + (LABELS == "yes")


def mean_gradient(labels, batch_size, weights=None, **settings):
    """Of the bias, over an epoch in which the model stays at zero."""

    class Sum(nn.Callback):
        total, steps = 0, 0

        def on_step(self, run):
            self.total += run.model.layers[0].bias.grad.astype(float)
            self.steps += 1

    columns = {"x": np.arange(len(labels)) % 2.5, "y": labels, "w": weights}
    columns = {name: column for name, column in columns.items() if column is not None}
    table = nn.Table(columns, "y", validation_pct=0, test_pct=0, **settings)
    model = nn.MLP([nn.Dense(initializer="Constant")], learning_rule=nn.SGD(0))
    nn.Train(table, model, 1, batch_size=batch_size, callbacks=[watcher := Sum()]).run()
    return watcher.total / watcher.steps


@pytest.mark.parametrize("batch_size", [1, 3, 12])
@pytest.mark.parametrize(
    "settings", [{"weights": TWICE, "weight": "w"}, {"class_weights": {"yes": 2}}]
)
def test_a_weight_of_two_has_the_gradient_of_a_row_given_twice(batch_size, settings):
    # 6 of 15 rows say yes, and the model says a half.
    expected = [0.5 - 9 / 15, 0.5 - 6 / 15]
    assert mean_gradient(LABELS.repeat(TWICE), 5) == pytest.approx(expected, abs=1e-6)
    assert mean_gradient(LABELS, batch_size, **settings) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("batch_size", [1, 12])
def test_balanced_classes_count_alike_beside_a_column_of_weights(batch_size):
    settings = {"weights": np.arange(12.0), "weight": "w", "class_weights": "balanced"}
    assert mean_gradient(LABELS, batch_size, **settings) == pytest.approx([0, 0], abs=1e-6)


@pytest.mark.parametrize("own_model", [False, True])
def test_balanced_weights_give_even_odds_for_a_rare_class_without_signal(own_model):
    rng = np.random.default_rng(0)
    columns = {"x": rng.integers(2, size=20_000), "y": rng.random(20_000) < 0.01}
    table = nn.Table(columns, "y", class_weights="balanced")
    model = nn.MLP([nn.Dense()], learning_rule=nn.Adam(nn.CosineDecay(0.01))) if own_model else None
    result = nn.Train(table, model, 3, batch_size=32, ensemble=2).run()
    assert result.predictor.predict_proba({"x": [0, 1]})[:, 1].mean() == pytest.approx(
        0.5, abs=0.06
    )
