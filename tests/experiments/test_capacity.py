import logging
import tracemalloc

import numpy as np
import pytest

import nnframe as nn
from nnframe.backends import memory
from nnframe.experiments.training import capacity

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(1200, 4)), np.arange(1200) % 2


def train(**settings):
    model = nn.MLP([nn.Dense(1000), nn.Dense(1000), nn.Dense()])
    return nn.Train(nn.Arrays(X, Y), model, 1, **settings)


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_ensemble_beyond_memory_is_refused_before_its_members_are_built(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "capacity", lambda: 10**9)

    def refused():
        with pytest.raises(nn.NNFrameError, match=r"1,000 members, needs 2\d.*GB"):
            train(ensemble=1000).run(tmp_path / "run")  # 4 MB, five times over, in each.

    assert peak_of(refused) < 50e6
    assert not (tmp_path / "run").exists()


def test_the_run_states_its_estimate(caplog):
    with caplog.at_level(logging.INFO, "nnframe"):
        train().run()
    assert "needs about" in caplog.text


def test_labels_beyond_a_model_files_header_are_refused_before_training(monkeypatch, tmp_path):
    monkeypatch.setattr(capacity, "MAX_LABEL_BYTES", 1000)
    labels = np.array(["a" * 600, "b" * 600])[Y]
    with pytest.raises(nn.NNFrameError, match="has labels that take 1,"):
        nn.Train(nn.Arrays(X, labels)).run(tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_many_classes_are_scored_in_a_few_times_the_outputs():
    dataset = nn.Arrays(RNG.normal(size=(6000, 4)), np.arange(6000) % 2000, validation_pct=66)
    run = nn.Train(dataset, nn.MLP([nn.Dense()]), 1, calibrate=True, gradient_check=False)
    outputs = 4000 * 2000 * 4
    assert peak_of(lambda: run.run().baselines) < 5 * outputs
