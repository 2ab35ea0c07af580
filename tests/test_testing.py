import pickle

import numpy as np
import pytest

import nnframe as nn
from nnframe.component import builtin_types
from nnframe.testing import assert_gradients
from tests.gradcheck.cases import bugs
from tests.gradcheck.cases import layers as own

IMAGE, STEPS = (5, 6, 2), (4, 3)
PADDED = np.random.default_rng(0).normal(size=(3, *STEPS)) * np.tri(3, 4, 1)[..., None]


def case(layer, shape, **options):
    return pytest.param(layer, shape, options, id=type(layer).__name__)


# Every built-in layer and cost needs a case: one for each path through its code.
CASES = [
    case(nn.Dense(4), (3,)),
    case(nn.Dense(4, "gelu", use_bias=False, scale_by_fan_in=True), STEPS),
    *(
        case(nn.Activation(name), (5,))
        for name in "relu leaky_relu tanh sigmoid elu selu gelu silu mish softplus".split()  # noqa: SIM905
    ),
    case(nn.Dropout(0.3), (5,)),
    case(nn.Flatten(), IMAGE),
    case(nn.Reshape([-1, 2]), STEPS),
    case(nn.StopGradient(), (3,)),
    case(nn.Embedding(7, 3), (2,)),
    case(nn.Embedding(7, 3, padding_id=0), (3,), x=[[0, 6, 6], [2, 0, 6]]),
    case(nn.Scale(), STEPS),
    case(nn.PiecewiseLinear(), (3,)),
    case(nn.PiecewiseLinear([2, 0], nout=3, pieces=5, initializer=nn.Normal(0, 1)), (3,)),
    case(nn.ColumnEmbedding([2, 0], [3, 2], nout=2), (4,)),
    case(nn.Columns(1, 3), (4,)),
    case(nn.BagEmbedding(3, 2, dropout=0.3), (3,), x=[[5, 130, 300], [260, 261, 0]]),
    case(nn.Ridge([2, 0], 2, squashed=[0]), (3,)),
    case(nn.BatchNorm(), (3,)),
    case(nn.BatchNorm(trainable=False), IMAGE),
    case(nn.LayerNorm(), STEPS),
    case(nn.RMSNorm(), STEPS),
    case(nn.Activation("gelu_tanh"), (5,)),
    case(nn.Attention(3, dropout=0.3), STEPS),
    case(nn.Attention(2, True, masked=True, head_size=4, rotary_base=9.0), STEPS, x=PADDED),
    case(nn.Transformer(2, 1, 5, False, 0.2, "learned", False, masked=True), STEPS, x=PADDED),
    case(nn.Transformer(2, 2, 3, True, 0.2, norm="rms", gated=True, key_value_heads=1), (3, 4)),
    case(nn.Conv2D(3, 3, "relu", padding="same"), IMAGE),
    case(nn.Conv2D(2, (2, 3), "silu", stride=2), IMAGE),
    case(nn.Conv2D(4, 2, "tanh", padding="same", groups=2, dilation=2), IMAGE),
    case(nn.Conv2D(2, groups=2), IMAGE),
    case(nn.ConvTranspose2D(3, 3, "gelu", stride=2, padding="same"), IMAGE),
    case(nn.ConvTranspose2D(4, 2, stride=2, output_padding=1, groups=2, use_bias=False), IMAGE),
    case(nn.Conv1D(2, 2, "relu", padding="causal", dilation=2), STEPS),
    case(nn.Conv1D(2, stride=2, padding="same", masked=True), STEPS, x=PADDED),
    case(nn.MaxPool2D(3, stride=2, padding="same"), IMAGE),
    case(nn.AveragePool2D(2, padding="same"), IMAGE),
    case(nn.GlobalAveragePool(), IMAGE),
    case(nn.GlobalAveragePool(masked=True), STEPS, x=PADDED),
    case(nn.Bidirectional(nn.GRU(2)), STEPS),
    case(nn.Bidirectional(nn.LSTM(2, sequence=True, masked=True)), STEPS, x=PADDED),
    case(nn.RNN(3), STEPS),
    case(nn.RNN(3, "relu", sequence=True, masked=True), STEPS, x=PADDED),
    case(nn.LSTM(3, sequence=True), STEPS),
    case(nn.LSTM(3, masked=True), STEPS, x=PADDED),
    case(nn.GRU(3), STEPS),
    case(nn.GRU(3, sequence=True, masked=True), STEPS, x=PADDED),
    case(nn.Sequential([nn.Dense(4, "tanh"), nn.Dropout()]), (3,)),
    case(nn.Residual([nn.Dense(3, "relu")]), (3,)),
    case(nn.Residual([nn.Dense(2)], shortcut=[nn.Dense(2, "elu")]), (3,)),
    case(nn.Parallel([nn.Dense(2), [nn.Dense(1), nn.Activation()], []]), (3,)),
    case(nn.Concat(), (STEPS, (4, 2))),
    case(nn.Add(), ((3,), (3,), (3,))),
    case(nn.Multiply(), (STEPS, STEPS)),
    case(nn.CrossEntropy(), (4,)),
    case(nn.CrossEntropy(0.1, [1, 2, 0.5]), STEPS, targets=[[0, 2, -1, -1], [1, 1, 0, 2]]),
    case(nn.BinaryCrossEntropy(), (2,)),
    case(nn.MeanSquaredError(), (2,)),
    case(nn.MeanAbsoluteError(), (1,)),
    case(nn.Huber(0.5), STEPS),
]


@pytest.mark.parametrize(("layer", "shape", "options"), CASES)
def test_built_in_gradients_are_right(layer, shape, options):
    report = assert_gradients(layer, shape, **options)
    expected = "passed" if getattr(layer, "exact_gradient", True) else "skipped"
    assert expected in {row.verdict for row in report.rows}


def test_every_built_in_layer_and_cost_has_a_case():
    types = builtin_types(nn.Layer) | builtin_types(nn.Cost)
    in_graphs = {"Shared"}  # It needs a model, so tests/model/test_graph.py checks it.
    del types[nn.Pretrained.__name__]  # tests/pretrained/test_layer.py checks it.
    assert types.keys() - {each.id for each in CASES} == in_graphs


@pytest.mark.parametrize(
    ("thing", "words"),
    [
        (bugs.SignFlipped(), "has the wrong sign"),
        (bugs.NoReturn(), "no return value"),
        (bugs.Overwrites(), "gradient for table"),
        (bugs.IgnoresDelta(), "cost .IgnoresDelta."),
        (own.Pointwise(lambda x: np.sin(1e12 * x), np.cos), "1 inconclusive"),
    ],
)
def test_a_gradient_that_is_wrong_or_unmeasured_fails_the_assertion(thing, words):
    with pytest.raises(AssertionError, match=words):
        assert_gradients(thing, 3)


def test_inputs_are_found_for_a_restricted_domain():
    assert assert_gradients(own.Pointwise(np.log, np.reciprocal), 3).rows[0].verdict == "passed"


def test_a_layer_of_a_model_is_left_as_it_was():
    model = nn.MLP([nn.Dense(2), own.Linear()])
    model.initialize(nn.CPU(), 3)
    before = pickle.dumps(model)
    assert_gradients(model.layers[1], 7)
    assert pickle.dumps(model) == before


def test_a_class_in_place_of_an_instance_is_refused():
    with pytest.raises(nn.NNFrameError, match="takes an instance"):
        assert_gradients(own.Linear, 3)
