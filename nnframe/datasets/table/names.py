"""Finding a column by its name."""

import re
from functools import cached_property, lru_cache

from nnframe.datasets.table.cells.words import tidy

FILLERS = re.compile(r"[\s_]+|(?<=\w)[-.](?=\w)")


@lru_cache(4096)
def loose(name: str) -> str:
    """The same for `Body Mass`, `body_mass` and `bodyMass`."""
    return FILLERS.sub("", tidy(name)).casefold()


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


class Places:
    """Where each column of a table is."""

    def __init__(self, names: list[str]) -> None:
        self.exact = {name: place for place, name in enumerate(names)}

    @cached_property
    def near(self) -> dict[str, int | None]:
        near: dict[str, int | None] = {}
        for name, place in self.exact.items():
            near[loose(name)] = None if loose(name) in near else place
        return near

    def find(self, name: str) -> int | None:
        """The column with that name, or else the only one that is spelled much like it."""
        return self.exact[name] if name in self.exact else self.near.get(loose(name))
