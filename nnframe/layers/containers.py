"""Layers made of layers."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.errors import NNFrameError, SettingError
from nnframe.layers.base import Layer
from nnframe.parameter import Parameter


class Container(Layer, abstract=True):
    """A layer that hands its own input to each of its children."""

    def _plan(self, input_grad: bool, wanted: Collection[Parameter]) -> None:
        self.needs_input_grad = input_grad
        for child in self._children.values():
            child._plan(input_grad, wanted)

    def _total(self, gradients: Iterable[np.ndarray | None], out: np.ndarray) -> np.ndarray | None:
        """The sum of the children's gradients for the input, but for those that were stopped."""
        total = None
        for dx in gradients:
            if dx is not None and self.needs_input_grad:
                total = dx if total is None else np.add(total, dx, out=out)
        return total


@dataclass
class Sequential(Container, builtin=True):
    """Layers in turn, as one: to name them, freeze them or give them a rule together.

    Attributes:
        layers: The layers, first to last.
    """

    layers: list[Layer]

    _only_ops = True

    def build(self, shape: Shape) -> Shape:
        self._chain = self.child("layers", self.layers, shape)
        return self._chain.output_shape

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        return self._chain.fprop(x, train)

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        return self._chain.bprop(dy)


@dataclass
class Residual(Container, builtin=True):
    """inner(x) + shortcut(x) (He and others, 2016).

    Attributes:
        inner: Layers in turn.
        shortcut: Layers that bring x to the shape that `inner` gives. By default, none.
    """

    inner: list[Layer]
    shortcut: list[Layer] = field(default_factory=list)

    def build(self, shape: Shape) -> Shape:
        self._inner = self.child("inner", self.inner, shape)
        self._shortcut = self.child("shortcut", self.shortcut, shape)
        got, needed = self._inner.output_shape, self._shortcut.output_shape
        if got != needed:
            raise NNFrameError(
                f"needs inner to give its {'shortcut' if self.shortcut else 'input'}'s shape, "
                f"{needed}, got {got}. Change inner's sizes or padding, or give a shortcut "
                f"that leads to {got}."
            )
        self._y, self._dx = self._buffer(got), self._buffer(shape)
        return got

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        inner, shortcut = self._inner.fprop(x, train), self._shortcut.fprop(x, train)
        return np.add(inner, shortcut, out=self._y[len(x)], dtype=self._dtype)

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        return self._total([self._inner.bprop(dy), self._shortcut.bprop(dy)], self._dx[len(dy)])


@dataclass
class Parallel(Container, builtin=True):
    """Gives x to each branch, and joins their outputs along the last axis.

    Attributes:
        branches: Each is a layer, or a list of layers in turn. An empty list passes x on.
    """

    branches: list[Layer | list[Layer]]

    def __post_init__(self) -> None:
        if not self.branches:
            raise SettingError("must hold at least one branch.", ("branches",))

    def build(self, shape: Shape) -> Shape:
        self._branches = [
            self.child(f"branches.{i}", branch, shape) for i, branch in enumerate(self.branches)
        ]
        shapes = [branch.output_shape for branch in self._branches]
        if not all(shapes) or len({each[:-1] for each in shapes}) > 1:
            raise NNFrameError(
                "needs branches whose shapes differ in the last axis alone, got "
                f"{', '.join(map(str, shapes))}. Change their padding, or add Flatten to each."
            )
        widths = [each[-1] for each in shapes]
        self._joins = np.cumsum(widths)[:-1]
        output_shape = (*shapes[0][:-1], sum(widths))
        self._y, self._dx = self._buffer(output_shape), self._buffer(shape)
        return output_shape

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        outputs = [branch.fprop(x, train) for branch in self._branches]
        return np.concatenate(outputs, axis=-1, out=self._y[len(x)])

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        parts = zip(self._branches, np.split(dy, self._joins, axis=-1), strict=True)
        gradients = (branch.bprop(np.ascontiguousarray(part)) for branch, part in parts)
        return self._total(gradients, self._dx[len(dy)])
