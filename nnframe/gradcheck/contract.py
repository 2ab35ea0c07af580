"""Faults that need no derivative to be seen: exceptions, shapes, writes, and memory of the past."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from nnframe.component.user_classes import explain
from nnframe.errors import NNFrameError
from nnframe.gradcheck.differences import norm
from nnframe.gradcheck.subject import INPUT, BadResult, Gradients, Point, Raised, Subject
from nnframe.gradcheck.wording import Fault, gradient_for


def from_exception(subject: Subject, point: Point, dy: np.ndarray, raised: Raised) -> Fault:
    """Finds the cause of an exception by granting, one at a time, what the contract withholds."""
    method, error = raised.method, raised.error

    def gets_further(writable: str = "", zeroed: tuple[str, ...] = ()) -> bool:
        def preset() -> None:
            for wrt in zeroed:
                parameter = subject.slots[wrt].parameter
                parameter.grad = np.zeros(parameter.shape)

        subject.writable = (writable,)
        try:
            subject.run(point, dy, preset)
        except Raised as again:
            return explain(again.error) != explain(error)
        finally:
            subject.writable = ()
        return True

    if isinstance(error, BadResult):
        return Fault(INPUT, f"{method} {error}.", method)
    if "read-only" in str(error):
        name = next((name for name in ("x", "dy") if gets_further(writable=name)), "")
        what = {"x": "its input", "dy": "dy"}.get(name, "a parameter, or another array not its own")
        remedy = "Make a new array" if name else "Keep what changes in self.state"
        return Fault(INPUT, f"{method} writes to {what}: {explain(error)}. {remedy}.", method)
    for wrt, slot in subject.slots.items():
        if isinstance(error, NNFrameError) and str(error).startswith(f"{slot.parameter.name}: "):
            return Fault(wrt, f"in {method}, for {wrt}, {str(error).split(': ', 1)[1]}", method)
        if method == "bprop" and gets_further(zeroed=(wrt,)):
            problem = (
                f"bprop accumulates into the gradient for {wrt}, which each pass starts as None"
            )
            return Fault(wrt, f"{problem}. Assign it: grad = ..., not grad += ...")
    return Fault(INPUT, f"{method} raised {explain(error).rstrip('.')}.", method)


def not_finite(y: np.ndarray | None, gradients: Gradients, place: str) -> Iterator[Fault]:
    if bad := first_not_finite(y):
        yield Fault(INPUT, f"fprop gives {bad} on {place}.", "fprop")
        return
    for wrt, gradient in gradients.items():
        if bad := first_not_finite(gradient):
            yield Fault(wrt, f"{gradient_for(wrt)} holds {bad} on {place}.")


def first_not_finite(array: np.ndarray | None) -> str:
    if array is None or np.isfinite(array).all():
        return ""
    return "NaN" if np.isnan(array).any() else "infinity"


def not_repeatable(
    subject: Subject, point: Point, dy: np.ndarray, rival: Callable[[], object] | None
) -> Iterator[Fault]:
    """Runs one pass twice. `rival` runs another instance of the class, if the model has several."""
    (y, first), (y_again, second) = subject.run(point, dy), subject.run(point, dy)
    if differ(y, y_again):
        yield Fault(
            INPUT,
            "fprop gives different outputs for the same input. Draw random numbers from self.rng, "
            "and keep what lasts from batch to batch in self.state.",
            "fprop",
        )
        return
    for wrt, before in first.items():
        after = second[wrt]
        if before is not None and after is not None and differ(before, after):
            third = subject.run(point, dy)[1][wrt]
            if third is not None and not differ(third - after, after - before):
                yield Fault(wrt, f"{gradient_for(wrt)} accumulates from one pass to the next.")
            else:
                yield Fault(wrt, f"{gradient_for(wrt)} depends on the batches that came before.")
    if rival:
        with contextlib.suppress(Raised):
            for wrt, disturbed in subject.run(point, dy, rival)[1].items():
                if differ(second[wrt], disturbed):
                    yield Fault(
                        wrt,
                        f"{gradient_for(wrt)} changes when another layer of this class runs. "
                        "Keep what bprop needs on self, not on the class or in a global.",
                    )


def differ(a: np.ndarray | None, b: np.ndarray | None) -> bool:
    if a is None or b is None:
        return a is not b
    return norm(a - b) > 1e-9 * norm(a)
