"""The default check of a model: each layer and the cost alone, then the layers together."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends.cpu import random_stream
from nnframe.backends.memory import Shape, capacity, split_outputs
from nnframe.gradcheck.batches import Recording, first_rows
from nnframe.gradcheck.model_copy import TILED_ABOVE, ModelCopy, in_float64, isolated
from nnframe.gradcheck.points import ROWS, accepts, candidate_batches
from nnframe.gradcheck.report import Report
from nnframe.gradcheck.target_check import TargetCheck
from nnframe.gradcheck.targets import (
    INPUT,
    CheckTarget,
    LayerTarget,
    Point,
    cost_targets,
    model_kind,
    wrt_name,
)
from nnframe.layers.built import BuiltLayer, is_several
from nnframe.model.base import Model
from nnframe.model.heads import Heads

# The tests try layers made of ops at every point, so a large one needs only a brief check here.
BRIEF_ABOVE = 2**14
UNTILED_BYTES = 200  # A diagnosis on whole parameters takes at most this for each weight.


def check_model(
    model: Model, x: Any, y: ArrayLike | None = None, *, seed: int = 0, input_grad: bool = False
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
        report = ModelCheck(model.root, x, seed, input_grad, tiled=True).run(model.heads(), y)
        sizes = [parameter.size for parameter in model.parameters()]
        # Only a whole parameter shows that its gradient is transposed, or which entries are wrong.
        if (
            report.findings
            and any(size > TILED_ABOVE for size in sizes)
            and UNTILED_BYTES * sum(sizes) < capacity()
        ):
            whole = ModelCheck(model.root, x, seed, input_grad, tiled=False).run(model.heads(), y)
            report = whole if whole.findings else report
    return report


def inside_out(built: BuiltLayer) -> Iterator[BuiltLayer]:
    for child in built.children.values():
        yield from inside_out(child)
    # A plain list is checked as a part of the layer that holds it, and the outermost as the model.
    children = list(built.children.values())
    composed = len(children) > 1 or any(child.implicit for child in children)
    if not built.implicit or (built.parent is None and composed):
        yield built


def _packed_shape(built: BuiltLayer) -> Shape:
    shape = built.input_shape
    return (sum(map(math.prod, shape)),) if is_several(shape) else shape


def _size(built: BuiltLayer) -> int:
    row = math.prod(_packed_shape(built)) + math.prod(built.output_shape)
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

    def run(self, heads: Heads, targets: Any) -> Report:
        for built in inside_out(self.exact.root):
            self.layer(built)
        self.costs(heads, targets)
        report = self.report()
        self.exact.release()
        self.working.release()
        return report

    def layer(self, built: BuiltLayer) -> None:
        needed = built.needs_input_grad(self.exact.trainable, self.input_grad)
        whole = built is self.exact.root
        exact = LayerTarget(self.exact, built.path)
        working = LayerTarget(self.working, built.path, needed)
        inside = [self.done[part.path] for part in built.reach() if part.path in self.done]
        own = [] if whole else [INPUT, *map(wrt_name, built.params)]
        skipped = {wrt: "frozen" for wrt in own[1:] if wrt not in exact.handles}
        rng = random_stream(self.seed, built.path)
        check = self.done[built.path] = TargetCheck(exact, working, rng, own, needed, skipped)
        check.has_siblings = built.handwritten and self.classes[type(built.layer)] > 1
        if not built.handwritten and (built.children or _size(built) > BRIEF_ABOVE):
            check.min_points = 1 if whole else 2
        if whole or (not needed and (built.derived or any(INPUT in c.skipped for c in inside))):
            check.skipped[INPUT], exact.input_grad = "training needs none", False
        if any(part.faults for part in inside):
            check.skip("holds a faulty layer")
        elif check.undecided:
            if built.path in self.inputs:
                working.packed(self.inputs[built.path])
                self.inputs[built.path] = exact.packed(self.inputs[built.path])
            self.examine(check, _packed_shape(built))

    def costs(self, heads: Heads, targets: Any) -> None:
        shapes = {name: head.layers.output_shape for name, head in heads.items()}
        outputs = split_outputs(self.inputs.pop("cost"), shapes) if "cost" in self.inputs else {}
        working = cost_targets(heads, targets, self.working.backend)
        for name, exact in cost_targets(heads, targets, self.exact.backend).items():
            rng = random_stream(self.seed, exact.where)
            check = self.done[exact.where] = TargetCheck(
                exact, working[name], rng, [INPUT], True, {}
            )
            if outputs:
                self.inputs[exact.where] = outputs[name]
            if not exact.handwritten:  # What it refuses is bad input, and not a finding.
                exact.fprop(np.zeros((1, *shapes[name])))
            self.examine(check, shapes[name])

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
        root, costs = self.exact.root, [path for path in self.done if path not in self.exact.layers]
        for path in [*list(self.exact.layers)[1:], *costs, root.path]:
            if check := self.done.get(path):
                part = check.exact.parts[0]
                report.rows += check.rows(
                    model_kind(root) if part is root.layer else type(part).__name__
                )
                report.findings += [fault.finding(check.exact) for fault in check.faults.values()]
        return report
