"""An array that grows at its end."""

import numpy as np


class Store:
    """Unlike a list of blocks it is one large allocation, which the system gets back when freed."""

    def __init__(self, values: np.ndarray, expected: int = 0) -> None:
        self._room = self.values = values
        self._expected = expected

    def extend(self, more: np.ndarray) -> None:
        start, end = len(self.values), len(self.values) + len(more)
        if end > len(self._room):
            size = self._expected if end <= self._expected else end + end // 4
            self._room = np.empty(size, self.values.dtype)
            self._room[:start] = self.values
        self._room[start:end] = more
        self.values = self._room[:end]
