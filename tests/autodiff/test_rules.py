"""Every rule against PyTorch.

A case is NumPy code, then PyTorch code if that differs by more than `np.` for `torch.`. The arrays
that it may name are in `arrays`.
"""

import numpy as np
import pytest

from nnframe.autodiff import supported
from nnframe.autodiff.traced import METHODS, RULES

torch = pytest.importorskip("torch")
scipy = pytest.importorskip("scipy")

UNARY = """absolute square exp exp2 expm1 sin cos tan arctan sinh cosh tanh arcsinh deg2rad
    rad2deg sign floor ceil trunc positive negative reciprocal round""".split()  # noqa: SIM905
OF_FRACTIONS = ["sqrt", "log", "log2", "log10", "log1p", "arcsin", "arccos", "arctanh"]
BINARY = """add subtract multiply divide remainder fmod maximum minimum logaddexp hypot arctan2
    copysign""".split()  # noqa: SIM905
SPECIAL = ["expit", "logit", "erf", "erfc", "ndtr", "log_ndtr", "gammaln", "psi"]
AXES = ["None", "0", "-1", "(0, 2)"]
CASES = [
    *(f"np.{name}(x)" for name in UNARY),
    *(f"np.{name}(p)" for name in OF_FRACTIONS),
    *(f"np.{name}({pair})" for name in BINARY for pair in ["x, z", "v, x", "c, v"]),
    *(f"scipy.special.{name}(p) ~ torch.special.{name}(p)" for name in SPECIAL),
    *(
        f"{call}axis={axis}, keepdims={keep}) ~ torch.{peer}(x, dim={axis}, keepdim={keep}{extra})"
        for name, peer, extra in [
            ("sum", "sum", ""),
            ("mean", "mean", ""),
            ("max", "amax", ""),
            ("min", "amin", ""),
            ("var", "var", ", correction=0"),
            ("std", "std", ", correction=0"),
        ]
        for axis in AXES
        for call, keep in [(f"np.{name}(x, ", False), (f"x.{name}(", True)]
    ),
    *"""
    scipy.special.log_expit(x) ~ F.logsigmoid(x)
    scipy.special.xlogy(x, p) ~ torch.xlogy(x, p)
    np.cbrt(p) + np.fabs(x) ~ p ** (1 / 3) + x.abs()
    np.arccosh(1 + p)
    np.rint(x) + np.around(x) + x.round() + x ~ 3 * x.round() + x
    x // z + x % 0.3 ~ (x / z).floor() + x % 0.3
    np.heaviside(x * (x > 0), z) ~ torch.where(x > 0, 1, z)
    p ** x + x ** 2 + x ** 3 + p ** 0.5 + 2 ** x + p ** -1
    (x * (x > 0)) ** (p + 1) + (x * (x > 0)) ** 0
    np.maximum(x, x.round() * (x > 0) + x * (x < 0)) + np.minimum(x, x)
    np.where(x > 0, v, c) + np.where(z > 0, x, 1.0)
    np.clip(x, -0.5, 0.5) + x.clip(min=0) + np.clip(x, None, 0.1)
    np.clip(x, v, c)
    np.nan_to_num(np.where(x > 0, x, np.inf), posinf=2.0)
    np.add.outer(v, m) * np.subtract.outer(v, m) ~ (v[:, None, None] + m) * (v[:, None, None] - m)
    np.multiply.outer(v, v) ~ torch.outer(v, v)
    np.amax(x * (x < 0), 1) + np.amin(x, 1)
    np.var(x, 1, ddof=1) + np.std(x, 1, ddof=1) ~ x.var(1) + x.std(1)
    np.prod(x, 1) + (x * (x > -0.5)).prod(1)
    np.prod(m)
    np.add.reduce(x) + np.multiply.reduce(x) ~ x.sum(0) + x.prod(0)
    np.maximum.reduce(x, 1) + np.minimum.reduce(x, 1) ~ x.amax(1) + x.amin(1)
    np.logaddexp.reduce(x, -1, keepdims=True) ~ x.logsumexp(-1, True)
    np.add.accumulate(x) + np.multiply.accumulate(x, 1) ~ x.cumsum(0) + x.cumprod(1)
    np.cumsum(x, 1) + x.cumsum(-1) + np.cumprod(x * (x > -0.5), 1) + x.cumprod(0)
    np.cumsum(m) + np.cumprod(m) ~ m.flatten().cumsum(0) + m.flatten().cumprod(0)
    np.average(x, -1, v * v) + np.average(x, 2) ~ x @ (v * v) / (v @ v) + x.mean(2)
    np.average(x, weights=p) ~ (x * p).sum() / p.sum()
    np.sort(x, 1) + np.sort(x) ~ x.sort(1).values + x.sort().values
    np.sort(x, None) ~ x.flatten().sort().values
    np.median(x, 1) + np.median(x) ~ x.quantile(0.5, 1) + x.quantile(0.5)
    np.diff(x, 2, 1) * np.diff(x, 1, 1, prepend=z)[:, :1]
    np.linalg.norm(x) + np.linalg.norm(m, "fro") + np.linalg.norm(v * 0) + np.linalg.norm(v, 2)
    sum(np.linalg.norm(x, order, 1, True) for order in [None, 1, 2, 3, np.inf, -np.inf])
    np.linalg.norm(x * 0, 3, 1)
    x[1] + x[-1, ::-1] + x[0, :, :1] ~ x[1] + x[-1].flip(0) + x[0, :, :1]
    x[..., None, 1:]
    x[[0, 1, 1, -1]] + x[np.asarray([1, 1, 0, -2])]
    x[[0, 1, 1], :, [2, 0, 0]]
    x[x > 0]
    sum(row * i for i, row in enumerate(x))
    np.reshape(x, (-1, 1)) + x.reshape(-1, 1) + x.reshape((-1, 1))
    m.reshape(-1, order="F") ~ m.T.reshape(-1)
    np.ravel(x) + x.ravel() + x.flatten()
    np.squeeze(c) + c.squeeze(-1)
    np.expand_dims(m, (0, 2)) ~ m[None, :, None]
    np.atleast_2d(v) + np.atleast_1d(v.sum())
    np.transpose(x, (1, -1, 0)) + x.transpose(1, 2, 0) ~ 2 * x.permute(1, 2, 0)
    m.T + m.mT + np.matrix_transpose(m) + m.transpose() ~ 4 * m.T
    np.swapaxes(x, 0, 2) + x.swapaxes(-1, 0)
    np.moveaxis(x, 0, -1)
    np.broadcast_to(c, x.shape)
    np.copy(x) + x.copy() + x.astype(x.dtype) + np.astype(x, x.dtype) ~ 4 * x
    np.flip(x, (0, 2)) + np.fliplr(x) + np.flipud(x)
    np.rot90(x, 3, (0, 2))
    np.roll(x, (1, -2), (0, 2)) + np.roll(x, 3)
    np.tril(x, 1) + np.triu(x, -1)
    np.pad(x, [(0, 0), (1, 2), (2, 0)], constant_values=3) ~ F.pad(x, (2, 0, 1, 2), value=3)
    np.pad(m, 1) ~ F.pad(m, (1, 1, 1, 1))
    np.pad(x, [(0, 0), (1, 2), (2, 0)], "edge") ~ F.pad(x, (2, 0, 1, 2), "replicate")
    np.pad(x, [(0, 0), (1, 2), (2, 0)], "reflect") ~ F.pad(x, (2, 0, 1, 2), "reflect")
    np.pad(x, [(0, 0), (1, 2), (2, 0)], mode="wrap") ~ F.pad(x, (2, 0, 1, 2), "circular")
    np.take(x, [[0, 1], [1, -1]], 1) ~ x[:, torch.tensor([[0, 1], [1, -1]])]
    x.take([1, 1], axis=0) + np.take(x, 5) ~ x[[1, 1]] + x.flatten()[5]
    np.take_along_axis(x, np.argsort(z, 1) // 2, 1) ~ x.gather(1, z.argsort(1) // 2)
    np.repeat(x, 2, 1) + x.repeat(2, axis=1) ~ 2 * x.repeat_interleave(2, 1)
    np.tile(m, (2, 1, 3))
    np.delete(x, 0, 1) ~ x[:, 1:]
    np.diag(v, 1) + np.diag(m).sum()
    np.diagonal(x, 1, 1, 2) + x.diagonal(1, 1, 2)
    np.trace(m) + m.trace()
    np.lib.stride_tricks.sliding_window_view(x, (2, 3), (1, 2)) ~ x.unfold(1, 2, 1).unfold(2, 3, 1)
    np.concatenate([x, z[:, 1:], x], -2)
    np.concatenate([m, v], axis=None) ~ torch.cat([m.flatten(), v])
    np.append(x, z, 1) ~ torch.cat([x, z], 1)
    np.stack([x, z, x], -1)
    np.hstack([m, m * m]) + np.hstack([v, v.sum()]).sum()
    np.vstack([m.T, v])
    np.column_stack([v, m])
    np.split(x, [1, 2], 1)[2] * np.array_split(x, 2, 1)[0].sum() ~ x[:, 2:] * x.chunk(2, 1)[0].sum()
    np.hsplit(m, [1])[1].sum() * np.vsplit(m, [2])[0]
    np.zeros_like(x) + np.ones_like(x) * x + np.empty_like(x).ndim + np.full_like(x, 2.0)
    np.full_like(x, v.sum()) ~ v.sum().expand(x.shape)
    x @ m + np.matmul(c * v, m) + v @ m
    x @ v + (x @ z.mT).sum(-1) + v @ x.mT + v @ v
    x[:, None] @ z.mT
    m.T @ x.mT
    np.dot(x, m) + v.dot(m) + np.dot(v.sum(), m[0]) ~ x @ m + v @ m + v.sum() * m[0]
    np.dot(x, z.mT) ~ torch.einsum("abi,cdi->abcd", x, z)
    np.inner(x, z)
    np.outer(v, m[0]) * np.vdot(v, v)
    np.vecdot(x, v) ~ x @ v
    np.tensordot(x, z, ([2, 0], [-1, 0]))
    np.tensordot(x, m, 1) + np.tensordot(v, m, 0).sum()
    np.einsum("bti,io->bto", x, m)
    np.einsum("...i,...i", x, v)
    np.einsum("b...i,...i->b...", x, c)
    np.einsum("bti,bsi,io->bto", x, z, m)
    np.einsum("ji", m) + np.einsum("ij->", m)
    np.einsum("bii->bi", s) + np.einsum("bii,i->bi", s, v) + np.einsum("...ii", s)[:, None]
    np.einsum("bti,bsi->bts", np.tile(x, (4, 4, 4)), np.tile(z, (4, 4, 4)))
    np.linalg.solve(s, m) + np.linalg.solve(s[0], m)
    np.linalg.solve(s, v) + np.linalg.solve(s[0], v)
    np.linalg.inv(s)
    np.linalg.det(s) + np.linalg.slogdet(s)[1] * np.linalg.slogdet(-s[0]).sign
    np.linalg.cholesky(s @ s.mT)
    """.strip().splitlines(),
]
# These change an array, so `test_writes.py` has their cases.
WRITES = {"add.at", "fill_diagonal", ".fill", ".sort"}
PLAIN = {
    "np.{}(x)": """logical_not isfinite isinf isnan isneginf isposinf signbit all any argmax argmin
        argsort argwhere nonzero flatnonzero count_nonzero shape ndim size result_type iscomplexobj
        isrealobj""",
    "np.{}(x, z)": """less less_equal equal not_equal greater_equal greater logical_and logical_or
        logical_xor isclose allclose array_equal""",
    "np.{}(x, 1)": "argpartition",
    "np.{}(np.sort(v), np.sort(v))": "searchsorted digitize",
    "x.{}()": "all any argmax argmin argsort nonzero",
    "x.{}(1)": "argpartition",
}
PLAIN_CASES = [form.format(name) for form, names in PLAIN.items() for name in names.split()]


def arrays(seed, dtype=np.float64):
    rng = np.random.default_rng(seed)
    b, t, i, o = rng.integers(3, 7, 4)
    shapes = {"x": (b, t, i), "z": (b, t, i), "v": (i,), "c": (t, 1), "m": (i, o)}
    made = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    made["p"] = rng.uniform(0.1, 0.9, (b, t, i))
    made["s"] = rng.normal(size=(b, i, i)) + 4 * np.eye(i)
    return {name: array.astype(dtype) for name, array in made.items()}


def function(code, library=np):
    names = {"np": library, "scipy": scipy, "torch": torch, "F": torch.nn.functional}
    return eval(f"lambda {', '.join(arrays(0))}: {code}", names)


@pytest.mark.parametrize("case", CASES, ids=str.strip)
def test_gradient_matches_pytorch(case, derive):
    ours, _, theirs = case.partition(" ~ ")
    for seed in range(3):
        inputs = list(arrays(seed).values())
        value, dy, grads = derive(function(ours), *inputs)
        np.testing.assert_allclose(value, function(ours)(*inputs), 1e-12, 1e-12, strict=True)
        tensors = [torch.tensor(array, requires_grad=True) for array in inputs]
        y = function(theirs or ours, torch)(*tensors)
        np.testing.assert_allclose(value, y.detach(), 1e-9, 1e-9)
        expected = torch.autograd.grad(y, tensors, torch.tensor(dy), materialize_grads=True)
        for grad, peer in zip(grads, expected, strict=True):
            np.testing.assert_allclose(grad, peer.numpy(), 1e-9, 1e-9, strict=True)


@pytest.mark.parametrize("case", CASES, ids=str.strip)
def test_dtypes_are_numpys(case, derive):
    ours, inputs = function(case.partition(" ~ ")[0]), list(arrays(0, np.float32).values())
    value, _, grads = derive(ours, *inputs)
    assert value.dtype == ours(*inputs).dtype
    assert all(grad.dtype == np.float32 for grad in grads)


@pytest.mark.parametrize("case", PLAIN_CASES)
def test_result_without_a_gradient_is_plain(case, derive):
    inputs, results = list(arrays(0).values()), []
    derive(lambda *watched: results.append(function(case)(*watched)) or 0.0, *inputs)
    expected = function(case)(*inputs)
    assert type(results[0]) is type(expected)
    np.testing.assert_equal(results[0], expected)


def test_every_rule_has_a_case(derive, monkeypatch):
    unused = set(RULES) | {f".{name}" for name in METHODS}

    def spy(name, rule):
        return lambda *args, **kwargs: unused.discard(name) or rule(*args, **kwargs)

    for name, rule in RULES.items():
        monkeypatch.setitem(RULES, name, rule._replace(function=spy(name, rule.function)))
    for name, method in METHODS.items():
        monkeypatch.setitem(METHODS, name, spy(f".{name}", method))
    for case in CASES + PLAIN_CASES:
        run = function(case.partition(" ~ ")[0])
        derive(lambda *watched, run=run: [run(*watched), 0.0][1], *arrays(0).values())
    assert unused == WRITES


def test_supported_lists_the_rules_by_group():
    groups = supported()
    assert "np.linalg.norm" in groups["Reductions"]
    assert "scipy.special.erf" in groups["SciPy"]
    assert "astype" in groups["Methods"]
    assert "@" in groups["Operators"]
