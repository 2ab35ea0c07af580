"""Each layer's outputs and gradients against PyTorch's, in float64."""

import itertools
import math

import numpy as np
import pytest

import nnframe as nn

torch = pytest.importorskip("torch")
F = torch.nn.functional


def built(layers, shape):
    """A model in which no parameter has a value, such as 0 or 1, that could hide a mistake."""
    model, rng = nn.MLP(layers), np.random.default_rng(0)
    model.initialize(nn.CPU(dtype="float64"), shape)
    for parameter in model.parameters():
        parameter.value = rng.normal(0, 0.5, parameter.shape)
    return model


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=1e-10, atol=1e-10, strict=True)


def compare(model, peer, x=None):
    """`peer` takes x and then the parameters, as tensors in nnframe's layout."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(3, *model.input_shape)) if x is None else x
    arrays = [x, *(p.value for p in model.parameters())]
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    y = peer(*tensors)
    close(model.fprop(x, train=True), y)
    dy = rng.normal(size=y.shape)
    gradients = [gradient for gradient, _ in model.compute_gradients(x, grad_loss=dy)]
    wanted = torch.autograd.grad(y, tensors, torch.tensor(dy))
    for ours, theirs in zip([model.input_grad, *gradients], wanted, strict=True):
        close(ours, theirs)


def pair(value):
    return np.broadcast_to(value, 2).tolist()


def padded(x, size, stride, padding, fill=0.0):
    """In PyTorch's layout. `same` is TensorFlow's: an odd pixel goes below or to the right."""
    x, sides = x.permute(0, 3, 1, 2), []
    for axis in 1, 0:
        if padding == "same":
            length, step = x.shape[2 + axis], pair(stride)[axis]
            total = max((math.ceil(length / step) - 1) * step + pair(size)[axis] - length, 0)
            sides += [total // 2, total - total // 2]
        else:
            sides += [0 if padding == "valid" else pair(padding)[axis]] * 2
    return F.pad(x, sides, value=fill)


WINDOWS = [
    (size, stride, padding)
    for size, stride, padding in itertools.product(
        [1, 2, 3, (2, 5)], [1, 2, (3, 1)], ["valid", "same", 1, (0, 1)]
    )
    if size != 1 or isinstance(padding, str)
]


@pytest.mark.parametrize(("size", "stride", "padding"), WINDOWS, ids=str)
def test_conv2d(size, stride, padding):
    def peer(x, w, b):
        x = padded(x, size, stride, padding)
        return F.conv2d(x, w.permute(3, 2, 0, 1), b, stride).permute(0, 2, 3, 1)

    for shape in (7, 6, 3), (4, 5, 1):
        compare(built([nn.Conv2D(4, size, stride=stride, padding=padding)], shape), peer)


@pytest.mark.parametrize(("size", "stride", "padding"), WINDOWS[::3], ids=str)
@pytest.mark.parametrize(("groups", "nout", "dilation"), [(2, 6, 1), (4, 4, (2, 1)), (1, 3, 2)])
def test_conv2d_with_groups_and_dilation(size, stride, padding, groups, nout, dilation):
    def peer(x, w, b):
        x = padded(x, (np.array(size) - 1) * np.array(dilation) + 1, stride, padding)
        y = F.conv2d(x, w.permute(3, 2, 0, 1), b, stride, 0, dilation, groups)
        return y.permute(0, 2, 3, 1)

    options = {"stride": stride, "padding": padding, "groups": groups, "dilation": dilation}
    compare(built([nn.Conv2D(nout, size, **options)], (7, 10, 4)), peer)


@pytest.mark.parametrize("size", [2, 3, (2, 5)])
@pytest.mark.parametrize(("stride", "extra"), [(1, 0), (2, 1), ((3, 4), (0, 2))])
@pytest.mark.parametrize(("padding", "groups", "dilation"), [(0, 1, 1), (1, 2, 2), ((1, 0), 4, 1)])
def test_transposed_convolution(size, stride, extra, padding, groups, dilation):
    def peer(x, w, b):
        x, w = x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1)
        z = F.conv_transpose2d(x, w, b, stride, padding, extra, groups, dilation)
        return F.gelu(z).permute(0, 2, 3, 1)

    options = {"padding": padding, "groups": groups, "dilation": dilation, "output_padding": extra}
    compare(built([nn.ConvTranspose2D(8, size, "gelu", stride=stride, **options)], (3, 4, 4)), peer)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (4, 2), (2, 3)])
def test_transposed_convolution_with_same_padding_is_the_gradient_of_a_convolution(size, stride):
    def peer(x, w):
        image = x.new_zeros(3, 3 * stride, 4 * stride, 5, requires_grad=True)
        y = F.conv2d(padded(image, size, stride, "same"), w.permute(3, 2, 0, 1), None, stride)
        return torch.autograd.grad(y, image, x.permute(0, 3, 1, 2), create_graph=True)[0]

    layer = nn.ConvTranspose2D(5, size, stride=stride, padding="same", use_bias=False)
    compare(built([layer], (3, 4, 2)), peer)


@pytest.mark.parametrize("padding", ["valid", "same", "causal", 2])
@pytest.mark.parametrize(("stride", "groups", "dilation"), [(1, 1, 1), (2, 2, 1), (3, 4, 2)])
def test_conv1d(padding, stride, groups, dilation):
    def peer(x, w, b):
        span = 3 * dilation + 1
        if padding == "causal":
            x = F.pad(x.mT, (span - 1, 0))
        else:
            x = padded(x[:, None], (1, span), stride, (0, 2) if padding == 2 else padding)[:, :, 0]
        return F.conv1d(x, w.permute(2, 1, 0), b, stride, 0, dilation, groups).tanh().mT

    options = {"stride": stride, "padding": padding, "groups": groups, "dilation": dilation}
    compare(built([nn.Conv1D(4, 4, "tanh", **options)], (11, 4)), peer)


@pytest.mark.parametrize("activation", ["relu", "tanh", "gelu", "silu"])
def test_conv2d_with_an_activation_and_no_bias(activation):
    def peer(x, w):
        z = F.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), padding="same")
        return getattr(F, activation)(z).permute(0, 2, 3, 1)

    compare(built([nn.Conv2D(2, 5, activation, padding="same", use_bias=False)], (3, 6, 2)), peer)


@pytest.mark.parametrize(("size", "stride", "padding"), WINDOWS, ids=str)
def test_pooling(size, stride, padding):
    def greatest(x):
        x = padded(x, size, stride, padding, -math.inf)
        return F.max_pool2d(x, size, stride).permute(0, 2, 3, 1)

    def mean(x):
        sums, counts = (
            F.avg_pool2d(padded(each, size, stride, padding), size, stride)
            for each in (x, torch.ones_like(x))
        )
        return (sums / counts).permute(0, 2, 3, 1)

    for kind, peer in (nn.MaxPool2D, greatest), (nn.AveragePool2D, mean):
        compare(built([kind(size, stride=stride, padding=padding)], (7, 6, 3)), peer)


def test_max_pooling_gives_a_tie_to_the_first_pixel():
    x = np.random.default_rng(0).integers(2, size=(3, 5, 6, 2)).astype(float)
    model = built([nn.MaxPool2D()], (5, 6, 2))
    compare(model, lambda x: F.max_pool2d(x.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1), x)


@pytest.mark.parametrize(("shape", "axes"), [((4, 5, 3), (1, 2)), ((6, 2), (1,))])
def test_global_average_pool(shape, axes):
    compare(built([nn.GlobalAveragePool()], shape), lambda x: x.mean(axes))


@pytest.mark.parametrize("shape", [(1,), (5,), (4, 3), (4, 5, 2)])
@pytest.mark.parametrize(("epsilon", "decay"), [(1e-5, 0.9), (0.1, 0.3)])
def test_batch_norm_and_its_running_averages(shape, epsilon, decay):
    model = built([layer := nn.BatchNorm(epsilon, decay)], shape)
    mean, variance = torch.zeros(shape[-1]).double(), torch.ones(shape[-1]).double()

    def peer(x, gain, bias, train=True):
        x = x.movedim(-1, 1)
        return F.batch_norm(x, mean, variance, gain, bias, train, 1 - decay, epsilon).movedim(1, -1)

    x = np.random.default_rng(2).normal(3, 2, (6, *shape))
    tensors = [torch.tensor(array) for array in (x, layer.gain.value, layer.bias.value)]
    for _ in range(2):
        close(model.fprop(x, train=True), peer(*tensors))
    close(layer.mean.value, mean)
    close(layer.variance.value, variance)
    close(model.predict(x), peer(*tensors, train=False))
    compare(model, peer, x)


def test_batch_norm_takes_its_running_averages_for_a_single_row():
    model = built([layer := nn.BatchNorm()], (3,))
    layer.mean.value, layer.variance.value = [1, 2, 3], [4, 5, 6]
    moments = torch.tensor([[1, 2, 3], [4, 5, 6]]).double()
    compare(model, lambda x, gain, bias: F.batch_norm(x, *moments, gain, bias), np.ones((1, 3)))


@pytest.mark.parametrize("shape", [(2,), (7,), (4, 3), (2, 3, 5)])
@pytest.mark.parametrize("epsilon", [1e-5, 0.1])
def test_layer_norm(shape, epsilon):
    model = built([nn.LayerNorm(epsilon)], shape)
    compare(model, lambda x, gain, bias: F.layer_norm(x, shape[-1:], gain, bias, epsilon))


RECURRENT = {
    "tanh": (nn.RNN, torch.nn.RNN, {}),
    "relu": (
        lambda nout, **options: nn.RNN(nout, "relu", **options),
        torch.nn.RNN,
        {"nonlinearity": "relu"},
    ),
    "lstm": (nn.LSTM, torch.nn.LSTM, {}),
    "gru": (nn.GRU, torch.nn.GRU, {}),
}


def recurrent_peer(cell, x, w, u, b, ub=None):
    """The outputs at every step."""
    _, kind, options = RECURRENT[cell]
    tensors = {"weight_ih_l0": w.T, "weight_hh_l0": u.T, "bias_ih_l0": b}
    tensors["bias_hh_l0"] = torch.zeros_like(b) if ub is None else ub
    module = kind(len(w), len(u), batch_first=True, dtype=torch.float64, **options)
    return torch.func.functional_call(module, tensors, x)[0]


@pytest.mark.parametrize("cell", RECURRENT)
@pytest.mark.parametrize("sequence", [False, True])
@pytest.mark.parametrize(("shape", "nout"), [((1, 1), 1), ((5, 3), 4), ((12, 6), 2)])
def test_recurrent(cell, sequence, shape, nout):
    def peer(*tensors):
        y = recurrent_peer(cell, *tensors)
        return y if sequence else y[:, -1]

    compare(built([RECURRENT[cell][0](nout, sequence=sequence)], shape), peer)


@pytest.mark.parametrize("cell", RECURRENT)
@pytest.mark.parametrize("sequence", [False, True])
def test_masked_recurrent_is_each_row_alone_without_its_padding(cell, sequence):
    real = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 0, 1, 1, 1], [1, 0, 0, 1, 0]], bool)

    def peer(x, *parameters):
        rows = [recurrent_peer(cell, x[i, real[i]], *parameters) for i in range(len(x))]
        if not sequence:
            return torch.stack([row[-1] for row in rows])
        return x.new_zeros(4, 5, 3).index_put((torch.tensor(real),), torch.cat(rows))

    x = np.random.default_rng(2).normal(size=(4, 5, 2)) * real[:, :, None]
    compare(built([RECURRENT[cell][0](3, sequence=sequence, masked=True)], (5, 2)), peer, x)


@pytest.mark.parametrize("sequence", [False, True])
@pytest.mark.parametrize("lengths", [[5, 5, 5], [2, 5, 1]])
def test_bidirectional(sequence, lengths):
    def peer(x, *parameters):
        names = [f"{n}_{m}_l0" for n in ("weight", "bias") for m in ("ih", "hh")]
        names += [f"{name}_reverse" for name in names]
        tensors = {name: p.t() for name, p in zip(names, parameters, strict=True)}
        module = torch.nn.GRU(2, 3, bidirectional=True, dtype=torch.float64)
        rnn = torch.nn.utils.rnn
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        steps, last = torch.func.functional_call(module, tensors, (packed,))
        return rnn.pad_packed_sequence(steps, True)[0] if sequence else torch.cat([*last], 1)

    x = np.random.default_rng(2).normal(size=(3, 5, 2))
    x[np.arange(5) >= np.array(lengths)[:, None]] = 0
    layer = nn.GRU(3, sequence=sequence, masked=min(lengths) < 5)
    compare(built([nn.Bidirectional(layer)], (5, 2)), peer, x)


def test_nested_containers():
    def dense(nout, activation=None):
        return nn.Dense(nout, activation, use_bias=False)

    branches = [dense(2), [dense(3, "tanh"), nn.Residual([dense(3)])], []]
    layers = [
        nn.Residual([nn.Parallel(branches), dense(5)], shortcut=[dense(5)]),
        nn.Sequential([nn.Reshape([-1]), dense(2)]),
    ]

    def peer(x, a, b, c, d, shortcut, e):
        middle = torch.tanh(x @ b)
        joined = torch.cat([x @ a, middle + middle @ c, x], -1)
        return (joined @ d + x @ shortcut).flatten(1) @ e

    compare(built(layers, (3, 4)), peer)
