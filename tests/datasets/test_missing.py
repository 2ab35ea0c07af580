import numpy as np
import pytest

import nnframe as nn

X = np.random.default_rng(0).normal(size=(40, 3))
Y = np.arange(40) % 2
THIRD = np.arange(40) == 3


class Own(nn.Dataset):
    def read(self):
        return self.pair


def own(x, y):
    dataset = Own()
    dataset.pair = x, y
    return dataset


def loaded(dataset):
    dataset.load()
    return dataset.data


@pytest.fixture(scope="module")
def predictor():
    return nn.Train(nn.Arrays(X, Y), nn.MLP([nn.Dense()]), 1).run().predictor


BAD_INPUTS = {
    "nan": np.where(THIRD[:, None], np.nan, X),
    "inf": np.where(THIRD[:, None], np.inf, X).tolist(),
    "none": np.where(THIRD[:, None], None, X).tolist(),
    "masked": np.ma.masked_array(X, np.outer(THIRD, [0, 1, 0])),
    "masked rows": list(np.ma.masked_array(X, np.outer(THIRD, [0, 1, 0]))),
}
BAD_LABELS = {
    "masked": np.ma.masked_array(Y, THIRD),
    "masked text": np.ma.masked_array(Y.astype(str), THIRD),
    "none": np.where(THIRD, None, Y),
    "none in text": np.where(THIRD, None, Y.astype(str)),
    "nan in a list of text": [np.nan if i == 3 else "ab"[i % 2] for i in range(40)],
}


@pytest.mark.parametrize("x", BAD_INPUTS.values(), ids=BAD_INPUTS)
def test_missing_inputs_are_refused_in_training_and_in_predicting(x, predictor):
    for attempt in nn.Arrays(x, Y).load, own(x, Y).load, lambda: predictor.predict(x):
        with pytest.raises(nn.NNFrameError, match="row 3 of the inputs"):
            attempt()


@pytest.mark.parametrize("y", BAD_LABELS.values(), ids=BAD_LABELS)
def test_a_missing_label_is_no_class(y):
    for dataset in nn.Arrays(X, y), own(X, y):
        with pytest.raises(nn.NNFrameError, match="row 3 of the targets"):
            dataset.load()
    with pytest.warns(match="left out 1 of 40 rows"):
        assert len(loaded(nn.Table({"x": X[:, 0], "y": y}, "y")).target.labels) == 2


@pytest.mark.filterwarnings("ignore:.*left out")
def test_integer_objects_are_integers():
    tables = [
        {"x": X[:, 0], "y": y} for y in (Y.astype(object), BAD_LABELS["none"], BAD_LABELS["masked"])
    ]
    for dataset in nn.Arrays(X, Y.astype(object)), *(nn.Table(table, "y") for table in tables):
        assert repr(loaded(dataset).target.labels) == "[0, 1]"


@pytest.mark.parametrize("form", [lambda rows: rows, list, lambda rows: dict(enumerate(rows.T))])
def test_a_table_takes_a_masked_cell_as_an_empty_one(form):
    rows = np.ma.masked_array(np.c_[X, Y], np.outer(THIRD, [0, 1, 0, 0]))
    masked, empty = (loaded(nn.Table(form(each), 3)) for each in (rows, rows.filled(np.nan)))
    np.testing.assert_array_equal(masked.x, empty.x)
