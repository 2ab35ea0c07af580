"""The default check of a model: each layer and the cost alone, then the layers together."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends.cpu import random_stream
from nnframe.backends.memory import Shape, capacity
from nnframe.costs import Cost
from nnframe.gradcheck.batches import Recording, first_rows
from nnframe.gradcheck.model_copy import TILED_ABOVE, ModelCopy, in_float64, isolated
from nnframe.gradcheck.points import ROWS, accepts, candidate_batches
from nnframe.gradcheck.report import Report
from nnframe.gradcheck.target_check import TargetCheck
from nnframe.gradcheck.targets import INPUT, CheckTarget, CostTarget, LayerTarget, Point, wrt_name
from nnframe.layers.base import Sequential
from nnframe.layers.built import BuiltLayer
from nnframe.model import MLP

# The tests try layers made of ops at every point, so a large one needs only a brief check here.
BRIEF_ABOVE = 2**14
UNTILED_BYTES = 200  # A diagnosis on whole parameters takes at most this for each weight.


def check_model(
    model: MLP, x: Any, y: ArrayLike | None = None, *, seed: int = 0, input_grad: bool = False
) -> Report:
    """Checks every gradient of an initialized model, and changes nothing.

    Args:
        x: A batch, of which the first few rows are used. With None, inputs are random.
        y: Its targets, if the model has a cost.
        seed: Seeds the points and the directions that are tried.
        input_grad: Whether the first layer, too, must return a gradient for its input.
    """
    with isolated(), model.root.context.device.running():
        x, y = first_rows(model, x, y)
        report = ModelCheck(model.root, x, seed, input_grad, tiled=True).run(model.cost, y)
        sizes = [parameter.size for parameter in model.parameters()]
        # Only a whole parameter shows that its gradient is transposed, or which entries are wrong.
        if (
            report.findings
            and any(size > TILED_ABOVE for size in sizes)
            and UNTILED_BYTES * sum(sizes) < capacity()
        ):
            whole = ModelCheck(model.root, x, seed, input_grad, tiled=False).run(model.cost, y)
            report = whole if whole.findings else report
    return report


def inside_out(built: BuiltLayer) -> Iterator[BuiltLayer]:
    for child in built.children.values():
        yield from inside_out(child)
    # A plain list is checked as a part of the layer that holds it, and the outermost as the model.
    if not built.implicit or (built.parent is None and len(built.children) > 1):
        yield built


def _size(built: BuiltLayer) -> int:
    row = math.prod(built.input_shape) + math.prod(built.output_shape)
    return ROWS * row + sum(parameter.size for parameter in built.parameters)


class ModelCheck:
    """Two copies of a model: `exact` in float64 on NumPy, and `working` as it will train."""

    def __init__(
        self, root: BuiltLayer, x: np.ndarray | None, seed: int, input_grad: bool, tiled: bool
    ) -> None:
        backend = root.context.backend
        self.seed, self.input_grad, self.inputs, tables = seed, input_grad, {}, {}
        if x is not None:
            recording = Recording(root, x)
            if recording.refusal:
                raise recording.refusal
            self.inputs, tables = recording.inputs, recording.tables
        self.exact = ModelCopy(root, in_float64(backend), tables, tiled)
        self.working = ModelCopy(root, backend, tables, tiled)
        self.classes = Counter(type(built.layer) for built in root.walk())
        self.done: dict[str, TargetCheck] = {}

    def run(self, cost: Cost | None, targets: Any) -> Report:
        for built in inside_out(self.exact.root):
            self.layer(built)
        if cost is not None:
            self.cost(cost, targets)
        report = self.report()
        self.exact.release()
        self.working.release()
        return report

    def layer(self, built: BuiltLayer) -> None:
        needed, whole = self.needs_input_grad(built), built is self.exact.root
        exact = LayerTarget(self.exact, built.path)
        working = LayerTarget(self.working, built.path, needed)
        inside = [self.done[part.path] for part in built.walk() if part.path in self.done]
        own = [] if whole else [INPUT, *map(wrt_name, built.params)]
        skipped = {wrt: "frozen" for wrt in own[1:] if wrt not in exact.handles}
        rng = random_stream(self.seed, built.path)
        check = self.done[built.path] = TargetCheck(exact, working, rng, own, needed, skipped)
        check.has_siblings = built.handwritten and self.classes[type(built.layer)] > 1
        if not built.handwritten and (built.children or _size(built) > BRIEF_ABOVE):
            check.min_points = 1 if whole else 2
        if whole or (not needed and any(INPUT in part.skipped for part in inside)):
            check.skipped[INPUT], exact.input_grad = "training needs none", False
        if any(part.faults for part in inside):
            check.skip("holds a faulty layer")
        elif check.undecided:
            self.examine(check, built.input_shape)

    def needs_input_grad(self, built: BuiltLayer) -> bool:
        """Whether training reads this layer's gradient for its input."""
        parent = built.parent
        if parent is None:
            return self.input_grad
        if parent.handwritten or self.needs_input_grad(parent):
            return True
        steps = parent.layer.built_steps if isinstance(parent.layer, Sequential) else []
        return built in steps and any(step.trainable() for step in steps[: steps.index(built)])

    def cost(self, cost: Cost, targets: np.ndarray) -> None:
        exact, working = (CostTarget(cost, targets, t.backend) for t in (self.exact, self.working))
        check = TargetCheck(exact, working, random_stream(self.seed, "cost"), [INPUT], True, {})
        self.done["cost"] = check
        if not exact.handwritten:  # What it refuses is bad input, and not a finding.
            exact.fprop(np.zeros((1, *self.exact.root.output_shape)))
        self.examine(check, self.exact.root.output_shape)

    def examine(self, check: TargetCheck, shape: Shape) -> None:
        target = check.exact
        if not all(getattr(part, "exact_gradient", True) for part in target.parts):
            check.skip("exact_gradient is False")
        x = self.inputs.get(target.where)
        check.run(self.find_input(target, shape) if x is None else x)

    def find_input(self, target: CheckTarget, shape: Shape) -> np.ndarray:
        parameters = {wrt: handle.original_value() for wrt, handle in target.handles.items()}
        batches = list(candidate_batches(random_stream(self.seed, f"{target.where} input"), shape))
        return next(
            (x for x in batches if accepts(target, Point({INPUT: x} | parameters))), batches[0]
        )

    def report(self) -> Report:
        report = Report()
        for path in [*list(self.exact.layers)[1:], "cost", self.exact.root.path]:
            if check := self.done.get(path):
                part = check.exact.parts[0]
                report.rows += check.rows(
                    "MLP" if part is self.exact.root.layer else type(part).__name__
                )
                report.findings += [fault.finding(check.exact) for fault in check.faults.values()]
        return report
