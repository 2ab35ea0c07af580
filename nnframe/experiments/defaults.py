"""What an experiment uses for the settings that it leaves out. See docs/default-model.md."""

import copy
import math
from typing import Any

from nnframe.backends.memory import Shape
from nnframe.costs import BinaryCrossEntropy, Cost, CrossEntropy, MeanSquaredError
from nnframe.datasets import Dataset, Images, Table
from nnframe.datasets.data import Data
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.targets import Classes, NamedTargets, RawOutputs, Target, Tokens, Values
from nnframe.errors import SettingError
from nnframe.experiments import default_images, default_text
from nnframe.initializers import Constant, Normal
from nnframe.layers import ColumnEmbedding, Dense, Dropout, Flatten, Layer, PiecewiseLinear, Scale
from nnframe.model import MLP
from nnframe.rules import Adam, AdamW, CosineCycles, CosineDecay

PLAIN = {"epochs": 20, "ensemble": 1, "monitor": "cost", "calibrate": False, "refit": False}

# Up to so many training rows: the batch size, the width of a layer, and about how many steps.
SIZES = {800: (64, 128, 600), 5000: (128, 256, 2000), math.inf: (256, 256, 2000)}
CYCLE_EPOCHS = 15  # The four cycles take 1, 2, 4 and 8 parts, and each should end with an epoch.
MAX_EPOCHS = 90
TEXT_STEPS, ONLY_TEXT_STEPS = 800, 400  # A step on texts costs more, and they need fewer.
MANY_NUMBERS = 1000  # With more, and fewer rows than numbers, no column gets a curve of its own.


def adapt(dataset: Dataset) -> Dataset:
    """The dataset as the default model wants it, before it is loaded."""
    if isinstance(dataset, Table):
        dataset = copy.copy(dataset)
        dataset.embed, dataset.infer_text = True, dataset.infer_text is not False
    return dataset


def settings(dataset: Dataset, own_model: bool) -> dict[str, Any]:
    """Values for the fields of `Train`, given the loaded dataset."""
    if own_model:
        return PLAIN
    data = dataset.data
    if isinstance(dataset, Table):
        return _table_settings(data)
    if isinstance(dataset, Images):
        refit = data.splitter.times is not None
        return PLAIN | default_images.settings(dataset) | {"calibrate": True, "refit": refit}
    if data.x.dtype.names or isinstance(data.target, NamedTargets | RawOutputs | Tokens):
        raise SettingError(
            "must be given for a Text, or for data with no targets, or inputs or targets by name.",
            ("model",),
        )
    per_step = data.y.ndim > (2 if isinstance(data.target, Values) else 1) and data.x.ndim > 2
    layers: list[Layer] = [] if per_step or data.x.ndim == 2 else [Flatten()]
    layers += [Dense(256, "relu"), Dense(128, "relu"), Dense()]
    model = MLP(layers, learning_rule=Adam(CosineDecay(0.003, warmup=0.05)))
    return PLAIN | {"model": model, "refit": data.splitter.times is not None}


def cost(target: Target, output_shape: Shape) -> Cost:
    if isinstance(target, Values):
        return MeanSquaredError()
    if isinstance(target, Tokens):
        return CrossEntropy()
    one_of_many = isinstance(target, Classes) and (output_shape[-1], target.width()) != (1, 2)
    return CrossEntropy() if one_of_many else BinaryCrossEntropy()


def _table_settings(data: Data) -> dict[str, Any]:
    """A small ensemble in the manner of RealMLP."""
    assert isinstance(data.encoder, TableEncoder)
    classes, rows = isinstance(data.target, Classes), max(len(data.rows["train"]), 1)
    rule = AdamW(CosineCycles(0.1), beta2=0.95, weight_decay=0.01)
    batch_size, width, steps = next(size for most, size in SIZES.items() if rows <= most)
    texts = data.encoder.texts()
    only_texts = texts == data.encoder.features
    if texts:
        steps = ONLY_TEXT_STEPS if only_texts else min(steps, TEXT_STEPS)
    parts = round(steps / math.ceil(rows / batch_size) / CYCLE_EPOCHS)
    epochs = min(max(parts, 1) * CYCLE_EPOCHS, MAX_EPOCHS)
    layers = [] if only_texts else _table_layers(data.encoder, width, rows)
    if texts:
        layers = default_text.layers(data, layers, epochs / batch_size)
    smoothing = 0.0 if only_texts else 0.05
    cost = CrossEntropy(label_smoothing=smoothing) if classes else MeanSquaredError()
    return {
        "model": MLP(layers, cost=cost, learning_rule=rule),
        "batch_size": batch_size,
        "epochs": epochs,
        "ensemble": 5,
        "monitor": "cost",
        "calibrate": classes,
        "refit": data.splitter.times is not None,
    }


def _table_layers(encoder: TableEncoder, width: int, rows: int) -> list[Layer]:
    layers: list[Layer] = []
    start = sum(text.width() for text in encoder.texts())  # These layers get what follows them.
    numbers = [index - start for index in encoder.scaled_inputs()]
    if 0 < len(numbers) <= max(rows, MANY_NUMBERS):
        layers += [PiecewiseLinear(numbers, learning_rate_factors={"weights": 0.2})]
    if codes := encoder.coded_inputs():
        layers += [ColumnEmbedding([index - start for index in codes], list(codes.values()))]
    layers += [Scale(learning_rate_factors={"weights": 6})]
    same: dict[str, Any] = {"scale_by_fan_in": True, "learning_rate_factors": {"bias": 0.1}}
    for _ in range(2):
        drawn: dict[str, Any] = {"initializer": Normal(0, 1), "bias_initializer": Normal(0, 1)}
        layers += [Dense(width, "mish", **drawn, **same), Dropout(0.1)]
    return [*layers, Dense(initializer=Constant(), **same)]
