"""Datasets: examples read from somewhere, and divided into splits."""

from nnframe.datasets.arrays import IDX, Arrays, UniformRandom
from nnframe.datasets.base import Dataset
from nnframe.datasets.table import Table

__all__ = ["IDX", "Arrays", "Dataset", "Table", "UniformRandom"]
