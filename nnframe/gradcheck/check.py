"""The default check of a model: each layer and the cost alone, then the layers together."""

import copy
import functools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends.cpu import random_stream
from nnframe.backends.memory import Shape, capacity, split_outputs
from nnframe.costs import Cost
from nnframe.errors import warn
from nnframe.gradcheck.batches import Recording, first_rows
from nnframe.gradcheck.faults import source
from nnframe.gradcheck.inference import inference_warning
from nnframe.gradcheck.model_copy import TILED_ABOVE, ModelCopy, in_float64, isolated
from nnframe.gradcheck.points import ROWS, Points, accepts, candidate_batches
from nnframe.gradcheck.report import Report
from nnframe.gradcheck.stand_in import left_out, stand_in
from nnframe.gradcheck.target_check import TargetCheck
from nnframe.gradcheck.targets import (
    INPUT,
    CheckTarget,
    LayerTarget,
    Point,
    cost_targets,
    model_kind,
    sources,
    wrt_name,
)
from nnframe.layers.built import BuiltLayer, is_several
from nnframe.layers.derived import DerivedCall
from nnframe.model.base import Model
from nnframe.model.heads import Head, Heads
from nnframe.text import some

# The tests try layers made of ops at every point, so a large one needs only a brief check here.
BRIEF_ABOVE = 2**14
UNTILED_BYTES = 200  # A diagnosis on whole parameters takes at most this for each weight.


def check_model(
    model: Model, x: Any, y: ArrayLike | None = None, *, seed: int = 0, input_grad: bool = False
) -> Report:
    """Checks every gradient of an initialized model, and changes nothing.

    It warns of what is suspect but may be meant, such as a layer that is random outside training.

    Args:
        x: A batch, of which the first few rows are used. With None, inputs are random.
        y: Its targets, if the model has a cost.
        seed: Seeds the points and the directions that are tried.
        input_grad: Whether the first layer, too, must return a gradient for its input.
    """
    with isolated(), model.root.context.device.running():
        given, (model, x, y) = model, stand_in(model, *first_rows(model, x, y))
        check = ModelCheck(model.root, x, seed, input_grad, tiled=True)
        report = check.run(model.heads(), y)
        sizes = [parameter.size for parameter in model.parameters()]
        # Only a whole parameter shows that its gradient is transposed, or which entries are wrong.
        if (
            report.findings
            and any(size > TILED_ABOVE for size in sizes)
            and UNTILED_BYTES * sum(sizes) < capacity()
        ):
            whole = ModelCheck(model.root, x, seed, input_grad, tiled=False).run(model.heads(), y)
            report = whole if whole.findings else report
    report.rows += left_out(given, model)
    for warning in check.warnings:
        warn(warning)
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


def _within_users_layer(built: BuiltLayer) -> bool:
    return bool(built.parent and (built.parent.handwritten or _within_users_layer(built.parent)))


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
        self.warnings: list[str] = []
        self.suspect: set[BuiltLayer] = set()  # These layers are odd outside training.

    def run(self, heads: Heads, targets: Any) -> Report:
        for built in inside_out(self.exact.root):
            check = self.layer(built)
            check.offer_derived(functools.partial(self.derived_layer, built.path))
            self.done[built.path] = check
            if built.handwritten and not any(each.faults for each in self.checks_within(built)):
                self.warn(built, check)
        shapes = {name: head.layers.output_shape for name, head in heads.items()}
        outputs = split_outputs(self.inputs.pop("cost"), shapes) if "cost" in self.inputs else {}
        for name in (name for name, head in heads.items() if head.cost):
            given = name, heads[name], targets, outputs.get(name)
            check = self.cost(*given)
            check.offer_derived(functools.partial(self.cost, *given, derived=True))
            self.done[check.exact.where] = check
        report = self.report()
        self.exact.release()
        self.working.release()
        return report

    def checks_within(self, built: BuiltLayer) -> list[TargetCheck]:
        return [self.done[part.path] for part in built.reach() if part.path in self.done]

    def learns(self, node: BuiltLayer | None) -> bool:
        """Whether a graph's node, or one that leads to it, has a trainable parameter."""
        nodes = [node, *node.upstream] if node else []
        return any(self.exact.trainable.intersection(built.parameters) for built in nodes)

    def layer(self, built: BuiltLayer) -> TargetCheck:
        whole = built is self.exact.root
        needed = not whole and built.needs_input_grad(self.exact.trainable, self.input_grad)
        exact = LayerTarget(self.exact, built.path)
        working = LayerTarget(self.working, built.path, needed)
        inside = self.checks_within(built)
        own = [] if whole else [INPUT, *map(wrt_name, built.params)]
        skipped = {wrt: "frozen" for wrt in own[1:] if wrt not in exact.handles}
        rng = random_stream(self.seed, built.path)
        check = TargetCheck(exact, working, rng, own, needed, skipped)
        check.has_siblings = built.handwritten and self.classes[type(built.layer)] > 1
        if not built.handwritten and (built.children or _size(built) > BRIEF_ABOVE):
            check.min_points = 1 if whole else 2
        if whole or (not needed and (built.derived or any(INPUT in c.skipped for c in inside))):
            check.skipped[INPUT], exact.input_grad = "training needs none", False
        if not (self.input_grad or built.is_shared):
            nodes = enumerate(node for _, node in sources(built))
            exact.optional = [i for i, node in nodes if not self.learns(node)]
        if any(part.faults for part in inside):
            check.skip("holds a faulty layer")
        elif check.undecided:
            self.examine(check, self.input_for(exact, working))
        return check

    def derived_layer(self, path: str) -> TargetCheck:
        """Takes a faulty layer's `bprop` away for good, as no later check runs that layer."""
        for model_copy in self.exact, self.working:
            built = model_copy.layers[path]
            built.call_type, built.derived = DerivedCall, True
        return self.layer(self.exact.layers[path])

    def warn(self, built: BuiltLayer, check: TargetCheck) -> None:
        target, label = LayerTarget(self.exact, built.path), built.label
        place = source(type(built.layer), "fprop")
        if not self.suspect.intersection(built.reach()):
            points = Points(target, self.input_for(target), check.rng)
            if warning := inference_warning(points):
                self.suspect.add(built)
                self.warnings.append(f"{label}: {warning}{place}")
        others_may_train = any(b.updates_itself or b.is_shared or b.source for b in built.walk())
        idle = [wrt for wrt in target.handles if wrt not in check.exact.reached]
        if idle and check.errors and not (others_may_train or _within_users_layer(built)):
            self.warnings.append(
                f"{label}: no gradient reached {some(idle)} on any input that the check tried, so "
                f"training may never move it. Use it in fprop, or remove it.{place}"
            )

    def cost(
        self, name: str, head: Head, targets: Any, x: np.ndarray | None, derived: bool = False
    ) -> TargetCheck:
        """With `derived`, it checks the cost as it would be with no `bprop`."""
        if derived:
            cost: Any = copy.copy(head.cost)
            cost.__class__ = type(type(cost).__name__, (type(cost),), {"bprop": Cost.bprop})
            head = head._replace(cost=cost)
        exact, working = (
            cost_targets({name: head}, targets, model_copy.backend)[name]
            for model_copy in (self.exact, self.working)
        )
        rng, shape = random_stream(self.seed, exact.where), head.layers.output_shape
        check = TargetCheck(exact, working, rng, [INPUT], True, {})
        if not exact.handwritten:  # What it refuses is bad input, and not a finding.
            exact.fprop(np.zeros((1, *shape)))
        self.examine(check, self.find_input(exact, shape) if x is None else x)
        return check

    def examine(self, check: TargetCheck, x: np.ndarray) -> None:
        if not all(getattr(part, "exact_gradient", True) for part in check.exact.parts):
            check.skip("exact_gradient is False")
        check.run(x)

    def input_for(self, *targets: LayerTarget) -> np.ndarray:
        """The recorded input of the layer that these targets run, or else a random one."""
        built = targets[0].built
        if built.path in self.inputs:
            return [target.packed(self.inputs[built.path]) for target in targets][0]
        if is_several(shapes := built.input_shape):
            for target in targets:
                target.packed(tuple(np.zeros((1, *shape)) for shape in shapes))
        return self.find_input(targets[0], _packed_shape(built))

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
                report.findings += check.findings()
        return report
