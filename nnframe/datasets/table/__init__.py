"""Tables: `files` finds their cells, `cells` reads those, and the rest makes arrays of them."""

from nnframe.datasets.table.dataset import Table
from nnframe.datasets.table.encoder import TableEncoder

__all__ = ["Table", "TableEncoder"]
