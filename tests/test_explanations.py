"""Explanations, against Shapley's formula on the table's own cells."""

import io
import itertools
import math

import numpy as np
import pytest

import nnframe as nn
from nnframe.explanations import shapley_values

pd = pytest.importorskip("pandas")


def orders(rows=400):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 3)).round(3), columns=["a", "b", "noise"])
    table["shop"] = rng.choice(["north", "south", "west"], rows)
    table["y"] = 50 + 3 * table.a + table.a * table.b + 4 * (table.shop == "west")
    table.loc[::9, "b"] = np.nan
    return table


def train(table, target="y", **settings):
    model = nn.MLP([nn.Dense(16, "tanh"), nn.Dense()], learning_rule=nn.Adam(0.05))
    dataset = nn.Table(table, target, test_pct=0, **settings)
    return nn.Train(dataset, model, 20, gradient_check=False).run().predictor


def exact(predict, row, background):
    """Shapley's sum over all sets of columns."""
    names, count = list(background), background.shape[1]
    sets = [frozenset(s) for n in range(count + 1) for s in itertools.combinations(names, n)]
    mixed = pd.concat([background.assign(**{name: row[name] for name in s}) for s in sets])
    worth = dict(zip(sets, predict(mixed).reshape(len(sets), -1).mean(axis=1), strict=True))
    return [
        sum((worth[s | {c}] - worth[s]) / math.comb(count - 1, len(s)) for s in sets if c not in s)
        / count
        for c in names
    ]


def stacked(effects):
    return np.column_stack(list(effects.values()))


def test_few_columns_get_the_exact_shapley_values():
    table = orders(30)  # All of its rows are the background.
    predictor, x = train(table, validation_pct=0), table.drop(columns="y")
    baseline, effects = predictor.explain(x[:3])
    assert list(effects) == list(x)
    assert baseline == pytest.approx([predictor.predict(x).mean()] * 3)
    expected = [exact(predictor.predict, x.loc[i], x) for i in range(3)]
    assert stacked(effects) == pytest.approx(np.array(expected), abs=1e-5)


def test_the_background_stands_for_all_training_rows():
    table = orders()
    predictor, x = train(table), table.drop(columns="y")
    expected = np.array([exact(predictor.predict, x.loc[i], x) for i in range(5)])
    assert abs(stacked(predictor.explain(x[:5])[1]) - expected).max() < 0.05 * table.y.std()


def test_the_background_counts_rows_by_their_weight():
    table = orders().assign(w=lambda rows: np.where(rows.a > 0, 9, 1))
    predictor = train(table, weight="w")
    expected = np.average(predictor.predict(table), weights=table.w)
    assert predictor.explain(table[:1])[0] == pytest.approx([expected], abs=0.1 * table.y.std())


def test_many_columns_share_out_an_interaction_exactly_and_an_unused_one_gets_nothing():
    rng = np.random.default_rng(0)
    x, background = rng.integers(3, size=(2, 20, 10)).astype(float)

    def answer(x):
        return (x[:, 0] * x[:, 1] + 2 * x[:, 2] - x[:, 3])[:, None]

    wanted, widths = np.zeros((20, 1), int), [1, 1, 2, 1, 1, 1, 1, 1, 1]
    _, first, _, third, *unused = shapley_values(answer, x, wanted, background, widths)[..., 0]
    halves = (x[:, None, 0] - background[:, 0]) * (x[:, None, 1] + background[:, 1]) / 2
    assert first == pytest.approx(halves.mean(axis=1))
    assert third == pytest.approx((x - background.mean(axis=0))[:, 2:4] @ [2, -1])
    assert not np.any(unused)


@pytest.mark.parametrize(("classes", "positive"), [(2, None), (2, "c0"), (3, None), (3, "c1")])
def test_effects_add_up_to_the_probability_of_the_positive_or_predicted_class(classes, positive):
    table = orders()
    table["y"] = pd.qcut(table.y, classes, [f"c{i}" for i in range(classes)]).astype(str)
    predictor = train(table, positive=positive)
    baseline, effects = predictor.explain(table[:20])
    chances = predictor.predict_proba(table[:20])
    expected = (
        chances[:, int((positive or "c1")[1])] if positive or classes == 2 else chances.max(1)
    )
    assert baseline + sum(effects.values()) == pytest.approx(expected, abs=1e-6)


def test_a_row_gets_the_same_effects_alone_from_a_file_and_from_the_command(cli):
    table = orders()
    table[["c", "d", "e", "f"]] = np.random.default_rng(1).random((400, 4))
    table = table.assign(z=-table.y, order_id=[f"o{i}" for i in range(400)])
    predictor = train(table, ["y", "z"])
    predictor.save("m.safetensors")
    table[:5].to_csv("new.csv", index=False)
    baseline, effects = predictor.explain("new.csv")
    assert baseline + sum(effects.values()) == pytest.approx(predictor.predict("new.csv"))
    alone = nn.load("m.safetensors").explain(table[3:4])[1]
    assert stacked(alone)[0] == pytest.approx(stacked(effects)[3], abs=1e-5)
    assert predictor.explain(table[:0])[0].shape == (0, 2)
    out = cli("predict", "m.safetensors", "new.csv", "--explain", "--interval", "0.5").out
    printed = pd.read_csv(io.StringIO(out))
    assert printed.effect_shop_z.to_numpy() == pytest.approx(effects["shop"][:, 1])
    total = printed.filter(regex="^(baseline|effect_.*)_y$").sum(axis=1)
    assert total.to_numpy() == pytest.approx(printed.prediction_y.to_numpy())
    assert (printed.lower_z < printed.prediction_z).all() and "effect_order_id_y" not in printed


def test_the_estimators_explain_frames_and_arrays():
    from nnframe.sklearn import NNClassifier, NNRegressor

    x, y = orders().drop(columns="y"), orders().y
    classifier = NNClassifier([nn.Dense()], epochs=2).fit(x, y > 51)
    baseline, effects = classifier.explain(x[:5])
    assert list(effects) == list(x)
    assert baseline + sum(effects.values()) == pytest.approx(classifier.predict_proba(x[:5])[:, 1])
    x = x[["a", "b"]].to_numpy()
    assert list(NNRegressor([nn.Dense()], epochs=2).fit(x, y).explain(x[:5])[1]) == ["0", "1"]


def test_a_model_that_cannot_be_explained_says_why(tmp_path):
    predictor = train(orders(30))
    predictor.background = None
    predictor.save(tmp_path / "m.safetensors")
    with pytest.raises(nn.NNFrameError, match="lacks the background rows"):
        nn.load(tmp_path / "m.safetensors").explain(orders(30))
    predictor = nn.Train(nn.UniformRandom(128, 0, 3, 2), nn.MLP([nn.Dense()]), 1).run().predictor
    with pytest.raises(nn.NNFrameError, match="Train on a Table"):
        predictor.explain(np.zeros((1, 3)))
