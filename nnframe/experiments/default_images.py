"""The default models for photos. See docs/photos.md."""

import copy
import math
from typing import Any

from nnframe.component.convert import components
from nnframe.costs import CrossEntropy
from nnframe.datasets import Images
from nnframe.errors import within
from nnframe.initializers import Constant
from nnframe.layers import Activation, BatchNorm, Conv2D, Dense, GlobalAveragePool, Layer, MaxPool2D
from nnframe.model import MLP
from nnframe.model.base import Model
from nnframe.pretrained import Pretrained
from nnframe.rules import AdamW, CosineDecay

PROBED = "timm/resnet50.a1_in1k"
FINE_TUNED = "timm/resnet18.a1_in1k"


def adapt(dataset: Images, model: Model | None, transformed: bool) -> Images:
    """Transforms change the pixels at each step, so the default model is then fine-tuned."""
    dataset = copy.copy(dataset)
    layers = (part for part in components(model) if isinstance(part, Pretrained))
    dataset.pretrained_layer = next(layers, None)
    if model or dataset.image_model is False:
        return dataset
    if transformed:
        with within("dataset"):
            dataset.pretrained_layer = dataset.fetch(dataset.image_model or FINE_TUNED)
    dataset.image_model = False if transformed else dataset.image_model or PROBED
    return dataset


def settings(dataset: Images) -> dict[str, Any]:
    rows = max(len(dataset.data.rows["train"]), 1)

    def epochs(steps: int, batch_size: int, least: int, most: int) -> dict[str, int]:
        """About so many steps, in at least and at most so many epochs."""
        wanted = round(steps / math.ceil(rows / batch_size))
        return {"batch_size": batch_size, "epochs": min(max(wanted, least), most)}

    if dataset.pretrained_layer:
        return {"model": _fine_tuned(dataset.pretrained_layer)} | epochs(100, 16, 3, 8)
    if dataset.image_model:
        return {"model": _probe(), "ensemble": 5} | epochs(400, 32, 10, 60)
    return {"model": _small_net()} | epochs(600, 32, 10, 40)


def _probe() -> MLP:
    rule = AdamW(CosineDecay(0.01), weight_decay=0.3)
    return MLP([Dense(initializer=Constant())], CrossEntropy(label_smoothing=0.1), rule)


def _fine_tuned(pretrained: Pretrained) -> MLP:
    pretrained.learning_rule = AdamW(CosineDecay(0.001, warmup=0.1))
    rule = AdamW(CosineDecay(0.003))
    return MLP([pretrained, Dense(initializer=Constant())], CrossEntropy(), rule)


def _small_net() -> MLP:
    layers: list[Layer] = []
    for width in 16, 32, 64, 128:
        layers += [Conv2D(width, 3, padding="same", use_bias=False), BatchNorm(), Activation()]
        layers += [MaxPool2D(padding="same") if width < 128 else GlobalAveragePool()]
    return MLP([*layers, Dense()], CrossEntropy(), AdamW(CosineDecay(0.003, warmup=0.05)))
