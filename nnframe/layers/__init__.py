"""Layers. Each module's `__all__` is public."""

from nnframe.layers import (
    attention,
    bags,
    base,
    columns,
    containers,
    convolutions,
    images,
    nodes,
    norms,
    recurrent,
    ridge,
    simple,
    transformer,
)
from nnframe.layers.attention import *
from nnframe.layers.bags import *
from nnframe.layers.base import *
from nnframe.layers.columns import *
from nnframe.layers.containers import *
from nnframe.layers.convolutions import *
from nnframe.layers.images import *
from nnframe.layers.nodes import *
from nnframe.layers.norms import *
from nnframe.layers.recurrent import *
from nnframe.layers.ridge import *
from nnframe.layers.simple import *
from nnframe.layers.transformer import *

_MODULES = (
    attention,
    bags,
    base,
    columns,
    containers,
    convolutions,
    images,
    nodes,
    norms,
    recurrent,
    ridge,
    simple,
    transformer,
)
__all__ = [name for module in _MODULES for name in module.__all__]
