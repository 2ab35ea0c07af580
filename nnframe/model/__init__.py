"""The model."""

from nnframe.model.mlp import MLP

__all__ = ["MLP"]
