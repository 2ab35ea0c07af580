"""Models that hold every layer between them, through training, saving and resuming."""

import pickle
import signal

import numpy as np
import pytest

import nnframe as nn

X = np.random.default_rng(0).normal(size=(50, 6, 8))
Y = (X[:, 0, 0] > 0).astype(int)


def image_layers():
    block = [nn.Conv2D(4, padding="same", use_bias=False), nn.BatchNorm(), nn.Activation("silu")]
    return [
        nn.Reshape([6, 8, 1]),
        nn.Conv2D(4, (3, 2), "tanh", stride=(1, 2), padding=1),
        nn.Residual(block),
        nn.Parallel([nn.MaxPool2D(), [nn.AveragePool2D(), nn.Dropout(0.2)]]),
        nn.GlobalAveragePool(),
        nn.Dense(),
    ]


def sequence_layers():
    stack = [nn.RNN(5, sequence=True), nn.LayerNorm(), nn.GRU(4, sequence=True, masked=True)]
    return [nn.Sequential(stack, learning_rule=nn.SGD(0.1, momentum=0.9)), nn.LSTM(3), nn.Dense()]


class Interrupt(nn.Callback):
    """Stops a run as Ctrl-C would, in the middle of its second epoch."""

    armed = False

    def on_step(self, run):
        if self.armed and run.step == 5:
            signal.raise_signal(signal.SIGINT)


def training(layers, callbacks=(), **backend):
    return nn.Train(
        dataset=nn.Arrays(X, Y),
        model=nn.MLP(layers()),
        backend=nn.CPU(batch_size=16, **backend),
        epochs=3,
        gradient_check=False,
        callbacks=list(callbacks),
    )


@pytest.fixture(params=[image_layers, sequence_layers])
def layers(request):
    return request.param


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_saved_model_predicts_the_same_bits(layers, dtype, tmp_path):
    predictor = training(layers, dtype=dtype).run().predictor
    predictor.save(tmp_path / "model.safetensors")
    loaded = nn.load(tmp_path / "model.safetensors")
    assert np.ptp(predictor.predict_proba(X)[:, 0]) > 0.01
    np.testing.assert_array_equal(loaded.predict_proba(X), predictor.predict_proba(X))


def test_resumed_run_ends_with_the_same_bytes(layers, tmp_path):
    training(layers, [Interrupt()]).run(tmp_path / "whole")
    interrupt = Interrupt()
    interrupt.armed = True
    with pytest.raises(KeyboardInterrupt):
        training(layers, [interrupt]).run(tmp_path / "broken")
    training(layers, [Interrupt()]).resume(tmp_path / "broken")
    for name in "model.safetensors", "history.csv":
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_kernels_and_precisions_train_alike(layers):
    exact = training(layers, dtype="float64").run().predictor.predict_proba(X)
    for kernels in "auto", "numpy":
        probabilities = training(layers, kernels=kernels).run().predictor.predict_proba(X)
        np.testing.assert_allclose(probabilities, exact, atol=1e-5)


def test_pickled_model_trains_on_alike(layers):
    [model] = training(layers).run().predictor.models
    twin = pickle.loads(pickle.dumps(model))
    for each in model, twin:
        each.minimize(X, Y)
    np.testing.assert_array_equal(twin.predict(X), model.predict(X))
