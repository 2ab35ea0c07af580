import numpy as np
import pytest

import nnframe as nn
from nnframe.backends.numpy_ops.activations import FORMULAS

RNG = np.random.default_rng(0)


def built(layers, shape, **backend):
    model = nn.MLP(layers)
    model.initialize(nn.CPU(**backend), shape)
    return model


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("activation", [name for name in FORMULAS if name != "linear"])
def test_dense_and_activation_match_pytorch(activation, fused):
    torch = pytest.importorskip("torch")
    dense = nn.Dense(
        4, activation if fused else None, bias_initializer="Normal", scale_by_fan_in=fused
    )
    model = built([dense] if fused else [dense, nn.Activation(activation)], (2, 9), dtype="float64")
    x, dy = 3 * RNG.normal(size=(5, 2, 9)), RNG.normal(size=(5, 2, 4))
    leaves = [
        torch.tensor(a, requires_grad=True) for a in (x, dense.weights.value, dense.bias.value)
    ]
    y = getattr(torch.nn.functional, activation.removesuffix("_tanh"))(
        leaves[0] @ leaves[1] / (3 if fused else 1) + leaves[2],
        **({"approximate": "tanh"} if activation == "gelu_tanh" else {}),
    )
    y.backward(torch.tensor(dy))
    grads = [grad for grad, _ in model.compute_gradients(x, grad_loss=dy)]
    np.testing.assert_allclose(model.predict(x), y.detach(), atol=1e-10)
    for got, leaf in zip([model.input_grad, *grads], leaves, strict=True):
        np.testing.assert_allclose(got, leaf.grad, atol=1e-10)


def test_dropout_zeroes_its_share_and_keeps_the_mean():
    model, x = built([nn.Dropout(0.2)], 1000), np.ones((100, 1000))
    first, second = model.fprop(x, train=True), model.fprop(x, train=True)
    assert set(np.unique(first)) == {0, 1.25}
    assert (first == 0).mean() == pytest.approx(0.2, abs=0.005)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(0.04, abs=0.005)
    assert (model.predict(x) == 1).all()


def test_embedding_takes_ids_of_any_shape():
    table = nn.Embedding(9, 4)
    model, ids = built([table], (2, 3)), RNG.integers(9, size=(5, 2, 3), dtype=np.uint8)
    assert np.array_equal(model.predict(ids), table.weights.value[ids])


@pytest.mark.parametrize(
    "ids, message", [([[9]], r"in \[0, 9\), got 9"), ([[-1]], "got -1"), ([[0.5]], "integer ids")]
)
def test_embedding_refuses_bad_ids(ids, message):
    with pytest.raises(ValueError, match=rf"layers.0 \(Embedding\).*{message}"):
        built([nn.Embedding(9, 4)], 1).predict(ids)


def test_layer_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(
        ValueError, match=r"layers.0: Dense .* 100,000,000,000 parameters; .* 1.20TB"
    ):
        built([nn.Dense(10**9)], 100)
