"""Intervals, on data whose noise is known."""

import io
import math
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from nnframe.intervals import Intervals, _ridge

pd = pytest.importorskip("pandas")


def houses(rows, seed=0):
    """The noise has a standard deviation of `sd`, which does not move the mean."""
    rng = np.random.default_rng(seed)
    a, sd = rng.uniform(-1, 1, rows), rng.uniform(0.2, 3, rows)
    return pd.DataFrame({"a": a, "sd": sd, "y": 100 + 5 * a + sd * rng.normal(size=rows)})


def train(dataset, **settings):
    model = nn.MLP([nn.Dense()], learning_rule=nn.Adam(nn.CosineDecay(0.1)))
    return nn.Train(dataset, model, 4, gradient_check=False, **settings).run()


def covered(bounds, y):
    return (bounds[..., 0] <= np.asarray(y)) & (np.asarray(y) <= bounds[..., 1])


@pytest.fixture(scope="module")
def predictor():
    return train(nn.Table(houses(4000), "y", test_pct=0), ensemble=5).predictor


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_their_share_where_the_noise_is_low_and_where_it_is_high(predictor, level):
    new = houses(20_000, seed=1)
    inside = covered(predictor.predict_interval(new, level), new.y)
    assert inside.mean() == pytest.approx(level, abs=0.02)
    constant = (misses := abs(predictor.predict(new) - new.y)) <= misses.quantile(level)
    for part in new.sd < 1, new.sd > 2:
        assert abs(inside[part].mean() - level) < 0.6 * abs(constant[part].mean() - level)


def test_intervals_follow_the_noise_and_are_narrower_than_constant_ones(predictor):
    new = houses(20_000, seed=1)
    widths = np.diff(predictor.predict_interval(new, 0.9))[:, 0]
    assert np.median(widths / (2 * 1.645 * new.sd)) == pytest.approx(1, abs=0.1)
    assert widths.mean() < 0.95 * 2 * np.quantile(abs(predictor.predict(new) - new.y), 0.9)


@pytest.mark.filterwarnings("ignore:.*far out of range")
def test_a_wild_cell_gives_no_wild_width(predictor):
    widths = np.diff(predictor.predict_interval({"a": [0, 0], "sd": [3, 1e30]}))
    assert widths[1] == pytest.approx(widths[0], rel=0.3)


def test_few_errors_give_the_textbook_quantile_and_refuse_a_level_past_it():
    errors, no_inputs = np.arange(19.0, 0, -1), np.arange(0)
    fitted = Intervals.fit(np.empty((19, 0)), no_inputs, errors, -errors, np.ones(19))
    for level in 0.5, 0.81, 0.9, 0.95:
        assert fitted.half_widths(None, np.zeros(1), level) == [math.ceil(20 * level)]
    with pytest.raises(nn.NNFrameError, match=r"19 held-out errors allow a level of at most 0\.95"):
        fitted.score_at(0.96)


def test_each_held_out_guess_is_that_of_a_ridge_fitted_without_its_row(monkeypatch):
    linear = pytest.importorskip("sklearn.linear_model")
    monkeypatch.setattr("nnframe.intervals.RIDGES", np.array([3.0]))
    rng = np.random.default_rng(0)
    x, y = rng.random((12, 3)), rng.random(12)
    slopes, guesses = _ridge(x, y)
    whole, without = linear.Ridge(3).fit(x, y), linear.Ridge(3).fit(x[1:], y[1:])
    assert slopes == pytest.approx(whole.coef_)
    assert guesses[0] + whole.intercept_ == pytest.approx(without.predict(x[:1])[0])


def test_rows_count_by_their_weight():
    table = houses(4000).assign(w=lambda rows: np.where(rows.sd < 1, 100, rows.sd > 2))
    predictor = train(nn.Table(table, "y", drop="sd", weight="w"), ensemble=2).predictor
    inside = covered(predictor.predict_interval(table, 0.8), table.y)
    assert np.average(inside, weights=table.w) == pytest.approx(0.8, abs=0.05)


def test_a_file_and_the_command_give_the_same_bounds(predictor, cli):
    predictor.save("m.safetensors")
    houses(20, seed=1).to_csv("new.csv", index=False)
    bounds = predictor.predict_interval("new.csv", 0.8)
    assert bounds.shape == (20, 2)
    assert (nn.load("m.safetensors").predict_interval("new.csv", 0.8) == bounds).all()
    out = cli("predict", "m.safetensors", "new.csv", "--interval", "0.8").out
    printed = pd.read_csv(io.StringIO(out))
    assert list(printed) == ["prediction", "lower", "upper"]
    assert printed[["lower", "upper"]].to_numpy() == pytest.approx(bounds)
    done = cli("predict", "m.safetensors", "new.csv", "--interval", "90", "--out", "p.csv")
    assert done.status == 2 and "such as 0.9" in done.err and not Path("p.csv").exists()


def test_several_targets_keep_their_units_through_a_refit():
    table = houses(3000).assign(z=lambda rows: 1000 * rows.y)
    dataset = nn.Table(table, ["y", "z"], test_pct=0, validation_pct=40)
    new = houses(5000, seed=1).assign(z=lambda rows: 1000 * rows.y)
    bounds = train(dataset, refit=True).predictor.predict_interval(new)
    assert covered(bounds, new[["y", "z"]]).mean(axis=0) == pytest.approx([0.9, 0.9], abs=0.03)


def test_arrays_and_the_regressor_give_intervals():
    from nnframe.sklearn import NNRegressor

    (x, y), (new, truth) = (
        (rows[["a", "sd"]].to_numpy(), rows.y.to_numpy() - 100)
        for rows in (houses(4000), houses(5000, seed=1))
    )
    regressor = NNRegressor([nn.Dense()], epochs=4, learning_rule=nn.Adam(0.05)).fit(x, y)
    for model in regressor, train(nn.Arrays(x, y)).predictor:
        assert covered(model.predict_interval(new, 0.9), truth).mean() == pytest.approx(
            0.9, abs=0.03
        )


def test_a_model_without_held_out_errors_says_so():
    table, rng = houses(100), np.random.default_rng(0)
    for dataset, message in [
        (nn.Table(table, "y", validation_pct=0), "lacks the held-out errors"),
        (nn.Arrays(rng.random((30, 4, 2)), rng.random((30, 4, 1))), "rather than steps"),
        (nn.Arrays(rng.random((30, 2)), rng.random((30, 33))), "at most 32 values"),
        (nn.Table(table.assign(y=table.y > 100), "y"), "are for values"),
    ]:
        with pytest.raises(nn.NNFrameError, match=message):
            train(dataset).predictor.predict_interval(table)
