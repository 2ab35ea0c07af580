"""Twenty steps beside PyTorch and optax."""

import numpy as np
import pytest

import nnframe as nn
from nnframe.component import builtin_types

torch = pytest.importorskip("torch")

# Our Adam places epsilon as TensorFlow 1 does. One too small to matter makes the two alike.
TINY = 1e-30
PEERS = [
    (nn.SGD(0.1, weight_decay=0.1), "SGD", {"lr": 0.1, "weight_decay": 0.1}),
    (nn.Momentum(0.1, nesterov=True), "SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    (
        nn.Adam(0.1, epsilon=TINY, weight_decay=0.1),
        "Adam",
        {"lr": 0.1, "eps": TINY, "weight_decay": 0.1},
    ),
    (nn.AdamW(0.1, epsilon=TINY), "AdamW", {"lr": 0.1, "eps": TINY}),
    (nn.RMSProp(0.01), "RMSprop", {"lr": 0.01, "alpha": 0.9}),
    (nn.AdaGrad(0.1), "Adagrad", {"lr": 0.1}),
    (nn.AdaDelta(), "Adadelta", {}),
]
RNG = np.random.default_rng(0)
START, GRADS = RNG.normal(size=(6, 3)), RNG.normal(size=(20, 6, 3))
CLOSE = {"float64": 1e-10, "float32": 1e-5, "float16": 4e-3}


def ours(at, rule):
    (w,), rule = at.parameters(START), type(rule).from_config(rule.get_config())
    for g in GRADS:
        rule.apply_gradients([(at.grad(g), w)])
    return w.value


def in_torch(name, options, grads, before_step=lambda w: None):
    w = torch.tensor(START, requires_grad=True)
    optimizer = getattr(torch.optim, name)([w], **options)
    for g in grads:
        w.grad = g.clone() if torch.is_tensor(g) else torch.tensor(g)
        before_step(w)
        optimizer.step()
    return w.detach().numpy()


@pytest.mark.parametrize(
    "rule, name, options", PEERS, ids=lambda v: v if isinstance(v, str) else ""
)
def test_matches_pytorch(at, rule, name, options):
    np.testing.assert_allclose(
        ours(at, rule), in_torch(name, options, GRADS), atol=CLOSE[at.dtype], rtol=0
    )


@pytest.mark.parametrize("kind, limit", [("value", 0.5), ("norm", 4.0)])
def test_clipping_matches_pytorch(at, kind, limit):
    clip = getattr(torch.nn.utils, f"clip_grad_{kind}_")
    expected = in_torch("SGD", {"lr": 0.1}, GRADS, lambda w: clip(w, limit))
    got = ours(at, nn.SGD(0.1, **{f"clip_{kind}": limit}))
    np.testing.assert_allclose(got, expected, atol=max(CLOSE[at.dtype], 1e-6))  # It adds 1e-6.


@pytest.fixture(scope="module")
def lion_in_optax():
    optax, jax = pytest.importorskip("optax"), pytest.importorskip("jax")
    with jax.enable_x64():
        w, lion = START, optax.lion(0.01, weight_decay=0.1)
        state = lion.init(w)
        for g in GRADS:
            change, state = lion.update(g, state, w)
            w = optax.apply_updates(w, change)
        return np.array(w)


def test_lion_matches_optax(at, lion_in_optax):
    got = ours(at, nn.Lion(0.01, weight_decay=0.1))
    np.testing.assert_allclose(got, lion_in_optax, atol=CLOSE[at.dtype], rtol=0)


IDS = RNG.integers(6, size=(20, 6)) // RNG.integers(1, 4, size=(20, 1))  # Repeated and changing.


def test_sparse_adam_matches_pytorch(at):
    (w,), rule = at.parameters(START), nn.Adam(0.1)
    for ids, g in zip(IDS, GRADS, strict=True):
        rule.apply_gradients([(nn.SparseRows(ids, g), w)])
    grads = [
        torch.sparse_coo_tensor(ids[None], g, START.shape, check_invariants=True)
        for ids, g in zip(IDS, GRADS, strict=True)
    ]
    expected = in_torch("SparseAdam", {"lr": 0.1}, grads)
    np.testing.assert_allclose(w.value, expected, atol=CLOSE[at.dtype], rtol=0)


@pytest.mark.parametrize("name", sorted(builtin_types(nn.LearningRule)))
def test_rule_that_is_not_lazy_gives_the_dense_result(at, name):
    sparse, dense = at.parameters(START, START)
    eager, plain = (getattr(nn, name)(0.01, weight_decay=0.1, lazy=lazy) for lazy in (False, True))
    for ids, g in zip(IDS, GRADS, strict=True):
        eager.apply_gradients([(nn.SparseRows(ids, g), sparse)])
        plain.apply_gradients([(np.eye(6)[ids].T @ g, dense)])
    np.testing.assert_allclose(sparse.value, dense.value, atol=CLOSE[at.dtype], rtol=0)
