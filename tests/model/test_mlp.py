import copy
import pickle

import numpy as np
import pytest

import nnframe as nn

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(12, 5)), RNG.integers(3, size=12)


def net(rule=None, dropout=0.0, **backend):
    layers = [nn.Dense(8, "relu"), nn.Dropout(dropout), nn.Dense(6, "tanh"), nn.Dense(3)]
    model = nn.MLP(layers, nn.CrossEntropy(), rule or nn.Momentum(0.1))
    model.initialize(nn.CPU(**{"dtype": "float64"} | backend), (5,))
    return model


def flat(model):
    return np.concatenate([p.value.ravel() for p in model.parameters()])


@pytest.mark.parametrize(
    "rule, name, options",
    [
        (nn.Momentum(0.1), "SGD", {"momentum": 0.9}),
        (nn.Adam(0.1, epsilon=1e-30), "Adam", {"eps": 1e-30}),
    ],
)
def test_ten_steps_match_pytorch(rule, name, options):
    torch = pytest.importorskip("torch")
    model = net(rule)
    theirs = [torch.tensor(p.value, requires_grad=True) for p in model.parameters()]
    optimizer = getattr(torch.optim, name)(theirs, lr=0.1, **options)
    w1, b1, w2, b2, w3, b3 = theirs
    for _ in range(10):
        logits = ((torch.tensor(X) @ w1 + b1).relu() @ w2 + b2).tanh() @ w3 + b3
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(Y))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert model.minimize(X, Y) == pytest.approx(loss.item(), abs=1e-10)
    np.testing.assert_allclose(
        flat(model), torch.cat([t.ravel() for t in theirs]).detach(), atol=1e-10, rtol=0
    )


def test_minimize_is_fprop_bprop_and_update():
    one, other = net(dropout=0.3), net(dropout=0.3)
    other.fprop(X, train=True)
    assert one.minimize(X, Y) == other.bprop(Y)
    other.update()
    assert np.array_equal(flat(one), flat(other))


def test_row_weights_are_like_repeated_rows():
    weighted, repeated, counts = net(), net(), np.arange(12) % 3
    cost = repeated.minimize(X.repeat(counts, axis=0), Y.repeat(counts))
    assert weighted.minimize(X, Y, weights=counts) == pytest.approx(cost)
    np.testing.assert_allclose(flat(weighted), flat(repeated), atol=1e-12)


def test_var_list_moves_only_those():
    model = net()
    before = [p.value.copy() for p in model.parameters()]
    model.minimize(X, Y, var_list=model.parameters()[2:3])
    moved = [
        not np.array_equal(p.value, old) for p, old in zip(model.parameters(), before, strict=True)
    ]
    assert moved == [False, False, True, False, False, False]


def test_results_are_copies():
    model = net()
    results = [
        model.fprop(X),
        model.predict(X),
        model.compute_gradients(X, Y)[0][0],
        model.input_grad,
    ]
    kept = copy.deepcopy(results)
    model.compute_gradients(-X, Y)
    assert all(map(np.array_equal, results, kept))


def test_predict_between_fprop_and_bprop_leaves_the_gradient_as_it_is():
    model, expected = net(), net().compute_gradients(X, Y)
    model.fprop(X, train=True)
    model.predict(-X)
    model.bprop(Y)
    assert all(map(np.array_equal, [p.grad for p in model.parameters()], [g for g, _ in expected]))


@pytest.mark.parametrize("between", [lambda m: m.bprop(Y), lambda m: m.fprop(X, False)])
def test_bprop_must_follow_its_own_training_fprop(between):
    model = net()
    model.fprop(X, train=True)
    between(model)
    with pytest.raises(ValueError, match="bprop must follow its own fprop"):
        model.bprop(Y)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copy_trains_on_like_the_original(clone, dtype):
    model = net(nn.Adam(0.1), 0.3, dtype=dtype)
    model.minimize(X, Y)
    twin = clone(model)
    assert [twin.minimize(X, Y) for _ in range(3)] == [model.minimize(X, Y) for _ in range(3)]


@pytest.mark.parametrize("rows", [0, 1, 2500])
def test_predict_takes_any_number_of_rows(rows):
    dense, x = nn.Dense(2), RNG.normal(size=(rows, 5))
    model = nn.MLP([dense])
    model.initialize(nn.CPU(), 5)
    np.testing.assert_allclose(model.predict(x), x @ dense.weights.value, atol=1e-5)


def test_float16_loses_no_small_gradient():
    model = nn.MLP([nn.Dense(1), nn.Dense(1, initializer=nn.Constant(1))])
    model.initialize(nn.CPU(dtype="float16"), 1)
    assert model.predict([[1.0]]).dtype == np.float16
    assert model.compute_gradients([[1.0]], grad_loss=1e-10)[0][0] == np.float32(1e-10)


def test_own_cost_is_averaged_by_the_model():
    class Cubed(nn.Cost):
        def fprop(self, outputs, targets):
            self.error = outputs - targets
            return (self.error**3).sum(axis=1)

        def bprop(self, dloss):
            return 3 * self.error**2 * dloss[:, None]

    model = nn.MLP([nn.Flatten()], Cubed())
    model.initialize(nn.CPU(), 1)
    model.compute_gradients([[1.0], [3.0]], [0.0, 1.0])
    assert model.input_grad.tolist() == [[1.5], [6]]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda m: m.predict(X[:, :4]), r"shape \(rows, 5\), got float64 of shape \(12, 4\)"),
        (lambda m: m.minimize(X), "Targets go with a cost"),
        (lambda m: m.minimize(X, Y, weights=-np.ones(12)), r"12 numbers in \[0, inf\)"),
        (lambda m: m.minimize(X, Y, grad_loss=np.ones(3)), r"grad_loss must .* \(12,\)"),
        (lambda m: nn.MLP([]).predict(X), "Call initialize"),
    ],
)
def test_bad_call(call, message):
    with pytest.raises(nn.NNFrameError, match=message):
        call(net())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_unaligned_array_is_taken(dtype):
    x = np.frombuffer(b" " + X.astype(dtype).tobytes(), dtype, offset=1).reshape(X.shape)
    assert not x.flags.aligned
    assert np.array_equal(net(dtype=dtype).predict(x), net(dtype=dtype).predict(X))
    assert net(dtype=dtype).minimize(x, Y) == net(dtype=dtype).minimize(X, Y)


@pytest.mark.parametrize("shape", [2.5, (3, -1), "5"])
def test_a_shape_is_whole_numbers(shape):
    with pytest.raises(nn.NNFrameError, match="A shape must be one or more whole numbers"):
        nn.MLP([nn.Dense(2)]).initialize(nn.CPU(), shape)


def test_one_hot_targets_are_told_their_remedy():
    with pytest.raises(nn.NNFrameError, match="one-hot rows, pass y.argmax"):
        net().minimize(X, np.eye(3, dtype=int)[Y])
