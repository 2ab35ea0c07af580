"""Describes how a gradient is wrong. Each hypothesis is tested before it is reported."""

import bisect
import contextlib
import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from nnframe.gradcheck.differences import Probe, Trial
from nnframe.gradcheck.faults import Fault, differ, gradient_for, percent
from nnframe.gradcheck.targets import INPUT, CallFailed, Point

DELIBERATE = "or set exact_gradient = False if that is meant"
ESCAPED = (
    " The likely cause is an array that escapes the trace, such as a parameter's value that was "
    "read outside fprop and kept on self. Otherwise fprop has no derivative there, or "
    "nnframe is at fault."
)


@dataclasses.dataclass
class Diagnosis:
    """Explains why the gradient for `wrt` failed `trial`. `warmup` is the first point run."""

    probe: Probe
    wrt: str
    trial: Trial
    warmup: Point | None

    def fault(self) -> Fault:
        target, wrt, gradient = self.probe.target, self.wrt, self.trial.gradients[self.wrt]
        if gradient is None and target.own_bprop and wrt == INPUT:
            return Fault(wrt, f"bprop has no return value. Return d cost / d x, {DELIBERATE}.")
        if gradient is None and target.own_bprop:
            return Fault(wrt, f"bprop sets no gradient for {wrt}. Assign its grad, {DELIBERATE}.")
        place = f" This shows on {self.probe.point.name}." if self.probe.point.name else ""
        with self.first_wrong_input() as others:
            trials = self.redraws(self.probe) or [self.trial]
            gap = math.hypot(*(trial.analytic - trial.numerical for trial in trials))
            size = math.hypot(*(trial.numerical for trial in trials))
            if gradient is None or not np.any(gradient * (target.moving if wrt == INPUT else 1)):
                words, error = "is all zeros, but the numerical one is not", 1.0
            elif all(trial.admits(0.0) for trial in trials):
                words, error = "is not zero, but the numerical one is", 1.0
            else:
                error = gap / size
                words = (
                    self.pattern(trials)
                    or f"differs from the numerical one by about {percent(error)}"
                )
            what = gradient_for(target, wrt, target.moving)
        cause = ESCAPED if target.derived else ""
        return Fault(wrt, f"{what} {words}.{place}{others}{cause}", error=error)

    @contextlib.contextmanager
    def first_wrong_input(self) -> Iterator[str]:
        """Of several inputs, moves only the first that is wrong, and names the others."""
        target, moving = self.probe.target, self.probe.target.moving
        wrong: dict[str, tuple[np.ndarray, Trial]] = {}
        for name, columns in target.columns.items() if self.wrt == INPUT else ():
            target.moving = np.zeros_like(moving)
            target.moving[columns] = moving[columns]
            if (trial := self.probe.judge([INPUT])) and trial.wrong:
                wrong[name] = target.moving, trial
        target.moving, self.trial = next(iter(wrong.values()), (moving, self.trial))
        yield "".join(f" That for {name} is wrong too." for name in list(wrong)[1:])
        target.moving = moving

    def redraws(self, probe: Probe) -> list[Trial]:
        draws = (probe.trial(probe.direction([self.wrt]), aligned=False) for _ in range(5))
        return [trial for trial in draws if trial]

    def pattern(self, trials: list[Trial]) -> str:
        if ratio := common_ratio(trials):
            return self.scaled(ratio)
        for test in self.transposed, self.redrawn, self.wrong_entries, self.wrong_range, self.stale:
            with contextlib.suppress(CallFailed):
                if words := test():
                    return words
        return ""

    def scaled(self, ratio: float) -> str:
        if math.isclose(ratio, -1, rel_tol=1e-3):
            return "has the wrong sign"
        words = f"is {factor(ratio)} times the numerical one"
        if abs(ratio - 1) > 1e-3:
            for name, value in self.common_factors():
                if math.isclose(ratio, value, rel_tol=1e-4):
                    return f"{words}, which is {name}"
        return words

    def common_factors(self) -> Iterator[tuple[str, float]]:
        """The numbers that a gradient is often off by."""
        target, point = self.probe.target, self.probe.point
        numbers: dict[str, float] = {}
        with contextlib.suppress(CallFailed):
            fewer = point.with_values({INPUT: point.x[:-1]})
            probe = dataclasses.replace(self.probe, point=fewer, y=target.outputs(fewer))
            ratio, rows = common_ratio(self.redraws(probe)), len(fewer.x)
            if any(math.isclose(ratio, n, rel_tol=1e-4) for n in (rows, 1 / rows)):
                numbers["the batch size"] = len(point.x)
        for field in dataclasses.fields(target.parts[0]):
            value = getattr(target.parts[0], field.name, None)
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
            forward = self.probe.target.run(self.probe.point, u)[1][INPUT]
            if forward is not None and trial.admits(np.vdot(forward, trial.dy)):
                return "is transposed: it applies fprop's own map to dy, not the transpose of it"
        return ""

    def redrawn(self) -> str:
        target, point = self.probe.target, self.probe.point
        other = target.run(point, self.trial.dy, lambda: target.seed(point.seed // 2))[1]
        if differ(self.trial.gradients[self.wrt], other[self.wrt]):
            return "comes from new random numbers, not from those that fprop drew"
        return ""

    def wrong_entries(self) -> str:
        value = self.probe.point.values[self.wrt]
        if self.wrt != INPUT and self.probe.target.handles[self.wrt].array.shape != value.shape:
            return ""
        if self.wrt == INPUT and self.probe.target.columns:  # The layer knows no such indices.
            return ""
        # Moving a part of the input would break its ties, and with them the fault.
        if self.wrt == INPUT and np.unique(value[:2]).size < value[:2].size / 2:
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

    def wrong_range(self) -> str:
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
        if self.warmup is None or self.probe.point.name:
            return ""
        y = self.probe.target.outputs(self.warmup)
        trial = dataclasses.replace(self.probe, point=self.warmup, y=y).judge([self.wrt])
        if trial and trial.significant and not trial.wrong:
            return "is right for the first batch only: something that fprop keeps is never renewed"
        return ""


def common_ratio(trials: list[Trial]) -> float:
    """The factor between the two gradients if it is the same in every direction, and else 0."""
    significant = [trial for trial in trials if abs(trial.numerical) > 10 * trial.tolerance]
    if len(significant) < 3:
        return 0.0
    clearest = max(significant, key=lambda trial: abs(trial.numerical) / trial.tolerance)
    ratio = clearest.analytic / clearest.numerical
    return ratio if ratio and all(t.admits(t.analytic / ratio) for t in trials) else 0.0


def factor(ratio: float) -> str:
    """A ratio, with enough digits to tell it from 1."""
    digits = max(3, 2 - math.floor(math.log10(abs(ratio - 1) or 1)))
    return repr(float(f"{ratio:.{digits}g}"))


def roundest(low: float, high: float) -> str:
    """The number with the fewest digits from low to high."""
    if low <= 0 <= high:
        return "0"
    middles = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return f"{next(middle for middle in middles if low <= middle <= high):g}"
