"""`Images` with the other features of a run."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from tests.combinations.test_combinations import PARTS, command, contents, pd, sk
from tests.datasets.images.folders import Image, write_photos
from tests.pretrained.resnets import write_resnet

__all__ = ["command"]

FACTORS = "model", "split", "ensemble", "fold", "weights", "dtype", "refit", "ranks"
CASES = [
    ("probe", "group", 2, None, "balanced", "float16", True, 1),
    ("probe", "time", 1, 1, None, "float32", False, 2),
    ("scratch", "group", 2, 1, "balanced", "float16", False, 1),
    ("fine-tuned", "stratified", 1, None, None, "float32", False, 1),
]
SPLITS = {"stratified": "stratified", "group": {"group": "by.npy"}, "time": {"time": "by.npy"}}
BY = np.arange(24) % 12


@pytest.fixture(autouse=True)
def files(command):
    write_photos("photos", 12)
    write_resnet(Path("resnet"), "resnet18d")
    np.save("by.npy", BY)


def experiment(case):
    dataset = {"type": "Images", "path": "photos", "size": 8, "split": SPLITS[case["split"]]}
    dataset |= {"image_model": case["model"] != "scratch" and "resnet"}
    dataset |= {"class_weights": case["weights"], "fold": case["fold"] and [case["fold"], 3]}
    return {
        "dataset": dataset,
        "transforms": [] if case["model"] == "probe" else ["RandomFlip"],
        "epochs": 2,
        "ensemble": case["ensemble"],
        "refit": case["refit"],
        "backend": {"dtype": case["dtype"], "threads": 1},
        "callbacks": [f"{PARTS}:Witness"],
        "gradient_check": False,
    }


@pytest.mark.parametrize("values", CASES, ids=lambda values: "-".join(map(str, values)))
def test_a_run_on_photos_keeps_its_promises(values, command):
    case = dict(zip(FACTORS, values, strict=True))
    ranks = case["ranks"]
    Path("exp.yaml").write_text(json.dumps(experiment(case)))
    status, _, err = command(ranks, "run", "exp.yaml", "--out", "run")
    assert status == 0, err

    test = pd.read_csv("run/held_out.csv").query("split == 'test'")
    for trained, _ in json.loads(Path("members.json").read_text()):
        assert not set(trained) & set(test.row)
        assert case["split"] != "group" or not set(BY[trained]) & set(BY[test.row])
        assert case["split"] != "time" or BY[trained].max() < BY[test.row].min()
    predicted = pd.read_csv(io.StringIO(command(1, "predict", "run", "photos")[1]), index_col=0)
    chances = predicted.loc["photos/" + test.file].iloc[:, -1]
    loss = sk.log_loss(test.file.str.startswith("red"), chances, labels=[False, True])
    scores = json.loads(Path("run/result.json").read_text())["metrics"]["test"]
    assert case["refit"] or scores["log_loss"] == pytest.approx(loss, rel=1e-3, abs=1e-6)

    Path("interrupt").touch()
    assert command(ranks, "run", "exp.yaml", "--out", "broken")[0] == 130
    assert command(ranks, "resume", "broken")[0] == 0
    for name in "model.safetensors", "history.csv", "held_out.csv":
        assert contents("broken")[name] == contents("run")[name], name


def train(image_model="resnet", path="photos", **settings):
    dataset = nn.Images(path, size=8, image_model=image_model)
    return nn.Train(dataset, **{"epochs": 2, "ensemble": 1, "gradient_check": False} | settings)


@pytest.mark.parametrize("image_model", ["resnet", False])
def test_an_export_takes_pixels(image_model):
    onnxruntime = pytest.importorskip("onnxruntime")
    predictor, files = train(image_model).run().predictor, sorted(Path().glob("photos/*/*"))
    nn.export.save_onnx(predictor, "model.onnx")
    feed = {"x": np.stack([Image.open(file) for file in files])}
    (chances,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], feed)
    np.testing.assert_allclose(chances, predictor.predict_proba(files), atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*had different data")
def test_a_sweep_compares_ways_to_read_the_same_photos():
    result = nn.Sweep(train(), {"dataset.image_model": ["resnet", False]}, workers=1).run("sweep")
    assert len(result.ranking) == 2 and "not comparable" not in str(result.ranking)
    assert nn.load("sweep").labels == ["blue", "red"]


def test_init_from_keeps_the_frozen_model_and_the_classes():
    write_photos("more", 12, ["blue", "green", "red"], seed=1)
    train(path="more").run("first")
    shutil.move("resnet", "moved")
    second = nn.Train(nn.Images("photos"), epochs=1, init_from="first").run("second").predictor
    assert second.labels == ["blue", "green", "red"] and second.encoder.size == 8
    with pytest.raises(nn.NNFrameError, match="image_model: differs from the .*resnet"):
        train("moved", init_from="first").run()


def test_check_takes_the_model_that_transforms_would_fine_tune(monkeypatch):
    monkeypatch.setattr(nn.GradientChecker, "check", lambda self, model, *batch: model)
    checked = nn.GradientChecker().transfer(train(transforms=["RandomFlip"])).run()
    assert isinstance(checked.layers[0], nn.Pretrained)


def test_resume_refuses_other_photos(command):
    train().run("run")
    write_photos("photos", 1, ["red"], seed=1)
    status, _, err = command(1, "resume", "run", "epochs=3")
    assert status == 2 and "data" in err
