"""The models."""

from nnframe.model.graph import Graph
from nnframe.model.mlp import MLP

__all__ = ["MLP", "Graph"]
