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

from nnframe.backends import cache
from tests.pretrained.checkpoints import write_bert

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
    "model": ["default", "layers", "graph", "derived"],
    "memory": ["ample", "short"],
    "file": ["clean", "messy"],
    "text": ["none", "ngrams", "pretrained"],
    "decide": [False, True],  # A threshold or intervals, as suits the task, and explanations.
}
GAP = 2
POSITIVE = {"binary": "no", "classes": "mid"}
REFUSED = {  # A run with one of these pairs never starts, so it could cover no other.
    (("weights", "balanced"), ("task", "values")): "is for classes",
    (("weights", "balanced"), ("model", "graph")): "is for a model with one output",
}


def time_of(case):
    """About how long it takes. A resume starts the run again, and each start of MPI is slow."""
    starts = 1 + case.get("resume", 0) * (2 + case.get("refit", 0))
    return 1 + starts * (1 if case.get("ranks", 1) > 1 else 0.3)


def pairwise_cases(factors=FACTORS):
    """Of many seeded draws, it keeps taking the one that covers the most new pairs for its time."""
    rng, cases = random.Random(0), []
    draws = [{name: rng.choice(values) for name, values in factors.items()} for _ in range(1000)]
    draws = [draw for draw in draws if not any({*pair} <= draw.items() for pair in REFUSED)]
    pairs = [set(itertools.combinations(draw.items(), 2)) for draw in draws]
    times = list(map(time_of, draws))
    left = {
        ((a, x), (b, y))
        for a, b in itertools.combinations(factors, 2)
        for x, y in itertools.product(factors[a], factors[b])
    } - REFUSED.keys()
    assert left <= set().union(*pairs)
    while left:
        best = max(range(len(draws)), key=lambda i: len(pairs[i] & left) / times[i])
        left -= pairs[best]
        cases.append(draws[best])
    return cases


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


def graph(hidden):
    """Two columns go through one tower, and there are two outputs."""
    nodes = {
        "left": {"inputs": "a", "layers": [{"type": "Sequential", "layers": hidden, "name": "t"}]},
        "right": {"inputs": "b", "layers": [{"type": "Shared", "layer": "t"}]},
        "y": {"inputs": ["left", "right", "x"], "layers": ["Concat", "Dense"]},
        "z": {"inputs": ["left", "right"], "layers": ["Multiply", "Dense"]},
    }
    return {"nodes": nodes, "costs": {"y": None, "z": "Huber"}, "cost_weights": {"z": 0.5}}


def experiment(case):
    by = {"group": {"group": "site"}, "time": {"time": "day"}}
    by["both"] = by["group"] | by["time"]
    dataset = {"type": "Table", "path": "table.csv", "target": "y"}
    dataset |= {"split": by.get(case["split"], case["split"])}
    dataset |= {"gap": GAP} if case["split"] in ("time", "both") else {}
    dataset |= {"fold": [case["fold"], 3]} if case["fold"] else {}
    dataset |= {"weight": "w"} if case["weights"] == "column" else {"drop": ["w"]}
    dataset |= {"class_weights": "balanced"} if case["weights"] == "balanced" else {}
    dataset |= {"extra_missing": {"level": ["off"]}} if case["file"] == "messy" else {}
    dataset |= {"columns": {"note": "text"}} if case["text"] != "none" else {}
    dataset |= {"text_model": "bert"} if case["text"] == "pretrained" else {}
    hidden = [{"type": "Dense", "nout": 8, "activation": "tanh"}, "BatchNorm", "Dropout"]
    models = {
        "default": None,
        "layers": {"layers": [*hidden, "Dense"]},
        "graph": graph(hidden),
        "derived": {"layers": [hidden[0], f"{PARTS}:Sample", "Dense"]},
    }
    if case["task"] == "values":
        path = {"type": "Residual", "inner": [*hidden, "Dense"], "shortcut": ["Ridge"]}
        models["layers"] = {"layers": [path]}
    dataset |= {"target": ["y", "z"]} if case["model"] == "graph" else {}
    positive = POSITIVE.get(case["task"]) if case["decide"] else None
    few = case["split"] == "both" and case["fold"]  # Its validation rows may lack a class.
    return {
        "dataset": dataset | {"positive": positive},
        "threshold": positive and (0.3 if few else "f1"),
        "model": models[case["model"]],
        "average_weights": case["model"] != "derived",
        "tolerance": 0.01 if case["model"] == "default" else None,
        "epochs": 3,
        "batch_size": case["batch"],
        "ensemble": case["ensemble"],
        "refit": case["refit"],
        "backend": {"dtype": case["dtype"], "kernels": case["kernels"]},
        "callbacks": [f"{PARTS}:Witness"],
    }


@pytest.fixture
def command(cli):
    def run(ranks, *arguments):
        if ranks == 1:
            return cli(*arguments)
        if not MPIEXEC:
            pytest.skip("needs mpiexec")
        code = f"from nnframe.backends import cache; cache.MEMORY_SHARE = {cache.MEMORY_SHARE}"
        program = sys.executable, "-c", f"{code}; from nnframe.cli import main; main()"
        line = [MPIEXEC, "-n", str(ranks), *program, *arguments]
        done = subprocess.run(line, capture_output=True, text=True, timeout=120)
        return done.returncode, done.stdout, done.stderr

    return run


def write_files(case):
    table = make_table(case["task"])
    if case["model"] == "graph":
        table["z"] = (50 + table.a * table.b).round(3)
    if case["text"] != "none":
        words = np.random.default_rng(1).choice(["a", "good", "dull", "plot"], (len(table), 2))
        table["note"] = list(map(" ".join, words))
    if case["text"] == "pretrained":
        write_bert(Path("bert"))
    table.to_csv("table.csv", index=False)
    if case["file"] == "messy":  # Its content tells a file's format, whatever its name.
        table["level"] = [i * 7 % 23 if i % 9 else "off" for i in table.index]
        table.to_json("table.csv", orient="records", lines=True, compression="gzip")
    Path("exp.yaml").write_text(json.dumps(experiment(case)))
    return table


@pytest.mark.parametrize("pair", REFUSED)
def test_settings_that_cannot_meet_are_refused_by_name(pair, cli):
    write_files({name: values[0] for name, values in FACTORS.items()} | dict(pair))
    done = cli("run", "exp.yaml")
    assert done.status == 2 and f"dataset.class_weights: {REFUSED[pair]}" in done.err


@pytest.mark.parametrize("case", pairwise_cases(), ids=lambda c: "-".join(map(str, c.values())))
def test_a_run_keeps_its_promises(case, command, monkeypatch):
    table = write_files(case)
    if case["memory"] == "short":
        monkeypatch.setattr(cache, "MEMORY_SHARE", 0)
    inputs = contents(".")

    status, _, err = command(case["ranks"], "run", "exp.yaml", "--out", "run")
    assert status == 0, err
    held_out = pd.read_csv("run/held_out.csv")
    result = json.loads(Path("run/result.json").read_text())
    check_rows(case, table, held_out)
    for output in ["y", "z"] if case["model"] == "graph" else [""]:
        check_metrics(table, held_out, result, output, weighted=case["weights"] == "column")
    if case["model"] == "graph":
        for split, rows in held_out.groupby("split"):  # A row that lacks y adds 0 for it.
            known = np.average(rows.target_y.notna(), weights=rows.weight)
            costs = result["metrics"][split]
            assert costs["cost"] == pytest.approx(known * costs["y.cost"] + 0.5 * costs["z.cost"])
    if case["model"] == "derived":
        assert list(pd.read_csv("run/history.csv").train_fee) == pytest.approx([0.25] * 3, rel=1e-5)

    outputs = contents("run")
    printed = command(1, "predict", "run", "table.csv", "--class", f"{PARTS}:Sample")[1]
    predicted = pd.read_csv(io.StringIO(printed))
    assert ("day" in predicted) == (case["split"] in ("time", "both"))
    test = held_out[held_out.split == "test"]
    ours, theirs = test[predicted.columns], predicted.loc[test.row].set_index(test.index)
    if case["refit"]:
        assert result["refit"] and not ours.equals(theirs)
        trained = json.loads(Path("refit.json").read_text())
        every = list(range(len(labelled_rows(case, table))))
        assert [sorted(rows) for rows, _ in trained] == [every] * case["ensemble"]
    else:
        # BLAS sums batches of another size in another order, which can tip a float16's last bit.
        rtol = 2e-3 if (case["dtype"], case["kernels"]) == ("float16", "numpy") else 1e-5
        pd.testing.assert_frame_equal(ours, theirs, rtol=rtol)

    if case["decide"]:
        check_decisions(case, table, held_out, result, command)

    if case["resume"]:
        if case["memory"] == "short":  # The same bytes must come from memory.
            monkeypatch.setattr(cache, "MEMORY_SHARE", 0.1)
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


def labelled_rows(case, table):
    """A graph keeps the rows that lack y, for its other target."""
    return table.index if case["model"] == "graph" else table.dropna().index


def check_rows(case, table, held_out):
    """No scorer trained on its rows, on their groups, or on their future."""
    assert held_out.row.is_unique and set(held_out.split) == {"validation", "test"}
    labelled = labelled_rows(case, table)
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


def check_decisions(case, table, held_out, result, command):
    table[:4].to_csv("few.csv", index=False)
    positive, y = POSITIVE.get(case["task"]), "_y" if case["model"] == "graph" else ""
    options = "--explain", "--class", f"{PARTS}:Sample", *([] if positive else ["--interval=0.5"])
    rows = pd.read_csv(io.StringIO(command(1, "predict", "run", "few.csv", *options)[1]))
    answer = f"probability{y}_{positive}" if positive else f"prediction{y}"
    total = rows.filter(regex=f"^(baseline|effect_.*){y}$").sum(axis=1)
    assert list(total) == pytest.approx(list(rows[answer]), rel=2e-3, abs=1e-4)
    if positive:
        reached = held_out[answer] >= (result["threshold"]["y"] if y else result["threshold"])
        assert ((held_out[f"prediction{y}"] == positive) == reached).all()
    else:
        assert rows[answer].between(rows[f"lower{y}"], rows[f"upper{y}"], "neither").all()
        assert (rows[f"upper{y}"] - rows[f"lower{y}"]).between(1, 100).all()  # The noise is 10.


def check_metrics(table, held_out, result, output, weighted):
    source, prefix = table.loc[held_out.row], output and f"{output}."
    if output:  # Its columns get the names that an MLP's have.
        other = held_out.filter(regex=f"^[a-z]+_(?!{output})[yz](_|$)")
        held_out = held_out.drop(columns=other.columns)
        held_out = held_out.rename(columns=lambda name: name.replace(f"_{output}", "", 1))
    assert held_out.target.equals(source[output or "y"].set_axis(held_out.index))
    assert held_out.order_id.tolist() == source.order_id.tolist()
    for split, rows in held_out.groupby("split"):
        weights = table.w[rows.row].to_numpy()
        assert (rows.weight == (weights if weighted and weights.any() else 1)).all()
        for name, expected in peer_metrics(rows.dropna(), result.get("positive")).items():
            score = result["metrics"][split][prefix + name]
            assert score == pytest.approx(expected, rel=1e-5), name


def peer_metrics(rows, positive):
    pair, w = (rows.target, rows.prediction), {"sample_weight": rows.weight}
    if not (columns := sorted(name for name in rows if name.startswith("probability_"))):
        peers = {"rmse": sk.root_mean_squared_error, "mae": sk.mean_absolute_error}
        return {name: peer(*pair, **w) for name, peer in (peers | {"r2": sk.r2_score}).items()}
    labels = [name.removeprefix("probability_") for name in columns]
    positive = positive["y"] if isinstance(positive, dict) else positive
    of = {"average": "macro", "labels": positive and [positive]}
    scores = {
        "accuracy": sk.accuracy_score(*pair, **w),
        "f1": sk.f1_score(*pair, **of, **w, zero_division=0),
        "log_loss": sk.log_loss(rows.target, rows[columns], labels=labels, **w),
    }
    if set(rows.target[rows.weight > 0]) == set(labels):
        chances = rows.probability_yes if len(labels) == 2 else rows[columns]
        scores["roc_auc"] = sk.roc_auc_score(rows.target, chances, multi_class="ovr", **w)
        scores["balanced_accuracy"] = sk.balanced_accuracy_score(*pair, **w)
    return scores
