import csv
import struct
from pathlib import Path

import numpy as np
import pytest

import nnframe
from nnframe import IDX, Experiment, Graph, Table, Text, Train
from nnframe.component import self_contained
from nnframe.component.convert import components
from nnframe.config.document import Document

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


def write_idx(path, array):
    path.write_bytes(
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + bytes(array)
    )
    return path


def rows_for(dataset, folder):
    """Rows to predict for. Made-up images take the place of those that need a download."""
    if isinstance(dataset, Table):
        return dataset.path
    if isinstance(dataset, IDX):
        images = np.random.default_rng(0).integers(256, size=(40, 28, 28), dtype=np.uint8)
        labels = np.arange(40, dtype=np.uint8) % 10
        dataset.images = dataset.test_images = write_idx(folder / "images", images)
        dataset.labels = dataset.test_labels = write_idx(folder / "labels", labels)
        return images
    if isinstance(dataset, Text):
        dataset.path, dataset.epoch_rows = folder / "book.txt", 12
        dataset.path.write_text("It needs a text of the user's. " * 40)
    dataset.load()
    return dataset.inputs["train"][0]


def feed_of(path, types):
    rows = list(csv.DictReader(path.read_text().splitlines()))
    columns = {name: np.array([row[name] for row in rows]) for name in types}
    for name in (name for name in types if types[name] == "tensor(double)"):
        columns[name] = np.where(np.isin(columns[name], ["", "NA"]), "nan", columns[name]).astype(
            float
        )
    return columns


@pytest.mark.parametrize("path", sorted(EXPERIMENTS.glob("*.yaml")), ids=lambda path: path.name)
def test_every_example_is_exported_faithfully_or_has_a_layer_of_its_own(
    path, cli, opened, tmp_path
):
    experiment = Document.read(path).build(Experiment, "Train")
    experiment = getattr(experiment, "experiment", experiment)  # What a sweep varies.
    if not isinstance(experiment, Train):
        pytest.skip("It trains no one model.")
    if isinstance(experiment.model, Graph) or not self_contained(experiment.dataset):
        pytest.skip("Graphs and raw outputs have tests of their own.")
    rows = rows_for(experiment.dataset, tmp_path)
    experiment.epochs, experiment.gradient_check = 2, False
    predictor = experiment.run().predictor
    predictor.save("model.safetensors")
    own = [type(part) for part in components(experiment.model) if not self_contained(part)]
    outcome = cli("export", "model.safetensors", "model.onnx")
    if own:
        assert outcome.status == 2 and own[-1].__name__ in outcome.err
        return
    assert outcome == (0, "", "Wrote model.onnx\n")
    file = opened("model.onnx")
    file.assert_matches(predictor, rows, isinstance(rows, Path) and feed_of(rows, file.types))


@pytest.mark.parametrize(
    "file, message",
    [
        ("model.safetensors", "overwrite an input"),
        ("model.txt", "ending in .onnx"),
        ("nowhere/model.onnx", "cannot be written"),
    ],
)
def test_a_bad_destination_is_named_and_the_model_is_kept(file, message, cli, opened):
    dataset = nnframe.Arrays(np.eye(4), np.arange(4))
    Train(dataset, epochs=1, gradient_check=False).run().predictor.save("model.safetensors")
    outcome = cli("export", "model.safetensors", file)
    assert outcome.status == 2 and message in outcome.err
    assert nnframe.load("model.safetensors").labels == [0, 1, 2, 3]
