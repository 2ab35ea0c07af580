import csv
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from nnframe.storage import predictions


def held_out(dataset, folder, model=None):
    nn.Train(dataset, model, 1, ensemble=1).run(folder)
    with open(Path(folder, "held_out.csv"), newline="") as file:
        return list(csv.DictReader(file))


def test_large_targets_and_predictions_keep_their_digits(cli):
    x = np.arange(200.0) % 97
    Path("t.csv").write_text("x,y\n" + "".join(f"{v},{1.7e12 + 10 * v:.1f}\n" for v in x))
    rows = held_out(nn.Table("t.csv", "y", task="regression"), "run")
    assert all(float(row["target"]) == 1.7e12 + 10 * x[int(row["row"])] for row in rows)
    written = list(map(float, cli("predict", "run", "t.csv").out.split()[1:]))
    assert written == nn.load("run").predict("t.csv").tolist()


@pytest.mark.filterwarnings("ignore:.*left out")
def test_test_rows_are_numbered_within_their_own_table(tmp_path):
    def table(names, y):
        return {"target": names, "x": np.arange(len(y)) % 7, "g": np.arange(len(y)) % 5, "y": y}

    train, test = table([f"a{i}" for i in range(50)], [0.5, 2] * 25), table(["b", "=c"], [None, 3])
    dataset = nn.Table(train, "y", test_path=test, task="regression", split={"group": "g"})
    with pytest.warns(UserWarning, match="shares groups of 'g' with the training table"):
        last = held_out(dataset, tmp_path)[-1]
    assert [last[name] for name in ("row", "split", "target", "id_target")] == [
        *("1", "test", "3.0", "'=c")
    ]


def test_past_the_limit_every_nth_row_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(predictions, "MAX_CELLS", 200)
    dataset = nn.Arrays(np.arange(400), np.arange(400) / 2, split={"time": "order"})
    rows = held_out(dataset, tmp_path, nn.MLP([nn.Dense()]))
    assert [int(row["row"]) for row in rows] == list(range(321, 400, 3))


def test_padding_has_no_target(tmp_path):
    y = np.tile([1, 0, -1], (20, 1))
    rows = held_out(nn.Arrays(np.ones((20, 3, 2)), y), tmp_path, nn.MLP([nn.Dense()]))
    assert [rows[0][f"target_{step}"] for step in range(3)] == ["1", "0", ""]
