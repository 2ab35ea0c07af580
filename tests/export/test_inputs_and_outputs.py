import json

import numpy as np
import pytest

from nnframe import MLP, Arrays, Dense, Table, Train
from nnframe.component import builtin_types
from nnframe.datasets.encoders import Encoder
from nnframe.datasets.table.features import Feature
from nnframe.datasets.table.text import FreeText
from nnframe.datasets.targets import NamedTargets, Target
from nnframe.export.builder import CONVERTERS

pytestmark = pytest.mark.filterwarnings("ignore:The table")

ROWS = 400
RNG = np.random.default_rng(0)


def gaps(values, missing):
    return np.where(RNG.random(ROWS) < 0.1, missing, values)


SECONDS = gaps(RNG.integers(-(10**8), 17 * 10**8, ROWS), np.nan)
COLUMNS = {
    "body mass (g)": gaps(RNG.normal(4000, 500, ROWS), np.nan),
    "reading": 7e8 + RNG.random(ROWS),  # In float32 these would all be one number.
    "when": SECONDS.astype("M8[s]"),
    "sex": gaps(RNG.choice(["Male", "Female", "Größe"], ROWS), ""),
    "town": np.char.add("town ", RNG.geometric(0.05, ROWS).astype(str)),
    "floor": RNG.choice(["1", "2", "top"], ROWS),
}
TARGETS = {"kind": RNG.choice(["a", "b", "c"], ROWS), "price": RNG.normal(1e6, 1e4, ROWS)}
ODD = {
    "body mass (g)": np.array([np.inf, -1e300, np.nan, -999, 0, 1e9]),
    "reading": np.array([np.nan, 0, 7e8, -np.inf, -999, 7e8]),
    "when": np.array(["NaT", "1900-01-01", "2200-06-01T12:30", *["1970"] * 3], "M8[s]"),
    "sex": np.array(["MALE", "female", "NA", "n/a", "unseen", "größe"]),
    "town": np.array(["Town 1", "TOWN 2", "", "?", "unseen", "town 30"]),
    "floor": np.array(["1.0", "2", "Top", "NaN", "3", ""]),
}


def feed_of(columns):
    when = columns["when"]
    return columns | {"when": np.where(np.isnat(when), np.nan, when.astype(np.int64))}


def trained(dataset, layers=None, cost=None, **settings):
    model = MLP(layers or [Dense(8, "tanh"), Dense()], cost)
    return Train(dataset, model, epochs=1, gradient_check=False, **settings).run().predictor


def table(target="kind", **settings):
    return Table(COLUMNS | {target: TARGETS[target]}, target, **settings)


@pytest.mark.parametrize("family", [Feature, Encoder, Target])
def test_every_kind_of_column_encoder_and_target_has_a_form(family):
    assert set(builtin_types(family).values()) <= {*CONVERTERS, NamedTargets}  # It has parts.


def test_every_kind_of_column_is_encoded_alike_even_in_cells_unlike_any_in_training(exported):
    kinds = set()
    extra = {"extra_missing": {"reading": [-999], "sex": ["unseen"], "when": ["1900-01-01"]}}
    for settings in extra, {"embed": True, "missing": [-999, "NA"]}:
        predictor = trained(table(**settings))
        kinds |= set(map(type, predictor.encoder.features))
        for columns in COLUMNS, ODD:
            exported(predictor).assert_matches(predictor, columns, feed_of(columns))
    assert kinds | {FreeText} == set(builtin_types(Feature).values())  # test_text.py has that.


@pytest.mark.parametrize("target", TARGETS)
def test_the_default_ensemble_gives_calibrated_probabilities_or_the_users_units(target, exported):
    predictor = Train(table(target), epochs=3, ensemble=2, calibrate=True).run().predictor
    assert getattr(predictor.target, "temperature", None) != 1
    for columns in COLUMNS, ODD:
        exported(predictor).assert_matches(predictor, columns, feed_of(columns))


def test_inputs_are_the_columns_in_use_and_the_labels_are_in_the_file(exported):
    file = exported(trained(table(drop=["floor", "reading"])))
    assert file.types == {
        "body mass (g)": "tensor(double)",
        "when": "tensor(double)",
        "sex": "tensor(string)",
        "town": "tensor(string)",
    }
    assert json.loads(file.session.get_modelmeta().custom_metadata_map["labels"]) == ["a", "b", "c"]


def test_a_column_keeps_its_name_even_if_the_graph_wanted_it(exported):
    columns = {name: RNG.normal(size=ROWS) for name in ("label", "Sub_1", "constant_1")}
    predictor = trained(Table(columns | {"kind": TARGETS["kind"]}, "kind"))
    labels = exported(predictor).run(columns)["label_"]
    assert labels.tolist() == predictor.predict(columns).tolist()


X = RNG.normal(size=(40, 3, 4)).astype(np.float32)


@pytest.mark.parametrize(
    "x, y, layers, cost",
    [
        pytest.param(X[:, 0], X[:, 0, 0] > 0, None, "BinaryCrossEntropy", id="lone output"),
        pytest.param(X[:, 0], np.arange(40) % 3, [Dense(5)], None, id="spare outputs"),
        pytest.param(X[:, 0], X[:, 1] > 0, None, "BinaryCrossEntropy", id="flags"),
        pytest.param(X, X.argmax(axis=2), None, None, id="a class at each step"),
        pytest.param(X, X[..., :1], None, None, id="a value at each step"),
        pytest.param(X[:, 0], X[:, 1], None, None, id="several values"),
    ],
)
def test_each_kind_of_answer_has_the_shape_and_type_of_predict(x, y, layers, cost, exported):
    predictor = trained(Arrays(x, y), layers, cost)
    exported(predictor).assert_matches(predictor, x)
