import json
import tracemalloc
import warnings

import numpy as np
import pytest

from nnframe.backends import CPU
from nnframe.datasets import Table
from nnframe.datasets.encoders import Encoder
from nnframe.errors import NNFrameError, SettingError

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

TRAIN = "id,Body Mass (kg),town,y\n001,1,Oslo,no\n002,2,Rome,yes\n003,3,Oslo,no\n007,5,Rome,no\n"


def clipped(z):
    return z / np.sqrt(1 + (np.asarray(z) / 3) ** 2)


def test_numbers_are_scaled_by_median_and_quartiles_then_clipped(load):
    x = load({"a": [1, 2, 3, 4, 1000, None], "b": [0, 0, 0, 0, 0, 8], "y": [0, 1] * 3}).x
    np.testing.assert_allclose(x[:, 0], clipped(np.array([-1, -0.5, 0, 0.5, 498.5, 0])), rtol=1e-6)
    assert x[:, 1].tolist() == [0, 0, 0, 0, 0, 1]
    np.testing.assert_allclose(x[:, 2], clipped(np.array([0, 0, 0, 0, 0, 2])), rtol=1e-6)


def test_extreme_numbers_stay_finite(load):
    x = load({"a": [0, 1e-300, 2e-300, 3e-300, 4e-300, 5e-300, 1e308, -np.inf], "y": [0, 1] * 4}).x
    np.testing.assert_allclose(x[-2:, 0], [3, -3], rtol=1e-6)


def test_float32_keeps_the_differences_between_large_numbers(load):
    x = load({"t": 1.7e9 + np.arange(5), "y": [0, 1, 0, 1, 0]}).x
    assert x.dtype == np.float32
    np.testing.assert_allclose(x[:, 0], clipped(np.array([-1, -0.5, 0, 0.5, 1])), rtol=1e-6)


def test_a_float64_backend_gets_float64():
    table = Table({"x": [1, 5, 3], "y": [0.5, 1.5, 3.5]}, "y", test_pct=0, validation_pct=0)
    table.backend = CPU(dtype="float64")
    table.load()
    assert table.data.x.dtype == table.data.y.dtype == np.float64


def test_dates_give_only_the_cycles_that_training_covers(load):
    days = np.datetime64("2024-01-01") + np.arange(28)
    x = load({"day": days, "y": np.arange(28) % 2}).x
    assert x.shape == (28, 3)  # The trend and the week: no hours, and no whole year.
    angles = 2 * np.pi * (days.astype(int) % 7) / 7
    np.testing.assert_allclose(x[:, 1:], np.c_[np.sin(angles), np.cos(angles)], atol=1e-6)


@pytest.mark.parametrize("embed", [False, True])
def test_many_categories_are_never_one_hot(embed, load, encode):
    words = ["often"] * 500 + [f"w{i % 1000}x{i % 1000}" for i in range(3000)] + ["once"]
    table = {"word": words, "size": np.arange(3501) % 9, "y": np.sin(np.arange(3501) ** 2)}
    data = load(table, embed=embed)
    with pytest.warns(match="'word' has 1 unseen"):
        new = encode(data, {"size": [1, 1], "word": ["often", "never"]})[0][:, :-1]
    assert data.encoder.scaled_inputs() == [data.x.shape[1] - 1] and not data.x[-1, :-1].any()
    if embed:
        assert data.encoder.coded_inputs() == {0: 1002} and new.tolist() == [[1], [0]]
        assert set(data.x[:, 0]) == set(range(1002))
    else:
        assert data.encoder.coded_inputs() == {} and new.tolist() == [[1, 1], [0, 0]]
        assert data.x[500, 0] == pytest.approx(np.log(4) / np.log(501))


def test_slices_tell_what_each_column_fills(load):
    assert load(TRAIN).encoder.slices == {"Body Mass (kg)": slice(0, 1), "town": slice(1, 3)}


@pytest.mark.parametrize(
    "rows",
    [
        "town,extra,Body Mass (kg)\nRome,z,2\n",
        "TOWN;body_mass_(kg)\n rome ;2,0 kg\n",
        "002,2,Rome\n",
        {"town": "Rome", "Body Mass (kg)": 2},
        [{"town": "Rome", "Body Mass (kg)": 2.0}],
        [["002", 2, "Rome", "yes"]],
        np.array([[2, "Rome"]], object),
    ],
)
def test_one_new_row_in_any_form(rows, load, encode):
    data = load(TRAIN)
    assert encode(data, rows)[0].tolist() == [data.x[1].tolist()]


def test_ids_come_back_as_typed_and_the_target_if_it_is_there(load, encode):
    data = load(TRAIN)
    _, ids, y = encode(data, "y,town,Body Mass (kg),id\nyes,Oslo,2,007\n,Rome,3,1e5\n")
    assert ids == {"id": ["007", "1e5"]} and y.tolist() == [1, -1]
    assert encode(data, "town,Body Mass (kg)\nOslo,2\n")[1:] == ({}, None)


def test_a_file_with_only_a_header_gives_no_rows(load, encode):
    assert encode(load(TRAIN), "town,Body Mass (kg)\n")[0].shape == (0, 3)


def test_a_file_of_one_column_is_not_split(load, encode):
    data = load("home town,y\nNew York,a\nSan Jose,b\n")
    assert encode(data, "home town\nSan Jose\n")[0].tolist() == [[0, 1]]


def test_an_empty_last_cell_does_not_shift_columns_that_have_no_names(load, encode):
    data = load("1.5,10,20\n2.5,30,\n0.5,50,60\n", 0)
    assert (encode(data, "2.5,30,\n")[0] == data.x[1]).all()


def test_what_is_wrong_with_new_rows_is_named(load, encode):
    data = load(TRAIN)
    for rows, message in [
        ("twon,Body Mass (kg)\nOslo,2\n", "lacks the column 'town'.* Did you mean 'twon'"),
        ("town,Body Mass (kg)\nOslo,2\nOslo,2 lb\n", "new.csv:3: .* holds '2 lb'"),
        (np.zeros((2, 5)), "has 5 columns.* the training table's 4, or 3 without the target"),
    ]:
        with pytest.raises(NNFrameError, match=message):
            encode(data, rows)


def test_surprises_get_one_warning(load, encode, small_blocks):
    data = load(TRAIN)
    with pytest.warns() as caught:
        x = encode(data, "town,Body Mass (kg)\n" + "Lima,2\nOslo,900\n" * 200)[0]
    assert len(caught) == 1 and not x[0, 1:].any() and 2.99 < x[1, 0] < 3
    assert "'town' has 200 unseen or rare (such as 'Lima')" in str(caught[0].message)
    assert "has 200 far out of range (such as '900')" in str(caught[0].message)


@pytest.mark.parametrize("cell", [0, -999, 3.504])
def test_a_positive_column_is_far_from_zero(load, encode, cell):
    data = load("mass,y\n" + "".join(f"{1600 + 100 * i},{i % 2}\n" for i in range(40)))
    with pytest.warns(UserWarning, match="1 far out of range"):
        encode(data, f"mass\n{cell}\n1000\n")


@pytest.mark.parametrize("cell", ["3.504", "3,504"])
def test_ambiguous_text_is_named_after_training_on_decimal_commas(load, cell):
    data = load("mass;y\n" + "".join(f"{i},5;{i % 2}\n" for i in range(4000)))
    with pytest.warns(UserWarning, match=f"'{cell}' in column 'mass' is read as"):
        list(data.encoder.chunks([{"mass": cell}], data.target))


def test_new_rows_stream_in_constant_memory(load, write, small_blocks):
    data, peaks = load(TRAIN), []
    for rows in 10_000, 40_000:
        path = write("town,Body Mass (kg)\n" + "Oslo,2\n" * rows, "new.csv")
        tracemalloc.start()
        assert sum(len(chunk.x) for chunk in data.encoder.chunks(path, data.target)) == rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


EVERY_KIND = {
    "size": [None, *range(199)],
    "day": np.datetime64("2024-01-01") + np.arange(200) * 3,
    "town": ["Oslo", "Rome", None, "Lima"] * 50,
    "word": [f"w{i % 40}x{i % 40}" for i in range(200)],
    "y": np.sin(np.arange(200) ** 2),
}


@pytest.mark.parametrize("embed", [False, True])
def test_an_encoder_survives_json(embed, load, encode):
    data = load(EVERY_KIND, embed=embed)
    data.encoder = Encoder.from_config(json.loads(json.dumps(data.encoder.get_config())))
    x, _, y = encode(data, EVERY_KIND)
    assert (x == data.x).all() and (y.astype(x.dtype) == data.y).all()


def test_a_damaged_config_is_refused_or_works(load, encode):
    data = load(EVERY_KIND)
    config, refused = data.encoder.get_config(), 0
    rows = {name: cells[:3] for name, cells in EVERY_KIND.items()}
    for part in config, config["format"], *config["features"]:
        for name, good in list(part.items()):
            for part[name] in None, -1, 0, 1e-320, "x", [], [None], [5e-324], ["y", "y"], {}:
                try:
                    data.encoder = Encoder.from_config(config)
                except SettingError:
                    refused += 1
                else:
                    with warnings.catch_warnings(action="ignore"):
                        assert np.isfinite(encode(data, rows)[0]).all()
            part[name] = good
    assert refused > 300
