"""What an experiment uses for the settings that it leaves out."""

import copy
from typing import Any

from nnframe.backends.memory import Shape
from nnframe.costs import BinaryCrossEntropy, Cost, CrossEntropy, MeanSquaredError
from nnframe.datasets import Dataset, Table
from nnframe.datasets.targets import Classes, Target, Values
from nnframe.experiments import table_model
from nnframe.layers import Dense, Flatten, Layer
from nnframe.model import MLP
from nnframe.rules import Adam, CosineDecay

PLAIN = {"epochs": 20, "ensemble": 1, "monitor": "cost", "calibrate": False, "refit": False}


def adapt(dataset: Dataset) -> Dataset:
    """The dataset as the default model wants it, before it is loaded."""
    if isinstance(dataset, Table):
        dataset = copy.copy(dataset)
        dataset.embed = True
    return dataset


def settings(dataset: Dataset, own_model: bool) -> dict[str, Any]:
    """Values for the fields of `Train`, given the loaded dataset."""
    if own_model:
        return PLAIN
    data = dataset.data
    if isinstance(dataset, Table):
        return table_model.settings(data)
    per_step = data.y.ndim > (2 if isinstance(data.target, Values) else 1) and data.x.ndim > 2
    layers: list[Layer] = [] if per_step or data.x.ndim == 2 else [Flatten()]
    layers += [Dense(256, "relu"), Dense(128, "relu"), Dense()]
    model = MLP(layers, learning_rule=Adam(CosineDecay(0.003, warmup=0.05)))
    return PLAIN | {"model": model, "refit": data.splitter.times is not None}


def cost(target: Target, output_shape: Shape) -> Cost:
    if isinstance(target, Values):
        return MeanSquaredError()
    one_of_many = isinstance(target, Classes) and (output_shape[-1], target.width()) != (1, 2)
    return CrossEntropy() if one_of_many else BinaryCrossEntropy()
