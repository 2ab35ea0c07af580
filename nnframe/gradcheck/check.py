"""The default check of a model: each layer and the cost alone, then the layers together."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends import CPU
from nnframe.backends.memory import Shape, capacity
from nnframe.component import is_builtin
from nnframe.costs import Cost, check_targets
from nnframe.errors import NNFrameError
from nnframe.gradcheck.examination import Examination
from nnframe.gradcheck.points import ROWS, accepts, guesses
from nnframe.gradcheck.recording import Recording
from nnframe.gradcheck.report import Report
from nnframe.gradcheck.slots import TILED_ABOVE
from nnframe.gradcheck.subject import INPUT, CostSubject, LayerSubject, Point, Subject, wrt_name
from nnframe.gradcheck.twin import Twin, in_float64, no_trace
from nnframe.layers.base import Chain, Layer
from nnframe.model import MLP

# Our own layers meet every point in the tests. Here, a large one has only its shapes left to prove.
BRIEF_ABOVE = 2**14
UNTILED_BYTES = 200  # For each weight: the most that a diagnosis on whole parameters takes.


def check_model(
    model: MLP, x: Any, y: ArrayLike | None = None, *, seed: int = 0, input_grad: bool = False
) -> Report:
    """Checks every gradient of an initialized model, and changes nothing.

    Args:
        x: A batch, of which the first few rows are used. With None, inputs are made up.
        y: Its targets, if the model has a cost.
        seed: Seeds the points and the directions that are tried.
        input_grad: Whether the first layer, too, must return a gradient for its input.
    """
    with no_trace(), model._root._site.backend._running():
        x, y = first_rows(model, x, y)
        report = Check(model._root, x, seed, input_grad, tiled=True).run(model.cost, y)
        sizes = [parameter.size for parameter in model.parameters()]
        # Only a whole parameter shows that its gradient is transposed, or which entries are wrong.
        if (
            report.findings
            and any(size > TILED_ABOVE for size in sizes)
            and UNTILED_BYTES * sum(sizes) < capacity()
        ):
            whole = Check(model._root, x, seed, input_grad, tiled=False).run(model.cost, y)
            report = whole if whole.findings else report
    return report


def first_rows(model: MLP, x: Any, y: Any) -> tuple[Any, Any]:
    """The start of a batch, in the form that the layers and the cost take."""
    if (y is None) != (model.cost is None):
        raise NNFrameError("Targets go with a cost: give both, or neither.")
    x = None if x is None else model._inputs(np.atleast_1d(x)[:ROWS])
    if x is not None and not len(x):
        raise NNFrameError("The gradient check needs at least one row.")
    if model.cost is not None:
        y = np.atleast_1d(y)[:ROWS]
        shape = (len(y if x is None else x), *model.output_shape)
        y = check_targets(model.cost, y, shape, np.dtype(float))
    return x, y


def inside_out(layer: Layer) -> Iterator[Layer]:
    for child in layer._children.values():
        yield from inside_out(child)
    # A chain is checked as a part of the layer that holds it, and the outermost one as the model.
    if not isinstance(layer, Chain) or (layer._parent is None and len(layer.layers) > 1):
        yield layer


def _size(layer: Layer) -> int:
    row = math.prod(layer.input_shape) + math.prod(layer.output_shape)
    return ROWS * row + sum(parameter.size for parameter in layer.parameters())


class Check:
    """Two copies of a model: `exact` in float64 on NumPy, and `working` as it will train."""

    def __init__(
        self, root: Layer, x: np.ndarray | None, seed: int, input_grad: bool, tiled: bool
    ) -> None:
        backend = root._site.backend
        self.generator, self.inputs, tables = CPU(seed)._generator, {}, {}
        if x is not None:
            recording = Recording(root, x)
            if recording.refusal:
                raise recording.refusal
            self.inputs, tables = recording.inputs, recording.tables
        self.exact = Twin(root, in_float64(backend), tables, tiled)
        self.working = Twin(root, backend, tables, tiled)
        self.working.root._plan(input_grad, self.working.trainable)
        self.classes = Counter(type(layer) for layer in root._walk())
        self.done: dict[str, Examination] = {}

    def run(self, cost: Cost | None, targets: Any) -> Report:
        for layer in inside_out(self.exact.root):
            self.layer(layer)
        if cost is not None:
            self.cost(cost, targets)
        report = self.report()
        self.exact.release()
        self.working.release()
        return report

    def layer(self, layer: Layer) -> None:
        exact, working = (LayerSubject(twin, layer.path) for twin in (self.exact, self.working))
        inside = [self.done[part.path] for part in exact.parts if part.path in self.done]
        needed, whole = working.layer.needs_input_grad, layer is self.exact.root
        own = [] if whole else [INPUT, *map(wrt_name, layer._params)]
        skipped = {wrt: "frozen" for wrt in own[1:] if wrt not in exact.slots}
        exam = Examination(exact, working, self.generator(layer.path), own, needed, skipped)
        exam.rivalled = not is_builtin(type(layer)) and self.classes[type(layer)] > 1
        if is_builtin(type(layer)) and (layer._children or _size(layer) > BRIEF_ABOVE):
            exam.enough = 1 if whole else 2
        if whole or (not needed and any(INPUT in part.skipped for part in inside)):
            exam.skipped[INPUT] = "training needs none"
        layer._plan(INPUT not in exam.skipped, self.exact.trainable)
        self.done[layer.path] = exam
        if any(part.faults for part in inside):
            exam.skip("holds a faulty layer")
        elif exam.open:
            self.examine(exam, layer.input_shape)

    def cost(self, cost: Cost, targets: np.ndarray) -> None:
        exact, working = (CostSubject(cost, targets, t.backend) for t in (self.exact, self.working))
        exam = Examination(exact, working, self.generator("cost"), [INPUT], True, {})
        self.done["cost"] = exam
        if exact.builtin:  # What it refuses is bad input, and not a finding.
            exact.fprop(np.zeros((1, *self.exact.root.output_shape)))
        self.examine(exam, self.exact.root.output_shape)

    def examine(self, exam: Examination, shape: Shape) -> None:
        subject = exam.exact
        if not all(getattr(part, "exact_gradient", True) for part in subject.parts):
            exam.skip("exact_gradient is False")
        x = self.inputs.get(subject.where)
        exam.run(self.guess(subject, shape) if x is None else x)

    def guess(self, subject: Subject, shape: Shape) -> np.ndarray:
        parameters = {wrt: slot.first_value() for wrt, slot in subject.slots.items()}
        batches = list(guesses(self.generator(f"{subject.where} input"), shape))
        return next(
            (x for x in batches if accepts(subject, Point({INPUT: x} | parameters))), batches[0]
        )

    def report(self) -> Report:
        report = Report()
        for path in [*list(self.exact.layers)[1:], "cost", self.exact.root.path]:
            if exam := self.done.get(path):
                part = exam.exact.parts[0]
                report.rows += exam.rows("MLP" if part is self.exact.root else type(part).__name__)
                report.findings += [fault.finding(exam.exact) for fault in exam.faults.values()]
        return report
