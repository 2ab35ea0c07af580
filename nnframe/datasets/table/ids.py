"""The id columns of a table's scored rows. Training does not keep them, so they are read again."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.files import open_table
from nnframe.datasets.table.files.source import Format


@dataclass
class IdReader:
    """The first `count` rows of the data come from `table`, and the others from `test_path`."""

    encoder: TableEncoder
    table: tuple[Any, Format, Sequence[str]]  # The arguments that opened it.
    test_path: Any
    row_numbers: np.ndarray
    count: int

    def __call__(self, rows: np.ndarray) -> dict[str, list[str]]:
        own, given = rows[rows < self.count], rows[rows >= self.count]
        test_table = self.test_path, self.encoder.format, self.encoder.names
        first, second = self._read(self.table, own), self._read(test_table, given)
        return {name: first[name] + second[name] for name in self.encoder.ids}

    def _read(self, table: tuple[Any, ...], rows: np.ndarray) -> dict[str, list[str]]:
        """Cells are empty where the table lacks the column, or is a pipe and cannot be reread."""
        ids: dict[str, list[str]] = {name: [] for name in self.encoder.ids}
        is_pipe = isinstance(table[0], os.PathLike) and not os.path.isfile(table[0])
        if len(rows) and not is_pipe:
            with open_table(*table) as source:
                places, numbers = self.encoder.locate(source), self.row_numbers[rows]
                for block in source.blocks():
                    wanted = numbers[(numbers >= 0) & (numbers < len(block.lines))].tolist()
                    for name, cells in self.encoder.id_cells(block, places).items():
                        ids[name] += [cells[i] for i in wanted]
                    numbers = numbers - len(block.lines)
        return {name: cells or [""] * len(rows) for name, cells in ids.items()}
