import struct
import sys

import numpy as np
import pytest

from nnframe import MLP, Arrays, Dense, NNFrameError, Train


def train(epochs):
    x = np.random.default_rng(0).normal(size=(40, 2))
    return Train(Arrays(x, x[:, 0] > 0), MLP([Dense()]), epochs, tensorboard=True)


def scalars(folder, tag):
    """A record is its length, a checksum of that, an Event, and a checksum."""
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    for file in folder.iterdir():
        data = file.read_bytes()
        while data:
            (size,) = struct.unpack_from("<Q", data)
            event, data = events.Event.FromString(data[12 : 12 + size]), data[16 + size :]
            yield from ((event.step, v.simple_value) for v in event.summary.value if v.tag == tag)


def test_events_hold_each_epoch_once_even_after_a_resume(tmp_path):
    pytest.importorskip("tensorboardX")
    train(2).run(tmp_path)
    history = train(3).resume(tmp_path).history
    for tag, column in ("cost/train", "train_cost"), ("accuracy/validation", "validation_accuracy"):
        expected = [(row["epoch"], pytest.approx(row[column])) for row in history]
        assert list(scalars(tmp_path / "tensorboard", tag)) == expected


def test_what_is_missing_is_said_before_any_work(tmp_path, monkeypatch):
    with pytest.raises(NNFrameError, match="needs a run directory"):
        train(1).run()
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(NNFrameError, match="pip install tensorboardX"):
        train(1).run(tmp_path)
    assert not any(tmp_path.iterdir())


def test_failed_write_is_one_warning_and_training_goes_on(tmp_path):
    pytest.importorskip("tensorboardX")
    (tmp_path / "tensorboard").touch()
    with pytest.warns(UserWarning, match="goes on without TensorBoard") as caught:
        assert len(train(3).run(tmp_path).history) == 3
    assert sum("TensorBoard" in str(warning.message) for warning in caught) == 1
