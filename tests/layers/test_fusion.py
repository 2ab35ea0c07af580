"""Where no gradient passes, a convolution and the layers after it run as one op."""

import numpy as np
import pytest

import nnframe as nn
from nnframe.model.state import holders

X = np.random.default_rng(1).normal(size=(5, 15, 12, 3))


def network(dtype="float32", threads=None, **options):
    def conv(nout, size=3, **more):
        return [nn.Conv2D(nout, size, padding="same", **more), nn.BatchNorm()]

    layers = [
        *conv(32),
        nn.Activation("silu"),
        nn.Residual([*conv(32), nn.Activation(), *conv(32, use_bias=False)]),
        nn.Activation(),
        nn.Residual(conv(40, stride=2, groups=2), conv(40, 1, stride=2)),
    ]
    model = nn.MLP([nn.Sequential(layers, **options), nn.GlobalAveragePool(), nn.Dense(2)])
    model.initialize(nn.CPU(dtype=dtype, threads=threads), X.shape[1:])
    rng = np.random.default_rng(0)
    for holder in holders(model.root).values():
        if holder.value.ndim == 1:
            holder.value = rng.uniform(0.5, 1, holder.value.shape)
    return model


def layer_by_layer(layers, x):
    for layer in layers:
        if isinstance(layer, nn.Sequential):
            x = layer_by_layer(layer.layers, x)
        elif isinstance(layer, nn.Residual):
            x = layer_by_layer(layer.inner, x) + layer_by_layer(layer.shortcut, x)
        else:
            x = layer.fprop(x, False)
    return x


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_it_gives_what_the_layers_do_and_sees_their_weights_change(dtype, tolerance):
    model = network(dtype)
    for _ in range(2):
        np.testing.assert_allclose(model.predict(X), layer_by_layer(model.layers, X), tolerance)
        for parameter in model.parameters():
            parameter.array[...] *= 1.1


def test_a_rows_bits_depend_on_neither_its_batch_nor_the_threads():
    whole, model = network(threads=1).predict(X), network(threads=3)
    np.testing.assert_array_equal(model.predict(X), whole)
    np.testing.assert_array_equal([model.predict(row[None])[0] for row in X], whole)


def test_frozen_layers_in_training_give_what_they_predict_and_pass_a_wanted_gradient():
    model, exact = network(trainable=False), network("float64", trainable=False)
    np.testing.assert_array_equal(model.fprop(X, train=True), model.predict(X))
    model.bprop()
    for (expected, _), ours in zip(
        exact.compute_gradients(X), model.parameters()[-2:], strict=True
    ):
        np.testing.assert_allclose(ours.grad, expected, 1e-4)
    assert exact.input_grad.any()

    model.fprop(X, train=True)
    model.layers[0].trainable = True
    with pytest.raises(nn.NNFrameError, match="unfrozen after its fprop"):
        model.bprop()
