"""Groups of runs ranked by a metric, with a verdict on each difference from the best."""

import csv
import io
import math
import re
from typing import Any

from nnframe.errors import NNFrameError
from nnframe.reports.common_rows import NotComparable, have_same_test_rows, on_common_rows
from nnframe.reports.groups import Group
from nnframe.reports.significance import LARGE, LEVEL, TOO_FEW, UNKNOWN, Verdict, compare_with_best
from nnframe.text import escape_formula, metric_name, some

COSTS = ("model.cost", "model.costs", "model.cost_weights")
MAX_SETTINGS = 3  # More columns than this would not fit beside the scores.


class Comparison:
    """Ranks on the validation rows; on the test rows only if no run has any."""

    def __init__(self, groups: list[Group], metric: str) -> None:
        self.metric = metric
        self.splits = [
            s for s in ("validation", "test") if any(g.scores(s, metric) for g in groups)
        ]
        self.split = self.splits[0] if self.splits else "validation"
        self._sign = _sign(groups, self.split, metric)
        distinct = [group.deduplicated() for group in groups]
        self._repeating = [a.name for a, b in zip(groups, distinct, strict=True) if a != b]
        complete = [g for g in distinct if not g.failures() and g.scores(self.split, metric)]
        others = [g for g in distinct if g.failures() or not g.scores(self.split, metric)]
        self._note = self._obstacle = ""  # The second says why the runs cannot be compared.
        try:
            complete, self._note = on_common_rows(complete, self.split, metric)
        except NotComparable as error:
            self._obstacle = str(error)
        self._same_test_rows = "test" not in self.splits or have_same_test_rows(complete)
        self.groups = sorted(complete + others, key=self._rank)
        self.best = self.groups[0]
        self.verdicts = list(map(self._verdict, self.groups))

    def _rank(self, group: Group) -> tuple[Any, ...]:
        """A group that lost a run may have lost its worst, so it stands below the complete ones."""
        mean, cost = (group.mean(self.split, name) for name in (self.metric, "cost"))
        sign = self._sign
        figures = [math.inf if math.isnan(x) else float(f"{x:.12g}") for x in (sign * mean, cost)]
        return math.isnan(mean), bool(group.failures()), *figures

    def _verdict(self, group: Group) -> Verdict:
        if group.failures() or not group.scores(self.split, self.metric):
            return Verdict(group.failures() or f"has no {metric_name(self.metric)}")
        if group is self.best:
            return Verdict("first, but not comparable" if self._obstacle else "best")
        caveat = self._caveat(group)
        if caveat and self._obstacle:
            return Verdict(f"not comparable; {caveat}")
        verdict = compare_with_best(group, self.best, self.split, self.metric)
        return verdict._replace(text=f"{verdict.text}; {caveat}") if caveat else verdict

    def _caveat(self, group: Group) -> str:
        ours, theirs = (each.by_rows(self.split, self.metric) for each in (group, self.best))
        if group.failures() or not ours or not theirs:
            return ""
        if any(run.has_other_data_than(self.best.runs[0]) for run in group.runs):
            return "different data"
        return "" if ours.keys() == theirs.keys() else "different splits"

    def warnings(self) -> list[str]:
        """Why the scores may not be comparable."""
        effects = {
            "different data": "another file, other columns or other preprocessing",
            "different splits": "other rows were scored. Give the runs the same dataset.seed, "
            "folds and ensemble",
        }
        found = [
            f"{some(names)} had {caveat} from {self.best.name}: {effect}."
            for caveat, effect in effects.items()
            if (names := [group.name for group in self.groups if self._caveat(group) == caveat])
        ]
        if self.best.completed() and not self.splits:
            found.append(f"No run has a finite {self.metric}, so they are ranked by their cost.")
        if not self._same_test_rows:
            found.append("The test scores are not known to be on the same rows.")
        if self._obstacle:
            found.append(f"The runs cannot be ranked on the same rows, because {self._obstacle}.")
        if names := self._with_other_costs():
            found.append(
                f"The ranking is by cost, but {some(names)} had another formula for it than "
                f"{self.best.name}, so a lower one need not be a better model. Rank by a metric."
            )
        if self._repeating:
            found.append(
                f"In {some(self._repeating)}, several runs scored the same rows with the same "
                "seed. They count as one."
            )
        return found

    def run_warnings(self) -> list[str]:
        """Those of the runs. Of warnings that differ only in figures, the best run's is given."""
        runs = [run for group in self.groups for run in group.runs]
        alike: dict[str, dict[str, str]] = {}
        for run in runs:
            for message in run.result.get("warnings", []):
                words = re.sub(r"('[^']*')|\d[\d.,]*", r"\1", message)
                alike.setdefault(words, {}).setdefault(run.name, message)
        found = []
        for messages in alike.values():
            where = "" if len(messages) == len(runs) else f"In {some(list(messages))}: "
            found.append(where + next(iter(messages.values())))
        return found

    def _with_other_costs(self) -> list[str]:
        """If the metric is a cost, the groups whose formula for it is not that of the best."""
        output, _, name = self.metric.rpartition(".")
        paths = [f"model.costs.{output}"] if output else COSTS
        scored = [g for g in self.groups if name == "cost" and g.scores(self.split, self.metric)]
        costs = [group.completed()[0].select(paths) for group in scored]
        return [group.name for group, own in zip(scored, costs, strict=True) if own != costs[0]]

    def method(self) -> str:
        """Explains how the figures and the verdicts were computed."""
        ties = "" if self.metric == "cost" else "; ties go to the lower cost"
        text = f"Ranked by {self.split} {metric_name(self.metric)}{ties}."
        if self._note:
            text += f" {self._note}"
        if any(group.runs[1:] for group in self.groups):
            text += " Scores are the mean ± the standard deviation over the runs."
        if methods := dict.fromkeys(verdict.method for verdict in self.verdicts if verdict.method):
            text += (
                f" A difference from the best is within noise if p ≥ {LEVEL}, by "
                f"{'; or by '.join(methods)}. No allowance is made for the number of comparisons."
            )
        if any(verdict.text.startswith(TOO_FEW) for verdict in self.verdicts):
            text += (
                f" A gap of over {LARGE:.0%} of the best's error that could still be chance needs "
                "more seeds or folds."
            )
        if any(verdict.text.startswith(UNKNOWN) for verdict in self.verdicts):
            text += " One seed cannot show the noise: repeat each with other seeds."
        return text

    def tables(self, heading: str, splits: list[str]) -> list[list[list[str]]]:
        """The ranking, with `heading` over the groups' names. Many settings get a second table."""
        paths = list(self.best.settings)
        apart = len(paths) > MAX_SETTINGS and len(paths) >= len(self.groups)
        scores = [f"{split} {metric_name(self.metric)}" for split in splits]
        if "test" in splits and not self._same_test_rows:
            scores[-1] += " (other rows)"
        inline = [] if apart else paths
        ranking = [[heading, *scores, "n", "verdict", *inline]] + [
            [
                group.name,
                *(group.summary(split, self.metric) for split in splits),
                str(len(group.completed())),
                verdict.text,
                *(group.settings[path] for path in inline),
            ]
            for group, verdict in zip(self.groups, self.verdicts, strict=True)
        ]
        settings = [["setting", *(group.name for group in self.groups)]]
        settings += [[path, *(group.settings[path] for group in self.groups)] for path in paths]
        return [ranking, settings] if apart else [ranking]

    def metrics(self, split: str) -> list[str]:
        scores = (r.result["metrics"].get(split, ()) for g in self.groups for r in g.completed())
        return list(dict.fromkeys(name for names in scores for name in names))

    def rows(self, heading: str, splits: list[str]) -> list[dict[str, Any]]:
        """Every metric as numbers, for programs. What is unknown is None."""
        metrics = [(split, metric) for split in splits for metric in self.metrics(split)]

        def row(group: Group, verdict: Verdict) -> dict[str, Any]:
            figures = {
                f"{split}_{metric}{suffix}": None if math.isnan(x := find(split, metric)) else x
                for split, metric in metrics
                for suffix, find in [("", group.mean), ("_std", group.std)]
            }
            about = {heading: group.name, **group.settings, "n": len(group.completed())}
            return about | figures | {"p": verdict.p, "verdict": verdict.text}

        return list(map(row, self.groups, self.verdicts))


def _sign(groups: list[Group], split: str, metric: str) -> int:
    """The factor that makes the best score the lowest."""
    runs = [run for group in groups for run in group.runs if run.score(split, metric) is not None]
    names = {run.higher_is_better(metric): run.name for run in runs}
    if len(names) > 1:
        raise NNFrameError(
            f"A higher {metric} is better in {names[True]}, but worse in {names[False]}, so they "
            "are different metrics with one name. Rank by another."
        )
    return -1 if True in names else 1


def as_csv(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    for row in rows[0], *(row.values() for row in rows):
        cells = [escape_formula(cell) if isinstance(cell, str) else cell for cell in row]
        csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue()
