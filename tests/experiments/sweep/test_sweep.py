import csv
import json
import shutil
import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml

from nnframe import MLP, SGD, Adam, Arrays, Dense, Layer, Sweep, Table, Train
from nnframe.experiments.records import has_trials_to_run
from nnframe.experiments.sweep import worker
from nnframe.experiments.sweep.plan import Plan, Trial

RATES = "vary:\n  model.learning_rule.learning_rate: [1e-5, 1e-2, 1e-3]\n"
LOSING = "vary: {callbacks.0.kind: [full, none]}"  # The points tie, so the first wins if it can.


def status_of(out):
    return json.loads(Path(out, "result.json").read_text())["status"]


def results(out="out"):
    files = Path(out).glob("trials/*/result.json")
    return {file.parent.name: json.loads(file.read_text()) for file in sorted(files)}


def ranking(out="out"):
    with open(Path(out, "ranking.csv")) as file:
        return list(csv.DictReader(file))


def small(**more):
    x = np.random.default_rng(0).normal(size=(60, 3))
    model = MLP([Dense(4, "tanh"), Dense()], learning_rule=Adam())
    return Train(Arrays(x, x[:, 0] > 0, test_pct=20), model, epochs=2, gradient_check=False, **more)


def test_a_grid_is_ranked_by_the_mean_validation_score_of_seeds_on_one_split(cli, sweep_file):
    status, out, _ = cli("run", sweep_file(RATES + "seeds: 2"), "--out", "out")
    trials = results()
    assert status == 0 and len(trials) == 6
    assert len({trial["hashes"]["splits"] for trial in trials.values()}) == 1
    assert {trial["seed"] for trial in trials.values()} == {0, 1}
    rows = ranking()
    assert [row["model.learning_rule.learning_rate"] for row in rows] == ["0.01", "0.001", "1e-05"]
    scores = [trials[f"point2-seed{s}"]["metrics"]["validation"]["rmse"] for s in (0, 1)]
    assert float(rows[0]["validation_rmse"]) == pytest.approx(statistics.mean(scores))
    assert float(rows[0]["validation_rmse_std"]) == pytest.approx(statistics.stdev(scores))
    assert not any(name.startswith("test") for name in rows[0])
    assert "Point 2 wins" in out and "Welch" in out

    assert cli("run", "out/winner/config.yaml", "--out", "again").status == 0
    models = [Path(folder, "model.safetensors").read_bytes() for folder in ("again", "out/winner")]
    assert models[0] == models[1]


def test_the_test_rows_do_not_choose_the_winner(cli, sweep_file):
    file = sweep_file(RATES)
    header, *lines = Path("project/diabetes.csv").read_text().splitlines()
    upside_down = [f"{row},{300 - float(y)}" for row, _, y in (s.rpartition(",") for s in lines)]
    Path("project/test.csv").write_text("\n".join([header, *upside_down]))
    cli("run", file, "experiment.dataset.test_path=project/test.csv", "--out", "out")
    tests = {name: trial["metrics"]["test"]["rmse"] for name, trial in results().items()}
    assert max(tests, key=tests.get) == "point2-seed0"
    assert ranking()[0]["point"] == "2"


def test_folds_validate_on_every_row_once(cli, sweep_file):
    _, out, _ = cli("run", sweep_file("vary: {epochs: [1, 2]}\nfolds: 3"), "--out", "out")
    rows = [results()[f"point1-seed0-fold{i}"]["rows"] for i in range(3)]
    assert sum(each["validation"] for each in rows) == 442 - rows[0]["test"]
    assert [trial["seed"] for trial in results().values()] == [0, 1, 2] * 2
    assert "paired by split" in " ".join(out.split())
    assert yaml.safe_load(Path("out/winner/config.yaml").read_text())["dataset"]["fold"] is None


def test_trials_that_diverge_raise_or_die_are_recorded_and_the_rest_go_on(cli, sweep_file):
    vary = "vary:\n  callbacks.0.kind: [exit, raise, none]\n"
    vary += "  model.learning_rule.learning_rate: [1e9, 1e-3]\nworkers: 1"
    assert cli("run", sweep_file(vary), "--out", "out").status == 0
    trials = list(results().values())
    statuses = ["died", "died", "failed", "failed", "diverged", "completed"]
    assert [trial["status"] for trial in trials] == statuses
    assert "status 3" in trials[0]["error"] and "out of luck" in trials[2]["error"]
    assert ranking()[0]["point"] == "6"
    assert "out of luck" in Path("out/report.html").read_text(encoding="utf-8")


def test_lost_trials_leave_the_sweep_incomplete_until_a_resume_retries_them(cli, sweep_file):
    Path("full").touch()
    _, _, err = cli("run", sweep_file(LOSING), "--out", "out")
    assert "lost 1 trial (point1-seed0)" in err and "nnframe resume out" in err
    assert status_of("out") == "incomplete" and ranking()[0]["point"] == "2"
    assert has_trials_to_run(Path("out"))
    Path("full").unlink()
    assert cli("resume", "out").status == 0
    assert status_of("out") == "completed" and ranking()[0]["point"] == "1"
    assert not has_trials_to_run(Path("out"))


def test_a_sweep_without_a_completed_point_fails(cli, sweep_file):
    file = sweep_file("vary: {model.learning_rule.learning_rate: [1e9]}")
    status, _, err = cli("run", file, "--out", "out")
    assert status == 1 and "no winner" in err and "diverged" in err
    assert Path("out/report.html").exists() and not Path("out/winner").exists()


@pytest.mark.parametrize(
    "text, line, words",
    [
        ("vary:\n  epoch: [1, 2]", 10, "Did you mean 'epochs'?"),
        ("vary:\n  epochs: [1]\n  layers.0.nuot: [1]", 11, "Did you mean 'nout'?"),
        ("vary:\n  layers.7.nout: [1]", 10, "from 0 to 1"),
        ("vary:\n  epochs:\n    - 1\n    - 0", 12, "must be in [1, inf)"),
        ("vary:\n  model.learning_rule: [SGD, Adma]", 10, "Did you mean 'Adam'?"),
        ("vary:\n  epochs: 3", 10, "a list of choices"),
        ("vary:\n  epochs: []", 10, "a list of choices"),
        ("vary:\n  epochs: {low: 5, high: 2}", 10, "low must be below high"),
        ("vary:\n  epochs: {low: 1, hihg: 2}", 10, "Did you mean 'high'?"),
        ("vary:\n  epochs: {low: 1, high: 2.5}", 10, "a whole number"),
        ("vary:\n  epochs: {low: 0, high: 2, log: true}", 10, "above 0"),
        ("vary:\n  epochs: {low: 1, high: 2}\nsearch: grid", 10, "search: random"),
        ("vary:\n  dataset.target: [nothing]", 10, "nothing"),
        ("vary:\n  epochs: [1, 2]\nseeds: 9999", 9, "the limit is 10,000"),
        ("vary:\n  refit: [true, false]", 10, "Set it on the sweep"),
        ("  refit: true\nrefit: false", 10, "Give one"),
        ("metric: accuracy", 9, "no metric 'accuracy'"),
        ("  patience: 0", 9, "experiment.patience"),
        (
            "vary:\n  model.learning_rule: [Adam, SGD]\n  model.learning_rule.beta1: [0.8]",
            11,
            "SGD has no field 'beta1'",
        ),
    ],
)
def test_bad_settings_are_refused_with_their_line_before_any_work(
    cli, sweep_file, text, line, words
):
    status, _, err = cli("run", sweep_file(text), "--out", "out", "--quiet")
    assert status == 2 and f"sweep.yaml:{line}: " in err and words in err
    assert not Path("out").exists()


def test_a_sweep_needs_validation_rows(cli, sweep_file):
    status, _, err = cli("run", sweep_file(""), "experiment.dataset.validation_pct=0")
    assert status == 2 and "chooses on validation rows" in err


def test_paths_among_the_choices_are_relative_to_the_file(cli, sweep_file):
    file = sweep_file("vary: {dataset.path: [diabetes.csv, less.csv]}")
    lines = Path("project/diabetes.csv").read_text().splitlines()
    Path("project/less.csv").write_text("\n".join(lines[:200]))
    status, out, _ = cli("run", file, "--out", "out")
    assert status == 0 and "different data" in out


def test_a_finished_sweep_takes_more_points_and_seeds_but_no_other_change(cli, sweep_file):
    file = sweep_file("vary: {model.learning_rule.learning_rate: {low: 1e-4, high: 1e-2}}")
    cli("run", file, "points=2", "--out", "out")
    before = results()
    assert "finished already" in cli("resume", "out").out
    assert cli("resume", "out", "points=3", "seeds=2").status == 0
    assert len(results()) == 6 and {name: results()[name] for name in before} == before
    status, _, err = cli("resume", "out", "experiment.epochs=4")
    assert status == 2 and "experiment.epochs was 3, and is now 4" in err
    lines = Path("project/diabetes.csv").read_text().splitlines()
    Path("project/diabetes.csv").write_text("\n".join(lines[:-1]))
    assert "the data is not what it was" in cli("resume", "out", "seeds=3").err


@pytest.mark.parametrize("ensemble, seeds", [(1, [0, 0]), (2, [0, 1])])
def test_a_sweep_of_the_first_release_keeps_its_seeds_or_redoes_wrong_folds(
    cli, sweep_file, ensemble, seeds
):
    cli("run", sweep_file(f"  ensemble: {ensemble}\nfolds: 2"), "--out", "out")
    result = json.loads(Path("out/result.json").read_text())
    del result["settings"]["refit"], result["seed_per_fold"]
    Path("out/result.json").write_text(json.dumps(result))
    shutil.rmtree("out/trials/point1-seed0-fold1")
    if ensemble > 1:  # No setting need change for that.
        assert "divided this sweep's folds wrongly" in cli("resume", "out").err
    assert cli("resume", "out", "workers=1").status == 0
    assert [trial["seed"] for trial in results().values()] == seeds
    assert Path("out/trials-old-folds").exists() == (ensemble > 1)


def test_draws_fill_their_ranges_in_the_type_that_each_setting_takes():
    vary = {
        "model.learning_rule.learning_rate": {"low": 1e-6, "high": 1, "log": True},
        "model.learning_rule.weight_decay": {"low": 0, "high": 1},
        "layers": {0: {"nout": {"low": 1, "high": 3}, "activation": ["relu", "tanh"]}},
    }
    rate, decay, nout, choice = np.array(Plan(Sweep(small(), vary, points=600)).points()).T
    assert np.histogram(np.log10(rate), 3, (-6, 0))[0] == pytest.approx([200] * 3, abs=40)
    assert np.histogram(decay, 3, (0, 1))[0] == pytest.approx([200] * 3, abs=40)
    assert np.bincount(nout.astype(int)) == pytest.approx([0, 200, 200, 200], abs=40)
    assert set(nout) == {1, 2, 3} and set(choice) == {0, 1}


def test_a_random_search_tries_no_point_twice():
    points = Plan(Sweep(small(), {"epochs": {"low": 1, "high": 5}})).points()
    assert sorted(points) == [[1], [2], [3], [4], [5]]


def test_a_swapped_type_keeps_the_fields_that_were_given_and_no_others():
    train = small()
    plan = Plan(Sweep(train, {"model.learning_rule.type": ["SGD"]}))
    assert plan.train(Trial(1, [0])).model.learning_rule.learning_rate == SGD().learning_rate
    train.model.learning_rule = Adam(learning_rate=0.001)  # Adam's default, but given.
    plan = Plan(Sweep(train, {"model.learning_rule.type": ["SGD"]}))
    assert plan.train(Trial(1, [0])).model.learning_rule.learning_rate == 0.001


def test_the_default_model_can_be_varied(root):
    train = Train(Table(root / "datasets/penguins.csv", "species"), epochs=3)
    result = Sweep(train, {"model.learning_rule.weight_decay": [0, 0.1]}, workers=1).run()
    assert [row["n"] for row in result.ranking] == [1, 1]
    assert result.ranking[0]["validation_cost"] != result.ranking[1]["validation_cost"]


@pytest.mark.skipif(worker.START_METHOD != "fork", reason="needs a class that can be imported")
def test_from_python_it_takes_arrays_and_local_classes_and_leaves_no_files(sweep_file, tmp_path):
    @dataclass
    class Scale(Layer):
        by: float = 1.0

        def fprop(self, x, train):
            return x * self.by

        def bprop(self, dy):
            return dy * self.by

    train = small(batch_size=4)
    train.model = MLP([Scale(), Dense()], learning_rule=SGD(0.5))
    result = Sweep(train, {"layers.0.by": range(2)}).run()
    assert result.best == {"model.layers.0.by": 1}
    assert result.metrics["test"]["accuracy"] > 0.9
    assert [path.name for path in tmp_path.iterdir()] == ["project"]


def test_workers_that_are_spawned_give_the_same_scores(cli, sweep_file, monkeypatch):
    file = sweep_file(RATES)
    cli("run", file, "workers=2", "--out", "out")
    monkeypatch.setattr(worker, "START_METHOD", "spawn")
    cli("run", file, "workers=1", "--out", "spawned")
    assert ranking("spawned") == ranking()


def test_workers_share_out_the_cores(cli, sweep_file, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    cli("run", sweep_file(RATES), "--out", "out")
    assert {trial["threads"] for trial in results().values()} == {1}


def test_tpe_homes_in_prunes_and_resumes(cli, sweep_file):
    pytest.importorskip("optuna")
    vary = "vary:\n  model.learning_rule.learning_rate: {low: 1e-12, high: 1e-2, log: true}\n"
    file = sweep_file(vary + "search: tpe\npoints: 10\nworkers: 1\nmetric: mae\nseeds: 2")
    cli("run", file, "experiment.batch_size=32", "--out", "out")
    before = results()
    shutil.rmtree("out/trials/point1-seed1")
    assert cli("resume", "out", "points=16").status == 0
    trials = results()
    assert all(trials[name] == before[name] for name in before if name != "point1-seed1")
    assert trials["point1-seed1"]["metrics"] == before["point1-seed1"]["metrics"]
    pruned = [name for name, trial in trials.items() if trial["status"] == "pruned"]
    assert pruned and all(trials[name]["epochs_done"] < 3 for name in pruned)
    assert not any(name.replace("seed0", "seed1") in trials for name in pruned)
    rates = np.log10(json.loads(Path("out/result.json").read_text())["points"])
    assert len(rates) == 16 and np.median(rates[10:]) > -5 > np.median(rates[:10])


def test_the_shipped_sweep_compares_four_rules(cli, root, sweep_file):
    file = root / "experiments/sweep_rules.yaml"
    quick = "seeds=1", "experiment.epochs=2", "experiment.gradient_check=false"
    assert cli("run", file, *quick, "--out", "out").status == 0
    assert {row["model.learning_rule"] for row in ranking()} == {"SGD", "Momentum", "Adam", "Nadam"}
