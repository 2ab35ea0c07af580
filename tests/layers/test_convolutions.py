"""The settings of convolutions. test_against_torch.py has their numbers."""

from dataclasses import dataclass

import pytest

import nnframe as nn


def test_a_subclass_that_had_fields_named_groups_and_dilation_keeps_them():
    @dataclass
    class Own(nn.Conv2D):
        dilation: float = 0.5
        groups: str = "mine"

    model = nn.MLP([Own(4, 3, None, 2.0)])
    model.initialize(nn.CPU(), (5, 5, 2))
    assert (model.layers[0].dilation, model.output_shape) == (2.0, (3, 3, 4))


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (nn.Conv2D(4, groups=2), (5, 5, 3), r"groups \(2\) to divide both nout \(4\) and"),
        (nn.Conv2D(4, dilation=3), (5, 5, 3), "at least 7 by 7 pixels"),
        (nn.ConvTranspose2D(4, groups=2), (5, 5, 3), r"its input's channels \(3\)"),
        (nn.ConvTranspose2D(4, output_padding=1), (5, 5, 3), "output_padding less than its stride"),
        (nn.ConvTranspose2D(4, padding=2), (1, 5, 3), "leaves no pixels"),
        (nn.Conv1D(4), (5,), r"\(steps, features\), got \(5,\)"),
        (nn.Conv1D(4, padding=3), (5, 2), "padding less than its size, 3, got 3"),
        (nn.GlobalAveragePool(masked=True), (5, 5, 3), "Remove masked"),
    ],
)
def test_settings_that_do_not_fit_are_refused(layer, shape, message):
    with pytest.raises(nn.NNFrameError, match=message):
        nn.MLP([layer]).initialize(nn.CPU(), shape)
