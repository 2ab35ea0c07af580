import os
import shutil
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from nnframe.pretrained.frozen import FrozenModel
from tests.datasets.images.folders import Image, write_photos
from tests.pretrained.resnets import write_resnet

pytestmark = pytest.mark.filterwarnings("error")


def loaded(path="photos", **settings):
    dataset = nn.Images(path, **{"size": 8} | settings)
    dataset.load()
    return dataset.data


def folders(data, *splits):
    return Counter(data.files[row].parts[1] for split in splits for row in data.rows[split])


def test_a_row_is_its_file_and_its_class_is_the_folder():
    write_photos("photos", 10)
    write_photos("photos/red/more", 2, ["from May"], seed=1)
    for name in ".DS_Store", "red/Thumbs.db", "red/._00.png", "__MACOSX/red/._00.png":
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", name).write_bytes(b"\0\1")
    os.symlink("..", "photos/red/up")
    data = loaded()
    assert data.target.labels == ["blue", "red"] and data.y.tolist() == [0] * 10 + [1] * 12
    pixels = np.stack([Image.open(file) for file in data.files])
    np.testing.assert_allclose(data.inputs(np.arange(22)), pixels / 255, rtol=1e-6)


def test_labels_stay_with_their_photos_when_some_are_left_out():
    write_photos("photos", 10, ["blue", "green", "red"])
    Path("photos/blue/03.png").write_bytes(b"")
    with pytest.warns(match=r"Left out photos.blue.03\.png"):
        data = loaded()
    assert len(data.y) == 29 and (data.x[:].mean((1, 2)).argmax(1) == 2 - data.y).all()


@pytest.mark.parametrize(
    "names, tested",
    [
        (["train", "val"], "val"),
        (["Train", "Valid", "Test"], "Test"),
        (["training_set", "test_set"], "test_set"),
        (["TrainImages", "testset"], "testset"),
        (["TRAIN", "train_val", "dev"], "dev"),
    ],
)
def test_folders_of_splits_are_no_classes(names, tested):
    for seed, name in enumerate(names):
        write_photos(f"photos/{name}", 5, seed=seed)
    data = loaded()
    assert data.target.labels == ["blue", "red"] and folders(data, "test") == {tested: 10}
    assert folders(data, "train", "validation") == {n: 10 for n in names if n != tested}


def test_test_photos_without_classes_are_left_out():
    write_photos("photos/train", 10)
    write_photos("photos", 3, ["test"], seed=1)
    with pytest.warns(match=r"Left out photos.test"):
        assert folders(loaded(), "train", "validation", "test") == {"train": 20}


def test_a_class_may_be_called_train():
    write_photos("photos", 10, ["bus", "test tube", "train"])
    assert loaded().target.labels == ["bus", "test tube", "train"]


def test_a_class_that_looks_like_a_split_is_named():
    for seed, name in enumerate(["train", "later"]):
        write_photos(f"photos/{name}", 5, seed=seed)
    with pytest.warns(match="photos.train is taken as one class"):
        assert loaded().target.labels == ["later", "train"]


def test_test_path_may_lack_a_class_but_not_add_one():
    write_photos("photos", 10)
    data = loaded(test_path=write_photos("later", 3, ["red"], seed=1))
    assert data.y[data.rows["test"]].tolist() == [1, 1, 1]
    write_photos("later", 1, ["Blue"], seed=2)
    with pytest.raises(nn.NNFrameError, match="'Blue', which has no training.*mean 'blue'"):
        loaded(test_path="later")


@pytest.mark.parametrize(
    "path, settings, problem",
    [
        ("nowhere", {}, "nowhere: No such file"),
        ("all/photos/red", {}, "has no sub-folders"),
        ("all", {}, "only 'photos' has a photo"),
        ("all/photos", {"test_path": "all/photos"}, "lies within path"),
        ("all/photos", {"test_path": "later", "test_pct": 30}, "test_pct: plays no part"),
    ],
)
def test_a_folder_of_another_shape_is_refused(path, settings, problem):
    write_photos("all/photos")
    with pytest.raises(nn.NNFrameError, match=problem):
        loaded(path, **settings)


def test_copies_of_a_photo_are_named():
    write_photos("photos", 10)
    shutil.copy("photos/red/01.png", "photos/red/again.png")
    with pytest.warns(match=r"1 duplicate.*red.again\.png"):
        loaded()


def test_the_hash_follows_the_pixels_and_not_the_place():
    write_photos("photos", 10)
    first = loaded().fingerprint()
    assert loaded(shutil.copytree("photos", "moved")).fingerprint() == first
    write_photos("photos", 1, ["red"], seed=1)
    assert loaded().fingerprint()["data"] != first["data"]


def test_pixels_are_not_held_in_memory():
    write_photos("photos", 30)
    loaded()  # It imports what it needs.
    tracemalloc.start()
    loaded(size=224)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * 224 * 224 * 3 / 3


def test_a_folder_that_cannot_take_the_pixels_gets_a_message(monkeypatch):
    write_photos("photos")
    monkeypatch.setenv("TMPDIR", "nowhere")
    with pytest.raises(nn.NNFrameError, match="cannot be kept in nowhere.*set TMPDIR"):
        loaded()


def test_features_are_those_of_the_layer_and_are_computed_once(monkeypatch):
    write_photos("photos", 10, seed=7)
    write_resnet(Path("resnet"))
    encoded, runner = [], FrozenModel.runner
    counted = lambda self: lambda x: encoded.append(len(x)) or runner(self)(x)  # noqa: E731
    monkeypatch.setattr(FrozenModel, "runner", counted)
    dataset = nn.Images("photos", image_model="resnet", size=8)
    for seed in 0, 1:  # A sweep's trials do this.
        nn.Train(dataset, epochs=2, ensemble=2, seed=seed).run()
    assert sum(encoded) == 20

    model = nn.MLP([nn.Pretrained("resnet")])
    model.initialize(None, (8, 8, 3))
    pixels = np.stack([Image.open(file) for file in dataset.data.files])
    np.testing.assert_allclose(dataset.data.x, model.predict(pixels), rtol=1e-5, atol=1e-6)
