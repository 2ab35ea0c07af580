"""A pretrained model that is part of the preprocessing, and so runs once for each row."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nnframe.backends import CPU
from nnframe.component import Component, Count
from nnframe.errors import NNFrameError
from nnframe.layers.base import build_layer
from nnframe.layers.built import BuildContext, BuiltLayer
from nnframe.layers.calls import Context
from nnframe.layers.fusion import fuse
from nnframe.parameter import pack
from nnframe.pretrained.layer import Pretrained
from nnframe.pretrained.source import Blueprint


@dataclass
class FrozenModel(Component, builtin=True):
    """An encoder holds it, and a model file carries its weights.

    Attributes:
        model: Its name on the hub, or its folder.
        revision: Its commit on the hub.
        input_shape: That of the row for which it is built. It takes other lengths and sizes too.
    """

    model: str
    revision: str | None
    input_shape: tuple[Count, ...]
    blueprint: Blueprint = field(repr=False)

    @classmethod
    def of(cls, layer: Pretrained, input_shape: tuple[int, ...], backend: CPU) -> "FrozenModel":
        """It computes in float32, whatever the backend's dtype is."""
        blueprint = layer.blueprint()
        self = cls(layer.model, layer.revision, input_shape, blueprint)
        context = BuildContext(CPU(threads=backend.threads, kernels=backend.kernels))
        self.root = self._build(layer, context)
        return self

    @cached_property
    def root(self) -> BuiltLayer:
        """A checkpoint names an inherited model without its weights, which are then fetched."""
        return self._build(Pretrained(self.model, self.revision), BuildContext(CPU()))

    def runner(self) -> Callable[[np.ndarray], np.ndarray]:
        """A function from a batch to its outputs. It reuses its memory, so it is for one thread."""
        context = Context(device := self.root.context.device)
        context.fuse = fuse

        def run(x: np.ndarray) -> np.ndarray:
            with device.running():
                context.begin(differentiates=False, rows=len(x))
                return context.call(self.root, x, False)[0].copy()

        return run

    def weights(self) -> dict[str, np.ndarray]:
        return {name: holder.value for name, holder in self._holders().items()}

    def restore(self, weights: dict[str, np.ndarray]) -> None:
        """Builds the model from a file's tensors, without the network."""
        budget = sum(tensor.size for tensor in weights.values())
        context = BuildContext(CPU(), budget=budget, blueprints={"model": self.blueprint})
        self.root = self._build(Pretrained(self.model, self.revision), context)
        shapes = {name: tensor.shape for name, tensor in self.weights().items()}
        if shapes != {name: tensor.shape for name, tensor in weights.items()}:
            raise NNFrameError(f"its tensors do not match the layers of {self.model}.")
        for name, holder in self._holders().items():
            holder.value = weights[name]

    def digest(self) -> bytes:
        """A hash of the weights, which tells the model wherever its folder is."""
        digest = hashlib.sha256()
        for tensor in self.weights().values():
            digest.update(np.ascontiguousarray(tensor).data)
        return digest.digest()

    def _build(self, layer: Pretrained, context: BuildContext) -> BuiltLayer:
        root = build_layer(layer, context, "model", self.input_shape)
        pack(root.parameters, context.device.dtype, context.device.ops)
        return root

    def _holders(self) -> dict[str, Any]:
        states: list[Any] = [each for built in self.root.walk() for each in built.states.values()]
        return {holder.name: holder for holder in [*self.root.parameters, *states]}
