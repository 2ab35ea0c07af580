"""The default model for a table. See docs/default-model.md."""

import math
from typing import Any

import numpy as np

from nnframe.costs import CrossEntropy, MeanSquaredError
from nnframe.datasets.data import Data, spread
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.targets import Classes, Values
from nnframe.experiments import default_text
from nnframe.initializers import Constant, Normal
from nnframe.layers import ColumnEmbedding, Dense, Dropout, Layer, PiecewiseLinear, Residual, Scale
from nnframe.layers.ridge import MAX_INPUTS, Ridge, fit_line, most_rows, unsquash
from nnframe.model import MLP
from nnframe.rules import AdamW, CosineCycles, CosineDecay

FIRST_RELEASE = "first release"  # A run that began then goes on with the settings of then.

MANY_ROWS = 5000
# Up to so many training rows: the batch size, the width of a layer, and about how many steps.
SIZES = {800: (64, 128, 600), MANY_ROWS: (128, 256, 2000), math.inf: (256, 256, 2000)}
MIN_EPOCHS, MAX_EPOCHS = 15, 90
TEXT_STEPS, ONLY_TEXT_STEPS = 800, 400  # A step on texts costs more, and they need fewer.
MANY_NUMBERS = 1000  # With more, and fewer rows than numbers, no column gets a curve of its own.
MIN_ROWS = 10
# A line that leaves less of the targets' variance becomes part of the model. Under a time split
# it need not fit as well, since later rows often lie past the training range.
NEARLY_LINEAR, TRENDING = 0.15, 0.5


def settings(data: Data, preset: str | None, epochs: int | None) -> dict[str, Any]:
    """A small ensemble in the manner of RealMLP. If `epochs` are given, it does not stop early."""
    assert isinstance(encoder := data.encoder, TableEncoder)
    classes, rows = isinstance(data.target, Classes), max(len(data.rows["train"]), 1)
    batch_size, width, steps = next(size for most, size in SIZES.items() if rows <= most)
    texts = encoder.texts()
    only_texts = texts == encoder.features
    if texts:
        steps = ONLY_TEXT_STEPS if only_texts else min(steps, TEXT_STEPS)
    cycles = bool(texts) or preset == FIRST_RELEASE
    unit = MIN_EPOCHS if cycles else 1  # Four cycles take 1, 2, 4 and 8 parts, in whole epochs.
    planned = round(steps / math.ceil(rows / batch_size) / unit) * unit
    planned = min(max(planned, MIN_EPOCHS), MAX_EPOCHS)

    curves, layers = ([], []) if only_texts else _layers(encoder, width, rows)
    layers = curves + (layers if cycles else _with_linear_path(layers, data))
    if texts:
        layers = default_text.layers(data, layers, planned / batch_size)
    smoothing = 0.0 if only_texts else 0.05
    cost = CrossEntropy(label_smoothing=smoothing) if classes else MeanSquaredError()
    rate = 0.12 if classes and rows > MANY_ROWS else 0.06
    schedule = CosineCycles(0.1) if cycles else CosineDecay(rate, warmup=0.025)
    stops = not (cycles or epochs) and len(data.rows["validation"])
    return {
        "model": MLP(layers, cost, AdamW(schedule, beta2=0.95, weight_decay=0.01)),
        "batch_size": batch_size,
        "epochs": planned,
        "patience": max(planned // 8, 3) if stops else None,
        "tolerance": (0.003 if classes else 0.01) if stops else None,
        "average_weights": not cycles,
        "ensemble": 20 if preset == "best" else 5,
        "monitor": "cost",
        "calibrate": classes,
        "refit": data.splitter.times is not None,
    }


def _layers(encoder: TableEncoder, width: int, rows: int) -> tuple[list[Layer], list[Layer]]:
    """The layer that appends the numbers' curves, if there is one, and those that follow."""
    curves, layers = list[Layer](), list[Layer]()
    start = sum(text.width() for text in encoder.texts())  # These layers get what follows them.
    numbers = [index - start for index in encoder.scaled_inputs()]
    if 0 < len(numbers) <= max(rows, MANY_NUMBERS):
        curves += [PiecewiseLinear(numbers, learning_rate_factors={"weights": 0.2})]
    if codes := encoder.coded_inputs():
        layers += [ColumnEmbedding([index - start for index in codes], list(codes.values()))]
    layers += [Scale(learning_rate_factors={"weights": 6})]
    same: dict[str, Any] = {"scale_by_fan_in": True, "learning_rate_factors": {"bias": 0.1}}
    for _ in range(2):
        drawn: dict[str, Any] = {"initializer": Normal(0, 1), "bias_initializer": Normal(0, 1)}
        layers += [Dense(width, "mish", **drawn, **same), Dropout(0.1)]
    return curves, [*layers, Dense(initializer=Constant(), **same)]


def _with_linear_path(network: list[Layer], data: Data) -> list[Layer]:
    """Where a line explains most of the targets, the network learns only what that leaves."""
    assert isinstance(encoder := data.encoder, TableEncoder)
    rows, numbers = data.rows["train"], encoder.scaled_inputs()
    if not (isinstance(data.target, Values) and numbers):
        return network
    columns = np.delete(np.arange(encoder.width()), list(encoder.coded_inputs()))
    columns = columns[:: math.ceil(len(columns) / MAX_INPUTS)]
    if len(rows := data.informative(rows)) < MIN_ROWS:
        return network
    rows, squashed = spread(rows, most_rows(encoder.width())), np.isin(columns, numbers)
    z = unsquash(data.inputs(rows)[:, columns].astype(float), squashed)
    _, left = fit_line(z, data.y[rows], squashed, data.weights_of(rows))
    if left > (NEARLY_LINEAR if data.splitter.times is None else TRENDING):
        return network
    size = float(f"{left**0.5:.1g}")  # The last layer's steps suit the size of what is left.
    network[-1].learning_rate_factors = {"weights": size, "bias": round(size / 10, 12)}
    return [Residual(network, [Ridge(columns.tolist(), squashed=columns[squashed].tolist())])]
