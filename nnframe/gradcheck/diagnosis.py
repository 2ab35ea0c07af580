"""What a wrong gradient looks like. Each guess is tested before it is put into words."""

import bisect
import contextlib
import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from nnframe.gradcheck.contract import differ
from nnframe.gradcheck.differences import Probe, Trial
from nnframe.gradcheck.subject import INPUT, Point, Raised
from nnframe.gradcheck.wording import Fault, factor, gradient_for, roundest, share

DELIBERATE = "or set exact_gradient = False if that is meant"


@dataclasses.dataclass
class Diagnosis:
    """Of the gradient for `wrt`, which failed `trial`. `decoy` is the first point that was run."""

    probe: Probe
    wrt: str
    trial: Trial
    decoy: Point | None

    def fault(self) -> Fault:
        wrt, gradient = self.wrt, self.trial.gradients[self.wrt]
        if gradient is None and wrt == INPUT:
            return Fault(wrt, f"bprop has no return value. Return d cost / d x, {DELIBERATE}.")
        if gradient is None:
            return Fault(wrt, f"bprop sets no gradient for {wrt}. Assign its grad, {DELIBERATE}.")
        place = f" This shows on {self.probe.point.name}." if self.probe.point.name else ""
        trials = self.redraws(self.probe) or [self.trial]
        gap = math.hypot(*(trial.analytic - trial.numerical for trial in trials))
        error = gap / (math.hypot(*(trial.numerical for trial in trials)) or gap or 1.0)
        looks = (
            self.looks(gradient, trials)
            or f"differs from the numerical one by about {share(error)}"
        )
        return Fault(wrt, f"{gradient_for(wrt)} {looks}.{place}", error=error)

    def redraws(self, probe: Probe) -> list[Trial]:
        draws = (probe.trial(probe.direction([self.wrt]), aligned=False) for _ in range(5))
        return [trial for trial in draws if trial]

    def looks(self, gradient: np.ndarray, trials: list[Trial]) -> str:
        if not gradient.any():
            return "is all zeros, but the numerical one is not"
        if ratio := common_ratio(trials):
            return self.scaled(ratio)
        for guess in self.transposed, self.redrawn, self.placed, self.ranged, self.stale:
            with contextlib.suppress(Raised):
                if words := guess():
                    return words
        return ""

    def scaled(self, ratio: float) -> str:
        if math.isclose(ratio, -1, rel_tol=1e-3):
            return "has the wrong sign"
        words = f"is {factor(ratio)} times the numerical one"
        for name, value in self.suspects() if abs(ratio - 1) > 1e-3 else ():
            if math.isclose(ratio, value, rel_tol=1e-4):
                return f"{words}, which is {name}"
        return words

    def suspects(self) -> Iterator[tuple[str, float]]:
        """The numbers that a gradient is often off by."""
        subject, point = self.probe.subject, self.probe.point
        numbers: dict[str, float] = {}
        with contextlib.suppress(Raised):
            fewer = point.but({INPUT: point.x[:-1]})
            probe = dataclasses.replace(self.probe, point=fewer, y=subject.outputs(fewer))
            ratio, rows = common_ratio(self.redraws(probe)), len(fewer.x)
            if any(math.isclose(ratio, n, rel_tol=1e-4) for n in (rows, 1 / rows)):
                numbers["the batch size"] = len(point.x)
        for field in dataclasses.fields(subject.parts[0]):
            value = getattr(subject.parts[0], field.name, None)
            if isinstance(value, float):
                numbers |= {f"(1 - self.{field.name})": 1 - value, f"self.{field.name}": value}
        if point.x[0].size > 2:  # A lost 2 is more often an exponent.
            numbers["the number of values in a row"] = point.x[0].size
        yield from ((name.strip("()"), value) for name, value in numbers.items())
        yield from ((f"1 / {name}", 1 / value) for name, value in numbers.items() if value)

    def transposed(self) -> str:
        trial = self.probe.trial(self.probe.direction([self.wrt]), aligned=False)
        if trial is None or not trial.wrong:
            return ""
        gradient, u = np.asarray(trial.gradients[self.wrt]), trial.direction[self.wrt]
        if gradient.T.shape == u.shape and trial.admits(np.vdot(gradient.T, u)):
            return "is transposed"
        if self.wrt == INPUT and u.shape == trial.dy.shape:
            forward = self.probe.subject.run(self.probe.point, u)[1][INPUT]
            if forward is not None and trial.admits(np.vdot(forward, trial.dy)):
                return "is transposed: it applies fprop's own map to dy, not the transpose of it"
        return ""

    def redrawn(self) -> str:
        subject, point = self.probe.subject, self.probe.point
        other = subject.run(point, self.trial.dy, lambda: subject.seed(point.seed // 2))[1]
        if differ(self.trial.gradients[self.wrt], other[self.wrt]):
            return "comes from new random numbers, not from those that fprop drew"
        return ""

    def placed(self) -> str:
        value = self.probe.point.values[self.wrt]
        partial = (
            self.wrt != INPUT and self.probe.subject.slots[self.wrt].array.shape != value.shape
        )
        # Moving a part of the input would break its ties, and with them the fault.
        if partial or (self.wrt == INPUT and np.unique(value[:2]).size < value[:2].size / 2):
            return ""
        spans, size = [], 1
        for index in np.ix_(*map(np.arange, value.shape)):
            start, stop = self.span(index, index.ravel())
            whole = stop - start == index.size
            spans.append(str(start) if stop == start + 1 else ":" if whole else f"{start}:{stop}")
            size *= stop - start
        if not 0 < size <= 0.9 * value.size or (self.wrt == INPUT and spans[0] != ":"):
            return ""
        if size == 1:
            return f"is wrong in only entry ({', '.join(spans)})"
        return f"is wrong only within [{', '.join(spans)}]"

    def ranged(self) -> str:
        if self.wrt != INPUT:
            return ""
        levels = np.unique(self.probe.point.x)
        start, stop = self.span(self.probe.point.x, levels)
        if not 0 < stop - start <= 0.8 * len(levels):
            return ""
        ends = [f"above {roundest(*levels[start - 1 : start + 1])}"] if start else []
        ends += [f"below {roundest(*levels[stop - 1 : stop + 1])}"] if stop < len(levels) else []
        return f"is wrong only where the input is {' and '.join(ends)}"

    def span(self, keys: np.ndarray, levels: np.ndarray) -> tuple[int, int]:
        """The slice of `levels` outside which every entry is right. Each entry has a key."""

        def wrong(entries: np.ndarray) -> bool:
            u = {self.wrt: self.trial.direction[self.wrt] * entries}
            quick = self.probe.trial(u, quick=True, aligned=False)
            trial = quick or self.probe.trial(u, aligned=False)
            return trial is None or trial.wrong

        start = bisect.bisect(levels, False, key=lambda level: wrong(keys <= level))
        stop = bisect.bisect(levels, False, start, key=lambda level: not wrong(keys >= level))
        return start, stop

    def stale(self) -> str:
        if self.decoy is None or self.probe.point.name:
            return ""
        y = self.probe.subject.outputs(self.decoy)
        trial = dataclasses.replace(self.probe, point=self.decoy, y=y).judge([self.wrt])
        if trial and trial.telling and not trial.wrong:
            return "is right for the first batch only: something that fprop keeps is never renewed"
        return ""


def common_ratio(trials: list[Trial]) -> float:
    """The factor between the two gradients if it is the same in every direction, and else 0."""
    telling = [trial for trial in trials if abs(trial.numerical) > 10 * trial.tolerance]
    if len(telling) < 3:
        return 0.0
    clearest = max(telling, key=lambda trial: abs(trial.numerical) / trial.tolerance)
    ratio = clearest.analytic / clearest.numerical
    return ratio if ratio and all(t.admits(t.analytic / ratio) for t in trials) else 0.0
