"""What a traced array holds, and how writes reach its views and the gradient.

Writes change real memory, as in NumPy. Each gives the memory's base a new node, and the views
follow when they are next used.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnframe.autodiff.tape import Node, Tape, may_repeat, refuse, sum_to


class Variable:
    """An array that owns its memory, and its node, which is None while it is a constant."""

    __slots__ = ("borrowed", "is_parameter", "kept", "node", "tape", "value", "version", "viewed")

    def __init__(
        self, tape: Tape, value: Any, node: Any, kept: bool = False, borrowed: bool = False
    ) -> None:
        self.tape, self.value, self.node = tape, value, node
        self.kept = kept  # Whether a vjp may read this memory.
        self.borrowed = borrowed  # Whether the memory is the caller's, and must not be written.
        self.viewed = self.is_parameter = False
        self.version = 0

    @property
    def base(self) -> "Variable":
        return self

    def refresh(self) -> "Variable":
        return self

    def path(self) -> list[Callable]:
        """The functions that lead from the base to this array."""
        return []

    def move(self) -> None:
        """Moves the base, and so its views, to a copy of its memory."""
        base = self.base
        base.value = base.value.copy(order="K")
        base.kept = base.borrowed = False
        base.version += 1
        self.refresh()

    def replace(self, new: "Variable") -> None:
        """Overwrites the whole array with a result that nothing else refers to."""
        old = self.value
        same = (old.shape, old.dtype, old.strides) == (
            new.value.shape,
            new.value.dtype,
            new.value.strides,
        )
        alone = self.base is self and not (self.viewed or self.is_parameter)
        if same and old.ndim and old.flags.writeable and alone:
            self.value, self.node, self.kept, self.borrowed = new.value, new.node, new.kept, False
        else:
            self.write(..., new.value, new.node)

    def write(self, index: Any, value: Any, source: Node | None) -> None:
        """Does `self[index] = value`, where `source` is the node of the value."""
        base, path = self.base, self.path()
        if base.is_parameter:
            refuse("this writes into a parameter", "Work on a copy, or give it a constraint.")
        if isinstance(value, np.ndarray) and np.may_share_memory(self.value, value):
            value = detached(value, self.value[index])
        if self.value.flags.writeable:  # If it is not, NumPy raises its own error below.
            if base.borrowed:
                self.move()
                follow(path, base.value)
            if base.kept:
                self.tape.preserve(self.value, index)
        self.value[index] = value
        base.version += 1
        previous, layout = base.node, base.value if path else None
        if previous is None and source is None:
            return
        node = base.node = Node(base.value, [])

        def backward() -> None:
            if (g := node.take()) is None:
                return
            if layout is not None and g.strides != layout.strides:
                # A reshape is a view of the gradient only if that is laid out as the value is.
                g, scattered = np.empty_like(layout), g
                g[...] = scattered
            region = follow(path, g)
            if source is not None:
                source.masked |= node.masked
                source.add(sum_to(written(region, index), source.shape), owned=True)
            if previous is not None:
                region[index] = 0
                previous.masked = True
                previous.add(g, owned=True)

        self.tape.steps.append(backward)


class View(Variable):
    """An array that `function` gives as a view of its parent."""

    __slots__ = ("_base", "function", "parent", "vjp")

    def __init__(self, parent: Variable, value: Any, function: Callable, vjp: Any) -> None:
        super().__init__(parent.tape, value, None)
        self._base, self.parent, self.function, self.vjp = parent.base, parent, function, vjp
        self._base.viewed = True
        self._link()

    @property
    def base(self) -> Variable:
        return self._base

    def refresh(self) -> Variable:
        if self.version != self._base.version:
            self.value = self.function(self.parent.refresh().value)
            self._link()
        return self

    def path(self) -> list[Callable]:
        return [*self.parent.path(), self.function]

    def _link(self) -> None:
        self.version = self._base.version
        if self.parent.node is not None:
            self.node = self.tape.record(self.value, [(self.parent.node, self.vjp)])


def detached(value: np.ndarray, region: Any) -> np.ndarray:
    """A copy of values that are to be written into their own array."""
    if region.ndim == 1 and value.size > 1 and np.shares_memory(region, value):
        ours, theirs = region.strides[0], value.strides[-1]
        # Here NumPy makes no copy, and may read what it has just written.
        if ours != theirs and ours * theirs > 0:
            refuse("this write overlaps the values that it copies", "Write a[...] = b.copy().")
    return value.copy()


def follow(path: list[Callable], array: np.ndarray) -> np.ndarray:
    view = array
    for function in path:
        view = function(view)
    if view.size and not np.may_share_memory(view, array):
        refuse("a write through this view cannot be traced", "Write to a copy of the view.")
    return view


def written(g: np.ndarray, index: Any) -> np.ndarray:
    """The gradient of the values written at `index`. Of two at one place, the last one counts."""
    part = np.array(g[index])
    if may_repeat(index):
        order, last = np.arange(part.size).reshape(part.shape), np.empty(g.shape, np.intp)
        last[index] = order
        part[last[index] != order] = 0
    return part
