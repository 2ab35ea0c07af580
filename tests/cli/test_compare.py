import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from nnframe import MLP, SGD, Adam, Arrays, Conv2D, Dense, GlobalAveragePool, Table, Train
from nnframe.config import yaml_text


def fake(name, accuracies, splits="s", data="d", rule=None, seed=0, ensemble=1, **dataset):
    """A run directory for each score, with consecutive seeds."""
    model = MLP([Dense(8), Dense()], learning_rule=rule or Adam())
    table = Table(**{"path": "a.csv", "target": "y", "seed": 0} | dataset)
    for i, accuracy in enumerate(accuracies, seed):
        folder = Path(f"{name}{i}")
        folder.mkdir()
        settings = Train(table, model, seed=i, ensemble=ensemble).get_config()
        (folder / "config.yaml").write_text(yaml_text.dump(settings))
        metrics = {"validation": {"cost": 1, "accuracy": accuracy}}
        metrics["test"] = {"cost": 1, "accuracy": 1 - accuracy}
        result = {"format": 1, "status": "completed", "seed": i, "metrics": metrics}
        result["rows"] = {"train": 60, "validation": 20, "test": 20}
        result["hashes"] = {"data": data, "splits": splits}
        (folder / "result.json").write_text(json.dumps(result))


def compare(cli, *options):
    outcome = cli("compare", *sorted(p for p in Path().iterdir() if p.is_dir()), *options)
    return *outcome, [" ".join(line.split()) for line in outcome.out.splitlines()]


def test_it_shows_what_differs_with_mean_spread_and_verdict(cli):
    fake("adam", [0.90, 0.91, 0.92])
    fake("near", [0.89, 0.90, 0.92], rule=Adam(0.002))
    fake("sgd", [0.70, 0.71, 0.72], rule=SGD(0.001))
    status, out, err, lines = compare(cli)
    assert (status, err) == (0, "")
    assert lines[:4] == [
        "runs validation accuracy test accuracy n verdict model.learning_rule "
        "model.learning_rule.learning_rate",
        "adam0 +2 0.9100 ± 0.0100 0.0900 ± 0.0100 3 best Adam 0.001",
        "near0 +2 0.9033 ± 0.0153 0.0967 ± 0.0153 3 within noise (p = 0.57) Adam 0.002",
        "sgd0 +2 0.7100 ± 0.0100 0.2900 ± 0.0100 3 worse (p < 0.001) SGD 0.001",
    ]
    assert "Welch" in out


def test_a_field_that_only_one_type_has_is_shown_if_it_was_set(cli):
    fake("adam", [0.9], rule=Adam(beta1=0.5))
    fake("sgd", [0.8], rule=SGD())
    out = compare(cli)[1]
    assert "beta1" in out and "beta2" not in out


def test_one_run_and_its_copies_cannot_show_the_noise(cli):
    fake("a", [0.9])
    fake("b", [0.8], rule=SGD())
    shutil.copytree("a0", "a0-copy")
    shutil.copytree("b0", "b0-copy")
    assert "1 noise unknown" in compare(cli)[3][2]


@pytest.mark.parametrize(
    "other, caveat",
    [
        ({"data": "edited"}, "different data"),
        ({"data": "edited", "splits": "restratified"}, "different data"),
        ({"data": "x", "splits": "x", "path": "b.csv", "test_pct": 10}, "different data"),
        ({"data": "rescaled", "splits": "x", "test_pct": 10}, "different splits"),
    ],
)
def test_it_says_when_the_data_or_the_splits_differ(cli, other, caveat):
    fake("a", [0.9, 0.8])
    fake("b", [0.7, 0.6], **other)
    _, _, err, lines = compare(cli)
    assert caveat in lines[2] and f"b0 +1 had {caveat} from a0 +1" in err
    assert "first, but not comparable" in lines[1] and "p =" not in lines[2]


def test_a_large_gap_that_could_be_chance_is_not_called_noise(cli):
    fake("a", [0.9, 0.95])
    fake("b", [0.4, 0.85], rule=SGD())
    assert "too few trials to tell (p = 0.41)" in compare(cli)[3][2]  # As SciPy's Welch test.


def test_folds_that_the_first_release_scored_on_the_same_rows_count_once(cli):
    for fold in range(3):
        for name, score, rule in ("a", 0.9, Adam()), ("b", 0.8, SGD()):
            fake(f"{name}{fold}", [score], f"fold {fold}", rule=rule, ensemble=5, fold=(fold, 3))
    _, out, err, lines = compare(cli)
    assert "1 noise unknown" in lines[2] and "±" not in out and "count as one" in err


@pytest.mark.parametrize("seed, verdict", [(0, "worse (p"), (1, "noise unknown")])
def test_folds_cannot_tell_a_setting_from_its_only_seed(cli, seed, verdict):
    for fold, score in enumerate([0.9, 0.8, 0.85]):
        fake(f"a{fold}", [score], f"fold {fold}", fold=(fold, 3))
        fake(f"b{fold}", [score - 0.3], f"fold {fold}", rule=SGD(), seed=seed, fold=(fold, 3))
    assert verdict in compare(cli)[3][2]


def test_a_group_that_lost_a_run_does_not_win(cli):
    fake("a", [0.8, 0.8])
    fake("b", [0.9, 0.9], rule=SGD())
    Path("b1/result.json").write_text(
        Path("b1/result.json").read_text().replace("completed", "diverged")
    )
    lines = compare(cli)[3]
    assert lines[1].startswith("a0") and "1 of 2 diverged" in lines[2]


def test_the_csv_holds_numbers_and_no_formula(cli):
    fake("=a", [0.9, 0.8], target="=1+1")
    fake("b", [0.7])
    compare(cli, "--out", "table.csv")
    with open("table.csv") as file:
        first, second = csv.DictReader(file)
    assert (first["runs"], first["dataset.target"]) == ("'=a0 +1", "'=1+1")
    assert float(first["validation_accuracy"]) == pytest.approx(0.85)
    assert float(first["test_accuracy_std"]) == pytest.approx(0.1 / 2**0.5)
    assert second["validation_accuracy_std"] == ""


def test_comparing_runs_none_of_their_code(cli):
    fake("a", [0.9])
    Path("own.py").write_text("raise SystemExit(9)")
    config = Path("a0/config.yaml")
    config.write_text(config.read_text().replace("type: Adam", "type: ../own.py:Rule"))
    assert compare(cli)[0] == 0


@pytest.mark.parametrize(
    "options, words",
    [
        (["--metric", "acuracy"], "Did you mean 'accuracy'?"),
        (["--out", "page.pdf"], ".csv or .html"),
        (["nowhere"], "nowhere is not a run directory"),
    ],
)
def test_bad_arguments_get_a_message(cli, options, words):
    fake("a", [0.9])
    status, _, err, _ = compare(cli, *options)
    assert status == 2 and words in err


def test_a_run_from_before_a_layer_gained_a_field_counts_as_its_repeat(cli, tmp_path):
    layers = [Conv2D(2), GlobalAveragePool(), Dense()]
    x = np.random.default_rng(0).normal(size=(20, 3, 3, 1))
    for name in "old", "new":
        train = Train(Arrays(x, np.arange(20) % 2), MLP(layers), 1, gradient_check=False)
        train.run(out=tmp_path / name)
    config = tmp_path / "old" / "config.yaml"
    text, count = re.subn(r" *(groups|dilation|masked): .*\n", "", config.read_text())
    assert count == 3
    config.write_text(text)
    assert "They count as one" in cli("compare", tmp_path / "old", tmp_path / "new").err


def test_the_default_model_is_one_setting_and_a_group_lists_its_runs(cli):
    rng = np.random.default_rng(0)
    np.savetxt("t.csv", rng.normal(size=(60, 3)), delimiter=",", header="a,b,y", comments="")
    common = {"epochs": 1, "ensemble": 1, "gradient_check": False}
    for seed in 0, 1:
        Train(Table("t.csv", "y", seed=0), seed=seed, **common).run(f"fit{seed}")
    for name, rule in ("adam", Adam()), ("sgd", SGD()):
        model = MLP([Dense(8, "tanh"), Dense()], learning_rule=rule)
        Train(Table("t.csv", "y", seed=0), model, **common).run(name)
    _, out, _, lines = compare(cli)
    shown = {line.split()[0] for line in lines if line.startswith(("model", "dataset"))}
    assert shown == {"model", "model.learning_rule", "model.learning_rule.learning_rate"}
    assert "Dense 8 tanh, Dense" in out and "the default" in out and "fit0 +1 is fit0, fit1." in out
