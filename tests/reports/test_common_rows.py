"""Comparisons of real runs: the rows that they are ranked on, and how often they err."""

import csv
import itertools
from pathlib import Path

import numpy as np
import pytest

from nnframe import MLP, Adam, Arrays, BinaryCrossEntropy, Dense, Sweep, Table, Train
from nnframe.experiments.records import read_records
from nnframe.reports.comparison import Comparison
from nnframe.reports.groups import Group, grouped
from nnframe.storage import predictions

peer = pytest.importorskip("sklearn.metrics")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 150))
Y = X[0] + X[1] + RNG.normal(size=150)
COLUMNS = {"a": X[0], "b": X[1], "c": X[2]}
FLAGS = Arrays(X.T, (X.T > 0).astype(int))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def experiment(dataset=None, cost=None, **more):
    model = MLP([Dense(4, "tanh"), Dense()], cost=cost, learning_rule=Adam(0.03))
    dataset = dataset or Table(COLUMNS | {"y": Y}, "y")
    return Train(dataset, model, epochs=2, batch_size=32, gradient_check=False, **more)


def compare(metric="rmse"):
    records = [record for path in sorted(Path().iterdir()) for record in read_records(path)]
    return Comparison(grouped(records), metric)


def validation_lines(run):
    with open(Path(run, "held_out.csv")) as file:
        return {line["row"]: line for line in csv.DictReader(file) if line["split"] == "validation"}


def column(run, rows, name):
    lines = validation_lines(run)
    return [lines[row][name] for row in rows]


def group_named(comparison, name):
    return next(group for group in comparison.groups if group.name.startswith(name))


def test_an_ensemble_and_a_single_model_are_ranked_on_the_rows_of_each_seeds_split():
    expected = []
    for seed in 0, 1:
        experiment(seed=seed).run(f"one{seed}")
        experiment(seed=seed, ensemble=5).run(f"five{seed}")
        rows = validation_lines(f"one{seed}")
        pair = (np.array(column(f"five{seed}", rows, n), float) for n in ("target", "prediction"))
        expected.append(peer.root_mean_squared_error(*pair))
    comparison = compare()
    assert group_named(comparison, "five").scores("validation", "rmse") == pytest.approx(expected)
    assert "48 rows that they have in common" in comparison.method()
    assert "paired" in comparison.verdicts[1].method and not comparison.warnings()

    assert "cost cannot be recomputed" in compare("cost").warnings()[-1]
    text = Path("one0/held_out.csv").read_text()
    Path("one0/held_out.csv").write_text(text.replace("validation", "Validation", 1))
    assert "one0 does not have a line for each validation row" in compare().warnings()[-1]
    Path("one0/held_out.csv").write_text("row,split\n1")
    assert "damaged" in compare().warnings()[-1]
    Path("one0/held_out.csv").unlink()
    comparison = compare()
    assert "one0 has no held_out.csv" in comparison.warnings()[-1]
    assert comparison.verdicts[1] == ("not comparable; different splits", None, "")


@pytest.mark.parametrize(
    "dataset",
    [
        Table(COLUMNS | {"y": np.where(Y > 0, "=up", "down"), "w": X[2] ** 2}, "y", weight="w"),
        Table(COLUMNS | {"y": np.digitize(Y, [-1, 1]) * 5}, "y", task="classification"),
        Table(COLUMNS | {"y": Y}, ["y", "c"]),
        FLAGS,
        Arrays(X.T[..., None], np.where(X.T > 1.5, -1, X.T > 0)),
    ],
    ids=["weighted", "three classes", "two targets", "flags", "padded steps"],
)
def test_recomputed_scores_equal_a_runs_own_on_its_own_rows(dataset):
    cost = BinaryCrossEntropy() if dataset is FLAGS else None
    own = experiment(dataset, cost).run("one").metrics["validation"]
    experiment(dataset, cost, ensemble=5).run("five")
    metric = list(own)[1]
    comparison = compare(metric)
    scores = group_named(comparison, "one").runs[0].result["metrics"]["validation"]
    known = {name: score for name, score in scores.items() if score is not None}
    assert "recomputed" in comparison.method() and metric in known
    assert known == pytest.approx({name: own[name] for name in known}, rel=1e-4)


def test_runs_on_disjoint_rows_are_not_compared():
    experiment(Table(COLUMNS | {"y": Y}, "y", fold=(0, 3))).run("a")
    experiment(Table(COLUMNS | {"y": Y}, "y", fold=(1, 3)), patience=9).run("b")
    assert "no row was scored by every run" in compare().warnings()[-1]


@pytest.mark.parametrize("y, verdict", [(Y, "noise unknown"), (Y / 2, "not comparable")])
def test_other_columns_are_compared_if_the_targets_agree(y, verdict):
    experiment().run("a")
    experiment(Table(COLUMNS | {"y": y}, "y", drop="c")).run("b")
    assert compare().verdicts[1].text == f"{verdict}; different data"


def test_a_split_that_only_one_group_has_is_left_out():
    for seed in range(3):
        experiment(seed=seed).run(f"a{seed}")
    for seed in range(2):
        experiment(seed=seed, patience=9).run(f"b{seed}")
    comparison = compare()
    assert [len(group.runs) for group in comparison.groups] == [2, 2]
    assert comparison.verdicts[1].p == 1 and "leaves out 1 run" in comparison.method()


@pytest.mark.parametrize("split", ["random", {"group": "key"}, {"time": "key"}])
def test_settings_that_differ_only_in_their_seed_are_seldom_called_worse(split):
    table = Table(COLUMNS | {"y": Y, "key": np.arange(150) // 10}, "y", split=split)
    Sweep(experiment(table), {"seed": range(0, 120, 10)}, folds=3).run("out")
    runs = sorted(read_records(Path("out")), key=lambda run: run.result["seed"])
    groups = [Group(str(i), {}, runs[i : i + 3]) for i in range(0, len(runs), 3)]
    comparisons = [Comparison(list(pair), "rmse") for pair in itertools.combinations(groups, 2)]
    assert np.mean([each.verdicts[1].p < 0.05 for each in comparisons]) <= 0.1
    assert not comparisons[0].warnings() and len(grouped(runs)) == 1


def test_splits_that_overlap_by_chance_are_not_compared():
    experiment(seed=0).run("a")
    experiment(seed=1, patience=9).run("b")
    shared = len(validation_lines("a").keys() & validation_lines("b").keys())
    comparison = compare()
    assert 0 < shared < 12 and comparison.verdicts[1].text.startswith("not comparable")
    assert f"each scored 24 or more, and they share only {shared}." in comparison.warnings()[-1]


def test_a_file_that_is_thinned_out_still_shares_its_rows(monkeypatch):
    experiment().run("one")
    monkeypatch.setattr(predictions, "MAX_CELLS", 200)  # This keeps every fifth line.
    experiment(ensemble=5).run("five")
    assert "rows that they have in common" in compare().method()


@pytest.mark.parametrize("setting, flagged", [("test_pct", True), ("validation_pct", False)])
def test_test_scores_on_other_rows_are_flagged(setting, flagged):
    experiment().run("a")
    experiment(Table(COLUMNS | {"y": Y}, "y", **{setting: 21})).run("b")
    comparison = compare()
    heading = comparison.tables("runs", comparison.splits)[0][0][2]
    assert heading.endswith("(other rows)") == flagged
    assert any("test scores" in warning for warning in comparison.warnings()) == flagged


def test_the_folds_of_the_default_model_are_one_group_though_their_layers_differ():
    table = COLUMNS | {"a": np.append(np.nan, X[0, 1:]), "y": Y}  # One fold trains on no blank.
    for i in range(3):
        dataset = Table(table, "y", fold=(i, 3), test_pct=0)
        Train(dataset, epochs=1, ensemble=1, gradient_check=False).run(f"fold{i}")
    Train(dataset, epochs=2, ensemble=1, gradient_check=False).run("longer")
    runs = [read_records(path)[0] for path in sorted(Path().iterdir())]
    assert len({run.settings["model.layers.0.columns.1"] for run in runs}) == 2
    assert [len(group.runs) for group in grouped(runs)] == [3, 1]
