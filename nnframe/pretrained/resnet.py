"""ResNet (He and others, 2016) as timm publishes it, with its wide, ResNeXt and deep-stem kinds."""

from typing import Any, Literal

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.component import Count, PositiveFloat
from nnframe.errors import NNFrameError, brief
from nnframe.layers import (
    Activation,
    AveragePool2D,
    BatchNorm,
    Conv2D,
    GlobalAveragePool,
    Layer,
    MaxPool2D,
    Residual,
)
from nnframe.pretrained.family import Family, Tensors
from nnframe.pretrained.weights import Weights

# timm's config.json gives only a name. These are the arguments of timm's class that it stands for.
DEPTHS = {
    10: ("basic", [1, 1, 1, 1]),
    14: ("bottleneck", [1, 1, 1, 1]),
    18: ("basic", [2, 2, 2, 2]),
    26: ("bottleneck", [2, 2, 2, 2]),
    34: ("basic", [3, 4, 6, 3]),
    50: ("bottleneck", [3, 4, 6, 3]),
    101: ("bottleneck", [3, 4, 23, 3]),
    152: ("bottleneck", [3, 8, 36, 3]),
    200: ("bottleneck", [3, 24, 36, 3]),
}
STEMS: dict[str, dict[str, Any]] = {
    "": {},
    "c": {"stem_type": "deep", "stem_width": 32},
    "d": {"stem_type": "deep", "stem_width": 32, "avg_down": True},
    "s": {"stem_type": "deep"},
    "t": {"stem_type": "deep_tiered", "stem_width": 32, "avg_down": True},
}
WIDTHS: dict[str, dict[str, Any]] = {
    "resnet{}": {},
    "wide_resnet{}_2": {"base_width": 128},
    "resnext{}_64x4d": {"cardinality": 64, "base_width": 4},
    **{f"resnext{{}}_32x{n}d": {"cardinality": 32, "base_width": n} for n in (4, 8, 16, 32)},
}
ARCHITECTURES = {
    pattern.format(f"{depth}{letter}"): (block, {"layers": layers} | stem | width)
    for pattern, width in WIDTHS.items()
    for depth, (block, layers) in DEPTHS.items()
    for letter, stem in STEMS.items()
}
# A config's `model_args` may set these.
ARGUMENTS: dict[str, tuple[Any, Any]] = {
    "layers": (tuple[Count, Count, Count, Count], None),
    "channels": (tuple[Count, Count, Count, Count], [64, 128, 256, 512]),
    "cardinality": (Count, 1),
    "base_width": (Count, 64),
    "stem_type": (Literal["", "deep", "deep_tiered"], ""),
    "stem_width": (Count, 64),
    "avg_down": (bool, False),
}
STATISTICS = {"gain": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}


class ResNet(Family):
    """It gives the pooled features, so the classifier is left out."""

    title, reads_text = "ResNet (timm)", False

    @classmethod
    def recognizes(cls, config: dict[str, Any]) -> bool:
        return str(config.get("architecture")) in ARCHITECTURES

    def check_shape(self, shape: Shape) -> None:
        if len(shape) != 3 or shape[2] != 3:
            raise NNFrameError(
                f"needs RGB images of shape (height, width, 3), got {shape}. Put the channels "
                "last, and repeat a grey one three times."
            )

    def layers(self) -> list[Layer]:
        block, arguments = self._read_config()
        self.sources: dict[str, str] = {}  # For a layer's path, what timm calls it.
        # Pixels are standardised by a layer, since the zeros around the image come after that.
        layers: list[Layer] = [BatchNorm(trainable=False)]
        channels = self._add_stem(layers, arguments["stem_type"], arguments["stem_width"])
        groups, stages = arguments["cardinality"], (arguments["layers"], arguments["channels"])
        for stage, (count, planes) in enumerate(zip(*stages, strict=True)):
            for i in range(count):
                stride = 2 if stage and not i else 1
                convolutions = [(planes, 3, stride, 1), (planes, 3, 1, 1)]
                if block == "bottleneck":
                    width = planes * arguments["base_width"] // 64 * groups
                    convolutions = [(width, 1, 1, 1), (width, 3, stride, groups)]
                    convolutions.append((4 * planes, 1, 1, 1))
                name = f"layer{stage + 1}.{i}"
                self._add_block(layers, name, channels, convolutions, stride, arguments["avg_down"])
                channels = convolutions[-1][0]
        return [*layers, GlobalAveragePool()]

    def tensors(self, weights: Weights) -> Tensors:
        blocks = {name.rsplit(".", 2)[0] for name in self.sources.values()}
        for name in weights.entries:
            if name.startswith("layer") and name.rsplit(".", 2)[0] not in blocks:
                raise NNFrameError(
                    f"{self.name} has a tensor {name}, which its config.json does not call for. "
                    "Check that its files belong together."
                )
        yield from {"0.gain": np.ones(3), "0.bias": np.zeros(3), "0.mean": self.mean}.items()
        yield "0.variance", self.std**2 - BatchNorm.epsilon
        for ours, theirs in self.sources.items():
            if ours.endswith(".weights"):
                tensor = weights[theirs]
                yield ours, tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor
            else:
                yield ours, weights[theirs]

    def _read_config(self) -> tuple[str, dict[str, Any]]:
        block, defaults = ARCHITECTURES[self.config["architecture"]]
        own, images = self.option("model_args", dict, {}), self.option("pretrained_cfg", dict, {})
        self.config = self.config | images | defaults | own  # Old files have no pretrained_cfg.
        self.require(global_pool="avg", in_chans=3)
        if unknown := sorted(own.keys() - ARGUMENTS.keys() - {"global_pool", "in_chans"}):
            raise NNFrameError(
                f"{self.name} sets {unknown[0]} to {brief(own[unknown[0]])} in its config.json's "
                f"model_args, which is not supported (only {', '.join(ARGUMENTS)}). Choose another "
                "model."
            )
        if self.option("input_size", tuple[Count, Count, Count], [3, 224, 224])[0] != 3:
            raise self.unsupported("input_size", "3 channels")
        mean = self.option("mean", tuple[float, float, float], [0.485, 0.456, 0.406])
        std = self.option(
            "std", tuple[PositiveFloat, PositiveFloat, PositiveFloat], [0.229, 0.224, 0.225]
        )
        self.mean, self.std = 255 * np.array([mean, std])
        if block == "basic":
            self.require(cardinality=1, base_width=64)
        return block, {key: self.option(key, *rest) for key, rest in ARGUMENTS.items()}

    def _add_stem(self, layers: list[Layer], kind: str, width: int) -> int:
        """Returns the number of channels that it gives."""
        convolutions = [("conv1", "bn1", 64, 7, 2)]
        if kind:
            convolutions = [
                ("conv1.0", "conv1.1", width // 4 * 3 if kind == "deep_tiered" else width, 3, 2),
                ("conv1.3", "conv1.4", width, 3, 1),
                ("conv1.6", "bn1", 2 * width, 3, 1),
            ]
        for conv, norm, *settings in convolutions:
            self._add_pair(layers, "", conv, norm, *settings)
            layers.append(Activation())
        layers.append(MaxPool2D(3, stride=2, padding=1))
        return convolutions[-1][2]

    def _add_block(
        self,
        layers: list[Layer],
        name: str,
        channels: int,
        convolutions: list[tuple[int, int, int, int]],
        stride: int,
        averages: bool,
    ) -> None:
        path, nout = len(layers), convolutions[-1][0]
        inner: list[Layer] = []
        shortcut: list[Layer] = []
        for i, settings in enumerate(convolutions, 1):
            self._add_pair(inner, f"{path}.inner.", f"{name}.conv{i}", f"{name}.bn{i}", *settings)
            inner.append(Activation())
        if stride > 1 or channels != nout:
            if averages and stride > 1:
                shortcut.append(AveragePool2D(padding="same"))
            conv, norm = (f"{name}.downsample.{i + averages}" for i in range(2))
            step = 1 if averages else stride
            self._add_pair(shortcut, f"{path}.shortcut.", conv, norm, nout, 1, step)
        layers += [Residual(inner[:-1], shortcut), inner[-1]]

    def _add_pair(
        self,
        layers: list[Layer],
        prefix: str,
        conv: str,
        norm: str,
        nout: int,
        size: int,
        stride: int,
        groups: int = 1,
    ) -> None:
        """Appends a convolution and its normalisation, and notes where their tensors come from."""
        self.sources[f"{prefix}{len(layers)}.weights"] = f"{conv}.weight"
        for ours, theirs in STATISTICS.items():
            self.sources[f"{prefix}{len(layers) + 1}.{ours}"] = f"{norm}.{theirs}"
        options: Any = {"stride": stride, "padding": size // 2, "groups": groups}
        layers += [Conv2D(nout, size, use_bias=False, **options), BatchNorm()]
