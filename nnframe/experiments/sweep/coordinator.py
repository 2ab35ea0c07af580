"""Runs a sweep, from its checks to its ranking, winner and report. Under MPI, rank 0 does."""

import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from nnframe.config import yaml_text
from nnframe.config.document import Document, differences, flatten
from nnframe.datasets.targets import Target, dotted_name, with_positive
from nnframe.errors import (
    ExperimentFailed,
    Interrupted,
    NNFrameError,
    SettingError,
    ignore_warnings,
    require,
    warn,
)
from nnframe.experiments.ranks import alone
from nnframe.experiments.records import has_wrong_folds
from nnframe.experiments.sweep.plan import Plan, Point, Trial
from nnframe.experiments.sweep.result import SweepResult
from nnframe.experiments.sweep.search import Search
from nnframe.experiments.sweep.worker import Pool
from nnframe.experiments.training.reporting import shown_config, title
from nnframe.experiments.training.scoring import metric_named
from nnframe.experiments.training.setup import set_up
from nnframe.experiments.training.thresholds import Threshold
from nnframe.metrics import higher_is_better
from nnframe.reports.comparison import Comparison, as_csv
from nnframe.reports.comparison_page import Varied, sweep_page
from nnframe.storage import run_directory
from nnframe.storage.run_directory import CONFIG, RANKING, REPORT, TRIALS, WINNER, RunDirectory
from nnframe.text import count, metric_name, number, some

log = logging.getLogger("nnframe")

MAY_CHANGE = ("points", "seeds", "refit", "workers", "folder")
OLD_TRIALS = "trials-old-folds"
SEARCHES = {"grid": "A grid of", "random": "A random search of", "tpe": "A TPE search of"}


def run_sweep(plan: Plan, path: Path, resume: bool, kept: bool) -> SweepResult:
    """`kept` is false for a temporary directory."""
    directory, started = RunDirectory(path), time.monotonic()
    if resume:
        directory.refuse_if_no_run()
    else:
        directory.refuse_if_used()
    if plan.search == "tpe":
        require("optuna", "optuna", "search: tpe")
    points = [] if plan.search == "tpe" else plan.points()
    for point in points:
        plan.train(Trial(0, point))
    record = _dry_run(plan, points[0] if points else plan.first())
    record |= {"settings": plan.config, "points": points, "seed_per_fold": plan.seed_per_fold}

    def save(status: str = "running", **more: Any) -> None:
        seconds = round(time.monotonic() - started, 3)
        directory.write_result({"status": status, "seconds": seconds} | more | record)

    with directory:
        if resume:
            started -= _resume(directory, record, plan)
        else:
            directory.refuse_if_used()  # Another process may have started meanwhile.
        directory.write(CONFIG, yaml_text.dump(plan.config))
        save()
        try:
            search = Search(plan, path / TRIALS, points, save)
            with Pool(plan) as pool:
                done = f" {count(len(search.records), 'trial')} finished before." if resume else ""
                log.info(f"{_describe(plan)} {count(len(pool.workers), 'worker')}.{done}")
                search.run(pool)
                result = _conclude(search, pool, directory, started, kept)
        except KeyboardInterrupt:
            save("interrupted")
            advice = f" Continue with: {directory.resume_command()}" if kept else ""
            raise Interrupted(f"Interrupted.{advice}") from None
        except NNFrameError as error:
            with suppress(NNFrameError):  # On a full disk, the first error is the one to report.
                save("failed", error=str(error))
            raise
        status = "incomplete" if search.lost() else "completed"
        save(status, metrics=result.metrics, ranking=result.ranking)
    return result


def _dry_run(plan: Plan, point: Point) -> dict[str, Any]:
    """Sets one trial up, so that what would fail them all is reported once, with its line.

    It also resolves what the plan leaves to the data: `refit`, the metric and the number of folds.
    """
    train = plan.train(plan.trials(0, point)[0])
    train.refit = plan.refit
    try:
        with alone(), ignore_warnings():  # The trials will give them.
            train, run = set_up(train, None)
    except SettingError as error:
        raise plan.locate(error, point) from None
    plan.refit = train.refit
    if plan.folds and (possible := run.plan.max_folds) < plan.folds:
        if possible < 2:
            raise SettingError("needs more rows, groups or times than these.", ("folds",))
        problem = f"folds is {plan.folds}, but these rows make only {possible}"
        warn(f"{problem}, so that many are used.")
        plan.folds = possible
        return _dry_run(plan, point)
    if not run.validates:
        problem = "a sweep chooses on validation rows, and there are none. Set it, or set folds."
        raise SettingError(problem, ("experiment", "dataset", "validation_pct"))
    plan.metric = plan.metric or _default_metric(run.data.target, plan.threshold)
    plan.metric = metric_named(plan.metric, run.model, run.data, run.metrics, "metric")
    plan.higher_is_better = higher_is_better(plan.metric, run.metrics)
    return {"metric": plan.metric, "hashes": run.data.fingerprint()}


def _default_metric(target: Target, threshold: Threshold | None) -> str:
    """A threshold that is tuned for a metric gives up accuracy for it, so that metric ranks."""
    if not isinstance(threshold, str) or not (names := list(with_positive(target))):
        return target.headline
    return threshold if threshold in target.metrics() else dotted_name(names[0], threshold)


def _resume(directory: RunDirectory, record: dict[str, Any], plan: Plan) -> float:
    """Puts the points that were drawn before into `record`, and returns the time spent so far."""
    if not (directory.path / TRIALS).exists():
        return 0
    saved = directory.read_result()
    before, now = flatten(saved["settings"]), flatten(record["settings"])
    # The hashes cover the dataset's settings, so its file may move.
    keys = [key for key in before | now if not key.startswith("experiment.dataset.")]
    changes = differences(before, now, (key for key in keys if key not in MAY_CHANGE))
    fewer_folds = "refit" not in saved["settings"] and plan.folds != saved["settings"]["folds"]
    start_over = fewer_folds or has_wrong_folds(directory.path)
    if saved["hashes"] != record["hashes"] and not start_over:
        changes.insert(0, "the data is not what it was")
    remedy = "start a new sweep. Only points, seeds, refit and workers may change."
    directory.refuse_if_changed(changes, remedy)
    if start_over:
        (directory.path / TRIALS).rename(directory.path / OLD_TRIALS)
        warn(
            "An earlier nnframe divided this sweep's folds wrongly, so every trial is run again. "
            f"The old ones are kept in {directory.path / OLD_TRIALS}."
        )
    elif not saved.get("seed_per_fold"):  # The first release gave all folds one seed.
        record["seed_per_fold"] = False
        plan.follow_first_release()
    record["points"][: len(saved["points"])] = saved["points"]
    plan.size = max(plan.size, len(saved["points"]))
    return saved["seconds"]


def _describe(plan: Plan) -> str:
    amounts = {"seed": plan.seeds, "fold": plan.folds or 1}
    repeats = [count(amount, noun) for noun, amount in amounts.items() if amount > 1]
    each = f", each with {' and '.join(repeats)}" if repeats else ""
    return f"{SEARCHES[plan.search]} {count(plan.size, 'point')}{each}."


def _conclude(
    search: Search, pool: Pool, directory: RunDirectory, started: float, kept: bool
) -> SweepResult:
    """`started` is on the monotonic clock."""
    plan, comparison = search.plan, Comparison(search.groups(), search.metric)
    best, n = comparison.best, int(comparison.best.name)
    point, ranking = search.points[n - 1], comparison.rows("point", ["validation"])
    directory.write(RANKING, as_csv(ranking))
    configs, notes = {"The sweep's config.yaml": shown_config(plan.config)}, []
    if not best.failures():
        trial = search.candidates(n)[0]  # The best of them would flatter the point.
        if plan.refit and kept:
            refit = search.refit(n, pool)
            trial = refit if search.records[refit.name].status == "completed" else trial
        configs = {"The winner's config.yaml": _save_winner(search, trial, directory)} | configs
        notes = _edge_notes(plan, point)
        notes += _model_notes(search, trial, directory) if kept else []
    alerts = comparison.warnings() + _lost_trial_warnings(search, directory, kept)
    heading = title(plan.settings.get("dataset", {"type": "several datasets"}))
    summary, seconds = " ".join([_describe(plan), *notes]), time.monotonic() - started
    varied, folder = _varied(search), directory.path
    page = sweep_page(heading, summary, comparison, varied, seconds, configs, alerts, folder)
    directory.write(REPORT, page)
    if best.failures():
        lost = next(run for run in best.runs if run.status != "completed")
        raise ExperimentFailed(
            f"No point completed all of its trials, so there is no winner. {lost.name} "
            f"{lost.status}: {lost.error}"
        )
    for alert in alerts:
        warn(alert)
    values = {axis.path: axis.value(at) for axis, at in zip(plan.axes, point, strict=True)}
    names = best.runs[0].result["metrics"]
    metrics = {split: {name: best.mean(split, name) for name in names[split]} for split in names}
    return SweepResult(values, metrics, ranking, comparison, notes)


def _save_winner(search: Search, trial: Trial, directory: RunDirectory) -> str:
    """Copies a trial's model, scores and report, and returns its config as the page shows it."""
    source = search.path(trial)
    settings = Document.read(source / CONFIG).data
    if trial.fold and not trial.refit:  # A refit needs its fold, which finds its stopping point.
        settings["dataset"]["fold"] = None
    with RunDirectory(directory.path / WINNER) as winner:
        winner.write(CONFIG, yaml_text.dump(settings))
        for name in run_directory.MODEL, run_directory.HELD_OUT, REPORT, run_directory.RESULT:
            if (source / name).exists():
                content = (source / name).read_bytes()
                if name == REPORT:  # The sweep's page is one folder nearer.
                    content = content.replace(b'href="../../', b'href="../')
                winner.write(name, content)
            else:  # The first release wrote no held_out.csv, and an earlier winner's must not stay.
                (winner.path / name).unlink(missing_ok=True)
    return shown_config(settings)


def _model_notes(search: Search, trial: Trial, directory: RunDirectory) -> list[str]:
    """They say what the winner's model trained on, and how its scores relate to those shown."""
    record, notes = search.records[trial.name], []
    if (trials := search.plan.seeds * (search.plan.folds or 1)) > 1:
        notes.append(f"The scores are means over the winner's {trials} trials.")
        if (own := record.score("test", search.metric)) is not None:
            name = metric_name(search.metric)
            notes[0] += f" By itself, {trial.name} has a test {name} of {number(own)}."
    if trial.refit:
        fact = "The winner was trained again on every labelled row. The scores are from before."
        return [*notes, fact]
    trained = count(record.result["rows"]["train"], "row")
    if record.settings.get("ensemble", 1) > 1:
        trained += " in each member"
    fact = f"The winner's model is that of {trial.name}, which trained on only {trained}."
    advice = f"To train it on every labelled row: {directory.resume_command()} refit=true"
    return [*notes, f"{fact} {'Its refit did not complete.' if search.plan.refit else advice}"]


def _edge_notes(plan: Plan, point: Point) -> list[str]:
    return [
        f"{axis.path} won at the {end} end of the values tried, with {axis.label(position)}: a "
        "better one may lie beyond."
        for axis, position in zip(plan.axes, point, strict=True)
        if (end := axis.edge(position))
    ]


def _lost_trial_warnings(search: Search, directory: RunDirectory, kept: bool) -> list[str]:
    if not (lost := search.lost()):
        return []
    text = (
        f"The sweep lost {count(len(lost), 'trial')} ({some([run.name for run in lost])}), so its "
        f"winner is not final. {lost[0].name} {lost[0].status}: {lost[0].error}"
    )
    return [f"{text} Try again with: {directory.resume_command()}" if kept else text]


def _varied(search: Search) -> list[Varied]:
    return [
        Varied(
            axis.path,
            {str(n): point[i] for n, point in enumerate(search.points, 1)},
            [axis.label(position) for position in range(len(axis.choices))],
            bool(axis.range and axis.range.log),
        )
        for i, axis in enumerate(search.plan.axes)
    ]
