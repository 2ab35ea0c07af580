"""A model that cannot suit its data says why."""

import numpy as np
import pytest

import nnframe as nn

X = np.random.default_rng(0).normal(size=(100, 4))
Y = (X[:, 0] > 0).astype(int)


@pytest.mark.parametrize(
    "last, cost, message",
    [
        (nn.Dense(1, "sigmoid"), nn.BinaryCrossEntropy(), "BinaryCrossEntropy takes logits"),
        (nn.Dense(7), None, "gives 7 outputs, but there are 2 classes"),
    ],
)
def test_a_last_layer_that_does_not_suit_the_cost_warns(last, cost, message):
    with pytest.warns(UserWarning, match=message):
        nn.Train(nn.Arrays(X, Y), nn.MLP([last], cost), 1).run()


def test_softmax_is_refused_with_the_reason():
    with pytest.raises(nn.NNFrameError, match="CrossEntropy takes logits"):
        nn.Dense(2, "softmax")


def test_a_bounded_output_for_a_tables_target_warns():
    table = nn.Table({"x": X[:, 1], "y": np.exp(X[:, 0])}, "y")
    with pytest.warns(UserWarning, match="ends in softplus, but the target is standardised"):
        nn.Train(table, nn.MLP([nn.Dense(1, "softplus")]), 1).run()


def test_a_train_file_given_the_checkers_type_is_told_the_command(cli, root):
    done = cli("run", root / "experiments/own_layer.yaml", "type=GradientChecker")
    assert done.status == 2 and "nnframe check" in done.err


@pytest.mark.parametrize("kernels", ["numpy", "auto"])
@pytest.mark.parametrize("wrap", [lambda layer: layer, lambda layer: nn.Sequential([layer])])
def test_float16_keeps_category_codes_apart(kernels, wrap):
    model = nn.MLP([wrap(nn.ColumnEmbedding([0], [3000], 1))])
    model.initialize(nn.CPU(dtype="float16", kernels=kernels), 1)
    table = model.parameters()[0]
    table.value = np.arange(table.size).reshape(table.shape) % 100
    assert model.predict([[2048.0], [2049.0], [2051.0]]).ravel().tolist() == [48, 49, 51]
