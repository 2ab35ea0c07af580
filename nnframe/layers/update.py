"""Who moves which parameter: each rule once, and each layer that updates itself."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnframe.component import is_builtin
from nnframe.errors import NNFrameError
from nnframe.parameter import Parameter
from nnframe.rules import LearningRule
from nnframe.rules.updater import Updater

if TYPE_CHECKING:
    from nnframe.layers.base import Layer


class Update:
    """One step for those of `parameters` that lie in the tree under `root`."""

    def __init__(
        self, root: "Layer", parameters: Sequence[Parameter], rule: LearningRule | None
    ) -> None:
        self.wanted = set(parameters)
        self.by_rule: dict[LearningRule, list[Parameter]] = {}
        self.self_updating: list[Layer] = []
        self._collect(root, rule)
        self.updaters = [Updater(*pair) for pair in self.by_rule.items()]

    def _collect(self, layer: "Layer", rule: LearningRule | None) -> None:
        rule = layer.learning_rule or rule
        if own := [p for p in layer._params.values() if p in self.wanted]:
            if rule is None:
                raise NNFrameError(f"{layer._label} has parameters, but no learning_rule.")
            self.by_rule.setdefault(rule, []).extend(own)
        for child in layer._children.values():
            if not _overrides_update(child):
                self._collect(child, rule)
            elif child.trainable and (
                not child.parameters() or self.wanted & {*child.parameters()}
            ):
                self.self_updating.append(child)

    def step(self) -> bool:
        """Returns whether anything had a gradient to move by."""
        moved = False
        for updater in self.updaters:
            moved |= updater.step()
        for layer in self.self_updating:
            layer.update()
            moved = True
        return moved


def _overrides_update(layer: "Layer") -> bool:
    return not is_builtin(next(cls for cls in type(layer).__mro__ if "update" in vars(cls)))
