"""Keeps a module that defined a public name importable under the name that it was released with."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "datasets.idx": "datasets.arrays",
    "datasets.uniform_random": "datasets.arrays",
    "experiments.callbacks": "experiments.training.callbacks",
    "experiments.result": "experiments.training.result",
    "experiments.run": "experiments.training.run",
    "experiments.train": "experiments.training.train",
    "gradcheck.function": "gradcheck.methods",
    "layers.dense": "layers.simple",
    "layers.embedding": "layers.simple",
    "layers.piecewise": "layers.columns",
    "rules.adam": "rules.formulas",
    "rules.adaptive": "rules.formulas",
    "rules.sgd": "rules.formulas",
}


class MovedModules:
    """A finder and a loader for `sys.meta_path`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        moved = name.startswith("nnframe.") and name.removeprefix("nnframe.") in MOVED
        return ModuleSpec(name, self) if moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        new_name = MOVED[module.__name__.removeprefix("nnframe.")]
        sys.modules[module.__name__] = importlib.import_module(f"nnframe.{new_name}")
