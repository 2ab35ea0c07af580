"""The check of one layer or cost: its contract, then its gradients at each point."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from nnframe.gradcheck import contract
from nnframe.gradcheck.diagnosis import Diagnosis
from nnframe.gradcheck.differences import DOUBLE, SINGLE, Probe, Trial
from nnframe.gradcheck.kernels import OUTPUT, Comparison
from nnframe.gradcheck.points import ALL_POINTS, Points, Rng, noise
from nnframe.gradcheck.report import Row, Verdict
from nnframe.gradcheck.subject import INPUT, Point, Raised, Subject
from nnframe.gradcheck.wording import Fault

WITHIN = "parameters within"  # The one row for those of a container's layers.


@dataclass
class Examination:
    """Gives each gradient of a subject a verdict.

    Attributes:
        exact: The subject in float64, with every gradient wanted.
        working: The subject as it will train.
        own: INPUT, and the names of its own parameters.
        needed: Whether training reads its gradient for the input.
        skipped: Why a gradient is not checked, by its name.
        rivalled: Whether the model has another layer of its class.
        enough: After this many points, it ends as soon as every gradient has a verdict.
    """

    exact: Subject
    working: Subject
    rng: Rng
    own: list[str]
    needed: bool
    skipped: dict[str, str]
    rivalled: bool = False
    enough: int = ALL_POINTS

    def __post_init__(self) -> None:
        self.inner = [wrt for wrt in self.exact.slots if wrt not in self.own]
        wanted = [INPUT] * self.needed + list(self.exact.slots)
        self.comparison = Comparison(self.exact, self.working, wanted, self.rng)
        self.faults: dict[str, Fault] = {}
        self.errors: dict[str, float | None] = {}  # Of those that passed; None if they were zero.
        self.precision = DOUBLE
        self.decoy: Point | None = None

    def run(self, x: np.ndarray) -> None:
        if x.dtype.kind != "f":
            self.skipped.setdefault(INPUT, "integers")
        points = Points(self.exact, x, self.rng)
        if not self.keeps_contract(points):
            self.skip("not measured, because of the fault" if self.faults else "it has no bprop")
        for count, (point, y) in enumerate(points if self.open else (), 1):
            if y.dtype.kind != "f":
                self.skip("its outputs are integers")
                break
            with contextlib.suppress(Raised):
                self.at(Probe(self.exact, point, y, self.rng, self.precision))
            if not self.open or (count >= self.enough and all(map(self.settled, self.open))):
                break

    @property
    def open(self) -> list[str]:
        """The rows that have neither failed nor been skipped."""
        names = self.own + [WITHIN] * bool(self.inner)
        return [wrt for wrt in names if wrt not in self.faults and wrt not in self.skipped]

    def settled(self, wrt: str) -> bool:
        return self.errors.get(wrt) is not None

    def skip(self, why: str) -> None:
        self.skipped |= dict.fromkeys(self.open, why)

    def blame(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self.faults.setdefault(fault.wrt if fault.wrt in self.own else WITHIN, fault)

    def keeps_contract(self, points: Points) -> bool:
        """Returns whether the subject runs well enough for its gradients to be measured."""
        subject, point = self.exact, points.recorded
        dy = noise(self.rng, (len(points.x), *subject.output_shape), 1 / len(points.x))
        try:
            if self.open and not (subject.builtin and self.enough < ALL_POINTS):
                self.run_decoy(points)
                rival = self.run_rival if self.rivalled else None
                self.blame(contract.not_repeatable(subject, point, dy[: len(point.x)], rival))
            subject, point = self.working, point.but({INPUT: points.x})
            results = self.comparison.results(subject, point, dy)
        except Raised as raised:
            if raised.method == "fprop" or self.comparison.wanted or not _left_out(raised.error):
                self.blame([contract.from_exception(subject, point, dy[: len(point.x)], raised)])
            return False
        y, place = results.pop(OUTPUT), f"the first batch, in {subject.dtype}"
        self.blame(contract.not_finite(y, results, place))
        return all(fault.method == "bprop" for fault in self.faults.values())

    def run_decoy(self, points: Points) -> None:
        """Without it, what a layer kept from its first batch would be right at the first point."""
        if found := points.first_defined(points.ordinary()):
            self.decoy, y = found
            with contextlib.suppress(Raised):
                self.exact.run(self.decoy, noise(self.rng, y.shape))

    def run_rival(self) -> None:
        if self.decoy:
            self.working.outputs(self.decoy)

    def at(self, probe: Probe) -> None:
        # A container can drive its layers beyond what a dtype holds, and has no kernels of its own.
        if len(self.exact.parts) > 1:
            return self.measure(probe)
        point = probe.point
        dy = noise(self.rng, probe.y.shape, point.gain)
        gradients = self.exact.run(point, dy)[1]
        own = {wrt: gradients[wrt] for wrt in self.open}
        if faults := list(contract.not_finite(None, own, point.name or "random inputs")):
            return self.blame([] if probe.steep() else faults)
        self.measure(probe)
        if not self.faults:
            self.blame(self.comparison.faults(point, dy, gradients | {OUTPUT: probe.y}))
        return None

    def measure(self, probe: Probe) -> None:
        # A gradient that has passed alone is tried with the others, which is far less work.
        together = [wrt for wrt in self.open if self.settled(wrt)]
        for group in [[wrt] for wrt in self.open if wrt not in together] + [together]:
            self.judge(probe, group)
        self.precision = probe.precision

    def judge(self, probe: Probe, group: list[str]) -> None:
        names = [name for wrt in group for name in (self.inner if wrt == WITHIN else [wrt])]
        trial = probe.judge(names) if names else None
        if len(group) > 1:
            for wrt in group if trial is None or trial.wrong else ():
                self.judge(probe, [wrt])
        elif trial and trial.wrong:
            self.fail(probe, group[0], trial)
        elif trial and not self.settled(group[0]):
            self.errors[group[0]] = trial.error if trial.telling else None

    def fail(self, probe: Probe, wrt: str, trial: Trial) -> None:
        if wrt == WITHIN:
            # The error runs back from where it is made, so the last parameter is nearest to it.
            for name in reversed(self.inner):
                if (alone := probe.judge([name])) and alone.wrong:
                    fault = Diagnosis(probe, name, alone, None).fault()
                    sentence = f"each layer within is right alone, but here {fault.sentence}"
                    return self.blame([fault._replace(sentence=sentence)])
        elif wrt == INPUT and trial.gradients[INPUT] is None and not self.needed:
            self.skipped[INPUT] = "bprop returns none, and training needs none"
        else:
            self.blame([Diagnosis(probe, wrt, trial, self.decoy).fault()])
        return None

    def rows(self, kind: str) -> Iterator[Row]:
        for wrt in self.own + [WITHIN] * bool(self.inner):
            yield Row(self.exact.where, kind, wrt, *self.verdict(wrt))

    def verdict(self, wrt: str) -> tuple[Verdict, float | None, str]:
        if wrt in self.faults:
            return "failed", self.faults[wrt].error, ""
        if wrt in self.skipped:
            return "skipped", None, self.skipped[wrt]
        if wrt not in self.errors:
            return "inconclusive", None, "no smooth point was found"
        if not self.settled(wrt):
            return "passed", None, "too near zero for a relative error"
        return "passed", self.errors[wrt], "rounds to float32" * (self.precision is SINGLE)


def _left_out(error: Exception) -> bool:
    return isinstance(error, NotImplementedError) or "must define bprop" in str(error)
