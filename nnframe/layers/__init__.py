"""Layers."""

from nnframe.layers.base import Layer
from nnframe.layers.columns import ColumnEmbedding, Scale
from nnframe.layers.containers import Parallel, Residual, Sequential
from nnframe.layers.dense import Dense
from nnframe.layers.embedding import Embedding
from nnframe.layers.images import AveragePool2D, Conv2D, GlobalAveragePool, MaxPool2D
from nnframe.layers.norms import BatchNorm, LayerNorm
from nnframe.layers.piecewise import PiecewiseLinear
from nnframe.layers.recurrent import GRU, LSTM, RNN
from nnframe.layers.simple import Activation, Dropout, Flatten, Reshape, StopGradient

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Activation",
    "AveragePool2D",
    "BatchNorm",
    "ColumnEmbedding",
    "Conv2D",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalAveragePool",
    "Layer",
    "LayerNorm",
    "MaxPool2D",
    "Parallel",
    "PiecewiseLinear",
    "Reshape",
    "Residual",
    "Scale",
    "Sequential",
    "StopGradient",
]
