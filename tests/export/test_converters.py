from typing import get_args

import numpy as np
import pytest

from nnframe import CPU, MLP, NNFrameError, Predictor
from nnframe.backends.numpy_ops import activations
from nnframe.component import builtin_types, field_types
from nnframe.component.convert import components
from nnframe.datasets.encoders import ArrayEncoder
from nnframe.datasets.targets import Values
from nnframe.export import save_onnx
from nnframe.layers import (
    GRU,
    LSTM,
    RNN,
    Activation,
    Add,
    Attention,
    AveragePool2D,
    BagEmbedding,
    BatchNorm,
    Bidirectional,
    ColumnEmbedding,
    Columns,
    Concat,
    Conv1D,
    Conv2D,
    ConvTranspose2D,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    GlobalAveragePool,
    Layer,
    LayerNorm,
    MaxPool2D,
    Multiply,
    Parallel,
    PiecewiseLinear,
    Reshape,
    Residual,
    Ridge,
    RMSNorm,
    Scale,
    Sequential,
    Shared,
    StopGradient,
    Transformer,
)
from nnframe.layers.base import copy_of
from nnframe.model.state import holders

VECTOR, SEQUENCE, IMAGE = (6,), (5, 3), (7, 6, 2)
GROUPED_HEADS = {"key_value_heads": 2, "head_size": 4, "use_bias": False}
CASES = [
    *((VECTOR, Dense(4, name)) for name in get_args(activations.Name)),
    (SEQUENCE, Dense(4, use_bias=False, scale_by_fan_in=True)),
    (IMAGE, Activation("tanh")),
    (VECTOR, Dropout(0.3)),
    (VECTOR, StopGradient()),
    (IMAGE, Flatten()),
    (IMAGE, Reshape([4, -1])),
    (VECTOR, Sequential([Dense(3, "relu"), Dense(2)])),
    (VECTOR, Residual([Dense(6)])),
    (VECTOR, Residual([Dense(2)], shortcut=[Dense(2, "tanh")])),
    (SEQUENCE, Parallel([Dense(2), [], [Dense(2), Activation()]])),
    (VECTOR, Concat()),
    (VECTOR, Sequential([Dense(6, "tanh", name="twice"), Shared("twice")])),
    (SEQUENCE, Sequential([Dense(2, name="tied"), Shared("tied", transposed=True)])),
    (VECTOR, Embedding(5, 3)),
    (SEQUENCE, Embedding(5, 2, padding_id=1)),
    (SEQUENCE, Scale()),
    (VECTOR, ColumnEmbedding([4, 1], [3, 2], 2)),
    ((1,), ColumnEmbedding([0], [3])),
    (VECTOR, Columns(1, 4)),
    (VECTOR, BagEmbedding(3, 2, dropout=0.1)),
    (VECTOR, Ridge([4, 1, 2], 3, squashed=[1])),
    *((VECTOR, PiecewiseLinear([4, 1], 3, pieces)) for pieces in (1, 5, 8)),
    (IMAGE, Conv2D(3, activation="gelu")),
    (IMAGE, Conv2D(3, (2, 4), stride=(2, 1), padding="same", use_bias=False)),
    (IMAGE, Conv2D(3, 3, stride=3, padding=(2, 1))),
    (IMAGE, Conv2D(4, 2, stride=2, padding="same", groups=2, dilation=(3, 1))),
    (IMAGE, Conv2D(2, 2, padding="same", dilation=3)),
    (IMAGE, ConvTranspose2D(4, 3, "gelu", stride=2, padding=1, output_padding=(1, 0), groups=2)),
    (IMAGE, ConvTranspose2D(3, (2, 3), stride=3, padding="same", dilation=(1, 2), use_bias=False)),
    (SEQUENCE, Conv1D(3, 2, "tanh", groups=3, dilation=2, use_bias=False)),
    *(
        (SEQUENCE, Conv1D(2, 4, stride=stride, padding=padding, masked=masked))
        for padding in ("valid", "same", "causal", 2)
        for stride in (1, 2)
        for masked in (False, True)
    ),
    (SEQUENCE, Bidirectional(layer=GRU(2))),
    (SEQUENCE, Bidirectional(LSTM(2, masked=True))),
    (SEQUENCE, Bidirectional(RNN(2, sequence=True, masked=True))),
    *(
        (IMAGE, pool(**settings))
        for pool in (MaxPool2D, AveragePool2D)
        for settings in (
            {},
            {"size": (4, 3), "stride": 2, "padding": "same"},
            {"size": 3, "stride": (1, 4), "padding": 2},
        )
    ),
    (IMAGE, GlobalAveragePool()),
    (SEQUENCE, GlobalAveragePool()),
    (SEQUENCE, GlobalAveragePool(masked=True)),
    *((shape, norm(epsilon=0.1)) for norm in (BatchNorm, LayerNorm) for shape in (VECTOR, IMAGE)),
    (SEQUENCE, RMSNorm(epsilon=0.1)),
    (SEQUENCE, Attention(3, dropout=0.1)),
    *(
        (SEQUENCE, Attention(4, True, masked=masked, rotary_base=9.0, **GROUPED_HEADS))
        for masked in (False, True)
    ),
    (SEQUENCE, Transformer(2, 3, 5, False, 0.1, "learned", False, masked=True, max_steps=7)),
    (SEQUENCE, Transformer(2, 4, causal=True, rotary_base=9.0, epsilon=0.1, **GROUPED_HEADS)),
    (SEQUENCE, Transformer(1, 1, positions="none", norm="rms", activation="silu", gated=True)),
    (SEQUENCE, RNN(4, activation="relu")),
    *(
        (SEQUENCE, cell(4, sequence=sequence, masked=masked))
        for cell in (RNN, LSTM, GRU)
        for sequence in (False, True)
        for masked in (False, True)
    ),
]
NEED_A_GRAPH = Add, Multiply  # test_graphs.py has these.
ONLY_FOR_TRAINING = {*field_types(Layer), "decay"}


def predictor_of(layer, shape, dtype="float32"):
    """With random weights, since a bias that starts at zero would hide its own absence."""
    model, rng = copy_of(MLP([layer])), np.random.default_rng(0)
    model.initialize(CPU(dtype=dtype), shape)
    for name, holder in holders(model.root).items():
        low = 0.5 if name.endswith(("variance", "reach")) else -1
        value = rng.uniform(low, 1, holder.value.shape)
        holder.value = np.sort(value) if name.endswith("knots") else value
    return Predictor([model], ArrayEncoder(), Values(list(map(str, range(model.output_shape[-1])))))


def rows_for(layer, shape):
    rng = np.random.default_rng(1)
    if isinstance(layer, Embedding):
        return rng.integers(layer.size, size=(32, *shape))
    x = rng.normal(0, 2, (32, *shape)).astype(np.float32)
    if isinstance(layer, BagEmbedding):
        x *= 150
    if shape == SEQUENCE:  # Each row has another of the 32 ways to pad five steps.
        x *= (np.arange(32)[:, None] >> np.arange(5) & 1)[..., None]
    return x


@pytest.mark.parametrize("shape, layer", CASES, ids=[type(layer).__name__ for _, layer in CASES])
def test_a_layer_gives_the_same_outputs_for_any_number_of_rows(shape, layer, exported):
    predictor, x = predictor_of(layer, shape), rows_for(layer, shape)
    file = exported(predictor)
    for rows in x, x[-1:], x[:0]:
        file.assert_matches(predictor, rows)
    if len(shape) > 1 and layer.any_length:
        for more in 1, 2:
            longer = np.pad(x, [(0, 0), *[(0, more)] * (len(shape) - 1), (0, 0)], "wrap")
            file.assert_matches(predictor, longer)


# tests/pretrained/test_layer.py exports Pretrained.
KINDS = {name: kind for name, kind in builtin_types(Layer).items() if name != "Pretrained"}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_every_layer_and_every_field_of_it_has_a_case_above(kind):
    found = [each for _, layer in CASES for each in components(layer) if type(each) is kind]
    assert found or kind in NEED_A_GRAPH, "Give it a converter in nnframe/export, and a case here."
    fields = {name for name in field_types(kind) if not name.endswith("initializer")}
    assert not fields - ONLY_FOR_TRAINING - {name for each in found for name in each.given_fields}


@pytest.mark.parametrize("dtype, tolerance", [("float64", 1e-5), ("float16", 1e-2)])
def test_other_precisions_are_exported_as_float32(dtype, tolerance, exported):
    layer = Sequential([Conv2D(2), BatchNorm(), Reshape([5, -1]), GRU(3)])
    predictor, x = predictor_of(layer, IMAGE, dtype), rows_for(layer, IMAGE)
    values = exported(predictor).run({"x": x})["values"]
    np.testing.assert_allclose(values, predictor.predict(x), atol=tolerance)


@pytest.mark.parametrize("bad", [-1, 5])
def test_an_id_out_of_range_is_refused(bad, exported):
    file = exported(predictor_of(Embedding(5, 3), (1,)))
    with pytest.raises(Exception, match="out of data bounds"):
        file.run({"x": np.array([[bad]])})


@pytest.mark.parametrize("base", [Dense, LSTM])
def test_a_subclass_that_overrides_only_build_is_exported_as_its_base(base, exported):
    class Narrow(base):
        def build(self, shape):
            self.nout = shape[-1] - 1
            return super().build(shape)

    predictor = predictor_of(Narrow(9), SEQUENCE)
    exported(predictor).assert_matches(predictor, rows_for(None, SEQUENCE))


def test_a_layer_of_ones_own_is_named_even_if_it_derives_from_a_built_in_one(tmp_path):
    pytest.importorskip("onnx")

    class Doubled(Dense):
        def fprop(self, x, train):
            return 2 * super().fprop(x, train)

    predictor = predictor_of(Residual([Dense(3), Doubled(6)]), VECTOR)
    with pytest.raises(NNFrameError, match=r"layers.0.inner.1 \(Doubled\) cannot be exported"):
        save_onnx(predictor, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
