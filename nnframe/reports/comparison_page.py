"""The pages of a comparison and of a sweep."""

import math
import statistics
from collections import Counter
from typing import NamedTuple

from nnframe.reports import markup, plots
from nnframe.reports.comparison import Comparison
from nnframe.reports.groups import Group
from nnframe.reports.markup import Html, folded, grid, join, long_table, note, section, table, tag
from nnframe.reports.plots import COLOURS, Curve
from nnframe.text import capital, count, duration, metric_name, shortened

MAX_SETTING_PLOTS = 9


class Varied(NamedTuple):
    """One setting of a sweep."""

    path: str
    values: dict[str, float]  # By the point's name. With `choices`, indices into them.
    choices: list[str]
    log: bool


def comparison_page(comparison: Comparison) -> str:
    runs = sum(len(group.runs) for group in comparison.groups)
    return markup.page(
        "Comparison",
        f"{count(len(comparison.groups), 'experiment')}, by {metric_name(comparison.metric)}",
        f"{count(runs, 'run')}. Those that differ only in their seed or fold are taken together.",
        [markup.alert(warning) for warning in comparison.warnings()],
        section("Ranking", _ranking(comparison, "runs", comparison.splits)),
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
) -> str:
    """`configs` holds YAML text by its caption. Only the winner's test scores are shown."""
    best, metric = comparison.best, comparison.metric
    runs = [run for group in comparison.groups for run in group.runs]
    statuses = ", ".join(f"{n:,} {name}" for name, n in Counter(r.status for r in runs).items())
    facts = [_headline(best, split, metric) for split in comparison.splits if not best.failures()]
    trials = duration(sum(run.result.get("seconds", 0) for run in runs))
    facts.append(("Trials", f"{len(runs):,}", statuses))
    facts.append(("Time", duration(seconds), f"the trials add up to {trials}"))
    errors = [(run.name, run.status, run.error) for run in runs if run.error]
    return markup.page(
        "Sweep report",
        title,
        summary,
        markup.alert("No point completed all of its trials.") if best.failures() else None,
        list(map(markup.alert, warnings)),
        markup.tiles(facts),
        section("Ranking", _ranking(comparison, "point", ["validation"])),
        section("Each setting", _by_setting(comparison, varied)),
        section("Training", _curves(comparison)),
        _every_metric(comparison, "point", "validation"),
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


def _ranking(comparison: Comparison, heading: str, splits: list[str]) -> Html:
    (head, *rows), *settings = comparison.tables(heading, splits)
    at = len(splits) + 2
    cells = [[_name(row[0]), *row[1:at], _verdict(row[at]), *row[at + 1 :]] for row in rows]
    marked = None if comparison.best.failures() else 0
    return join(
        long_table(list(map(markup.breakable, head)), cells, "row", range(1, at), 20, marked),
        note(comparison.method()),
        [(tag("h3", "Settings that differ"), table(each)) for each in settings],
    )


def _name(text: str) -> Html:
    return tag("span.whole", shortened(text, 40), title=text)


def _verdict(text: str) -> Html:
    return tag("span.whole.passed" if text.startswith(("best", "within")) else "span.whole", text)


def _every_metric(comparison: Comparison, heading: str, split: str) -> Html | None:
    metrics = sorted(comparison.metrics(split), key=lambda name: name == "cost")
    rows = [
        [_name(group.name), *(group.summary(split, metric) for metric in metrics)]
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
    figures = [
        markup.figure(
            caption,
            plots.by_epoch(
                [Curve(_mean_curve(group, key), colour) for group, colour in reversed(shown)],
                log=key.endswith(("cost", "rmse")),
            ),
        )
        for key, caption in captions.items()
        if key in columns
    ]
    remark = ""
    if len(shown) < len(trained):
        remark += f"These are the best {len(shown)} of {len(trained):,}. "
    if any(len(group.runs) > 1 for group, _ in shown):
        remark += "A curve is the mean over the runs."
    return join(
        markup.legend((_label(group), c) for group, c in shown), grid(figures), note(remark)
    )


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
    scores = [group.mean("validation", metric) for group in complete]
    figures = [
        markup.figure(
            markup.breakable(path),
            plots.against_setting([values[group.name] for group in complete], scores, choices, log),
        )
        for path, values, choices, log in varied[:MAX_SETTING_PLOTS]
    ]
    remark = f"Each dot is a point's validation {metric_name(metric)}. The winner is blue."
    return join(grid(figures), note(remark))
