"""The pages of a comparison and of a sweep."""

import itertools
import math
import os
import statistics
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from nnframe.reports import markup, plots
from nnframe.reports.comparison import Comparison
from nnframe.reports.groups import Group, Record
from nnframe.reports.markup import Html, folded, grid, join, long_table, note, section, tag
from nnframe.reports.plots import COLOURS, Curve
from nnframe.reports.verdict import verdict
from nnframe.storage.run_directory import REPORT, WINNER
from nnframe.text import abbreviated, capital, count, duration, metric_name, number, some

MAX_SETTING_PLOTS = 9
MAX_NAME = 28


class Varied(NamedTuple):
    """One setting of a sweep."""

    path: str
    values: dict[str, float]  # By the point's name. With `choices`, indices into them.
    choices: list[str]
    log: bool


def comparison_page(comparison: Comparison, folder: Path) -> str:
    """The links lead from `folder`, where the page will be."""
    runs = sum(len(group.runs) for group in comparison.groups)
    return markup.page(
        "Comparison",
        f"{count(len(comparison.groups), 'experiment')}, by {metric_name(comparison.metric)}",
        f"{count(runs, 'run')}. Those that differ only in their seed or fold are taken together.",
        markup.warnings(comparison.warnings() + comparison.run_warnings()),
        section("Ranking", _ranking(comparison, "runs", comparison.splits)),
        section("Each run's report", _members(comparison, "runs", folder)),
        section("Training", _curves(comparison)),
        *(_every_metric(comparison, "runs", split) for split in comparison.splits),
    )


def sweep_page(
    title: str,
    summary: str,
    comparison: Comparison,
    varied: list[Varied],
    seconds: float,
    configs: dict[str, str],
    warnings: list[str],
    folder: Path,
) -> str:
    """`configs` holds YAML text by its caption. Only the winner's test scores are shown."""
    best, metric = comparison.best, comparison.metric
    runs = [run for group in comparison.groups for run in group.runs]
    statuses = ", ".join(f"{n:,} {name}" for name, n in Counter(r.status for r in runs).items())
    facts = [_headline(best, split, metric) for split in comparison.splits if not best.failures()]
    trials = duration(sum(run.result.get("seconds", 0) for run in runs))
    facts.append(("Trials", f"{len(runs):,}", statuses))
    facts.append(("Time", duration(seconds), f"the trials add up to {trials}"))
    link = tag("a", "The winner's report", href=f"{WINNER}/{REPORT}")
    winner = tag("p.note", link, " shows how much of that may be chance, and where it fails.")
    errors = [(_link(run, folder), run.status, run.error) for run in runs if run.error]
    return markup.page(
        "Sweep report",
        title,
        summary,
        markup.alert("No point completed all of its trials.") if best.failures() else None,
        None if best.failures() else section("How good it is", _winner(best, metric), winner),
        markup.warnings(warnings + comparison.run_warnings()),
        markup.tiles(facts),
        section("Ranking", _ranking(comparison, "point", ["validation"])),
        section("Each setting", _by_setting(comparison, varied)),
        section("Training", _curves(comparison)),
        _every_metric(comparison, "point", "validation"),
        section("Each trial's report", _members(comparison, "point", folder)),
        section(
            "Trials that did not complete",
            long_table(("Trial", "Status", "Why"), errors, "trial") if errors else None,
        ),
        section("Settings", [folded(name, tag("pre", text)) for name, text in configs.items()]),
    )


def _headline(best: Group, split: str, metric: str) -> tuple[str, str, str]:
    mean, sign, spread = best.summary(split, metric).partition(" ± ")
    remark = f"± {spread} over {len(best.runs)} trials" if sign else "one trial"
    return f"Winner's {split} {metric_name(metric)}", mean, remark


def _winner(best: Group, metric: str) -> Html:
    """The baselines lack a cost and a user's metric, so a built-in one then stands in."""
    results = [run.result for run in best.runs]
    split = "test" if best.scores("test", metric) else "validation"
    known = results[0].get("baselines", {})
    keys = list(known.get("constant", []))
    key = metric if metric in keys or not keys else keys[0]
    baselines = {}
    for kind in known:
        scores = [result.get("baselines", {}).get(kind, {}).get(key) for result in results]
        if None not in scores:
            baselines[kind] = statistics.fmean(scores)
    values = some([f"{path} = {value}" for path, value in best.settings.items()], 6)
    more = f"It is point {best.name}" + (f", with {values}." if values else ".")
    if best.runs[1:]:
        more += f" The scores are means over its {len(best.runs)} trials."
    return verdict(key, best.mean(split, key), baselines, f"the {split} rows", more=more)


def _ranking(comparison: Comparison, heading: str, splits: list[str]) -> Html:
    """The verdict follows the name, so that a narrow screen shows it without scrolling."""
    (head, *rows), *settings = comparison.tables(heading, splits)
    at, names = len(splits) + 2, _names(comparison)
    cells = [[names[row[0]], _verdict(row[at]), *row[1:at], *row[at + 1 :]] for row in rows]
    titles = list(map(markup.breakable, [head[0], head[at], *head[1:at], *head[at + 1 :]]))
    marked = None if comparison.best.failures() else 0
    differing = [
        long_table(
            ["setting", *names.values()],
            [[markup.breakable(path), *values] for path, *values in each[1:]],
            "setting",
        )
        for each in settings
    ]
    return join(
        long_table(titles, cells, "row", range(2, at + 1), 20, marked),
        note(comparison.method()),
        [(tag("h3", "Settings that differ"), each) for each in differing],
    )


def _names(comparison: Comparison) -> dict[str, Html]:
    names = [group.name for group in comparison.groups]
    pairs = zip(names, abbreviated(names, MAX_NAME), strict=True)
    return {name: tag("span", short, title=name) for name, short in pairs}


def _verdict(text: str) -> Html:
    return tag("span.passed" if text.startswith(("best", "within")) else "span", text)


def _members(comparison: Comparison, heading: str, folder: Path) -> Html:
    names = _names(comparison)
    rows = [
        (names[group.name], tag("div.links", [_link(run, folder) for run in group.runs]))
        for group in comparison.groups
    ]
    return long_table((heading, "reports"), rows, "row", limit=10)


def _link(run: Record, folder: Path) -> Html:
    """A run that was cut short may have no report."""
    if "hashes" not in run.result or not (report := run.path / REPORT).is_file():
        return tag("span", run.name)
    address = os.path.relpath(os.path.realpath(report), os.path.realpath(folder))
    return tag("a", run.name, href=quote(os.fsencode(address)))


def _every_metric(comparison: Comparison, heading: str, split: str) -> Html | None:
    metrics = sorted(comparison.metrics(split), key=lambda name: name == "cost")
    names = _names(comparison)
    rows = [
        [names[group.name], *(group.summary(split, metric) for metric in metrics)]
        for group in comparison.groups
        if group.completed()
    ]
    head = [heading, *map(metric_name, metrics)]
    listed = long_table(head, rows, "row", range(1, len(head)), limit=10)
    return section(f"{capital(split)} scores", listed) if metrics else None


def _curves(comparison: Comparison) -> Html | None:
    if not plots.available():
        return note(plots.MISSING)
    trained = [group for group in comparison.groups if any(run.history for run in group.runs)]
    if not (shown := list(zip(trained, COLOURS, strict=False))):
        return None
    columns = next(run.history[0] for run in trained[0].runs if run.history)
    metric = comparison.metric
    if metric == "cost" or f"validation_{metric}" not in columns:
        shown_first = (key for key in columns if key.endswith(("rmse", "accuracy")))
        metric = next(shown_first, "train_accuracy").partition("_")[2]
    captions = {
        "train_cost": "Train loss",
        "validation_cost": "Validation loss",
        f"validation_{metric}": f"Validation {metric_name(metric)}",
    }
    figures, remark = [], ""
    for key in filter(columns.__contains__, captions):
        curves = [Curve(_mean_curve(group, key), colour) for group, colour in reversed(shown)]
        is_loss = key.endswith(("cost", "rmse"))
        ceiling = plots.ceiling_of(curves) if is_loss else None
        figures.append(markup.figure(captions[key], plots.by_epoch(curves, 0, is_loss, ceiling)))
        if ceiling:
            remark = "A curve that rises far above the others leaves its plot. "
    if len(shown) < len(trained):
        remark += f"These are the best {len(shown)} of {len(trained):,}. "
    if any(len(group.runs) > 1 for group, _ in shown):
        remark += "A curve is the mean over the runs."
    legend = markup.legend((_label(group), plots.themed(colour)) for group, colour in shown)
    return join(legend, grid(figures), note(remark))


def _label(group: Group) -> str:
    values = ", ".join(filter(None, group.settings.values()))
    return f"{group.name}: {values}" if 0 < len(values) < 40 else group.name


def _mean_curve(group: Group, key: str) -> list[float]:
    """It ends with the shortest run, or it would jump whenever one stopped."""
    histories = [run.history for run in group.completed() or group.runs if run.history]
    return [
        statistics.fmean(row.get(key, math.nan) for row in rows)
        for rows in zip(*histories, strict=False)
    ]


def _by_setting(comparison: Comparison, varied: list[Varied]) -> Html | None:
    metric = comparison.metric
    complete = [g for g in comparison.groups if not g.failures() and g.scores("validation", metric)]
    if not complete or not varied or not plots.available():
        return None
    scores = {group.name: group.mean("validation", metric) for group in complete}
    far = list(itertools.compress(scores, plots.off_scale(list(scores.values()))))
    lost = [group for group in comparison.groups if group.name not in scores]
    higher, figures = complete[0].runs[0].higher_is_better(metric), []
    for path, values, choices, log in varied[:MAX_SETTING_PLOTS]:
        dots = [(values[name], score) for name, score in scores.items() if name not in far]
        edges = [values[name] for name in far], [values[group.name] for group in lost]
        plot = plots.against_setting(dots, *edges, choices, log, higher)
        figures.append(markup.figure(markup.breakable(path), plot))
    remark = f"Each dot is a point's validation {metric_name(metric)}. The winner is blue."
    if far:
        listed = some([f"{name} ({number(scores[name])})" for name in far], 8)
        remark += f" A triangle at the edge is a point that is off the scale: {listed}."
    if lost:
        listed = some([f"{group.name} ({group.failures() or 'no score'})" for group in lost], 8)
        remark += f" A cross is a point that has no score to show: {listed}."
    if rest := varied[MAX_SETTING_PLOTS:]:
        remark += f" There is no plot for {some([each.path for each in rest])}."
    return join(grid(figures), note(remark))
