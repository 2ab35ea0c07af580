"""How often a comparison says "worse": of two settings that are alike, and of one that is worse.

Each "alike" cell is 200 comparisons of real trainings. To save time they are pairs out of a pool of
points, which one sweep trains, so they are not independent. The points differ only in their seeds.
The worse setting lacks the column that tells the most.

Usage: python benchmarks/comparisons.py [SPLIT ...]
"""

import itertools
import logging
import math
import random
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from harness import print_table

from nnframe import MLP, Adam, Dense, Sweep, Table, Train
from nnframe.experiments.records import read_records
from nnframe.reports import plots
from nnframe.reports.comparison import Comparison
from nnframe.reports.groups import Group

COMPARISONS = 200
TRIALS = 126  # In a pool: 42 points of 3 trials, or 21 of 6.
WORSE_POINTS = 3
ROWS = 300
METRICS = ("accuracy", "log_loss")
SPLITS = {"random": "random", "group": {"group": "site"}, "time": {"time": "day"}}
BY_HAND = "the same 2 seeds on 3 folds"  # As `nnframe compare` meets them; a sweep reuses no seed.
DESIGNS = {"3 seeds": (3, 1), "3 folds": (1, 3), "2 seeds, 3 folds": (2, 3), BY_HAND: (2, 3)}


def experiment(split: str, drop: list[str]) -> Train:
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=(3, ROWS)), rng.integers(15, size=ROWS)
    signal = x[0] + x[1] * x[2] / 2 + rng.normal(0, 0.3, 15)[site] + rng.normal(0, 0.4, ROWS)
    columns = {"a": x[0], "b": x[1], "c": x[2], "y": np.where(signal > 0, "yes", "no")}
    columns |= {"group": {"site": site}, "time": {"day": np.arange(ROWS)}}.get(split, {})
    table = Table(columns, "y", drop=drop, split=SPLITS[split], test_pct=0, seed=0)
    model = MLP([Dense(8, "tanh"), Dense()], learning_rule=Adam(0.03))
    return Train(table, model, epochs=3, batch_size=32, gradient_check=False)


def groups(train: Train, firsts: range, design: str, out: Path) -> list[Group]:
    """A group for each of these first seeds, which are 100 apart."""
    seeds, folds = DESIGNS[design]
    if design == BY_HAND:
        vary = {"seed": [first + i for first in firsts for i in range(seeds)]}
        Sweep(train, vary | {"dataset.fold": [[i, folds] for i in range(folds)]}).run(out)
    else:
        Sweep(train, {"seed": firsts}, seeds=seeds, folds=folds if folds > 1 else None).run(out)
    runs = read_records(out)
    return [
        Group(f"{out.name} {first}", {}, [r for r in runs if 0 <= r.result["seed"] - first < 100])
        for first in firsts
    ]


def share(pairs: list[tuple[Group, Group]], metric: str, verdict: str, name: str = "") -> str:
    """How many of the pairs give this verdict to a group whose name starts so."""
    comparisons = [Comparison(list(pair), metric) for pair in pairs]
    assert all(each.verdicts[1].p is not None for each in comparisons)
    found = [
        each.verdicts[1].text.startswith(verdict) and each.groups[1].name.startswith(name)
        for each in comparisons
    ]
    return f"{np.mean(found):.1%}"


def row(split: str, design: str) -> list[str]:
    end = 100 * (TRIALS // math.prod(DESIGNS[design]))
    with tempfile.TemporaryDirectory() as folder:
        alike = groups(experiment(split, []), range(0, end, 100), design, Path(folder, "alike"))
        firsts = range(end, end + 100 * WORSE_POINTS, 100)
        worse = groups(experiment(split, ["a"]), firsts, design, Path(folder, "worse"))
        pairs = random.Random(0).sample(list(itertools.combinations(alike, 2)), COMPARISONS)
        unequal = list(itertools.product(alike[:20], worse))
        return [
            split,
            design,
            *(share(pairs, metric, "worse") for metric in METRICS),
            *(share(unequal, metric, "worse", "worse") for metric in METRICS),
            share(unequal, METRICS[0], "within noise"),
        ]


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    plots.available = lambda: False
    header = ["split", "design"] + [f"{kind}: {m}" for kind in ("alike", "worse") for m in METRICS]
    header.append('worse: "within noise"')
    print_table(header, (row(s, design) for s in sys.argv[1:] or SPLITS for design in DESIGNS))
