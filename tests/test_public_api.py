"""Public names are permanent. `python tests/test_public_api.py` prints what public_api.txt pins."""

import dataclasses
import importlib
import inspect
from pathlib import Path

import pytest

from nnframe.experiments.result import Result
from nnframe.experiments.run import Run
from nnframe.experiments.sweep.result import SweepResult
from nnframe.gradcheck.report import Finding, Report

MODULES = ["nnframe", "nnframe.export", "nnframe.metrics", "nnframe.sklearn", "nnframe.testing"]
HANDED_BACK = [Finding, Report, Result, Run, SweepResult]


def call(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def members(name, cls):
    for attribute, value in sorted(vars(cls).items()):
        if attribute.startswith("_") or attribute.endswith("_request"):  # scikit-learn adds these.
            continue
        if inspect.isfunction(value) or isinstance(value, classmethod):
            yield f"{name}.{attribute}{call(getattr(cls, attribute))}"
        elif isinstance(value, property) or hasattr(value, "attrname"):
            yield f"{name}.{attribute}"


def public_api():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            thing, full = getattr(module, name), f"{module.__name__}.{name}"
            own_init = inspect.isfunction(getattr(thing, "__init__", None))
            yield (
                full
                + (call(thing) if inspect.isfunction(thing) else "")
                + (call(thing.__init__) if own_init else "")
            )
            yield from members(full, thing) if isinstance(thing, type) else ()
    for cls in HANDED_BACK:
        fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        names = getattr(cls, "_fields", [field.name for field in fields])
        yield from (f"{cls.__name__}.{name}" for name in names if not name.startswith("_"))
        yield from members(cls.__name__, cls)


def test_public_names_and_signatures_are_as_pinned():
    pytest.importorskip("sklearn")
    pinned = Path(__file__).with_name("public_api.txt").read_text().splitlines()
    assert list(public_api()) == pinned, "Names and optional arguments may be added. None may go."


if __name__ == "__main__":
    print(*public_api(), sep="\n")
