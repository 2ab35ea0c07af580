"""A `model` with only some fields changes the default one."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from nnframe.config.document import Document, flatten

pd = pytest.importorskip("pandas")

QUICK = {"epochs": 1, "ensemble": 1, "gradient_check": False}
FLAGS = [f"{name}={value}".lower() for name, value in QUICK.items()]


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b = np.random.default_rng(0).normal(size=(2, 120))
    frame = pd.DataFrame({"a": a, "b": b, "y": np.digitize(a + b, [-1, 0, 1])})
    frame.to_csv("t.csv", index=False)
    return frame


def model_of(run):
    return flatten(Document.read(Path(run, "config.yaml")).data["model"])


def test_overrides_change_what_they_name_and_nothing_else(frame, cli):
    fit = "fit", "t.csv", "--target", "y", *FLAGS
    cli(*fit, "--out", "plain")
    plain = model_of("plain")
    width = next(key for key, value in plain.items() if key.endswith(".nout") and value)
    changes = {width: 5, "learning_rule.clip_norm": 3.0, "cost.label_smoothing": 0.25}
    words = [f"{key}={value}" for key, value in changes.items()]
    assert cli(*fit, words[0], *(f"model.{word}" for word in words[1:]), "--out", "run").status == 0
    assert model_of("run") == plain | changes
    assert "model" not in json.loads(Path("run/result.json").read_text())["derived"]
    assert cli("resume", "run", "epochs=2").status == 0


def test_a_layer_has_the_same_number_beside_a_linear_path(frame):
    data = nn.Table(frame.assign(y=frame.a - frame.b / 2 + frame.y / 10), "y")
    model = nn.Train(data, {"layers": {2: {"nout": 7}}}, **QUICK).run().predictor.models[0]
    assert "Ridge" in model.summary() and model.layers[1].inner[1].nout == 7


def test_a_cost_settles_the_task_and_may_be_a_class_beside_the_file(frame, cli):
    Path("sub").mkdir()
    Path("sub/mine.py").write_text(
        "import nnframe as nn\n"
        "class Far(nn.Cost):\n"
        "    task = 'regression'\n"
        "    def fprop(self, outputs, targets): return ((outputs - targets) ** 4).sum(axis=1)\n"
    )
    dataset = "{type: Table, path: ../t.csv, target: y}"
    Path("sub/e.yaml").write_text(f"dataset: {dataset}\nmodel: {{cost: 'mine.py:Far'}}")
    done = cli("run", "sub/e.yaml", *FLAGS, "--out", "run")
    assert "rmse" in done.out and model_of("run")["cost.type"].endswith("mine.py:Far")
    assert cli("check", "sub/e.yaml").status == 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("layers.99.nout=4", "model.layers: has no entry '99'. Choose from 0 ("),
        ("layers.0.nuot=4", "has no field 'nuot'"),
        ("model.cost=Hubber", "model.cost: there is no Cost called 'Hubber'. Did you mean 'Huber'"),
        ("model.cots=Huber", "MLP has no field 'cots'. Did you mean 'cost'"),
    ],
)
def test_a_bad_change_is_named(setting, message, frame, cli):
    done = cli("fit", "t.csv", "--target", "y", "model.learning_rule.clip_norm=1", setting)
    assert done.status == 2 and f"override '{setting}'" in done.err and message in done.err


def test_python_takes_a_dict_and_leaves_its_objects_alone(frame):
    rule = nn.SGD(0.01)
    train = nn.Train(nn.Table("t.csv", "y"), {"cost": nn.Huber(2), "learning_rule": rule}, **QUICK)
    model = train.run().predictor.models[0]
    assert (model.cost.delta, type(model.learning_rule), rule.global_step) == (2, nn.SGD, 0)
    assert train.get_config()["model"].keys() == {"cost", "learning_rule"}


def test_they_change_the_model_of_init_from(frame):
    nn.Train(nn.Table(frame, "y"), nn.MLP([nn.Dense(3), nn.Dense()]), **QUICK).run("first")
    slow = {"learning_rule": {"learning_rate": 1e-6}}
    model = (
        nn.Train(nn.Table(frame, "y"), slow, init_from="first", **QUICK).run().predictor.models[0]
    )
    assert (model.layers[0].nout, model.learning_rule.learning_rate) == (3, 1e-6)


def test_a_sweep_keeps_them_while_it_varies_others(frame):
    train = nn.Train(nn.Table(frame, "y"), {"cost": "Huber"}, **QUICK)
    nn.Sweep(train, {"model.cost.delta": [0.5, 2]}, workers=1).run("sweep")
    costs = [model_of(trial) for trial in sorted(Path("sweep/trials").glob("point*"))]
    assert [(c["cost.type"], c["cost.delta"]) for c in costs] == [("Huber", 0.5), ("Huber", 2)]


def test_an_estimator_changes_its_default_model(frame):
    estimators = pytest.importorskip("nnframe.sklearn")
    regressor = estimators.NNRegressor(cost="MeanAbsoluteError", **QUICK)
    plain = regressor.fit(frame[["a", "b"]], frame.y).predictor_.models[0]
    regressor.set_params(learning_rule__clip_norm=2)
    model = regressor.fit(frame[["a", "b"]], frame.y).predictor_.models[0]
    assert isinstance(model.cost, nn.MeanAbsoluteError)
    assert model.learning_rule.get_config() == plain.learning_rule.get_config() | {"clip_norm": 2}
