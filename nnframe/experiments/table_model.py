"""The default model for a table: a small ensemble in the manner of RealMLP.

docs/default-model.md gives the reason for each choice.
"""

import math
from typing import Any

from nnframe.costs import CrossEntropy, MeanSquaredError
from nnframe.datasets.data import Data
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.targets import Classes
from nnframe.initializers import Constant, Normal
from nnframe.layers import ColumnEmbedding, Dense, Dropout, Layer, PiecewiseLinear, Scale
from nnframe.model import MLP
from nnframe.rules import AdamW, CosineDecay


def settings(data: Data) -> dict[str, Any]:
    """Values for the fields of `Train`."""
    assert isinstance(data.encoder, TableEncoder)
    classes, rows = isinstance(data.target, Classes), len(data.rows["train"])
    layers: list[Layer] = []
    if numbers := data.encoder.scaled_inputs():
        layers += [PiecewiseLinear(numbers, learning_rate_factors={"weights": 0.1})]
    if codes := data.encoder.coded_inputs():
        layers += [ColumnEmbedding(list(codes), list(codes.values()))]
    layers += [Scale(learning_rate_factors={"weights": 6})]
    same: dict[str, Any] = {"scale_by_fan_in": True, "learning_rate_factors": {"bias": 0.1}}
    for _ in range(3):
        start: dict[str, Any] = {"initializer": Normal(0, 1), "bias_initializer": Normal(0, 1)}
        layers += [Dense(128, "selu" if classes else "mish", **start, **same), Dropout(0.1)]
    layers += [Dense(initializer=Constant(), **same)]
    rule = AdamW(CosineDecay(0.07, warmup=0.1), beta2=0.95, weight_decay=0.02)
    cost = CrossEntropy(label_smoothing=0.1) if classes else MeanSquaredError()
    return {
        "model": MLP(layers, cost=cost, learning_rule=rule),
        "batch_size": 256,
        "epochs": min(math.ceil(2000 / math.ceil(rows / 256)), 100),
        "ensemble": 5,
        "monitor": "cost",
        "calibrate": classes,
    }
