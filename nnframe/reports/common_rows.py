"""Brings the scores of groups of runs onto the rows that all of them scored."""

import csv
from collections import defaultdict
from dataclasses import replace
from functools import reduce

import numpy as np

from nnframe.reports.groups import Group, Record
from nnframe.reports.held_out import HeldOut
from nnframe.storage.run_directory import HELD_OUT
from nnframe.text import count, metric_name


class NotComparable(Exception):
    """Says why no scores on common rows can be had."""


def on_common_rows(groups: list[Group], split: str, metric: str) -> tuple[list[Group], str]:
    """The groups with scores that compare, and a sentence on what that took, if anything.

    Each fold or split that all the groups have is taken by itself, so that they stay paired.
    """
    runs = [run for group in groups for run in group.runs]
    other_data = any(run.has_other_data_than(runs[0]) for run in runs)
    if not other_data and len({frozenset(g.by_rows(split, metric)) for g in groups}) < 2:
        return groups, ""
    if other_data and len({frozenset(run.splits for run in g.runs) for g in groups}) > 1:
        raise NotComparable("their rows cannot be matched")

    shared = set.intersection(*({run.division for run in group.runs} for group in groups))
    blocks = defaultdict(list)
    for run in runs:
        if not shared or run.division in shared:
            blocks[run.division if shared else None].append(run)
    aligned: dict[int, Record] = {}
    rescored = 0
    for block in blocks.values():
        records, rows = _align(block, split, metric)
        aligned |= zip(map(id, block), records, strict=True)
        rescored += rows

    notes = []
    if rescored:
        notes.append(
            f"The runs scored different rows, so their {split} scores are recomputed from "
            f"{HELD_OUT} on the {count(rescored, 'row')} that they have in common."
        )
    if left_out := len(runs) - len(aligned):
        notes.append(f"This leaves out {count(left_out, 'run')} on splits that others lack.")
    groups = [
        replace(group, runs=[aligned[id(run)] for run in group.runs if id(run) in aligned])
        for group in groups
    ]
    return groups, " ".join(notes)


def _align(runs: list[Record], split: str, metric: str) -> tuple[list[Record], int]:
    """The runs as scored on their common rows, and the number of those if any score changed."""
    if len({(run.scored_rows, run.result["hashes"]["data"]) for run in runs}) == 1:
        return runs, 0
    try:
        tables = [_read(run, split) for run in runs]
        rows = reduce(np.intersect1d, [table.rows for table in tables])
        if not len(rows):
            raise NotComparable("no row was scored by every run")
        common = [table.only(rows) for table in tables]
        if not all(table.has_truth_of(common[0]) for table in common):
            raise NotComparable("their rows have other targets or weights")
        same = [replace(run, scored_rows=runs[0].scored_rows) for run in runs]
        if all(len(table.rows) == len(rows) for table in tables):
            return same, 0
        for run, table in zip(same, common, strict=True):
            scores = run.result["metrics"] | {split: table.scores(run.result["metrics"][split])}
            run.result = run.result | {"metrics": scores}
    except (OSError, ValueError, LookupError, csv.Error) as error:
        raise NotComparable(f"a {HELD_OUT} is damaged ({error})") from error
    if any(run.score(split, metric) is None for run in same):
        raise NotComparable(f"the {metric_name(metric)} cannot be recomputed on their common rows")
    return same, len(rows)


def _read(run: Record, split: str) -> HeldOut:
    if not run.held_out:
        raise NotComparable(f"{run.name} has no {HELD_OUT} to match their rows by")
    return HeldOut.read(run.held_out, split)
