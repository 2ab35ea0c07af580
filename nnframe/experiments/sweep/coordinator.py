"""Runs a sweep, from its checks to its ranking, winner and report. Under MPI, rank 0 does."""

import logging
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from nnframe.component.convert import to_config
from nnframe.config import yaml_text
from nnframe.config.document import Document, flatten
from nnframe.errors import ExperimentFailed, Interrupted, NNFrameError, SettingError
from nnframe.experiments.base import placeholder
from nnframe.experiments.ranks import alone
from nnframe.experiments.records import read_record
from nnframe.experiments.sweep.plan import Plan, Point, Trial
from nnframe.experiments.sweep.result import SweepResult
from nnframe.experiments.sweep.search import Search, import_optuna
from nnframe.experiments.sweep.worker import Pool
from nnframe.experiments.training.reporting import title
from nnframe.experiments.training.setup import check_metric, set_up
from nnframe.reports.comparison import Comparison, as_csv
from nnframe.reports.comparison_page import Varied, sweep_page
from nnframe.storage.run_directory import (
    CONFIG,
    MODEL,
    RANKING,
    REPORT,
    RESULT,
    TRIALS,
    WINNER,
    RunDirectory,
)
from nnframe.text import count, some

log = logging.getLogger("nnframe")

MAY_CHANGE = ("points", "seeds", "refit", "workers", "folder")
OLD_TRIALS = "trials-old-folds"
SEARCHES = {"grid": "A grid of", "random": "A random search of", "tpe": "A TPE search of"}


def run_sweep(
    plan: Plan, fields: dict[str, Any], path: Path, resume: bool, kept: bool
) -> SweepResult:
    """`fields` go into config.yaml. `kept` is false for a temporary directory."""
    directory, started = RunDirectory(path), time.monotonic()
    if resume:
        directory.refuse_if_no_run()
    else:
        directory.refuse_if_used()
    if plan.search == "tpe":
        import_optuna()
    points = [] if plan.search == "tpe" else plan.points()
    for point in points:
        plan.train(Trial(0, point))
    vary = {axis.path: axis.range or axis.choices for axis in plan.axes}
    settings = to_config({"type": "Sweep"} | fields | {"vary": vary}, placeholder)
    record = _dry_run(plan, points[0] if points else plan.first())
    record |= {"settings": settings, "points": points, "seed_per_fold": plan.seed_per_fold}

    def save(status: str = "running", **more: Any) -> None:
        seconds = round(time.monotonic() - started, 3)
        directory.write_result({"status": status, "seconds": seconds} | more | record)

    with directory:
        if resume:
            started -= _resume(directory, record, plan)
        else:
            directory.refuse_if_used()  # Another process may have started meanwhile.
        directory.write(CONFIG, yaml_text.dump(settings))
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

    It also resolves what the plan leaves to the data: `refit`, `metric` and the number of folds.
    """
    train = plan.train(plan.trials(0, point)[0])
    train.refit = plan.refit
    try:
        with alone(), warnings.catch_warnings(action="ignore"):  # The trials will give them.
            train, run = set_up(train, None)
    except SettingError as error:
        raise plan.locate(error, point) from None
    plan.refit = train.refit
    if plan.folds and (possible := run.plan.max_folds) < plan.folds:
        if possible < 2:
            raise SettingError("needs more rows, groups or times than these.", ("folds",))
        problem = f"folds is {plan.folds}, but these rows make only {possible}"
        warnings.warn(f"{problem}, so that many are used.", stacklevel=1)
        plan.folds = possible
        return _dry_run(plan, point)
    if not run.validates:
        problem = "a sweep chooses on validation rows, and there are none. Set it, or set folds."
        raise SettingError(problem, ("experiment", "dataset", "validation_pct"))
    plan.metric = plan.metric or run.data.target.headline
    check_metric(plan.metric, run.data, "metric")
    return {"metric": plan.metric, "hashes": run.data.fingerprint()}


def _resume(directory: RunDirectory, record: dict[str, Any], plan: Plan) -> float:
    """Puts the points that were drawn before into `record`, and returns the time spent so far."""
    if not (directory.path / TRIALS).exists():
        return 0
    saved = directory.read_result()
    before, now = flatten(saved["settings"]), flatten(record["settings"])
    changes = [
        f"{key} was {before.get(key)!r}, and is now {now.get(key)!r}"
        for key in before | now
        if before.get(key) != now.get(key) and key not in MAY_CHANGE
        if not key.startswith("experiment.dataset.")  # The hashes cover these: a file may move.
    ]
    start_over = _has_old_folds(directory, saved, plan)
    if saved["hashes"] != record["hashes"] and not start_over:
        changes.insert(0, "the data is not what it was")
    if changes:
        raise NNFrameError(
            f"{directory.path} cannot be resumed, because something changed: "
            f"{'; '.join(changes[:5])}. Put it back, or start a new sweep. Only points, seeds, "
            "refit and workers may change."
        )
    if start_over:
        (directory.path / TRIALS).rename(directory.path / OLD_TRIALS)
        warnings.warn(
            "An earlier nnframe divided this sweep's folds wrongly, so every trial is run again. "
            f"The old ones are kept in {directory.path / OLD_TRIALS}.",
            stacklevel=1,
        )
    else:  # The first release gave all folds one seed.
        record["seed_per_fold"] = plan.seed_per_fold = saved.get("seed_per_fold", False)
    record["points"][: len(saved["points"])] = saved["points"]
    plan.size = max(plan.size, len(saved["points"]))
    return saved["seconds"]


def _has_old_folds(directory: RunDirectory, saved: dict[str, Any], plan: Plan) -> bool:
    """The first release, which had no `refit`, made some kinds of folds alike and some empty."""
    if "refit" in saved["settings"] or not plan.folds:
        return False
    files = (directory.path / TRIALS).glob(f"*/{RESULT}")
    return plan.folds != saved["settings"]["folds"] or any(
        (run.settings.get("ensemble") or 1) > 1
        or "dataset.split.time" in run.settings
        or run.result.get("rows", {}).get("validation") == 0
        for run in (read_record(file.parent, "") for file in files)
    )


def _describe(plan: Plan) -> str:
    amounts = {"seed": plan.seeds, "fold": plan.folds or 1}
    repeats = [count(amount, noun) for noun, amount in amounts.items() if amount > 1]
    each = f", each with {' and '.join(repeats)}" if repeats else ""
    return f"{SEARCHES[plan.search]} {count(plan.size, 'point')}{each}."


def _conclude(
    search: Search, pool: Pool, directory: RunDirectory, started: float, kept: bool
) -> SweepResult:
    """`started` is on the monotonic clock. `kept` is false for a temporary directory."""
    groups, plan = search.groups(), search.plan
    comparison = Comparison(groups, search.metric)
    n = int(comparison.best.name)
    best, point = groups[n - 1], search.points[n - 1]
    ranking = comparison.rows("point", ["validation"])
    directory.write(RANKING, as_csv(ranking))
    configs = {"The sweep's config.yaml": (directory.path / CONFIG).read_text(encoding="utf-8")}
    notes = []
    if not best.failures():
        trial = _representative(search, n)
        if plan.refit and kept and search.refit(n, pool).status == "completed":
            trial = Trial(n, point, refit=True)
        config = _save_winner(
            RunDirectory(search.path(trial)), RunDirectory(directory.path / WINNER), plan
        )
        configs = {"The winner's config.yaml": config} | configs
        notes = _edge_notes(plan, point)
        if kept:
            notes.append(_training_note(search, trial, directory))
    alerts = comparison.warnings() + _lost_trial_warnings(search, directory, kept)
    heading = title(plan.settings.get("dataset", {"type": "several datasets"}))
    summary, seconds = " ".join([_describe(plan), *notes]), time.monotonic() - started
    page = sweep_page(heading, summary, comparison, _varied(search), seconds, configs, alerts)
    directory.write(REPORT, page)
    if best.failures():
        lost = next(run for run in best.runs if run.status != "completed")
        raise ExperimentFailed(
            f"No point completed all of its trials, so there is no winner. {lost.name} "
            f"{lost.status}: {lost.error}"
        )
    for alert in alerts:
        warnings.warn(alert, stacklevel=1)
    return SweepResult(
        {axis.path: axis.value(position) for axis, position in zip(plan.axes, point, strict=True)},
        {
            split: {name: best.mean(split, name) for name in scores}
            for split, scores in best.runs[0].result["metrics"].items()
        },
        ranking,
        comparison,
        notes,
    )


def _representative(search: Search, n: int) -> Trial:
    """Picks a point's first trial, as its best would be biased, or its latest rolling fold."""
    trials = search.plan.trials(n, search.points[n - 1])
    by_time = "dataset.split.time" in search.records[trials[0].name].settings
    return trials[search.plan.folds - 1] if by_time and search.plan.folds else trials[0]


def _save_winner(run: RunDirectory, winner: RunDirectory, plan: Plan) -> str:
    """Copies a run's model and result, and returns the config that is written beside them."""
    settings = Document.read(run.path / CONFIG).data
    if plan.folds:
        settings["dataset"]["fold"] = None
    config = yaml_text.dump(settings)
    with winner:
        winner.write(CONFIG, config)
        for name in MODEL, RESULT:
            winner.write(name, (run.path / name).read_bytes())
    return config


def _training_note(search: Search, trial: Trial, directory: RunDirectory) -> str:
    if trial.refit:
        return "The winner was trained again on every labelled row. The scores are from before."
    record = search.records[trial.name]
    trained = count(record.result["rows"]["train"], "row")
    if record.settings.get("ensemble", 1) > 1:
        trained += " in each member"
    fact = f"The winner's model is that of {trial.name}, which trained on only {trained}."
    if search.plan.refit:
        return f"{fact} Its refit did not complete."
    return f"{fact} To train it on every labelled row: {directory.resume_command()} refit=true"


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
