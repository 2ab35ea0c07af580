"""Layers."""

from nnframe.layers.base import Layer
from nnframe.layers.dense import Dense
from nnframe.layers.embedding import Embedding
from nnframe.layers.simple import Activation, Dropout, Flatten, StopGradient

__all__ = ["Activation", "Dense", "Dropout", "Embedding", "Flatten", "Layer", "StopGradient"]
