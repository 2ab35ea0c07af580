"""Writes a finished sweep's ranking, winner and report."""

import time
import warnings

from nnframe.config import yaml_text
from nnframe.config.document import Document
from nnframe.errors import ExperimentFailed
from nnframe.experiments.sweep.plan import Plan, Point, Trial
from nnframe.experiments.sweep.result import SweepResult
from nnframe.experiments.sweep.search import Search
from nnframe.experiments.sweep.worker import Pool
from nnframe.experiments.training.reporting import title
from nnframe.reports.comparison import Comparison, as_csv
from nnframe.reports.comparison_page import Varied, sweep_page
from nnframe.storage.run_directory import CONFIG, MODEL, REPORT, RESULT, WINNER, RunDirectory
from nnframe.text import count, some

RANKING = "ranking.csv"
SEARCHES = {"grid": "A grid of", "random": "A random search of", "tpe": "A TPE search of"}


def describe(plan: Plan) -> str:
    amounts = {"seed": plan.seeds, "fold": plan.folds or 1}
    repeats = [count(amount, noun) for noun, amount in amounts.items() if amount > 1]
    each = f", each with {' and '.join(repeats)}" if repeats else ""
    return f"{SEARCHES[plan.search]} {count(plan.size, 'point')}{each}."


def conclude(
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
    if not best.trouble():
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
    summary, seconds = " ".join([describe(plan), *notes]), time.monotonic() - started
    page = sweep_page(heading, summary, comparison, _varied(search), seconds, configs, alerts)
    directory.write(REPORT, page)
    if best.trouble():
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
