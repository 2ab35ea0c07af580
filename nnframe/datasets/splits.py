"""Divides rows into splits and folds. `Splitter.plan` is the only place that does so."""

import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from nnframe.backends.cache import cache
from nnframe.errors import SettingError

DEFAULT_PCT = 20
MIN_FOLDS = 5  # With this many, the members of a small ensemble still train on most of the rows.
NO_VALIDATION = "No rows validate, so the last epoch is kept."


class Fold(NamedTuple):
    """Rows to train on, and rows that are held out from that training."""

    train: np.ndarray
    held_out: np.ndarray

    def cached(self) -> "Fold":
        return Fold(*map(cache.keep, self))


@dataclass
class SplitPlan:
    """The rows of a run.

    Attributes:
        rows: The `train`, `validation` and `test` rows. Preprocessing is learned from the first.
        members: For each model, the rows that it trains on and those that choose its epoch.
        out_of_fold: Whether the validation score is that of the members' own held-out rows.
            Otherwise all members together score the `validation` rows.
        max_folds: The most folds into which a cross-validation could divide the rows.
        notes: The settings that could not be honoured, and what was done in their place.
    """

    rows: dict[str, np.ndarray]
    members: list[Fold]
    out_of_fold: bool = False
    max_folds: int = 0
    notes: list[str] = field(default_factory=list)

    def scored(self, split: str) -> list[Fold]:
        """The rows behind a split's score, in disjoint parts, each with its scorer's own rows."""
        folds = [Fold(self.rows["train"], self.rows[split])]
        if split == "validation" and self.out_of_fold:
            folds = list({id(fold): fold for fold in self.members}.values())
        return [fold for fold in folds if len(fold.held_out)]


@dataclass
class Splitter:
    """A dataset's split settings. `classes`, `groups` and `times` have an entry for each row.

    Attributes:
        count: The number of rows to divide.
        given_test: The number of test rows that follow those, if the dataset brings its own.
        classes: Each part gets its share of every class.
        groups: A group stays in one part.
        times: Held-out rows are later than training rows, and `gap` rows lie between.
        batch_size: If set, the rows stay in order and the parts are rounded down to whole batches.
        version: 1 divides the rows as they were in checkpoints that record no version.
    """

    rng: "np.random.Generator"
    count: int
    _: KW_ONLY
    test_pct: float = 0
    validation_pct: float = 0
    fold: tuple[int, int] | None = None
    given_test: int | None = None
    classes: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    gap: int = 0
    batch_size: int | None = None
    version: int = 2

    def plan(self, ensemble: int = 1, refit: bool = False) -> SplitPlan:
        """The plan for this many members. Asked twice, it gives the same answer."""
        rows, notes = np.arange(self.count), list[str]()
        if refit:
            rows = cache.keep(rows)
            parts = {"train": rows, "validation": rows[:0], "test": rows[:0]}
            return SplitPlan(parts, [Fold(rows, rows[:0])] * ensemble)
        self = self._with_own_generator()
        if self.given_test is None:
            rows, test = self._hold_out(rows, self.test_pct)
            notes += _share_notes("test_pct", self.test_pct, len(test), self.count)
        else:
            test = self.count + np.arange(self.given_test)
            if self.test_pct not in (0, DEFAULT_PCT):
                notes.append("test_pct plays no part, because the dataset has its own test rows.")
        # A fold takes the place of this division, so a gap need not fit it.
        single = self._hold_out(rows, 0 if self.fold and self.gap else self.validation_pct)
        # What a gap or a straddling group left out of that division may serve in the folds.
        pool = np.sort(np.concatenate(single) if self.batch_size else rows)
        if self.fold:
            single = self._outer_fold(pool, *self.fold, notes)
        elif ensemble == 1:
            notes += self._validation_notes(single, len(rows))

        nested = self.fold is not None and self.version > 1
        members = [single]
        if ensemble > 1:
            members = self._members(np.sort(single.train) if nested else pool, ensemble, notes)
        parts = {"train": single.train, "validation": single.held_out, "test": test}
        return SplitPlan(parts, members, ensemble > 1 and not nested, self._max_folds(pool), notes)

    def _with_own_generator(self) -> "Splitter":
        return replace(self, rng=copy.deepcopy(self.rng))

    def _outer_fold(self, pool: np.ndarray, index: int, count: int, notes: list[str]) -> Fold:
        if not index < count > 1:
            raise SettingError(f"must be [i, k] with i < k and k > 1, got {self.fold}.", ("fold",))
        folds = self._folds(pool, count)
        if (filled := sum(len(fold.held_out) > 0 for fold in folds)) < count:
            note = f"fold asks for {count} folds, but the rows can be divided into {filled} only."
            if not len(folds[index].held_out):
                note += f" Fold {index} is empty, so this run has no validation rows."
            notes.append(note)
        return folds[index]

    def _members(self, pool: np.ndarray, ensemble: int, notes: list[str]) -> list[Fold]:
        """Each member holds out another fold. By time, all of them hold out the latest rows."""
        count = max(ensemble, MIN_FOLDS)
        if self.times is not None:
            folds = [self._hold_out(pool, 100 / count)]
        elif self.version == 1:
            return self._folds(pool, count)[:ensemble]
        else:
            folds = [fold for fold in self._folds(pool, count) if len(fold.held_out)]
        if not folds or not len(folds[0].held_out):
            notes.append(f"ensemble: the rows cannot be divided further. {NO_VALIDATION}")
            return [Fold(pool, pool[:0])] * ensemble
        if self.times is None and len(folds) < ensemble:
            notes.append(
                f"ensemble is {ensemble}, but the rows can be divided into {len(folds)} folds "
                "only. The members take those in turn."
            )
        if not self.fold and self.validation_pct not in (DEFAULT_PCT, 100 / count):
            notes.append(
                f"validation_pct is {self.validation_pct:g}, but each member of an ensemble holds "
                f"out {100 / count:.3g}% of the rows to choose its epoch. Set ensemble=1 to honour "
                "it, or refit=true to train the saved model on every row."
            )
        return [folds[i % len(folds)] for i in range(ensemble)]

    def _hold_out(self, rows: np.ndarray, percent: float) -> Fold:
        """Holds out about this share of the rows. At random, every class keeps a training row."""
        if self.batch_size:
            batches, share = len(rows) // self.batch_size, Fraction(str(percent)) / 100
            ends = np.cumsum([int((1 - share) * batches), int(share * batches)]) * self.batch_size
            return Fold(*np.split(rows, ends)[:2])
        count = min(max(round(len(rows) * percent / 100), 1), len(rows) - 1)
        if not percent or count < 1:
            return Fold(rows, rows[:0])
        if self.times is not None:
            times = np.sort(self.times[rows])
            later = times[-count:][times[-count:] > times[0]]
            fold = self._time_window(rows, later[0] if len(later) else np.inf, np.inf)
        else:
            keys = self._sort_keys(rows)
            held = keys >= np.partition(keys, -count)[-count]
            if self.groups is not None:
                held &= keys > keys.min()
            held &= ~self._last_of_class(rows, held)
            fold = Fold(rows[~held], rows[held])
        self.rng.shuffle(fold.train)
        return Fold(fold.train, np.sort(fold.held_out)).cached()

    def _folds(self, rows: np.ndarray, count: int) -> list[Fold]:
        """`count` folds whose held-out rows are disjoint. With too few rows, some hold out none."""
        self = self._with_own_generator()
        if self.times is not None and self.version == 1:
            return [self._hold_out(rows, 100 / count)] * count
        if self.times is not None:
            return self._rolling_folds(rows, self.times[rows], count)
        keys = self._sort_keys(rows)
        part = np.searchsorted(np.sort(keys), keys) * count // len(rows)
        if self.version > 1 and not np.bincount(part, minlength=count).all():
            part = _largest_first(keys, count)
        masks = [(part == i) & ~self._last_of_class(rows, part == i) for i in range(count)]
        masks = [held & ~held.all() for held in masks]  # A lone group is always trained on.
        return [Fold(rows[~held], rows[held]).cached() for held in masks]

    def _rolling_folds(self, rows: np.ndarray, times: np.ndarray, count: int) -> list[Fold]:
        """Each fold trains on the past, and holds out the next of `count` + 1 time windows."""
        times = np.sort(times)
        starts = times[np.arange(count + 1) * len(times) // (count + 1)]
        if not np.diff(starts).all():  # Many rows share a time, so the times are shared out.
            times = np.unique(times)
            parts = min(count + 1, len(times))
            starts = times[np.arange(parts) * len(times) // parts]
        bounds = [*starts[1:], *[np.inf] * (count + 2 - len(starts))]
        return [self._time_window(rows, *bounds[i : i + 2]).cached() for i in range(count)]

    def _time_window(self, rows: np.ndarray, start: float, stop: float) -> Fold:
        """Holds out the rows from `start` until `stop`, and trains on those before."""
        assert self.times is not None
        times = self.times[rows]
        past, held = times < start, (start <= times) & (times < stop)
        if self.gap and held.any():
            if self.gap >= (before := np.count_nonzero(past)):
                problem = f"is {self.gap:,}, which leaves none of {before:,} rows to train on."
                raise SettingError(f"{problem} Lower it, or hold out fewer rows.", ("gap",))
            past[np.argsort(times, kind="stable")[before - self.gap : before]] = False
        if self.groups is not None and held.any():
            past, held = self._separate_groups(self.groups[rows], past, held)
        return Fold(rows[past], rows[held]) if held.any() else Fold(rows.copy(), rows[:0])

    def _separate_groups(
        self, groups: np.ndarray, past: np.ndarray, held: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Gives each group that has rows on both sides to one side, and drops its other rows."""
        both = self.rng.permutation(np.intersect1d(groups[past], groups[held]))
        straddles = np.isin(groups, both)
        count = round(len(both) * held.sum() / (past | held).sum())
        if straddles[held].all():
            count = max(count, 1)
        if straddles[past].all():
            count = min(count, len(both) - 1)
        scored = np.isin(groups, both[:count])
        return past & ~scored, held & (scored | ~straddles)

    def _sort_keys(self, rows: np.ndarray) -> np.ndarray:
        """A random key in [0, 1) for each row: one per group, or evenly spread in each class."""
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
        keys = np.empty(len(rows))
        keys[order] = (np.arange(len(rows)) + offsets.repeat(sizes)) / sizes.repeat(sizes)
        return keys

    def _last_of_class(self, rows: np.ndarray, held: np.ndarray) -> np.ndarray:
        """The rows of classes that holding out would leave with none to learn from."""
        if self.classes is None:
            return np.zeros(len(rows), bool)
        classes = self.classes[rows]
        return (np.bincount(classes, ~held) == 0)[classes]

    def _max_folds(self, rows: np.ndarray) -> int:
        if self.times is not None:
            return len(np.unique(self.times[rows])) - 1
        return len(rows if self.groups is None else np.unique(self.groups[rows]))

    def _validation_notes(self, fold: Fold, rows: int) -> list[str]:
        if self.batch_size and self.validation_pct and not len(fold.held_out):
            return [
                f"splits are whole batches, and {self.validation_pct:g}% of "
                f"{rows // self.batch_size} batches rounds to no validation data. {NO_VALIDATION} "
                "Raise ntrain or validation_pct, or lower batch_size."
            ]
        notes = _share_notes("validation_pct", self.validation_pct, len(fold.held_out), rows)
        return [note if len(fold.held_out) else f"{note} {NO_VALIDATION}" for note in notes]


def _share_notes(setting: str, percent: float, held: int, rows: int) -> list[str]:
    """A note if hardly any rows are held out, or far from as many as the setting asks for."""
    asked = f"{setting} is {percent:g}, but"
    if percent and not held:
        return [f"{asked} none of {rows:,} rows could be held out."]
    if held == 1:
        return [f"{asked} that is one row of {rows:,}, so its score says little. Add rows."]
    if held and not 0.5 <= held / (rows * percent / 100) <= 2:
        return [f"{asked} groups, times or rare classes made it {held:,} of {rows:,} rows."]
    return []


def _largest_first(keys: np.ndarray, count: int) -> np.ndarray:
    """A part for each row. The largest group that is left goes to the smallest part."""
    _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    part, filled = np.empty(len(sizes), int), np.zeros(count, int)
    for i in np.argsort(-sizes, kind="stable"):
        part[i] = filled.argmin()
        filled[part[i]] += sizes[i]
    return part[group]
