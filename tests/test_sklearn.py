import pickle
import warnings

import numpy as np
import pytest

import nnframe
from nnframe import Adam, Dense, NNFrameError

pytest.importorskip("sklearn")
pd = pytest.importorskip("pandas")

from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks

from nnframe.sklearn import NNClassifier, NNRegressor

NOT_FOR_MINI_BATCHES = dict.fromkeys(
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    "A row that is repeated falls into other batches and splits than one that is weighted, so the "
    "two models cannot agree to 1e-7.",
)


def small(kind, **settings):
    layers = [Dense(16, "relu"), Dense()]
    return kind(layers, **{"learning_rule": Adam(0.02), "epochs": 20, "batch_size": 32} | settings)


@pytest.fixture(scope="module")
def penguins(pytestconfig):
    frame = pd.read_csv(pytestconfig.rootpath / "datasets" / "penguins.csv")
    return frame.drop(columns="species"), frame["species"]


@pytest.mark.parametrize("kind", [NNClassifier, NNRegressor])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_passes_the_checks_of_scikit_learn(kind):
    estimator = kind(epochs=10, batch_size=32, ensemble=1, gradient_check=False)
    estimator_checks.check_estimator(estimator, expected_failed_checks=NOT_FOR_MINI_BATCHES)
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, estimator)


def test_default_model_learns_a_frame_with_text_and_gaps_in_silence(
    penguins, tmp_path, monkeypatch, capfd
):
    X, y = penguins
    assert X.isna().any().any()
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(action="error"):
        half = np.arange(len(X)) % 4 < 2  # The rows are in pairs, of a male and a female.
        model = NNClassifier(ensemble=2).fit(X[half], y[half])
        assert model.score(X[~half], y[~half]) > 0.95
        model.predict(X.assign(island="Atlantis"))
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_warnings_of_training_are_not_silenced(penguins, monkeypatch):
    run = nnframe.Train.run

    def warn_and_run(train):
        warnings.warn_explicit(
            "Not honoured.", UserWarning, "", 1, "nnframe.experiments.training.setup"
        )
        return run(train)

    monkeypatch.setattr(nnframe.Train, "run", warn_and_run)
    with pytest.warns(UserWarning, match="Not honoured"):
        small(NNClassifier, epochs=1).fit(*penguins)


def test_works_in_a_parallel_search_and_in_cross_validation(penguins):
    grid = {
        "layers": [[Dense()], [Dense(8, "tanh"), Dense()]],
        "learning_rule": [Adam(0), Adam(0.02)],
    }
    search = GridSearchCV(small(NNClassifier), grid, cv=2, n_jobs=2, error_score="raise")
    search.fit(*penguins)
    assert search.best_params_["learning_rule"].learning_rate == 0.02
    assert cross_val_score(search.best_estimator_, *penguins, cv=3).min() > 0.9


def test_a_search_reaches_a_rules_fields(penguins):
    estimator = small(NNClassifier, learning_rule=Adam(0.5))
    search = GridSearchCV(estimator, {"learning_rule__learning_rate": [0, 0.02]}, cv=2)
    assert search.fit(*penguins).best_estimator_.learning_rule.learning_rate == 0.02
    assert estimator.learning_rule.learning_rate == 0.5


def test_takes_the_sparse_output_of_a_pipeline():
    X, y = [["a"], ["b"], ["c"], ["d"]] * 25, [10.0, 20.0, 40.0, 80.0] * 25
    pipeline = make_pipeline(OneHotEncoder(), small(NNRegressor, epochs=40)).fit(X, y)
    np.testing.assert_allclose(pipeline.predict(X[:4]), y[:4], atol=1)


@pytest.mark.parametrize("form", ["list", "objects", "polars"])
def test_any_form_of_the_same_table_gives_the_same_model(penguins, form):
    X, y = penguins
    other = X.astype(object).where(X.notna(), None).to_numpy()
    if form == "list":
        other = other.tolist()
    if form == "polars":
        other = pytest.importorskip("polars").from_pandas(X)
    expected = small(NNClassifier, epochs=2).fit(X, y).predict_proba(X)
    assert np.array_equal(
        small(NNClassifier, epochs=2).fit(other, y).predict_proba(other), expected
    )


def test_a_matrix_of_flags_is_multi_label_even_with_gaps_or_a_flag_that_is_never_set():
    X = np.random.default_rng(0).normal(size=(200, 2))
    Y = np.column_stack([X > 0, np.zeros(200)])
    gaps = np.where(np.arange(600).reshape(200, 3) % 4, Y, np.nan)
    model = small(NNClassifier).fit(X, gaps)
    assert model.score(X, Y) > 0.9
    assert np.array_equal(model.predict_proba(X) > 0.5, model.predict(X))


def test_columns_of_classes_are_each_predicted(penguins):
    X, y = penguins
    X, Y = X.drop(columns="sex"), np.column_stack([y, X.sex])
    model = NNClassifier(ensemble=1, epochs=15, gradient_check=False).fit(X, Y)
    assert [own.shape[1] for own in model.predict_proba(X)] == [3, 2]
    assert ((model.predict(X) == Y).mean(axis=0) > 0.8).all()


def test_a_regressor_may_train_on_the_logarithm():
    X = np.linspace(-2, 2, 200)[:, None]
    model = small(NNRegressor, target_transform="log").fit(X, np.exp(3 * X[:, 0]))
    assert model.predict([[-1], [1]]) == pytest.approx(np.exp([-3, 3]), rel=0.2)


def test_weights_settle_rows_that_disagree():
    X, y = np.tile([[0.0], [0.0], [1.0], [1.0]], (100, 1)), np.tile([0, 10, 20, 30], 100)
    model = small(NNRegressor, learning_rule=Adam(0.003), epochs=60, validation_pct=0)
    model.fit(X, y, sample_weight=np.tile([4, 1, 0, 1], 100))
    np.testing.assert_allclose(model.predict([[0], [1]]), [2, 30], atol=0.5)


def test_balanced_class_weights_undo_the_classes_shares():
    X, y = np.tile([[0.0], [1.0]], (200, 1)), np.repeat(["common", "rare"], [360, 40])
    model = small(NNClassifier, learning_rule=Adam(0.003), validation_pct=0)
    for class_weight, expected in (None, 0.1), ("balanced", 0.5):
        model.set_params(class_weight=class_weight).fit(X, y)
        np.testing.assert_allclose(model.predict_proba(X[:2])[:, 1], expected, atol=0.08)


def test_labels_that_a_table_would_merge_or_drop_stay_classes(tmp_path):
    labels = ["", "NA", "Yes", "yes"]
    X, y = np.tile(np.eye(4), (20, 1)), labels * 20
    model = small(NNClassifier).fit(X, y)
    assert model.predict(np.eye(4)).tolist() == labels
    model.predictor_.save(tmp_path / "model.safetensors")
    assert nnframe.load(tmp_path / "model.safetensors").predict(np.eye(4)).tolist() == labels


def test_columns_may_have_the_names_of_those_that_fit_adds():
    X = pd.DataFrame(
        np.random.default_rng(0).normal(size=(200, 2)), columns=["y0", "sample_weight"]
    )
    y = X["y0"] - X["sample_weight"]
    assert small(NNRegressor).fit(X, y, np.ones(200)).score(X, y) > 0.95


def test_numbers_that_count_the_rows_are_used_unless_columns_says_otherwise():
    X = pd.DataFrame({"week": np.arange(100), "noise": np.random.default_rng(0).random(100)})
    assert small(NNRegressor).fit(X, X["week"]).score(X, X["week"]) > 0.95
    assert small(NNRegressor, columns={-2: "id"}).fit(X, X["week"]).score(X, X["week"]) < 0.2


def test_no_row_is_set_aside_for_a_test(monkeypatch):
    results, run = [], nnframe.Train.run
    monkeypatch.setattr(nnframe.Train, "run", lambda self: results.append(run(self)) or results[0])
    small(NNRegressor, epochs=1).fit(np.eye(50), np.arange(50.0))
    assert results[0].rows == {"train": 40, "validation": 10, "test": 0}


def test_fitting_leaves_the_settings_fit_for_another_estimator(penguins):
    first = small(NNClassifier, epochs=2).fit(*penguins)
    expected = first.predict_proba(penguins[0])
    shared = NNClassifier(**first.get_params()).fit(*penguins)
    for model in first, shared, clone(first).fit(*penguins), pickle.loads(pickle.dumps(first)):
        assert np.array_equal(model.predict_proba(penguins[0]), expected)
    reseeded = shared.set_params(random_state=np.random.RandomState(1)).fit(*penguins)
    assert not np.array_equal(reseeded.predict_proba(penguins[0]), expected)


@pytest.mark.parametrize(
    "settings, y, weights, message",
    [
        ({"epochs": 0}, [0, 1, 0, 1], None, "epochs: must be in"),
        ({}, ["a"] * 4, None, "only one class, 'a'"),
        ({}, [0, 1, 0, 1], [1, 1, 1, -1], "none negative"),
    ],
)
def test_bad_input_is_named(settings, y, weights, message):
    with pytest.raises(NNFrameError, match=message):
        NNClassifier(**settings).fit(np.eye(4), y, weights)


class Squared(nnframe.Layer):
    def fprop(self, x, train):
        self.add_cost("size", 1e-3 * (x**2).sum(axis=1))
        return x**2


class Unit(nnframe.Cost):
    def fprop(self, outputs):
        return ((outputs**2).sum(axis=1) - 1) ** 2


def test_layers_may_be_derived_or_shared_and_add_costs():
    x = np.random.default_rng(0).normal(size=(300, 2))
    layers = [Dense(2, name="mix"), nnframe.Shared("mix"), Squared(), Dense()]
    fitted = clone(small(NNRegressor).set_params(layers=layers)).fit(x, y := (x**2).sum(axis=1))
    assert fitted.score(x, y) > 0.9 and fitted.history_[0]["train_size"] > 0


@pytest.mark.parametrize("kind", [NNClassifier, NNRegressor])
def test_a_graph_and_raw_outputs_are_refused_by_name(kind):
    x, y = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 2
    graph = nnframe.Graph({"y": nnframe.Node("x", [Dense()])}, {"y": None})
    with pytest.raises(NNFrameError, match="layers: takes a list of layers, and no Graph"):
        kind(graph).fit(x, y)
    with pytest.raises(NNFrameError, match="cost: does not take the outputs for predictions"):
        kind([Dense(3)], cost=Unit()).fit(x, y)
