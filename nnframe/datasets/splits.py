"""Ways to divide rows: stratified, by group and by time."""

import copy
from dataclasses import dataclass, replace

import numpy as np


@dataclass
class Splitter:
    """Divides rows at random, unless one of its columns (an entry for each row) says how."""

    rng: "np.random.Generator"
    classes: np.ndarray | None = None  # Each part gets its share of every class.
    groups: np.ndarray | None = None  # A group stays in one part.
    times: np.ndarray | None = None  # The latest rows are held out.

    def hold_out(self, rows: np.ndarray, percent: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are kept, and those that are held out. Every class keeps a row."""
        count = min(max(round(len(rows) * percent / 100), 1), len(rows) - 1)
        if not percent or count < 1:
            return rows, rows[:0]
        if self.times is not None:
            times = self.times[rows]
            first = np.sort(times)[-count]
            held = times >= first if first > times.min() else times > first
        elif self.groups is not None:
            places = self._places(rows)
            held = (places >= np.sort(places)[-count]) & (places > places.min())
        else:
            held = _greatest(self._places(rows), count)
        held &= ~self._last_of_class(rows, held)
        kept = rows[~held]
        self.rng.shuffle(kept)
        return kept, np.sort(rows[held])

    def folds(self, rows: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """`count` divisions into kept and held-out rows, whose held-out parts do not overlap.

        Divided by time, they are all alike: no model is scored on its own past. Asked twice, it
        gives the same answer.
        """
        fresh = replace(self, rng=copy.deepcopy(self.rng))
        if self.times is not None:
            return [fresh.hold_out(rows, 100 / count)] * count
        places = fresh._places(rows)
        part = np.searchsorted(np.sort(places), places) * count // len(rows)
        masks = [(part == i) & ~self._last_of_class(rows, part == i) for i in range(count)]
        # One row, or one group, is learned from in every fold.
        masks = [held & ~held.all() for held in masks]
        return [(rows[~held], rows[held]) for held in masks]

    def _places(self, rows: np.ndarray) -> np.ndarray:
        """A place in [0, 1) for each row: one per group, or evenly spread within each class."""
        if self.groups is not None:
            names, group = np.unique(self.groups[rows], return_inverse=True)
            return self.rng.random(len(names))[group]
        if self.classes is None:
            return self.rng.random(len(rows))
        order = self.rng.permutation(len(rows))
        classes = self.classes[rows]
        sizes = np.bincount(classes)
        starts = sizes.cumsum() - sizes
        # A stable sort of small integers is a radix sort.
        small = classes.astype(np.min_scalar_type(len(sizes)))
        order = order[np.argsort(small[order], kind="stable")]
        offsets = self.rng.uniform(0.25, 0.75, len(sizes)) - starts
        places = np.empty(len(rows))
        places[order] = (np.arange(len(rows)) + offsets.repeat(sizes)) / sizes.repeat(sizes)
        return places

    def _last_of_class(self, rows: np.ndarray, held: np.ndarray) -> np.ndarray:
        """The rows of classes that holding out would leave with none to learn from."""
        if self.classes is None or self.groups is not None or self.times is not None:
            return np.zeros(len(rows), bool)
        classes = self.classes[rows]
        return (np.bincount(classes, ~held) == 0)[classes]


def _greatest(places: np.ndarray, count: int) -> np.ndarray:
    return places >= np.partition(places, -count)[-count]
