"""What a report says of a model: its verdict, its warnings, and where it fails."""

import html
import json
import re
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from nnframe import MLP, Adam, Arrays, Dense, ExperimentFailed, Sweep, Table, Train
from nnframe.cli.terminal import score_table
from nnframe.errors import warn
from nnframe.experiments.training import run
from nnframe.reports.verdict import verdict
from nnframe.text import abbreviated

pd = pytest.importorskip("pandas")
metrics = pytest.importorskip("sklearn.metrics")
stats = pytest.importorskip("scipy.stats")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def in_a_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def frame():
    """The noise is greatest in the region `east`. A blank target shifts the later rows' numbers."""
    rng, n = np.random.default_rng(0), 600
    x, region = rng.normal(size=n), rng.choice(["east", "west", "south"], n)
    value = 2 * x + rng.normal(size=n) * np.where(region == "east", 3, 0.3)
    days = (np.datetime64("2024-01-01") + rng.integers(100, size=n)).astype(str)
    columns = {"order_id": [f"<b>{i}" for i in range(n)], "x": x.round(3), "region": region}
    columns |= {"shop": [f"s{i % 40}" for i in range(n)], "day": days, "w": rng.integers(4, size=n)}
    frame = pd.DataFrame(columns | {"value": value, "label": np.where(value > 1, "yes", "no")})
    frame.loc[3, ["value", "label"]] = None
    frame.to_csv("t.csv", index=False)
    return frame


def train(target, table=None, **settings):
    drop = [name for name in ("value", "label") if name not in target]
    data = Table(Path("t.csv"), target, drop=drop, **table or {})
    model = MLP([Dense()], learning_rule=Adam(0.05))
    return Train(data, model, **{"epochs": 6, "batch_size": 32, "gradient_check": False} | settings)


def plain(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def sections(folder="run"):
    page = Path(folder, "report.html").read_text(encoding="utf-8")
    found = re.findall(r"(?s)<section[^>]*><h2>(.*?)</h2>(.*?)</section>", page)
    return {plain(title): body for title, body in found}


def rows_of(title, folder="run"):
    rows = re.findall(r"(?s)<tr.*?</tr>", sections(folder)[title])[1:]
    return [list(map(plain, re.findall(r"(?s)<td.*?</td>", row))) for row in rows]


def scored(frame, split="test"):
    """The lines of held_out.csv, each with its row of the table."""
    held = pd.read_csv("run/held_out.csv").query("split == @split")
    return held.drop(columns=frame.columns, errors="ignore").join(frame, on="row")


def rmse(rows):
    return metrics.root_mean_squared_error(rows.target, rows.prediction, sample_weight=rows.weight)


@pytest.mark.parametrize(
    "key, value, interval, lead",
    [
        ("accuracy", 0.9, (0.85, 0.93), "beats every baseline"),
        ("accuracy", 0.9, (0.75, 0.96), "is not clearly more accurate than a linear model"),
        ("accuracy", 0.8, (0.7, 0.9), "is no more accurate than a linear model"),
        ("accuracy", 0.6, (0.5, 0.7), "is less accurate than a linear model"),
        ("rmse", 0.6, (0.55, 0.65), "is worse than always giving the mean"),
        ("a.rmse", 0.4, (0.35, 0.45), "For a, the model beats every baseline"),
        ("f1", 0.9, None, "is ahead of every baseline"),
        ("f1", np.nan, None, "has no F1"),
    ],
)
def test_only_a_lead_beyond_chance_beats_the_baselines(key, value, interval, lead):
    assert lead in verdict(key, value, {"constant": 0.5, "linear": 0.8}, "rows", interval)


def test_the_accuracy_has_wilsons_interval(frame):
    train("label").run("run")
    rows = scored(frame)
    right = int((rows.target == rows.prediction).sum())
    low, high = stats.binomtest(right, len(rows)).proportion_ci(method="wilson")
    words = (
        f"{len(rows)} test rows is {right / len(rows):.1%} (95% interval: {low:.1%} to {high:.1%})"
    )
    assert words in plain(next(iter(sections().values())))


def test_the_interval_of_the_rmse_is_near_the_bootstraps(frame):
    train("value").run("run")
    rows = scored(frame)
    squares = [((rows.target - rows.prediction) ** 2).to_numpy()]
    expected = np.sqrt(stats.bootstrap(squares, np.mean, random_state=0).confidence_interval)
    found = re.search(r"interval: (\S+) to (\S+)\)", sections()["How good it is"]).groups()
    assert list(map(float, found)) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    "table, settings, words",
    [
        ({}, {"threshold": "f1"}, "Its F1 on"),
        ({"class_weights": "balanced"}, {}, "Its balanced accuracy on"),
        ({"class_weights": "balanced"}, {}, "The baselines have no class weights"),
        ({"test_pct": 0}, {"ensemble": 2}, "There are no test rows"),
        ({"test_pct": 0, "validation_pct": 0}, {}, "No rows were held out"),
    ],
)
def test_the_verdict_suits_the_run(frame, table, settings, words):
    train("label", table, **settings).run("run")
    assert words in sections()["How good it is"]


def test_the_tiles_show_the_score_that_the_verdict_speaks_of(frame):
    train("label", threshold="f1").run("run")
    page = plain(Path("run/report.html").read_text(encoding="utf-8"))
    assert "Test F1" in page and "Test accuracy" not in page


@pytest.mark.parametrize("threshold", [None, "f1"])
def test_related_rows_get_a_remark_only_with_an_interval(frame, threshold):
    train("label", {"split": {"group": "shop"}}, threshold=threshold).run("run")
    assert sections()["How good it is"].count("interval") == (0 if threshold else 2)


def test_the_worst_rows_are_those_of_the_file_that_count(frame):
    train("value", {"weight": "w"}).run("run")
    rows = scored(frame).query("weight > 0").eval("error = prediction - target")
    expected = rows.loc[rows.error.abs().nlargest(10).index]
    found = rows_of("Worst rows")
    assert [(int(r[0]), r[4], float(r[5])) for r in found] == list(
        zip(expected.row, expected.order_id, expected.x, strict=True)
    )
    assert [float(r[3]) for r in found] == pytest.approx(list(expected.error), abs=0.01)


def test_the_surest_mistakes_of_a_test_file_have_its_own_rows(frame):
    (test := frame[400:].reset_index(drop=True)).to_csv("test.csv", index=False)
    frame[:400].to_csv("t.csv", index=False)
    train("label", {"test_path": Path("test.csv"), "split": {"time": "day"}}).run("run")
    wrong = scored(test).query("target != prediction")
    chance = wrong[["probability_no", "probability_yes"]].min(axis=1)
    expected = wrong.loc[chance.nsmallest(10).index, ["row", "label", "order_id"]]
    assert [[int(r[0]), r[1], r[4]] for r in rows_of("Worst rows")] == expected.values.tolist()
    assert rows_of("Score over time")[-1][0] == "All validation rows"


def test_the_scores_by_group_and_category_are_weighted(frame):
    train("value", {"weight": "w", "split": {"group": "shop"}}).run("run")
    rows = scored(frame).query("weight > 0")
    expected = {shop: rmse(own) for shop, own in rows.groupby("shop")}
    *found, whole = rows_of("Score by group")
    assert [r[0] for r in found] == sorted(expected, key=expected.get, reverse=True)[:8]
    assert [float(r[2]) for r in found] == pytest.approx([expected[r[0]] for r in found], rel=1e-3)
    assert (int(whole[1]), float(whole[2])) == pytest.approx((len(rows), rmse(rows)), rel=1e-3)
    east, first = rows.query("region == 'east'"), rows_of("Weakest categories")[0]
    assert first[:2] == ["region: east", str(len(east))]
    assert float(first[2]) == pytest.approx(rmse(east), rel=1e-3)


def test_the_periods_divide_the_test_rows_by_their_dates(frame):
    train("label", {"split": {"time": "day"}}).run("run")
    rows, periods = scored(frame), rows_of("Score over time")[:-1]
    assert len(periods) > 3 and sum(int(period[1]) for period in periods) == len(rows)
    for name, size, accuracy, _ in periods:
        own = rows[rows.day.between(name[:10], name[-10:])]
        assert (int(size), accuracy) == (len(own), f"{(own.target == own.prediction).mean():.1%}")


def test_the_thresholds_are_scored_on_the_validation_rows(frame):
    train("label", {"weight": "w"}, threshold=0.3, ensemble=2).run("run")
    rows, found = (
        scored(frame, "validation").query("weight > 0"),
        rows_of("The threshold's trade-off"),
    )
    assert len(found) > 4 and "0.3 (in use)" in [row[0] for row in found]
    for name, *figures in found:
        pair = rows.target == "yes", rows.probability_yes >= float(name.split()[0])
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            *pair, average="binary", sample_weight=rows.weight
        )
        _, alarms, missed, _ = metrics.confusion_matrix(*pair).ravel()
        assert figures == [
            f"{recall:.1%}",
            f"{precision:.1%}",
            f"{f1:.4f}",
            f"{missed}",
            f"{alarms}",
        ]


def test_each_of_several_targets_has_its_own_verdict_and_rows(frame):
    frame["other"] = (frame.x**2).where(frame.index % 3 > 0)
    frame.to_csv("t.csv", index=False)
    train(["value", "other"]).run("run")
    rows = scored(frame).dropna(subset="target_other")
    assert f"RMSE on {len(rows)} test rows" in sections()["How good it is"].split("For other")[1]
    worst = (rows.prediction_other - rows.target_other).abs().idxmax()
    assert int(rows_of("Worst rows: other")[0][0]) == rows.row[worst]


def test_a_file_that_changes_in_training_costs_the_cells_alone(frame):
    class Rewrite(nn.Callback):
        def on_end(self, run):
            frame[::-2].to_csv("t.csv", index=False)

    train("value", callbacks=[Rewrite()]).run("run")
    assert [len(row) for row in rows_of("Worst rows")] == [4] * 10


class WarnsOnce(nn.Callback):
    def on_epoch(self, run):
        if run.epoch == 1:
            warn("The first <epoch> was odd.")


def test_warnings_open_the_report_whatever_the_filter_and_outlast_a_resume(frame):
    frame.assign(copy=frame.value).to_csv("t.csv", index=False)
    with warnings.catch_warnings(action="ignore"):
        train("value", callbacks=[WarnsOnce()], epochs=2).run("run")
        again = train("value", callbacks=[WarnsOnce()], epochs=3)
        again.dataset.path = Path("t.csv").absolute()
        again.resume("run")
    title, body = list(sections().items())[1]
    assert title.endswith("warnings") and "The first <epoch> was odd." in plain(body)
    assert plain(body).count("'copy' gives away") == 1
    assert len(json.loads(Path("run/result.json").read_text())["warnings"]) == 3


def test_a_warning_on_another_thread_of_an_ensemble_is_listed(frame, monkeypatch):
    work = vars(run)["_work"]

    def warning_work(*args):
        if threading.current_thread() is not threading.main_thread():
            warn("A member was odd.")
        work(*args)

    monkeypatch.setattr(run, "_work", warning_work)
    train("value", ensemble=2, backend=nn.CPU(threads=2)).run("run")
    assert "A member was odd." in list(sections().values())[1]


def test_shuffled_rows_cause_no_warning():
    a, gap = np.random.default_rng(0).uniform([0, -0.5], [10, 0.5], (200, 2)).T
    table = Table({"a": a, "b": a + gap, "y": 10 * gap}, "y")
    Train(table, None, 1, ensemble=1, gradient_check=False).run("run")
    assert "linear path" not in Path("run/result.json").read_text()


def test_the_mean_to_beat_is_that_of_a_log_targets_own_units(frame):
    (frame := frame.assign(value=np.exp(frame.value / 3))).to_csv("t.csv", index=False)
    train("value", {"target_transform": "log", "weight": "w"}).run("run")
    trained = frame.drop(pd.read_csv("run/held_out.csv").row).dropna(subset="value")
    rows = scored(frame).assign(prediction=np.average(trained.value, weights=trained.w))
    (shown,) = re.findall(r"(\S+) for always giving the mean", sections()["How good it is"])
    assert float(shown) == pytest.approx(rmse(rows), rel=1e-3)


@pytest.mark.parametrize("kind", [Table, Arrays])
def test_rows_given_as_lists_stay_out_of_the_pages(kind):
    x = [i + 0.123456 for i in range(40)]
    data = Table({"x": x, "y": x}, "y") if kind is Table else Arrays([[v] for v in x], x)
    Sweep(Train(data, MLP([Dense()]), gradient_check=False), {"epochs": [1]}, workers=1).run(
        "sweep"
    )
    assert "7.123456" in Path("sweep/winner/config.yaml").read_text()
    for folder in "sweep", "sweep/winner":
        assert "40 rows" in (shown := sections(folder)["Settings"]) and "7.123456" not in shown


def test_advice_that_was_followed_leaves_the_report(frame):
    frame.assign(label=np.where(frame.index % 9, "no", "yes")).to_csv("t.csv", index=False)
    train("label").run("run")
    assert "is rare" in list(sections().values())[1]
    train("label", threshold="f1").resume("run")
    assert "is rare" not in "".join(sections().values())


def test_a_sweep_and_each_of_its_trials_show_a_warning_once(frame):
    frame.assign(copy=frame.value).to_csv("t.csv", index=False)
    Sweep(train("value"), {"epochs": [1, 2]}, workers=1).run("sweep")
    for folder in "sweep", "sweep/winner", *Path("sweep/trials").iterdir():
        assert plain(list(sections(folder).values())[1]).count("away the target") == 1
    assert all(row[4] == f"<b>{row[0]}" for row in rows_of("Worst rows", "sweep/winner"))


class Wrong(nn.Layer):
    def fprop(self, x, train):
        return 2 * x

    def bprop(self, grad):
        return grad


def test_a_failed_gradient_comes_first():
    x = np.random.default_rng(0).normal(size=(40, 2))
    model = MLP([Dense(2), Dense(2), Dense(2), Wrong(), Dense()])
    with pytest.raises(ExperimentFailed) as failure:
        Train(Arrays(x, x[:, 0]), model).run("run")
    assert "FAILED" in str(failure.value).splitlines()[1]
    assert next(iter(sections())) == "Gradient check"
    assert rows_of("Gradient check")[0][:3] == ["layers.3", "input", "failed"]


@pytest.mark.parametrize(
    "names, expected",
    [
        (["experiment_of_may_fast", "experiment_of_may_slow"], ["…fast", "…slow"]),
        (["a", "something_long_1", "something_long_2"], ["a", "some…_long_1", "some…_long_2"]),
        (["a", "something_else_1_is_long_too", "something_else_2_is_long_too"], None),
    ],
)
def test_shortened_names_stay_distinct(names, expected):
    assert abbreviated(names, 12) == (expected or names)


def test_a_constant_has_an_r2_of_zero_and_a_small_error_keeps_its_digits():
    shown = score_table({"constant": {"r2": -3.7642e-05, "rmse": 3.7642e-05}})
    assert shown.split()[-2:] == ["0.0000", "3.7642e-05"]


def test_ninety_epochs_take_a_few_lines(frame, caplog, monkeypatch):
    monkeypatch.setattr("nnframe.experiments.training.callbacks.QUIET_SECONDS", np.inf)
    with caplog.at_level("INFO", "nnframe"):
        train("value", epochs=90, batch_size=512).run()
    assert re.findall(r"epoch (\d+)/90", caplog.text) == ["1", "23", "46", "69", "90"]
