"""The commands on a graph with two outputs, and with a user's own metrics."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn

EXPERIMENT = """\
dataset: {type: Table, path: pairs.csv, target: [same, gap]}
model:
  nodes:
    a: {inputs: left, layers: [{type: Dense, nout: 6, activation: tanh, name: tower}]}
    b: {inputs: right, layers: [{type: Shared, layer: tower}]}
    same: {inputs: [a, b], layers: [Add, Dense]}
    gap: {inputs: [a, b], layers: [Concat, Dense]}
  costs: {same: CrossEntropy, gap: Huber}
  learning_rule: {learning_rate: 0.03}
epochs: 4
batch_size: 32
gradient_check: false
metrics: [{type: own.py:Close, output: gap}, {type: own.py:Far, output: gap}]
"""
OWN = """\
import numpy as np
import nnframe

class Far(nnframe.Metric):
    higher_is_better = False

    def __call__(self, truth, predicted, weights):
        return np.average(abs(truth - predicted), weights=weights)

class Close(Far):
    higher_is_better = True

    def __call__(self, *arguments):
        return -super().__call__(*arguments)
"""


@pytest.fixture(autouse=True)
def files(cli):
    pairs = np.random.default_rng(0).normal(size=(200, 2)).round(3)
    rows = [f"{a},{b},{'yes' if a + b > a * b else 'no'},{a - b + a * b:.3f}" for a, b in pairs]
    Path("pairs.csv").write_text("\n".join(["left,right,same,gap", *rows]))
    Path("exp.yaml").write_text(EXPERIMENT)
    Path("own.py").write_text(OWN)


def rows_of(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_text())))


def result_of(run):
    return json.loads(Path(run, "result.json").read_text())


def test_run_info_and_predict_show_each_output(cli):
    done = cli("run", "exp.yaml", "model.nodes.a.layers.0.nout=8", "--out", "run")
    assert max(map(len, done.out.splitlines())) <= 100
    info = cli("info", "run").out
    for part in "Takes left (1,), right (1,)", "same: predicts one of 2 classes: no, yes", "(8,)":
        assert part in info
    scores = result_of("run")["metrics"]["test"]
    for output, metric in ("same", "accuracy"), ("gap", "far"):
        table = info.partition(f"\n{output}: ")[2].splitlines()
        shown = dict(zip(table[0].split(), table[2].split()[1:], strict=True))
        assert float(shown[metric]) == pytest.approx(scores[f"{output}.{metric}"], abs=1e-4)

    Path("new.csv").write_text("right,note,left\n-1.5,a,2\n")
    assert cli("predict", "run", "new.csv", "--out", "answers.csv").status == 0
    (row,), predictor = rows_of("answers.csv"), nn.load("run")
    new = {"left": [2], "right": [-1.5]}
    assert row["prediction_same"] == predictor.predict(new)["same"][0]
    assert float(row["prediction_gap"]) == predictor.predict(new)["gap"][0]
    assert float(row["probability_same_yes"]) == predictor.predict_proba(new)["same"][0, 1]


def test_check_names_nodes_and_init_from_brings_the_graph(cli):
    checked = cli("check", "exp.yaml")
    assert checked.status == 0 and "nodes.b.layers.0 (Shared)" in checked.out
    cli("run", "exp.yaml", "nodes.a.layers.0.trainable=false", "--out", "first")
    cli("run", "exp.yaml", "model=null", "init_from=first", "seed=1", "--out", "b")
    first, second = (nn.load(run).models[0].state_dict() for run in ("first", "b"))
    assert np.array_equal(first[tower := "nodes.a.layers.0.weights"], second[tower])


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("inputs: left", "inputs: gap", "4: model.nodes.a: is in a circle: a -> gap -> a."),
        ("inputs: right", "inputs: rigt", "5: model.nodes.b.inputs: 'rigt' is neither a node nor"),
        (", gap: Huber", "", "7: model.nodes.gap: is not used."),
        ("[a, b], layers: [Concat", "[a, left], layers: [Add", "7: model.nodes.gap.layers.0: Add"),
    ],
)
def test_a_bad_graph_gets_one_message_with_its_line(cli, command, old, new, message):
    Path("exp.yaml").write_text(EXPERIMENT.replace(old, new))
    done = cli(command, "exp.yaml", "--quiet")
    assert done.status == 2 and done.err.count("\n") == 1
    assert done.err.startswith(f"exp.yaml:{message}")


@pytest.mark.parametrize(
    ("monitor", "best"), [("same.accuracy", max), ("gap.close", max), ("gap.far", min)]
)
def test_monitor_keeps_the_best_epoch_in_the_metrics_direction(cli, monitor, best):
    cli("run", "exp.yaml", f"monitor={monitor}", "--out", "run")
    scores = [float(row[f"validation_{monitor}"]) for row in rows_of("run/history.csv")]
    assert result_of("run")["metrics"]["validation"][monitor] == best(scores)
    assert min(scores) < max(scores)


def test_compare_knows_each_direction_without_the_classes(cli):
    cli("run", "exp.yaml", "model.learning_rule.learning_rate=0", "--out", "still")
    cli("run", "exp.yaml", "--out", "trained")
    Path("own.py").unlink()
    for metric in "same.accuracy", "gap.r2", "gap.rmse", "gap.cost", "gap.close", "gap.far":
        cli("compare", "still", "trained", "--metric", metric, "--out", "ranking.csv")
        assert [row["runs"] for row in rows_of("ranking.csv")] == ["trained", "still"], metric
    assert "Ranked by validation same accuracy" in cli("compare", "still", "trained").out


def test_compare_refuses_one_name_for_two_directions_and_warns_of_other_costs(cli):
    cli("run", "exp.yaml", "--out", "a")
    Path("other.py").write_text(OWN.replace("False", "True"))
    cli("run", "exp.yaml", "metrics.1.type=other.py:Far", "model.cost_weights.gap=2", "--out", "b")
    done = cli("compare", "a", "b", "--metric", "gap.far")
    assert done.status == 2 and "A higher gap.far is better in b, but worse in a" in done.err
    assert "another formula" in cli("compare", "a", "b", "--metric", "cost").err
    assert not cli("compare", "a", "b", "--metric", "gap.cost").err


def test_compare_scores_each_output_anew_on_the_common_rows(cli):
    cli("run", "exp.yaml", "--out", "one")
    cli("run", "exp.yaml", "ensemble=5", "epochs=1", "--out", "five")
    own, wider = (
        {row["row"]: row for row in rows_of(f"{run}/held_out.csv") if row["split"] == "validation"}
        for run in ("one", "five")
    )
    assert own.keys() < wider.keys()
    common = [wider[row] for row in own]
    expected = {
        "same.accuracy": [row["target_same"] == row["prediction_same"] for row in common],
        "gap.mae": [abs(float(row["target_gap"]) - float(row["prediction_gap"])) for row in common],
    }
    for metric, values in expected.items():
        cli("compare", "one", "five", "--metric", metric, "--out", "ranking.csv")
        (row,) = (row for row in rows_of("ranking.csv") if row["runs"] == "five")
        assert float(row[f"validation_{metric}"]) == pytest.approx(np.mean(values))
    assert "not comparable" in cli("compare", "one", "five", "--metric", "gap.far").out


def test_compare_warns_of_a_metric_that_is_never_finite(cli):
    Path("own.py").write_text(OWN.replace("return np.average", "return np.nan * np.average"))
    cli("run", "exp.yaml", "epochs=1", "--out", "run")
    assert "No run has a finite gap.far" in cli("compare", "run", "--metric", "gap.far").err


def test_info_tells_yes_or_no_answers_from_values(cli):
    x = np.random.default_rng(0).normal(size=(40, 3))
    model = nn.MLP([nn.Dense()], nn.BinaryCrossEntropy())
    nn.Train(nn.Arrays(x, (x > 0).astype(int)), model, 1).run("run")
    assert "Predicts 3 yes-or-no answers" in cli("info", "run").out


def test_a_metric_may_be_added_on_resuming(cli):
    cli("run", "exp.yaml", "metrics=[]", "--out", "run")
    assert cli("resume", "run", "epochs=5", "metrics=[{type: own.py:Far, output: gap}]").status == 0
    scores = result_of("run")["metrics"]["test"]
    assert scores["gap.far"] == pytest.approx(scores["gap.mae"])
    assert [bool(row["validation_gap.far"]) for row in rows_of("run/history.csv")][3:] == [0, 1]


@pytest.mark.parametrize("metric", ["null", "gap.Close"])
def test_a_sweep_varies_a_node_and_ranks_in_the_metrics_direction(cli, metric):
    inner = "".join(f"  {line}\n" for line in EXPERIMENT.splitlines())
    vary = "vary: {nodes.a.layers.0.nout: [8], model.learning_rule.learning_rate: [0, 0.03]}"
    Path("sweep.yaml").write_text(f"type: Sweep\nexperiment:\n{inner}{vary}\nworkers: 1")
    assert cli("run", "sweep.yaml", f"metric={metric}", "--out", "out").status == 0
    key = "validation_same.accuracy" if metric == "null" else "validation_gap.close"
    best, worst = rows_of("out/ranking.csv")
    assert best["model.learning_rule.learning_rate"] == "0.03"
    assert best["model.nodes.a.layers.0.nout"] == "8" and float(best[key]) > float(worst[key])


@pytest.mark.parametrize(
    ("metric", "direction"), [("gap.close", "MAXIMIZE"), ("gap.far", "MINIMIZE")]
)
def test_tpe_searches_in_the_metrics_direction(cli, monkeypatch, metric, direction):
    optuna = pytest.importorskip("optuna")
    studies, create = [], optuna.create_study

    def create_and_keep(**options):
        studies.append(create(**options))
        return studies[-1]

    monkeypatch.setattr(optuna, "create_study", create_and_keep)
    inner = "".join(f"  {line}\n" for line in EXPERIMENT.splitlines())
    vary = "vary: {model.cost_weights.gap: {low: 0.1, high: 2.0}}\nsearch: tpe\npoints: 1"
    Path("sweep.yaml").write_text(f"type: Sweep\nexperiment:\n{inner}{vary}\nmetric: {metric}")
    assert cli("run", "sweep.yaml", "--out", "out").status == 0
    assert studies[0].direction.name == direction
    assert studies[0].best_value == result_of("out")["metrics"]["validation"][metric]
