import numpy as np
import pytest

import nnframe as nn

RNG = np.random.default_rng(0)
OUTPUTS, LABELS, VALUES = 3 * RNG.normal(size=(7, 4)), RNG.integers(4, size=7), RNG.random((7, 4))
DLOSS = RNG.random(7)
CLASS_WEIGHTS = [0.5, 1.0, 2.0, 0.0]
VALUE_COSTS = [nn.MeanSquaredError, nn.MeanAbsoluteError, nn.Huber, nn.BinaryCrossEntropy]


@pytest.mark.parametrize(
    "cost, targets, function, options",
    [
        (nn.CrossEntropy(), LABELS, "cross_entropy", {}),
        (nn.CrossEntropy(0.2), LABELS, "cross_entropy", {"label_smoothing": 0.2}),
        (
            nn.CrossEntropy(0.2, CLASS_WEIGHTS),
            LABELS,
            "cross_entropy",
            {"label_smoothing": 0.2, "weight": CLASS_WEIGHTS},
        ),
        (nn.BinaryCrossEntropy(), VALUES, "binary_cross_entropy_with_logits", {}),
        (nn.MeanSquaredError(), VALUES, "mse_loss", {}),
        (nn.MeanAbsoluteError(), VALUES, "l1_loss", {}),
        (nn.Huber(2.0), VALUES, "huber_loss", {"delta": 2.0}),
    ],
)
def test_matches_pytorch(cost, targets, function, options):
    torch = pytest.importorskip("torch")
    outputs = torch.tensor(OUTPUTS, requires_grad=True)
    options = {k: torch.tensor(v).double() if k == "weight" else v for k, v in options.items()}
    losses = getattr(torch.nn.functional, function)(
        outputs, torch.tensor(targets), reduction="none", **options
    )
    losses = losses.reshape(7, -1).mean(1)
    losses.backward(torch.tensor(DLOSS))
    np.testing.assert_allclose(cost.fprop(OUTPUTS, targets), losses.detach(), atol=1e-12)
    np.testing.assert_allclose(cost.bprop(DLOSS), outputs.grad, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "cost, targets, expected",
    [(nn.CrossEntropy, [1, 1], 1e4), (nn.BinaryCrossEntropy, [[0, 1], [0, 1]], 5e3)],
)
def test_stable_at_huge_logits(cost, targets, expected, dtype):
    model = nn.MLP([nn.Flatten()], cost())
    model.initialize(nn.CPU(dtype=dtype), 2)
    logits = [[1e4, -1e4], [-1e4, 1e4]]
    model.fprop(logits, train=True)
    assert model.bprop(targets) == pytest.approx(expected)
    model.compute_gradients(logits, targets)
    np.testing.assert_allclose(model.input_grad, np.array([[1, -1], [0, 0]]) * expected / 2e4)


@pytest.mark.parametrize("cost", VALUE_COSTS)
def test_column_against_vector_does_not_broadcast(cost):
    outputs, targets = OUTPUTS[:, :1].copy(), VALUES[:, 0]
    assert np.array_equal(cost().fprop(outputs, targets), cost().fprop(outputs, targets[:, None]))
    with pytest.raises(ValueError, match=r"shape, \(7, 4\), got \(7,\)"):
        cost().fprop(OUTPUTS, targets)


def test_padded_steps_cost_nothing():
    cost, logits = nn.CrossEntropy(), RNG.normal(size=(1, 5, 3))
    short = cost.fprop(logits[:, :3].copy(), np.array([[0, 2, 1]]))
    assert cost.fprop(logits, np.array([[0, 2, 1, -1, -1]])) == pytest.approx(short)
    assert not cost.bprop(np.ones(1))[0, 3:].any()


@pytest.mark.parametrize(
    "targets, message",
    [
        ([0, 4], "label of row 1 is 4, out of the range 0 to 3"),
        ([0, -1], "row 1 is -1"),
        (np.eye(4, dtype=int)[:2], "integer labels of shape"),
        (np.ones((2, 4)), "add up to 1, but those of row 0 do not"),
    ],
)
def test_bad_labels(targets, message):
    model = nn.MLP([nn.Dense(4)], nn.CrossEntropy())
    model.initialize(nn.CPU(), 4)
    with pytest.raises(ValueError, match=message):
        model.minimize(OUTPUTS[:2], targets)
