"""Layers that give their input to several branches, join several inputs, or share weights."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.backends.memory import Shape, Workspace
from nnframe.errors import NNFrameError, SettingError, suggest
from nnframe.layers.base import Layer, OpLayer
from nnframe.layers.base import Sequential as Sequential
from nnframe.layers.built import BuiltLayer, is_several
from nnframe.layers.calls import Context, Forward, parts
from nnframe.layers.narrow import narrow_product
from nnframe.layers.padding import merged
from nnframe.layers.simple import Dense, Embedding

__all__ = ["Add", "Concat", "Multiply", "Parallel", "Residual", "Shared"]


@dataclass
class Residual(OpLayer, builtin=True):
    """inner(x) + shortcut(x) (He and others, 2016).

    Attributes:
        inner: Layers in turn.
        shortcut: Layers that bring x to the shape that `inner` gives. By default, none.
    """

    inner: list[Layer]
    shortcut: list[Layer] = field(default_factory=list)

    any_length = True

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
        calls = call_each(self.built_layer, [self._inner, self._shortcut], x, train, context)
        (inner, inner_back), (shortcut, shortcut_back) = calls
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

    takes_several = True
    any_length = True

    def __post_init__(self) -> None:
        if not self.branches:
            raise SettingError("must hold at least one branch.", ("branches",))

    def build(self, shape: Shape) -> Shape:
        self.built_branches = [
            self.child(f"branches.{i}", branch, shape).built_layer
            for i, branch in enumerate(self.branches)
        ]
        shapes = [branch.output_shape for branch in self.built_branches]
        return joined_shape(shapes, "branches", "Change their padding, or add Flatten to each.")

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        calls = call_each(self.built_layer, self.built_branches, x, train, context)
        outputs = [output for output, _ in calls]

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray | None:
            pairs = zip(calls, split(context, dy, [y.shape[-1] for y in outputs]), strict=True)
            gradients = [back(part, input_grad) for (_, back), part in pairs]
            return total(context, gradients) if input_grad else None

        return concatenate(context, outputs), backward


class Concat(OpLayer, builtin=True):
    """Joins its inputs along the last axis."""

    takes_several = True
    any_length = True

    def build(self, shape: Any) -> Shape:
        shapes = list(shape) if is_several(shape) else [shape]
        return joined_shape(shapes, "inputs", "Add Flatten to each.")

    def forward(self, x: Any, train: bool, context: Context) -> Forward:
        def backward(dy: np.ndarray, input_grad: bool) -> Any:
            if not (input_grad and isinstance(x, tuple)):
                return dy if input_grad else None
            return tuple(split(context, dy, [array.shape[-1] for array in x]))

        line_up(self.built_layer, parts(x), context)
        return concatenate(context, list(parts(x))), backward


class Add(OpLayer, builtin=True):
    """The sum of its inputs, which have one shape."""

    takes_several = True
    any_length = True

    def build(self, shape: Any) -> Shape:
        return common_shape(shape)

    def forward(self, x: Any, train: bool, context: Context) -> Forward:
        line_up(self.built_layer, x, context)
        return total(context, list(map(context.floats, x))), lambda dy, input_grad: (dy,) * len(x)


class Multiply(OpLayer, builtin=True):
    """The element-wise product of its inputs, which have one shape."""

    takes_several = True
    any_length = True

    def build(self, shape: Any) -> Shape:
        return common_shape(shape)

    def forward(self, x: Any, train: bool, context: Context) -> Forward:
        line_up(self.built_layer, x, context)
        factors = list(map(context.floats, x))

        def product(result: np.ndarray, *others: np.ndarray) -> np.ndarray:
            for array in others:
                row, result = result.reshape(1, -1), context.empty(array.shape)
                context.ops.scale_columns(row, array.ravel(), result.reshape(1, -1))
            return result

        def backward(dy: np.ndarray, input_grad: bool) -> Any:
            return tuple(product(dy, *factors[:i], *factors[i + 1 :]) for i in range(len(x)))

        return product(*factors), backward


@dataclass
class Shared(OpLayer, builtin=True):
    """Calls another layer of the model, with that one's weights. The gradients add up.

    Attributes:
        layer: The `name` of that layer, which no other may have. In an `MLP` it must come earlier.
        transposed: Whether to compute x @ weights.T instead, with the `weights` of an `Embedding`
            or a `Dense`. That ties an output layer to an input layer.
    """

    layer: str
    transposed: bool = False

    takes_several = True
    any_length = True

    def __post_init__(self) -> None:
        for name in "trainable", "learning_rule":
            if getattr(self, name) is not getattr(Layer, name):
                problem = f"is for the layer that has the weights. Set it on {self.layer!r}."
                raise SettingError(problem, (name,))

    def build(self, shape: Any) -> Shape:
        own = self.built_layer
        earlier = [layer.built_layer for layer in own.context.paths if layer.built_layer.finished]
        named = {built.layer.name: built for built in earlier if built.layer.name}
        if self.layer not in named:
            hint = suggest(self.layer, named) if named else "Give the first of the two that name."
            raise NNFrameError(f"finds no layer named {self.layer!r} before it. {hint}")
        own.source = source = named[self.layer]
        if not self.transposed:
            source.sharers.append(own)
            needed, result = source.input_shape, source.output_shape
        elif isinstance(source.layer, Dense | Embedding):
            rows, columns = source.layer.weights.shape
            leading = () if is_several(shape) else shape[:-1]
            needed, result = (*leading, columns), (*leading, rows)
        else:
            raise NNFrameError(f"can transpose an Embedding or a Dense, but not {source.label}.")
        if shape != needed:
            raise NNFrameError(
                f"needs samples of shape {needed} for {source.label}, got {shape}. Change the "
                "sizes of the layers before it."
            )
        return result

    def forward(self, x: Any, train: bool, context: Context) -> Forward:
        source = self.built_layer.source
        if not self.transposed:
            return context.call(source, x, train)
        weights, ops, x = source.layer.weights, context.ops, context.floats(x)
        y = context.empty((*x.shape[:-1], weights.shape[0]))
        if not narrow_product(context, x, weights, None, y, transposed=True):
            # This product is the one that takes a Dense's gradient back, and the other way round.
            ops.dense_grad(y, weights.array, x, 1.0, None, None, y)

        def backward(dy: np.ndarray, input_grad: bool) -> np.ndarray:
            ops.dense_grad(dy, weights.array, x, 1.0, context.gradient(weights), None, None)
            ops.dense(dy, weights.array, None, 0, 1.0, None, dx := context.empty(x.shape))
            return dx

        return y, context.accumulating(backward, [weights])


def call_each(
    built: BuiltLayer, branches: list[BuiltLayer], x: Any, train: bool, context: Context
) -> list[Forward]:
    """Gives x and its mask to each of a layer's branches, whose outputs are to be joined."""
    given, calls, masks = context.mask, [], []
    for branch in branches:
        context.mask = given
        calls.append(context.call(branch, x, train))
        masks.append(context.mask)
    context.mask = tuple(masks)
    line_up(built, [y for y, _ in calls], context)
    return calls


def line_up(built: BuiltLayer, arrays: Any, context: Context) -> None:
    """Makes sure that arrays can be joined step by step, and gives them one mask."""
    if len({array.shape[:-1] for array in arrays}) > 1:
        got = " and ".join(str(array.shape[1:]) for array in arrays)
        raise NNFrameError(
            f"{built.label} cannot join samples of shapes {got}. Pad, cut or resize the inputs to "
            "the shape that the model was built for."
        )
    context.mask = merged(context, context.mask)


def check_shared_names(root: BuiltLayer) -> None:
    for built in root.walk():
        if source := built.source:
            paths = [each.path for each in root.walk() if each.layer.name == source.layer.name]
            if len(paths) > 1:
                raise built.problem(
                    f"cannot tell which layer is meant by {source.layer.name!r}, since "
                    f"{' and '.join(paths)} have that name. Give each its own."
                )


def joined_shape(shapes: list[Shape], what: str, remedy: str) -> Shape:
    if not all(shapes) or len({each[:-1] for each in shapes}) > 1:
        raise NNFrameError(
            f"needs {what} whose shapes differ in the last axis alone, got "
            f"{', '.join(map(str, shapes))}. {remedy}"
        )
    return (*shapes[0][:-1], sum(each[-1] for each in shapes))


def common_shape(shapes: Any) -> Shape:
    if not is_several(shapes):
        raise NNFrameError("needs several inputs. Make it the first layer of a Node that has them.")
    if len(set(shapes)) > 1:
        got = ", ".join(map(str, shapes))
        raise NNFrameError(f"needs inputs of one shape, got {got}. Change their sizes, or Concat.")
    return shapes[0]


def concatenate(space: Workspace, arrays: list[np.ndarray]) -> np.ndarray:
    """Joins arrays along the last axis."""
    starts = [0, *itertools.accumulate(array.shape[-1] for array in arrays)]
    y = space.empty((*arrays[0].shape[:-1], starts.pop()))
    for array, start in zip(arrays, starts, strict=True):
        space.ops.copy_columns(space.floats(array), 0, array.shape[-1], start, y)
    return y


def split(space: Workspace, array: np.ndarray, widths: list[int]) -> list[np.ndarray]:
    """Undoes `concatenate`."""
    pieces = [space.empty((*array.shape[:-1], width)) for width in widths]
    for piece, start in zip(pieces, itertools.accumulate([0, *widths]), strict=False):
        space.ops.copy_columns(array, start, piece.shape[-1], 0, piece)
    return pieces


def total(space: Workspace, arrays: list[Any]) -> Any:
    """The sum of some gradients, of which those that were stopped are None."""
    result, *others = [array for array in arrays if array is not None] or [None]
    if isinstance(result, tuple):
        return tuple(total(space, list(each)) for each in zip(result, *others, strict=True))
    for array in others:
        space.ops.add(result, array, result := space.empty(array.shape))
    return result
