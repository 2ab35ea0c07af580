"""Attention and Transformer: against PyTorch in float64, with padding, and with a cache."""

import itertools
import tracemalloc

import numpy as np
import pytest

import nnframe as nn
from nnframe.generation import CachedReader
from nnframe.gradcheck.check import check_model
from nnframe.model.passes import Pass

BERT = {"positions": "learned", "norm_first": False, "epsilon": 1e-12, "max_steps": 200}
GPT2 = {"causal": True, "positions": "learned", "activation": "gelu_tanh", "max_steps": 200}
LLAMA = {"causal": True, "norm": "rms", "activation": "silu", "gated": True, "use_bias": False}
LLAMA |= {"key_value_heads": 2, "head_size": 6, "hidden": 7, "rotary_base": 50.0}
FAMILIES = {"default": {}, "bert": BERT, "gpt2": GPT2, "llama": LLAMA}
REAL = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 0, 1, 1, 1], [1, 0, 0, 1, 0], [0] * 5], bool)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def built(model, shape, **backend):
    """A model in which no parameter has a value, such as 0 or 1, that could hide a mistake."""
    model, rng = nn.MLP(model) if isinstance(model, list) else model, np.random.default_rng(0)
    model.initialize(nn.CPU(**backend), shape)
    for parameter in model.parameters():
        parameter.value = rng.normal(0, 0.4, parameter.shape)
    return model


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def compare(torch, model, peer, x):
    """`peer` takes x, and the first layer's parameters by their names within it."""
    inputs = {k: torch.tensor(v, requires_grad=True) for k, v in as_dict(x).items()}
    weights = {
        p.name.split("layers.0.")[1]: torch.tensor(p.value, requires_grad=True)
        for p in model.parameters()
    }
    y = peer(*inputs.values(), weights)
    dy = normal(*y.shape)
    expected = [y, *torch.autograd.grad(y, [*inputs.values(), *weights.values()], torch.tensor(dy))]
    pairs = model.compute_gradients(x, grad_loss=dy)
    got = [*as_dict(model.predict(x)).values(), *as_dict(model.input_grad).values()]
    for ours, theirs in zip([*got, *(grad for grad, _ in pairs)], expected, strict=True):
        np.testing.assert_allclose(ours, theirs.detach().numpy(), 1e-10, 1e-10, strict=True)


def as_dict(x):
    return x if isinstance(x, dict) else {"x": x}


def attention_of(torch, layer, x, w):
    """With complex numbers for the rotation, which the layer does with pairs of real ones."""
    shared, size = layer.key_value_heads or layer.heads, layer.head_size or 8 // layer.heads
    heads = (x @ w["weights"] + w.get("bias", 0)).unflatten(-1, (-1, size)).transpose(-2, -3)
    q, k, v = heads.split([layer.heads, shared, shared], -3)
    if layer.rotary_base:
        speeds = layer.rotary_base ** -(torch.arange(0, size, 2).double() / size)
        turns = torch.exp(1j * torch.outer(torch.arange(x.shape[-2]), speeds))
        q, k = (torch.complex(*each.chunk(2, -1)) * turns for each in (q, k))
        q, k = (torch.cat([each.real, each.imag], -1) for each in (q, k))
    attend = torch.nn.functional.scaled_dot_product_attention
    mixed = attend(q, k, v, is_causal=layer.causal, enable_gqa=True).transpose(-2, -3)
    return mixed.flatten(-2) @ w["output_weights"] + w.get("output_bias", 0)


def within(weights, prefix):
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}


def transformer_of(torch, layer, x, w):
    functions = torch.nn.functional
    activation = {
        "gelu": functions.gelu,
        "gelu_tanh": lambda z: functions.gelu(z, approximate="tanh"),
        "silu": functions.silu,
    }[layer.activation]

    def norm(x, name):
        if layer.norm == "rms":
            return functions.rms_norm(x, [8], w[f"{name}.gain"], layer.epsilon)
        return functions.layer_norm(x, [8], w[f"{name}.gain"], w[f"{name}.bias"], layer.epsilon)

    def attention(x, block):
        rotary_base = layer.rotary_base if layer.positions == "rotary" else None
        sizes = {"key_value_heads": layer.key_value_heads, "head_size": layer.head_size}
        settings = nn.Attention(layer.heads, layer.causal, rotary_base=rotary_base, **sizes)
        return attention_of(torch, settings, x, within(w, f"{block}.attention."))

    def feed_forward(x, block):
        z = x @ w[f"{block}.up.weights"] + w.get(f"{block}.up.bias", 0)
        h = activation(z.chunk(2, -1)[0]) * z.chunk(2, -1)[1] if layer.gated else activation(z)
        return h @ w[f"{block}.down.weights"] + w.get(f"{block}.down.bias", 0)

    x = x + w["positions"][: x.shape[-2]] if layer.positions == "learned" else x
    x = x if layer.norm_first else norm(x, "norm")
    for i, branch in itertools.product(range(layer.depth), [attention, feed_forward]):
        block, name = f"blocks.{i}", f"blocks.{i}.{branch.__name__}_norm"
        x = (
            x + branch(norm(x, name), block)
            if layer.norm_first
            else norm(x + branch(x, block), name)
        )
    return norm(x, "norm") if layer.norm_first else x


@pytest.mark.parametrize("steps", [1, 5, 150])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True},
        {"key_value_heads": 1, "use_bias": False},
        {"causal": True, "key_value_heads": 2, "head_size": 6, "rotary_base": 100.0},
    ],
    ids=str,
)
def test_self_attention_matches_torch(torch, options, steps):
    model = built([layer := nn.Attention(4, **options)], (steps, 8), dtype="float64")
    compare(torch, model, lambda x, w: attention_of(torch, layer, x, w), normal(3, steps, 8))


def test_cross_attention_matches_torchs_module_with_padded_keys(torch):
    module = torch.nn.MultiheadAttention(8, 2, kdim=3, vdim=3, batch_first=True).double()

    def peer(x, memory, w):
        k, v = w["memory_weights"].T.chunk(2)
        weights = {"q_proj_weight": w["weights"].T, "k_proj_weight": k, "v_proj_weight": v}
        weights["in_proj_bias"] = torch.cat([w["bias"], w["memory_bias"]])
        weights |= {"out_proj.weight": w["output_weights"].T, "out_proj.bias": w["output_bias"]}
        padding = {"key_padding_mask": torch.tensor(~REAL[:4])}
        return torch.func.functional_call(module, weights, (x, memory, memory), padding)[0]

    graph = nn.Graph({"y": nn.Node(["x", "memory"], [nn.Attention(2, masked=True)])}, {"y": None})
    model = built(graph, {"x": (7, 8), "memory": (5, 3)}, dtype="float64")
    x = {"x": normal(4, 7, 8), "memory": normal(4, 5, 3) * REAL[:4, :, None]}
    compare(torch, model, peer, x)


@pytest.mark.parametrize("family", FAMILIES)
def test_transformer_matches_torch_on_each_row_without_its_padding(torch, family):
    layer = nn.Transformer(3, 4, masked=True, **FAMILIES[family])

    def peer(x, w):
        rows = [transformer_of(torch, layer, x[i, REAL[i]], w) for i in range(4)]
        return torch.zeros_like(x).index_put((torch.tensor(REAL),), torch.cat(rows))

    model = built([layer], (5, 8), dtype="float64")
    compare(torch, model, peer, normal(5, 5, 8) * REAL[..., None])


def test_the_default_block_is_torchs_encoder_layer(torch):
    module = torch.nn.TransformerEncoderLayer(
        8, 2, 32, 0, "gelu", batch_first=True, norm_first=True
    )
    names = {"self_attn.in_proj_": "attention.", "self_attn.out_proj.": "attention.output_"}
    names |= {"linear1.": "up.", "linear2.": "down."}
    names |= {"norm1.": "attention_norm.", "norm2.": "feed_forward_norm."}

    def peer(x, w):
        block, weights = within(w, "blocks.0."), {}
        for theirs, ours in names.items():
            weight = block[f"{ours}gain"] if "norm" in ours else block[f"{ours}weights"].T
            weights |= {f"{theirs}weight": weight, f"{theirs}bias": block[f"{ours}bias"]}
        y = torch.func.functional_call(module.double(), weights, x)
        return torch.nn.functional.layer_norm(y, [8], w["norm.gain"], w["norm.bias"])

    model = built([nn.Transformer(1, 2, positions="none")], (5, 8), dtype="float64")
    compare(torch, model, peer, normal(3, 5, 8))


def language_model(layer, steps=9, **backend):
    return built([nn.Embedding(20, 8, padding_id=0), layer, nn.Dense(20)], steps, **backend)


IDS = np.random.default_rng(0).integers(1, 20, (3, 70))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_rows_output_does_not_depend_on_its_padding_or_its_neighbours(family):
    model = language_model(nn.Transformer(2, 4, **FAMILIES[family]))
    alone, batch = model.predict(IDS[:1, :40])[0], IDS.copy()
    batch[0, 40:], batch[1], batch[2, 5:] = 0, np.roll(np.r_[IDS[0, :40], [0] * 30], 17), 0
    outputs = model.predict(batch)
    tolerance = 0 if model.backend.kernels_used == "native" else 1e-5
    for got in outputs[0, :40], outputs[1, 17:57]:
        np.testing.assert_allclose(got, alone, 0, tolerance)


@pytest.mark.parametrize("kernels", ["auto", "numpy"])
@pytest.mark.parametrize(
    "layer",
    [
        nn.Attention(2, True, rotary_base=100.0),
        nn.Transformer(3, 4, **GPT2),
        nn.Transformer(3, 4, **LLAMA),
    ],
    ids=["attention", "gpt2", "llama"],
)
def test_a_cache_continues_each_sequence(layer, kernels):
    model, ids = language_model(layer, kernels=kernels), IDS.copy()
    ids[1, :2] = ids[2, 4:40] = 0
    run = Pass(model.root)
    run.context.cache = {}
    pieces = [run.forward(x.copy(), False).copy() for x in np.split(ids, [3, 4, 5, 44, 45], 1)]
    np.testing.assert_allclose(np.concatenate(pieces, 1), model.predict(ids), 1e-5, 1e-5)


@pytest.mark.parametrize("spoiled", [False, True])
def test_weights_from_bfloat16_are_narrowed_for_generating_and_change_no_bit(spoiled):
    layers = [nn.Embedding(20, 8, name="ids"), nn.Transformer(2, 4, **LLAMA)]
    model = built([*layers, nn.Shared("ids", transposed=True)], 9)
    if model.backend.kernels_used != "native":
        pytest.skip("The native kernels were not built.")
    for parameter in model.parameters():
        parameter.value = (parameter.value.view(np.uint32) & 0xFFFF0000).view(np.float32)
    layers[0].weights.value[0, 0] *= 1 + spoiled * 2**-12
    reader, ids = CachedReader(model), IDS[0, :9].tolist()
    logits = [reader.next_logits(ids[: i + 1]).copy() for i in range(9)]
    np.testing.assert_array_equal(logits, model.predict([ids])[0])
    copies = reader.run.context.narrowed.values()
    assert [copy is not None for copy in copies] == [True] * 8 + [not spoiled]


def test_a_cache_is_refused_where_later_steps_would_change_earlier_ones():
    run = Pass(language_model(nn.Transformer(1, 2)).root)
    run.context.cache = {}
    with pytest.raises(nn.NNFrameError, match="only if it is causal"):
        run.forward(IDS, False)


def test_dropout_on_the_weights_keeps_their_mean():
    """Every score is 0 and every value 1, so an output is the share of kept keys, scaled up."""
    model = nn.MLP([layer := nn.Attention(2, dropout=0.25)])
    model.initialize(nn.CPU(), (100, 2))
    weights, bias, output, _ = layer.parameters()
    weights.value, bias.value, output.value = np.zeros((2, 6)), [0, 0, 0, 0, 1, 1], np.eye(2)
    y = model.fprop(np.ones((20, 100, 2)), train=True)
    assert y.mean() == pytest.approx(1, abs=0.005)
    assert y.var() == pytest.approx(0.25 / 0.75 / 100, rel=0.1)
    np.testing.assert_allclose(model.predict(np.ones((1, 100, 2))), 1, 1e-6)


def test_numpys_memory_grows_linearly_with_the_steps():
    def peak(steps):
        model = built([nn.Attention(1)], (steps, 2), kernels="numpy")
        tracemalloc.start()
        model.compute_gradients(x := normal(1, steps, 2), grad_loss=x)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(2048) < 5 * peak(512)


def test_predicting_takes_the_same_memory_at_any_depth():
    def arrays(depth):
        run = Pass(language_model(nn.Transformer(depth, 2)).root)
        run.forward(IDS, False)
        return run.context.used

    assert arrays(6) == arrays(1)


def test_a_shared_transformer_adds_up_its_gradients():
    model = nn.MLP([nn.Transformer(2, 2, name="twice", **BERT), nn.Shared("twice")], nn.Huber())
    report = check_model(built(model, (3, 4)), normal(2, 3, 4), normal(2, 3, 4))
    assert {row.verdict for row in report.rows} <= {"passed", "skipped"}
    assert report.rows[-1].verdict == "passed"


@pytest.mark.parametrize(
    ("make", "shape", "words"),
    [
        (lambda: nn.Attention(3), (5, 8), "cannot divide a width of 8 among 3 heads"),
        (lambda: nn.Attention(2), (8,), r"shape \(steps, width\), got \(8,\)"),
        (lambda: nn.Attention(4, key_value_heads=3), (5, 8), "must divide heads"),
        (lambda: nn.Transformer(1, 2), (5, 6), "even size for rotary positions, got 3"),
        (lambda: nn.Transformer(1, 2, max_steps=4), (5, 8), "Raise max_steps"),
        (lambda: nn.Transformer(1, 2, **GPT2, rotary_base=9.0), (5, 8), "is for rotary positions"),
    ],
)
def test_settings_that_cannot_work_are_refused(make, shape, words):
    with pytest.raises(nn.NNFrameError, match=words):
        built([make()], shape)


def test_learned_positions_limit_the_real_steps():
    model = language_model(nn.Transformer(1, 2, positions="learned"))
    assert model.predict(np.pad(IDS[:, :9], [(0, 0), (4, 0)])).shape == (3, 13, 20)
    with pytest.raises(nn.NNFrameError, match="takes at most 9 steps, got 10"):
        model.predict(IDS[:, :10])


@pytest.mark.parametrize("make", [lambda: nn.Attention(2), lambda: nn.Transformer(1, 2)])
def test_a_setting_that_changes_after_building_is_refused_until_the_next_build(make):
    model, x = built([layer := make()], (5, 8)), normal(1, 5, 8)
    model.predict(x)
    layer.causal = True
    with pytest.raises(nn.NNFrameError, match="was built with causal=False"):
        model.predict(x)
    built(model, (5, 8))
    np.testing.assert_allclose(model.predict(x[:, :2]), model.predict(x)[:, :2], atol=1e-5)
