"""The three classic checks: central differences of the whole model's cost, entry by entry."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nnframe.backends.memory import split_outputs
from nnframe.component.user_classes import explain
from nnframe.errors import NNFrameError
from nnframe.gradcheck.differences import norm
from nnframe.gradcheck.model_copy import ModelCopy, ParameterHandle, in_float64
from nnframe.gradcheck.report import Entry, Finding, Report, Row, Verdict
from nnframe.gradcheck.targets import (
    INPUT,
    CallFailed,
    LayerTarget,
    Point,
    cost_targets,
)
from nnframe.layers.built import BuiltLayer
from nnframe.model.base import Model

log = logging.getLogger("nnframe")

LAYERWISE_ENTRIES = 30
LAYERWISE_LIMIT = 2e-4


@dataclass(eq=False)
class CheckedParameter:
    """One parameter, and the gradient that bprop gave for it."""

    built: BuiltLayer
    name: str
    handle: ParameterHandle
    analytic: np.ndarray

    def record(
        self, report: Report, verdict: Verdict, error: float | None = None, note: str = ""
    ) -> None:
        """For a failure, `note` says what is wrong."""
        where, kind = self.built.path, type(self.built.layer).__name__
        if verdict == "failed":
            message = f"{self.built.label}: the gradient for {self.name} {note}."
            report.findings.append(Finding(where, self.name, message))
        report.rows.append(Row(where, kind, self.name, verdict, error, note))


class Objective:
    """The cost of a batch as a function of the parameters, in float64 and with fixed draws."""

    def __init__(self, model: Model, x: np.ndarray, targets: np.ndarray | None, seed: int) -> None:
        model_copy = ModelCopy(model.root, in_float64(model.backend), {})
        self.layers = LayerTarget(model_copy, model_copy.root.path, input_grad=False)
        self.heads, self.losses = (
            model.heads(),
            cost_targets(model.heads(), targets, model_copy.backend),
        )
        self.shapes = {name: head.layers.output_shape for name, head in self.heads.items()}
        self.layers.dloss = self.dloss = np.ones(len(x)) / (len(x) if self.losses else 1)
        self.held: dict[str, list[object]] = {name: [] for name in self.losses}
        values = {wrt: handle.held for wrt, handle in self.layers.handles.items()}
        self.point = Point({INPUT: x} | values, seed)
        try:
            y = self.layers.outputs(self.point)
            dy = np.zeros(y.shape) if self.losses else np.ones(y.shape)
            for name, point in self.points(y).items():
                gradient = self.losses[name].run(point, self.heads[name].weight * self.dloss)[1]
                split_outputs(dy, self.shapes)[name][...] = gradient[INPUT]
            self.layers.run(self.point, dy)
        except CallFailed as raised:
            if isinstance(raised.error, NNFrameError):
                raise raised.error from None
            raise NNFrameError(
                f"{raised.method} failed: {explain(raised.error)}. The default method says more."
            ) from raised.error
        self.weights: list[CheckedParameter] = []
        self.inexact: list[CheckedParameter] = []  # These lie at or before an inexact layer.
        for built in model_copy.layers.values():
            for name, parameter in built.params.items():
                if parameter in model_copy.trainable:
                    handle = model_copy.handles[parameter]
                    grad = handle.gradient()
                    grad = np.zeros(parameter.shape) if grad is None else grad
                    self.weights.append(CheckedParameter(built, name, handle, grad))
            if not built.layer.exact_gradient:
                self.inexact, self.weights = self.inexact + self.weights, []
        self.cost = self.evaluate()

    def points(self, y: np.ndarray) -> dict[str, Point]:
        """The input of each cost."""
        outputs = split_outputs(y, self.shapes)
        return {name: Point({INPUT: outputs[name]}, held=self.held[name]) for name in self.losses}

    def evaluate(self) -> float:
        try:
            y = self.layers.outputs(self.point)
            points = self.points(y).items()
            each = [self.heads[n].weight * self.losses[n].outputs(p).mean() for n, p in points]
            added = np.sum(self.layers.added * self.dloss)
            return float((sum(each) if each else y.sum()) + added)
        except CallFailed:  # The step left the domain.
            return math.nan

    def rise(self, weights: CheckedParameter, index: int, step: float) -> float:
        """How much the cost grows when one entry does."""
        flat = weights.handle.array.reshape(-1)
        value = flat[index]
        flat[index] = value + step
        cost = self.evaluate()
        flat[index] = value
        return cost - self.cost

    def slope(self, weights: CheckedParameter, index: int, step: float) -> float:
        return (self.rise(weights, index, step) - self.rise(weights, index, -step)) / (2 * step)

    def crosses_kink(self, weights: CheckedParameter, index: int, step: float) -> bool:
        """Whether the cost is no parabola within the step, to within rounding."""
        steps = step, -step, step / 2, -step / 2
        up, down, half_up, half_down = (self.rise(weights, index, each) for each in steps)
        odd, even = up - down - 2 * (half_up - half_down), up + down - 4 * (half_up + half_down)
        return abs(odd) + abs(even) > 1e-7 * abs(up - down) + 1e-13 * max(1, abs(self.cost))

    def begin(self, method: str) -> Report:
        report = Report(method=method)
        for weights in self.inexact:
            weights.record(report, "skipped", note="exact_gradient is False")
        return report

    def progress(self, some: list[CheckedParameter]) -> Iterator[CheckedParameter]:
        for weights in some:
            number, name = self.weights.index(weights) + 1, weights.handle.parameter.name
            log.info(f"Checking {name} (parameter {number} of {len(self.weights)}).")
            yield weights


def sampled(objective: Objective, rng: np.random.Generator, count: int, delta: float) -> Report:
    report = objective.begin("sampled")
    for weights in objective.progress(objective.weights):
        array, entries = weights.handle.array, []
        for i in rng.choice(array.size, count, replace=array.size < count):
            a, n = float(weights.analytic.flat[i]), objective.slope(weights, i, delta)
            index = tuple(map(int, np.unravel_index(i, array.shape)))
            status, error = grade(a, n)
            name = weights.handle.parameter.name
            entries.append(Entry(status, name, index, float(array.flat[i]), a, n, error))
        report.entries += entries
        errors = [entry.error for entry in entries if entry.status != "VAL SMALL WARNING"]
        if bad := sum(entry.status in ("WARNING", "NOTOK") for entry in entries):
            weights.record(report, "failed", max(errors), f"is off in {bad} of {count} entries")
        elif errors:
            weights.record(report, "passed", max(errors))
        else:
            weights.record(report, "inconclusive", note="every value is below 1e-7")
    return report


def grade(a: float, n: float) -> tuple[str, float]:
    if a == n == 0:
        return "OK", 0.0
    error = abs(a - n) / abs(a + n) if a + n else math.inf
    if abs(a) < 1e-7 and abs(n) < 1e-7:
        return "VAL SMALL WARNING", error
    return "OK" if error <= 1e-2 else "WARNING" if error <= 1 else "NOTOK", error


def full(objective: Objective, delta: float, limit: float) -> Report:
    report, gaps, notes, sizes = objective.begin("full"), {}, {}, np.zeros(2)
    for weights in objective.progress(objective.weights):
        a = weights.analytic.ravel()
        n = np.array([objective.slope(weights, i, delta) for i in range(a.size)])
        # Where the two agree, no kink has done any harm.
        suspects = np.flatnonzero(abs(a - n) > 1e-9 * (1 + abs(n))).tolist()
        kinks = [i for i in suspects if objective.crosses_kink(weights, i, delta)]
        a, n = np.delete(a, kinks), np.delete(n, kinks)
        report.kinks += len(kinks)
        notes[weights] = f"{len(kinks)} skipped at a kink" if kinks else ""
        if a.size:
            gaps[weights], sizes = norm(a - n), np.hypot(sizes, [norm(a), norm(n)])
        else:
            weights.record(report, "inconclusive", note=notes[weights])
    figures = {weights: gap / (float(sizes.sum()) or 1.0) for weights, gap in gaps.items()}
    report.error = judge(report, figures, limit, notes)
    return report


def layerwise(objective: Objective, rng: np.random.Generator, eps: float) -> Report:
    report = objective.begin("layerwise")
    for built in reversed(dict.fromkeys(weights.built for weights in objective.weights)):
        own = [weights for weights in objective.weights if weights.built is built]
        if report.findings:
            for weights in own:
                weights.record(report, "skipped", note="a later layer failed")
            continue
        figures, left = dict.fromkeys(own, 0.0), LAYERWISE_ENTRIES
        # The smallest comes first, so that what a short bias leaves goes to the weights.
        own.sort(key=lambda weights: weights.analytic.size)
        for done, weights in enumerate(objective.progress(own)):
            a = weights.analytic.ravel()
            entries = rng.choice(a.size, min(a.size, left // (len(own) - done)), replace=False)
            n = np.array([objective.slope(weights, i, eps) for i in entries])
            figures[weights], left = norm(a[entries] - n) / LAYERWISE_ENTRIES, left - len(entries)
        report.error = judge(report, figures, LAYERWISE_LIMIT, {})
        log.info(f"{built.label}: {report.error:.1e}")
    return report


def judge(
    report: Report,
    figures: dict[CheckedParameter, float],
    limit: float,
    notes: dict[CheckedParameter, str],
) -> float:
    """Returns the joint error of some parameters. If it is too large, the worst one fails."""
    total = math.hypot(*figures.values())
    for weights, figure in figures.items():
        if total < limit or figure < min(limit, max(figures.values())):
            weights.record(report, "passed", figure, notes.get(weights, ""))
        else:
            problem = f"is off by {figure:.1e}; the limit is {limit:g}"
            weights.record(report, "failed", figure, problem)
    return total
