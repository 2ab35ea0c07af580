"""Several targets with the other features of a run."""

import io
import json
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from tests.combinations.test_combinations import (
    PARTS,
    command,
    contents,
    make_table,
    pd,
    peer_metrics,
)

__all__ = ["command"]

FIELDS = "targets", "gaps", "log", "split", "ensemble", "weights", "refit", "dtype", "ranks"
ROWS = [
    ("numbers", True, True, "group", 2, True, True, "float64", 1),
    ("flags", True, False, "stratified", 2, True, False, "float32", 1),
    ("mixed", False, False, "time", 1, False, True, "float32", 1),
    ("mixed", True, True, "stratified", 2, True, False, "float32", 2),
]
CASES = [dict(zip(FIELDS, row, strict=True)) for row in ROWS]
TARGETS = {"mixed": ["level", "cost", "up"], "numbers": ["cost", "size"], "flags": ["up", "far"]}
SPLITS = {"stratified": "stratified", "group": {"group": "site"}, "time": {"time": "day"}}


def write_files(case):
    table, targets = make_table("classes").rename(columns={"y": "level"}), TARGETS[case["targets"]]
    table["cost"], table["size"] = np.exp(table.a).round(3), (900 + table.b).round(3)
    table["up"], table["far"] = (np.where(abs(table[c]) > 0.6, "yes", "no") for c in "ab")
    if case["gaps"]:
        table[targets] = table[targets].mask(
            np.random.default_rng(0).random((240, len(targets))) < 0.3
        )
    table = table[["order_id", "a", "b", "day", "site", "w", *targets]]
    table.to_csv("table.csv", index=False)
    dataset = {
        "type": "Table",
        "path": "table.csv",
        "target": targets,
        "split": SPLITS[case["split"]],
    }
    dataset |= {"weight": "w"} if case["weights"] else {"drop": ["w"]}
    if case["log"]:
        dataset["target_transform"] = "log"
    experiment = {"dataset": dataset, "model": {"learning_rule": {"clip_norm": 5}}, "epochs": 2}
    experiment |= {"ensemble": case["ensemble"], "refit": case["refit"], "gradient_check": False}
    experiment |= {"backend": {"dtype": case["dtype"]}, "callbacks": [f"{PARTS}:Witness"]}
    Path("exp.yaml").write_text(json.dumps(experiment))
    return table


@pytest.mark.parametrize("case", CASES, ids=lambda c: "-".join(map(str, c.values())))
def test_a_run_on_several_targets_keeps_its_promises(case, command):
    table, targets, ranks = write_files(case), TARGETS[case["targets"]], case["ranks"]
    status, _, err = command(ranks, "run", "exp.yaml", "--out", "run")
    assert status == 0, err
    held_out = pd.read_csv("run/held_out.csv")
    metrics = json.loads(Path("run/result.json").read_text())["metrics"]
    for name in targets:
        own = held_out.filter(regex=f"^(row|split|weight)$|^[a-z]+_{name}(_|$)")
        own = own.rename(columns=lambda column: column.replace(f"_{name}", "", 1))  # noqa: B023
        assert own.target.fillna(-1).tolist() == table[name][own.row].fillna(-1).tolist()
        for split, rows in own.dropna().groupby("split"):
            for metric, expected in peer_metrics(
                rows, "yes" if name in TARGETS["flags"] else None
            ).items():
                assert metrics[split][f"{name}.{metric}"] == pytest.approx(expected, rel=1e-3)

    predicted = pd.read_csv(io.StringIO(command(1, "predict", "run", "table.csv")[1]))
    if not case["refit"]:
        test = held_out[held_out.split == "test"]
        theirs = predicted.loc[test.row].set_index(test.index)
        pd.testing.assert_frame_equal(test[predicted.columns], theirs, rtol=1e-5)
    check_onnx(table, predicted, case["targets"], command)
    predictor = nn.load("run")
    baseline, effects = predictor.explain(table[:3])
    if case["targets"] == "mixed":
        total = baseline["cost"] + sum(each["cost"] for each in effects.values())
        assert total == pytest.approx(predicted.prediction_cost[:3].to_numpy(), rel=1e-4)
        lower, upper = predictor.predict_interval(table, 0.8)["cost"][table.cost.notna()].T
        assert table.cost.dropna().between(lower, upper).mean() > 0.65
        assert (lower > 0).all() == case["log"]

    if ranks == 1:  # The resumed run reads the model that config.yaml spells out.
        Path("interrupt").touch()
        assert command(1, "run", "exp.yaml", "--out", "broken")[0] == 130
        assert command(1, "resume", "broken")[0] == 0
        for name in "model.safetensors", "history.csv", "held_out.csv":
            assert contents("broken")[name] == contents("run")[name], name


def check_onnx(table, predicted, kind, command):
    runtime = pytest.importorskip("onnxruntime")
    assert command(1, "export", "run", "model.onnx")[0] == 0
    session = runtime.InferenceSession("model.onnx")
    types = {each.name: object if "string" in each.type else float for each in session.get_inputs()}
    answers = session.run(None, {name: table[name].to_numpy(types[name]) for name in types})
    answers = dict(zip((each.name for each in session.get_outputs()), answers, strict=True))
    for i, name in enumerate(TARGETS[kind]):
        if f"label_{name}" in answers:
            ours, theirs = (
                predicted.filter(like=f"probability_{name}"),
                answers[f"probabilities_{name}"],
            )
        else:
            ours = predicted[f"prediction_{name}"]
            theirs = answers["values"][:, i] if kind == "numbers" else answers[f"values_{name}"]
        assert theirs == pytest.approx(ours.to_numpy(), rel=1e-3, abs=1e-5)


def test_a_sweep_ranks_by_one_target_and_varies_its_cost(command):
    write_files(CASES[-1])
    data = nn.Table("table.csv", TARGETS["mixed"], drop="w")
    train = nn.Train(data, epochs=4, ensemble=1, gradient_check=False)
    nn.Sweep(train, {"model.cost_weights.cost": [0, 1]}, metric="cost.rmse", workers=1).run("sweep")
    assert nn.load("sweep").models[0].cost_weights == {"cost": 1}


def test_standardised_arrays_resume_to_the_same_bytes(command):
    table = make_table("values").dropna()
    np.savez("data.npz", x=table[["a", "day"]], y=table.y)
    dataset = {"type": "Arrays", "x": "data.npz", "standardize": True, "target_transform": "log"}
    experiment = {"dataset": dataset | {"split": {"time": "order"}}, "model": {"cost": "Huber"}}
    experiment |= {"epochs": 2, "ensemble": 2, "callbacks": [f"{PARTS}:Witness"]}
    Path("exp.yaml").write_text(json.dumps(experiment | {"gradient_check": False}))
    assert command(1, "run", "exp.yaml", "--out", "run")[0] == 0
    held_out = pd.read_csv("run/held_out.csv")
    assert held_out.target.tolist() == table.y.iloc[held_out.row].tolist()
    Path("interrupt").touch()
    assert command(1, "run", "exp.yaml", "--out", "broken")[0] == 130
    assert command(1, "resume", "broken")[0] == 0
    assert contents("broken")["model.safetensors"] == contents("run")["model.safetensors"]
