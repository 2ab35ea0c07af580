"""Writes a finished sweep's ranking, winner and report."""

from nnframe.config import yaml_text
from nnframe.config.document import Document
from nnframe.errors import ExperimentFailed
from nnframe.experiments.reporting import title
from nnframe.experiments.sweep.plan import Plan
from nnframe.experiments.sweep.result import WINNER, SweepResult
from nnframe.experiments.sweep.search import Search
from nnframe.reports.comparison import Comparison, as_csv
from nnframe.reports.comparison_page import Varied, sweep_page
from nnframe.reports.wording import count
from nnframe.storage.run_directory import CONFIG, MODEL, REPORT, RunDirectory

RANKING = "ranking.csv"
SEARCHES = {"grid": "A grid of", "random": "A random search of", "tpe": "A TPE search of"}


def describe(plan: Plan) -> str:
    repeats = [count(plan.seeds, "seed")] * (plan.seeds > 1)
    repeats += [count(plan.folds, "fold")] if plan.folds else []
    each = f", each with {' and '.join(repeats)}" * bool(repeats)
    return f"{SEARCHES[plan.search]} {count(plan.size, 'point')}{each}."


def conclude(search: Search, directory: RunDirectory, seconds: float) -> SweepResult:
    comparison = Comparison(search.groups(), search.metric)
    best, plan = comparison.best, search.plan
    ranking = comparison.rows("point", ["validation"])
    directory.write(RANKING, as_csv(ranking))
    configs = {"The sweep's config.yaml": (directory.path / CONFIG).read_text(encoding="utf-8")}
    if not best.trouble():
        winner = RunDirectory(directory.path / WINNER)
        config = _crown(RunDirectory(search.folder / best.runs[0].name), winner, plan)
        configs = {"The winner's config.yaml": config} | configs
    heading = title(plan.settings.get("dataset", {"type": "several datasets"}))
    page = sweep_page(heading, describe(plan), comparison, _varied(search), seconds, configs)
    directory.write(REPORT, page)
    if best.trouble():
        lost = next(run for run in best.runs if run.status != "completed")
        raise ExperimentFailed(
            f"No point completed all of its trials, so there is no winner. {lost.name} "
            f"{lost.status}: {lost.error}"
        )
    point = search.points[int(best.name) - 1]
    return SweepResult(
        {axis.path: axis.value(place) for axis, place in zip(plan.axes, point, strict=True)},
        {
            split: {name: best.mean(split, name) for name in scores}
            for split, scores in best.runs[0].result["metrics"].items()
        },
        ranking,
        comparison,
    )


def _crown(trial: RunDirectory, winner: RunDirectory, plan: Plan) -> str:
    """Copies the point's first trial: the best of its seeds would flatter it."""
    settings = Document.read(trial.path / CONFIG).data
    if plan.folds:
        settings["dataset"]["fold"] = None
    config = yaml_text.dump(settings)
    with winner:
        winner.write(CONFIG, config)
        winner.write(MODEL, (trial.path / MODEL).read_bytes())
    return config


def _varied(search: Search) -> list[Varied]:
    return [
        Varied(
            axis.path,
            {str(n): point[i] for n, point in enumerate(search.points, 1)},
            [axis.label(place) for place in range(len(axis.choices))],
            bool(axis.range and axis.range.log),
        )
        for i, axis in enumerate(search.plan.axes)
    ]
