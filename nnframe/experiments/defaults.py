"""What an experiment uses for the settings that it leaves out. See docs/default-model.md."""

import copy
from typing import Any, Literal

from nnframe.backends.memory import Shape
from nnframe.costs import BinaryCrossEntropy, Cost, CrossEntropy, MeanSquaredError
from nnframe.datasets import Dataset, Images, Table
from nnframe.datasets.targets import Classes, NamedTargets, RawOutputs, Target, Tokens, Values
from nnframe.errors import SettingError
from nnframe.experiments import default_images, default_tables
from nnframe.layers import Dense, Flatten, Layer
from nnframe.model import MLP
from nnframe.rules import Adam, CosineDecay

Preset = Literal["best"]

PLAIN = {"epochs": 20, "ensemble": 1, "monitor": "cost", "calibrate": False, "refit": False}
PLAIN |= {"average_weights": False}


def adapt(dataset: Dataset) -> Dataset:
    """The dataset as the default model wants it, before it is loaded."""
    if isinstance(dataset, Table):
        dataset = copy.copy(dataset)
        dataset.embed, dataset.infer_text = True, dataset.infer_text is not False
    return dataset


def settings(
    dataset: Dataset, own_model: bool, preset: str | None, epochs: int | None
) -> dict[str, Any]:
    """Values for the fields of `Train`, given the loaded dataset and the `epochs` asked for."""
    if preset == "best" and (own_model or not isinstance(dataset, Table)):
        problem = "chooses the default model for a Table, so it cannot go with"
        other = "model or init_from" if own_model else type(dataset).__name__
        raise SettingError(f"{problem} {other}. Leave one of them out.", ("preset",))
    if own_model:
        return PLAIN
    data = dataset.data
    if isinstance(dataset, Table):
        return default_tables.settings(data, preset, epochs)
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
