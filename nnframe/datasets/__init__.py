"""Datasets: examples read from somewhere, and divided into splits."""

from nnframe.datasets import arrays
from nnframe.datasets.arrays import *
from nnframe.datasets.base import Dataset
from nnframe.datasets.images import Images
from nnframe.datasets.table import Table
from nnframe.datasets.text import Text

__all__ = arrays.__all__ + ["Dataset", "Images", "Table", "Text"]
