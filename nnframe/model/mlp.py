"""A model whose layers run in turn."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.component import internal
from nnframe.costs import Cost
from nnframe.errors import NNFrameError
from nnframe.layers.base import Layer, Sequential, as_shape, copy_of
from nnframe.layers.built import BuildContext, BuiltLayer
from nnframe.layers.derived import try_fprop
from nnframe.model.base import Model
from nnframe.model.heads import Head, Heads
from nnframe.model.state import holders, weights_of
from nnframe.rules import Adam, LearningRule


@dataclass
class MLP(Model, builtin=True):
    """Layers in turn, a cost, and a rule that lowers it.

    A layer, a rule or a schedule belongs to the first model that builds it. A later one copies its
    settings. `model[i:j]` is a ready model with copies of those layers and their weights.

    Attributes:
        layers: The layers, first to last.
        cost: With None, `Train` picks the one that suits the targets. Outside it there are then no
            targets, and the cost is the sum of the outputs, each times its entry of `grad_loss`.
        learning_rule: For every layer that has none of its own.
    """

    layers: list[Layer]
    cost: Cost | None = None
    learning_rule: LearningRule = field(default_factory=Adam)

    def __getitem__(self, layers: slice) -> "MLP":
        chosen = list(self.root.children.values())[layers] if isinstance(layers, slice) else []
        if not chosen or layers.step not in (None, 1):
            raise TypeError(f"A model takes a slice of its layers, such as [1:], got {layers}.")
        cost = self.cost if chosen[-1].layer is self.layers[-1] else None
        part = MLP(*copy_of(([built.layer for built in chosen], cost, self.learning_rule)))
        context = BuildContext(self.backend, self.root.context.nout, draw_limit=2**18)
        part.build(context, chosen[0].input_shape)
        for ours, theirs in zip(part.root.children.values(), chosen, strict=True):
            for holder, array in zip(
                holders(ours).values(), weights_of(theirs).values(), strict=True
            ):
                holder.value = array
            for new, old in zip(ours.parameters, theirs.parameters, strict=True):
                new.trainable, new.constraint = old.trainable, old.constraint
                new.learning_rate_factor = old.learning_rate_factor
            for new_layer, old_layer in zip(ours.walk(), theirs.walk(), strict=True):
                _check_same_outputs(new_layer, old_layer)
        return part

    @internal
    def heads(self) -> Heads:
        return {"": Head(self.root, self.cost)}

    @internal
    def named_costs(self) -> dict[str, Cost | None]:
        return {"": self.cost}

    @internal
    def set_cost(self, name: str, cost: Cost) -> None:
        self.cost = cost

    def _listed_layers(self) -> list[Layer]:
        return list(self.layers)

    def _root_layer(self, context: BuildContext, input_shape: Any) -> tuple[Layer, str]:
        if isinstance(input_shape, dict):
            raise NNFrameError(f"An MLP takes one input, not {list(input_shape)}. Use a Graph.")
        self.input_shape = as_shape(input_shape)
        return Sequential(self.layers), "layers"


def _check_same_outputs(new: BuiltLayer, old: BuiltLayer) -> None:
    """A slice renumbers its layers, and what `build` draws from `rng` follows the number."""
    if not old.handwritten:
        return
    new.layer.rng.bit_generator.state = old.layer.rng.bit_generator.state
    try:
        ours, theirs = (try_fprop(built) for built in (new, old))
    except Exception:  # It cannot run on made-up rows.
        return
    if not np.array_equal(ours, theirs, equal_nan=True):
        raise NNFrameError(
            f"{old.label} would give other outputs in a slice, since it depends on numbers that "
            "it keeps on self. Keep them with self.state(name, array)."
        )
