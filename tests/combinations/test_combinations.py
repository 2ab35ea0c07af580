"""Features in combination: every pair of the values below meets in some run.

A new feature joins by adding a value to FACTORS, and its settings to `experiment`.
"""

import io
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
sk = pytest.importorskip("sklearn.metrics")

PARTS = Path(__file__).with_name("parts.py")
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
FACTORS = {
    "split": ["stratified", "random", "group", "time", "both"],
    "ensemble": [1, 3],
    "fold": [None, 1],
    "weights": ["none", "column", "balanced"],
    "task": ["binary", "classes", "values"],
    "batch": [5, 64],
    "dtype": ["float16", "float32", "float64"],
    "kernels": ["auto", "numpy"],
    "resume": [False, True],
    "ranks": [1, 2],
    "refit": [False, True],
    "model": ["default", "layers"],
}
GAP = 2


def pairwise_cases(factors=FACTORS):
    """Of many seeded draws, it keeps taking the one that covers the most new pairs."""
    rng = random.Random(0)
    draws = [{name: rng.choice(values) for name, values in factors.items()} for _ in range(300)]
    pairs = [set(itertools.combinations(draw.items(), 2)) for draw in draws]
    left = {
        ((a, x), (b, y))
        for a, b in itertools.combinations(factors, 2)
        for x, y in itertools.product(factors[a], factors[b])
    }
    assert left <= set().union(*pairs)
    while left:
        best = max(range(len(draws)), key=lambda i: len(pairs[i] & left))
        left -= pairs[best]
        yield draws[best]


def make_table(task):
    """Days repeat and are out of order, sites are uneven, and two rows have no target."""
    rng, rows = np.random.default_rng(0), 240
    a, b = rng.normal(size=(2, rows)).round(3)
    signal = a + b / 2 + rng.normal(size=rows)
    targets = {
        "binary": np.where(signal > 0.7, "yes", "no"),
        "classes": np.array(["low", "mid", "high"])[np.digitize(signal, [-0.5, 0.5])],
        "values": (1000 + 10 * signal).round(2),
    }
    table = pd.DataFrame({"order_id": [f"o{i:03}" for i in range(rows)], "a": a, "b": b})
    table["day"] = rng.integers(100, size=rows)
    table["site"] = [f"s{i}" for i in (16 * rng.random(rows) ** 2).astype(int)]
    table["w"] = rng.choice([0, 0.5, 1, 4], rows)
    table["y"] = pd.Series(targets[task]).mask(table.index.isin([3, 100]))
    return table


def experiment(case):
    by = {"group": {"group": "site"}, "time": {"time": "day"}}
    by["both"] = by["group"] | by["time"]
    dataset = {"type": "Table", "path": "table.csv", "target": "y"}
    dataset |= {"split": by.get(case["split"], case["split"])}
    dataset |= {"gap": GAP} if case["split"] in ("time", "both") else {}
    dataset |= {"fold": [case["fold"], 3]} if case["fold"] else {}
    dataset |= {"weight": "w"} if case["weights"] == "column" else {"drop": ["w"]}
    dataset |= {"class_weights": "balanced"} if case["weights"] == "balanced" else {}
    hidden = [{"type": "Dense", "nout": 8, "activation": "tanh"}, "BatchNorm", "Dropout"]
    models = {"default": None, "layers": {"layers": [*hidden, "Dense"]}}
    return {
        "dataset": dataset,
        "model": models[case["model"]],
        "epochs": 3,
        "batch_size": case["batch"],
        "ensemble": case["ensemble"],
        "refit": case["refit"],
        "backend": {"dtype": case["dtype"], "kernels": case["kernels"]},
        "callbacks": [f"{PARTS}:Witness"],
    }


@pytest.fixture
def command(cli, monkeypatch):
    monkeypatch.setattr("nnframe.reports.plots.available", lambda: False)

    def run(ranks, *arguments):
        if ranks == 1:
            return cli(*arguments)
        if not MPIEXEC:
            pytest.skip("needs mpiexec")
        Path("matplotlib.py").write_text("raise ImportError")  # Plots would double the time.
        line = [MPIEXEC, "-n", str(ranks), sys.executable, "-m", "nnframe", *arguments]
        done = subprocess.run(line, capture_output=True, text=True, timeout=120)
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.mark.parametrize("case", pairwise_cases(), ids=lambda c: "-".join(map(str, c.values())))
def test_a_run_keeps_its_promises(case, command):
    table = make_table(case["task"])
    table.to_csv("table.csv", index=False)
    Path("exp.yaml").write_text(json.dumps(experiment(case)))
    inputs = contents(".")

    status, _, err = command(case["ranks"], "run", "exp.yaml", "--out", "run")
    if (case["weights"], case["task"]) == ("balanced", "values"):
        assert status == 2 and "dataset.class_weights: is for classes" in err
        return
    assert status == 0, err
    held_out = pd.read_csv("run/held_out.csv")
    result = json.loads(Path("run/result.json").read_text())
    check_rows(case, table, held_out)
    check_metrics(table, held_out, result, weighted=case["weights"] == "column")

    outputs = contents("run")
    predicted = pd.read_csv(io.StringIO(command(1, "predict", "run", "table.csv")[1]))
    test = held_out[held_out.split == "test"]
    ours, theirs = test[predicted.columns], predicted.loc[test.row].set_index(test.index)
    if case["refit"]:
        assert result["refit"] and not ours.equals(theirs)
        trained = json.loads(Path("refit.json").read_text())
        assert [sorted(rows) for rows, _ in trained] == [list(range(238))] * case["ensemble"]
    else:
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-5)

    if case["resume"]:
        stops = ["interrupt", "interrupt-refit"] if case["refit"] else ["interrupt"]
        arguments = "run", "exp.yaml", "--out", "broken"
        for stop in stops:
            Path(stop).touch()
            assert command(case["ranks"], *arguments)[0] == 130
            arguments = "resume", "broken"
        assert command(case["ranks"], *arguments)[0] == 0
        for name in "model.safetensors", "checkpoint.safetensors", "history.csv", "held_out.csv":
            assert contents("broken")[name] == outputs[name], name
    assert contents("run") == outputs and inputs.items() <= contents(".").items()


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def check_rows(case, table, held_out):
    """No scorer trained on its rows, on their groups, or on their future."""
    assert held_out.row.is_unique and set(held_out.split) == {"validation", "test"}
    labelled = table.dropna().index
    validation, test = (held_out.row[held_out.split == split] for split in ("validation", "test"))
    members = json.loads(Path("members.json").read_text())
    members = [(labelled[train], labelled[own]) for train, own in members]
    out_of_fold = case["ensemble"] > 1 and not case["fold"]
    if out_of_fold:
        assert set(validation) == {row for _, own in members for row in own}
    for train, own in members:
        for scored in own, test, own if out_of_fold else validation:
            past, later = table.loc[train], table.loc[scored]
            assert not set(train) & set(scored)
            if case["split"] in ("group", "both"):
                assert not set(past.site) & set(later.site)
            if case["split"] in ("time", "both"):
                between = table.day.between(past.day.max(), later.day.min()).drop(train)
                assert past.day.max() < later.day.min() and between.drop(scored).sum() >= GAP


def check_metrics(table, held_out, result, weighted):
    source = table.loc[held_out.row]
    assert held_out.target.tolist() == source.y.tolist()
    assert held_out.order_id.tolist() == source.order_id.tolist()
    for split, rows in held_out.groupby("split"):
        weights = table.w[rows.row].to_numpy()
        assert (rows.weight == (weights if weighted and weights.any() else 1)).all()
        for name, expected in peer_metrics(rows).items():
            assert result["metrics"][split][name] == pytest.approx(expected, rel=1e-5), name


def peer_metrics(rows):
    pair, w = (rows.target, rows.prediction), {"sample_weight": rows.weight}
    if not (columns := sorted(name for name in rows if name.startswith("probability_"))):
        peers = {"rmse": sk.root_mean_squared_error, "mae": sk.mean_absolute_error}
        return {name: peer(*pair, **w) for name, peer in (peers | {"r2": sk.r2_score}).items()}
    labels = [name.removeprefix("probability_") for name in columns]
    binary = {"pos_label": "yes"} if len(labels) == 2 else {"average": "macro"}
    scores = {
        "accuracy": sk.accuracy_score(*pair, **w),
        "f1": sk.f1_score(*pair, **binary, **w, zero_division=0),
        "log_loss": sk.log_loss(rows.target, rows[columns], labels=labels, **w),
    }
    if set(rows.target[rows.weight > 0]) == set(labels):
        chances = rows.probability_yes if len(labels) == 2 else rows[columns]
        scores["roc_auc"] = sk.roc_auc_score(rows.target, chances, multi_class="ovr", **w)
        scores["balanced_accuracy"] = sk.balanced_accuracy_score(*pair, **w)
    return scores
