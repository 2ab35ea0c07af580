"""Datasets: examples read from somewhere, and divided into splits."""

from nnframe.datasets.arrays import Arrays
from nnframe.datasets.base import Dataset
from nnframe.datasets.idx import IDX
from nnframe.datasets.table import Table
from nnframe.datasets.uniform_random import UniformRandom

__all__ = ["IDX", "Arrays", "Dataset", "Table", "UniformRandom"]
