import numpy as np
import pytest

import nnframe as nn


def rates(schedule, epochs):
    """What `Train` records, with four steps in an epoch."""
    data = nn.Arrays(np.ones((8, 1)), np.ones(8), validation_pct=0)
    model = nn.MLP([nn.Dense()], learning_rule=nn.SGD(schedule))
    result = nn.Train(data, model, epochs, batch_size=2, gradient_check=False).run()
    return [row["learning_rate"] for row in result.history]


def test_step_decay_counts_epochs():
    assert rates(nn.StepDecay(0.1, 0.5, every=2), 5) == pytest.approx([0.1, 0.1, 0.05, 0.05, 0.025])


def test_exponential_decay_counts_epochs():
    assert rates(nn.ExponentialDecay(0.1, 0.5), 3) == pytest.approx([0.1, 0.05, 0.025])


def test_schedule_learns_the_length_of_the_run():
    last_steps = np.array([3, 7, 11])
    assert rates(nn.CosineDecay(0.1), 3) == pytest.approx(
        0.05 * (1 + np.cos(np.pi * last_steps / 12))
    )


def test_cosine_decay_warms_up():
    schedule = nn.CosineDecay(1.0, warmup=0.2, final=0.2, steps=100)
    assert [schedule(s) for s in (0, 10, 20, 60, 100, 200)] == pytest.approx(
        [0, 0.5, 1, 0.6, 0.2, 0.2]
    )


def test_one_cycle_has_pytorchs_turning_points():
    schedule = nn.OneCycle(1.0, steps=100)
    assert [schedule(s) for s in (0, 15, 30, 100)] == pytest.approx([1 / 25, 0.52, 1, 1 / 25e4])


def test_cosine_cycles():
    t = np.arange(100) / 100
    expected = 0.5 - 0.5 * np.cos(2 * np.pi * np.log2(1 + 15 * t))
    assert list(map(nn.CosineCycles(1.0, steps=100), range(100))) == pytest.approx(expected)


def test_plateau_matches_pytorch():
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(
        optimizer, factor=0.5, patience=2, threshold=0, min_lr=0.1
    )
    ours = nn.ReduceOnPlateau(1.0, 0.5, patience=2, minimum=0.1)
    for cost in np.random.default_rng(0).random(30):
        theirs.step(cost)
        ours.observe(cost)
        assert ours(0) == optimizer.param_groups[0]["lr"]


def test_train_reports_to_a_plateau_schedule():
    too_small_to_learn = nn.ReduceOnPlateau(1e-30, 0.5, patience=0)
    assert np.array(rates(too_small_to_learn, 4)) * 1e30 == pytest.approx([1, 1, 0.5, 0.25])


def test_length_must_be_given_outside_train():
    with pytest.raises(ValueError, match="CosineDecay needs steps="):
        nn.CosineDecay(0.1)(0)
