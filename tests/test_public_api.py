"""Public names are permanent. `python tests/test_public_api.py` prints what public_api.txt pins."""

import dataclasses
import importlib
import inspect
from functools import cached_property
from pathlib import Path

import pytest

import nnframe as nn
from nnframe.experiments.sweep.result import SweepResult
from nnframe.experiments.training.result import Result
from nnframe.experiments.training.run import Run
from nnframe.gradcheck.report import Finding, Report

MODULES = ["nnframe", "nnframe.export", "nnframe.metrics", "nnframe.sklearn", "nnframe.testing"]
HANDED_BACK = [Finding, Report, Result, Run, SweepResult]


def call(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def is_internal(member):
    return hasattr(getattr(member, "fget", getattr(member, "func", member)), "is_internal")


def members(name, cls, public=()):
    """Its methods and properties, but for those that it has from a public or a foreign class."""
    bases = [b for b in cls.__mro__[1:] if b in public or not b.__module__.startswith("nnframe")]
    for attribute in dir(cls):
        # scikit-learn adds the requests.
        hidden = attribute.startswith("_") or attribute.endswith("_request")
        if hidden or any(hasattr(base, attribute) for base in bases):
            continue
        value = inspect.getattr_static(cls, attribute)
        if any(is_internal(vars(base).get(attribute)) for base in cls.__mro__):
            continue
        if inspect.isfunction(value) or isinstance(value, classmethod):
            yield f"{name}.{attribute}{call(getattr(cls, attribute))}"
        elif isinstance(value, property | cached_property):
            yield f"{name}.{attribute}"


def public_api():
    modules = map(importlib.import_module, MODULES)
    public = {
        f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in sorted(m.__all__)
    }
    for name, thing in public.items():
        function = thing.__init__ if isinstance(thing, type) else thing
        yield name + (call(function) if inspect.isfunction(function) else "")
        if isinstance(thing, type):
            yield from members(name, thing, list(public.values()))
    for cls in HANDED_BACK:
        fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        names = getattr(cls, "_fields", [field.name for field in fields])
        yield from (f"{cls.__name__}.{name}" for name in names if not name.startswith("_"))
        yield from members(cls.__name__, cls)


def test_public_names_and_signatures_are_as_pinned():
    pytest.importorskip("sklearn")
    pinned = Path(__file__).with_name("public_api.txt").read_text().splitlines()
    assert list(public_api()) == pinned, "Names and optional arguments may be added. None may go."


def test_public_names_import_from_the_modules_that_they_were_released_in():
    pytest.importorskip("sklearn")
    for line in Path(__file__).with_name("released_modules.txt").read_text().splitlines():
        module, *names = line.split()
        assert set(names) <= vars(importlib.import_module(module)).keys(), module


def test_documented_attributes_stay():
    class Notes(nn.Callback):
        def on_end(self, run):
            self.run = run

    layer, notes = nn.Dense(), Notes()
    model = nn.MLP([layer])
    result = nn.Train(nn.UniformRandom(128, 0, 3, 2), model, 1, callbacks=[notes]).run()
    documented = {
        notes.run: "model models epoch epochs epoch_steps history best_epoch step",
        layer: "path input_shape output_shape rng needs_input_grad exact_gradient weights bias",
        layer.weights: "name shape size trainable constraint learning_rate_factor",
        model: "input_grad input_shape output_shape backend initialized",
        result.predictor: "models",
    }
    for thing, names in documented.items():
        assert not [name for name in names.split() if not hasattr(thing, name)]


if __name__ == "__main__":
    print(*public_api(), sep="\n")
