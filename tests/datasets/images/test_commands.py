"""`fit`, `predict` and the report, for photos."""

import base64
import csv
import io
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from tests.datasets.images.folders import COLOURS, Image, write_photos
from tests.pretrained.checkpoints import write_bert
from tests.pretrained.resnets import write_resnet


def linear(**settings):
    model = nn.MLP([nn.Flatten(), nn.Dense()], learning_rule=nn.SGD(0.1))
    return nn.Train(nn.Images("photos", size=2, **settings), model, 10, batch_size=8)


@pytest.fixture
def predictor():
    write_photos("photos", 10)
    return linear().run("run").predictor


def test_fit_probes_the_default_model_and_its_file_stands_alone(cli, monkeypatch):
    write_photos("photos", 10)
    write_resnet(Path("resnet"), "resnet26t")
    monkeypatch.setattr("nnframe.experiments.default_images.PROBED", "resnet")
    assert cli("fit", "photos/", "dataset.size=8").status == 0
    result = json.loads(Path("runs/photos-1/result.json").read_text())
    assert result["metrics"]["test"]["accuracy"] == 1
    shutil.rmtree("resnet")
    assert re.search(
        "Takes photos, as 8 x 8 pixels, through .*resnet", cli("info", "runs/photos-1").out
    )
    done = cli("predict", "runs/photos-1/model.safetensors", "photos/red/00.png")
    assert done.out.splitlines()[1].startswith("photos/red/00.png,red,")


def test_without_the_hub_fit_offers_a_net_from_scratch(cli, monkeypatch, tmp_path):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    write_photos("photos", 10)
    done = cli("fit", "photos")
    assert done.status == 2 and "Downloading the pretrained model timm/resnet" in done.err
    (remedy,) = re.findall(r"from scratch instead, set (\S+)\.$", done.err)
    assert cli("fit", "photos", remedy, "dataset.size=8", "--out", "run").status == 0
    assert json.loads(Path("run/result.json").read_text())["metrics"]["test"]["accuracy"] == 1


@pytest.mark.parametrize(
    "arguments, problem",
    [
        (["nowhere"], "nowhere does not exist"),
        (["photos/red/00.png"], "is no folder of photos. For a table, give --target"),
        (["photos", "--target", "kind"], "For photos, leave --target out"),
        (["photos", "dataset.image_model=bert"], "takes text, and not images"),
    ],
)
def test_fit_says_what_is_wrong(arguments, problem, cli):
    write_photos("photos")
    write_bert(Path("bert"))
    done = cli("fit", *arguments)
    assert done.status == 2 and problem in done.err


def test_without_pillow_fit_says_what_to_install(cli, monkeypatch):
    write_photos("photos")
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert "needs pillow: pip install" in cli("fit", "photos").err


def test_predict_searches_a_folder_and_scores_the_photos_of_known_classes(predictor, cli):
    write_photos("new/May", 2, ["red"], seed=1)
    shutil.copy("photos/blue/00.png", "new/00.png")
    Path("new/broken.jpg").write_bytes(b"\xff\xd8\xff")
    done = cli("predict", "run", "new")
    rows = [(row["file"], row["prediction"]) for row in csv.DictReader(io.StringIO(done.out))]
    files = "new/00.png", "new/May/red/00.png", "new/May/red/01.png"
    assert rows == list(zip(files, ["blue", "red", "red"], strict=True))
    assert "Left out new/broken.jpg" in done.err and "2 rows" in done.err
    assert cli("predict", "run", "new/broken.jpg").status == 2


def test_a_photo_in_the_folders_of_two_classes_is_not_scored(predictor):
    for folder in "new/blue", "new/red":
        write_photos(folder, 1)
    (chunk,) = predictor.encoder.chunks("new", predictor.target)
    assert chunk.y.tolist() == [0, -1, -1, 1]


def test_a_predictor_takes_files_and_pixels(predictor):
    files = ["photos/red/00.png", Path("photos/blue/00.png")]
    assert list(predictor.predict(files)) == ["red", "blue"]
    pixels = np.full((1, 2, 2, 3), COLOURS["red"], np.uint8)
    assert list(predictor.predict(pixels)) == ["red"]
    with pytest.warns(match="none exceeds 1"):
        predictor.predict(pixels / 255)
    with pytest.raises(nn.NNFrameError, match=r"pixels of shape \(photos, 2, 2, 3\)"):
        predictor.predict(pixels[0])
    with pytest.raises(nn.NNFrameError, match=r"gone\.png: there is no such file"):
        predictor.predict([*files, "gone.png"])


def test_the_report_shows_the_worst_mistake_first():
    write_photos("photos", 10)
    write_photos("later", 3, seed=1)
    for name, colour in ("<b>.png", (255, 0, 0)), ("0 purple.png", (170, 40, 80)):
        Image.new("RGB", (9, 9), colour).save(Path("later/blue", name))
    linear(test_path="later").run("run")
    page = Path("run/report.html").read_text()
    first, _ = re.findall(r'src="data:image/jpeg;base64,(.*?)"', page)
    thumbnail = np.asarray(Image.open(io.BytesIO(base64.b64decode(first))))
    assert thumbnail.mean((0, 1)) == pytest.approx([255, 0, 0], abs=3)
    assert page.count("blue, taken for red") == 2 and "&lt;b&gt;" in page and "<b>." not in page
