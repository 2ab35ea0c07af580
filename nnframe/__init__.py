"""Gradient-checked neural networks on a CPU.

The public names are those in `__all__`. Each is imported when it is first used, so that a program
pays only for what it needs.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from nnframe.moved import MovedModules
from nnframe.version import __version__

sys.meta_path.append(MovedModules())

if TYPE_CHECKING:
    from nnframe.autodiff import stop_gradient
    from nnframe.backends import *
    from nnframe.constraints import *
    from nnframe.costs import *
    from nnframe.datasets import *
    from nnframe.errors import *
    from nnframe.experiments import *
    from nnframe.gradcheck import *
    from nnframe.initializers import *
    from nnframe.layers import *
    from nnframe.metrics import Metric
    from nnframe.model import *
    from nnframe.parameter import *
    from nnframe.predictor import *
    from nnframe.pretrained import *
    from nnframe.rules import *
    from nnframe.transforms import *
else:
    # From the bottom of the package up, so that a search loads nothing above what it finds.
    _MODULES = (
        "errors backends constraints parameter initializers rules costs layers model datasets "
        "transforms pretrained gradcheck predictor experiments"
    ).split()
    _LONE_NAMES = {"Metric": "metrics", "stop_gradient": "autodiff"}  # Each has its module.

    def __getattr__(name: str) -> Any:
        modules = (importlib.import_module(f"nnframe.{module}") for module in _MODULES)
        if name == "__all__":
            return sorted([*_LONE_NAMES, *(public for each in modules for public in each.__all__)])
        if name in _LONE_NAMES:
            return getattr(importlib.import_module(f"nnframe.{_LONE_NAMES[name]}"), name)
        if name in (*_MODULES, "export", "metrics", "sklearn", "testing"):
            return importlib.import_module(f"nnframe.{name}")
        if not name.startswith("_"):
            for module in modules:
                if name in module.__all__:
                    return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'nnframe' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
