"""The base of every family of models: from a config.json to layers, and to their tensors."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.component import Fraction
from nnframe.component.convert import Reader
from nnframe.errors import NNFrameError, SettingError, brief
from nnframe.layers import Layer
from nnframe.pretrained.weights import Weights
from nnframe.tokenizer import Subwords

# Each name is that of a parameter or a state within `Family.layers`, such as `0.weights`.
Tensors = Iterator[tuple[str, np.ndarray]]

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


class Family:
    """One model's config.json, as its family reads it.

    Args:
        name: The model's, for messages.
        dropout: The user's rate, in place of the config's.
    """

    model_type: ClassVar[str]  # What config.json calls the family.
    title: ClassVar[str]
    reads_text: ClassVar[bool] = True
    prefix: ClassVar[str] = ""  # The names of the tensors may start with it.

    def __init__(self, name: str, config: dict[str, Any], dropout: float | None) -> None:
        self.name, self.config, self.dropout = name, config, dropout
        self.tokenizer: Subwords | None = None
        self.require(quantization_config=None, auto_map=None, pruned_heads={})

    @classmethod
    def recognizes(cls, config: dict[str, Any]) -> bool:
        return config.get("model_type") == cls.model_type

    def check_shape(self, shape: Shape) -> None:
        """Refuses samples that the layers would take, but for which the weights are not."""

    def layers(self) -> list[Layer]:
        """The layers, in turn. It refuses every option that they would not follow."""
        raise NotImplementedError

    def tensors(self, weights: Weights) -> Tensors:
        """A value for each of their parameters and states."""
        raise NotImplementedError

    def option(self, key: str, kind: Any, default: Any = None) -> Any:
        """An option's value, which must suit the annotation `kind`."""
        value = self.config.get(key)
        try:
            return Reader().convert(default if value is None else value, kind, (key,))
        except SettingError as error:
            raise NNFrameError(f"{self.name} has a bad config.json. {error}") from None

    def require(self, **supported: Any) -> None:
        """Refuses these options if they have any other value."""
        for key, value in supported.items():
            if self.config.get(key) not in (None, value):
                raise self.unsupported(key, json.dumps(value))

    def choice(self, key: str, choices: Mapping[str, Any], default: str) -> Any:
        if (value := self.option(key, str, default)) not in choices:
            raise self.unsupported(key, ", ".join(choices))
        return choices[value]

    def architectures(self, *supported: str) -> None:
        if set(self.option("architectures", list[str], [])) - set(supported):
            raise self.unsupported("architectures", ", ".join(supported))

    def one_dropout(self, **defaults: float) -> float:
        """A `Transformer` has one rate, where a config has several."""
        if self.dropout is not None:
            return self.dropout
        rates = {key: self.option(key, Fraction, default) for key, default in defaults.items()}
        if len(set(rates.values())) > 1:
            found = ", ".join(f"{key} {rate}" for key, rate in rates.items())
            raise NNFrameError(
                f"{self.name} has different rates of dropout ({found}), and a Transformer has one. "
                "Choose it with the field dropout."
            )
        return rates.popitem()[1]

    def unsupported(self, key: str, supported: str) -> NNFrameError:
        return NNFrameError(
            f"{self.name} sets {key} to {brief(self.config[key], 120)} in its config.json, which "
            f"is not supported (only {supported}). Choose another model."
        )
