import multiprocessing
import pickle
import pkgutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nn
from nnframe.config.document import assign, flatten
from nnframe.storage import tensor_file

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 4))
WORDS = np.array(["no", "yes"])[(X[:, 0] > 0).astype(int)]


@dataclass
class Shift(nn.Layer):
    """Has a constant drawn at build time, which only the seed can bring back."""

    def build(self, shape):
        self.by = self.rng.normal(size=shape)
        return shape

    def fprop(self, x, train):
        return x + self.by

    def bprop(self, dy):
        return dy


def trained(layers, y=WORDS, **options):
    model = nn.MLP([*layers, nn.Dense()])
    return nn.Train(nn.Arrays(X, y), model, 1, gradient_check=False, **options).run().predictor


layers = st.one_of(
    st.builds(nn.Dense, st.integers(2, 5), st.sampled_from([None, "relu", "mish"])),
    st.builds(nn.Dropout), st.builds(nn.BatchNorm), st.builds(nn.LayerNorm), st.builds(Shift),
    st.builds(lambda: nn.Residual([nn.Activation("tanh"), nn.BatchNorm()])),
)  # fmt: skip


@settings(max_examples=30)
@given(
    st.lists(layers, max_size=4),
    st.sampled_from(["float16", "float32", "float64"]),
    st.integers(1, 2),
    st.booleans(),
)
def test_any_model_survives_save_and_load(tmp_path, layers, dtype, ensemble, classes):
    predictor = trained(
        layers, WORDS if classes else X[:, :2], backend={"dtype": dtype}, ensemble=ensemble, seed=5
    )
    predictor.save(tmp_path / "model")
    answer = "predict_proba" if classes else "predict"
    for twin in nn.load(tmp_path / "model", classes=[Shift]), pickle.loads(pickle.dumps(predictor)):
        assert np.array_equal(getattr(twin, answer)(X), getattr(predictor, answer)(X))


def test_labels_come_back_as_given(tmp_path):
    predictor = trained([])
    np.save(tmp_path / "x.npy", X)
    expected = np.array(["no", "yes"])[predictor.models[0].predict(X).argmax(axis=1)]
    assert np.array_equal(predictor.predict(tmp_path / "x.npy"), expected)
    assert predictor.labels == ["no", "yes"]


def test_threads_may_share_a_predictor():
    predictor, batches = trained([nn.Dense(256, "relu")]), RNG.normal(size=(40, 500, 4))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(predictor.predict_proba, batches))
    assert np.array_equal(together, list(map(predictor.predict_proba, batches)))


@pytest.fixture(scope="module")
def tampered(tmp_path_factory):
    """Loads a model file with one entry changed, and a checksum that is right for the change."""
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    trained([nn.Dense(3)]).save(path)

    def load(key, value):
        tensors, content = tensor_file.load(path, "model")
        assign(content, key, value)
        tensor_file.save(path.with_name("changed"), "model", tensors, content)
        return nn.load(path.with_name("changed"))

    load.keys = list(flatten(tensor_file.load(path, "model")[1]))
    return load


@pytest.mark.parametrize(
    "key", ["type", "encoder.type", "model.layers.0.type", "model.layers.0", "model.cost"]
)
def test_model_file_runs_no_code(tampered, tmp_path, key):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    with pytest.raises(nn.NNFrameError, match="Trap"):
        tampered(key, f"{tmp_path / 'trap.py'}:Trap")
    assert not (tmp_path / "sprung").exists()


def test_own_classes_are_listed(tmp_path):
    trained([Shift()]).save(tmp_path / "model")
    with pytest.raises(nn.NNFrameError, match=r"classes=\[Shift\]\), or --class .*:Shift"):
        nn.load(tmp_path / "model")


@pytest.mark.parametrize("key", ["model.layers.0.nout", "input_shape.0"])
def test_declared_sizes_are_checked_before_allocation(tampered, key):
    with pytest.raises(nn.NNFrameError, match="declares more weights than the file holds"):
        tampered(key, 10**8)


@settings(max_examples=200)
@given(
    st.data(),
    st.sampled_from([None, -1, 0, 2, 10**12, 1e300, "", "Dense", [], [1], {}, {"type": 1}, True]),
)
def test_no_model_file_gives_a_traceback(tampered, data, value):
    with suppress(nn.NNFrameError):
        assert len(tampered(data.draw(st.sampled_from(tampered.keys)), value).predict(X)) == len(X)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "step", ["nnframe.model.MLP.infer", "nnframe.datasets.table.files.source.detect_decimal"]
)
def test_child_forked_during_a_prediction_can_predict(step, root, monkeypatch):
    rows = root / "datasets/penguins.csv"
    train = nn.Train(nn.Table(rows, "species"), nn.MLP([nn.Dense()]), 1, gradient_check=False)
    predictor = train.run().predictor
    expected, original = predictor.predict_proba(rows), pkgutil.resolve_name(step)
    inside, forked = threading.Event(), threading.Event()

    def wait_for_the_fork(*arguments):
        if not inside.is_set():
            inside.set()
            forked.wait(60)
        return original(*arguments)

    monkeypatch.setattr(step, wait_for_the_fork)
    (thread := threading.Thread(target=predictor.predict, args=[rows])).start()
    assert inside.wait(60)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(predictor.predict_proba(rows), expected)
    )
    child.start()
    forked.set()
    thread.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
