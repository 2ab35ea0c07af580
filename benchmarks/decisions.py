"""How well intervals cover, and how exact and how fast explanations are, with the default model.

    python benchmarks/decisions.py intervals FOLDER [FILE ...]
    python benchmarks/decisions.py explanations TABLE TARGET

FOLDER holds tables and index.json, a list that has each one's file, target and task. Every fifth
row is a test row. The constant intervals come from the same out-of-fold errors.
"""

import argparse
import json
import math
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import print_table

import nnframe as nn

LEVEL = 0.9
SEEDS = 3
TIMED_ROWS = 1000
CHECKED_ROWS, PATHS = 20, 2000  # The reference takes this many random rows and orders for each.


def one_run(table: pd.DataFrame, target: str, seed: int) -> list[float]:
    train, test = table[table.index % 5 != 4], table[4::5]
    result = nn.Train(nn.Table(train, target, task="regression", test_pct=0), seed=seed).run()
    predictor, truth = result.predictor, test[target].to_numpy()
    outputs, rows = result.evaluation.outputs["validation"]
    errors = np.sort(abs(predictor.target.decode(outputs) - train[target].to_numpy()[rows]))
    constant = errors[math.ceil(LEVEL * (len(errors) + 1)) - 1]
    lower, upper = predictor.predict_interval(test, LEVEL).T
    widths, misses = upper - lower, abs(predictor.predict(test) - truth)
    narrow, wide = np.quantile(widths, [0.1, 0.9])
    covered = np.mean((lower <= truth) & (truth <= upper))
    return [covered, np.mean(misses <= constant), widths.mean() / (2 * constant), wide / narrow]


def intervals(arguments: argparse.Namespace) -> None:
    def row(entry: dict[str, str]) -> list[str]:
        table = pd.read_csv(arguments.folder / entry["file"])
        runs = [one_run(table, entry["target"], seed) for seed in range(SEEDS)]
        covered, constant, width, spread = np.mean(runs, axis=0)
        shares = f"{covered:.1%}", f"{constant:.1%}", f"{width:.3f}", f"{spread:.1f}"
        return [entry["file"], f"{len(table) // 5:,}", *shares]

    entries = json.loads((arguments.folder / "index.json").read_text())
    chosen = [e for e in entries if e["file"] in (arguments.files or [e["file"]])]
    header = (
        "table",
        "test rows",
        "covered",
        "by constant ones",
        "width / constant",
        "wide / narrow",
    )
    print_table(header, (row(entry) for entry in chosen if entry["task"] == "regression"))


def reference(
    predictor: nn.Predictor, table: pd.DataFrame, row: int, names: list[str]
) -> np.ndarray:
    """One row's Shapley values against the whole table, by sampling its raw cells."""
    rng = np.random.default_rng(row)
    turns = np.argsort(rng.random((PATHS, len(names))), axis=1)
    others, steps = rng.integers(len(table), size=(PATHS, 1)), np.arange(len(names) + 1)
    mixed = {
        name: table[name].to_numpy()[np.where(turns[:, [i]] < steps, row, others).ravel()]
        for i, name in enumerate(names)
    }
    answers = predictor.predict_proba(mixed)[:, 1] if predictor.labels else predictor.predict(mixed)
    return np.take_along_axis(np.diff(answers.reshape(PATHS, -1)), turns, axis=1).mean(axis=0)


def explanations(arguments: argparse.Namespace) -> None:
    numbered = arguments.target.isdecimal()  # Such a table has no header.
    table = pd.read_csv(arguments.table, header=None if numbered else 0).rename(columns=str)
    predictor = nn.Train(nn.Table(table, arguments.target)).run().predictor
    start, used = time.perf_counter(), time.process_time()
    _, effects = predictor.explain(table[:TIMED_ROWS])
    seconds, cpu = time.perf_counter() - start, time.process_time() - used
    ours = np.column_stack(list(effects.values()))[:CHECKED_ROWS]
    theirs = np.array([reference(predictor, table, i, list(effects)) for i in range(CHECKED_ROWS)])
    error = np.sqrt(np.mean((ours - theirs) ** 2) / np.mean(theirs**2))
    header = "table", "columns", f"seconds for {TIMED_ROWS:,} rows", "CPU seconds", "relative error"
    figures = f"{seconds:.1f}", f"{cpu:.1f}", f"{error:.3f}"
    print_table(header, [(arguments.table.name, len(effects), *figures)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("intervals")
    command.add_argument("folder", type=Path)
    command.add_argument("files", nargs="*")
    command.set_defaults(run=intervals)
    command = commands.add_parser("explanations")
    command.add_argument("table", type=Path)
    command.add_argument("target")
    command.set_defaults(run=explanations)
    warnings.simplefilter("ignore")
    arguments = parser.parse_args()
    arguments.run(arguments)
