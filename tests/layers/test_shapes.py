"""Shapes are inferred, and a mismatch is reported when the model is built."""

import numpy as np
import pytest

import nnframe as nn


def built(layers, shape):
    model = nn.MLP(layers)
    model.initialize(nn.CPU(), shape)
    return model


@pytest.mark.parametrize(
    ("layer", "shape", "wanted"),
    [
        (nn.Conv2D(4), (28, 20, 1), (26, 18, 4)),
        (nn.Conv2D(4, 4, stride=3, padding="same"), (28, 21, 1), (10, 7, 4)),
        (nn.Conv2D(4, (5, 1), padding=(1, 0)), (3, 3, 2), (1, 3, 4)),
        (nn.MaxPool2D(), (7, 4, 3), (3, 2, 3)),
        (nn.AveragePool2D(3, padding="same"), (7, 1, 3), (3, 1, 3)),
        (nn.GlobalAveragePool(), (7, 4, 3), (3,)),
        (nn.Reshape([2, -1, 1]), (3, 4), (2, 6, 1)),
        (nn.LSTM(5), (3, 4), (5,)),
        (nn.GRU(5, sequence=True), (3, 4), (3, 5)),
        (nn.Parallel([nn.Dense(2), []]), (3, 4), (3, 6)),
    ],
)
def test_output_shape_holds_for_any_number_of_rows(layer, shape, wanted):
    model = built([layer], shape)
    assert layer.output_shape == wanted
    for rows in 2, 0, 5:
        assert model.predict(np.ones((rows, *shape))).shape == (rows, *wanted)


@pytest.mark.parametrize(
    ("layers", "shape", "parts"),
    [
        ([nn.Conv2D(4), nn.Dense(3)], (5, 5, 1), ["layers.1: Dense", "(3, 3, 4)", "Add Flatten"]),
        ([nn.Conv2D(4)], (28, 28), ["layers.0: Conv2D", "(height, width, ch", "[28, 28, 1]"]),
        ([nn.Flatten(), nn.MaxPool2D()], (4, 4, 1), ["layers.1", "(16,)", "before Flatten"]),
        ([nn.Conv2D(4, 5)], (3, 9, 1), ["at least 5 by 5", "(3, 9, 1)", "padding to same"]),
        ([nn.MaxPool2D(padding=2)], (4, 4, 1), ["padding less than its size, 2, got 2"]),
        ([nn.GlobalAveragePool()], (4,), ["(4,)", "in place of Flatten"]),
        ([nn.LSTM(4), nn.GRU(3)], (5, 2), ["layers.1: GRU", "(steps, features)", "set sequence"]),
        ([nn.RNN(4)], (5, 2, 2), ["(5, 2, 2)", "Add Reshape"]),
        ([nn.Reshape([5, 5])], (4, 6), ["25 values", "(4, 6), which has 24"]),
        ([nn.Reshape([5, -1])], (4, 6), ["a multiple of 5"]),
        ([nn.LayerNorm()], (4, 4, 1), ["two features", "(4, 4, 1)", "BatchNorm"]),
        ([nn.Residual([nn.Dense(3)])], (4,), ["layers.0: Residual", "(4,), got (3,)", "shortcut"]),
        (
            [nn.Parallel([nn.Conv2D(2), []])],
            (4, 4, 1),
            ["layers.0: Parallel", "(2, 2, 2), (4, 4, 1)", "add Flatten"],
        ),
        (
            [nn.Sequential([nn.Parallel([[], [nn.Flatten(), nn.Residual([nn.LSTM(2)])]])])],
            (4, 4),
            ["layers.0.layers.0.branches.1.1.inner.0: LSTM", "(16,)"],
        ),
    ],
)
def test_mismatch_names_the_layer_the_shapes_and_the_remedy(layers, shape, parts):
    with pytest.raises(nn.NNFrameError) as caught:
        built(layers, shape)
    assert [part for part in parts if part not in str(caught.value)] == []


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"type": "Reshape", "shape": [-1, -1]}, "shape: .* one may be -1"),
        ({"type": "Reshape", "shape": [0, 2]}, "shape: .* above 0"),
        ({"type": "Conv2D", "nout": 2, "size": [3, 3, 3]}, "size: must have 2 entries"),
        ({"type": "Conv2D", "nout": 2, "stride": 0}, r"stride: must be in \[1, 1024\]"),
        ({"type": "Conv2D", "nout": 2, "padding": "sane"}, "Did you mean 'same'"),
        ({"type": "MaxPool2D", "padding": 10**30}, r"padding: must be in \[0, 1024\)"),
        ({"type": "Parallel", "branches": []}, "branches: must hold at least one"),
        ({"type": "Embedding", "size": 3, "nout": 2, "padding_id": 3}, "padding_id: must be less"),
    ],
)
def test_bad_setting_is_refused(config, message):
    with pytest.raises(nn.NNFrameError, match=message):
        nn.Layer.from_config(config)
