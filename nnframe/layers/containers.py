"""Layers that give their input to several branches."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.errors import NNFrameError, SettingError
from nnframe.layers.base import Layer, OpLayer
from nnframe.layers.base import Sequential as Sequential
from nnframe.layers.calls import Context, Forward

__all__ = ["Parallel", "Residual"]


@dataclass
class Residual(OpLayer, builtin=True):
    """inner(x) + shortcut(x) (He and others, 2016).

    Attributes:
        inner: Layers in turn.
        shortcut: Layers that bring x to the shape that `inner` gives. By default, none.
    """

    inner: list[Layer]
    shortcut: list[Layer] = field(default_factory=list)

    def build(self, shape: Shape) -> Shape:
        self._inner = self.child("inner", self.inner, shape).built_layer
        self._shortcut = self.child("shortcut", self.shortcut, shape).built_layer
        got, needed = self._inner.output_shape, self._shortcut.output_shape
        if got != needed:
            raise NNFrameError(
                f"needs inner to give its {'shortcut' if self.shortcut else 'input'}'s shape, "
                f"{needed}, got {got}. Change inner's sizes or padding, or give a shortcut "
                f"that leads to {got}."
            )
        return got

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        inner, inner_back = context.call(self._inner, x, train)
        shortcut, shortcut_back = context.call(self._shortcut, x, train)
        y = context.empty(inner.shape)
        context.ops.add(context.floats(inner), context.floats(shortcut), y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            return total(context, [inner_back(dy, input_grad), shortcut_back(dy, input_grad)])

        return y, backward


@dataclass
class Parallel(OpLayer, builtin=True):
    """Gives x to each branch, and joins their outputs along the last axis.

    Attributes:
        branches: Each is a layer, or a list of layers in turn. An empty list passes x on.
    """

    branches: list[Layer | list[Layer]]

    def __post_init__(self) -> None:
        if not self.branches:
            raise SettingError("must hold at least one branch.", ("branches",))

    def build(self, shape: Shape) -> Shape:
        self.built_branches = [
            self.child(f"branches.{i}", branch, shape).built_layer
            for i, branch in enumerate(self.branches)
        ]
        shapes = [branch.output_shape for branch in self.built_branches]
        if not all(shapes) or len({each[:-1] for each in shapes}) > 1:
            raise NNFrameError(
                "needs branches whose shapes differ in the last axis alone, got "
                f"{', '.join(map(str, shapes))}. Change their padding, or add Flatten to each."
            )
        return (*shapes[0][:-1], sum(each[-1] for each in shapes))

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        calls = [context.call(branch, x, train) for branch in self.built_branches]
        y, split = concatenate(context, [output for output, _ in calls])

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            parts = zip(calls, split(dy), strict=True)
            gradients = [back(part, input_grad) for (_, back), part in parts]
            return total(context, gradients) if input_grad else None

        return y, backward


def concatenate(context: Context, arrays: list[np.ndarray]) -> tuple[np.ndarray, Callable]:
    """Joins arrays along the last axis. Also returns the function that splits a gradient again."""
    starts = [0, *itertools.accumulate(array.shape[-1] for array in arrays)]
    y = context.empty((*arrays[0].shape[:-1], starts.pop()))
    for array, start in zip(arrays, starts, strict=True):
        context.ops.copy_columns(context.floats(array), 0, array.shape[-1], start, y)

    def split(dy: np.ndarray) -> list[np.ndarray]:
        parts = [context.empty(array.shape) for array in arrays]
        for part, start in zip(parts, starts, strict=True):
            context.ops.copy_columns(dy, start, part.shape[-1], 0, part)
        return parts

    return y, split


def total(context: Context, arrays: list[Any]) -> np.ndarray | None:
    """The sum of some gradients, of which those that were stopped are None."""
    result, *others = [array for array in arrays if array is not None] or [None]
    for array in others:
        context.ops.add(result, array, result := context.empty(array.shape))
    return result
