import numpy as np
import pytest

import nnframe as nn

IDS = np.array([[3, 1, 2, 4], [2, 2, 0, 0], [4, 0, 0, 0]])
LABELS = np.where(IDS, IDS % 3, -1)


def tagger(kind, steps):
    layers = [kind(6, sequence=True, masked=True) for _ in range(2)]
    model = nn.MLP([nn.Embedding(5, 4, padding_id=0), *layers, nn.Dense(3)], nn.CrossEntropy())
    model.initialize(nn.CPU(), steps)
    return model


@pytest.mark.parametrize("kind", [nn.RNN, nn.LSTM, nn.GRU])
@pytest.mark.parametrize(
    "places", [[4, 4, 4], [0, 0, 0], [0, 1, 4]], ids=["after", "before", "amid"]
)
def test_more_padding_changes_neither_outputs_nor_cost_nor_training(kind, places):
    short, long = tagger(kind, 4), tagger(kind, 7)
    ids, labels = np.insert(IDS, places, 0, axis=1), np.insert(LABELS, places, -1, axis=1)
    for _ in range(3):
        assert long.minimize(ids, labels) == pytest.approx(short.minimize(IDS, LABELS), rel=1e-6)
    np.testing.assert_allclose(long.predict(ids)[ids > 0], short.predict(IDS)[IDS > 0], atol=1e-6)


def test_padding_id_gives_zeros_and_gets_no_gradient():
    model = nn.MLP([nn.Embedding(5, 2, padding_id=2)])
    model.initialize(nn.CPU(), 4)
    np.testing.assert_array_equal(model.fprop(IDS).any(axis=2), IDS != 2)
    [(gradient, _)] = model.compute_gradients(IDS)
    assert gradient.to_dense(5)[:, 0].tolist() == [5, 1, 0, 1, 2]


@pytest.mark.parametrize("masked", [False, True])
def test_blank_steps_are_read_unless_masked(masked):
    model = nn.MLP([layer := nn.RNN(1, "relu", masked=masked)])
    model.initialize(nn.CPU(), (3, 1))
    layer.weights.value, layer.recurrent_weights.value = [[1]], [[2]]
    outputs = model.predict([[[5], [0], [0]], [[0], [0], [0]]])
    assert outputs.tolist() == [[5 if masked else 20], [0]]


def test_child_that_ran_outside_training_still_gives_its_gradients():
    class Evaluated(nn.Layer):
        def build(self, shape):
            self.inner = self.child("inner", nn.GRU(3), shape)
            return self.inner.output_shape

        def fprop(self, x, train):
            return self.inner.fprop(x, False)

        def bprop(self, dy):
            return self.inner.bprop(dy)

    wrapped, plain = nn.MLP([Evaluated()]), nn.MLP([nn.GRU(3)])
    for model in wrapped, plain:
        model.initialize(nn.CPU(), (4, 1))
    for ours, theirs in zip(wrapped.parameters(), plain.parameters(), strict=True):
        ours.value = theirs.value
    for model in wrapped, plain:
        model.compute_gradients(IDS[:, :, None])
    assert plain.input_grad.any()
    np.testing.assert_array_equal(wrapped.input_grad, plain.input_grad)


def test_lstm_learns_to_recall_the_first_of_a_varying_number_of_steps():
    rng = np.random.default_rng(0)
    ids = rng.integers(1, 4, (400, 10)) * (np.arange(10) < rng.integers(1, 11, (400, 1)))
    layers = [nn.Embedding(4, 8, padding_id=0), nn.LSTM(16, masked=True), nn.Dense()]
    model = nn.MLP(layers, learning_rule=nn.Adam(0.02))
    data = nn.Arrays(ids[:300], ids[:300, 0] - 1)
    result = nn.Train(dataset=data, model=model, epochs=15, batch_size=32).run()
    np.testing.assert_array_equal(result.predictor.predict(ids[300:]), ids[300:, 0] - 1)
