"""Finished runs, and groups of those that repeat one experiment."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nnframe.metrics import higher_is_better
from nnframe.text import abbreviated, as_yaml, number, without_noise

# Runs that differ only in these repeat one experiment.
REPEAT = ("seed", "dataset.seed", "dataset.fold", "backend.threads", "tensorboard")
SPLITTING = tuple(
    f"dataset.{name}" for name in ("fold", "split", "gap", "validation_pct", "test_pct")
)
LAYERS = ("model.layers", "model.nodes")
# The default model brings these with it.
DEFAULT_MODEL = ("model", "dataset.embed", "dataset.infer_text", "tolerance")
MAX_DETAILS = 6  # Models of other layers that differ in more settings are shown in outline.


@dataclass
class Record:
    """The contents of a run directory."""

    name: str
    result: dict[str, Any]
    history: list[dict[str, float]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)  # Scalars, by their paths.
    defaults: set[str] = field(default_factory=set)  # The paths of those that are defaults.
    path: Path = Path()
    rows_key: Hashable = None  # Runs that agree in this were scored on the same rows.

    @property
    def status(self) -> str:
        return self.result["status"]

    @property
    def error(self) -> str:
        """Without the table that a failed gradient check begins with."""
        return " ".join(self.result.get("error", "").split("\n\n")[-2:])

    @property
    def splits(self) -> str:
        return self.result["hashes"]["splits"]

    @property
    def split_seed(self) -> int | None:
        own = self.settings.get("dataset.seed")
        return self.settings.get("seed") if own is None else own

    @property
    def split_id(self) -> tuple[int | None, ...]:
        """Which of its group's splits it has: the seed of the split, and the fold."""
        return self.split_seed, *(self.settings.get(f"dataset.fold.{i}") for i in (0, 1))

    @property
    def own_metrics(self) -> dict[str, bool]:
        """The user's metrics, each with whether higher is better."""
        return self.result.get("higher_is_better", {})

    @property
    def layers(self) -> dict[str, str]:
        """The type of each layer, by its path."""
        return {p: v for p, v in self.settings.items() if re.fullmatch(r"model\..*layers\.\d+", p)}

    @property
    def has_default_model(self) -> bool:
        return "model" in self.result.get("derived", [])

    def higher_is_better(self, metric: str) -> bool:
        return self.own_metrics.get(metric, higher_is_better(metric))

    def score(self, split: str, metric: str) -> float | None:
        scores = self.result.get("metrics", {}) if self.status == "completed" else {}
        return scores.get(split, {}).get(metric)

    def has_other_data_than(self, other: "Record") -> bool:
        """The hash of the data covers its scaling, which changes with the split."""
        if self.result["hashes"]["data"] == other.result["hashes"]["data"]:
            return False
        rows = [sum(each.result["rows"].values()) for each in (self, other)]
        # A split by time leaves some rows out, and more of them in an early fold.
        by_time = any("dataset.split.time" in each.settings for each in (self, other))
        sources = [each.select(["dataset"], but=REPEAT + SPLITTING) for each in (self, other)]
        splitting = [(each.split_seed, each.select(SPLITTING)) for each in (self, other)]
        split_alike = self.splits == other.splits or splitting[0] == splitting[1]
        return split_alike or (rows[0] != rows[1] and not by_time) or sources[0] != sources[1]

    def select(self, parents: Sequence[str] = (), but: Sequence[str] = ()) -> dict[str, Any]:
        """The settings within `parents`, or all of them, except those within `but`."""
        paths = [path for path in self.settings if not parents or _within(path, parents)]
        return {path: self.settings[path] for path in paths if not _within(path, but)}


@dataclass
class Group:
    """Runs that differ only in their seeds or folds."""

    name: str
    settings: dict[str, str]  # Those that set it apart.
    runs: list[Record]

    def completed(self) -> list[Record]:
        return [run for run in self.runs if run.status == "completed"]

    def failures(self) -> str:
        """Describes the runs that did not complete. It is empty if all did."""
        statuses = Counter(run.status for run in self.runs if run.status != "completed")
        total = len(self.runs)
        return ", ".join(
            f"{n} of {total} {name}" if n < total else name for name, n in statuses.items()
        )

    def scores(self, split: str, metric: str) -> list[float]:
        return [score for run in self.runs if (score := run.score(split, metric)) is not None]

    def mean(self, split: str, metric: str) -> float:
        """Each split counts alike, however many runs it has."""
        scores = self.by_rows(split, metric).values()
        return statistics.fmean(scores) if scores else math.nan

    def std(self, split: str, metric: str) -> float:
        scores = self.scores(split, metric)
        return statistics.stdev(scores) if scores[1:] else math.nan

    def summary(self, split: str, metric: str) -> str:
        mean, spread = self.mean(split, metric), self.std(split, metric)
        mean, spread = without_noise(metric, mean), without_noise(metric, spread)
        if math.isnan(spread):
            return "" if math.isnan(mean) else number(mean)
        return f"{number(mean)} ± {number(spread, mean)}"

    def by_rows(self, split: str, metric: str) -> dict[Hashable, float]:
        """The mean score on each set of rows that was scored."""
        found = self.scores_by(lambda run: run.rows_key, split, metric)
        return {rows: statistics.fmean(scores) for rows, scores in found.items()}

    def scores_by(self, key: Callable[[Record], Any], split: str, metric: str) -> dict[Any, list]:
        found = defaultdict(list)
        for run in self.runs:
            if (score := run.score(split, metric)) is not None:
                found[key(run)].append(score)
        return found

    def deduplicated(self) -> "Group":
        """Runs with one seed on the same rows count once, or they would seem to have no noise."""
        distinct: dict[Hashable, Record] = {}
        for run in self.runs:
            key = (run.result["seed"], run.rows_key) if run.status == "completed" else run.name
            distinct.setdefault(key, run)
        return replace(self, runs=list(distinct.values()))


def grouped(records: list[Record]) -> list[Group]:
    """Runs are alike if their settings are, or if only those that were derived differ."""
    alike: dict[str, list[list[Record]]] = {}
    found = []
    for record in records:
        derived = record.result.get("derived", [])
        exact = repr(sorted(record.select(but=REPEAT).items()))
        given = repr(sorted(record.select(but=[*REPEAT, *derived]).items()))
        candidates = alike[exact] = alike.get(exact) or alike.setdefault(given, [])
        for runs in candidates:
            if not any(record.has_other_data_than(run) for run in runs):
                runs.append(record)
                break
        else:
            candidates.append([record])
            found.append(candidates[-1])
    return [
        Group(f"{runs[0].name} +{len(runs) - 1}" if runs[1:] else runs[0].name, settings, runs)
        for runs, settings in zip(found, _settings([runs[0] for runs in found]), strict=True)
    ]


def _settings(records: list[Record]) -> list[dict[str, str]]:
    """For each record, its value of each setting that tells them apart."""
    paths, outlines = _differing(records), [dict[str, str]() for _ in records]
    kinds = {repr(record.layers) for record in records}
    if len(kinds) > 1 and sum(_within(path, ["model"]) for path in paths) > MAX_DETAILS:
        outlines = [{"model": text} for text in abbreviated(list(map(_outline, records)), 60)]
        own = [record for record in records if not record.has_default_model]
        # Layers are compared only with their like, and what the default model brings with none.
        kept = {path for path in paths if not _within(path, DEFAULT_MODEL)}
        kept |= {path for path in _differing(own) if not _within(path, LAYERS)}
        for kind in kinds:
            kept |= set(_differing([record for record in records if repr(record.layers) == kind]))
        paths = [path for path in paths if path in kept and path != "model"]
    return [
        outline | {path: as_yaml(record.settings.get(path, "")) for path in paths}
        for record, outline in zip(records, outlines, strict=True)
    ]


def _outline(record: Record) -> str:
    if record.has_default_model:
        return f"the default, of {len(record.layers)} layers"
    details = [
        (kind, *(record.settings.get(f"{path}.{name}") for name in ("nout", "activation")))
        for path, kind in record.layers.items()
    ]
    return ", ".join(" ".join(map(str, filter(None, words))) for words in details)


def _differing(records: list[Record]) -> list[str]:
    """A field that only some have, such as Adam's beta1, matters if it was set."""
    paths = dict.fromkeys(path for record in records for path in record.select(but=REPEAT))

    def differs(path: str) -> bool:
        having = [record for record in records if path in record.settings]
        if len(having) < len(records) and not all(path in each.defaults for each in having):
            return True
        return len({repr(record.settings[path]) for record in having}) > 1

    return list(filter(differs, paths))


def _within(path: str, parents: Sequence[str]) -> bool:
    return any(path == parent or path.startswith(f"{parent}.") for parent in parents)
