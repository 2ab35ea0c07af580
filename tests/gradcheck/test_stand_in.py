import numpy as np
import pytest

import nnframe as nn
from nnframe.gradcheck import check_model, stand_in
from tests.gradcheck.cases import bugs

IDS = np.random.default_rng(0).integers(9, size=(4, 10))


def check(*head, y):
    stack = nn.Transformer(3, 2, 6, positions="learned")
    model = nn.MLP([nn.Embedding(9, 4), stack, *head], nn.CrossEntropy())
    model.initialize(None, 10)
    return check_model(model, IDS, y)


@pytest.mark.parametrize("weights, blocks", [(100, {"0"}), (10_000, {"0", "1", "2"})])
@pytest.mark.parametrize("pooled", [False, True])
def test_of_a_large_transformer_only_the_first_block_is_checked(
    weights, blocks, pooled, monkeypatch
):
    monkeypatch.setattr(stand_in, "WEIGHTS", weights)
    report = check(*[nn.GlobalAveragePool()] * pooled, nn.Dense(9), y=IDS[:, 0] if pooled else IDS)
    assert report.passed
    assert {row.where.split(".")[3] for row in report.rows if "blocks" in row.where} == blocks
    assert ("they repeat the first" in report.table()) == (len(blocks) == 1)


def test_a_faulty_layer_after_a_large_transformer_is_still_found(monkeypatch):
    monkeypatch.setattr(stand_in, "WEIGHTS", 100)
    report = check(nn.GlobalAveragePool(), bugs.SignFlipped(), nn.Dense(9), y=IDS[:, 0])
    assert {finding.where for finding in report.findings} == {"layers.3"}


def test_the_stand_in_gets_real_steps_and_their_labels(monkeypatch):
    monkeypatch.setattr(stand_in, "WEIGHTS", 100)
    model = nn.MLP([nn.Embedding(9, 4, padding_id=0), nn.Transformer(3, 2), nn.Dense(9)])
    model.initialize(None, 10)
    ids = np.pad(IDS[:, :4] % 8 + 1, [(0, 0), (6, 0)])
    _, x, y = stand_in.stand_in(model, ids, ids - 1)
    assert x.shape == (4, 4) and x.all() and (y == x - 1).all()
