"""Layers. Each module's `__all__` is public."""

from nnframe.layers import base, columns, containers, images, nodes, norms, recurrent, simple
from nnframe.layers.base import *
from nnframe.layers.columns import *
from nnframe.layers.containers import *
from nnframe.layers.images import *
from nnframe.layers.nodes import *
from nnframe.layers.norms import *
from nnframe.layers.recurrent import *
from nnframe.layers.simple import *

_MODULES = base, columns, containers, images, nodes, norms, recurrent, simple
__all__ = [name for module in _MODULES for name in module.__all__]
