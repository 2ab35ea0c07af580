"""Faults, and the tests for those that show without a derivative, such as a write to the input."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnframe.autodiff import TraceError
from nnframe.backends.memory import first_not_finite
from nnframe.component.user_classes import explain
from nnframe.costs import Cost, OpCost
from nnframe.errors import NNFrameError
from nnframe.gradcheck.differences import norm
from nnframe.gradcheck.report import Finding
from nnframe.gradcheck.targets import INPUT, BadResult, CallFailed, CheckTarget, Gradients, Point
from nnframe.layers.base import Layer, OpLayer

SINGULAR = (
    " A step of fprop overflows there or has no derivative, as a root has none at 0. Add a small "
    "constant, or limit that step's input."
)


class Fault(NamedTuple):
    wrt: str
    sentence: str
    method: str = "bprop"  # The finding points to this method.
    error: float | None = None

    def finding(self, target: CheckTarget, remedy: str = "") -> Finding:
        place = source(type(target.parts[0]), "fprop" if target.derived else self.method)
        return Finding(target.where, self.wrt, f"{target.label}: {self.sentence}{remedy}{place}")


def gradient_for(target: CheckTarget, wrt: str, wrong: Any = None) -> str:
    """`wrong` is largest in a column that is at fault, which tells one of several inputs."""
    what, columns = "the input" if wrt == INPUT else wrt, target.columns
    if wrt == INPUT and columns and wrong is not None:
        what += " " + max(columns, key=lambda name: norm(wrong[..., columns[name]]))
    if target.derived:
        return f"the derived gradient for {what}"
    if target.handwritten and not target.own_bprop:
        return f"the gradient for {what}"
    return f"bprop's gradient for {what}"


def without_bprop(cls: type) -> str:
    """The sentence that offers the derived gradient."""
    base = Layer if issubclass(cls, Layer) else Cost
    inherited = (inspect.unwrap(getattr(each, "bprop", base.bprop)) for each in cls.__mro__[1:])
    how = "Deleting the bprop"
    if any(bprop is not base.bprop for bprop in inherited):
        how = f"Writing `bprop = nn.{base.__name__}.bprop` in {cls.__name__}"
    return f" {how} also mends it: the gradient is then derived from fprop."


def source(cls: type, method: str) -> str:
    """The sentence that leads to a user's method."""
    function = inspect.unwrap(getattr(cls, method))
    inherited = [inspect.unwrap(getattr(base, method)) for base in (Layer, OpLayer, Cost, OpCost)]
    if function in inherited or (code := getattr(function, "__code__", None)) is None:
        return ""
    path = Path(code.co_filename)
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return f" See {path}:{code.co_firstlineno}."


def percent(error: float) -> str:
    return (
        f"{float(f'{100 * error:.2g}'):g}%" if 1e-4 <= error < 100 else f"{error:.0e} of its size"
    )


def from_exception(target: CheckTarget, point: Point, dy: np.ndarray, raised: CallFailed) -> Fault:
    """Finds the cause of an exception by granting, one at a time, what the contract withholds."""
    method, error = raised.method, raised.error

    def gets_further(writable: str = "", zeroed: tuple[str, ...] = ()) -> bool:
        def preset() -> None:
            for wrt in zeroed:
                parameter = target.handles[wrt].parameter
                parameter.grad = np.zeros(parameter.shape)

        target.writable = (writable,)
        try:
            target.run(point, dy, preset)
        except CallFailed as again:
            return explain(again.error) != explain(error)
        finally:
            target.writable = ()
        return True

    if isinstance(error, BadResult):
        return Fault(INPUT, f"{method} {error}.", method)
    if isinstance(error, TraceError):
        return Fault(INPUT, str(error).removeprefix(f"{error.where}: "), "fprop")
    if target.derived and method == "bprop":
        return Fault(INPUT, f"deriving its gradient raised {explain(error).rstrip('.')}.")
    if "read-only" in str(error):
        name = next((name for name in ("x", "dy") if gets_further(writable=name)), "")
        what = {"x": "its input", "dy": "dy"}.get(name, "a parameter, or another array not its own")
        remedy = "Make a new array" if name else "Keep what changes in self.state"
        return Fault(INPUT, f"{method} writes to {what}: {explain(error)}. {remedy}.", method)
    for wrt, handle in target.handles.items():
        if isinstance(error, NNFrameError) and str(error).startswith(f"{handle.parameter.name}: "):
            return Fault(wrt, f"in {method}, for {wrt}, {str(error).split(': ', 1)[1]}", method)
        if method == "bprop" and gets_further(zeroed=(wrt,)):
            problem = f"bprop accumulates into the gradient for {wrt}, which each pass starts as"
            return Fault(wrt, f"{problem} None. Assign it: grad = ..., not grad += ...")
    return Fault(INPUT, f"{method} raised {explain(error).rstrip('.')}.", method)


def not_finite(
    target: CheckTarget, y: np.ndarray | None, gradients: Gradients, place: str
) -> Iterator[Fault]:
    if bad := not_finite_word(y):
        yield Fault(INPUT, f"fprop gives {bad} on {place}.", "fprop")
        return
    for wrt, gradient in gradients.items():
        if gradient is not None and (bad := not_finite_word(gradient)):
            what = gradient_for(target, wrt, ~np.isfinite(gradient))
            yield Fault(wrt, f"{what} holds {bad} on {place}.{SINGULAR if target.derived else ''}")


def not_finite_word(array: np.ndarray | None) -> str:
    if array is None or first_not_finite(array) is None:
        return ""
    return "NaN" if np.isnan(array).any() else "infinity"


def not_repeatable(
    target: CheckTarget, point: Point, dy: np.ndarray, sibling: Callable[[], object] | None
) -> Iterator[Fault]:
    """Runs one pass twice. `sibling` runs another instance of the class, if there is one."""
    (y, first), (y_again, second) = target.run(point, dy), target.run(point, dy)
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
            third, what = target.run(point, dy)[1][wrt], gradient_for(target, wrt, after - before)
            if third is not None and not differ(third - after, after - before):
                yield Fault(wrt, f"{what} accumulates from one pass to the next.")
            else:
                yield Fault(wrt, f"{what} depends on the batches that came before.")
    if sibling:
        with contextlib.suppress(CallFailed):
            for wrt, disturbed in target.run(point, dy, sibling)[1].items():
                if differ(second[wrt], disturbed):
                    yield Fault(
                        wrt,
                        f"{gradient_for(target, wrt, difference(second[wrt], disturbed))} changes "
                        "when another layer of this class runs. Keep what the backward pass needs "
                        "on self, not on the class or in a global.",
                    )


def difference(a: np.ndarray | None, b: np.ndarray | None) -> np.ndarray | None:
    return None if a is None or b is None else a - b


def differ(a: np.ndarray | None, b: np.ndarray | None) -> bool:
    if a is None or b is None:
        return a is not b
    return norm(a - b) > 1e-9 * norm(a)
