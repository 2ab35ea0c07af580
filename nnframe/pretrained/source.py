"""A pretrained model where it is published: its family, its blueprint and its weights."""

from dataclasses import dataclass
from typing import Any

from nnframe.component import Component
from nnframe.errors import NNFrameError, SettingError, brief
from nnframe.hub import Repository
from nnframe.layers import Layer
from nnframe.layers.built import BuiltLayer
from nnframe.pretrained.bert import Bert
from nnframe.pretrained.family import Family
from nnframe.pretrained.gpt2 import GPT2
from nnframe.pretrained.llama import Llama
from nnframe.pretrained.resnet import ResNet
from nnframe.pretrained.weights import Weights
from nnframe.tokenizer import Subwords

FAMILIES: list[type[Family]] = [
    Bert,
    GPT2,
    Llama,
    ResNet,
]


@dataclass
class Blueprint(Component, builtin=True):
    """All of a pretrained model but its weights. A model file carries it."""

    layers: list[Layer]
    tokenizer: Subwords | None = None


class Source:
    """Reads the small files at once, so that a refusal comes before any large download."""

    def __init__(self, name: str, revision: str | None, dropout: float | None) -> None:
        self.repository = Repository(name, revision)
        if not (config := self.repository.read("config.json")):
            raise NNFrameError(f"{name} has no config.json. Name a model in Hugging Face's format.")
        if not (family := next((each for each in FAMILIES if each.recognizes(config)), None)):
            kind = config.get("model_type") or config.get("architecture")
            raise NNFrameError(
                f"{name} has the architecture {brief(kind)}, which is not supported. Choose a "
                f"model of one of these families: {', '.join(each.title for each in FAMILIES)}."
            )
        self.family = family(name, config, dropout)
        if family.reads_text:
            self.family.tokenizer = Subwords.read(self.repository)
        elif dropout is not None:
            raise NNFrameError(f"{name} has no dropout. Leave that field out.")
        try:
            self.blueprint = Blueprint(self.family.layers(), self.family.tokenizer)
        except SettingError as error:
            raise NNFrameError(f"{name} has a bad config.json. {error}") from None

    def fill(self, layers: BuiltLayer) -> None:
        """Gives the blueprint's built layers their weights."""
        name, weights = self.repository.name, Weights(self.repository, self.family.prefix)
        holders: list[Any] = [each for built in layers.walk() for each in built.states.values()]
        empty = {h.name.removeprefix(f"{layers.path}."): h for h in layers.parameters + holders}
        for key, tensor in self.family.tensors(weights):
            holder = empty.pop(key)
            if tensor.shape != holder.array.shape:
                raise NNFrameError(
                    f"{name} has weights of shape {tensor.shape} for {holder.name}, where its "
                    f"config.json calls for {holder.array.shape}. Check that its files belong "
                    "together."
                )
            holder.value = tensor
        assert not empty, f"{self.family.title} leaves out {list(empty)}."
