"""The check of one layer or cost: its contract, then its gradients at each point."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from nnframe.autodiff import TraceError
from nnframe.gradcheck.diagnosis import Diagnosis
from nnframe.gradcheck.differences import DOUBLE, SINGLE, Probe, Trial
from nnframe.gradcheck.faults import (
    Fault,
    from_exception,
    not_finite,
    not_repeatable,
    without_bprop,
)
from nnframe.gradcheck.kernels import OUTPUT, Comparison
from nnframe.gradcheck.points import ALL_POINTS, Points, Rng, noise
from nnframe.gradcheck.report import Finding, Row, Verdict
from nnframe.gradcheck.targets import INPUT, CallFailed, CheckTarget, Gradients, Point
from nnframe.gradcheck.variations import variations

WITHIN = "parameters within"  # One row covers all parameters of a container's layers.


@dataclass
class TargetCheck:
    """Gives each gradient of a target a verdict.

    Attributes:
        exact: The target in float64, with every gradient wanted.
        working: The target as it will train.
        own: INPUT, and the names of its own parameters.
        needed: Whether training reads its gradient for the input.
        skipped: Why a gradient is not checked, by its name.
        has_siblings: Whether the model has another layer of its class.
        min_points: After this many points, it ends as soon as every gradient has a verdict.
    """

    exact: CheckTarget
    working: CheckTarget
    rng: Rng
    own: list[str]
    needed: bool
    skipped: dict[str, str]
    has_siblings: bool = False
    min_points: int = ALL_POINTS

    def __post_init__(self) -> None:
        self.inner = [wrt for wrt in self.exact.handles if wrt not in self.own]
        self.names = [*self.own, WITHIN] if self.inner else self.own
        wanted = [INPUT, *self.exact.handles] if self.needed else list(self.exact.handles)
        self.comparison = Comparison(self.exact, self.working, wanted, self.rng)
        self.faults: dict[str, Fault] = {}
        self.errors: dict[str, float | None] = {}  # A gradient that passed as zero has None.
        self.precision = DOUBLE
        self.warmup: Point | None = None
        self.remedy = ""  # The last finding ends with it.

    def run(self, x: np.ndarray) -> None:
        if x.dtype.kind != "f":
            self.skipped.setdefault(INPUT, "integers")
        points = Points(self.exact, x, self.rng)
        if not self.keeps_contract(points):
            self.skip("not measured, because of the fault" if self.faults else "it has no bprop")
        if not self.undecided:
            return
        tried = []
        for point, y in points:
            tried.append(point)
            if y.dtype.kind != "f":
                self.skip("its outputs are integers")
                break
            with contextlib.suppress(CallFailed):
                self.at(Probe(self.exact, point, y, self.rng, self.precision))
            if not self.undecided or (
                len(tried) >= self.min_points and all(map(self.measured, self.undecided))
            ):
                break
        if self.undecided and self.min_points == ALL_POINTS:
            self.vary(points, tried)
        for target in self.exact, self.working:  # Later checks start from what is left.
            target.restore({})

    def vary(self, points: Points, tried: list[Point]) -> None:
        """Starts from a point where both passes run, so that an exception is a fault."""
        target = self.exact
        start = next((point for point in tried if self.runs(point)), None)
        for point in variations(target, start) if start else ():
            if not self.undecided:
                return
            if found := points.first_defined([point]):
                probe = Probe(target, point, found[1], self.rng, self.precision)
                dy = noise(self.rng, probe.y.shape, point.dy_scale)
                try:
                    gradients = target.run(point, dy)[1]
                except CallFailed as raised:
                    if self.comparison.wanted:
                        fault = from_exception(target, point, dy, raised)
                        sentence = f"{fault.sentence} This shows on {point.name}."
                        self.add_faults([fault._replace(sentence=sentence)])
                        self.skip("not measured, because of the fault")
                    return
                if self.finite(probe, gradients):
                    self.measure(probe)

    def runs(self, point: Point) -> bool:
        try:
            self.exact.run(point, np.ones((len(point.x), *self.exact.output_shape)))
        except CallFailed:
            return False
        return True

    @property
    def undecided(self) -> list[str]:
        """The rows that have neither failed nor been skipped."""
        return [wrt for wrt in self.names if wrt not in self.faults and wrt not in self.skipped]

    def measured(self, wrt: str) -> bool:
        return self.errors.get(wrt) is not None

    def skip(self, why: str) -> None:
        self.skipped |= dict.fromkeys(self.undecided, why)

    def add_faults(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self.faults.setdefault(fault.wrt if fault.wrt in self.own else WITHIN, fault)

    def keeps_contract(self, points: Points) -> bool:
        """Returns whether the target runs well enough for its gradients to be measured."""
        target, point = self.exact, points.recorded
        dy = noise(self.rng, (len(points.x), *target.output_shape), 1 / len(points.x))
        try:
            if self.undecided and (target.handwritten or self.min_points == ALL_POINTS):
                self.run_warmup(points)
                sibling = self.run_sibling if self.has_siblings else None
                self.add_faults(not_repeatable(target, point, dy[: len(point.x)], sibling))
            target, point = self.working, point.with_values({INPUT: points.x})
            results = self.comparison.results(target, point, dy)
        except CallFailed as raised:
            if raised.method == "fprop" or self.comparison.wanted or not _left_out(raised.error):
                self.add_faults([from_exception(target, point, dy[: len(point.x)], raised)])
            return False
        y, place = results.pop(OUTPUT), f"the first batch, in {target.dtype}"
        self.add_faults(not_finite(target, y, results, place))
        return all(fault.method == "bprop" for fault in self.faults.values())

    def run_warmup(self, points: Points) -> None:
        """Without it, what a layer kept from its first batch would be right at the first point."""
        if found := points.first_defined(points.ordinary()):
            self.warmup, y = found
            with contextlib.suppress(CallFailed):
                self.exact.run(self.warmup, noise(self.rng, y.shape))

    def run_sibling(self) -> None:
        if self.warmup:
            self.working.outputs(self.warmup)

    def at(self, probe: Probe) -> None:
        # A container can drive its layers beyond what a dtype holds, and has no kernels of its own.
        if len(self.exact.parts) > 1:
            return self.measure(probe)
        point = probe.point
        dy = noise(self.rng, probe.y.shape, point.dy_scale)
        gradients = self.exact.run(point, dy)[1]
        if self.finite(probe, gradients):
            self.measure(probe)
            if not self.faults:
                self.add_faults(self.comparison.faults(point, dy, gradients | {OUTPUT: probe.y}))
        return None

    def finite(self, probe: Probe, gradients: Gradients) -> bool:
        """A gradient that is not finite is a fault, unless the true one is not either."""
        own = {wrt: gradients[wrt] for wrt in self.undecided if wrt != WITHIN}
        faults = list(not_finite(self.exact, None, own, probe.point.name or "random inputs"))
        if faults and not probe.steep():
            self.add_faults(faults)
        return not faults

    def measure(self, probe: Probe) -> None:
        # A gradient that has passed alone is tried with the others, which is far less work.
        together = [wrt for wrt in self.undecided if self.measured(wrt)]
        for group in [[wrt] for wrt in self.undecided if wrt not in together] + [together]:
            self.judge(probe, group)
        self.precision = probe.precision

    def judge(self, probe: Probe, group: list[str]) -> None:
        names = [name for wrt in group for name in (self.inner if wrt == WITHIN else [wrt])]
        trial = probe.judge(names) if names else None
        if len(group) > 1:
            if trial is None or trial.wrong:
                for wrt in group:
                    self.judge(probe, [wrt])
        elif trial and trial.wrong:
            self.fail(probe, group[0], trial)
        elif trial and not self.measured(group[0]):
            self.errors[group[0]] = trial.error if trial.significant else None

    def fail(self, probe: Probe, wrt: str, trial: Trial) -> None:
        if wrt == WITHIN:
            # The error runs back from where it is made, so the last parameter is nearest to it.
            for name in reversed(self.inner):
                if (alone := probe.judge([name])) and alone.wrong:
                    fault = Diagnosis(probe, name, alone, None).fault()
                    sentence = f"each layer within is right alone, but here {fault.sentence}"
                    return self.add_faults([fault._replace(sentence=sentence)])
        elif wrt == INPUT and trial.gradients[INPUT] is None and not self.needed:
            self.skipped[INPUT] = "bprop returns none, and training needs none"
        else:
            self.add_faults([Diagnosis(probe, wrt, trial, self.warmup).fault()])
        return None

    def rows(self, kind: str) -> Iterator[Row]:
        for wrt in self.names:
            yield Row(self.exact.where, kind, wrt, *self.verdict(wrt))

    def findings(self) -> list[Finding]:
        last = len(self.faults) - 1
        faults = enumerate(self.faults.values())
        return [fault.finding(self.exact, self.remedy if i == last else "") for i, fault in faults]

    def offer_derived(self, derived: Callable[[], "TargetCheck"]) -> None:
        """Says that a faulty `bprop` can go, if the target passes the check without it."""
        if self.exact.own_bprop and any(f.method == "bprop" for f in self.faults.values()):
            check = derived()
            if all(check.verdict(wrt)[0] in ("passed", "skipped") for wrt in check.names):
                self.remedy = without_bprop(type(self.exact.parts[0]))

    def verdict(self, wrt: str) -> tuple[Verdict, float | None, str]:
        if wrt in self.faults:
            return "failed", self.faults[wrt].error, ""
        if wrt in self.skipped:
            return "skipped", None, self.skipped[wrt]
        if wrt not in self.errors:
            return "inconclusive", None, "no smooth point was found"
        if not self.measured(wrt):
            return "passed", None, "too near zero for a relative error"
        return "passed", self.errors[wrt], "rounds to float32" if self.precision is SINGLE else ""


def _left_out(error: Exception) -> bool:
    return isinstance(error, NotImplementedError | TraceError)
